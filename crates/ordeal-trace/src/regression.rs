//! A finding, kept so that its defect cannot come back unnoticed.

use std::time::Duration;

use ordeal_core::{Failure, Fault, FaultKind, Finding, Firing, Placement, Plan, Replay, Signature, Trial};
use serde::{Deserialize, Serialize};

/// A regression from a pull request is untrusted, so it may not ask for unbounded work.
const MOST_ACTIONS_TO_CLEAR: usize = 300_000;
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// A saved finding. It names operations and faults; what is sent, and where, comes from the configuration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Regression {
    /// The version of this format.
    format: u32,
    /// The finding's id.
    pub id: String,
    /// What it guards against, for a reviewer.
    pub title: String,
    /// The failure.
    pub signature: Signature,
    /// A digest of the property's definition, so that editing the promise cannot pass for a fix.
    definition: String,
    /// A digest of what its operations send, so that editing a request cannot pass for a fix either.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    requests: Option<String>,
    /// How often it reproduced when it was saved.
    pub replay: Replay,
    /// A fault that fired only partly was enough to show it, so such a fault can also clear it.
    partly_fired: bool,
    /// What to run.
    pub plan: Plan,
}

impl Regression {
    /// Each version only adds to the one before, so one decoder reads them all.
    pub(crate) const FORMAT: u32 = 2;

    /// The regression for a finding, or `None` if no replay backs it.
    pub fn of(finding: &Finding, definition: String) -> Option<Self> {
        let faults: Vec<String> = finding.plan.faults().map(|(trial, fault)| trial.describe(fault)).collect();
        let cause = if faults.is_empty() { finding.fault.to_string() } else { faults.join(", then ") };
        (finding.replay.reproduced > 0).then(|| Self {
            format: Self::FORMAT,
            id: finding.id.clone(),
            title: format!("{}: {cause}; {} broke", finding.operation, finding.failure.property),
            signature: finding.signature(),
            definition,
            requests: None,
            replay: finding.replay,
            partly_fired: finding
                .fired
                .iter()
                .any(|it| matches!(it, Firing::Partly(_)) || it.has_reached_max_hold()),
            plan: finding.plan.clone(),
        })
    }

    /// A regression that no finding of Ordeal's stands behind, taken to reproduce every time.
    pub fn new(id: String, signature: Signature, definition: String, plan: Plan) -> Self {
        let replay = Replay { attempted: Replay::USUAL_ATTEMPTS, reproduced: Replay::USUAL_ATTEMPTS };
        let title = format!("{}: {}; {} broke", signature.operation, signature.fault, signature.property);
        let (format, requests) = (Self::FORMAT, None);
        Self { format, id, title, signature, definition, requests, replay, partly_fired: false, plan }
    }

    /// The digest of its property's definition.
    pub fn definition(&self) -> &str {
        &self.definition
    }

    /// The digest of what its operations send. Format 1 has none.
    pub fn requests(&self) -> Option<&str> {
        self.requests.as_deref()
    }

    /// Whether a fault that fired only partly was enough to show it.
    pub fn partly_fired(&self) -> bool {
        self.partly_fired
    }

    /// The same, tied to another definition of its property.
    #[must_use]
    pub fn with_definition(self, definition: String) -> Self {
        Self { definition, ..self }
    }

    /// The same, tied to what its operations send now.
    #[must_use]
    pub fn with_requests(self, digest: String) -> Self {
        Self { format: Self::FORMAT, requests: Some(digest), ..self }
    }

    /// What makes it impossible to run, or a pass of it worthless, if anything does.
    pub fn flaw(&self) -> Option<&'static str> {
        let (plan, trials) = (&self.plan, self.plan.trials());
        let opens_in_recovery = |trial: &Trial| {
            trial.faults().first().is_some_and(|first| first.placement == Placement::InRecovery)
        };
        if let Some(flaw) = plan.flaw() {
            Some(flaw)
        } else if trials.is_empty() || trials.iter().any(|trial| trial.steps().is_empty()) {
            Some("its plan has no steps")
        } else if self.signature.fault != Fault::NONE && plan.faults().next().is_none() {
            Some("its plan has lost its fault")
        } else if plan.faults().any(|(trial, fault)| trial.step(fault.step).is_none()) {
            Some("a fault is anchored to a step that does not exist")
        } else if !self.opens_with_its_fault() {
            Some("the first fault of its plan is not the one that its signature names")
        } else if plan.faults().any(|(_, it)| it.fault.kind == FaultKind::Swallow) {
            Some("its plan swallows a call, which no app has to survive")
        } else if plan.faults().any(|(trial, _)| trial.recovery().is_empty()) {
            Some("a fault is followed by no recovery pass")
        } else if trials.iter().any(opens_in_recovery) {
            Some("a fault waits for the recovery from a fault that does not exist")
        } else if self.replay.reproduced == 0 || self.replay.reproduced > self.replay.attempted {
            Some("its replay count is impossible")
        } else if plan
            .faults()
            .filter_map(|(_, fault)| Some(Duration::from_millis(fault.wait_ms?.into())))
            .chain([plan.watch(), plan.hold(), plan.latency()])
            .any(|wait| wait > LONGEST_WAIT)
        {
            Some("a time in its plan passes the limit of one hour")
        } else if plan.actions() * self.replay.attempts_to_clear() as usize > MOST_ACTIONS_TO_CLEAR {
            Some("its attempts together pass the limit of 300,000 steps and faults")
        } else {
            None
        }
    }

    fn opens_with_its_fault(&self) -> bool {
        let place = |operation, fault| Signature::new(&Failure::default(), operation, fault);
        self.plan.faults().next().is_none_or(|(trial, first)| {
            place(trial.anchor(first), &first.fault)
                == place(&self.signature.operation, &self.signature.fault)
        })
    }
}
