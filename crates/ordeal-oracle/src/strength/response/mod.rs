//! Wrong responses, judged on the recorded passes.

mod change;
mod fields;

use std::collections::HashSet;

use ordeal_core::config::{Action, Check, Operation, Selector};
use ordeal_core::{Mutant, MutantStatus, StepId, Trial};
use ordeal_trace::{Answer, Event, Exchange, Reply};

use self::fields::{Field, fields};
use super::control::{Control, Recording};
use super::tally::{Tally, exclusion};
use super::toml_text::{Expect, Placed};
use crate::values::Values;
pub use change::Change;
pub(super) use change::other_text;

const MOST_FIELDS_NAMED: usize = 12;

/// A mutant that survived offline, and that a later step or an invariant might notice in the live app.
pub struct Doubtful {
    /// How it is reported.
    pub mutant: Mutant,
    /// The trial that got the answer.
    pub trial: Trial,
    /// The step whose answer is changed.
    pub step: StepId,
    /// What is done to that answer.
    pub change: Change,
}

/// Adds each operation's mutants to the tally, but for those that it returns.
pub(super) fn measure(control: &Control, tally: &mut Tally) -> Vec<Doubtful> {
    let (mut done, mut doubtful) = (HashSet::new(), Vec::new());
    for (index, recording) in control.passes.iter().enumerate() {
        let is_last =
            control.passes[index + 1..].iter().all(|it| it.trial.scenario() != recording.trial.scenario());
        if !recording.is_recorded || !is_last {
            continue;
        }
        if let Some(property) = broken_by(recording, None).first() {
            tally.reasons.push(format!("the control does not pass offline: {property} breaks"));
            continue;
        }
        for exchange in recording.exchanges() {
            let operation = control.config().operation(&exchange.position.operation);
            let (Some(operation), Some(answer)) = (operation, exchange.reply.answer()) else { continue };
            if !done.insert(&operation.name.value) {
                continue;
            }
            if answer.truncated {
                tally
                    .outside_scope
                    .push(format!("the answer to {} is too long to be stored", *operation.name));
            } else {
                Subject::new(control, recording, operation, exchange, answer).measure(tally, &mut doubtful);
            }
        }
    }
    doubtful
}

/// The properties that break when the answers to one step are changed.
fn broken_by(recording: &Recording, change: Option<(StepId, &Change)>) -> Vec<String> {
    let mut judge = recording.judge_before.clone();
    for entry in &recording.entries {
        let mut entry = entry.clone();
        if let (
            Event::Exchanged(Exchange { position, reply: Reply::Answered(answer), .. }),
            Some((step, change)),
        ) = (&mut entry.event, change)
            && position.step == step
        {
            *answer = change.apply(answer);
        }
        judge.take(&entry);
    }
    judge
        .judged()
        .iter()
        .flat_map(|judged| judged.failures())
        .map(|failure| failure.property.clone())
        .collect()
}

/// One operation's answer in the control.
struct Subject<'a> {
    control: &'a Control,
    recording: &'a Recording,
    operation: &'a Operation,
    exchange: &'a Exchange,
    answer: &'a Answer,
    /// The same step in every pass of its scenario.
    samples: Vec<&'a Exchange>,
    fields: Vec<Field>,
}

impl<'a> Subject<'a> {
    fn new(
        control: &'a Control,
        recording: &'a Recording,
        operation: &'a Operation,
        exchange: &'a Exchange,
        answer: &'a Answer,
    ) -> Self {
        let passes = control.passes.iter().filter(|pass| pass.trial.scenario() == recording.trial.scenario());
        let is_same = |other: &&Exchange| {
            other.position == exchange.position
                && other.reply.answer().is_some_and(|it| it.status == answer.status)
        };
        let samples: Vec<&Exchange> = passes.flat_map(Recording::exchanges).filter(is_same).collect();
        Self { control, recording, operation, exchange, answer, fields: fields(exchange, &samples), samples }
    }

    fn measure(&self, tally: &mut Tally, doubtful: &mut Vec<Doubtful>) {
        let (name, step) = (&self.operation.name.value, self.exchange.position.step);
        for (id, wrong, change) in self.changes() {
            let mutant = Mutant::survivor(
                format!("response:{name}:{id}"),
                format!("{name} could {wrong} and no check would notice"),
            );
            let change = match change {
                Ok(change) => change,
                Err(reason) => {
                    tally.mutants.push(mutant.settled(MutantStatus::Equivalent, reason));
                    continue;
                }
            };
            let broken = broken_by(self.recording, Some((step, &change)));
            if !broken.is_empty() {
                tally.mutants.push(mutant.killed(broken));
                continue;
            }
            let (suggestion, detail) = match self.suggest(&change) {
                Some(suggestion) => (Some(suggestion), None),
                None => (
                    None,
                    Some("no value in it is the same from pass to pass; exclude it if none matters".into()),
                ),
            };
            let mutant = mutant.advised(suggestion, detail);
            if self.might_be_noticed(&change) && exclusion(self.control.config(), &mutant.id).is_none() {
                doubtful.push(Doubtful { mutant, trial: self.recording.trial.clone(), step, change });
            } else {
                tally.mutants.push(mutant);
            }
        }
        let unused: Vec<&str> = self
            .fields
            .iter()
            .filter(|it| !it.is_used(self.operation, self.answer))
            .map(|it| it.path.as_str())
            .collect();
        if !unused.is_empty() {
            let more = if unused.len() > MOST_FIELDS_NAMED { " and more" } else { "" };
            let named = unused[..unused.len().min(MOST_FIELDS_NAMED)].join(", ");
            tally.outside_scope.push(format!("in the answer to {name}, nothing checks {named}{more}"));
        }
    }

