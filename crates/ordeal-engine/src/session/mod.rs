//! One running copy of the app, and the one way in which plans are executed on it.

mod access;
mod blocked;
mod faults;
mod observe;
mod outside;
mod pass;
mod ready;
mod send;
mod settle;
mod strain;
mod trial;

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::future::join_all;
pub(crate) use observe::Shape;
use ordeal_core::config::FaultsConfig;
use ordeal_core::{Config, Failure, Fault, FaultKind, Phase, Plan, Random, Step, StepId, Trial, steps_of};
use ordeal_faults::App;
use ordeal_oracle::otlp::Receiver;
use ordeal_trace::{Answer, Event, Lifecycle, Purpose};
use pass::{Client, Pass};
use strain::Strain;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::blocked::BlockedLog;
use crate::error::{Fallible, Trouble};
use crate::journal::Journal;
use crate::judge::Judged;
use crate::values::Values;
use crate::{Engine, lock};

/// The longest that a ready app may go on answering its first requests with errors.
const LONGEST_WARM_UP: Duration = Duration::from_secs(15);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
const POLL: Duration = Duration::from_millis(25);

/// Waits before the next look at something that has been awaited `since` then. Looking too often
/// would take the processor from the very service that is awaited.
async fn pause(since: Instant) {
    sleep((since.elapsed() / 4).clamp(POLL, LONGEST_PAUSE)).await;
}

/// Says whether a failure is reason enough to end its trial at once.
pub(crate) type Enough<'a> = &'a (dyn Fn(&Failure) -> bool + Sync);

/// Makes the answers to one step wrong on purpose.
pub(crate) type Tamper<'a> = (StepId, &'a (dyn Fn(&Answer) -> Answer + Sync));

/// How one trial is run.
#[derive(Clone, Copy)]
pub(crate) struct Manner<'a> {
    pub(crate) purpose: Purpose,
    pub(crate) enough: Enough<'a>,
    /// How long the invariants are watched at least.
    pub(crate) watch: Duration,
    pub(crate) tamper: Option<Tamper<'a>>,
    /// Cancelled once the faults are over. From then on the trial only waits, and can be [abandoned](Session::abandon).
    pub(crate) healed: Option<&'a CancellationToken>,
}

impl<'a> Manner<'a> {
    pub(crate) fn new(purpose: Purpose, enough: Enough<'a>) -> Self {
        Self { purpose, enough, watch: Duration::ZERO, tamper: None, healed: None }
    }
}

pub(crate) struct Session<'a> {
    pub(crate) engine: &'a Engine,
    app: Arc<dyn App>,
    journal: Arc<Mutex<Journal>>,
    receiver: Receiver,
    _telemetry: JoinSet<()>,
    /// Calls that the app makes when it has nothing to do.
    pub(crate) background: HashSet<Shape>,
    /// How long work may wait for the app's slowest poller.
    pub(crate) poll_interval: Duration,
    /// The fastest answer to each operation.
    latencies: Mutex<HashMap<String, Duration>>,
    /// `[faults]`, with the times of the plan that is running where those are longer.
    faults: FaultsConfig,
    /// The number of the current trial.
    trials: u32,
    /// For an app that is never fresh: what keeps its values from repeating those of any earlier pass.
    salt: Option<u64>,
    /// Some fault has been injected, before a reset or since.
    has_suffered: bool,
    /// Of the latest trial.
    pub(crate) strain: Mutex<Strain>,
    /// The first copy's is the run's.
    pub(crate) blocked: Arc<Mutex<BlockedLog>>,
    life: Life,
}

/// What one copy has shown of the app, for the others to take over.
#[derive(Clone)]
pub(crate) struct Habits {
    background: HashSet<Shape>,
    poll_interval: Duration,
    latencies: HashMap<String, Duration>,
}

/// What belongs to the app from one reset to the next.
#[derive(Default)]
struct Life {
    /// What setup has bound; `None` until it has run.
    set_up: Option<Client>,
    timeline: blocked::Timeline,
    warmed: HashSet<Vec<String>>,
    history: Vec<Trial>,
    seeds: HashSet<u64>,
    /// A trial broke a promise or left evidence unreadable, so what follows would prove nothing.
    spoilt: bool,
}

