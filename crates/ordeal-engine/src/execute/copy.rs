//! One running copy of the app: its life cycle, and what it is seen to do.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use ordeal_core::evidence::Evidence;
use ordeal_core::generator::Random;
use ordeal_core::{Config, Fault, FaultKind, Step, Target, Trial, Unreadable};
use ordeal_faults::{App, OpenCall};
use ordeal_oracle::otlp::Receiver;
use ordeal_trace::{Event, Lifecycle};
use parking_lot::{Mutex, MutexGuard};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::client::{Client, Reread};
use super::clock::{Clock, Mark};
use super::journal::Journal;
use super::suite::Suites;
use super::{RunContext, Shape, Wait};
use crate::blocked::Timeline;
use crate::error::{Fallible, Trouble};

/// The evidence grows with every trial, and with it the cost of each check.
const MOST_TRIALS: usize = 200;
const MOST_OPERATIONS: usize = 5000;
const MOST_RECORDS_BEFORE_RESET: usize = 50_000;
/// How many calls, log lines and spans are kept from one reset to the next, of each.
const MOST_RECORDS: usize = 200_000;
const LONG_WAIT: Duration = Duration::from_secs(1);
const LIGHT_LOOK: Duration = Duration::from_millis(200);

pub(crate) struct AppCopy<'a> {
    /// From 0, for the one that records.
    pub(crate) id: usize,
    pub(super) context: &'a RunContext<'a>,
    pub(super) app: Arc<dyn App>,
    pub(super) clock: Clock<'a>,
    /// When its first start began.
    pub(super) launched: Mark,
    pub(super) life: Life,
    pub(super) suites: Option<Suites>,
    /// Some fault has been injected, before a reset or since.
    pub(super) had_faults: bool,
    journal: Arc<Mutex<Journal>>,
    receiver: Receiver,
    _telemetry: JoinSet<()>,
    /// Where state may outlast a reset: what keeps values from repeating those of any earlier pass.
    salt: Option<u64>,
    /// The time spent watching, and holding calls.
    waited: Mutex<(Duration, Duration)>,
}

/// What belongs to the app from one reset to the next.
pub(super) struct Life {
    began: Instant,
    /// How long it took to become ready; `None` until it has.
    pub(super) start_time: Option<Duration>,
    /// How long its first successful pass took, with the checks.
    pub(super) first_pass: Option<Duration>,
    /// How long its first warm-up took in all.
    pub(super) warming: Duration,
    /// What setup has bound.
    pub(super) client: Mutex<Client>,
    pub(super) timeline: Mutex<Timeline>,
    /// How long each operation has waited for a rate limit since it last got through.
    pub(super) throttled: Mutex<HashMap<String, Duration>>,
    pub(super) warmed: HashSet<Vec<String>>,
    /// The races whose serial orders it has had.
    pub(super) serial_orders: HashSet<Vec<Step>>,
    pub(super) history: Vec<Trial>,
    pub(super) passes: AtomicU32,
    seeds: HashSet<u64>,
    /// The trials whose late damage may yet come, oldest first.
    pub(super) unwatched: VecDeque<Unwatched>,
    /// The last reads of passes with faults and without, whose answers should last.
    pub(super) reads: Vec<Reread>,
    pub(super) control_reads: Vec<Reread>,
    /// A trial broke a promise or left evidence unreadable, so what follows would prove nothing.
    pub(super) needs_reset: bool,
    /// It has started from a snapshot, and has yet to be seen to work.
    pub(super) is_on_probe: bool,
    /// The kinds of call that were made during the last read of the tables, and during the last two.
    pub(super) of_reads: Mutex<(HashSet<Shape>, HashSet<Shape>)>,
}

#[derive(Clone, Debug)]
pub(super) struct Unwatched {
    pub(super) number: u32,
    pub(super) faults: Vec<Fault>,
    pub(super) healed: Instant,
}

impl Life {
    fn new(began: Instant) -> Self {
        Self {
            began,
            start_time: None,
            first_pass: None,
            warming: Duration::ZERO,
            client: Mutex::default(),
            timeline: Mutex::default(),
            throttled: Mutex::default(),
            warmed: HashSet::new(),
            serial_orders: HashSet::new(),
            history: Vec::new(),
            passes: 0.into(),
            seeds: HashSet::new(),
            unwatched: VecDeque::new(),
            reads: Vec::new(),
            control_reads: Vec::new(),
            needs_reset: false,
            is_on_probe: false,
            of_reads: Mutex::default(),
        }
    }

