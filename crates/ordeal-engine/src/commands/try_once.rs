//! `try`: one pass of each scenario without faults, to see whether the configuration fits the app.

use ordeal_core::config::ConfigError;
use ordeal_core::{Owed, OwedKind, Replay, RunResult, Trial};
use ordeal_oracle::coverage::Coverage;
use ordeal_oracle::findings::Findings;
use ordeal_trace::Purpose;

use super::Run;
use crate::Engine;
use crate::error::Fallible;
use crate::execute::{Job, Stop, TrialPolicy};
use crate::pool::Pool;

impl Engine {
    /// Runs the setup, and each scenario once without faults. A failure is not replayed.
    ///
    /// # Errors
    ///
    /// A table or an invariant turned out to be faulty.
    pub async fn try_once(&self, seed: u64) -> Result<RunResult, ConfigError> {
        self.until_adjusted(|| self.try_scenarios(seed)).await
    }

    async fn try_scenarios(&self, seed: u64) -> Result<RunResult, ConfigError> {
        let (run, mut result) = (Run::new(self)?, RunResult::default());
        let ended = match run.start().await {
            Ok(mut pool) => {
                let ended = try_once(&mut pool, seed, &mut result).await;
                pool.stop(ended).await
            }
            Err(trouble) => Err(trouble),
        };
        result.effort.seed = seed;
        run.close(result, ended)
    }
}

async fn try_once(pool: &mut Pool<'_>, seed: u64, result: &mut RunResult) -> Fallible {
    let (context, config) = (pool.context, pool.context.config());
    let (mut coverage, mut findings) = (Coverage::default(), Findings::default());
    let mut policy = TrialPolicy::new(config, Purpose::Test, Stop::Any);
    (policy.persists, policy.allowance) = (false, policy.warm_up);
    for scenario in config.scenarios() {
        // Without a recovery pass there is no warm-up either.
        let trial = Trial::of(config, scenario, seed).with_recovery(&[]);
        let Some(record) = pool.run_alone(Job::next(trial, policy.clone())).await?.pop() else { continue };
        coverage.add(config, &record.judged, Some(&record.summary));
        let gap = record.obstacle.as_ref().map(|it| it.text.clone()).or_else(|| record.gap());
        let owed = Owed::new(OwedKind::Trial, format!("scenario {}", *scenario.name));
        result.owed.push(owed.done_unless(gap.filter(|_| !record.judged.failed())));
        if let Some(failure) = record.judged.failures().next() {
            let plan = Trial::of(config, scenario, seed).into();
            findings.add(context.finding(record.witness(failure), plan, Replay::default(), None), Vec::new());
        }
    }
    pool.first().journal().judge.validate()?;
    context.workload.warnings().into_iter().for_each(|warning| context.note(warning));
    coverage.report(result);
    findings.report(result);
    Ok(())
}
