//! Runs a job on one copy of the app. Nothing else touches a running app.

mod access;
mod attempt;
mod background;
mod client;
mod clock;
mod context;
mod copy;
mod deliver;
mod events;
mod external;
mod faults;
mod idle_traffic;
mod inspection;
mod job;
mod journal;
mod login;
mod pass;
mod race;
mod race_hold;
mod ready;
mod record;
mod recovery;
mod settle;
mod setup;
pub(crate) mod snapshot;
mod suite;
mod throttle;
mod trial;
mod trial_run;
mod watch;

use std::time::Duration;

use ordeal_core::{RECOVERS, Trial};
use ordeal_trace::Purpose;

use crate::error::Fallible;
pub(crate) use clock::Load;
pub(crate) use context::{Observer, RunContext, Wait};
pub(crate) use copy::{AppCopy, CopyState};
pub(crate) use idle_traffic::{Background, Shape};
pub use inspection::{Inspection, Performed};
pub(crate) use job::{External, Job, Stop, TrialPolicy};
pub(crate) use record::TrialRecord;
pub(crate) use setup::get_ready;
pub(crate) use suite::needs_published_ports;

/// Runs a job's trials in order, up to the first failure that ends it. If a warm-up, a serial order or a watch breaks
/// a promise, that is the last record, and the trials after it have not run.
pub(crate) async fn run(copy: &mut AppCopy<'_>, job: &Job) -> Fallible<Vec<TrialRecord>> {
    let (Job { plan, policy, .. }, mut records) = (job, Vec::new());
    let wants_reset = job.is_fresh || plan.trials().first().is_some_and(|next| copy.wants_reset_before(next));
    if let Some(left) = copy.watch_left().filter(|_| wants_reset && policy.watches) {
        records.extend(watch(copy, job, left).await?);
        if copy.watch_left().is_some() || copy.life.needs_reset {
            return Ok(records);
        }
    }
    if wants_reset || copy.life.needs_reset {
        copy.reset().await?;
    }
    get_ready(copy).await?;
    for planned in plan.trials() {
        let warm_up = setup::warm_up(copy, planned, job).await?;
        match warm_up.filter(|record| record.is_final) {
            Some(failed) => records.push(failed),
            None => records.extend(Box::pin(race::serial_orders(copy, planned, job)).await?),
        }
        if records.last().is_some_and(|record| record.is_final)
            || records.push_mut(trial::run(copy, planned, policy, plan.trials()).await?).is_final
        {
            return Ok(records);
        }
    }
    if policy.learns_background && !copy.life.needs_reset {
        background::learn(copy).await?;
    }
    // A failure that is accepted costs the app its reuse, and must not hide what its fault does later.
    let works = records.last().is_none_or(|last| last.judged.failures().all(|it| it.property != RECOVERS));
    let before_reset = copy.watch_left().filter(|_| policy.watches && copy.life.needs_reset);
    let time = before_reset.unwrap_or(plan.watch());
    if works && !time.is_zero() {
        records.extend(watch(copy, job, time).await?);
    }
    Ok(records)
}

/// Waits for late damage, and then sees whether a pass still works.
async fn watch(copy: &mut AppCopy<'_>, job: &Job, time: Duration) -> Fallible<Option<TrialRecord>> {
    let Some(last) = copy.life.history.last() else { return Ok(None) };
    let pass: Trial = last.plain_pass(copy.config());
    let policy = TrialPolicy { purpose: Purpose::Watch, watch: time, external: None, ..job.policy.clone() };
    trial::run(copy, &pass, &policy, job.plan.trials()).await.map(Some)
}
