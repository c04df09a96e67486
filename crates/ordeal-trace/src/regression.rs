//! A finding, kept so that its defect cannot come back unnoticed.

use ordeal_core::{Finding, Firing, Placement, Plan, Replay, Signature, Step};
use serde::{Deserialize, Serialize};

/// A regression from a pull request is untrusted, so it may not ask for unbounded work.
const MOST_STEPS: usize = 100_000;
const LONGEST_WAIT_MS: u32 = 3_600_000;

/// A saved finding. It names operations and faults; what is sent, and where, comes from the configuration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Regression {
    /// The version of this format.
    pub format: u32,
    /// The finding's id.
    pub id: String,
    /// What it guards against, for a reviewer.
    pub title: String,
    /// The failure.
    pub signature: Signature,
    /// A digest of the property's definition, so that editing the promise cannot pass for a fix.
    pub definition: String,
    /// How often it reproduced when it was saved.
    pub replay: Replay,
    /// A fault that fired only partly was enough to show it, so such a fault can also clear it.
    pub partly_fired: bool,
    /// What to run.
    pub plan: Plan,
}

impl Regression {
    pub(crate) const FORMAT: u32 = 1;

    /// The regression for a finding, or `None` if no replay backs it.
    pub fn of(finding: &Finding, definition: String) -> Option<Self> {
        let faults: Vec<String> = finding.plan.faults().map(|(_, fault)| fault.describe()).collect();
        let cause = if faults.is_empty() { finding.fault.to_string() } else { faults.join(", then ") };
        (finding.replay.reproduced > 0).then(|| Self {
            format: Self::FORMAT,
            id: finding.id.clone(),
            title: format!("{}: {cause}; {} broke", finding.operation, finding.failure.property),
            signature: finding.signature(),
            definition,
            replay: finding.replay,
            partly_fired: finding.fired.iter().any(|firing| matches!(firing, Firing::Partly(_))),
            plan: finding.plan.clone(),
        })
    }

    /// A regression that no finding of Ordeal's stands behind, taken to reproduce every time.
    pub fn new(id: String, signature: Signature, definition: String, plan: Plan) -> Self {
        let replay = Replay { attempted: Replay::USUAL_ATTEMPTS, reproduced: Replay::USUAL_ATTEMPTS };
        let title = format!("{}: {}; {} broke", signature.operation, signature.fault, signature.property);
        Self { format: Self::FORMAT, id, title, signature, definition, replay, partly_fired: false, plan }
    }

    /// What makes it impossible to run, if anything does.
    pub fn flaw(&self) -> Option<&'static str> {
        let Plan { trials, watch_ms, hold_ms, latency_ms } = &self.plan;
        let steps = || trials.iter().flat_map(|trial| &trial.steps);
        let lacks_fault =
            self.signature.fault != ordeal_core::Fault::NONE && self.plan.faults().next().is_none();
        let opens_in_recovery = |trial: &ordeal_core::Trial| {
            trial.faults.first().is_some_and(|first| first.placement == Placement::InRecovery)
        };
        if trials.is_empty() || trials.iter().any(|trial| trial.steps.is_empty()) {
            Some("its plan has no steps")
        } else if lacks_fault {
            Some("its plan has lost its fault")
        } else if self.plan.faults().any(|(trial, fault)| trial.step(fault.step).is_none()) {
            Some("a fault is anchored to a step that does not exist")
        } else if trials.iter().any(opens_in_recovery) {
            Some("a fault waits for the recovery from a fault that does not exist")
        } else if steps().count() > MOST_STEPS
            || steps().any(|step| step.retry > Step::MOST_RETRIES)
            || *watch_ms.max(hold_ms).max(latency_ms) > LONGEST_WAIT_MS
        {
            Some("its plan passes the limit of 100,000 steps, 100 retries or one hour of waiting")
        } else if self.replay.reproduced == 0 || self.replay.reproduced > self.replay.attempted {
            Some("its replay count is impossible")
        } else {
            None
        }
    }
}
