//! The first tier: one trial for each call that a scenario makes and each fault that can strike it, the races, and
//! what those trials give cause for. It owes them all.

mod outcome;
mod plan;

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexSet;
use ordeal_core::generator::Random;
use ordeal_core::{
    Config, Edge, Fault, Owed, OwedKey, OwedKind, OwedState, PlannedFault, Shard, Target, Trial,
};
use ordeal_oracle::coverage::owed_at;
use ordeal_oracle::judge::Rules;

use super::candidates::at_call;
use super::estimate::{Estimate, Pace};
use super::follow_up::FollowUps;
use super::order::{self, Lane, Stage, Topology};
use super::rank::{Alike, Round};
use super::schedule::{Situation, Waiting};
use super::{Candidate, Next, Obstacles, Position, Strategy, Survey, unrecorded, watch_or};
use crate::execute::{Background, CopyState, Job, TrialPolicy, TrialRecord};

/// How often a trial is run whose fault did not fire, and one whose call comes or goes by chance.
const MOST_TRIES: u32 = 3;
const MOST_TRIES_BY_CHANCE: u32 = 12;
/// How often a trial that held is run again, because its app was reset before its late damage could show.
const MOST_REPEATS: u32 = 5;

/// What is known when the sweep is planned.
pub(crate) struct Scope<'a> {
    pub(crate) rules: &'a Rules,
    pub(crate) config: &'a Config,
    pub(crate) surveys: Vec<Survey>,
    pub(crate) graph: &'a [Edge],
    /// Why no call was seen, if the runtime cannot see any.
    pub(crate) cannot_see_calls: Option<String>,
    pub(crate) background: Arc<Background>,
    pub(crate) instances: &'a [String],
    pub(crate) offers: &'a [Fault],
    pub(crate) obstacles: Obstacles<'a>,
    pub(crate) shard: Option<&'a Shard>,
    pub(crate) budget: Option<Duration>,
    pub(crate) pace: Pace,
    /// What the run that this one resumes has done already.
    pub(crate) done: HashSet<OwedKey>,
}

pub(crate) struct Sweep<'a> {
    scope: Scope<'a>,
    topology: Topology,
    policy: TrialPolicy,
    seeds: Random,
    items: Vec<Item>,
    /// Sorted by [`Item::place`].
    queue: Vec<usize>,
    alike: Alike,
    estimate: Estimate,
    /// How many copies share it.
    pub(crate) copies: usize,
    /// Work that takes no trial here.
    settled: Vec<Owed>,
    expected: Vec<(Arc<Trial>, PlannedFault, String)>,
    pub(crate) later: Vec<Candidate>,
    /// Calls that one kind of fault has been aimed at in vain.
    never_made: HashSet<Target>,
    /// The look for writes that the recordings lack, once there is cause for it, and how often it was begun.
    look: Option<(State, u32)>,
    is_out_of_time: bool,
    /// The trials of the preview that need no watch, since they will run again.
    erased: HashSet<u32>,
    follow_ups: FollowUps,
    /// Some serial order has broken a promise.
    distrusts_races: bool,
    /// What has no trials, and why not.
    notes: IndexSet<String>,
}

struct Item {
    candidate: Candidate,
    stage: Stage,
    round: Round,
    state: State,
    /// The item whose trial suggested it.
    cause: Option<usize>,
    tries: u32,
    repeats: u32,
    is_begun: bool,
    needs_fresh_app: bool,
    /// It is a race whose serial orders have yet to be seen to hold.
    is_unproven: bool,
}

impl Item {
    /// The preview goes by what is likeliest to find something, and the rest by what takes the fewest watches.
    fn place(&self) -> (Round, bool, Option<Stage>) {
        (self.round, self.needs_fresh_app, (self.round != Round::Preview).then(|| self.stage.clone()))
    }
}

#[derive(Clone, PartialEq)]
enum State {
    Queued,
    Running {
        copy: usize,
    },
    /// It held, and its damage may yet come.
    Unwatched {
        copy: usize,
        number: u32,
    },
    Failed {
        number: u32,
    },
    Done,
    Undone(String),
    /// It is a race that the promises do not allow for.
    RuledOut(String),
}

