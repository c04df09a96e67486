//! `explore`: record, plan, run, and look into whatever breaks.

use std::collections::HashSet;
use std::time::Duration;

use ordeal_core::config::ConfigError;
use ordeal_core::generator::Random;
use ordeal_core::{Config, Owed, OwedKey, OwedState, RunResult, Shard, Trial};
use ordeal_oracle::coverage::Coverage;
use ordeal_oracle::strength::Control;
use sha2::{Digest, Sha256};

use super::Run;
use super::resume::{Inheritance, fingerprint};
use super::strength::{self, Depth};
use crate::Engine;
use crate::error::{Fallible, Trouble};
use crate::pool::{Campaign, Pool};
use crate::progress::roughly;
use crate::search::{self, Later, Pace, Recorder, Scope, Sequel, Strategy, Survey, Sweep, Then};

/// The time for a sample, if none is given.
const SAMPLE_TIME: Duration = Duration::from_secs(600);
const TRIALS_WORTH_A_COPY: usize = 8;
const MOST_COPIES_BY_DEFAULT: usize = 4;
/// An app that takes longer to start would compete with its copies whenever a service restarts.
const LIGHT_START: Duration = Duration::from_secs(8);

/// How far to explore.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exploration {
    /// Fixes the order of the trials and every generated value.
    pub seed: u64,
    /// The time to use from when the app first runs, beside the watches for late damage. Without it the first
    /// tier of the sweep runs to its end. With it, later tiers, pairs and random plans fill what is left.
    pub max_time: Option<Duration>,
    /// The run may pass although its time did not suffice for the first tier. That is ten minutes by default.
    pub sample: bool,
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
        let explore = config.explore();
        let (seed, max_time, sample, fail_fast) =
            (explore.seed, explore.max_time, explore.sample, explore.fail_fast);
        Self { seed, max_time, sample, fail_fast, ..Self::default() }
    }
}

impl Exploration {
    /// Sets [`Self::seed`].
    #[must_use]
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Sets [`Self::max_time`].
    #[must_use]
    pub fn with_max_time(self, max_time: Duration) -> Self {
        Self { max_time: Some(max_time), ..self }
    }

    /// Sets [`Self::sample`].
    #[must_use]
    pub fn with_sample(self, sample: bool) -> Self {
        Self { sample, ..self }
    }

    /// Sets [`Self::fail_fast`].
    #[must_use]
    pub fn with_fail_fast(self, fail_fast: bool) -> Self {
        Self { fail_fast, ..self }
    }

    /// Sets [`Self::jobs`].
    #[must_use]
    pub fn with_jobs(self, jobs: usize) -> Self {
        Self { jobs, ..self }
    }

    /// Sets [`Self::shard`].
    #[must_use]
    pub fn with_shard(self, shard: Shard) -> Self {
        Self { shard: Some(shard), ..self }
    }

    /// Sets [`Self::replay_attempts`].
    #[must_use]
    pub fn with_replay_attempts(self, replay_attempts: u32) -> Self {
        Self { replay_attempts: Some(replay_attempts), ..self }
    }

    fn budget(&self) -> Option<Duration> {
        self.max_time
            .or(self.sample.then_some(SAMPLE_TIME))
            .map(|time| time.min(Duration::from_secs(u32::MAX.into())))
    }
}

impl Engine {
    /// Finds, confirms and shrinks defects. A clean run also judges wrong answers offline.
    ///
    /// # Errors
    ///
    /// A table or an invariant turned out to be faulty. No fault has been injected then.
    pub async fn explore(&self, options: &Exploration) -> Result<RunResult, ConfigError> {
        self.explore_and_measure(options, Depth::Offline, None).await
    }

    /// Goes on with a sweep that was interrupted or ran out of time. Its result has the earlier findings too. If the
    /// configuration, the options or the app's images have changed, it starts from the beginning. Whether other files
    /// of the app have is for the caller to know.
    ///
    /// # Errors
    ///
    /// As for [`Engine::explore`].
    pub async fn resume(&self, options: &Exploration, earlier: RunResult) -> Result<RunResult, ConfigError> {
        self.explore_and_measure(options, Depth::Offline, Some(earlier)).await
    }

    pub(super) async fn explore_and_measure(
        &self,
        options: &Exploration,
        depth: Depth,
        earlier: Option<RunResult>,
    ) -> Result<RunResult, ConfigError> {
        self.until_adjusted(|| self.explore_once(options, depth, earlier.clone())).await
    }