    pub(super) fn time_since_ready(&self) -> Duration {
        self.began.elapsed().saturating_sub(self.start_time.unwrap_or_default())
    }

    pub(super) fn note_ready(&mut self) {
        self.start_time = Some(self.began.elapsed());
    }
}

/// What a search may know of a copy that is free.
#[derive(Clone, Debug, Default)]
pub(crate) struct CopyState {
    pub(crate) id: usize,
    /// The time that the run has used, without this copy's watches.
    pub(crate) elapsed: Duration,
    /// The trials whose late damage may yet come, each with its faults.
    pub(crate) unwatched: Vec<(u32, Vec<Fault>)>,
    /// How long that may take.
    pub(crate) watch_left: Option<Duration>,
    /// How many passes a fresh app takes before they have used something up.
    pub(crate) capacity: Option<u32>,
    /// Nothing has run on it since it was fresh.
    pub(crate) is_fresh: bool,
    /// Some other copy has a job, and does more than wait.
    pub(crate) others_work: bool,
}

/// What one look at the app showed.
#[derive(Clone, Debug, Default)]
pub(super) struct Activity {
    /// The kinds of call that it made for some work.
    pub(super) work: HashSet<Shape>,
    pub(super) in_flight: bool,
    /// A fault still holds a message back.
    pub(super) holding: bool,
    pub(super) open: Vec<OpenCall>,
}

impl<'a> AppCopy<'a> {
    pub(crate) async fn start(context: &'a RunContext<'a>, id: usize) -> Fallible<Self> {
        let part = context.traces.map(|folder| folder.join(format!("copy-{}.part", id + 1)));
        let journal = match id {
            0 => context.journal.clone(),
            _ => Arc::new(context.journal.lock().fork(part.as_deref()).into()),
        };
        journal.lock().record(Event::Lifecycle(Lifecycle::Starting));
        let (clock, began) = (Clock::new(context.runtime), Instant::now());
        let launched = clock.now();
        let suites = Suites::open(context.workload).await?;
        let app = context.runtime.start().await?;
        let (receiver, mut telemetry) = (Receiver::new(), JoinSet::new());
        telemetry.spawn(serve_telemetry(app.clone(), receiver.clone()));
        let is_sealed = context.runtime.is_fresh() && context.config().outside().allow.is_empty();
        Ok(Self {
            id,
            context,
            app,
            clock,
            launched,
            life: Life::new(began),
            suites,
            had_faults: false,
            journal,
            receiver,
            _telemetry: telemetry,
            salt: (!is_sealed).then(|| RandomState::new().hash_one(())),
            waited: Mutex::default(),
        })
    }

    fn is_fresh(&self) -> bool {
        self.life.seeds.is_empty() && !self.life.needs_reset
    }

    /// Makes the app as it was when it first started.
    pub(crate) async fn reset(&mut self) -> Fallible {
        if self.is_fresh() {
            return Ok(());
        }
        self.take_last_blocked_calls().await;
        self.life = Life::new(Instant::now());
        self.suites.iter().for_each(Suites::forget);
        self.record(Event::Lifecycle(Lifecycle::Resetting));
        self.app.reset().await?;
        self.receiver.drain();
        Ok(())
    }

    /// Removes the app, and adds its events to the run's trace.
    pub(crate) async fn stop(self) -> Fallible {
        // What has been found is handed over first, and the runtime's shutdown removes the app.
        let stopped = self.context.unless_interrupted(async { Ok(self.app.stop().await?) }).await;
        if self.id > 0 {
            self.context.journal.lock().absorb(&mut self.journal());
        }
        stopped
    }

    pub(crate) fn state(&self, run_time: Duration) -> CopyState {
        let unwatched = self.life.unwatched.iter().filter(|_| !self.life.needs_reset);
        let elapsed = run_time.saturating_sub(self.waited.lock().0);
        CopyState {
            id: self.id,
            elapsed,
            unwatched: unwatched.map(|it| (it.number, it.faults.clone())).collect(),
            watch_left: self.watch_left().filter(|_| !self.life.needs_reset),
            capacity: self.context.profile().capacity,
            is_fresh: self.is_fresh(),
            ..CopyState::default()
        }
    }