impl<'a> Sweep<'a> {
    pub(crate) fn scope(&self) -> &Scope<'a> {
        &self.scope
    }

    pub(crate) fn candidates(&self) -> impl Iterator<Item = &Candidate> {
        self.items.iter().map(|item| &item.candidate)
    }

    /// Every trial that was thought of, with the reason to give if it has not run.
    pub(crate) fn expected(&self) -> impl ExactSizeIterator<Item = (Trial, &str)> {
        let reason = |reason| if reason == Owed::ENDED_FIRST { self.why_untried() } else { reason };
        self.expected.iter().map(move |(base, planned, own)| {
            (Trial::clone(base).with_faults([planned.clone()]), reason(own.as_str()))
        })
    }

    /// What stands for what.
    pub(crate) fn notes(&self) -> Vec<String> {
        let statements = self.scope.surveys.iter().map(Survey::statements_in_transactions).sum();
        let merged = match statements {
            0 => None,
            1 => Some("a statement inside a transaction has no trials but races".to_owned()),
            _ => Some(format!("{statements} statements inside transactions have no trials but races")),
        };
        let merged =
            merged.map(|it| format!("{it}: nothing lasts without the commit, whose trials stand for all"));
        merged.into_iter().chain(self.alike.notes()).chain(self.notes.iter().cloned()).collect()
    }

    /// How many trials are left, and about how long they take with their watches.
    pub(crate) fn outlook(&self) -> (usize, Duration) {
        let has = |lane| self.queue.iter().any(|index| self.items[*index].stage.0 == lane);
        let takes_turns = self.copies == 1 && has(Lane::LeafKills) && has(Lane::CallerKills);
        let watches = self.scope.config.faults().watch * (1 + u32::from(takes_turns));
        (self.queue.len(), self.backlog() / self.copies.max(1) as u32 + watches)
    }

    pub(crate) fn begun(&self) -> usize {
        self.items.iter().filter(|item| item.is_begun).count()
    }

    fn find(&self, is_it: impl Fn(&State) -> bool) -> Option<usize> {
        self.items.iter().position(|item| is_it(&item.state))
    }

    /// Queues a trial again, unless it has had to be too often.
    fn repeat(&mut self, index: usize, reason: &str) {
        let item = &mut self.items[index];
        item.repeats += 1;
        item.state =
            if item.repeats > MOST_REPEATS { State::Undone(reason.to_owned()) } else { State::Queued };
        if item.state == State::Queued {
            self.enqueue(index);
        }
    }

    fn enqueue(&mut self, index: usize) {
        let item = &mut self.items[index];
        // A trial of the preview is still among the likeliest of its stage.
        let goes_first = item.round == Round::Preview;
        (item.state, item.round) = (State::Queued, item.round.max(Round::Main));
        let place = item.place();
        let is_before = |other: &usize| match self.items[*other].place().cmp(&place) {
            Ordering::Equal => !goes_first,
            order => order.is_lt(),
        };
        self.queue.insert(self.queue.partition_point(is_before), index);
    }

    /// Takes the trial that suits a copy off the queue. Those of the preview that it erases go back on.
    fn take(&mut self, copy: &CopyState) -> Option<usize> {
        let mut previewed: HashMap<u32, usize> = HashMap::new();
        let mut served = Vec::new();
        for (index, item) in self.items.iter().enumerate() {
            match item.state {
                State::Unwatched { copy: id, number } if id == copy.id && item.round == Round::Preview => {
                    previewed.insert(number, index);
                }
                State::Running { .. } => served.push(item.stage.0),
                _ => {}
            }
        }
        let binding =
            copy.unwatched.iter().filter(|it| !previewed.contains_key(&it.0) && !self.erased.contains(&it.0));
        let situation = Situation {
            topology: &self.topology,
            binding: binding
                .flat_map(|(_, faults)| order::to_watch(faults))
                .collect::<HashSet<_>>()
                .into_iter()
                .collect(),
            previewed: previewed.values().map(|index| self.items[*index].candidate.fault()).collect(),
            served,
        };
        let waiting = self.queue.iter().map(|index| {
            let Item { candidate, stage, round, needs_fresh_app, is_unproven, .. } = &self.items[*index];
            Waiting {
                fault: candidate.gravest_fault(),
                lane: stage.0,
                round: *round,
                needs_fresh_app: *needs_fresh_app,
                risks_a_reset: *is_unproven && self.distrusts_races,
            }
        });
        let chosen = self.queue.remove(situation.choose(waiting)?);
        let mut previewed: Vec<(u32, usize)> = previewed.into_iter().collect();
        previewed.sort_unstable();
        for (number, index) in previewed.into_iter().rev() {
            let [fault, earlier] = [chosen, index].map(|it| self.items[it].candidate.gravest_fault());
            if self.topology.erases(fault, earlier) {
                self.erased.insert(number);
                self.enqueue(index);
            }
        }
        Some(chosen)
    }

    /// Plans for the writes that the recordings lack.
    fn learn_from_the_look(&mut self, records: &[TrialRecord], tries: u32) {
        let Scope { config, surveys, background, .. } = &self.scope;
        let (config, base) = (*config, Arc::new(unrecorded::base(config, surveys)));
        let found = unrecorded::found(config, (&base, records), surveys, background);
        let state = match found {
            Some(_) => State::Done,
            None if tries < MOST_TRIES => State::Queued,
            None => State::Undone("its passes did not hold, or its watch was cut short".to_owned()),
        };
        self.look = Some((state, tries));
        for candidate in found.iter().flatten().flat_map(|seen| at_call(config, &base, seen)) {
            self.add_late(candidate, None);
        }
    }

    /// Adds a candidate to a sweep that is under way.
    fn add_late(&mut self, candidate: Candidate, cause: Option<usize>) {
        let added = self.items.len();
        self.add(candidate);
        if self.queue.pop_if(|last| *last == added).is_some() {
            self.items[added].cause = cause;
            self.enqueue(added);
        }
    }

    fn why_untried(&self) -> &'static str {
        if self.is_out_of_time { Owed::OUT_OF_TIME } else { Owed::ENDED_FIRST }
    }
}

