//! `explore`: record, plan, order, run, and look into whatever breaks.

mod findings;

use std::collections::VecDeque;
use std::time::Duration;

use findings::Findings;
use ordeal_core::config::ConfigError;
use ordeal_core::{Failure, Placement, Random, RunResult, Signature, Target, Trial};
use ordeal_trace::Purpose;
use tokio::time::Instant;

use crate::coverage::Coverage;
use crate::error::Fallible;
use crate::finding::point;
use crate::judge::Judged;
use crate::session::{Manner, Session};
use crate::strength::{self, Control, Depth};
use crate::sweep::{self, Candidate, Survey, Tier};
use crate::{Engine, Progress};

const DEFAULT_BUDGET: Duration = Duration::from_secs(600);
/// The evidence grows with every trial, and with it the cost of each check.
const MOST_TRIALS_PER_APP: usize = 200;
/// After so many trials in a row with unreadable evidence, more of them would show nothing.
const MOST_UNREADABLE: usize = 3;

/// How far to explore.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exploration {
    /// Fixes the order of the trials and every generated value.
    pub seed: u64,
    /// The time to use, from when the app first runs. Without it the first tier of the sweep runs,
    /// for at most ten minutes. With it, later tiers, pairs and random plans fill what is left.
    pub max_time: Option<Duration>,
    /// Stop at the first finding that is not accepted.
    pub fail_fast: bool,
}

impl Engine {
    /// Finds, confirms and shrinks defects. A clean run also judges wrong answers offline.
    ///
    /// # Errors
    ///
    /// A table or an invariant turned out to be faulty. No fault has been injected then.
    pub async fn explore(&self, options: &Exploration) -> Result<RunResult, ConfigError> {
        self.explore_and_measure(options, Depth::Offline).await
    }

    /// Explores, and then makes answers wrong on purpose, in the live app too.
    ///
    /// # Errors
    ///
    /// As for [`Engine::explore`].
    pub async fn strength(&self, options: &Exploration) -> Result<RunResult, ConfigError> {
        self.explore_and_measure(options, Depth::Live).await
    }

    async fn explore_and_measure(
        &self,
        options: &Exploration,
        depth: Depth,
    ) -> Result<RunResult, ConfigError> {
        let mut result = RunResult::default();
        result.effort.seed = options.seed;
        let (run, session) = self.open().await;
        let ended = match session {
            Ok(session) => Explorer::new(session, options, &mut result).run(depth).await,
            Err(trouble) => Err(trouble),
        };
        let mut result = run.close(self, result, ended)?;
        if depth == Depth::Live && result.strength.is_none() {
            result.strength = Some(strength::unmeasured(&result));
        }
        Ok(result)
    }
}

struct Explorer<'a> {
    session: Session<'a>,
    options: &'a Exploration,
    result: &'a mut RunResult,
    deadline: Instant,
    random: Random,
    coverage: Coverage,
    findings: Findings,
    surveys: Vec<Survey>,
    control: Option<Control>,
    /// Trials with a second fault, which the first tier's trials suggest as they pass.
    pairs: VecDeque<Trial>,
    unreadable_in_a_row: usize,
}

impl<'a> Explorer<'a> {
    fn new(session: Session<'a>, options: &'a Exploration, result: &'a mut RunResult) -> Self {
        let budget = options.max_time.unwrap_or(DEFAULT_BUDGET);
        Self {
            session,
            options,
            result,
            deadline: Instant::now() + budget.min(Duration::from_secs(u32::MAX.into())),
            random: Random::new(options.seed, "explore"),
            coverage: Coverage::default(),
            findings: Findings::default(),
            surveys: Vec::new(),
            control: None,
            pairs: VecDeque::new(),
            unreadable_in_a_row: 0,
        }
    }

    async fn run(mut self, depth: Depth) -> Fallible {
        let mut ended = self.explore().await;
        let config = self.session.config();
        if ended.is_ok() && !self.findings.fail_the_run() {
            self.result.reasons.extend(self.coverage.gaps(config));
        }
        self.result.reasons.extend(self.findings.doubts());
        let is_clean = ended.is_ok() && !self.findings.fail_the_run() && self.result.reasons.is_empty();
        if let Some(control) = self.control.take().filter(|_| is_clean) {
            let under_faults = self.session.journal().stored_evidence();
            let live = (&mut self.session, &self.surveys[..], depth);
            match strength::measure(&control, &under_faults, &self.coverage, live).await {
                Ok(strength) => self.result.strength = Some(strength),
                Err(trouble) => ended = Err(trouble),
            }
        }
        self.result.coverage = self.coverage.cells().cloned().collect();
        (self.result.findings, self.result.unconfirmed) = self.findings.into_lists();
        self.session.stop(ended).await
    }

