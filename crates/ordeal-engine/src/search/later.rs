//! Trials for after the sweep, none of which is owed: the later tier, pairs of faults, and random plans.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexSet;
use ordeal_core::generator::Random;
use ordeal_core::{
    Config, Effort, Fault, FaultKind, Owed, OwedKind, OwedState, Placement, PlannedFault, Step, StepId,
    Target, Trial, service_of,
};
use ordeal_trace::Entry;

use super::candidates::Form;
use super::follow_up::recovery_calls;
use super::{Candidate, Next, Obstacles, Position, Strategy, Survey, Sweep, watch_or};
use crate::execute::{Background, CopyState, Job, TrialPolicy, TrialRecord};

const MOST_CLIENTS: usize = 4;
/// A failure in a longer walk would take long to shrink.
const LONGEST_WALK: usize = 50;

/// What comes after the first tier.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sequel {
    Nothing,
    /// The later tier, pairs and random plans, until the time is up.
    Fill,
    /// Operations in random order, until so many have been tried in all.
    Walk(usize),
}

pub(crate) struct Later<'a> {
    config: &'a Config,
    surveys: Vec<Survey>,
    background: Arc<Background>,
    instances: &'a [String],
    obstacles: Obstacles<'a>,
    sequel: Sequel,
    budget: Option<Duration>,
    tier: VecDeque<Candidate>,
    /// Trials with a second fault, which those with one suggest as they pass.
    pairs: VecDeque<Trial>,
    paired: HashSet<(String, PlannedFault)>,
    /// The first tier, for random plans to draw on.
    first_tier: Vec<Candidate>,
    random: Random,
    turn: usize,
    has_begun: bool,
    /// Why evidence could not be read.
    unreadable: IndexSet<String>,
    pub(crate) effort: Effort,
}

impl<'a> Later<'a> {
    pub(crate) fn new(sweep: &mut Sweep<'a>, sequel: Sequel, seed: u64) -> Self {
        let tier = std::mem::take(&mut sweep.later).into();
        let (scope, is_wanted) = (sweep.scope(), sequel != Sequel::Nothing);
        Self {
            config: scope.config,
            surveys: scope.surveys.clone(),
            background: scope.background.clone(),
            instances: scope.instances,
            obstacles: scope.obstacles,
            sequel,
            budget: scope.budget,
            tier,
            pairs: VecDeque::new(),
            paired: HashSet::new(),
            first_tier: sweep
                .candidates()
                .filter(|it| is_wanted && it.form == Form::Single)
                .cloned()
                .collect(),
            random: Random::new(seed, "later"),
            turn: 0,
            has_begun: false,
            unreadable: IndexSet::new(),
            effort: Effort::default(),
        }
    }

    /// Takes turns, so that a short budget gives each sort of trial its share.
    fn take_turns(&mut self) -> Option<Trial> {
        (0..4).find_map(|_| {
            self.turn += 1;
            let effort = &mut self.effort;
            match self.turn % 4 {
                0 => random_trial(&self.first_tier, &mut self.random).inspect(|_| effort.random += 1),
                2 => self.tier.pop_front().inspect(|_| effort.later += 1).map(|it| it.trial()),
                _ => self.pairs.pop_front().inspect(|_| effort.pairs += 1),
            }
        })
    }

    fn next_walk(&mut self, steps: usize) -> Option<Trial> {
        let length = steps.saturating_sub(self.first_tier.len() + self.effort.walked).min(LONGEST_WALK);
        let base = Trial::of(self.config, self.config.scenarios().first()?, 0);
        let trial = walk(self.config, &base, &self.first_tier, length, &mut self.random);
        self.effort.walked += trial.steps().len();
        (!trial.steps().is_empty()).then_some(trial)
    }

    /// Those with a second fault at a call come first.
    fn suggest_pairs(&mut self, record: &TrialRecord) {
        let (trial, [first]) = (&record.planned, record.planned.faults()) else { return };
        let Some(survey) = self.surveys.iter().find(|survey| survey.base.scenario() == trial.scenario())
        else {
            return;
        };
        if trial.steps() != survey.base.steps()
            || !self.paired.insert((trial.scenario().to_owned(), first.clone()))
        {
            return;
        }
        let is_on_call =
            |pair: &Trial| pair.faults().last().is_some_and(|it| matches!(it.fault.target, Target::Call(_)));
        for pair in pairs(self.config, survey, trial, &record.entries, (&self.background, self.instances)) {
            if pair.faults().last().is_some_and(|second| (self.obstacles)(&second.fault).is_none()) {
                let place =
                    if is_on_call(&pair) { self.pairs.partition_point(is_on_call) } else { self.pairs.len() };
                self.pairs.insert(place, pair.with_seed(self.random.seed()));
            }
        }
    }
}

