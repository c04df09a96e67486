//! Lets an app that is slow to start run its migrations and its seeding only once.
//!
//! A start from a snapshot is a second start, which not every app takes well. So the snapshot is used only if the app
//! then has the tables that it had, and every scenario works.

use std::time::Duration;

use ordeal_core::evidence::PackedTable;
use ordeal_core::{Plan, Trial, Unreadable};
use ordeal_trace::Purpose;

use super::{AppCopy, Job, Stop, TrialPolicy, background, ready, setup};
use crate::error::{Fallible, Trouble};

/// A quicker start is not worth a stop and a second one.
const SLOW_START: Duration = Duration::from_secs(5);
/// How long a slow starter may go without a new kind of write, before its start is taken to be over.
const START_UP_PAUSE: Duration = Duration::from_millis(1500);

/// Takes a snapshot of a copy that has just started, if that is worth it, and restarts the copy from there. The inner
/// error says why the snapshot is of no use, and the copy is then of none either.
pub(crate) async fn take(copy: &mut AppCopy<'_>) -> Fallible<Result<(), String>> {
    ready::await_start(copy).await?;
    let (context, wish) = (copy.context, copy.config().app().snapshot);
    let is_slow = copy.clock.since(copy.launched) >= SLOW_START;
    if is_slow {
        copy.observe().await?;
        background::await_start_up_work(copy, START_UP_PAUSE).await?;
    }
    if !wish.unwrap_or(is_slow) || !context.runtime.is_fresh() {
        return Ok(Ok(()));
    }
    let first = context.workload.collectors.read_packed(copy).await;
    let restarted = async {
        if !copy.app.snapshot().await? {
            return Ok(());
        }
        context.stage("restarting the app from a snapshot of its data");
        copy.life.needs_reset = true;
        copy.reset().await?;
        ready::await_start(copy).await?;
        let second = context.workload.collectors.read_packed(copy).await;
        if let Some(difference) = first.iter().zip(&second).find_map(difference) {
            return Err(Trouble::Workload(difference));
        }
        probe(copy).await?;
        context.profile().has_snapshot = true;
        Ok(())
    };
    Ok(restarted.await.map_err(|trouble| trouble.to_string().lines().next().unwrap_or_default().to_owned()))
}

/// Times and ids may differ from one start to the next, and the number of rows may not.
fn difference(
    (first, second): (&Result<PackedTable, Unreadable>, &Result<PackedTable, Unreadable>),
) -> Option<String> {
    let first = first.as_ref().ok()?;
    match second.as_ref().map(|second| second.rows.len()) {
        Ok(count) if count == first.rows.len() => None,
        Ok(count) => Some(format!("the rows of {} went from {} to {count}", first.name, first.rows.len())),
        Err(unreadable) => Some(unreadable.to_string()),
    }
}

/// Gets a copy ready that has started from the snapshot, and warms it up. What fails here is no finding.
pub(crate) async fn probe(copy: &mut AppCopy<'_>) -> Fallible {
    let config = copy.config();
    let job = Job::fresh(Plan::default(), TrialPolicy::new(config, Purpose::Probe, Stop::Any));
    copy.life.is_on_probe = true;
    setup::get_ready(copy).await?;
    for scenario in config.scenarios() {
        let record = setup::warm_up(copy, &Trial::of(config, scenario, 0), &job).await?;
        if let Some(failure) = record.iter().flat_map(|record| record.judged.failures()).next() {
            return Err(Trouble::Workload(format!("{} broke: {}", failure.property, failure.summary)));
        }
    }
    copy.life.is_on_probe = false;
    Ok(())
}