    async fn explore_once(
        &self,
        options: &Exploration,
        depth: Depth,
        earlier: Option<RunResult>,
    ) -> Result<RunResult, ConfigError> {
        let (run, config) = (Run::new(self)?, self.workload.config());
        let mut result = RunResult::default();
        let attempts = options.replay_attempts.unwrap_or(config.explore().replay_attempts).max(1);
        let mut campaign = Campaign::new(&run.context, attempts, options.fail_fast);
        let mut inheritance = Inheritance::default();
        let ended = match run.start().await {
            Ok(mut pool) => {
                result.effort.fingerprint = fingerprint(&run.context, options);
                match earlier {
                    Some(earlier)
                        if result.effort.fingerprint.is_some()
                            && earlier.effort.fingerprint == result.effort.fingerprint =>
                    {
                        inheritance = Inheritance::take(earlier, &mut campaign);
                    }
                    Some(_) => {
                        let note =
                            "the app or the settings have changed, so the sweep starts from its beginning";
                        run.context.stage(note);
                        run.context.note(note);
                    }
                    None => {}
                }
                let done = std::mem::take(&mut inheritance.done);
                let ended = explore(&mut pool, &mut campaign, (options, depth), done, &mut result).await;
                pool.stop(ended).await
            }
            Err(trouble) => Err(trouble),
        };
        inheritance.complete(&mut result, |destination| run.context.blocked.lock().has(destination));
        campaign.coverage.report(&mut result);
        campaign.findings.report(&mut result);
        (result.sample, result.effort.seed) = (options.sample, options.seed);
        result.effort.shard = options.shard.clone().map(|mut shard| {
            let lines: Vec<&str> = config.source().text.lines().collect();
            shard.config = hex::encode(&Sha256::digest(self.workload.mask(&lines.join("\n")))[..8]);
            shard.invariants = config.invariants().iter().map(|it| it.name.value.clone()).collect();
            shard
        });
        run.close(result, ended)
    }
}

async fn explore(
    pool: &mut Pool<'_>,
    campaign: &mut Campaign<'_>,
    (options, depth): (&Exploration, Depth),
    done: HashSet<OwedKey>,
    result: &mut RunResult,
) -> Fallible {
    let (context, config) = (pool.context, pool.context.config());
    pool.get_ready_with_a_snapshot().await?;
    let (instances, is_light) = (pool.first().instances(), pool.first().start_time() < LIGHT_START);
    let more_copies = match options.jobs {
        _ if !context.runtime.is_fresh() => 0,
        0 => {
            (context.runtime.room_for_copies() / if is_light { 1 } else { 2 })
                .clamp(1, MOST_COPIES_BY_DEFAULT)
                - 1
        }
        jobs => jobs - 1,
    };
    // Recording is mostly waiting, so the other copies start meanwhile. A lone service is recorded at once, and may
    // have too few trials to be worth a copy.
    let is_lone = options.jobs == 0 && pool.first().is_alone();
    pool.grow(if is_lone { 0 } else { more_copies });
    let Some((surveys, control)) = record(pool, campaign, options, &instances).await? else {
        result.reasons.extend(
            (!campaign.findings.fail_the_run())
                .then(|| "no fault was exercised, since a scenario failed without one".to_owned()),
        );
        return Ok(());
    };
    result.graph = search::graph(control.evidence());
    note_what_is_left_out(pool, &surveys, &control);

    let (obstacles, offers, background) =
        (pool.first().obstacles(), context.runtime.offers(), context.background());
    let (graph, shard, budget) = (&result.graph.clone(), options.shard.as_ref(), options.budget());
    let scope = Scope {
        rules: &context.workload.rules,
        config,
        surveys,
        graph,
        cannot_see_calls: pool.first().cannot_see_calls(),
        background,
        instances: &instances,
        offers: &offers,
        obstacles: &obstacles,
        shard,
        budget,
        pace: Pace { trial: context.profile().trial.unwrap_or_default(), start: pool.first().start_time() },
        done,
    };
    let mut sweep = Sweep::new(scope, options.seed);
    sweep.notes().into_iter().for_each(|note| context.note(note));
    let is_small = Coverage::can_expect(config, sweep.expected().len());
    let expect = |coverage: &mut Coverage, sweep: &Sweep<'_>| {
        sweep.expected().for_each(|(trial, reason)| coverage.expect(config, &trial, reason));
    };
    if is_small {
        expect(&mut campaign.coverage, &sweep);
    }
    let sequel = match (config.explore().steps, options.max_time) {
        (Some(steps), _) => Sequel::Walk(steps as usize),
        (None, Some(_)) => Sequel::Fill,
        (None, None) => Sequel::Nothing,
    };
    if is_lone {
        let worth = if sequel == Sequel::Fill {
            more_copies
        } else {
            sweep.candidates().count() / TRIALS_WORTH_A_COPY
        };
        pool.grow(more_copies.min(worth));
    }
    if options.jobs == 0 && more_copies > 0 {
        pool.keep_at_work(more_copies + 1);
    }
    sweep.copies = pool.planned_size();
    let (trials, time) = sweep.outlook();
    context.stage(format!("planned {trials} trials, which take about {}", roughly(time)));
    // The start of a heavy app could make a trial miss its deadlines.
    if !is_light {
        pool.until_started().await;
    }
    let mut search =
        Then { second: Later::new(&mut sweep, sequel, options.seed), first: sweep, has_moved_on: false };
    let ended = campaign.run(pool, &mut search).await;

    result.owed = search.owed();
    let Then { first: sweep, second: later, .. } = search;
    sweep.notes().into_iter().for_each(|note| context.note(note));
    if is_small {
        expect(&mut campaign.coverage, &sweep)
    } else {
        campaign.coverage.add_untried(sweep.expected())
    }
    let fingerprint = result.effort.fingerprint.take();
    result.effort = later.effort;
    result.effort.fingerprint = fingerprint;
    (result.effort.planned, result.effort.swept) = (sweep.candidates().count(), sweep.begun());
    for mut owed in campaign.coverage.owed_invariants(config) {
        // Whether each invariant was exercised shows only in the whole.
        if shard.is_some() && owed.state < OwedState::Excluded {
            owed.state = OwedState::Elsewhere;
        }
        result.owed.push(owed);
    }
    ended?;
    result.reasons.extend(campaign.why_it_gave_up());

    let mut so_far = RunResult::default();
    (so_far.owed, so_far.sample) = (result.owed.clone(), options.sample);
    so_far.conclude();
    let is_clean = so_far.reasons.is_empty() && !campaign.findings.cost_the_pass();
    if is_clean && shard.is_none() && context.runtime.is_fresh() {
        let run = (&campaign.coverage, &result.owed[..]);
        result.strength = Some(strength::measure(pool, &control, &sweep.scope().surveys, run, depth).await?);
    }
    Ok(())
}

