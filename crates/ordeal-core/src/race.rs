//! A trial in which two clients act on the same subject.
//!
//! The second client starts as a copy of the first. With a `race` fault their two steps overlap. All other steps,
//! and those two without the fault, run one after another as they are listed.

use crate::{FaultKind, PlannedFault, Step, Trial};

impl Trial {
    /// The step of the first client and that of the second, if it has a race.
    pub fn race(&self) -> Option<[&Step; 2]> {
        self.steps.iter().find_map(|second| Some([self.step(second.rival?.of)?, second]))
    }

    /// The position of the fault that makes the two steps overlap.
    pub fn overlap(&self) -> Option<usize> {
        self.faults.iter().position(|it| it.fault.kind == FaultKind::Race).filter(|_| self.race().is_some())
    }

    /// Its race without the overlap, in both orders.
    pub fn serial_orders(&self) -> Option<[Self; 2]> {
        let place = |step: &Step| self.steps.iter().position(|it| it.id == step.id);
        let [first, second] = self.race()?.map(place);
        let mut reversed = self.without_faults();
        reversed.steps.swap(first?, second?);
        Some([self.without_faults(), reversed])
    }

    /// Its steps in a form that a race and its serial orders have in common.
    pub fn unordered_steps(&self) -> Vec<Step> {
        let mut steps = self.steps.clone();
        steps.sort_by_key(|step| step.id);
        steps
    }

    /// One of its faults as a clause.
    pub fn describe(&self, planned: &PlannedFault) -> String {
        let Some([_, second]) = self.race().filter(|_| planned.fault.kind == FaultKind::Race) else {
            return planned.describe();
        };
        let what = match second.rival.is_some_and(|it| it.same_values) {
            true => "sent the same request".to_owned(),
            false => format!("ran {}", second.operation),
        };
        format!("a second client {what} while {} was held", planned.fault.target)
    }
}
