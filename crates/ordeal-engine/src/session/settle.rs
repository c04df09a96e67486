//! Reads the evidence until the app has settled and every invariant has its answer.

use std::time::Duration;

use ordeal_trace::{Event, Reading, TableChange};
use tokio::time::{Instant, sleep, sleep_until};

use super::observe::{Activity, LONGEST_BUSTLE};
use super::{Manner, POLL, Session};
use crate::error::Fallible;
use crate::judge::WatchState;

/// The longest pause between two reads while a deadline runs.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// Past every deadline by this much, invariants that still have no answer are left unjudged.
const GRACE: Duration = Duration::from_secs(30);

impl Session<'_> {
    /// Reads the tables as they are before the first pass.
    pub(super) async fn read_before(&self) -> Fallible {
        let (config, oracle) = (self.config(), &self.engine.workload.rules.oracle);
        let is_needed = |table: &str| {
            self.salt.is_some()
                || config
                    .invariants
                    .iter()
                    .any(|it| oracle.tables(&it.name).contains(&format!("{table}_before")))
        };
        let deadline = Instant::now() + config.app.recover_within;
        loop {
            self.read(None).await?;
            let is_lacking = self.journal().judge.evidence().before.iter().any(|table| {
                table.as_ref().is_err_and(|unreadable| {
                    !unreadable.misconfigured && !unreadable.too_large && is_needed(&unreadable.table)
                })
            });
            if !is_lacking || Instant::now() >= deadline {
                return Ok(());
            }
            sleep(4 * POLL).await;
        }
    }

    /// Reads every table. Invariants are judged on it if there is a watch.
    async fn read(&self, watch: Option<&mut Watch>) -> Fallible {
        let began = Instant::now();
        let tables = self.engine.workload.collectors.read(self).await;
        let activity = self.observe().await?;
        let reading = watch.map(|watch| watch.reading(began, activity));
        let config = self.config();
        if config.tables.is_empty() && config.invariants.is_empty() {
            return Ok(());
        }
        let mut journal = self.journal();
        let mut previous = journal.judge.evidence().tables.iter();
        let change = |table: Result<_, _>| {
            let previous = previous.next().and_then(|read| read.as_ref().ok());
            table.map(|table| TableChange::between(previous, table))
        };
        let tables = tables.into_iter().map(change).collect();
        Ok(journal.record(Event::Read { tables, reading })?)
    }

    /// Whether an invariant needs a table that is over a limit, which waiting would not change.
    fn reads_too_much(&self, invariant: &ordeal_core::config::Invariant) -> bool {
        let (needed, journal) = (self.engine.workload.rules.oracle.tables(&invariant.name), self.journal());
        let evidence = journal.judge.evidence();
        [(&evidence.tables, ""), (&evidence.before, "_before")].into_iter().any(|(tables, ending)| {
            let mut unreadable = tables.iter().filter_map(|table| table.as_ref().err());
            unreadable.any(|it| it.too_large && needed.contains(&format!("{}{ending}", it.table)))
        })
    }

    /// Judges the invariants. Their `within` deadlines start now, when the app is known to work.
    pub(super) async fn settle(&self, manner: Manner<'_>, awaits_subjects: bool) -> Fallible {
        let config = self.config();
        // There is nothing to judge, and no other service that could still be at work.
        if config.tables.is_empty() && config.invariants.is_empty() && self.instances().len() < 2 {
            return Ok(());
        }
        let longest_within = config.invariants.iter().filter_map(|it| it.within).max().unwrap_or_default();
        let limit = longest_within.max(config.app.recover_within).max(manner.watch) + GRACE;
        self.observe().await?;
        let mut watch = Watch {
            began: Instant::now(),
            quiet_since: Instant::now(),
            patience: LONGEST_BUSTLE,
            allowance: self.allowance(manner.purpose),
            previous: None,
            settled: false,
        };
        loop {
            let read_began = Instant::now();
            self.read(Some(&mut watch)).await?;
            let waited = read_began - watch.began;
            let (states, in_doubt, judged) = {
                let judge = &self.journal().judge;
                (
                    judge.invariant_states().cloned().collect::<Vec<_>>(),
                    judge.invariant_in_doubt(),
                    judge.judged(),
                )
            };
            if states.iter().any(|state| matches!(state, WatchState::Unreadable(_))) {
                self.validate()?;
            }
            let is_answered = |(state, invariant): (&WatchState, &ordeal_core::config::Invariant)| match state
            {
                WatchState::Pending => false,
                WatchState::Held | WatchState::Broken(_) => true,
                WatchState::NoSubjects => !awaits_subjects || waited >= invariant.within.unwrap_or_default(),
                WatchState::Unreadable(_) => {
                    waited >= config.app.recover_within || self.reads_too_much(invariant)
                }
            };
            let is_done = (watch.settled || !states.is_empty())
                && states.iter().zip(&config.invariants).all(is_answered)
                && (waited >= manner.watch || states.is_empty());
            if is_done || judged.is_some_and(|it| it.failures().any(manner.enough)) || waited >= limit {
                return Ok(());
            }
            // A busy app may be in the middle of mending what looks broken.
            watch.patience =
                if in_doubt { config.app.recover_within.max(LONGEST_BUSTLE) } else { LONGEST_BUSTLE };
            let pause = config.app.settle.max((waited / 4).min(LONGEST_PAUSE));
            // A read just after a deadline spares the rest of a pause.
            let deadlines = config.invariants.iter().filter_map(|it| it.within).chain([manner.watch]);
            let next = deadlines.filter(|it| *it > waited).fold(waited + pause, Duration::min);
            let earliest = watch.quiet_since.max(read_began) + config.app.settle;
            sleep_until((watch.began + next).max(earliest)).await;
        }
    }
}

/// Decides whether a read saw the app at rest.
struct Watch {
    began: Instant,
    /// The last look that found the app at work, or else the first.
    quiet_since: Instant,
    /// After this long the app counts as settled however busy it is, unless a message is held.
    patience: Duration,
    /// How long it takes for deadlines to start running.
    allowance: Duration,
    /// What the app did up to the end of the previous read.
    previous: Option<Activity>,
    settled: bool,
}

impl Watch {
    fn reading(&mut self, began: Instant, activity: Activity) -> Reading {
        let waited = began - self.began;
        let is_quiet = !activity.worked && !activity.in_flight;
        if !is_quiet || activity.holding {
            self.quiet_since = Instant::now();
        }
        self.settled = self.previous.replace(activity).is_some_and(|previous| {
            !previous.holding && !activity.holding && (is_quiet || waited >= self.patience)
        });
        Reading { settled: self.settled, waited: waited.saturating_sub(self.allowance) }
    }
}
