//! Which operations race with which, and at which calls the first client is held.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use ordeal_core::config::Operation;
use ordeal_core::template::Template;
use ordeal_core::{
    Config, Effect, Fault, FaultKind, Placement, PlannedFault, Rival, Step, StepId, Target, Trial,
};

use super::candidates::Form;
use super::{Candidate, Seen, Survey};

/// The number of pairs would otherwise grow with the square of the operations.
const MOST_OTHERS: usize = 8;

/// What the second client of a race does.
#[derive(Debug, PartialEq)]
pub(super) struct SecondClient {
    /// The step that races, and then those that build on it, since a promise may count on them.
    steps: Vec<Step>,
    same_values: bool,
}

impl SecondClient {
    /// Adds it to a scenario, from which it takes over the later steps of its operation.
    pub(super) fn join(&self, trial: Trial, of: StepId) -> Trial {
        let mut steps = trial.steps().to_vec();
        let ids = steps.len() as u32 + 1..;
        let mut own =
            self.steps.iter().zip(ids).map(|(step, id)| Step { id: StepId(id), client: 1, ..step.clone() });
        let Some(racing) = own.next() else { return trial };
        steps.retain(|step| step.id <= of || step.operation != racing.operation);
        let rival = Some(Rival { of, same_values: self.same_values });
        steps.insert(steps.partition_point(|step| step.id <= of), Step { rival, ..racing });
        trial.with_steps(steps.into_iter().chain(own))
    }
}

impl fmt::Display for SecondClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.steps.first().filter(|_| !self.same_values) {
            Some(step) => f.write_str(&step.operation),
            None => f.write_str("the same request"),
        }
    }
}

/// A step that may change something in another service.
struct Writer<'s> {
    survey: &'s Survey,
    base: Arc<Trial>,
    position: usize,
    operation: &'s Operation,
    used: HashSet<Data<'s>>,
    changed: HashSet<Data<'s>>,
}

/// A service, and the table there if a call names one.
type Data<'s> = (&'s str, &'s str);

fn data_of(seen: &Seen) -> Vec<Data<'_>> {
    let (callee, name) = (seen.target.callee.as_str(), &seen.target.call);
    if !["postgres", "mysql"].contains(&seen.protocol.as_str()) {
        return vec![(callee, "")];
    }
    // Verbs are in capitals.
    let tables = name.split([' ', ',', '[', ']']).filter(|word| word.contains(char::is_lowercase));
    tables.map(|table| (callee, table)).collect()
}

impl Writer<'_> {
    fn step(&self) -> &Step {
        &self.base.steps()[self.position]
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        !self.changed.is_disjoint(&other.used) || !self.used.is_disjoint(&other.changed)
    }

    /// The values that are bound when its step is sent.
    fn bound<'c>(&self, config: &'c Config) -> HashSet<&'c str> {
        let operations =
            || self.base.steps()[..=self.position].iter().filter_map(|it| config.operation(&it.operation));
        let earlier =
            config.operations().iter().filter(|it| it.setup).chain(operations().take(self.position));
        let own = operations().next_back().into_iter().flat_map(|it| it.lets.keys());
        earlier
            .flat_map(Operation::outputs)
            .chain(own.chain(config.values().keys()).map(String::as_str))
            .collect()
    }

    /// Its step, and the later ones of its scenario that use what it binds.
    fn with_dependents(&self, config: &Config) -> Vec<Step> {
        let (mut steps, mut own) =
            (vec![self.step().clone()], self.operation.outputs().collect::<HashSet<_>>());
        for step in &self.base.steps()[self.position + 1..] {
            let operation = config.operation(&step.operation);
            if let Some(operation) = operation.filter(|it| it.inputs().iter().any(|name| own.contains(name)))
            {
                own.extend(operation.outputs());
                steps.push(step.clone());
            }
        }
        steps
    }
}

