//! Chooses the trials. Nothing here touches the app or reads a clock: a strategy is told what happened.

mod aim;
mod candidates;
mod estimate;
mod follow_up;
mod later;
mod left_out;
mod order;
pub(crate) mod races;
mod rank;
mod record;
mod recording;
mod schedule;
mod shrink;
mod survey;
mod sweep;
pub(crate) mod unrecorded;

use std::time::Duration;

pub(crate) use aim::seed_for;
pub(crate) use candidates::{Candidate, Tier, candidates};
pub(crate) use estimate::Pace;
pub(crate) use later::{Later, Sequel};
use ordeal_core::{Owed, Trial};
pub(crate) use record::Recorder;
pub(crate) use shrink::Shrinker;
pub(crate) use survey::{Seen, Survey, graph};
pub(crate) use sweep::{Scope, Sweep};

use crate::execute::{CopyState, Job, TrialPolicy, TrialRecord};

/// Says why a fault cannot be injected into the app, if it cannot.
pub(crate) type Obstacles<'a> = &'a (dyn Fn(&ordeal_core::Fault) -> Option<String> + Sync);

/// What a free copy is to do.
pub(crate) enum Next {
    Run(Box<Job>),
    /// Nothing yet, but what another copy is doing may lead to more.
    Wait,
    Done,
}

/// A way to search for defects.
pub(crate) trait Strategy: Send {
    fn next(&mut self, copy: &CopyState) -> Next;

    /// Takes in what came of the job that a copy was last given. One that was called off has no records.
    fn learn(&mut self, copy: usize, records: &[TrialRecord]);

    /// The failure of a trial was not its own, so it has yet to show anything.
    fn retry(&mut self, _trial: u32) {}

    /// This trial, which had held, did damage later.
    fn blame(&mut self, _trial: &Trial) {}

    /// The work that a pass takes, and where each piece stands.
    fn owed(&self) -> Vec<Owed> {
        Vec::new()
    }

    /// Whether the job that a copy runs is to end now.
    fn calls_off(&mut self, _copy: usize) -> bool {
        false
    }

    /// Something to tell whoever waits, once.
    fn news(&mut self) -> Option<String> {
        None
    }

    /// About how long the work would take that no copy has been given yet.
    fn backlog(&self) -> Duration {
        Duration::ZERO
    }

    /// How far it is, if it counts its trials.
    fn progress(&self, _elapsed: Duration) -> Option<Position> {
        None
    }
}

pub(crate) struct Position {
    pub(crate) begun: usize,
    pub(crate) done: usize,
    pub(crate) planned: usize,
    pub(crate) time_left: Option<Duration>,
}

/// A watch, if a copy has trials whose damage may yet come.
fn watch_or(copy: &CopyState, policy: &TrialPolicy, otherwise: Next) -> Next {
    copy.watch_left.map_or(otherwise, |time| Next::Run(Job::watch(time, policy.clone()).into()))
}

/// The second strategy begins when the first is done. Both learn all that happens.
pub(crate) struct Then<A, B> {
    pub(crate) first: A,
    pub(crate) second: B,
    pub(crate) has_moved_on: bool,
}

impl<A: Strategy, B: Strategy> Strategy for Then<A, B> {
    fn next(&mut self, copy: &CopyState) -> Next {
        if !self.has_moved_on {
            match self.first.next(copy) {
                Next::Done => self.has_moved_on = true,
                next => return next,
            }
        }
        self.second.next(copy)
    }

    fn learn(&mut self, copy: usize, records: &[TrialRecord]) {
        self.first.learn(copy, records);
        self.second.learn(copy, records);
    }

    fn retry(&mut self, trial: u32) {
        self.first.retry(trial);
        self.second.retry(trial);
    }

    fn blame(&mut self, trial: &Trial) {
        self.first.blame(trial);
        self.second.blame(trial);
    }

    fn owed(&self) -> Vec<Owed> {
        [self.first.owed(), self.second.owed()].concat()
    }

    fn backlog(&self) -> Duration {
        self.first.backlog()
    }

    fn progress(&self, elapsed: Duration) -> Option<Position> {
        let first = self.first.progress(elapsed)?;
        Some(match self.second.progress(elapsed) {
            Some(second) => Position {
                begun: first.begun + second.begun,
                done: first.done + second.done,
                time_left: second.time_left,
                ..first
            },
            None => first,
        })
    }
}
