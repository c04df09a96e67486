//! Tests the test: makes answers wrong on purpose, and sees which of them the checks notice.

mod control;
mod response;
mod state;
mod suggest;
mod tally;
mod toml_text;

use ordeal_core::evidence::Evidence;
use ordeal_core::{Config, Mutant, MutantStatus, Owed, OwedState, Status, Strength, StrengthVerdict};

use crate::coverage::Coverage;
pub use control::Control;
pub use response::{Change, Doubtful};
pub use suggest::Adviser;
pub use tally::{Tally, exclusion};

/// What a measurement without the app leaves out.
pub const NOT_LIVE: &str =
    "writes that are swallowed or applied twice in the live app; `ordeal strength` tries those";

impl Tally {
    /// Judges wrong answers, and returns those that only the live app can decide.
    pub fn add_responses(&mut self, control: &Control) -> Vec<Doubtful> {
        response::measure(control, self)
    }

    /// Judges wrong rows. `under_faults` is evidence from trials that passed, which a suggested check must not break.
    pub fn add_rows(&mut self, control: &Control, under_faults: &Evidence) {
        state::measure(control, under_faults, self);
    }
}

/// The strength that a trace alone shows.
pub fn measure_offline(control: &Control, under_faults: &Evidence, run: (&Coverage, &[Owed])) -> Strength {
    let mut tally = Tally::default();
    for doubtful in tally.add_responses(control) {
        let detail = "a later step might notice, which only the live app can show";
        tally.mutants.push(doubtful.mutant.settled(MutantStatus::Inconclusive, detail));
    }
    tally.add_rows(control, under_faults);
    tally.outside_scope.push(NOT_LIVE.to_owned());
    conclude(control.config(), tally, run)
}

/// The strength that a tally shows, in view of what the run covered and owed.
pub fn conclude(
    config: &Config,
    Tally { mutants, mut outside_scope, mut reasons }: Tally,
    (coverage, owed): (&Coverage, &[Owed]),
) -> Strength {
    let exclude = |mutant: Mutant| match exclusion(config, &mutant.id) {
        Some(reason) => mutant.settled(MutantStatus::Excluded, reason),
        None => mutant,
    };
    let mutants: Vec<Mutant> = mutants.into_iter().map(exclude).collect();
    let with = |status| mutants.iter().filter(move |mutant| mutant.status == status);
    let unmatched =
        config.excluded_mutants().iter().filter(|it| mutants.iter().all(|mutant| mutant.id != *it.id));
    outside_scope.extend(unmatched.map(|it| format!("{} is excluded, but no such mutant was made", *it.id)));

    let failing = coverage.cells().filter(|cell| cell.status == Status::Fail).count();
    if failing > 0 {
        reasons.push(format!("{failing} coverage cells are failing"));
    }
    let left = || owed.iter().filter(|it| matches!(it.state, OwedState::Untried | OwedState::Undone));
    if let Some(Owed { point, reason, .. }) = left().next() {
        let (count, reason) = (left().count(), reason.as_deref().unwrap_or_default());
        reasons.push(format!("{count} owed trials were not done, such as {point}: {reason}"));
    }
    let unjudged = with(MutantStatus::Inconclusive);
    reasons.extend(
        unjudged.map(|it| format!("{} was not judged: {}", it.id, it.detail.as_deref().unwrap_or_default())),
    );
    let survived = with(MutantStatus::Survived).count();
    if with(MutantStatus::Killed).count() + survived == 0 {
        reasons.push("no mutant was measured".to_owned());
    }
    let verdict = match (survived + failing, reasons.is_empty()) {
        (1.., _) => StrengthVerdict::Weak,
        (0, false) => StrengthVerdict::Inconclusive,
        (0, true) => StrengthVerdict::ProtectiveWithinMeasuredScope,
    };
    let names = config.invariants().iter().map(|invariant| invariant.name.value.clone());
    let idle_invariants =
        names.filter(|name| mutants.iter().all(|mutant| !mutant.killed_by.contains(name))).collect();
    let mut strength = Strength::new(verdict, reasons, mutants);
    (strength.outside_scope, strength.idle_invariants) = (outside_scope, idle_invariants);
    strength
}