/// Each operation once, in the first scenario in which it writes.
fn writers<'s>(config: &'s Config, surveys: &'s [Survey]) -> Vec<Writer<'s>> {
    let mut writers: Vec<Writer<'_>> = Vec::new();
    for survey in surveys {
        let base = Arc::new(survey.base.clone());
        for (position, step) in survey.base.steps().iter().enumerate() {
            let calls =
                || survey.calls.iter().filter(|it| it.step == step.id && it.effect != Effect::Handshake);
            let is_new = |it: &&Operation| writers.iter().all(|known| known.operation.name != it.name);
            // The requests of two test suites have no serial order.
            let can_race = |it: &&Operation| it.faultable && !it.action.is_tests();
            let operation = config.operation(&step.operation).filter(can_race).filter(is_new);
            let writes = calls().any(|seen| seen.effect == Effect::Write);
            if let Some(operation) =
                operation.filter(|it| writes || !it.read_only && calls().next().is_some())
            {
                let used = calls().flat_map(data_of).collect();
                // One that its scenario has refused may write what it has checked, once it runs earlier.
                let changed = calls().filter(|seen| !writes || seen.effect != Effect::Read);
                let changed = changed.flat_map(data_of).collect();
                writers.push(Writer { survey, base: base.clone(), position, operation, used, changed });
            }
        }
    }
    writers
}

/// The calls of a step before which a second client can get in, and at which the first can be held for sure.
pub(crate) fn points(survey: &Survey, step: StepId) -> impl Iterator<Item = &Seen> {
    requests(survey, step).filter(|seen| can_be_held(seen))
}

fn can_be_held(seen: &Seen) -> bool {
    seen.steady && (seen.is_own || !seen.is_among_background)
}

/// A transaction sees nothing until its first statement.
fn requests(survey: &Survey, step: StepId) -> impl Iterator<Item = &Seen> {
    survey.calls.iter().filter(move |seen| {
        seen.step == step
            && (seen.has_request && !seen.target.with_data && !seen.is_late)
            && (seen.effect != Effect::Handshake && seen.target.call != "BEGIN")
    })
}

pub(crate) fn hold_at(seen: &Seen, step: StepId) -> PlannedFault {
    let fault = Fault::new(FaultKind::Race, Target::Call(seen.target.clone()));
    let wait_ms = (!seen.delay.is_zero()).then(|| crate::milliseconds(2 * seen.delay));
    PlannedFault { lingers: seen.lingers, wait_ms, ..PlannedFault::new(fault, step, Placement::Before) }
}

fn note_of_calls_left_out(writer: &Writer<'_>) -> Option<String> {
    let mut left_out = requests(writer.survey, writer.step().id).filter(|seen| !can_be_held(seen));
    let (first, more) = (left_out.next()?, left_out.count());
    let more = if more > 0 { format!(" and {more} more") } else { String::new() };
    Some(format!(
        "{} has no race at {}{more}, which it makes only sometimes, or which the app also makes by itself",
        *writer.operation.name, first.target
    ))
}

/// Every race, and notes on those that are left out.
pub(super) fn candidates(config: &Config, surveys: &[Survey]) -> (Vec<Candidate>, Vec<String>) {
    let writers = if config.faults().wants(&FaultKind::Race) { writers(config, surveys) } else { Vec::new() };
    let (mut all, mut left_out) = (Vec::new(), 0);
    for (place, first) in writers.iter().enumerate() {
        let bound = first.bound(config);
        let can_race = |(other, second): &(usize, &Writer<'_>)| {
            *other == place
                || first.conflicts_with(second)
                    && second.operation.inputs().iter().all(|it| bound.contains(it))
        };
        let mut rivals: Vec<_> = writers.iter().enumerate().filter(can_race).collect();
        rivals.sort_by_key(|(other, _)| other.abs_diff(place));
        left_out += rivals.len().saturating_sub(1 + MOST_OTHERS);
        let own_values = |(_, it): &(_, &Writer<'_>)| SecondClient {
            steps: it.with_dependents(config),
            same_values: false,
        };
        let same = (first.operation.templates().into_iter().any(Template::generates))
            .then(|| SecondClient { steps: vec![first.step().clone()], same_values: true });
        for second in rivals.iter().take(1 + MOST_OTHERS).map(own_values).chain(same).map(Arc::new) {
            all.extend(points(first.survey, first.step().id).map(|seen| Candidate {
                call: Some(seen.clone()),
                form: Form::Race(second.clone()),
                ..Candidate::new(&first.base, hold_at(seen, seen.step))
            }));
        }
    }
    let note = format!(
        "each operation races with the {MOST_OTHERS} nearest that use its data, so {left_out} further pairs have no trials"
    );
    let suites = config
        .operations()
        .iter()
        .filter(|it| it.action.is_tests() && config.faults().wants(&FaultKind::Race));
    let suites =
        suites.map(|it| format!("{} has no races, since Ordeal does not send its requests", *it.name));
    let notes = writers.iter().filter_map(note_of_calls_left_out).chain(suites);
    (all, notes.chain((left_out > 0).then_some(note)).collect())
}
