//! Runs each scenario without faults, to learn which calls it makes.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use ordeal_core::evidence::Phase;
use ordeal_core::generator::Random;
use ordeal_core::template::Bindings;
use ordeal_core::{Config, Trial};
use ordeal_oracle::judge::Rules;
use ordeal_oracle::values::{Draw, Environment, bind_lets};
use ordeal_trace::{Entry, Position, Purpose};

use super::{Next, Strategy, Survey};
use crate::execute::{Background, CopyState, Job, Stop, TrialPolicy, TrialRecord};
use crate::progress::roughly;

const FEWEST_RECORDINGS: usize = 3;
const MOST_RECORDINGS: usize = 8;
const SEEDS_TRIED: usize = 64;
const WORTH_TELLING: Duration = Duration::from_secs(1);

/// It uses the first copy alone, and stops at the first pass that does not hold.
pub(crate) struct Recorder {
    bases: Vec<Trial>,
    /// Each with the position of its scenario.
    jobs: VecDeque<(usize, Job)>,
    recordings: Vec<Vec<Vec<Entry>>>,
    is_running: bool,
    /// No pass begins after it.
    pub(crate) budget: Option<Duration>,
    /// What a recording waits for after each write, before the pace of pollers is known.
    pause: Duration,
    news: Option<String>,
    /// The pass that did not hold.
    pub(crate) stopped_at: Option<TrialRecord>,
    /// All that happened on the copy, once it has recorded everything.
    pub(crate) evidence: Arc<[Entry]>,
}

impl Recorder {
    /// `learns_background` adds a first pass, and an idle time after it. The app is taken as it is.
    pub(crate) fn new(rules: &Rules, bases: Vec<Trial>, seeds: &mut Random, learns_background: bool) -> Self {
        let (Rules { config, environment, .. }, mut jobs) = (rules, VecDeque::new());
        for (index, base) in bases.iter().enumerate() {
            let first = (index == 0 && learns_background).then_some(Purpose::Test);
            let mut earlier = Vec::new();
            for purpose in first.into_iter().chain(vec![Purpose::Record; recordings_for(rules, base)]) {
                let mut policy = TrialPolicy::new(config, purpose, Stop::Any);
                policy.learns_background = purpose == Purpose::Test;
                let trial = varied(config, environment, base, seeds, &mut earlier);
                // Only the recordings have to differ from each other.
                earlier.retain(|_| purpose == Purpose::Record);
                jobs.push_back((index, Job::next(trial, policy)));
            }
        }
        jobs.back_mut().into_iter().for_each(|(_, job)| job.policy.keeps_evidence = true);
        let recordings = vec![Vec::new(); bases.len()];
        let (is_running, budget, pause, news, stopped_at, evidence) = Default::default();
        Self { bases, jobs, recordings, is_running, budget, pause, news, stopped_at, evidence }
    }

    /// Has it reset the app first.
    pub(crate) fn on_a_fresh_app(mut self) -> Self {
        self.jobs.front_mut().into_iter().for_each(|(_, job)| job.is_fresh = true);
        self
    }

    /// Has it say how long it will take, if it waits so long for each write.
    pub(crate) fn with_pause(self, pause: Duration) -> Self {
        Self { pause, ..self }
    }

    /// The rest of the passes, if each step takes what one of the first did.
    fn time_left(&self, first: &TrialRecord) -> Duration {
        let step = first.took() / first.planned.steps().len().max(1) as u32 + self.pause;
        step * self.jobs.iter().map(|(index, _)| self.bases[*index].steps().len() as u32).sum::<u32>()
    }

    /// One for each scenario, unless some pass did not hold. `instances` are those that still run.
    pub(crate) fn surveys(
        &self,
        rules: &Rules,
        background: &Background,
        instances: &[String],
    ) -> Option<Vec<Survey>> {
        let survey = |(base, recordings): (&Trial, &Vec<Vec<Entry>>)| {
            Survey::new(rules, base.clone(), recordings, background, instances)
        };
        self.jobs.is_empty().then(|| self.bases.iter().zip(&self.recordings).map(survey).collect())
    }
}