impl<'a> Session<'a> {
    pub(crate) async fn start(engine: &'a Engine, journal: Arc<Mutex<Journal>>) -> Fallible<Self> {
        lock(&journal).record(Event::Lifecycle(Lifecycle::Starting))?;
        let app = engine.runtime.start().await?;
        let receiver = Receiver::new();
        let mut telemetry = JoinSet::new();
        telemetry.spawn(observe::serve_telemetry(app.clone(), receiver.clone()));
        Ok(Self {
            engine,
            app,
            journal,
            receiver,
            _telemetry: telemetry,
            background: HashSet::new(),
            poll_interval: Duration::ZERO,
            latencies: Mutex::default(),
            faults: engine.workload.config().faults.clone(),
            trials: 0,
            salt: (!engine.runtime.is_fresh()).then(|| RandomState::new().hash_one(())),
            has_suffered: false,
            strain: Mutex::default(),
            blocked: Arc::default(),
            life: Life::default(),
        })
    }

    /// Removes the app and its other copies, and passes on how the work with them ended.
    pub(crate) async fn stop(mut self, others: Vec<Self>, mut ended: Fallible) -> Fallible {
        if ended.is_ok() || !lock(&self.blocked).app_works {
            join_all(others.iter().chain([&self]).map(Self::take_last_blocked_calls)).await;
        }
        others.iter().for_each(|other| lock(&self.blocked).absorb(std::mem::take(&mut lock(&other.blocked))));
        if ended.is_ok() {
            ended = self.attribute_blocked_calls().await;
        }
        let stopped = join_all(others.iter().chain([&self]).map(|session| session.app.stop())).await;
        let absorbed = others.iter().try_for_each(|other| self.journal().absorb(&mut other.journal()));
        ended?;
        absorbed?;
        stopped.into_iter().collect::<Result<(), _>>()?;
        self.record(Event::Lifecycle(Lifecycle::Stopped))
    }

    pub(crate) fn habits(&self) -> Habits {
        let (background, latencies) = (self.background.clone(), lock(&self.latencies).clone());
        Habits { background, poll_interval: self.poll_interval, latencies }
    }

    pub(crate) fn learn(&mut self, Habits { background, poll_interval, latencies }: Habits) {
        (self.background, self.poll_interval, self.latencies) = (background, poll_interval, latencies.into());
    }

    /// Makes a trial quicker where a reset does, as it does before a kubelet's back-off.
    pub(crate) fn prefers_reset(&self, trial: &Trial) -> bool {
        trial.faults.iter().any(|planned| self.app.prefers_reset(&planned.fault))
    }

    /// Starts the app, for a look at it.
    pub(crate) async fn get_ready(&mut self) -> Fallible {
        if self.life.set_up.is_none() { self.set_up().await } else { Ok(()) }
    }

