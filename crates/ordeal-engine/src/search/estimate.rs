//! How long trials will take. Each kind is guessed from its waits at first, and then measured.

use std::collections::HashMap;
use std::time::Duration;

use ordeal_core::fault_spec::Stay;
use ordeal_core::{Config, FaultKind, PlannedFault};

/// What the app took without any fault.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pace {
    pub(crate) trial: Duration,
    pub(crate) start: Duration,
}

pub(super) struct Estimate {
    pace: Pace,
    /// The time and the number of the trials so far, by their kind and whether work goes on after their reply.
    measured: HashMap<(FaultKind, bool), (Duration, u32)>,
}

impl Estimate {
    pub(super) fn new(pace: Pace) -> Self {
        Self { pace, measured: HashMap::new() }
    }

    pub(super) fn learn(&mut self, planned: &PlannedFault, took: Duration) {
        let (total, count) = self.measured.entry((planned.fault.kind.clone(), planned.lingers)).or_default();
        (*total, *count) = (*total + took, *count + 1);
    }

    pub(super) fn of(&self, config: &Config, planned: &PlannedFault) -> Duration {
        if let Some((total, count)) = self.measured.get(&(planned.fault.kind.clone(), planned.lingers)) {
            return *total / *count;
        }
        let wait = match planned.fault.kind.spec().stay {
            // Some callers give up at once, and some never.
            Stay::UntilCallerGivesUp => config.faults().max_hold / 2,
            Stay::Hold if planned.lingers => config.faults().hold,
            Stay::Hold => config.faults().hold / 2,
            Stay::Brief | Stay::Instant | Stay::UntilClientLeaves | Stay::WhileRivalRuns => Duration::ZERO,
        };
        let restart = if planned.fault.victims().is_empty() { Duration::ZERO } else { self.pace.start / 2 };
        2 * self.pace.trial + wait + restart
    }
}
