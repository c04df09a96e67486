//! Reads the evidence until the app has settled and every invariant has its answer.

use std::time::Duration;

use ordeal_core::config::Invariant;
use ordeal_oracle::judge::WatchState;
use ordeal_trace::{Event, Reading, TableChange};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Wait;
use super::background::SETTLE_TIMEOUT;
use super::clock::POLL;
use super::copy::{Activity, AppCopy};
use super::trial_run::TrialRun;
use crate::error::Fallible;

/// The longest between two reads while a deadline runs.
const LONGEST_GAP: Duration = Duration::from_millis(500);
/// Past every deadline by this much, invariants that still have no answer are left unjudged.
const GRACE: Duration = Duration::from_secs(30);
/// How long a read that is not the one that decides may be waited for.
const SIDE_READ_WITHIN: Duration = Duration::from_secs(3);

/// When the reading ends.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Until {
    /// Every invariant has held or broken on an app at rest.
    Judged,
    /// No invariant looks broken, or its deadline has passed.
    NoDoubt,
}

/// Reads the tables as they are before the first pass.
pub(super) async fn read_before(copy: &AppCopy<'_>) -> Fallible {
    let (config, oracle) = (copy.config(), &copy.context.workload.rules.oracle);
    let is_needed = |table: &str| {
        let name = format!("{table}_before");
        !copy.context.runtime.is_fresh()
            || config.invariants().iter().any(|it| oracle.tables(&it.name).contains(&name))
    };
    let began = copy.clock.now();
    loop {
        read(copy, |_| None).await?;
        let is_lacking = copy.journal().judge.evidence().before.iter().any(|table| {
            table.as_ref().is_err_and(|it| !it.misconfigured && !it.too_large && is_needed(&it.table))
        });
        if !is_lacking || copy.clock.since(began) >= config.app().recover_within {
            return Ok(());
        }
        sleep(4 * POLL).await;
    }
}

/// Reads the tables in the middle of a pass, as long as some invariant's have not been seen to change.
pub(super) async fn look_for_changes(run: &TrialRun<'_>) -> Fallible {
    let awaits_a_change = run.copy.journal().judge.awaits_a_change();
    if awaits_a_change { read(run.copy, |_| Some(Reading::default())).await } else { Ok(()) }
}

/// Reads the tables at the end of a trial that a wrong answer cut short, so that its trace shows them as they were.
pub(super) async fn read_for_the_record(copy: &AppCopy<'_>) -> Fallible {
    let is_stale = {
        let journal = copy.journal();
        let evidence = journal.judge.evidence();
        !evidence.tables.is_empty()
            && evidence.history.last().is_some_and(|last| last.ended >= evidence.read_at)
    };
    match is_stale {
        true => timeout(SIDE_READ_WITHIN, read(copy, |_| Some(Reading::default()))).await.unwrap_or(Ok(())),
        false => Ok(()),
    }
}

/// Reads every table. Invariants are judged on it if there is a reading.
async fn read(copy: &AppCopy<'_>, reading: impl FnOnce(Activity) -> Option<Reading>) -> Fallible {
    let earlier = copy.observe().await?.work;
    let tables = copy.context.workload.collectors.read_packed(copy).await;
    let mut activity = copy.observe().await?;
    // A table that is served from a store makes the same calls at each read, and those are no work of the app's.
    {
        let (last, repeated) = &mut *copy.life.of_reads.lock();
        *repeated = activity.work.intersection(last).cloned().collect();
        *last = activity.work.clone();
        activity.work.retain(|shape| !repeated.contains(shape));
    }
    activity.work.extend(earlier);
    let reading = reading(activity);
    if copy.config().tables().is_empty() && copy.config().invariants().is_empty() {
        return Ok(());
    }
    let mut journal = copy.journal();
    let mut previous = journal.judge.evidence().tables.iter();
    let change = |table: Result<_, _>| {
        let previous = previous.next().and_then(|read| read.as_ref().ok());
        table.map(|table| TableChange::between(previous, table))
    };
    let tables = tables.into_iter().map(change).collect();
    journal.record(Event::Read { tables, reading });
    Ok(())
}

/// Whether an invariant needs a table that is over a limit, which waiting would not change.
fn reads_too_much(copy: &AppCopy<'_>, invariant: &Invariant) -> bool {
    let (needed, journal) = (copy.context.workload.rules.oracle.tables(&invariant.name), copy.journal());
    let evidence = journal.judge.evidence();
    [(&evidence.tables, ""), (&evidence.before, "_before")].into_iter().any(|(tables, ending)| {
        let mut unreadable = tables.iter().filter_map(|table| table.as_ref().err());
        unreadable.any(|it| it.too_large && needed.contains(&format!("{}{ending}", it.table)))
    })
}