    async fn explore(&mut self) -> Fallible {
        if !self.record().await? {
            return Ok(());
        }
        let (first, later) = self.plan();
        self.result.effort.planned = first.len();
        let mut queue = VecDeque::from(first.clone());
        while self.goes_on()
            && let Some(candidate) = queue.pop_front()
        {
            self.result.effort.swept += 1;
            if self.try_candidate(&candidate).await? {
                // Its neighbours most likely show the same defect, and each takes a deadline to do so.
                queue.make_contiguous().sort_by_key(|other| are_neighbours(other, &candidate));
            }
        }
        if !queue.is_empty() && Instant::now() >= self.deadline {
            let (left, planned) = (queue.len(), first.len());
            self.result
                .notes
                .push(format!("time ran out with {left} of {planned} trials untried; raise --max-time"));
        }
        if self.options.max_time.is_some() {
            self.fill_the_time(later.into(), &first).await?;
        }
        self.watch_for_late_damage().await
    }

    fn goes_on(&self) -> bool {
        Instant::now() < self.deadline
            && !(self.options.fail_fast && self.findings.fail_the_run())
            && self.unreadable_in_a_row < MOST_UNREADABLE
    }

    /// Runs each scenario without faults, and says whether all of them kept their promises.
    async fn record(&mut self) -> Fallible<bool> {
        let config = self.session.config();
        self.session.engine.stage("recording the calls of each scenario");
        let bases: Vec<Trial> =
            config.scenarios.iter().map(|scenario| Trial::of(config, scenario, 0)).collect();
        bases.iter().for_each(|base| self.coverage.expect(config, base, "the run ended first", true));
        for (index, base) in bases.iter().enumerate() {
            let recorded =
                sweep::record(&mut self.session, base, &mut self.random, index == 0, &|_| true).await?;
            for judged in &recorded.judged {
                self.consider(judged).await?;
            }
            let Some(survey) = recorded.survey else { return Ok(false) };
            self.result.notes.extend(survey.warnings());
            self.surveys.push(survey);
        }
        let journal = self.session.journal();
        let control = Control::new(&journal.header(), &journal.entries, &self.session.engine.workload.rules);
        self.result.graph = sweep::graph(&control.evidence().calls);
        self.control = Some(control);
        Ok(true)
    }

    /// The first tier and the later one, each in order.
    fn plan(&mut self) -> (Vec<Candidate>, Vec<Candidate>) {
        let (config, instances) = (self.session.config(), self.session.instances());
        let mut all = Vec::new();
        for (index, survey) in self.surveys.iter().enumerate() {
            // Links that no step uses are tried once, with the first scenario.
            let is_used = |edge: &&ordeal_core::Edge| {
                let mut calls = self.surveys.iter().flat_map(|survey| &survey.calls);
                calls.any(|seen| (&seen.target.caller, &seen.target.callee) == (&edge.caller, &edge.callee))
            };
            let idle: Vec<_> =
                self.result.graph.iter().filter(|edge| index == 0 && !is_used(edge)).cloned().collect();
            all.extend(sweep::candidates(config, survey, &instances, &idle));
        }
        all.retain(|candidate| config.faults.wants(candidate.kind()));
        all.retain(|candidate| {
            let obstacle = candidate.fault().and_then(|planned| self.session.cannot_inject(&planned.fault));
            let reason = match (&obstacle, candidate.tier) {
                (Some(obstacle), _) => obstacle,
                (None, Tier::First) => "the run ended first",
                (None, Tier::Later) => "it is in a later tier, which runs as far as --max-time allows",
            };
            let is_expected = obstacle.is_none() && candidate.tier == Tier::First && candidate.should_fire;
            self.coverage.expect(config, &candidate.trial, reason, is_expected);
            obstacle.is_none()
        });
        sweep::order(&mut all, &mut self.random);
        all.into_iter().partition(|candidate| candidate.tier == Tier::First)
    }

    /// Says whether it broke a promise.
    async fn try_candidate(&mut self, candidate: &Candidate) -> Fallible<bool> {
        let mut judged = self.run_trial(&candidate.trial).await?;
        let is_void = |judged: &Judged| {
            judged.unreadable().is_some() || candidate.should_fire && judged.missed().is_some()
        };
        if is_void(&judged) && !judged.failed() {
            let note = judged
                .unreadable()
                .map(|reason| format!("a trial was run again on a fresh app, since {reason}"));
            self.result.notes.extend(note.filter(|note| !self.result.notes.contains(note)));
            // An earlier fault may have left a service down or on another path.
            self.session.refresh().await?;
            let seed = self.random.seed();
            judged = self.run_quietly(&Trial { seed, ..candidate.trial.clone() }).await?;
        }
        if self.options.max_time.is_some() && !judged.failed() && judged.missed().is_none() {
            self.suggest_pairs(&judged.trial);
        }
        self.consider(&judged).await?;
        Ok(judged.failed())
    }

