//! The time that counts towards the app's deadlines, and how much the machine held a trial up.

use std::time::Duration;

use ordeal_faults::Runtime;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

pub(super) const POLL: Duration = Duration::from_millis(25);
pub(super) const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// A shorter trial says too little of the machine.
const LONG_TRIAL: Duration = Duration::from_secs(3);
/// Too short for any time-out to notice.
const NEGLIGIBLE: Duration = Duration::from_millis(150);
const CALM_SHARE: f64 = 0.2;
const BUSY_SHARE: f64 = 0.6;

/// Waits before the next look at something that has been awaited `since` then. Looking too often
/// would take the processor from the very service that is awaited.
pub(super) async fn pause(since: Mark) {
    sleep((since.at.elapsed() / 4).clamp(POLL, LONGEST_PAUSE)).await;
}

/// How much the machine held a trial up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Load {
    /// Measured to be too little to matter, whatever other copies did.
    Calm,
    Unknown,
    /// Programs mostly waited for a processor, the disk or memory, so deadlines were stretched.
    Busy,
    /// And the app was slow even without a fault, so a missed deadline proves nothing.
    Starved,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    pub(super) at: Instant,
    stalled: Option<Duration>,
    excused: Duration,
}

impl Mark {
    pub(super) fn or_later(self, other: Option<Self>) -> Self {
        other.filter(|other| other.at > self.at).unwrap_or(self)
    }

    fn stalled_until(self, later: Self) -> Option<Duration> {
        Some(later.stalled?.saturating_sub(self.stalled?))
    }
}

/// Leaves out the waits that are Ordeal's own, and runs at a third of the speed on a machine that is always stalled.
pub(super) struct Clock<'a> {
    runtime: &'a dyn Runtime,
    excused: Mutex<Duration>,
}

impl<'a> Clock<'a> {
    pub(super) fn new(runtime: &'a dyn Runtime) -> Self {
        Self { runtime, excused: Mutex::default() }
    }

    pub(super) fn now(&self) -> Mark {
        Mark { at: Instant::now(), stalled: self.runtime.stalled(), excused: *self.excused.lock() }
    }

    pub(super) fn since(&self, mark: Mark) -> Duration {
        let now = self.now();
        let wall = now.at - mark.at;
        let stalled = mark.stalled_until(now).unwrap_or_default().min(wall);
        let lost = stalled.saturating_sub(wall / 2) * 4 / 3;
        wall.saturating_sub(lost + (now.excused - mark.excused))
    }

    /// Sleeps for a time that counts towards no deadline.
    pub(super) async fn excuse(&self, time: Duration) {
        *self.excused.lock() += time;
        sleep(time).await;
    }

    /// Whether nothing shows that the machine has held things up.
    pub(super) fn was_calm_since(&self, mark: Mark) -> bool {
        is_calm(mark, self.now()).unwrap_or(true)
    }
}

fn is_calm(from: Mark, to: Mark) -> Option<bool> {
    Some(from.stalled_until(to)? <= (to.at - from.at).mul_f64(CALM_SHARE).max(NEGLIGIBLE))
}

/// The load during a trial, from marks at its start and at the end of each of its parts. Each part counts by
/// itself, so that a long and quiet wait does not excuse a hectic fault.
pub(super) fn load(marks: &[Mark], app_is_slow: bool) -> Load {
    let is_busy = |part: &[Mark]| {
        let took = part[1].at - part[0].at;
        took >= LONG_TRIAL && part[0].stalled_until(part[1]).is_some_and(|it| it > took.mul_f64(BUSY_SHARE))
    };
    let is_long =
        marks.first().zip(marks.last()).is_some_and(|(first, last)| last.at - first.at >= LONG_TRIAL);
    match marks.windows(2).any(is_busy) {
        true if app_is_slow => Load::Starved,
        true => Load::Busy,
        false if is_long && marks.windows(2).all(|it| is_calm(it[0], it[1]) == Some(true)) => Load::Calm,
        false => Load::Unknown,
    }
}
