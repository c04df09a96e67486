//! What a run owed and what it did, in trials.

use std::time::Duration;

use ordeal_core::{OwedKind, OwedState, RunResult, exclusion_line};

use crate::page::counted;

/// "22 of 24 owed trials done", if the run had a plan.
pub(crate) fn in_short(result: &RunResult) -> Option<String> {
    let count = |state| result.trials_that_are(state).count();
    let (done, left) = (count(OwedState::Done), count(OwedState::Undone) + count(OwedState::Untried));
    (done + left > 0 && result.replay.is_none())
        .then(|| format!("{done} of {} done", counted(done + left, "owed trial")))
}

/// The same in full, with the waits that a pass rests on.
pub(crate) fn lines(result: &RunResult) -> Vec<String> {
    let count = |state| result.trials_that_are(state).count();
    let others = [
        (OwedState::Undone, "could not be done"),
        (OwedState::Untried, "not tried"),
        (OwedState::Excluded, "more excluded"),
        (OwedState::Elsewhere, "more left to other shards"),
    ];
    let others = others
        .into_iter()
        .filter(|(state, _)| count(*state) > 0)
        .map(|(state, how)| format!(", {} {how}", count(state)));
    let mut lines: Vec<String> =
        in_short(result).map(|done| done + &others.collect::<String>()).into_iter().collect();
    if result.sample && !result.complete {
        lines.push("This is a sample: it says nothing of the trials that were not tried.".to_owned());
    }
    let unreachable =
        result.owed.iter().filter(|it| it.kind != OwedKind::Trial && it.state == OwedState::Excluded);
    lines.extend(unreachable.map(|owed| format!("Excluded: {}", owed.point)));
    let has_faults =
        result.coverage.iter().any(|cell| cell.fault != ordeal_core::Fault::NONE && !cell.trials.is_empty());
    // A result that was judged from a trace, or by an older version, has no waits of its own.
    if has_faults && result.effort.max_hold_ms > 0 {
        let [watch, max_hold] =
            [result.effort.watch_ms, result.effort.max_hold_ms].map(Duration::from_millis);
        let watched =
            if watch.is_zero() { "not watched".to_owned() } else { format!("watched for {watch:?}") };
        lines.push(format!(
            "Late damage is {watched}, and a call is held for {max_hold:?} at most. That took {:.0} s.",
            result.effort.waited_ms as f64 / 1000.0
        ));
    }
    lines
}

/// How to do without the work that could not be done.
pub(crate) fn advice(result: &RunResult) -> Option<String> {
    let line = exclusion_line(result).filter(|_| result.verdict == ordeal_core::Verdict::Inconclusive)?;
    Some(format!("If that may go untested, put this under [faults]:\n  {line}"))
}
