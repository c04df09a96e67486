//! What all copies of the app have in common during one run.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use indexmap::IndexSet;
use ordeal_core::{Config, Finding, Plan, PlanSize, Replay, RunResult};
use ordeal_faults::Runtime;
use ordeal_oracle::findings::Witness;
use ordeal_trace::{Entry, Event};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Background;
use super::journal::Journal;
use crate::blocked::BlockedLog;
use crate::error::{Fallible, Trouble};
use crate::{Progress, Workload};

/// Whoever waits for a run.
pub(crate) struct Observer<'a> {
    pub(crate) on_progress: &'a (dyn Fn(&Progress) + Send + Sync),
    pub(crate) on_finding: &'a (dyn Fn(&Finding) + Send + Sync),
    pub(crate) interruption: &'a CancellationToken,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wait {
    /// A promise looks broken, and may yet come true.
    Deadline,
    /// A watch, or a call that is held.
    Long,
}

/// What a copy was last seen to wait for.
struct Waiting {
    wait: Wait,
    lasted: Duration,
    seen: Instant,
}

impl Waiting {
    fn is_current(&self) -> bool {
        self.seen.elapsed() < Duration::from_secs(1)
    }
}

pub(crate) struct RunContext<'a> {
    pub(crate) workload: &'a Workload,
    pub(crate) runtime: &'a dyn Runtime,
    pub(crate) traces: Option<&'a Path>,
    observer: Observer<'a>,
    /// The first copy's, which takes in the others at the end.
    pub(crate) journal: Arc<Mutex<Journal>>,
    profile: Mutex<Profile>,
    pub(crate) blocked: Mutex<BlockedLog>,
    pub(crate) notes: Mutex<IndexSet<String>>,
    /// Every copy is wanted for something else, so a watch ends early.
    watches_are_cut: AtomicBool,
    waiting: Mutex<HashMap<usize, Waiting>>,
    has_told_a_failure: AtomicBool,
}

/// What has been learnt of the app.
#[derive(Default)]
pub(crate) struct Profile {
    pub(crate) background: Arc<Background>,
    /// The fastest answer to each operation.
    pub(super) latencies: HashMap<String, Duration>,
    /// The fastest pass without faults of each list of operations.
    pub(super) passes: HashMap<Vec<String>, Duration>,
    /// The fastest trial without faults, with its checks, on an app that was warm.
    pub(crate) trial: Option<Duration>,
    /// The longest that an invariant has been seen untrue before it came true.
    pub(crate) slowest_mending: Duration,
    /// Fresh copies start from a snapshot.
    pub(crate) has_snapshot: bool,
    /// A warm-up has had all of `start_within` in vain.
    pub(super) stays_cold: bool,
    /// It has told a client to wait while no fault was in force.
    pub(super) has_rate_limit: bool,
    /// How it does that other than by 429: the status, and the body without digits.
    pub(super) limit_answers: HashSet<(i64, String)>,
    /// The waits that come before the next faults at each operation.
    pub(super) rests: HashMap<String, Vec<Duration>>,
    /// The operations that have been answered with something other than a redirect to the log-in.
    pub(super) lead_elsewhere: HashSet<String>,
    /// How many passes it takes before they have used something up.
    pub(crate) capacity: Option<u32>,
    /// The longest that one copy has spent watching, and holding calls.
    pub(crate) waited: Duration,
}

impl<'a> RunContext<'a> {
    /// Starts the trace.
    pub(crate) fn new(
        workload: &'a Workload,
        runtime: &'a dyn Runtime,
        traces: Option<&'a Path>,
        observer: Observer<'a>,
    ) -> Self {
        let mut journal = Journal::new(workload.rules.clone(), workload.redactor.clone());
        traces.inspect(|folder| journal.write_to(&folder.join(Self::TRACE)));
        Self {
            workload,
            runtime,
            traces,
            observer,
            journal: Arc::new(journal.into()),
            profile: Mutex::default(),
            blocked: Mutex::default(),
            notes: Mutex::default(),
            watches_are_cut: false.into(),
            waiting: Mutex::default(),
            has_told_a_failure: false.into(),
        }
    }

    const TRACE: &'static str = "run.trace";