impl Strategy for Later<'_> {
    fn next(&mut self, copy: &CopyState) -> Next {
        self.has_begun = true;
        let trial = match self.sequel {
            _ if self.budget.is_some_and(|budget| copy.elapsed >= budget) => None,
            Sequel::Nothing => None,
            Sequel::Fill => self.take_turns(),
            Sequel::Walk(steps) => self.next_walk(steps),
        };
        let policy = TrialPolicy::searching(self.config);
        trial.map_or_else(
            || watch_or(copy, &policy, Next::Done),
            |it| Next::Run(Job::next(it, policy.clone()).into()),
        )
    }

    fn learn(&mut self, _: usize, records: &[TrialRecord]) {
        for record in records.iter().filter(|record| !record.judged.failed()) {
            self.unreadable.extend(record.judged.unreadable().filter(|_| self.has_begun));
            if self.sequel == Sequel::Fill && record.judged.missed().is_none() {
                self.suggest_pairs(record);
            }
        }
    }

    /// A trial that it began has to be judged.
    fn owed(&self) -> Vec<Owed> {
        let owed =
            |reason| Owed::new(OwedKind::Trial, "a trial after the sweep").with(OwedState::Undone, reason);
        self.unreadable.iter().map(owed).collect()
    }

    fn progress(&self, elapsed: Duration) -> Option<Position> {
        let Effort { later, pairs, random, walked, .. } = self.effort;
        let (begun, time_left) = (
            later + pairs + random + walked.div_ceil(LONGEST_WALK),
            self.budget.map(|it| it.saturating_sub(elapsed)),
        );
        (self.sequel != Sequel::Nothing).then_some(Position {
            begun,
            done: begun.saturating_sub(1),
            planned: 0,
            time_left,
        })
    }
}

/// The trial again, each time with a second fault in the recovery from its first.
fn pairs(
    config: &Config,
    survey: &Survey,
    trial: &Trial,
    entries: &[Entry],
    (background, instances): (&Background, &[String]),
) -> Vec<Trial> {
    let [first] = trial.faults() else { return Vec::new() };
    let at_calls = recovery_calls(survey, first.step, entries, background).into_iter().flat_map(|call| {
        let kinds = [FaultKind::LoseReply, FaultKind::LoseRequest, FaultKind::CrashCaller];
        let kinds = kinds.into_iter().filter(move |kind| !call.with_data || *kind != FaultKind::LoseRequest);
        kinds.map(|kind| Fault::new(kind, Target::Call(call.clone()))).collect::<Vec<_>>()
    });
    let touched = first.fault.target.services();
    let kills = instances.iter().filter(|instance| touched.contains(&service_of(instance)));
    let kills = kills.map(|instance| Fault::on_service(FaultKind::Kill, instance));
    let is_allowed = |fault: &Fault| {
        config.faults().wants(&fault.kind)
            && !fault.target.services().iter().any(|it| config.faults().spares(it))
    };
    let pair = |fault| {
        let second = PlannedFault::new(fault, first.step, Placement::InRecovery);
        trial.clone().with_faults([first.clone(), second])
    };
    at_calls.chain(kills).filter(is_allowed).map(pair).collect()
}

/// Several clients at once, each with the scenario of a candidate, and one or two with its fault too.
fn random_trial(pool: &[Candidate], random: &mut Random) -> Option<Trial> {
    let first = &pool.get(random.below(pool.len()))?.trial();
    let (seed, mut steps, mut faults) = (random.seed(), Vec::new(), Vec::new());
    let faulty = 1 + random.below(2);
    for client in 0..2 + random.below(MOST_CLIENTS - 1) {
        let source = if client == 0 { first } else { &pool.get(random.below(pool.len()))?.trial() };
        let offset = steps.len() as u32;
        let step =
            |step: &Step| Step { id: StepId(step.id.0 + offset), client: client as u32, ..step.clone() };
        steps.extend(source.steps().iter().map(step));
        let own = source.faults().iter().filter(|_| client < faulty);
        faults.extend(own.map(|it| PlannedFault { step: StepId(it.step.0 + offset), ..it.clone() }));
    }
    Some(first.clone().with_seed(seed).with_steps(steps).with_faults(faults))
}

/// One client that sends up to `length` operations in any order in which their inputs are bound. Some get a
/// fault that the pool has for them.
fn walk(config: &Config, base: &Trial, pool: &[Candidate], length: usize, random: &mut Random) -> Trial {
    let given = config.operations().iter().filter(|it| it.setup).flat_map(|it| it.outputs());
    let mut bound: HashSet<&str> = given.chain(config.values().keys().map(String::as_str)).collect();
    let (seed, mut steps, mut struck) = (random.seed(), Vec::new(), base.faults().to_vec());
    for id in (1..).map(StepId).take(length) {
        let operations = config.operations().iter().filter(|it| it.is_step());
        let eligible: Vec<_> =
            operations.filter(|it| it.inputs().iter().all(|name| bound.contains(name))).collect();
        let Some(operation) = eligible.get(random.below(eligible.len())) else { break };
        bound.extend(operation.outputs());
        steps.push(Step::new(config, id, &operation.name));
        if (random.below(1_000_000) as f64) < config.explore().fault_probability * 1e6 {
            let own = pool.iter().filter(|candidate| candidate.operation() == *operation.name);
            let faults: Vec<&PlannedFault> = own.map(|it| &it.planned).collect();
            let chosen = faults.get(random.below(faults.len()));
            struck.extend(chosen.map(|fault| PlannedFault { step: id, ..(*fault).clone() }));
        }
    }
    base.clone().with_seed(seed).with_steps(steps).with_faults(struck)
}
