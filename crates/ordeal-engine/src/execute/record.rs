//! What came of a trial, as plain data.

use std::sync::Arc;
use std::time::Duration;

use ordeal_core::fault_spec::Victim;
use ordeal_core::{Call, Failure, Trial, TrialSummary};
use ordeal_oracle::findings::Witness;
use ordeal_oracle::judge::Judged;
use ordeal_trace::{Entry, Event, Exchange};

use super::Load;
use crate::blocked::Counts;

#[derive(Clone, Debug)]
pub(crate) struct TrialRecord {
    pub(crate) judged: Judged,
    pub(crate) summary: TrialSummary,
    /// The trial as it was planned. The one that ran may have another seed.
    pub(crate) planned: Trial,
    /// Its own events.
    pub(crate) entries: Vec<Entry>,
    /// All events since the app was fresh, if a promise broke or the policy asked for them.
    pub(crate) evidence: Arc<[Entry]>,
    /// The trials since the app was fresh, up to this one, if a promise broke.
    pub(crate) history: Vec<Trial>,
    /// How many passes the app has had since it was fresh.
    pub(crate) passes: u32,
    /// What kept its main pass from being wholly successful.
    pub(crate) obstacle: Option<Obstacle>,
    /// It has a failure that ends its plan.
    pub(crate) is_final: bool,
    /// A rate limit kept the app from getting the request that a fault was timed for.
    pub(crate) was_throttled: bool,
    pub(crate) load: Load,
    /// The trials whose late damage has had all its time by the end of this one.
    pub(crate) watched: Vec<u32>,
    /// The calls to the outside that were blocked meanwhile.
    pub(crate) blocked: Counts,
}

#[derive(Clone, Debug)]
pub(crate) struct Obstacle {
    /// In a sentence.
    pub(crate) text: String,
    /// The last attempt at the step, if it was sent.
    pub(crate) exchange: Option<Exchange>,
}

impl TrialRecord {
    pub(crate) fn witness(&self, failure: &Failure) -> Witness {
        Witness::new(self.evidence.clone(), &self.judged, failure)
    }

    /// Whether its own fault may have harmed what earlier trials wrote, as a kill that loses data does.
    pub(crate) fn may_have_lost_data(&self) -> bool {
        self.planned.faults().iter().any(|it| it.fault.kind.spec().victim != Victim::Nobody)
    }

    pub(crate) fn took(&self) -> Duration {
        self.entries
            .first()
            .zip(self.entries.last())
            .map_or(Duration::ZERO, |(first, last)| last.at.since(first.at))
    }

    /// Why the trial does not count as done, if it does not.
    pub(crate) fn gap(&self) -> Option<String> {
        let throttled = "the app's rate limit turned the request away; lift the limit for the test";
        self.judged.gap().or((self.was_throttled && !self.judged.failed()).then(|| throttled.to_owned()))
    }

    /// A cold app often answers 5xx for a while, and seldom 4xx.
    pub(crate) fn may_be_starting(&self) -> bool {
        let exchange = self.obstacle.as_ref().and_then(|obstacle| obstacle.exchange.as_ref());
        exchange.is_some_and(|it| it.reply.answer().is_none_or(|answer| answer.status >= 500))
    }

    pub(crate) fn calls(&self) -> impl Iterator<Item = &Call> {
        self.entries.iter().flat_map(|entry| match &entry.event {
            Event::Observed { calls, .. } => &calls[..],
            _ => &[],
        })
    }
}
