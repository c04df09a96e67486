//! Tests the test: makes answers wrong on purpose, and sees which of them the checks notice.

mod control;
mod live;
mod response;
mod state;
mod suggest;
mod toml_text;

pub(crate) use control::Control;
use ordeal_core::{
    Config, Evidence, Mutant, MutantCounts, MutantStatus, RunResult, Status, Strength, StrengthVerdict,
    Verdict,
};

use crate::coverage::Coverage;
use crate::error::Fallible;
use crate::session::Session;
use crate::sweep::Survey;

/// Which kinds of wrong answer are measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Depth {
    /// Responses and state.
    Offline,
    /// Also writes that are swallowed or repeated in the running app.
    Live,
}

/// What has been measured so far.
#[derive(Default)]
struct Tally {
    mutants: Vec<Mutant>,
    outside_scope: Vec<String>,
    /// Why the control does not pass.
    reasons: Vec<String>,
}

const NOT_LIVE: &str =
    "writes that are swallowed or applied twice in the live app; `ordeal strength` tries those";

/// `under_faults` is evidence from trials that passed, which a suggested check must not break.
pub(crate) async fn measure(
    control: &Control,
    under_faults: &Evidence,
    coverage: &Coverage,
    (session, surveys, depth): (&mut Session<'_>, &[Survey], Depth),
) -> Fallible<Strength> {
    session.engine.stage("testing the test with wrong answers");
    let mut tally = Tally::default();
    for doubtful in response::measure(control, &mut tally) {
        tally.mutants.push(live::retry(session, doubtful).await?);
    }
    state::measure(control, under_faults, &mut tally);
    match depth {
        Depth::Offline => tally.outside_scope.push(NOT_LIVE.to_owned()),
        Depth::Live => live::measure(session, surveys, (control, under_faults), &mut tally).await?,
    }
    Ok(conclude(control.config(), tally, coverage))
}

/// The same from a trace alone.
pub(crate) fn measure_offline(control: &Control, under_faults: &Evidence, coverage: &Coverage) -> Strength {
    let mut tally = Tally::default();
    for doubtful in response::measure(control, &mut tally) {
        let detail = Some("a later step might notice, which only the live app can show".to_owned());
        tally.mutants.push(Mutant {
            status: MutantStatus::Inconclusive,
            detail,
            suggestion: None,
            ..doubtful.mutant
        });
    }
    state::measure(control, under_faults, &mut tally);
    tally.outside_scope.push(NOT_LIVE.to_owned());
    conclude(control.config(), tally, coverage)
}

/// The strength of a run that gave no control to measure against.
pub(crate) fn unmeasured(result: &RunResult, is_fresh: bool) -> Strength {
    let (verdict, reason) = match result.verdict {
        Verdict::Fail => (StrengthVerdict::Weak, "a promise breaks in the unchanged app; mend that first"),
        _ if !is_fresh => {
            (StrengthVerdict::Inconclusive, "writes are not falsified in an app that cannot be reset")
        }
        _ => (StrengthVerdict::Inconclusive, "the unchanged app was not seen to pass"),
    };
    Strength {
        verdict,
        reasons: vec![reason.to_owned()],
        counts: MutantCounts::default(),
        survivors: Vec::new(),
        mutants: Vec::new(),
        outside_scope: Vec::new(),
        idle_invariants: Vec::new(),
    }
}

/// A mutant that nothing has been seen to notice yet.
fn survivor(id: String, description: String) -> Mutant {
    Mutant {
        id,
        status: MutantStatus::Survived,
        description,
        killed_by: Vec::new(),
        detail: None,
        suggestion: None,
    }
}

fn settled(mutant: Mutant, status: MutantStatus, detail: impl Into<String>) -> Mutant {
    Mutant { status, detail: Some(detail.into()), suggestion: None, ..mutant }
}

fn killed(mutant: Mutant, mut killed_by: Vec<String>) -> Mutant {
    killed_by.sort();
    killed_by.dedup();
    Mutant { status: MutantStatus::Killed, killed_by, suggestion: None, detail: None, ..mutant }
}

fn exclusion<'a>(config: &'a Config, id: &str) -> Option<&'a str> {
    config
        .excluded_mutants
        .iter()
        .find(|excluded| *excluded.id == id)
        .map(|excluded| excluded.reason.as_str())
}

fn conclude(
    config: &Config,
    Tally { mutants, mut outside_scope, mut reasons }: Tally,
    coverage: &Coverage,
) -> Strength {
    let exclude = |mutant: Mutant| match exclusion(config, &mutant.id) {
        Some(reason) => settled(mutant, MutantStatus::Excluded, reason),
        None => mutant,
    };
    let mutants: Vec<Mutant> = mutants.into_iter().map(exclude).collect();
    let with = |status| mutants.iter().filter(move |mutant| mutant.status == status);
    let counts = MutantCounts {
        killed: with(MutantStatus::Killed).count(),
        survived: with(MutantStatus::Survived).count(),
        equivalent: with(MutantStatus::Equivalent).count(),
        inconclusive: with(MutantStatus::Inconclusive).count(),
        excluded: with(MutantStatus::Excluded).count(),
    };
    let unmatched =
        config.excluded_mutants.iter().filter(|it| mutants.iter().all(|mutant| mutant.id != *it.id));
    outside_scope.extend(unmatched.map(|it| format!("{} is excluded, but no such mutant was made", *it.id)));

    let failing = coverage.cells().filter(|cell| cell.status == Status::Fail).count();
    if failing > 0 {
        reasons.push(format!("{failing} coverage cells are failing"));
    }
    if let Some(cell) = coverage.missing().next() {
        let (count, reason) = (coverage.missing().count(), cell.reason.as_deref().unwrap_or_default());
        let example = format!(
            "{} under {} {} at {}",
            cell.property, cell.fault.kind, cell.fault.target, cell.operation
        );
        reasons.push(format!("{count} coverage cells were not exercised, such as {example}: {reason}"));
    }
    let unjudged = with(MutantStatus::Inconclusive);
    reasons.extend(
        unjudged.map(|it| format!("{} was not judged: {}", it.id, it.detail.as_deref().unwrap_or_default())),
    );
    if counts.killed + counts.survived == 0 {
        reasons.push("no mutant was measured".to_owned());
    }
    let verdict = match (counts.survived + failing, reasons.is_empty()) {
        (1.., _) => StrengthVerdict::Weak,
        (0, false) => StrengthVerdict::Inconclusive,
        (0, true) => StrengthVerdict::ProtectiveWithinMeasuredScope,
    };
    let names = config.invariants.iter().map(|invariant| invariant.name.value.clone());
    let idle_invariants =
        names.filter(|name| mutants.iter().all(|mutant| !mutant.killed_by.contains(name))).collect();
    let survivors = with(MutantStatus::Survived).cloned().collect();
    Strength { verdict, reasons, counts, survivors, mutants, outside_scope, idle_invariants }
}