    pub(crate) fn config(&self) -> &'a Config {
        self.engine.workload.config()
    }

    pub(crate) fn journal(&self) -> MutexGuard<'_, Journal> {
        lock(&self.journal)
    }

    fn record(&self, event: Event) -> Fallible {
        Ok(self.journal().record(event)?)
    }

    /// The trials since the app was fresh.
    pub(crate) fn history(&self) -> &[Trial] {
        &self.life.history
    }

    pub(crate) fn is_spoilt(&self) -> bool {
        self.life.spoilt
    }

    /// Says that a trial was dropped half way. One that had got a wrong answer already is ended instead.
    pub(crate) async fn abandon(&mut self, enough: Enough<'_>) -> Fallible<Option<Judged>> {
        self.life.spoilt = true;
        if self.has_lied(enough) { self.end_trial().await.map(Some) } else { Ok(None) }
    }

    /// The instances that service faults can be aimed at.
    pub(crate) fn instances(&self) -> Vec<String> {
        let finished = self.app.finished();
        let all = self.engine.workload.http.hosts.services.iter().flat_map(|service| &service.instances);
        all.filter(|instance| !finished.contains(instance)).cloned().collect()
    }

    /// Why a fault cannot be injected here, if it cannot.
    pub(crate) fn cannot_inject(&self, fault: &Fault) -> Option<String> {
        match fault.target.services().into_iter().find(|service| self.config().faults.spares(service)) {
            Some(service) => Some(format!("{service} is spared under [faults]")),
            None if fault.target == ordeal_core::Target::Client => None,
            None if self.could_lose_real_data(&fault.kind) => Some(
                "the app is no private copy and would lose its files outside volumes; to allow that, name \
                 the fault in `kinds` under [faults]"
                    .to_owned(),
            ),
            None => self.app.cannot_inject(fault),
        }
    }

    fn could_lose_real_data(&self, kind: &FaultKind) -> bool {
        let ends_a_container = matches!(kind, FaultKind::Kill | FaultKind::Restart | FaultKind::Replace);
        ends_a_container && !self.engine.runtime.is_fresh() && self.config().faults.kinds.is_none()
    }

    /// Makes the app as it was when it first started.
    pub(crate) async fn refresh(&mut self) -> Fallible {
        let has_run_a_trial = !self.life.warmed.is_empty() || self.life.spoilt;
        if has_run_a_trial {
            self.take_last_blocked_calls().await;
        }
        if has_run_a_trial && std::mem::take(&mut self.life).set_up.is_some() {
            self.record(Event::Lifecycle(Lifecycle::Resetting))?;
            self.app.reset().await?;
            self.receiver.drain();
        }
        Ok(())
    }

    /// Runs a plan on a fresh app, up to the first trial that breaks a promise.
    pub(crate) async fn execute(&mut self, plan: &Plan, manner: Manner<'_>) -> Fallible<Vec<Judged>> {
        self.refresh().await?;
        let configured = &self.config().faults;
        self.faults.hold = configured.hold.max(Duration::from_millis(plan.hold_ms.into()));
        self.faults.latency = configured.latency.max(Duration::from_millis(plan.latency_ms.into()));
        let mut judged: Vec<Judged> = Vec::new();
        for (index, trial) in plan.trials.iter().enumerate() {
            let watch = if index + 1 == plan.trials.len() { plan.watch_ms.into() } else { 0 };
            // A failure that is not enough must not put the rest of the plan on another app.
            self.life.spoilt = false;
            let latest = self.run(trial, Manner { watch: Duration::from_millis(watch), ..manner }).await?;
            let is_over = latest.failures().any(manner.enough);
            judged.push(latest);
            if is_over {
                break;
            }
        }
        Ok(judged)
    }

    /// Runs one more trial on the app, which is reset first if the last one spoilt it. If the warm-up
    /// breaks a promise, that is what is returned.
    pub(crate) async fn run(&mut self, trial: &Trial, manner: Manner<'_>) -> Fallible<Judged> {
        if self.life.spoilt {
            self.refresh().await?;
        }
        self.get_ready().await?;
        if self.life.warmed.insert(trial.recovery.clone()) && !trial.recovery.is_empty() {
            let warm_up = self.warm_up(trial, manner.enough).await?;
            if let Some(failure) =
                warm_up.failures().next().filter(|_| self.salt.is_some() && self.has_suffered)
            {
                let Failure { property, summary, .. } = failure;
                return Err(Trouble::Workload(format!(
                    "since an earlier fault {property} breaks by itself ({summary}), and this app cannot be reset"
                )));
            }
            if warm_up.failures().any(manner.enough) {
                self.life.history.push(warm_up.trial.clone());
                return Ok(warm_up);
            }
        }
        self.life.history.push(trial.clone());
        Ok(self.numbered(trial, manner).await?.0)
    }

    /// Gives a trial its number, and the seed that it has on this app.
    fn begin(&mut self, trial: &Trial) -> Trial {
        let number = self.journal().next_trial();
        self.trials = number;
        self.expect_restarts(trial);
        self.has_suffered |= !trial.faults.is_empty();
        // The same values twice would break a correct app's promises, such as one row for each key.
        let mut seed = self.salted(trial.seed);
        while !self.life.seeds.insert(seed) {
            seed = Random::new(seed, "again").seed();
        }
        Trial { seed, ..trial.clone() }
    }

    fn salted(&self, seed: u64) -> u64 {
        self.salt.map_or(seed, |salt| Random::new(seed ^ salt, &self.trials.to_string()).seed())
    }

    async fn numbered(&mut self, trial: &Trial, manner: Manner<'_>) -> Fallible<(Judged, Option<String>)> {
        let trial = self.begin(trial);
        self.strain = Mutex::default();
        self.mark_strain();
        let blocked_before = lock(&self.blocked).counts();
        let (judged, obstacle) = self.trial(&trial, manner).await?;
        self.mark_strain();
        if manner.purpose != Purpose::Mutant {
            self.weigh_blocked_calls(&blocked_before, &judged, obstacle.as_deref())?;
        }
        self.life.spoilt |= judged.failed() || judged.unreadable().is_some();
        Ok((judged, obstacle))
    }

    fn mark_strain(&self) {
        lock(&self.strain).mark(&*self.engine.runtime);
    }

    async fn set_up(&mut self) -> Fallible {
        self.life.set_up = Some(Client::default());
        self.await_start().await?;
        self.record(Event::Lifecycle(if self.salt.is_some() { Lifecycle::Kept } else { Lifecycle::Ready }))?;
        // What was blocked so far is no step's doing.
        self.observe().await?;
        self.life.timeline.begin_steps();
        let config = self.config();
        let names = config.operations.iter().filter(|it| it.setup).map(|it| it.name.value.clone());
        let steps: Vec<Step> = steps_of(config, &names.collect::<Vec<_>>());
        let mut client = Client::default();
        for (name, value) in &config.values {
            let (environment, random) =
                (&self.engine.workload.rules.environment, Random::new(self.salted(0), name));
            let value = value.render(&mut Values::new(&client.bindings, environment, random));
            client
                .bindings
                .insert(name.clone(), value.map_err(|error| Trouble::Workload(error.to_string()))?);
        }
        let pass = Pass::plain(Phase::Setup, 0, self.salted(0));
        if let Some(obstacle) = self.pass(&pass, &mut client, &steps).await?.obstacle {
            return Err(Trouble::Workload(format!("setup failed: {obstacle}")));
        }
        self.life.set_up = Some(client);
        self.read_before().await
    }

    /// Runs the trial's scenario until it works, since a cold app makes calls that a warm one does not.
    async fn warm_up(&mut self, trial: &Trial, enough: Enough<'_>) -> Fallible<Judged> {
        let config = self.config();
        let deadline = Instant::now() + self.allowance(Purpose::WarmUp);
        let mut seeds = Random::new(0, &format!("warm-up/{}/{:?}", trial.scenario, trial.recovery));
        let steps = steps_of(config, &trial.recovery);
        loop {
            let is_last = Instant::now() >= deadline;
            let purpose = if is_last { Purpose::Test } else { Purpose::WarmUp };
            let pass =
                Trial { seed: seeds.seed(), steps: steps.clone(), faults: Vec::new(), ..trial.clone() };
            let (judged, obstacle) = self.numbered(&pass, Manner::new(purpose, enough)).await?;
            match obstacle {
                _ if judged.failed() => return Ok(judged),
                None => return self.validate().map(|()| judged),
                Some(obstacle) if is_last && self.is_disturbed() => {
                    return Err(Trouble::Workload(format!("after earlier faults, {obstacle}")));
                }
                Some(obstacle) if is_last => {
                    return Err(Trouble::Workload(format!(
                        "a pass without faults did not finish: {obstacle}"
                    )));
                }
                Some(_) => sleep(10 * POLL).await,
            }
        }
    }

    /// How much longer than its deadlines the app may take, for being cold.
    fn allowance(&self, purpose: Purpose) -> Duration {
        let is_cold = purpose == Purpose::WarmUp;
        if is_cold { self.config().app.recover_within.min(LONGEST_WARM_UP) } else { Duration::ZERO }
    }

    fn is_disturbed(&self) -> bool {
        !self.journal().judge.evidence().faults.is_empty()
    }

    /// Reports mistakes in tables and invariants. Once a fault has been injected, odd data is the app's.
    fn validate(&self) -> Fallible {
        if self.is_disturbed() {
            return Ok(());
        }
        Ok(self.engine.workload.rules.oracle.validate(self.journal().judge.evidence())?)
    }
}