/// Judges the invariants. Their deadlines start now, and are longer by `allowance`.
pub(super) async fn settle(run: &TrialRun<'_>, until: Until, allowance: Duration) -> Fallible {
    let (copy, config) = (run.copy, run.copy.config());
    let (patience, allowance) =
        run.policy.short_patience.map_or((run.policy.patience, allowance), |it| (it, it));
    // There is nothing to judge, and no other service that could still be at work.
    if config.invariants().is_empty()
        && !copy.journal().judge.race_in_doubt()
        && (until == Until::NoDoubt || config.tables().is_empty() && copy.is_alone())
    {
        return Ok(());
    }
    let longest_within = config.invariants().iter().filter_map(|it| it.within).max().unwrap_or_default();
    let limit = longest_within.max(config.app().recover_within) + allowance + GRACE;
    copy.observe().await?;
    let began = copy.clock.now();
    let mut rest =
        Rest { quiet_since: began.at, patience: SETTLE_TIMEOUT, was_holding: None, is_settled: false };
    let mut was_in_doubt = false;
    loop {
        let (read_began, waited) = (Instant::now(), copy.clock.since(began));
        read(copy, |activity| {
            Some(Reading { settled: rest.take(&activity, waited), waited, patience, allowance })
        })
        .await?;
        let (states, in_doubt) = {
            let judge = &copy.journal().judge;
            (
                judge.invariant_states().cloned().collect::<Vec<_>>(),
                judge.invariant_in_doubt() || judge.race_in_doubt(),
            )
        };
        if std::mem::replace(&mut was_in_doubt, in_doubt) && !in_doubt && !run.has_final_failure() {
            let mut profile = copy.context.profile();
            profile.slowest_mending = profile.slowest_mending.max(waited);
        }
        let is_unreadable = states.iter().any(|state| matches!(state, WatchState::Unreadable(_)));
        if is_unreadable {
            validate(copy)?;
        }
        let is_answered = |(state, invariant): (&WatchState, &Invariant)| match state {
            WatchState::Pending => false,
            WatchState::Held | WatchState::Broken(_) => true,
            WatchState::NoSubjects => {
                !run.trial.faults().is_empty() || waited >= invariant.within.unwrap_or_default()
            }
            WatchState::Unreadable(_) => {
                waited >= config.app().recover_within || reads_too_much(copy, invariant)
            }
        };
        let is_done = match until {
            Until::Judged => {
                (rest.is_settled || !states.is_empty())
                    && states.iter().zip(config.invariants()).all(is_answered)
            }
            Until::NoDoubt => !in_doubt && (!is_unreadable || waited >= SIDE_READ_WITHIN),
        };
        if is_done || run.has_final_failure() || waited >= limit {
            return Ok(());
        }
        if in_doubt && rest.is_settled {
            copy.note_idle(Wait::Deadline, waited, read_began.elapsed());
        }
        // A busy app may be in the middle of mending what looks broken.
        rest.patience =
            if in_doubt { config.app().recover_within.max(SETTLE_TIMEOUT) } else { SETTLE_TIMEOUT };
        // A read just after a deadline spares the rest of a gap.
        let deadlines = config.invariants().iter().map(|it| it.within.map_or(patience, |it| it + allowance));
        let gap = deadlines
            .filter_map(|it| it.checked_sub(waited))
            .fold((waited / 4).min(LONGEST_GAP), Duration::min);
        sleep_until((read_began + gap).max(rest.quiet_since.max(read_began) + config.app().settle)).await;
    }
}

/// Decides whether a read saw the app at rest.
struct Rest {
    /// The last look that found the app at work, or else the first.
    quiet_since: Instant,
    /// After this long the app counts as settled however busy it is, unless a message is held.
    patience: Duration,
    /// Whether a message was held at the previous read.
    was_holding: Option<bool>,
    is_settled: bool,
}

impl Rest {
    fn take(&mut self, activity: &Activity, waited: Duration) -> bool {
        let is_quiet = activity.work.is_empty() && !activity.in_flight;
        if !is_quiet || activity.holding {
            self.quiet_since = Instant::now();
        }
        self.is_settled = self.was_holding.replace(activity.holding) == Some(false)
            && !activity.holding
            && (is_quiet || waited >= self.patience);
        self.is_settled
    }
}

/// Reports mistakes in tables and invariants. Once a fault has been injected, odd data is the app's.
pub(super) fn validate(copy: &AppCopy<'_>) -> Fallible {
    let mut journal = copy.journal();
    match journal.judge.is_disturbed() {
        true => Ok(()),
        false => Ok(journal.judge.validate()?),
    }
}
