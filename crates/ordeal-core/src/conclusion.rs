//! What a run owes, and the one function that compares it with what happened.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Placement, RunResult, Verdict};

/// How many causes of undone work the reasons name. The result lists them all.
const MOST_NAMED: usize = 8;

/// One piece of work without which a run does not pass.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Owed {
    /// What sort of work it is.
    pub kind: OwedKind,
    /// Its name, as `exclude` under `[faults]` matches it.
    pub point: String,
    /// The operation that it belongs to, if there is one.
    pub operation: Option<String>,
    /// When the fault of a trial strikes.
    pub placement: Option<Placement>,
    /// What became of it.
    pub state: OwedState,
    /// Why it was not done.
    pub reason: Option<String>,
}

/// What is the same in every run that owes a piece of work.
pub type OwedKey = (OwedKind, String, Option<String>, Option<Placement>);

/// A sort of [`Owed`] work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OwedKind {
    /// Its fault has to fire, and each promise has to be judged.
    Trial,
    /// It has to be judged on something that the run did.
    Invariant,
    /// Work of the app that no trial can strike.
    Unreachable,
}

/// What became of [`Owed`] work. Where shards disagree, a later variant outranks an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OwedState {
    /// It is left to another shard.
    Elsewhere,
    /// The run ended first. Only a sample may pass without it.
    Untried,
    /// It cannot be done, or was tried in vain.
    Undone,
    /// The configuration excludes it by name, or its promises rule this race out.
    Excluded,
    /// It was done, whether or not a promise broke.
    Done,
}

impl Owed {
    /// The reason of a trial that the time did not suffice for.
    pub const OUT_OF_TIME: &str = "time ran out";
    /// The reason of a trial that the run did not come to for another cause.
    pub const ENDED_FIRST: &str = "the run ended first";

    /// Work that has not been tried yet.
    pub fn new(kind: OwedKind, point: impl Into<String>) -> Self {
        let (point, reason) = (point.into(), Some(Self::ENDED_FIRST.to_owned()));
        Self { kind, point, operation: None, placement: None, state: OwedState::Untried, reason }
    }

    /// The same work in another state.
    #[must_use]
    pub fn with(self, state: OwedState, reason: impl Into<String>) -> Self {
        Self { state, reason: Some(reason.into()), ..self }
    }

    /// The same work, done unless there is a reason why not.
    #[must_use]
    pub fn done_unless(self, reason: Option<String>) -> Self {
        Self { state: if reason.is_some() { OwedState::Undone } else { OwedState::Done }, reason, ..self }
    }

    /// What is the same in every run that owes it.
    pub fn key(&self) -> OwedKey {
        (self.kind, self.point.clone(), self.operation.clone(), self.placement)
    }
}

impl RunResult {
    /// Sets the verdict. Nothing else gives a pass: it takes some work that was done, none that was left
    /// undone, no finding, no reason, and every regression green.
    pub fn conclude(&mut self) {
        let has_finding = self.findings.iter().any(|finding| finding.accepted.is_none());
        let gaps = self.gaps();
        let is_green = self.regressions.iter().all(|regression| regression.verdict == Verdict::Pass);
        let is_earned = gaps.is_empty() && self.reasons.is_empty() && is_green;
        let is_red = self.regressions.iter().any(|regression| regression.verdict == Verdict::Fail);
        self.verdict = match (has_finding || is_red, is_earned) {
            (true, _) => Verdict::Fail,
            (false, true) => Verdict::Pass,
            (false, false) => Verdict::Inconclusive,
        };
        let is_left = |owed: &Owed| matches!(owed.state, OwedState::Untried | OwedState::Undone);
        self.complete = self.has_done_work()
            && !self.owed.iter().any(is_left)
            && self.reasons.is_empty()
            && self.regressions.iter().all(|regression| regression.verdict != Verdict::Inconclusive);
        if !has_finding {
            let new: Vec<String> = gaps.into_iter().filter(|gap| !self.reasons.contains(gap)).collect();
            self.reasons.extend(new);
        }
    }

    /// The trials that are in a state.
    pub fn trials_that_are(&self, state: OwedState) -> impl Iterator<Item = &Owed> {
        self.owed.iter().filter(move |owed| owed.kind == OwedKind::Trial && owed.state == state)
    }

    fn has_done_work(&self) -> bool {
        // A shard's share of a small plan may be empty.
        let is_idle_shard = self.effort.shard.is_some()
            && self.trials_that_are(OwedState::Elsewhere).next().is_some()
            && self.trials_that_are(OwedState::Untried).next().is_none();
        self.trials_that_are(OwedState::Done).next().is_some()
            || !self.regressions.is_empty()
            || is_idle_shard
    }

