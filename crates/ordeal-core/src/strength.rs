//! How many deliberately wrong answers the checks noticed. `docs/strength.md` explains it.

use serde::{Deserialize, Serialize};

/// The result of testing the test.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Strength {
    /// The conclusion.
    pub verdict: StrengthVerdict,
    /// Why it is not protective, beside any survivors.
    pub reasons: Vec<String>,
    /// How many mutants met each fate.
    pub counts: MutantCounts,
    /// The mutants that nothing noticed.
    pub survivors: Vec<Mutant>,
    /// Every mutant.
    pub mutants: Vec<Mutant>,
    /// What was not measured: fields and columns that nothing checks, and the like.
    pub outside_scope: Vec<String>,
    /// Invariants that killed no mutant.
    pub idle_invariants: Vec<String>,
}

/// Whether the checks are worth believing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StrengthVerdict {
    /// At least one mutant was measured, all were caught, and no coverage cell is missing or failing.
    ProtectiveWithinMeasuredScope,
    /// A wrong answer went unnoticed, or a coverage cell is failing.
    Weak,
    /// Too little is known to say either.
    Inconclusive,
}

impl StrengthVerdict {
    /// The word that reports use.
    pub fn name(self) -> &'static str {
        match self {
            Self::ProtectiveWithinMeasuredScope => "protective_within_measured_scope",
            Self::Weak => "weak",
            Self::Inconclusive => "inconclusive",
        }
    }
}

/// How many mutants met each fate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MutantCounts {
    /// A check noticed.
    pub killed: usize,
    /// No check noticed.
    pub survived: usize,
    /// It made nothing wrong.
    pub equivalent: usize,
    /// It could not be judged.
    pub inconclusive: usize,
    /// The configuration leaves it out.
    pub excluded: usize,
}

/// One answer that was made wrong on purpose.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mutant {
    /// The name that `[[exclude_mutant]]` takes, such as `state:charges:row_lost`.
    pub id: String,
    /// What became of it.
    pub status: MutantStatus,
    /// What could go wrong, in plain words.
    pub description: String,
    /// The properties that noticed.
    pub killed_by: Vec<String>,
    /// Why it is equivalent, inconclusive or excluded, or more about why it survived.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// For a survivor, TOML that would catch it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suggestion: Option<String>,
}

/// What became of a [`Mutant`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MutantStatus {
    /// A check noticed.
    Killed,
    /// No check noticed.
    Survived,
    /// It made nothing wrong.
    Equivalent,
    /// It could not be judged.
    Inconclusive,
    /// The configuration leaves it out, with a reason.
    Excluded,
}
