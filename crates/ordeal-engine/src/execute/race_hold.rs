//! How long a race's first client is held for the second.

use std::time::Duration;

use ordeal_core::{Moment, PlannedFault};
use ordeal_faults::OpenCall;
use tokio::time::{Instant, sleep};

use super::background;
use super::clock::POLL;
use super::trial_run::TrialRun;
use crate::error::Fallible;

/// How long the second client may make no progress, beyond three times its usual time, before it counts as blocked.
const WITH_A_CALL_OPEN: Duration = Duration::from_millis(300);
const WITHOUT_A_SIGN: Duration = Duration::from_millis(900);

/// Ends when the second client is done, or is taken to wait for a lock of the first. Says whether it waits.
pub(super) async fn while_rival_runs(run: &TrialRun<'_>, planned: &PlannedFault) -> Fallible<bool> {
    let (copy, Some([_, rival])) = (run.copy, run.trial.race()) else { return Ok(false) };
    let usual = 3 * copy.context.profile().latencies.get(&rival.operation).copied().unwrap_or_default();
    let (began, background) = (Instant::now(), copy.context.background());
    let is_waiting = |OpenCall { call, in_flight, .. }: &OpenCall| {
        *in_flight && call.fault.is_none() && !call.blocking && !background.is_long_poll(call)
    };
    let mut last_work = copy.clock.now();
    loop {
        let (has_ended, activity) = (run.events.has(Moment::StepEnded(rival.id)), copy.observe().await?);
        if !activity.work.is_empty() {
            last_work = copy.clock.now();
        }
        let patience = match has_ended {
            true if planned.lingers => background::time_to_rest(copy),
            true => return Ok(false),
            false if activity.open.iter().any(is_waiting) => usual + WITH_A_CALL_OPEN,
            false => usual + WITHOUT_A_SIGN,
        };
        // A client that asks for a lock again and again is never quiet.
        if copy.clock.since(last_work) >= patience || began.elapsed() >= run.policy.hold + usual {
            return Ok(!has_ended);
        }
        sleep(POLL).await;
    }
}
