//! `observe`: judges the recovery from damage that another tool does.

use std::time::Duration;

use ordeal_core::config::ConfigError;
use ordeal_core::{Fault, FaultKind, Placement, Plan, Replay, RunResult, Target, Trial};
use ordeal_faults::{App, RuntimeError};
use ordeal_oracle::coverage::{Coverage, owed_trial};
use ordeal_oracle::findings::Findings;
use ordeal_trace::Purpose;
use tokio::sync::mpsc;

use super::Run;
use crate::error::Fallible;
use crate::execute::{External, Job, Load, Stop, TrialPolicy, TrialRecord};
use crate::pool::Pool;
use crate::{Engine, search};

/// From one pass to the next, on a private copy and on an app that others use.
const PRIVATE_INTERVAL: Duration = Duration::from_millis(50);
const SHARED_INTERVAL: Duration = Duration::from_millis(500);

/// How another tool's damage is observed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Observation {
    /// Fixes every generated value.
    pub seed: u64,
    /// After a failure, how often the damage is done again to count its replays. With none, a wrong answer
    /// is a finding as it stands, and a missed deadline is unconfirmed.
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
        self.until_adjusted(|| self.observe_once(options, &damage)).await
    }

    async fn observe_once(
        &self,
        options: &Observation,
        damage: &impl AsyncFn(&dyn App) -> Result<i64, RuntimeError>,
    ) -> Result<RunResult, ConfigError> {
        let (run, mut result) = (Run::new(self)?, RunResult::default());
        let usual = if self.runtime.is_fresh() { PRIVATE_INTERVAL } else { SHARED_INTERVAL };
        let (sender, mut requests) = mpsc::unbounded_channel();
        let external = External {
            damage: sender,
            interval: options.interval.unwrap_or(usual),
            is_trusted: options.trust_command,
        };
        let work = async {
            let mut observer = Observer {
                pool: run.start().await?,
                coverage: Coverage::default(),
                external,
                seed: options.seed,
            };
            let ended = observer.observe(options.attempts, &mut result).await;
            result.owed.extend(observer.coverage.owed_invariants(self.workload.config()));
            observer.coverage.report(&mut result);
            observer.pool.stop(ended).await
        };
        let do_damage = async {
            while let Some(request) = requests.recv().await {
                let (exit_code, ()) =
                    tokio::join!(biased; damage(&*request.app), async { request.begun.cancel() });
                let _ = request.exit_code.send(exit_code);
            }
            std::future::pending().await
        };
        let ended = tokio::select! {
            ended = work => ended,
            never = do_damage => never,
        };
        result.effort.seed = options.seed;
        run.close(result, ended)
    }
}

struct Observer<'a> {
    pool: Pool<'a>,
    coverage: Coverage,
    external: External,
    seed: u64,
}

impl Observer<'_> {
    /// A pass without damage, and then the trial and its watch.
    async fn attempt(&mut self) -> Fallible<Vec<TrialRecord>> {
        let (context, config) = (self.pool.context, self.pool.context.config());
        let operations: Vec<&str> =
            config.scenarios().iter().flat_map(|it| &it.steps).map(|step| step.as_str()).collect();
        let plain = Trial::new(config, &operations).with_seed(self.seed);
        let baseline = Job::fresh(plain.clone().into(), TrialPolicy::new(config, Purpose::Test, Stop::Any));
        let mut records = self.pool.run_alone(baseline).await?;
        if records.iter().all(|record| !record.judged.failed() && record.judged.unreadable().is_none()) {
            context.stage("running the scenarios while the command does its damage");
            let fault = Fault::new(FaultKind::Custom("command".to_owned()), Target::Nothing);
            let first = operations.first().copied().unwrap_or_default();
            let damaged =
                plain.with_seed(self.seed.wrapping_add(1)).with_fault(Placement::Before, first, fault);
            let plan = Plan::from(damaged).with_watch(config.faults().watch);
            let mut policy = TrialPolicy::new(config, Purpose::Test, Stop::Unaccepted(None));
            policy.external = Some(self.external.clone());
            records.extend(self.pool.run_alone(Job { plan, policy, is_fresh: false }).await?);
        }
        records.iter().for_each(|record| self.coverage.add(config, &record.judged, Some(&record.summary)));
        Ok(records)
    }

    async fn observe(&mut self, attempts: u32, result: &mut RunResult) -> Fallible {
        let (context, records) = (self.pool.context, self.attempt().await?);
        result.graph = search::graph(&self.pool.first().journal().stored_evidence());
        let damaged = records.iter().find(|record| !record.planned.faults().is_empty());
        let unreadable =
            records.iter().filter(|it| !it.judged.failed()).find_map(|it| it.judged.unreadable());
        match damaged {
            Some(record) => {
                let mut owed = owed_trial(&record.planned).done_unless(record.gap().or(unreadable));
                // No `exclude` can stand in for the one trial of this command.
                owed.placement = None;
                result.owed.push(owed);
            }
            None => result.reasons.extend(unreadable),
        }
        let failures =
            records.iter().flat_map(|record| record.judged.failures().map(move |failure| (record, failure)));
        let mut sightings: Vec<_> =
            failures.map(|(record, failure)| (record, failure, Replay::default(), record.load)).collect();
        let mut ended = Ok(());
        for _ in 0..if sightings.is_empty() { 0 } else { attempts } {
            let again = match self.attempt().await {
                Ok(again) => again,
                Err(trouble) => {
                    ended = Err(trouble);
                    break;
                }
            };
            for (_, failure, replay, load) in &mut sightings {
                let same = again.iter().find(|record| record.judged.failures().any(|it| it.is_like(failure)));
                (replay.attempted, replay.reproduced) =
                    (replay.attempted + 1, replay.reproduced + u32::from(same.is_some()));
                *load = same.map_or(*load, |record| record.load.min(*load));
            }
        }
        let mut findings = Findings::default();
        for (record, failure, replay, load) in sightings {
            let plan = damaged.unwrap_or(record).planned.clone().into();
            let finding = context.finding(record.witness(failure), plan, replay, None);
            let is_deadline = context.workload.rules.is_missed_deadline(failure);
            let has_no_deadline =
                context.config().invariant(&failure.property).is_some_and(|it| it.within.is_none());
            match replay {
                // Promises that broke together are one finding, but accepting one does not accept the others.
                _ if findings.fail_the_run() => {}
                Replay { attempted: 1.., reproduced: 0 } => {
                    findings.add_unconfirmed(finding, "broke once and not in any replay")
                }
                Replay { attempted: 0, .. } if is_deadline && !has_no_deadline => {
                    findings.add_unconfirmed(
                        finding,
                        "missed its deadline once; two `attempts` show whether it does so again",
                    );
                }
                _ if is_deadline && load == Load::Starved => {
                    findings.add_unconfirmed(
                        finding,
                        "missed its deadline only on an overloaded machine; run it again on a quiet one",
                    );
                }
                _ => drop(findings.add(finding, record.judged.failures().cloned().collect())),
            }
        }
        findings.report(result);
        ended
    }
}
