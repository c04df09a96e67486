//! What a sweep takes over from an unfinished one of the same app.

use std::collections::HashSet;

use ordeal_core::{BlockedDestination, Owed, OwedKey, OwedKind, OwedState, RunResult};
use sha2::{Digest, Sha256};

use super::explore::Exploration;
use crate::execute::RunContext;
use crate::pool::Campaign;

/// Differs if a trial that held might no longer hold. The app has to have been started. `None` if its runtime cannot tell.
pub(super) fn fingerprint(context: &RunContext<'_>, options: &Exploration) -> Option<String> {
    let config = context.config();
    let shard = options.shard.as_ref().map(ToString::to_string);
    let settings =
        (env!("CARGO_PKG_VERSION"), options.seed, shard, config.faults().watch, config.faults().max_hold);
    let (text, app) = (context.workload.mask(&config.source().text), context.runtime.fingerprint()?);
    Some(hex::encode(&Sha256::digest(format!("{settings:?}\n{text}\n{}", context.workload.mask(&app)))[..8]))
}

#[derive(Default)]
pub(super) struct Inheritance {
    /// The trials that need not run again.
    pub(super) done: HashSet<OwedKey>,
    owed: Vec<Owed>,
    blocked: Vec<BlockedDestination>,
}

impl Inheritance {
    /// Gives the campaign the earlier run's findings and coverage.
    pub(super) fn take(earlier: RunResult, campaign: &mut Campaign<'_>) -> Self {
        let is_in_doubt = |owed: &Owed| {
            let mut lone = earlier.unconfirmed.iter();
            lone.any(|it| it.fault.point() == owed.point && Some(&it.operation) == owed.operation.as_ref())
        };
        // Two scenarios may owe work of one name.
        let trials = earlier.owed.iter().filter(|owed| owed.kind == OwedKind::Trial);
        let (done, left): (Vec<_>, Vec<_>) =
            trials.partition(|it| it.state == OwedState::Done && !is_in_doubt(it));
        let [done, left] = [done, left].map(|all| all.into_iter().map(Owed::key).collect::<HashSet<_>>());

        campaign.coverage.take_over(earlier.coverage);
        for finding in earlier.findings {
            let failures = vec![finding.failure.clone()];
            campaign.findings.add(finding, failures);
        }
        campaign.inherited = campaign.findings.count_unaccepted();
        for finding in earlier.unconfirmed {
            campaign
                .findings
                .add_unconfirmed(finding, "broke in the run that was resumed, and was never confirmed");
        }
        Self { done: &done - &left, owed: earlier.owed, blocked: earlier.blocked }
    }

    /// Adds what only the earlier run knows to the result of this one, which has yet to get its verdict.
    pub(super) fn complete(self, result: &mut RunResult, is_seen_again: impl Fn(&str) -> bool) {
        // It ended before it had a plan, and a further run can still go on from here.
        if result.owed.is_empty() {
            result.owed = self.owed;
        }
        let is_open =
            |it: &&BlockedDestination| !it.ignored && (it.costs_verdict || !is_seen_again(&it.destination));
        result.reasons.extend(self.blocked.iter().find(is_open).map(|it| {
            format!(
                "a call of {} to {} was blocked in the run that was resumed, so a part of the app may be untested; start \
                 a new sweep",
                it.service, it.destination
            )
        }));
    }
}