impl Strategy for Sweep<'_> {
    fn next(&mut self, copy: &CopyState) -> Next {
        self.copies = self.copies.max(copy.id + 1);
        let is_lost = |state: &State| matches!(state, State::Unwatched { copy: id, number } if *id == copy.id && copy.unwatched.iter().all(|it| it.0 != *number));
        while let Some(index) = self.find(is_lost) {
            self.repeat(index, "its app had to be reset each time before its late damage could show");
        }
        let has_time = self.scope.budget.is_none_or(|budget| copy.elapsed < budget);
        self.is_out_of_time |= !has_time;
        let Some(index) = has_time.then(|| self.take(copy)).flatten() else {
            if let (Some((state @ State::Queued, tries)), None, true) =
                (&mut self.look, copy.watch_left, has_time)
            {
                (*state, *tries) = (State::Running { copy: copy.id }, *tries + 1);
                let base = unrecorded::base(self.scope.config, &self.scope.surveys);
                // One of its passes has all scenarios.
                let most = copy.capacity.map(|most| most / self.scope.surveys.len().max(1) as u32);
                return Next::Run(unrecorded::job(self.scope.rules, &base, most, &mut self.seeds).into());
            }
            let is_under_way = |it: &State| matches!(it, State::Running { .. } | State::Unwatched { .. });
            let is_busy =
                self.find(is_under_way).is_some() || self.look.as_ref().is_some_and(|it| is_under_way(&it.0));
            return watch_or(copy, &self.policy, if is_busy { Next::Wait } else { Next::Done });
        };
        let item = &mut self.items[index];
        (item.state, item.is_begun) = (State::Running { copy: copy.id }, true);
        let mut job = Job::next(item.candidate.trial(), self.policy.clone());
        // Each trial takes two passes.
        let times =
            item.candidate.times().min(copy.capacity.map_or(u32::MAX, |most| (most / 2).saturating_sub(2)));
        job.plan = job.plan.with_trials(vec![item.candidate.trial(); times.max(1) as usize]);
        Next::Run(Job { is_fresh: item.needs_fresh_app, ..job }.into())
    }

    fn learn(&mut self, copy: usize, records: &[TrialRecord]) {
        if let Some(index) = self.find(|state| *state == State::Running { copy }) {
            self.take_in(index, copy, records);
        }
        for record in records {
            if let ([planned], false) = (record.planned.faults(), record.judged.failed()) {
                self.estimate.learn(planned, record.took());
            }
            let is_watched = |state: &State| matches!(state, State::Unwatched { number, .. } if record.watched.contains(number));
            self.items
                .iter_mut()
                .filter(|item| is_watched(&item.state))
                .for_each(|item| item.state = State::Done);
            if self.look.is_none()
                && unrecorded::is_suggested_by(record, &self.scope.surveys, &self.scope.background)
            {
                self.look = Some((State::Queued, 0));
            }
        }
        if let Some((_, tries)) = self.look.take_if(|(state, _)| *state == State::Running { copy }) {
            self.learn_from_the_look(records, tries);
        }
    }

    fn retry(&mut self, trial: u32) {
        if let Some(index) = self.find(|state| *state == State::Failed { number: trial }) {
            self.repeat(index, "something other than its fault broke a promise each time");
        }
    }

    fn blame(&mut self, trial: &Trial) {
        let is_it = |item: &&mut Item| {
            let own = &item.candidate;
            own.base.scenario() == trial.scenario()
                && std::slice::from_ref(&own.planned) == trial.faults()
                && own.times() == 1
                && !matches!(item.state, State::Running { .. })
        };
        self.items.iter_mut().filter(is_it).for_each(|item| item.state = State::Done);
        self.queue.retain(|index| self.items[*index].state == State::Queued);
    }

    fn owed(&self) -> Vec<Owed> {
        // A resumed sweep has to run a trial again to learn what it suggests.
        let is_open =
            |it: &&Item| matches!(it.state, State::Queued | State::Running { .. } | State::Unwatched { .. });
        let unfinished: HashSet<usize> =
            self.items.iter().filter(is_open).filter_map(|it| it.cause).collect();
        let of_item = |(index, item): (usize, &Item)| {
            let owed = owed(&item.candidate);
            match &item.state {
                State::Done if unfinished.contains(&index) => {
                    Some(owed.with(OwedState::Untried, self.why_untried()))
                }
                State::Done | State::Failed { .. } => Some(owed.done_unless(None)),
                State::RuledOut(reason) => Some(owed.with(OwedState::Excluded, reason)),
                _ if !item.candidate.is_owed => None,
                State::Undone(reason) => Some(owed.with(OwedState::Undone, reason)),
                _ => Some(owed.with(OwedState::Untried, self.why_untried())),
            }
        };
        let look = Owed::new(OwedKind::Trial, "the look for late and rare writes");
        let look = self.look.as_ref().and_then(|(state, _)| match state {
            State::Done => None,
            State::Undone(reason) => Some(look.with(OwedState::Undone, reason)),
            _ => Some(look.with(OwedState::Untried, self.why_untried())),
        });
        self.items.iter().enumerate().filter_map(of_item).chain(self.settled.clone()).chain(look).collect()
    }

    fn backlog(&self) -> Duration {
        let queued = self.queue.iter().filter(|_| !self.is_out_of_time);
        let candidates = queued.map(|index| &self.items[*index].candidate);
        candidates.map(|it| it.times() * self.estimate.of(self.scope.config, &it.planned)).sum()
    }

    fn progress(&self, elapsed: Duration) -> Option<Position> {
        let count = |is_it: fn(&Item) -> bool| self.items.iter().filter(|item| is_it(item)).count();
        let most = self.scope.budget.map(|it| it.saturating_sub(elapsed) + self.scope.config.faults().watch);
        Some(Position {
            begun: count(|it| it.is_begun || it.state == State::Done),
            done: count(|it| !matches!(it.state, State::Queued | State::Running { .. })),
            planned: self.items.len(),
            time_left: Some(self.outlook().1.min(most.unwrap_or(Duration::MAX))),
        })
    }
}

/// Its name stays that of the call that was recorded, whatever it had to be aimed at.
fn owed(candidate: &Candidate) -> Owed {
    let mut planned = candidate.planned.clone();
    candidate.call.iter().for_each(|seen| planned.fault.target = Target::Call(seen.target.clone()));
    let mut owed = owed_at(&candidate.base, Some(&planned));
    owed.point += &candidate.qualifier();
    owed
}
