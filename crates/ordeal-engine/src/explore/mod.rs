//! `explore`: record, plan, order, run, and look into whatever breaks.

mod agenda;
mod board;
mod findings;
mod hunch;
mod worker;

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use agenda::{Agenda, Sequel};
use board::Board;
use findings::Findings;
use futures_util::future::join_all;
use hunch::Hunch;
use ordeal_core::config::ConfigError;
use ordeal_core::{Cell, Config, Edge, RunResult, Shard, Status, Trial};
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use crate::coverage::Coverage;
use crate::crew::Recruits;
use crate::error::Fallible;
use crate::session::Session;
use crate::strength::{self, Control, Depth};
use crate::sweep::{self, Candidate, Tier};
use crate::{Engine, crew, lock};

const DEFAULT_BUDGET: Duration = Duration::from_secs(600);
const TRIALS_WORTH_A_COPY: usize = 8;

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
    /// How many copies of the app run trials side by side. With 0, as many as suit the app and its runtime.
    pub jobs: usize,
    /// Try only this share of the faults.
    pub shard: Option<Shard>,
    /// How often a finding is replayed, in place of what the configuration says.
    pub replay_attempts: Option<u32>,
}

impl From<&Config> for Exploration {
    /// What `[explore]` says.
    fn from(config: &Config) -> Self {
        let explore = &config.explore;
        Self {
            seed: explore.seed,
            max_time: explore.max_time,
            fail_fast: explore.fail_fast,
            ..Self::default()
        }
    }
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

    /// Explores up to the first finding, and then makes answers wrong on purpose, in the live app too. It passes
    /// only if the checks notice every one.
    ///
    /// # Errors
    ///
    /// As for [`Engine::explore`].
    pub async fn strength(&self, options: &Exploration) -> Result<RunResult, ConfigError> {
        let options = Exploration { fail_fast: true, ..options.clone() };
        let mut result = self.explore_and_measure(&options, Depth::Live).await?;
        strength::give_verdict(&mut result, self.runtime.is_fresh());
        Ok(result)
    }

    async fn explore_and_measure(
        &self,
        options: &Exploration,
        depth: Depth,
    ) -> Result<RunResult, ConfigError> {
        let mut result = RunResult::default();
        let (run, session) = self.open().await;
        let ended = match session {
            Ok(session) => Explorer::new(session, options, &mut result).run(depth).await,
            Err(trouble) => Err(trouble),
        };
        let config = self.workload.config();
        result.effort.seed = options.seed;
        result.effort.shard = options.shard.clone().map(|mut shard| {
            let lines: Vec<&str> = config.source.text.lines().collect();
            shard.config = hex::encode(&Sha256::digest(self.workload.mask(&lines.join("\n")))[..8]);
            shard.invariants =
                config.invariants.iter().map(|invariant| invariant.name.value.clone()).collect();
            shard
        });
        run.close(self, result, ended)
    }
}

struct Explorer<'a> {
    engine: &'a Engine,
    /// The first is the one that records.
    crew: Vec<Session<'a>>,
    options: &'a Exploration,
    result: &'a mut RunResult,
    board: Mutex<Board<'a>>,
    control: Option<Control>,
}

impl<'a> Explorer<'a> {
    fn new(session: Session<'a>, options: &'a Exploration, result: &'a mut RunResult) -> Self {
        let (engine, config) = (session.engine, session.config());
        let budget = options.max_time.unwrap_or(DEFAULT_BUDGET).min(Duration::from_secs(u32::MAX.into()));
        let sequel = match (config.explore.steps, options.max_time) {
            (Some(steps), _) => Sequel::Walk(steps as usize),
            (None, Some(_)) => Sequel::Fill,
            (None, None) => Sequel::Nothing,
        };
        let board = Board {
            agenda: Agenda::new(config, options.seed, sequel, Instant::now() + budget),
            coverage: Coverage::default(),
            findings: Findings::new(options.replay_attempts.unwrap_or(config.explore.replay_attempts).max(1)),
            surveys: Vec::new(),
            reasons: Vec::new(),
            notes: Vec::new(),
            setbacks: Vec::new(),
            postponed: Vec::new(),
            hunch: None,
            unreadable_in_a_row: 0,
            in_trouble: false,
        };
        Self { engine, crew: vec![session], options, result, board: board.into(), control: None }
    }

