//! `observe`: judges the recovery from damage that another tool does.

use std::time::Duration;

use ordeal_core::config::ConfigError;
use ordeal_core::{Fault, FaultKind, Placement, Replay, RunResult, Target, Trial};
use ordeal_faults::{App, RuntimeError};
use ordeal_trace::Purpose;

use crate::coverage::Coverage;
use crate::error::Fallible;
use crate::finding::Witness;
use crate::judge::Judged;
use crate::session::{Manner, Session};
use crate::{Engine, sweep};

/// How another tool's damage is observed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Observation {
    /// Fixes every generated value.
    pub seed: u64,
    /// After a failure, how often the damage is done again to count its replays. With none, the failure
    /// is a finding as it stands.
    pub attempts: u32,
    /// Exit code 0 is proof enough that the damage was done, even if the app showed no sign of it.
    pub trust_command: bool,
    /// The least time from the start of one pass to the start of the next. By default it is 50 ms, or half
    /// a second if the app is no private copy.
    pub interval: Option<Duration>,
}

impl Engine {
    /// Runs the scenarios again and again while `damage` runs, then waits for the recovery and judges it.
    /// `damage` gives an exit code, which is 0 if it did its work.
    ///
    /// # Errors
    ///
    /// A table or an invariant turned out to be faulty. No damage has been done then.
    pub async fn observe(
        &self,
        options: &Observation,
        damage: impl AsyncFn(&dyn App) -> Result<i64, RuntimeError>,
    ) -> Result<RunResult, ConfigError> {
        let (mut result, mut coverage) = (RunResult::default(), Coverage::default());
        let (run, session) = self.open().await;
        let work = async {
            let mut session = session?;
            let ended = observe(&mut session, options, &damage, &mut result, &mut coverage).await;
            session.stop(Vec::new(), ended).await
        };
        let ended = work.await;
        (result.coverage, result.trials) = coverage.into_parts();
        if ended.is_ok() && result.findings.iter().all(|finding| finding.accepted.is_some()) {
            result.reasons.extend(Coverage::gaps(self.workload.config(), &result.coverage));
        }
        result.effort.seed = options.seed;
        run.close(self, result, ended)
    }
}

async fn observe(
    session: &mut Session<'_>,
    options: &Observation,
    damage: &impl AsyncFn(&dyn App) -> Result<i64, RuntimeError>,
    result: &mut RunResult,
    coverage: &mut Coverage,
) -> Fallible {
    let config = session.config();
    let operations: Vec<&str> =
        config.scenarios.iter().flat_map(|it| &it.steps).map(|step| step.as_str()).collect();
    let plain = Trial::new(config, &operations).with_seed(options.seed);
    let fault = Fault::new(FaultKind::Custom("command".to_owned()), Target::Nothing);
    let damaged = plain.clone().with_seed(options.seed.wrapping_add(1)).with_fault(
        Placement::Before,
        operations[0],
        fault,
    );
    let mut attempt = async |session: &mut Session<'_>| -> Fallible<Judged> {
        let baseline = session.run(&plain, Manner::new(Purpose::Test, &|_| true)).await?;
        coverage.add_run(session, &baseline);
        if baseline.failed() || baseline.unreadable().is_some() {
            return Ok(baseline);
        }
        session.engine.stage("running the scenarios while the command does its damage");
        let judged = session.endure(&damaged, async |app| damage(app).await, options).await?;
        coverage.add_run(session, &judged);
        Ok(judged)
    };

    let judged = attempt(session).await?;
    result.graph = sweep::graph(&session.journal().stored_evidence().calls);
    result.reasons.extend(judged.unreadable());
    let mut sightings = Vec::new();
    for failure in judged.failures() {
        sightings.push((Witness::take(session, &judged, failure).await?, Replay::default()));
    }
    let mut ended = Ok(());
    for _ in (0..options.attempts).take_while(|_| judged.failed()) {
        match attempt(session).await {
            Ok(again) => sightings.iter_mut().for_each(|(witness, replay)| {
                replay.attempted += 1;
                replay.reproduced += u32::from(again.failures().any(|it| it.is_like(&witness.failure)));
            }),
            Err(trouble) => {
                ended = Err(trouble);
                break;
            }
        }
    }
    for (witness, replay) in sightings {
        let finding = witness.into_finding(session, judged.trial.clone().into(), replay, None)?;
        // Promises that broke together are one finding, but accepting one does not accept the others.
        let is_told = result.findings.iter().any(|known| known.accepted.is_none());
        match replay {
            _ if is_told => {}
            Replay { attempted: 1.., reproduced: 0 } => {
                result.reasons.push(format!("{} broke once and not in any replay", finding.failure.property));
                result.unconfirmed.push(finding);
            }
            _ => result.findings.push(finding),
        }
    }
    ended
}
