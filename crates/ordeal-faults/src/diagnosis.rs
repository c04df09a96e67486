//! What a check of this machine found.

use crate::RuntimeError;

/// One thing that a runner needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnosis {
    /// What it is: `engine`, `seal`.
    pub subject: &'static str,
    /// How far it is there.
    pub state: Health,
    /// What was found, with the fix if something is amiss.
    pub detail: String,
}

/// How far something works.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// Wholly.
    Works,
    /// The runner can be used, and does less.
    Limited,
    /// The runner cannot be used.
    Missing,
}

#[derive(Default)]
pub(crate) struct Findings(pub(crate) Vec<Diagnosis>);

impl Findings {
    pub(crate) fn add(&mut self, subject: &'static str, state: Health, detail: impl Into<String>) {
        self.0.push(Diagnosis { subject, state, detail: detail.into() });
    }

    /// Notes a step that later ones depend on.
    pub(crate) fn require<T>(
        &mut self,
        subject: &'static str,
        outcome: Result<T, RuntimeError>,
        detail: impl FnOnce(&T) -> String,
    ) -> Option<T> {
        match &outcome {
            Ok(found) => self.add(subject, Health::Works, detail(found)),
            Err(error) => self.add(subject, Health::Missing, error.to_string()),
        }
        outcome.ok()
    }
}