impl Strategy for Recorder {
    fn next(&mut self, copy: &CopyState) -> Next {
        match self.jobs.front().filter(|_| self.stopped_at.is_none()) {
            None => Next::Done,
            Some(_) if self.budget.is_some_and(|budget| copy.elapsed >= budget) => Next::Done,
            Some(_) if copy.id > 0 || self.is_running => Next::Wait,
            Some((_, job)) => {
                self.is_running = true;
                Next::Run(job.clone().into())
            }
        }
    }

    fn learn(&mut self, _: usize, records: &[TrialRecord]) {
        self.is_running = false;
        let Some(record) = records.last() else { return };
        if record.judged.failed() || record.judged.unreadable().is_some() {
            self.stopped_at = Some(record.clone());
        } else if let Some((index, job)) = self.jobs.pop_front() {
            self.recordings[index].extend(job.policy.separates_steps.then(|| record.entries.clone()));
            self.evidence = record.evidence.clone();
            let left = job.policy.learns_background.then(|| self.time_left(record));
            self.news = left
                .filter(|it| *it >= WORTH_TELLING)
                .map(|it| format!("recording takes about {}", roughly(it)));
        }
    }

    fn news(&mut self) -> Option<String> {
        self.news.take()
    }

    fn retry(&mut self, trial: u32) {
        self.stopped_at.take_if(|record| record.judged.number == trial);
    }
}

/// The values that a trial makes up with a seed.
fn values(config: &Config, environment: &Environment, base: &Trial, seed: u64) -> Bindings {
    let mut bindings = Bindings::new();
    for step in base.steps() {
        let operation = step.operation.clone();
        let position =
            Position { phase: Phase::Main, pass: 0, client: step.client, step: step.id, operation };
        // A value that needs a capture cannot be known in advance.
        let _ = config.operation(&step.operation).map(|it| {
            bind_lets(it, &mut bindings, environment, &Draw { seed, position, fixes_choices: false })
        });
    }
    bindings
}

/// One for each of a few choices, since each may lead to other calls.
fn recordings_for(rules: &Rules, base: &Trial) -> usize {
    let mut choices: HashMap<String, HashSet<String>> = HashMap::new();
    for (name, value) in
        (0..SEEDS_TRIED as u64).flat_map(|seed| values(&rules.config, &rules.environment, base, seed))
    {
        choices.entry(name).or_default().insert(value.to_string());
    }
    let few = choices.values().map(HashSet::len).filter(|count| *count <= MOST_RECORDINGS);
    few.fold(FEWEST_RECORDINGS, usize::max)
}

/// A seed that repeats the choices of an earlier pass, so that the app takes the same path.
pub(super) fn seed_like(rules: &Rules, base: &Trial, earlier: &Bindings, seeds: &mut Random) -> u64 {
    let same = |seed: &u64| {
        let own = values(&rules.config, &rules.environment, base, *seed);
        own.iter().filter(|(name, value)| earlier.get(*name) == Some(value)).count()
    };
    (0..SEEDS_TRIED).map(|_| seeds.seed()).max_by_key(same).unwrap_or_default()
}

/// The trial with a seed whose values differ from the earlier ones, so that chance hides no stale answer.
pub(super) fn varied(
    config: &Config,
    environment: &Environment,
    base: &Trial,
    seeds: &mut Random,
    earlier: &mut Vec<Bindings>,
) -> Trial {
    let repeats = |(_, bindings): &(u64, Bindings)| {
        let same = |other: &Bindings| {
            bindings.iter().filter(|(name, value)| other.get(*name) == Some(value)).count()
        };
        (earlier.last().map_or(0, same), earlier.iter().map(same).sum::<usize>())
    };
    let tried =
        (0..SEEDS_TRIED).map(|_| seeds.seed()).map(|seed| (seed, values(config, environment, base, seed)));
    let (seed, bindings) = tried.min_by_key(repeats).unwrap_or_default();
    earlier.push(bindings);
    base.clone().with_seed(seed)
}
