//! Nearly every service exits if a fault strikes while it starts, and in production a supervisor starts it again.

use std::time::Duration;

use tokio::time::Instant;

const LONGEST_START: Duration = Duration::from_secs(60);

/// Whether an instance is owed that, whatever its own policy says.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct StartUp {
    /// How many faults the app has in place.
    faults: u32,
    /// When it was started under a fault other than the one that took it down.
    disturbed_since: Option<Instant>,
}

impl StartUp {
    pub(crate) fn begin_fault(&mut self) {
        *self = Self { faults: self.faults + 1, disturbed_since: None };
    }

    pub(crate) fn end_fault(&mut self) {
        self.faults = self.faults.saturating_sub(1);
    }

    /// For when a fault brings the instance back.
    pub(crate) fn begin(&mut self) {
        self.disturbed_since = (self.faults > 1).then(Instant::now);
    }

    pub(crate) fn excuses(&self, exit_code: i64) -> bool {
        exit_code != 0 && self.disturbed_since.is_some_and(|since| since.elapsed() < LONGEST_START)
    }
}