    pub(super) fn watch_left(&self) -> Option<Duration> {
        let last = self.life.unwatched.back()?;
        Some(self.config().faults().watch.saturating_sub(last.healed.elapsed()) + Duration::from_millis(1))
    }

    pub(super) fn note_waiting(&self, watching: Duration, holding: Duration) {
        let mut waited = self.waited.lock();
        *waited = (waited.0 + watching, waited.1 + holding);
        let mut profile = self.context.profile();
        profile.waited = profile.waited.max(waited.0 + waited.1);
    }

    /// For each round of a wait that has lasted so long. `look` is what its last look at the app took.
    pub(super) fn note_idle(&self, wait: Wait, waited: Duration, look: Duration) {
        self.context
            .set_waiting(self.id, (waited >= LONG_WAIT && look <= LIGHT_LOOK).then_some((wait, waited)));
    }

    /// For when its job was dropped half way.
    pub(crate) fn abandon(&mut self) {
        self.life.needs_reset = true;
    }

    /// Whether a trial would be slow on the app as it is, or find something used up.
    pub(super) fn wants_reset_before(&self, trial: &Trial) -> bool {
        // The main pass, the recovery, the end of a watch, and perhaps a warm-up.
        let needed = 3 + u32::from(!self.life.warmed.contains(trial.recovery()));
        // A race takes two passes, and so does each of its serial orders.
        let needed = needed + trial.overlap().map_or(0, |_| 5);
        let passes = self.life.passes.load(Ordering::Relaxed);
        let is_used_up = self.context.profile().capacity.is_some_and(|capacity| passes + needed > capacity);
        let journal = self.journal();
        let Evidence { history, calls, logs, spans, .. } = journal.judge.evidence();
        is_used_up
            || self.life.history.len() >= MOST_TRIALS
            || history.len() >= MOST_OPERATIONS
            || calls.len() + logs.len() + spans.len() >= MOST_RECORDS_BEFORE_RESET
            || trial.faults().iter().any(|planned| self.app.prefers_reset(&planned.fault))
    }

    /// The seed that a trial has on this app. The same values twice would break a correct app's promises.
    pub(super) fn seed_for(&mut self, planned: u64, number: u32) -> u64 {
        let mut seed = self.salted(planned, number);
        while !self.life.seeds.insert(seed) {
            seed = Random::new(seed, "again").seed();
        }
        seed
    }

    pub(super) fn salted(&self, seed: u64, number: u32) -> u64 {
        self.salt.map_or(seed, |salt| Random::new(seed ^ salt, &number.to_string()).seed())
    }

    /// How much longer than `recover_within` a service may take to work again, because even a plain start does.
    /// Also how much of that comes after the app says that it is ready.
    pub(super) fn start_allowance(&self) -> (Duration, Duration) {
        let warming = self.life.warming.saturating_sub(self.context.profile().trial.unwrap_or_default());
        let allowance = (self.start_time() + warming).mul_f32(1.5);
        match allowance > self.config().app().recover_within {
            true => (allowance, warming.mul_f32(1.5)),
            false => Default::default(),
        }
    }

    pub(crate) fn start_time(&self) -> Duration {
        self.life.start_time.unwrap_or_default()
    }