    pub(crate) fn trace(&self) -> Option<PathBuf> {
        self.traces.map(|folder| folder.join(Self::TRACE))
    }

    pub(crate) fn config(&self) -> &'a Config {
        self.workload.config()
    }

    pub(crate) fn profile(&self) -> MutexGuard<'_, Profile> {
        self.profile.lock()
    }

    pub(crate) fn background(&self) -> Arc<Background> {
        self.profile().background.clone()
    }

    pub(crate) fn tell(&self, progress: &Progress) {
        (self.observer.on_progress)(progress);
    }

    pub(crate) fn hand_over(&self, finding: &Finding) {
        let mut result = RunResult::default();
        result.findings.push(finding.clone());
        self.journal.lock().redactor().result(&mut result);
        result.findings.iter().for_each(self.observer.on_finding);
    }

    pub(crate) fn is_interrupted(&self) -> bool {
        self.observer.interruption.is_cancelled()
    }

    /// The work is boxed, since a debug build would copy it to the stack several times.
    pub(crate) fn unless_interrupted<T>(
        &self,
        work: impl Future<Output = Fallible<T>>,
    ) -> impl Future<Output = Fallible<T>> {
        let work = self.observer.interruption.run_until_cancelled(Box::pin(work));
        async { work.await.unwrap_or(Err(Trouble::Interrupted)) }
    }

    pub(crate) fn stage(&self, stage: impl Into<String>) {
        self.tell(&Progress::Stage(stage.into()));
    }

    /// Tells of the first failure without a fault, which is most often a slip in the configuration.
    pub(super) fn tell_failure(&self, text: impl FnOnce() -> String) {
        if !self.has_told_a_failure.swap(true, Ordering::Relaxed) {
            self.tell(&Progress::Failed(text()));
        }
    }

    pub(crate) fn note(&self, note: impl Into<String>) {
        self.notes.lock().insert(note.into());
    }

    pub(crate) fn cut_watches(&self, are_cut: bool) {
        self.watches_are_cut.store(are_cut, Ordering::Relaxed);
    }

    pub(super) fn are_watches_cut(&self) -> bool {
        self.watches_are_cut.load(Ordering::Relaxed)
    }

    /// Says what a copy waits for just now and how long it has, if all that it does is wait.
    pub(crate) fn set_waiting(&self, copy: usize, wait: Option<(Wait, Duration)>) {
        let mut waiting = self.waiting.lock();
        waiting.remove(&copy);
        waiting.extend(wait.map(|(wait, lasted)| (copy, Waiting { wait, lasted, seen: Instant::now() })));
    }

    /// How many copies leave the processors to others, for at least such a wait.
    pub(crate) fn copies_waiting(&self, least: Wait) -> usize {
        self.waiting.lock().values().filter(|it| it.is_current() && it.wait >= least).count()
    }

    /// The copy on which a promise has looked broken for longest, and for how long.
    pub(crate) fn longest_doubt(&self) -> Option<(usize, Duration)> {
        let waiting = self.waiting.lock();
        let doubts = waiting.iter().filter(|(_, it)| it.is_current() && it.wait == Wait::Deadline);
        doubts.map(|(copy, it)| (*copy, it.lasted)).max_by_key(|(copy, lasted)| (*lasted, *copy))
    }

    /// The finding, with its secrets masked, and its trace written if the run keeps traces.
    pub(crate) fn finding(
        &self,
        witness: Witness,
        mut plan: Plan,
        replay: Replay,
        shrunk_from: Option<PlanSize>,
    ) -> Finding {
        let journal = self.journal.lock();
        let witness = witness.masked(&journal.redactor());
        journal.redactor().trials(plan.trials_mut());
        let mut finding = witness.finding(self.config(), plan, replay);
        finding.shrunk_from = shrunk_from;
        if let Some(folder) = self.traces {
            let path = folder.join(format!("{}.trace", finding.id));
            let event = Event::Sought { plan: finding.plan.clone(), signature: finding.signature() };
            let sought = Entry { at: witness.entries.first().map_or(journal.now(), |entry| entry.at), event };
            let is_written = journal.write_trace(&path, [&sought].into_iter().chain(&*witness.entries));
            finding.trace = is_written.then(|| path.display().to_string());
        }
        finding
    }
}