    /// What keeps the work from adding up to a pass, each with what to do about it.
    pub(crate) fn gaps(&self) -> Vec<String> {
        let mut causes: BTreeMap<(bool, &str), Vec<&Owed>> = BTreeMap::new();
        for owed in self.owed.iter().filter(|owed| owed.state == OwedState::Undone) {
            let cause = (owed.kind == OwedKind::Invariant, owed.reason.as_deref().unwrap_or_default());
            causes.entry(cause).or_default().push(owed);
        }
        let mut gaps: Vec<String> =
            causes.iter().take(MOST_NAMED).map(|((_, reason), owed)| undone(reason, owed)).collect();
        if let Some(more @ 1..) = causes.len().checked_sub(MOST_NAMED) {
            gaps.push(format!("more was left undone for {more} other reasons; `owed` in the JSON lists it"));
        }
        let untried = || self.owed.iter().filter(|owed| owed.state == OwedState::Untried && !self.sample);
        match untried().filter(|owed| owed.reason.as_deref() == Some(Owed::OUT_OF_TIME)).count() {
            0 => {}
            count => gaps.push(format!(
                "time ran out with {count} of the owed trials untried; raise `max_time`, split the run with \
                 `shard`, or ask for a partial sweep with `sample`"
            )),
        }
        // Trouble that ended the run explains the rest.
        if gaps.is_empty() && self.reasons.is_empty() {
            let is_idle = !self.has_done_work();
            let first = untried().find(|owed| owed.kind == OwedKind::Trial || !is_idle);
            let first = first.map(|owed| undone(owed.reason.as_deref().unwrap_or_default(), &[owed]));
            gaps.extend(first.or_else(|| is_idle.then(|| self.why_nothing_was_done())));
        }
        gaps
    }

    fn why_nothing_was_done(&self) -> String {
        let under_fault = self.coverage.iter().filter(|cell| cell.fault != crate::Fault::NONE);
        let reason = under_fault.filter_map(|cell| cell.reason.as_deref()).next();
        format!("no fault was exercised: {}", reason.unwrap_or("[faults] leaves none to inject"))
    }
}

fn undone(reason: &str, all: &[&Owed]) -> String {
    let Some(Owed { kind, point, operation, .. }) = all.first() else { return reason.to_owned() };
    let place = operation.as_ref().map(|operation| format!(" at {operation}")).unwrap_or_default();
    let others = match all.len() - 1 {
        0 => String::new(),
        more => format!(", and {more} more,"),
    };
    format!(
        "{point}{place}{others} {}: {reason}",
        match kind {
            OwedKind::Trial => "was not done",
            OwedKind::Invariant => "was never exercised",
            OwedKind::Unreachable => "was never struck",
        }
    )
}

/// The line under `[faults]` with which a run no longer owes what it left undone, if `exclude` can name that.
pub fn exclusion_line(result: &RunResult) -> Option<String> {
    let is_nameable = |owed: &&Owed| owed.kind != OwedKind::Trial || owed.placement.is_some();
    let undone = result.owed.iter().filter(|owed| owed.state == OwedState::Undone).filter(is_nameable);
    let points: indexmap::IndexSet<&str> = undone.map(|owed| owed.point.as_str()).collect();
    let named: Vec<toml::Value> = points.into_iter().take(MOST_NAMED).map(Into::into).collect();
    (!named.is_empty()).then(|| format!("exclude = {}", toml::Value::Array(named)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn concluded(states: &[OwedState], sample: bool) -> (Verdict, bool) {
        let owed = |state: &OwedState| Owed::new(OwedKind::Trial, "kill api").with(*state, Owed::OUT_OF_TIME);
        let mut result =
            RunResult { owed: states.iter().map(owed).collect(), sample, ..RunResult::default() };
        result.conclude();
        let once = result.clone();
        result.conclude();
        assert_eq!(result, once);
        assert_eq!(result.reasons.is_empty(), result.verdict == Verdict::Pass);
        (result.verdict, result.complete)
    }

    #[test]
    fn only_work_that_was_done_passes() {
        use OwedState::*;
        assert_eq!(concluded(&[Done, Excluded], false), (Verdict::Pass, true));
        for states in [&[][..], &[Excluded], &[Elsewhere], &[Done, Untried], &[Done, Undone]] {
            assert_eq!(concluded(states, false), (Verdict::Inconclusive, false), "{states:?}");
        }
        assert_eq!(concluded(&[Done, Untried], true), (Verdict::Pass, false));
        assert_eq!(concluded(&[Untried], true).0, Verdict::Inconclusive);
        assert_eq!(concluded(&[Done, Undone], true).0, Verdict::Inconclusive);
    }
}