    /// Each mutant's id, what it does in words, and the change or why none would be wrong.
    fn changes(&self) -> Vec<(String, String, Result<Change, &'static str>)> {
        let (status, what) = match (&self.operation.action, self.answer.status) {
            (Action::Command { .. } | Action::Tests { .. }, code) => (i64::from(code == 0), "exit with"),
            (Action::Http { .. }, 200..300) => (404, "answer"),
            (Action::Http { .. }, _) => (200, "answer"),
        };
        let mut changes = vec![("status".to_owned(), format!("{what} {status}"), Ok(Change::Status(status)))];
        for check in &self.operation.checks {
            match check {
                Check::Status(_) | Check::Exit(_) => {}
                Check::Equals(selector, _) => {
                    let wrong = Ok(Change::Wrong(selector.clone()));
                    changes.push((format!("{selector}:wrong"), format!("answer a wrong {selector}"), wrong));
                    let missing = Some(Change::Missing(selector.clone()))
                        .filter(|_| *selector != Selector::Text || !self.answer.body.trim().is_empty())
                        .ok_or("the body is empty anyway");
                    changes.push((
                        format!("{selector}:missing"),
                        format!("answer without {selector}"),
                        missing,
                    ));
                }
                Check::Contains(text) => {
                    let rendered = text
                        .render(&mut Values::fixed(&self.exchange.values, &self.control.rules.environment));
                    let change = rendered.map(Change::Without).map_err(|_| "its text is not known");
                    changes.push((
                        format!("contains {text}:missing"),
                        format!("answer without \"{text}\""),
                        change,
                    ));
                }
            }
        }
        let has_values = !self.answer.body.trim().is_empty()
            && Change::AllWrong.apply(self.answer).body != self.answer.body.trim();
        let all_wrong = has_values.then_some(Change::AllWrong).ok_or("the body holds no value");
        changes.push(("all_wrong".to_owned(), "answer with every value wrong".to_owned(), all_wrong));
        changes.push((
            "stale".to_owned(),
            "repeat an earlier answer".to_owned(),
            self.stale().map(Change::Stale),
        ));
        changes
    }

    /// The earlier answer that is hardest to tell from the right one, and still wrong.
    fn stale(&self) -> Result<Answer, &'static str> {
        let in_pass =
            self.recording.exchanges().into_iter().take_while(|it| it.position != self.exchange.position);
        let same_request = in_pass.filter(|earlier| earlier.request.line == self.exchange.request.line);
        let differences =
            |answer: &&Answer| self.fields.iter().filter(|it| it.is_tied && it.differs_in(answer)).count();
        let of_this_pass =
            same_request.filter_map(|it| it.reply.answer()).filter(|it| differences(it) > 0).last();
        let of_others = self.samples.iter().filter_map(|it| it.reply.answer()).max_by_key(differences);
        let fails_a_check = |answer: &&Answer| {
            !broken_by(self.recording, Some((self.exchange.position.step, &Change::Stale((*answer).clone()))))
                .is_empty()
        };
        let chosen = of_this_pass.or(of_others.filter(|answer| differences(answer) > 0));
        let chosen =
            chosen.or_else(|| self.samples.iter().filter_map(|it| it.reply.answer()).find(fails_a_check));
        chosen.cloned().ok_or("earlier answers differ in nothing that the scenario decides")
    }

    fn might_be_noticed(&self, change: &Change) -> bool {
        let (config, oracle) = (self.control.config(), &self.control.rules.oracle);
        let tables = config.invariants().iter().flat_map(|invariant| oracle.tables(&invariant.name));
        let is_in_history =
            tables.into_iter().any(|table| table == "history" || table == *self.operation.name);
        !self.operation.captures.is_empty() || matches!(change, Change::Status(_)) && is_in_history
    }

    /// The operation's `expect` with every further check that all passes bear out, if that catches the change.
    fn suggest(&self, change: &Change) -> Option<String> {
        let mut expect = Expect::of(self.operation);
        let changed = change.apply(self.answer);
        let mut catches = changed.status != self.answer.status;
        if catches {
            expect.require_status(self.answer.status);
        }
        for field in self.fields.iter().filter(|field| !field.is_used(self.operation, self.answer)) {
            if let Some(expected) = &field.expected {
                catches |= field.differs_in(&changed);
                expect.require_json(&field.path, expected);
            }
        }
        let is_constant =
            self.samples.iter().filter_map(|it| it.reply.answer()).all(|it| it.body == self.answer.body);
        if self.fields.is_empty() && is_constant && changed.body != self.answer.body {
            expect.require_text(self.answer.body.trim());
            catches = true;
        }
        catches.then(|| Placed(self.operation, expect).to_string())
    }
}
