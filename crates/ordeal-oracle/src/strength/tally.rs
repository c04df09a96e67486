//! The mutants that have been judged so far.

use ordeal_core::{Config, Mutant};

/// What has been measured so far.
#[derive(Debug, Default)]
pub struct Tally {
    /// Each with its status.
    pub mutants: Vec<Mutant>,
    /// What was not measured, in words.
    pub outside_scope: Vec<String>,
    /// Why the control does not pass.
    pub(super) reasons: Vec<String>,
}

/// The reason for which the configuration leaves a mutant out, if it does.
pub fn exclusion<'a>(config: &'a Config, id: &str) -> Option<&'a str> {
    config
        .excluded_mutants()
        .iter()
        .find(|excluded| *excluded.id == id)
        .map(|excluded| excluded.reason.as_str())
}