/// Runs each scenario without faults. `None` if one broke a promise.
async fn record(
    pool: &mut Pool<'_>,
    campaign: &mut Campaign<'_>,
    options: &Exploration,
    instances: &[String],
) -> Fallible<Option<(Vec<Survey>, Control)>> {
    let (context, rules) = (pool.context, &pool.context.workload.rules);
    context.stage("recording the calls of each scenario");
    let bases: Vec<Trial> =
        rules.config.scenarios().iter().map(|it| Trial::of(&rules.config, it, 0)).collect();
    bases.iter().for_each(|base| campaign.coverage.expect(&rules.config, base, Owed::ENDED_FIRST));
    let pause = if pool.first().is_alone() { Duration::ZERO } else { rules.config.app().settle };
    let mut recorder =
        Recorder::new(rules, bases, &mut Random::new(options.seed, "explore"), true).with_pause(pause);
    recorder.budget = options.budget();
    campaign.run(pool, &mut recorder).await?;
    if let Some(reason) =
        recorder.stopped_at.as_ref().filter(|it| !it.judged.failed()).and_then(|it| it.judged.unreadable())
    {
        return Err(Trouble::Workload(reason));
    }
    let surveys = recorder.surveys(rules, &context.background(), instances);
    if surveys.is_none() && recorder.stopped_at.is_none() && !campaign.is_over() {
        let problem =
            "time ran out before the scenarios were recorded, so no fault was exercised; raise `max_time`";
        return Err(Trouble::Workload(problem.to_owned()));
    }
    Ok(surveys.map(|surveys| (surveys, Control::new(rules.clone(), &recorder.evidence))))
}

fn note_what_is_left_out(pool: &Pool<'_>, surveys: &[Survey], control: &Control) {
    let (context, config) = (pool.context, pool.context.config());
    surveys.iter().flat_map(Survey::warnings).for_each(|warning| context.note(warning));
    context.workload.warnings().into_iter().for_each(|warning| context.note(warning));
    for call in control.evidence().calls.iter().filter(|call| call.opaque_reason.is_some()) {
        let (link, reason) = (format!("{} -> {}", call.caller, call.callee), call.opaque_reason.as_deref());
        context.note(format!(
            "the calls of {link} are not understood, so faults strike whole turns: {}",
            reason.unwrap_or_default()
        ));
    }
    if config.app().opentelemetry && control.evidence().spans.is_empty() {
        context.note("`opentelemetry` is on, but no span arrived while the scenarios were recorded; check that a service's SDK starts");
    }
}
