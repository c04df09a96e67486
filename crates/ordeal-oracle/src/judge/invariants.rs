//! Turns successive reads of the evidence into one assessment for each invariant.

use ordeal_core::config::{Invariant, Rule};
use ordeal_core::{Config, Failure};
use ordeal_trace::Reading;

use super::{Assessment, Assessments};
use crate::{Breach, Checked, Judgement, Mismatch};

const NO_SUBJECTS: &str = "it had no subjects";
const UNCHANGED: &str = "no scenario changed a table that it reads, so it could not have failed";

/// The invariants of one trial.
#[derive(Clone, Debug, Default)]
pub(super) struct Invariants {
    watches: Vec<Watch>,
}

#[derive(Clone, Debug)]
struct Watch {
    latest: Judgement,
    state: WatchState,
    /// It was untrue on the last two reads although its time was up, but of different subjects.
    is_restless: bool,
}

/// Where one invariant stands.
#[derive(Clone, Debug, PartialEq)]
pub enum WatchState {
    /// Two reads of the settled app have not agreed yet, or its deadline is still running.
    Pending,
    /// It was true at the last read.
    Held,
    /// This is final: a promise that was late is not mended by coming true afterwards.
    Broken(Breach),
    /// It had no row to be true of.
    NoSubjects,
    /// A table that it needs could not be read, for this reason.
    Unreadable(String),
}

impl Invariants {
    pub(super) fn read(&mut self, config: &Config, checked: Vec<Checked>, reading: Reading) {
        let mut earlier = std::mem::take(&mut self.watches).into_iter();
        let next = |(invariant, Checked { judgement, .. }): (&Invariant, Checked)| {
            let earlier = earlier.next();
            let is_restless = earlier.as_ref().is_some_and(|watch| watch.latest.breach().is_some())
                && judgement.breach().is_some_and(|breach| is_due(invariant, breach, reading))
                && reading.settled;
            let state = match earlier {
                Some(Watch { state: broken @ WatchState::Broken(_), .. }) => broken,
                earlier => state(invariant, earlier.map(|watch| watch.latest).as_ref(), &judgement, reading),
            };
            Watch { latest: judgement, state, is_restless }
        };
        self.watches = config.invariants().iter().zip(checked).map(next).collect();
    }

    pub(super) fn states(&self) -> impl Iterator<Item = &WatchState> {
        self.watches.iter().map(|watch| &watch.state)
    }

    /// Whether the latest read broke an invariant that has not been judged yet.
    pub(super) fn in_doubt(&self) -> bool {
        self.watches.iter().any(|watch| watch.state == WatchState::Pending && watch.latest.breach().is_some())
    }

    /// Forgets all but what has broken.
    pub(super) fn reopen(&mut self) {
        let open = self.watches.iter_mut().filter(|watch| !matches!(watch.state, WatchState::Broken(_)));
        open.for_each(|watch| (watch.state, watch.is_restless) = (WatchState::Pending, false));
    }

    /// `can_fail` says whether the scenario changes what an invariant reads, and `had_subjects` whether an earlier
    /// trial of the scenario judged it.
    pub(super) fn assess(
        &self,
        config: &Config,
        can_fail: impl Fn(&str) -> bool,
        had_subjects: impl Fn(&str) -> bool,
        assessments: &mut Assessments,
    ) {
        for (index, invariant) in config.invariants().iter().enumerate() {
            let assessment = match self.watches.get(index).map(|watch| &watch.state) {
                Some(WatchState::Held) if can_fail(&invariant.name) => Assessment::Held,
                Some(WatchState::Held) => Assessment::Inapplicable(UNCHANGED.to_owned()),
                Some(WatchState::Broken(breach)) => Assessment::Broken(Box::new(failure(invariant, breach))),
                Some(WatchState::Unreadable(reason)) => Assessment::Unreadable(reason.clone()),
                Some(WatchState::NoSubjects) if had_subjects(&invariant.name) => {
                    Assessment::NotJudged("it had no subjects, although it has without the fault".to_owned())
                }
                Some(WatchState::NoSubjects) => Assessment::Inapplicable(NO_SUBJECTS.to_owned()),
                Some(WatchState::Pending) if self.watches[index].is_restless => Assessment::Unreadable(
                    "it stays untrue, but never of the same subject on two reads in a row".to_owned(),
                ),
                Some(WatchState::Pending) | None => {
                    Assessment::NotJudged("the trial ended before it could be judged".to_owned())
                }
            };
            assessments.note(&invariant.name, assessment);
        }
    }
}

/// Slow work leaves something missing or different for a while. It never leaves it there twice.
fn is_due(invariant: &Invariant, breach: &Breach, reading: Reading) -> bool {
    let deadline = match invariant.within {
        within if breach.kind == Mismatch::Duplicate => within.unwrap_or_default(),
        Some(within) => within + reading.allowance,
        None => reading.patience.max(reading.allowance),
    };
    reading.waited >= deadline
}

fn state(
    invariant: &Invariant,
    previous: Option<&Judgement>,
    latest: &Judgement,
    reading: Reading,
) -> WatchState {
    match (previous, latest) {
        (_, Judgement::Unjudged { reason, .. }) => WatchState::Unreadable(reason.clone()),
        _ if !reading.settled => WatchState::Pending,
        (Some(Judgement::Held { .. }), Judgement::Held { .. }) => WatchState::Held,
        (Some(Judgement::NoSubjects), Judgement::NoSubjects) => WatchState::NoSubjects,
        (Some(Judgement::Broken(first)), Judgement::Broken(second))
            if is_due(invariant, second, reading) && first.shares_subject(second) =>
        {
            WatchState::Broken(second.clone())
        }
        _ => WatchState::Pending,
    }
}

fn failure(invariant: &Invariant, breach: &Breach) -> Failure {
    let row = |cells: &Vec<ordeal_core::Value>| {
        breach.columns.iter().cloned().zip(cells.iter().map(Into::into)).collect()
    };
    let expected = match &invariant.rule {
        Rule::Each { must, .. } => must.split_whitespace().collect::<Vec<_>>().join(" "),
        Rule::Unique(_) => "each value once".to_owned(),
        Rule::Agree { .. } => "the same value in both tables".to_owned(),
        Rule::Conserved { .. } => "an unchanged sum".to_owned(),
        Rule::Included(_) => "each value in both tables".to_owned(),
        Rule::Acknowledged(_) => "once if acknowledged, at most once if unknown, never if refused".to_owned(),
    };
    let late = match invariant.within {
        Some(within) => format!(", even after {within:?}"),
        None if breach.kind == Mismatch::Duplicate => String::new(),
        None => ", even after recover_within".to_owned(),
    };
    let mut failure = Failure::new(&invariant.name.value, breach.kind.name());
    failure.summary.clone_from(&breach.summary);
    failure.promise.clone_from(&invariant.promise);
    failure.expected = expected;
    failure.actual = format!("untrue of {} of {} subjects{late}", breach.offenders, breach.subjects);
    failure.rows = breach.rows.iter().map(row).collect();
    failure.keys.clone_from(&breach.keys);
    failure
}