    pub(super) fn config(&self) -> &'a Config {
        self.context.config()
    }

    pub(crate) fn journal(&self) -> MutexGuard<'_, Journal> {
        self.journal.lock()
    }

    pub(super) fn record(&self, event: Event) {
        self.journal().record(event);
    }

    /// The instances that service faults can be aimed at.
    pub(crate) fn instances(&self) -> Vec<String> {
        let finished = self.app.finished();
        let all = self.context.workload.http.hosts.services.iter().flat_map(|service| &service.instances);
        all.filter(|instance| !finished.contains(instance)).cloned().collect()
    }

    /// Whether it is one service that has nobody to call, not even a stand-in.
    pub(crate) fn is_alone(&self) -> bool {
        let config = self.config();
        self.instances().len() < 2
            && config.stubs().is_empty()
            && !config.tables().iter().any(|table| table.source == ordeal_core::config::TableSource::Mail)
            && self.context.blocked.lock().reached.is_empty()
    }

    pub(crate) fn cannot_see_calls(&self) -> Option<String> {
        self.app.cannot_see_calls()
    }

    /// Says why a fault cannot be injected into this app, if it cannot.
    pub(crate) fn obstacles(&self) -> impl Fn(&Fault) -> Option<String> + Send + Sync + use<'a> {
        let (app, config) = (self.app.clone(), self.config());
        let is_shared = !self.context.runtime.is_fresh() && config.faults().kinds.is_none();
        move |fault| {
            match fault.target.services().into_iter().find(|service| config.faults().spares(service)) {
            Some(service) => Some(format!("{service} is spared under [faults]")),
            None if fault.target == Target::Client => None,
            None if is_shared && [FaultKind::Kill, FaultKind::Restart, FaultKind::Replace].contains(&fault.kind) => {
                Some(
                    "the app is no private copy and would lose its files outside volumes; to allow that, name \
                     the fault in `kinds` under [faults]"
                        .to_owned(),
                )
            }
            None => app.cannot_inject(fault),
        }
        }
    }

    /// For when all else that the app has done since the last look is of no more use.
    pub(crate) async fn take_last_blocked_calls(&self) {
        self.note_blocked(&mut self.app.observe().await.unwrap_or_default());
    }

    fn note_blocked(&self, seen: &mut ordeal_faults::Observations) {
        let (blocked, mail) =
            (std::mem::take(&mut seen.blocked), seen.calls.iter().filter(|call| call.protocol == "smtp"));
        let is_disturbed = self.journal().judge.is_disturbed();
        let services = &self.context.workload.http.hosts.services;
        let hosts =
            mail.map(|call| call.callee.clone()).filter(|host| services.iter().all(|it| it.name != *host));
        self.context.blocked.lock().reached.extend(hosts);
        self.life.timeline.lock().add(blocked, services, is_disturbed, &mut self.context.blocked.lock());
    }

    /// Takes the blocked calls since the last time, of this copy alone.
    pub(crate) async fn look_for_blocked_calls(&self) -> Fallible<crate::blocked::Counts> {
        self.observe().await?;
        Ok(self.life.timeline.lock().take_counts())
    }

    /// Records what has happened since the last look.
    pub(super) async fn observe(&self) -> Fallible<Activity> {
        let mut seen = self.app.observe().await?;
        self.note_blocked(&mut seen);
        self.suites.iter().for_each(|suites| suites.add(std::mem::take(&mut seen.segments)));
        if let Some(lost) = seen.dropped.iter().find(|it| it.table == "history") {
            return Err(Trouble::Workload(lost.reason.clone()));
        }
        let (telemetry, background) = (self.receiver.drain(), self.context.background());
        seen.logs.extend(telemetry.logs);
        seen.dropped.extend(telemetry.dropped);
        let waiting = seen.open.iter().filter(|open| open.in_flight && background.is_long_poll(&open.call));
        let activity = Activity {
            work: seen.calls.iter().filter(|call| background.is_work(call)).map(Shape::from).collect(),
            in_flight: seen.in_flight > waiting.count(),
            holding: seen.held > 0,
            open: seen.open,
        };
        let (mut calls, mut logs, mut spans, mut dropped) =
            (seen.calls, seen.logs, telemetry.spans, seen.dropped);
        let mut journal = self.journal();
        let kept = journal.judge.evidence();
        let cuts = [
            cut_to_fit("calls", &mut calls, kept.calls.len()),
            cut_to_fit("logs", &mut logs, kept.logs.len()),
            cut_to_fit("spans", &mut spans, kept.spans.len()),
        ];
        dropped.extend(cuts.into_iter().flatten());
        dropped.retain(|new| kept.incomplete.iter().all(|known| known.table != new.table));
        if !(calls.is_empty() && logs.is_empty() && spans.is_empty() && dropped.is_empty()) {
            journal.record(Event::Observed { calls, logs, spans, dropped });
        }
        Ok(activity)
    }
}

async fn serve_telemetry(app: Arc<dyn App>, receiver: Receiver) {
    let mut connections = JoinSet::new();
    while let Some(stream) = app.accept_telemetry().await {
        let receiver = receiver.clone();
        connections.spawn(async move { receiver.serve(stream).await });
        while connections.try_join_next().is_some() {}
    }
    connections.join_all().await;
}

/// Drops the records for which a table has no room, and says so.
fn cut_to_fit<T>(table: &str, new: &mut Vec<T>, kept: usize) -> Option<Unreadable> {
    let room = MOST_RECORDS.saturating_sub(kept);
    (new.len() > room).then(|| {
        new.truncate(room);
        Unreadable::new(table, format!("the app made over {MOST_RECORDS} of them since it was fresh"))
    })
}
