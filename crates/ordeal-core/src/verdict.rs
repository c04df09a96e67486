//! What it means for a promise to break, and when two breaks are the same.

use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::evidence::Phase;
use crate::{Fault, StepId, Target};

/// The built-in property: after the heal, a whole pass succeeds within `recover_within`.
pub const RECOVERS: &str = "recovers";

/// The built-in property of a race: it changes the tables as its two steps do one after the other. No invariant can
/// have this name.
pub const SERIAL_ORDER: &str = "serial order";

/// What a run concluded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Something was exercised, and every promise held.
    Pass,
    /// Nothing is known to have broken, and the run does not show that the promises hold.
    Inconclusive,
    /// A promise broke. It outranks the others.
    Fail,
}

/// One broken promise in one trial.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// An invariant's name, a check such as `read_order.$.qty`, or `recovers`.
    pub property: String,
    /// The kind of mismatch, without ids or counts: `duplicate`, `missing`, `differs`, `error`.
    pub mismatch: String,
    /// What was wrong, in one line.
    pub summary: String,
    /// The promise in the user's words, if they gave any.
    pub promise: Option<String>,
    /// What should have been seen.
    pub expected: String,
    /// What was seen.
    pub actual: String,
    /// The request that got the wrong answer. An invariant has none.
    pub request: Option<FailedRequest>,
    /// The first few rows that break an invariant.
    pub rows: Vec<serde_json::Map<String, serde_json::Value>>,
    /// The business keys of its subject.
    pub keys: Vec<String>,
}

impl Failure {
    /// A failure with no details yet.
    pub fn new(property: impl Into<String>, mismatch: impl Into<String>) -> Self {
        Self { property: property.into(), mismatch: mismatch.into(), ..Self::default() }
    }

    /// Whether both break the same promise in the same way.
    pub fn is_like(&self, other: &Self) -> bool {
        self.property == other.property && self.mismatch == other.mismatch
    }
}

/// A request, and where in its trial it stood.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailedRequest {
    /// The operation.
    pub operation: String,
    /// The method and URL, or the command line.
    pub line: String,
    /// Its pass.
    pub phase: Phase,
    /// Its step.
    pub step: StepId,
}

/// What identifies a finding from one run to the next. It holds no ids, ports, counts or times.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Signature {
    /// The promise that broke.
    pub property: String,
    /// The operation that the fault was anchored to.
    pub operation: String,
    /// The fault.
    pub fault: Fault,
    /// The kind of mismatch.
    pub mismatch: String,
}

impl Signature {
    /// In place of a kind of mismatch, matches every kind.
    pub const ANY_MISMATCH: &str = "any";

    /// The signature of a failure that followed a fault at an operation.
    pub fn new(failure: &Failure, operation: &str, fault: &Fault) -> Self {
        let mut fault = fault.clone();
        match &mut fault.target {
            Target::Call(call) => (call.nth, call.variant, call.or_between) = (1, None, Vec::new()),
            Target::Service { service } => *service = crate::service_of(service).to_owned(),
            _ => {}
        }
        Self {
            property: failure.property.clone(),
            operation: operation.to_owned(),
            fault,
            mismatch: failure.mismatch.clone(),
        }
    }

    /// Whether a failure breaks this promise in this way.
    pub fn describes(&self, failure: &Failure) -> bool {
        self.property == failure.property
            && [Self::ANY_MISMATCH, &failure.mismatch].contains(&self.mismatch.as_str())
    }

    /// A short name for it that is safe as a file name: `charged_once-5f2a91c3`.
    pub fn id(&self) -> String {
        let Self { property, operation, fault, mismatch } = self;
        let (kind, target) = (&fault.kind, fault.target.spelling());
        let digest = Sha256::digest(format!("{property}\n{operation}\n{kind}\n{target}\n{mismatch}"));
        let words: Vec<&str> = property
            .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .filter(|word| !word.is_empty())
            .collect();
        let mut id: String = words.join("-").chars().take(48).collect();
        if !id.is_empty() {
            id.push('-');
        }
        id + &hex::encode(&digest[..4])
    }
}

/// How often a failure came back on a fresh app.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Replay {
    /// How many times the plan was run.
    pub attempted: u32,
    /// How many of those broke the same promise in the same way.
    pub reproduced: u32,
}

impl Replay {
    /// The attempts that a finding is given.
    pub const USUAL_ATTEMPTS: u32 = 3;
    const MOST_ATTEMPTS: u32 = 500;

    /// How many clean attempts leave under 1% chance that the defect is still there. A few replays say little of
    /// how frequent it is, so this weighs every frequency that could have given them (Laplace's rule).
    pub fn attempts_to_clear(self) -> u32 {
        let (all, clean) =
            (f64::from(self.attempted), f64::from(self.attempted.saturating_sub(self.reproduced)));
        let mut chance = 1.0;
        let is_enough = |attempts: &u32| {
            chance *= (clean + f64::from(*attempts)) / (all + 1.0 + f64::from(*attempts));
            chance < 0.01
        };
        (1..Self::MOST_ATTEMPTS).find(is_enough).unwrap_or(Self::MOST_ATTEMPTS).max(Self::USUAL_ATTEMPTS)
    }
}

impl fmt::Display for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "attempted {} / reproduced {}", self.attempted, self.reproduced)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{CallTarget, FaultKind};

    fn signature(nth: u32, summary: &str) -> Signature {
        let call = CallTarget::new("orders", "payments", "POST /charges").with_nth(nth);
        let failure = Failure {
            property: "read.$.items[0]".into(),
            mismatch: "differs".into(),
            summary: summary.into(),
            ..Failure::default()
        };
        Signature::new(&failure, "buy", &Fault { kind: FaultKind::LoseReply, target: Target::Call(call) })
    }

    #[test]
    fn a_signature_ignores_ordinals_and_values() {
        assert_eq!(signature(1, "order 17"), signature(2, "order 99"));
        assert!(signature(1, "").id().starts_with("read-items-0-"));
    }

    #[test]
    fn a_rare_defect_needs_more_attempts() {
        let attempts = |attempted, reproduced| Replay { attempted, reproduced }.attempts_to_clear();
        assert_eq!([attempts(20, 20), attempts(3, 3), attempts(3, 2), attempts(3, 1)], [3, 5, 11, 32]);
    }
}
