//! How many deliberately wrong answers the checks noticed. `docs/strength.md` explains it.

use serde::{Deserialize, Serialize};

/// The result of testing the test.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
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

impl Strength {
    /// Counts the mutants. `reasons` say why the verdict is not the best one.
    pub fn new(verdict: StrengthVerdict, reasons: Vec<String>, mutants: Vec<Mutant>) -> Self {
        let with = |status| mutants.iter().filter(move |mutant| mutant.status == status);
        let counts = MutantCounts {
            killed: with(MutantStatus::Killed).count(),
            survived: with(MutantStatus::Survived).count(),
            equivalent: with(MutantStatus::Equivalent).count(),
            inconclusive: with(MutantStatus::Inconclusive).count(),
            excluded: with(MutantStatus::Excluded).count(),
        };
        let survivors = with(MutantStatus::Survived).cloned().collect();
        let (outside_scope, idle_invariants) = (Vec::new(), Vec::new());
        Self { verdict, reasons, counts, survivors, mutants, outside_scope, idle_invariants }
    }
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
#[non_exhaustive]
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
#[non_exhaustive]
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
    pub detail: Option<String>,
    /// For a survivor, TOML that would catch it.
    pub suggestion: Option<String>,
}

impl Mutant {
    /// One that nothing has been seen to notice yet.
    pub fn survivor(id: String, description: String) -> Self {
        let status = MutantStatus::Survived;
        Self { id, status, description, killed_by: Vec::new(), detail: None, suggestion: None }
    }

    /// A survivor, with the check that would catch it or a word on why there is none.
    #[must_use]
    pub fn advised(self, suggestion: Option<String>, detail: Option<String>) -> Self {
        Self { suggestion, detail: self.detail.or(detail), ..self }
    }

    /// One that needs no check, or could not be judged.
    #[must_use]
    pub fn settled(self, status: MutantStatus, detail: impl Into<String>) -> Self {
        Self { status, detail: Some(detail.into()), suggestion: None, ..self }
    }

    /// One that these properties noticed.
    #[must_use]
    pub fn killed(self, mut killed_by: Vec<String>) -> Self {
        killed_by.sort();
        killed_by.dedup();
        Self { status: MutantStatus::Killed, killed_by, suggestion: None, detail: None, ..self }
    }
}

/// What became of a [`Mutant`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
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
