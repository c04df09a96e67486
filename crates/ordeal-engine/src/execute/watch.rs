//! Waits for damage that comes late: a retry on a timer, a sweeper, a redelivery.

use std::collections::HashSet;
use std::time::Duration;

use ordeal_core::evidence::Phase;
use ordeal_oracle::judge::Standing;
use tokio::time::{Instant, sleep};

use super::client::Reread;
use super::clock::LONGEST_PAUSE;
use super::context::Wait;
use super::settle::Until;
use super::trial_run::TrialRun;
use super::{pass, settle};
use crate::error::Fallible;

const READ_EVERY: Duration = Duration::from_secs(1);

/// Says whether it came to its end. An invariant that turns untrue gets its deadline from then.
pub(super) async fn wait(run: &TrialRun<'_>) -> Fallible<bool> {
    let (copy, began) = (run.copy, Instant::now());
    let mut next_read = began + READ_EVERY;
    let has_ended = loop {
        let left = run.policy.watch.saturating_sub(began.elapsed());
        copy.note_idle(Wait::Long, began.elapsed(), Duration::ZERO);
        if copy.context.are_watches_cut() && !left.is_zero() || run.has_final_failure() {
            break false;
        }
        sleep(left.min(LONGEST_PAUSE)).await;
        copy.observe().await?;
        if left.is_zero() || Instant::now() >= next_read {
            let read_began = Instant::now();
            settle::settle(run, Until::NoDoubt, Duration::ZERO).await?;
            // Large tables must not keep the machine busy all the time.
            next_read = Instant::now() + (4 * read_began.elapsed()).clamp(READ_EVERY, 10 * READ_EVERY);
        }
        if left.is_zero() {
            break !run.has_final_failure();
        }
    };
    copy.note_waiting(began.elapsed(), Duration::ZERO);
    Ok(has_ended)
}

/// Asks the last reads of earlier trials again. Time alone may change an answer, so a read counts only if the
/// same one of an older pass without faults still holds.
pub(super) async fn ask_reads_again(run: &TrialRun<'_>) -> Fallible {
    let life = &run.copy.life;
    let placed = |(read, pass): (&Reread, u32), phase| {
        let mut read = read.clone();
        (read.ask.position.phase, read.ask.position.pass) = (phase, pass);
        read
    };
    let mut lasting = HashSet::new();
    for control in life.control_reads.iter().zip(1..).filter(|_| !life.reads.is_empty()) {
        if pass::ask_again(run, placed(control, Phase::Control), Duration::ZERO).await? == Standing::Succeeded
        {
            lasting.insert((&control.0.ask.position.operation, control.0.ask.position.step));
        }
    }
    let is_lasting =
        |read: &&Reread| lasting.contains(&(&read.ask.position.operation, read.ask.position.step));
    for read in life.reads.iter().filter(is_lasting).zip(1..) {
        if matches!(
            pass::ask_again(run, placed(read, Phase::Main), Duration::ZERO).await?,
            Standing::Wrong(_)
        ) {
            break;
        }
    }
    Ok(())
}