    fn board(&mut self) -> &mut Board<'a> {
        self.board.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    async fn run(mut self, depth: Depth) -> Fallible {
        let mut ended = self.explore().await;
        let Self { engine, mut crew, options, result, board, control } = self;
        let mut board = board.into_inner().unwrap_or_else(PoisonError::into_inner);
        let config = engine.workload.config();
        for setback in std::mem::take(&mut board.setbacks) {
            board.findings.leave_unconfirmed(&crew[0], setback, &mut board.coverage);
        }
        let Board { agenda, coverage, findings, surveys, reasons, notes, .. } = board;
        (result.effort, result.reasons, result.notes) = (agenda.effort, reasons, notes);
        result.notes.extend(findings.notes.clone());
        let says_something =
            |cell: &&Cell| !cell.trials.is_empty() || cell.status == Status::Fail || result.effort.swept == 0;
        let cells: Vec<Cell> = coverage.cells().filter(says_something).cloned().collect();
        match &options.shard {
            _ if ended.is_err() || findings.fail_the_run() => {}
            None => result.reasons.extend(Coverage::gaps(config, &cells)),
            Some(_) if control.is_none() => {
                result.reasons.push("it tried no fault, since a scenario failed without one".to_owned());
            }
            // Whether each invariant was exercised shows only in the whole.
            Some(_) if result.effort.planned > 0 => result.reasons.extend(Cell::gaps(&cells, &[])),
            Some(shard) => result.notes.push(format!("shard {shard} has no fault to try")),
        }
        result.reasons.extend(findings.doubts());
        let is_clean = ended.is_ok() && !findings.fail_the_run() && result.reasons.is_empty();
        let is_whole = options.shard.is_none() && engine.runtime.is_fresh();
        if let Some(control) = control.filter(|_| is_clean && is_whole) {
            let under_faults = crew[0].journal().stored_evidence();
            match strength::measure(&control, &under_faults, &coverage, (&mut crew[0], &surveys, depth)).await
            {
                Ok(strength) => result.strength = Some(strength),
                Err(trouble) => ended = Err(trouble),
            }
        }
        (result.coverage, result.trials) = coverage.into_parts();
        (result.findings, result.unconfirmed) = findings.into_lists();
        crew.remove(0).stop(crew, ended).await
    }

    async fn explore(&mut self) -> Fallible {
        let mut recruits = Recruits::default();
        let is_planned = self.get_ready(&mut recruits).await;
        if !matches!(is_planned, Ok(true)) {
            self.round(recruits, false).await?;
            is_planned?;
            return self.look_into_setbacks().await;
        }
        let is_last = self.options.fail_fast && self.engine.workload.config().accepted.is_empty();
        let copies = 1 + recruits.len();
        self.board().hunch = (is_last && copies > 1).then(|| Hunch::new(copies));
        loop {
            let worked = self.round(std::mem::take(&mut recruits), true).await;
            let copies = self.crew.len();
            let had_hunch = self.board().hunch.as_mut().is_some_and(|hunch| hunch.close(copies));
            let is_over = self.board().setbacks.is_empty() && !had_hunch;
            worked?;
            // Looking into a failure resets every copy. If the run may go on, what they hold counts first.
            if !is_over && !is_last {
                self.watch_for_late_damage().await?;
            }
            self.look_into_setbacks().await?;
            if self.options.fail_fast && self.board().findings.fail_the_run() {
                return Ok(());
            }
            if is_over {
                // A later hunch would reset copies whose last trials are no longer known.
                self.board().hunch = None;
                if !self.board().agenda.begin_sequel() {
                    break;
                }
            }
        }
        let Board { agenda, notes, .. } = self.board();
        if agenda.untried() > 0 && Instant::now() >= agenda.deadline {
            let (left, planned) = (agenda.untried(), agenda.effort.planned);
            notes.push(format!("time ran out with {left} of {planned} trials untried; raise --max-time"));
        }
        self.watch_for_late_damage().await?;
        self.look_into_setbacks().await
    }

    /// Records, plans, and has the other copies start. False if a promise broke without a fault.
    async fn get_ready(&mut self, recruits: &mut Recruits<'a>) -> Fallible<bool> {
        self.crew[0].get_ready().await?;
        let is_light = crew::is_light(&self.crew[0]);
        let others = crew::size(self.engine, self.options.jobs, is_light) - 1;
        // A lone service is recorded at once, and may have too few trials to be worth a copy.
        let is_lone = self.options.jobs == 0 && self.crew[0].instances().len() < 2;
        // Recording is mostly waiting, so the other copies start meanwhile.
        *recruits = Recruits::start(&self.crew[0], if is_lone { 0 } else { others });
        if !recruits.alongside(self.record()).await? {
            return Ok(false);
        }
        self.plan();
        if is_lone {
            let others = others.min(self.board().agenda.trials_ahead() / TRIALS_WORTH_A_COPY);
            *recruits = Recruits::start(&self.crew[0], others);
        }
        // The start of a heavy app could make a trial miss its deadlines.
        if !is_light {
            recruits.until_started().await;
        }
        Ok(true)
    }