    fn suggest_pairs(&mut self, trial: &Trial) {
        let Some(survey) = self.surveys.iter().find(|survey| survey.base.scenario == trial.scenario) else {
            return;
        };
        let known = (&self.session.background, &self.session.instances()[..]);
        for pair in
            sweep::pairs(self.session.config(), survey, trial, self.session.journal().latest_trial(), known)
        {
            let second = pair.faults.iter().find(|fault| fault.placement == Placement::InRecovery);
            if second.is_some_and(|second| self.session.cannot_inject(&second.fault).is_none()) {
                self.pairs.push_back(Trial { seed: self.random.seed(), ..pair });
            }
        }
    }

    /// Takes turns, so that a short budget gives each sort of trial its share.
    async fn fill_the_time(&mut self, mut later: VecDeque<Candidate>, pool: &[Candidate]) -> Fallible {
        let is_on_call =
            |pair: &Trial| pair.faults.last().is_some_and(|it| matches!(it.fault.target, Target::Call(_)));
        self.pairs.make_contiguous().sort_by_key(|pair| !is_on_call(pair));
        let mut turns = [Turn::Pair, Turn::Later, Turn::Pair, Turn::Random].into_iter().cycle();
        while self.goes_on() && !(pool.is_empty() && later.is_empty()) {
            let trial = match turns.next() {
                Some(Turn::Pair) => self.pairs.pop_front().inspect(|_| self.result.effort.pairs += 1),
                Some(Turn::Random) => {
                    sweep::random_trial(pool, &mut self.random).inspect(|_| self.result.effort.random += 1)
                }
                Some(Turn::Later) | None => {
                    if let Some(candidate) = later.pop_front() {
                        self.result.effort.later += 1;
                        self.try_candidate(&Candidate { should_fire: false, ..candidate }).await?;
                    }
                    None
                }
            };
            if let Some(trial) = trial {
                let judged = self.run_trial(&trial).await?;
                self.consider(&judged).await?;
            }
        }
        Ok(())
    }

    /// The last trials have no successor that would notice what they left to happen later.
    async fn watch_for_late_damage(&mut self) -> Fallible {
        let config = self.session.config();
        let last = self
            .session
            .history()
            .last()
            .filter(|_| !self.session.is_spoilt() && !config.invariants.is_empty());
        let Some(last) = last.filter(|last| !last.faults.is_empty()) else { return Ok(()) };
        let steps = ordeal_core::steps_of(config, &last.recovery);
        let trial = Trial { seed: self.random.seed(), steps, faults: Vec::new(), ..last.clone() };
        let manner = Manner { watch: config.faults.hold, ..Manner::new(Purpose::Test, &|_| true) };
        let judged = self.session.run(&trial, manner).await?;
        self.consider(&judged).await
    }

    async fn run_trial(&mut self, trial: &Trial) -> Fallible<Judged> {
        let place = point(std::slice::from_ref(trial), &Failure::default());
        let effort = &self.result.effort;
        self.session.engine.tell(&Progress::Trial {
            number: effort.swept + effort.later + effort.pairs + effort.random,
            planned: effort.planned,
            description: format!("{}: {}", place.operation, place.description),
        });
        if self.session.history().len() >= MOST_TRIALS_PER_APP {
            self.watch_for_late_damage().await?;
            self.session.refresh().await?;
        }
        self.run_quietly(trial).await
    }

    async fn run_quietly(&mut self, trial: &Trial) -> Fallible<Judged> {
        let (config, findings) = (self.session.config(), &self.findings);
        // An accepted failure must not keep the other promises from being judged.
        let enough = |failure: &Failure| {
            let place = point(std::slice::from_ref(trial), failure);
            !findings.tolerates(config, failure, &Signature::new(failure, &place.operation, &place.fault))
        };
        self.session.run(trial, Manner::new(Purpose::Test, &enough)).await
    }

    /// Takes what the session's latest trial showed into the coverage and the findings.
    async fn consider(&mut self, judged: &Judged) -> Fallible {
        let unreadable = judged.unreadable();
        self.unreadable_in_a_row =
            if unreadable.is_some() && !judged.failed() { self.unreadable_in_a_row + 1 } else { 0 };
        if let Some(reason) = unreadable.filter(|reason| !self.result.reasons.contains(reason)) {
            self.result.reasons.push(reason);
        }
        self.findings.consider(&mut self.session, judged, &mut self.coverage, self.deadline).await
    }
}

#[derive(Clone, Copy)]
enum Turn {
    Later,
    Pair,
    Random,
}

fn are_neighbours(first: &Candidate, second: &Candidate) -> bool {
    let services = |candidate: &'_ Candidate| -> Vec<String> {
        candidate.fault().iter().flat_map(|it| it.fault.target.services()).map(str::to_owned).collect()
    };
    first.operation() == second.operation() && services(first).iter().all(|it| services(second).contains(it))
}
