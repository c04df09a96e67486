//! Which trials are likeliest to find a defect. This is a guess, so it only orders them, and all stay owed.

use std::collections::HashMap;

use ordeal_core::{CallTarget, Config, FaultKind, Placement, StepId, Target};

use super::{Candidate, Seen, Survey};

/// Of more like calls in one step, some stand for the rest at first.
const MOST_ALIKE: u32 = 8;

/// Trials of an earlier round run first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Round {
    /// The best few of each kind that is quick and often finds something. They wait for no watch, and run again
    /// if another one erases their late damage.
    Preview,
    Main,
    /// Calls that a few like ones stand for, until all else has been tried.
    Rest,
}

/// How near a fault is to what the promises are about, from the nearest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Relevance {
    WritesATable,
    CarriesAValue,
    Writes,
    Other,
}

pub(super) fn relevance(config: &Config, candidate: &Candidate) -> Relevance {
    let is_in_a_write = config.operation(candidate.operation()).is_some_and(|it| !it.read_only);
    let previous = candidate.base.steps().iter().take_while(|step| step.id != candidate.planned.step).last();
    let reads_a_write_back = !is_in_a_write
        && candidate.planned.placement == Placement::Before
        && previous.and_then(|step| config.operation(&step.operation)).is_some_and(|it| !it.read_only);
    match (&candidate.call, &candidate.fault().target) {
        (Some(seen), _) if !seen.is_owed() || !seen.matters() => Relevance::Other,
        (Some(seen), _) if seen.writes_a_table => Relevance::WritesATable,
        (Some(seen), _) if seen.is_own => Relevance::CarriesAValue,
        (Some(_), _) => Relevance::Writes,
        // The client's own request has all the values.
        (None, Target::Client) if is_in_a_write => Relevance::CarriesAValue,
        // What was just acknowledged is the likeliest to be lost.
        (None, _) if candidate.planned.placement == Placement::After || reads_a_write_back => {
            Relevance::CarriesAValue
        }
        (None, _) if is_in_a_write => Relevance::Writes,
        (None, _) => Relevance::Other,
    }
}

/// How many calls of each name each step makes.
pub(super) struct Alike(HashMap<(String, StepId, CallTarget), u32>);

impl Alike {
    pub(super) fn new(surveys: &[Survey]) -> Self {
        let mut counts = HashMap::new();
        for survey in surveys {
            for seen in survey.calls.iter().filter(|seen| seen.matters()) {
                let count: &mut u32 = counts.entry(key(survey.base.scenario(), seen)).or_default();
                *count = seen.target.nth.max(*count);
            }
        }
        counts.retain(|_, count| *count > MOST_ALIKE);
        Self(counts)
    }

    pub(super) fn others_stand_for(&self, candidate: &Candidate) -> bool {
        candidate.call.as_ref().is_some_and(|seen| {
            let count = self.0.get(&key(candidate.base.scenario(), seen));
            count.is_some_and(|count| !first_tried(*count).contains(&seen.target.nth))
        })
    }

    /// What stands for what, in sentences.
    pub(super) fn notes(&self) -> Vec<String> {
        let note = |((_, _, call), count): (&(_, _, CallTarget), &u32)| {
            let [first, second, middle, last] = first_tried(*count);
            format!(
                "one step makes the call {call} {count} times; numbers {first}, {second}, {middle} and {last} stand \
                 for the rest, which are tried last"
            )
        };
        let mut notes: Vec<String> = self.0.iter().map(note).collect();
        notes.sort();
        notes
    }
}

fn key(scenario: &str, seen: &Seen) -> (String, StepId, CallTarget) {
    (scenario.to_owned(), seen.step, seen.target.clone().with_nth(1))
}

fn first_tried(count: u32) -> [u32; 4] {
    [1, 2, count / 2, count]
}

/// Picks the trials of the preview, when it is shown all of them from the most relevant down.
pub(super) struct Preview {
    taken: HashMap<(FaultKind, Option<Target>), usize>,
    /// The first call that each service makes after a reply. A kill races with that work, and a crash there does not.
    first_late_calls: HashMap<String, CallTarget>,
}

impl Preview {
    pub(super) fn new(surveys: &[Survey]) -> Self {
        let calls = surveys.iter().flat_map(|survey| &survey.calls);
        let late = calls.filter(|seen| seen.lingers && seen.matters() && seen.steady).rev();
        let first_late_calls = late.map(|seen| (seen.target.caller.clone(), seen.target.clone())).collect();
        Self { taken: HashMap::new(), first_late_calls }
    }

    pub(super) fn takes(&mut self, candidate: &Candidate) -> bool {
        let fault = candidate.fault();
        let late_call = fault.victims().first().and_then(|victim| self.first_late_calls.get(*victim));
        let is_at_it = late_call.is_some_and(|call| fault.target == Target::Call(call.clone()));
        let (each, most) = match fault.kind {
            _ if !candidate.is_owed || candidate.planned.wait_ms.is_some() => return false,
            // It is there for the sake of leaks, which take many trials.
            _ if candidate.call.as_ref().is_some_and(Seen::only_reads) => return false,
            FaultKind::Kill if late_call.is_some() => return false,
            FaultKind::CrashCaller if is_at_it => (Some(fault.target.clone()), 1),
            FaultKind::LoseReply | FaultKind::PowerCut => (None, 8),
            FaultKind::LoseRequest | FaultKind::CrashCaller | FaultKind::CrashCallee => (None, 3),
            FaultKind::Kill | FaultKind::Custom(_) => (Some(fault.target.clone()), 1),
            _ => return false,
        };
        let taken = self.taken.entry((fault.kind.clone(), each)).or_default();
        *taken += 1;
        *taken <= most
    }
}