    /// Takes the recruits in as they come. If it `works`, every copy runs trials until there is reason to stop.
    async fn round(&mut self, recruits: Recruits<'a>, works: bool) -> Fallible {
        let (board, habits) = (&self.board, &self.crew[0].habits());
        let work =
            async |session: &mut Session<'a>| if works { worker::work(board, session).await } else { Ok(()) };
        let join = async |recruit: crew::Recruit<'a>| {
            let mut session: Session<'a> = match recruit.await {
                Ok(session) => session,
                Err(note) => {
                    lock(board).note_missing_copy(note);
                    return (None, Ok(()));
                }
            };
            session.learn(habits.clone());
            let worked = work(&mut session).await;
            (Some(session), worked)
        };
        let (worked, joined) =
            tokio::join!(join_all(self.crew.iter_mut().map(work)), join_all(recruits.into_each().map(join)));
        let (sessions, also_worked): (Vec<_>, Vec<_>) = joined.into_iter().unzip();
        self.crew.extend(sessions.into_iter().flatten());
        worked.into_iter().chain(also_worked).collect()
    }

    async fn watch_for_late_damage(&mut self) -> Fallible {
        let watched = self.crew.iter_mut().map(|session| worker::watch_for_late_damage(&self.board, session));
        join_all(watched).await.into_iter().collect()
    }

    /// No trial runs meanwhile, so what failed under contention has to fail again on a quiet machine.
    async fn look_into_setbacks(&mut self) -> Fallible {
        let Board { findings, coverage, setbacks, agenda, .. } =
            self.board.get_mut().unwrap_or_else(PoisonError::into_inner);
        setbacks.sort_by_key(|setback| std::cmp::Reverse(setback.judged.number));
        while let Some(setback) = setbacks.pop() {
            findings.consider(&mut self.crew, setback, coverage, agenda.deadline).await?;
        }
        findings.rehearsals.clear();
        Ok(())
    }

    /// Runs each scenario without faults, and says whether all of them kept their promises.
    async fn record(&mut self) -> Fallible<bool> {
        let (config, session) = (self.engine.workload.config(), &mut self.crew[0]);
        self.engine.stage("recording the calls of each scenario");
        let bases: Vec<Trial> =
            config.scenarios.iter().map(|scenario| Trial::of(config, scenario, 0)).collect();
        bases
            .iter()
            .for_each(|base| lock(&self.board).coverage.expect(config, base, "the run ended first", true));
        let mut seeds = lock(&self.board).agenda.random.clone();
        for (index, base) in bases.iter().enumerate() {
            let recorded = sweep::record(session, base, &mut seeds, index == 0, &|_| true).await?;
            for judged in &recorded.judged {
                board::report(&self.board, session, judged).await?;
            }
            let Some(survey) = recorded.survey else { return Ok(false) };
            let mut board = lock(&self.board);
            board.notes.extend(survey.warnings());
            board.surveys.push(survey);
        }
        lock(&self.board).agenda.random = seeds;
        let journal = session.journal();
        let control = Control::new(self.engine.workload.rules.clone(), &journal.entries);
        self.result.graph = sweep::graph(&control.evidence().calls);
        self.control = Some(control);
        Ok(true)
    }

    /// Gives the agenda the first tier and the later one, each in order.
    fn plan(&mut self) {
        let Board { surveys, coverage, agenda, .. } =
            self.board.get_mut().unwrap_or_else(PoisonError::into_inner);
        let (config, session) = (self.engine.workload.config(), &self.crew[0]);
        let (instances, offers) = (session.instances(), self.engine.runtime.offers());
        // Links that no step uses are tried once, with the first scenario.
        let is_used = |edge: &&Edge| {
            let mut calls = surveys.iter().flat_map(|survey| &survey.calls);
            calls.any(|seen| (&seen.target.caller, &seen.target.callee) == (&edge.caller, &edge.callee))
        };
        let mut idle: Vec<Edge> = self.result.graph.iter().filter(|edge| !is_used(edge)).cloned().collect();
        let of_survey =
            |survey| sweep::candidates(config, survey, (&instances, &offers), &std::mem::take(&mut idle));
        let mut all: Vec<Candidate> = surveys.iter().flat_map(of_survey).collect();
        all.retain(|candidate| config.faults.wants(candidate.kind()));
        all.retain(|candidate| {
            let Some(planned) = candidate.fault() else { return false };
            let elsewhere = self.options.shard.as_ref().and_then(|shard| {
                let owner = shard.owner(candidate.operation(), &planned.fault);
                (owner != shard.index).then(|| format!("it is left to shard {owner}/{}", shard.count))
            });
            let obstacle = elsewhere.or_else(|| session.cannot_inject(&planned.fault));
            let reason = match (&obstacle, candidate.tier) {
                (Some(obstacle), _) => obstacle,
                (None, Tier::First) => "the run ended first",
                (None, Tier::Later) => "it is in a later tier, which runs as far as --max-time allows",
            };
            let is_expected = obstacle.is_none() && candidate.tier == Tier::First && candidate.should_fire;
            coverage.expect(config, &candidate.trial, reason, is_expected);
            obstacle.is_none()
        });
        sweep::order(&mut all, &mut agenda.random);
        let (first, later) = all.into_iter().partition(|candidate| candidate.tier == Tier::First);
        agenda.set_tiers(first, later);
    }
}
