//! The steps and faults of a trial, and the events that order them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Fault, Target};

/// Identifies a step within its trial, and stays the same when other steps are removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct StepId(pub u32);

/// One use of an operation. It refers to earlier results by name, so a replay uses the ids that
/// the server gives out that time.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    /// Its id.
    pub id: StepId,
    /// The client that performs it, from 0.
    pub client: u32,
    /// The operation's name. What it sends always comes from the configuration.
    pub operation: String,
    /// How many times it is sent again after an unknown outcome.
    pub retry: u32,
    /// What it waits for, beside the earlier steps of its client. If that never comes, it is skipped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<Moment>,
    /// It is the second client's step in a race.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rival: Option<Rival>,
}

/// An event within a trial, at which a step or a fault starts or ends. A fault is named by its position in the trial.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Moment {
    /// A step is about to be sent.
    StepDue(StepId),
    /// Its request has gone out.
    StepSent(StepId),
    /// Its first attempt has ended.
    StepAttempted(StepId),
    /// All its attempts have ended.
    StepEnded(StepId),
    /// A fault is in force, or armed for its call.
    FaultInjected(usize),
    /// It has taken effect.
    FaultFired(usize),
    /// It is healed, and what it took down is ready again or has had its time.
    FaultOver(usize),
    /// Every client has ended its pass.
    PassEnded,
}

impl Step {
    /// The limit on [`Step::retry`].
    pub const MOST_RETRIES: u32 = 100;
}

/// A fault and its place in a trial.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PlannedFault {
    /// What is done.
    pub fault: Fault,
    /// The step it is anchored to.
    pub step: StepId,
    /// When, relative to that step. A fault on a call is armed then, and fires at its call.
    pub placement: Placement,
    /// It stays in force for its whole time even if the step succeeds sooner, because the work
    /// that it is aimed at may go on after the reply.
    pub lingers: bool,
    /// What ends it, in place of the usual time of its kind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Moment>,
    /// How long its call may take to come after the pass, if that is longer than `hold`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait_ms: Option<u32>,
}

/// When a fault is injected, relative to its step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Placement {
    /// Before the step is sent.
    Before,
    /// After it is sent, and before the client has the reply.
    InFlight,
    /// After it was answered.
    After,
    /// When the trial's previous fault has fired, so that it strikes the recovery from that one.
    InRecovery,
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Before => "before",
            Self::InFlight => "during",
            Self::After => "after",
            Self::InRecovery => "in the recovery of",
        })
    }
}

impl PlannedFault {
    /// A fault that stays for the usual time of its kind.
    pub fn new(fault: Fault, step: StepId, placement: Placement) -> Self {
        Self { fault, step, placement, lingers: false, until: None, wait_ms: None }
    }

    /// The event at which it is injected, if it is the fault at this position of its trial.
    pub fn start(&self, position: usize) -> Moment {
        match (self.placement, &self.fault.target, position.checked_sub(1)) {
            // A call of the recovery can come at any moment, so its fault is armed early.
            (Placement::Before, ..) | (Placement::InRecovery, Target::Call(_), _) => {
                Moment::StepDue(self.step)
            }
            (Placement::InFlight, ..) => Moment::StepSent(self.step),
            (Placement::After, ..) => Moment::StepEnded(self.step),
            (Placement::InRecovery, _, previous) => Moment::FaultOver(previous.unwrap_or(usize::MAX)),
        }
    }

    /// The fault as a clause, with its placement where the target does not already say when.
    pub fn describe(&self) -> String {
        let when = match (self.placement, &self.fault.target) {
            (Placement::InRecovery, _) => " during the recovery",
            (_, Target::Call(_) | Target::Client) => "",
            (Placement::Before, _) => " before the request",
            (Placement::InFlight, _) => " while the request was in flight",
            (Placement::After, _) => " after the reply",
        };
        format!("{}{when}", self.fault)
    }
}

/// What a step races with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rival {
    /// The first client's step.
    pub of: StepId,
    /// It sends the very request of that step, as a double click does.
    pub same_values: bool,
}
