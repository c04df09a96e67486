//! Follows the steps of each trial, and rules on every answer as it arrives.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use ordeal_core::config::Operation;
use ordeal_core::evidence::{Outcome, Phase};
use ordeal_core::template::Bindings;
use ordeal_core::{Config, FailedRequest, Failure, StepId, Trial};
use ordeal_trace::{Answer, Exchange, Position, Recovery, Reply};
use serde_json::Value as Json;

use super::answer::{Document, Mismatch};
use super::success::{combine, outcome};
use super::truth::{self, Circumstances, Ruling};
use super::{Assessment, Assessments};
use crate::values::Environment;

/// A string this long does not occur in two passes by chance.
const SHORTEST_UNIQUE: usize = 8;
/// The bytes of earlier answers that are kept, to tell an old value from a wrong one. Without one, a doubtful read
/// is not judged.
const MOST_REMEMBERED: usize = 32 << 20;

/// What is remembered of one fresh app.
#[derive(Clone, Debug, Default)]
pub(super) struct Steps {
    pub(super) errors_allowed: bool,
    pub(super) concurrent: bool,
    /// The clients of the main pass act on the same subject.
    pub(super) has_one_subject: bool,
    pub(super) has_doubted: bool,
    trial: u32,
    setup: Bindings,
    /// The names whose values the server gives.
    captured: HashSet<String>,
    /// The properties of the captures that have worked, each with the status of the answer.
    have_worked: HashSet<(String, i64)>,
    writes: usize,
    seen: HashMap<String, Seen>,
    /// The bytes of the answers in `seen`.
    remembered: usize,
    values_in_doubt: Vec<Json>,
    asked: IndexMap<Position, Asked>,
}

/// The last use of a request.
#[derive(Clone, Debug)]
struct Seen {
    /// Trial, pass and client.
    first_by: (u32, u32, u32),
    by_others: bool,
    /// The last answer to a read, and how many writes had been made by then.
    answer: Option<(Answer, usize)>,
}

/// One step of the current trial.
#[derive(Clone, Debug)]
pub(super) struct Asked {
    /// `None` if it was skipped. Only that of a control pass has its body.
    last: Option<Exchange>,
    /// One for each of the operation's properties: its checks, then its captures.
    pub(super) rulings: Vec<Ruling>,
    /// For a write: whether it did what the scenario expects of it.
    write_succeeded: Option<bool>,
    outcome: Outcome,
}

impl Steps {
    pub(super) fn begin_trial(&mut self, number: u32) {
        self.trial = number;
        self.has_doubted = false;
        self.asked.clear();
        self.values_in_doubt.clear();
    }

    /// Whether the answer to a request depends on its own pass alone.
    pub(super) fn is_private(&self, position: &Position, operation: &Operation) -> bool {
        let last = self.asked.get(position).and_then(|asked| asked.last.as_ref());
        last.is_some_and(|last| {
            self.names_own_value(operation, last) && self.seen.get(&key(last)).is_some_and(|it| !it.by_others)
        })
    }

    pub(super) fn asked(&self) -> &IndexMap<Position, Asked> {
        &self.asked
    }

    pub(super) fn skip(&mut self, operation: &Operation, position: &Position) {
        let write_succeeded = (!operation.read_only).then_some(false);
        self.asked.insert(
            position.clone(),
            Asked { last: None, rulings: Vec::new(), write_succeeded, outcome: Outcome::Fail },
        );
    }

    pub(super) fn remember_setup(&mut self, values: &Bindings) {
        self.setup.extend(values.clone());
    }

    pub(super) fn exchange(&mut self, operation: &Operation, exchange: &Exchange, environment: &Environment) {
        let now = self.circumstances(operation, exchange);
        self.captured.extend(operation.captures.keys().cloned());
        let mut rulings = truth::rule(operation, exchange, environment, &now);
        let of_captures = self.rule_captures(operation, exchange, rulings.first(), &now);
        rulings.extend(of_captures);
        let is_doubtful = |ruling: &Ruling| matches!(ruling, Ruling::Wrong(_) | Ruling::NeedsControl(_));
        self.has_doubted |= operation.within.is_none() && rulings.iter().any(is_doubtful);
        let earlier = self.asked.get(&exchange.position);
        // Without `within`, an answer that was wrong once stays wrong.
        let wrong_before = earlier
            .filter(|_| operation.within.is_none())
            .filter(|asked| asked.rulings.iter().any(|ruling| matches!(ruling, Ruling::Wrong(_))));
        let last = match wrong_before {
            Some(asked) => {
                rulings = asked.rulings.clone();
                asked.last.clone()
            }
            None => Some(kept(exchange)),
        };
        let outcome = combine(
            earlier.map_or(Outcome::Fail, |asked| asked.outcome),
            outcome(operation, &exchange.reply, &exchange.values, environment),
        );
        let as_expected = rulings.first() == Some(&Ruling::Held);
        if operation.read_only {
            if let (Some(seen), Some(answer)) = (self.seen.get_mut(&key(exchange)), exchange.reply.answer())
                && now.doubtful_writes == 0
                && !matches!(rulings.first(), Some(Ruling::Error(_)))
            {
                self.remembered -= seen.answer.take().map_or(0, |(old, _)| old.body.len());
                if self.remembered + answer.body.len() <= MOST_REMEMBERED {
                    self.remembered += answer.body.len();
                    seen.answer = Some((answer.clone(), self.writes));
                }
            }
        } else {
            self.writes += usize::from(earlier.is_none());
            if outcome == Outcome::Unknown {
                self.values_in_doubt.extend(exchange.values.values().cloned());
            }
        }
        let write_succeeded = (!operation.read_only).then_some(as_expected);
        self.asked.insert(exchange.position.clone(), Asked { last, rulings, write_succeeded, outcome });
    }

    /// An answer that says "done" and lacks the id that such answers have is wrong. One that never had it shows a
    /// mistake in the configuration.
    fn rule_captures(
        &mut self,
        operation: &Operation,
        exchange: &Exchange,
        status: Option<&Ruling>,
        now: &Circumstances,
    ) -> Vec<Ruling> {
        let answer = exchange.reply.answer().filter(|_| status == Some(&Ruling::Held));
        let document = answer.map(Document::new);
        let rule = |(property, selector): (String, &ordeal_core::config::Selector)| {
            let Some(document) = &document else {
                return Ruling::Excused("the status was not the expected one");
            };
            let usual = (property, document.answer.status);
            if document.select(selector).first().is_some_and(|value| !value.is_null()) {
                self.have_worked.insert(usual);
                return Ruling::Held;
            }
            let is_certain = !now.repeated && !now.concurrent && now.doubtful_writes == 0;
            match is_certain && operation.within.is_none() && self.have_worked.contains(&usual) {
                true => Ruling::Wrong(Mismatch {
                    kind: "missing",
                    ..document.no_success(format!("a value at {selector}"))
                }),
                false => Ruling::Excused("the answer did not have the value"),
            }
        };
        operation.capture_properties().into_iter().zip(operation.captures.values()).map(rule).collect()
    }

    fn circumstances(&mut self, operation: &Operation, exchange: &Exchange) -> Circumstances {
        let position = &exchange.position;
        let by = (self.trial, position.pass, position.client);
        let seen =
            self.seen.entry(key(exchange)).or_insert(Seen { first_by: by, by_others: false, answer: None });
        seen.by_others |= seen.first_by != by;
        let seen = seen.clone();
        let writes: Vec<bool> =
            self.earlier(position).filter_map(|(_, asked)| asked.write_succeeded).collect();
        let old_answer = seen.answer.filter(|(_, writes_then)| writes_then + 1 == self.writes);
        Circumstances {
            errors_allowed: self.errors_allowed,
            repeated: !operation.read_only
                && self.asked.get(position).is_some_and(|it| it.outcome == Outcome::Unknown),
            doubtful_writes: writes.iter().filter(|succeeded| !**succeeded).count(),
            acknowledged: writes.contains(&true),
            shared: seen.by_others
                || self.has_one_subject && position.phase == Phase::Main
                || !self.names_own_value(operation, exchange),
            concurrent: self.concurrent && position.phase == Phase::Main,
            old_answer: old_answer.map(|(answer, _)| answer),
            values_in_doubt: self.values_in_doubt.clone(),
        }
    }

    /// Whether the request holds something that only this pass has: a long made-up value, or one
    /// that the server gave it.
    fn names_own_value(&self, operation: &Operation, exchange: &Exchange) -> bool {
        let sent = operation.sent_templates();
        let is_own = |name: &str| {
            let Some(value) = exchange.values.get(name).filter(|value| self.setup.get(name) != Some(value))
            else {
                return false;
            };
            let is_captured = self.captured.contains(name) && !operation.lets.contains_key(name);
            is_captured || value.as_str().is_some_and(|text| text.len() >= SHORTEST_UNIQUE)
        };
        sent.iter().any(|template| template.generates() || template.variables().any(is_own))
    }

    /// The steps that the same client took before this one in the same pass.
    fn earlier<'a>(&'a self, position: &'a Position) -> impl Iterator<Item = (&'a Position, &'a Asked)> {
        let before =
            self.asked.as_slice().split_at(self.asked.get_index_of(position).unwrap_or(self.asked.len())).0;
        // Only the clients of one pass take turns, so the search need not go back further.
        let start =
            before.keys().rposition(|other| (other.phase, other.pass) != (position.phase, position.pass));
        before
            .iter()
            .skip(start.map_or(0, |index| index + 1))
            .filter(|(other, _)| other.client == position.client)
    }

    /// The write to leave out of a control pass, and the last step that needs one.
    pub(super) fn control_wanted(&self) -> Option<(StepId, StepId)> {
        let wants = |(position, asked): &(&Position, &Asked)| {
            position.phase == Phase::Main
                && asked.rulings.iter().any(|it| matches!(it, Ruling::NeedsControl(_)))
        };
        let (position, _) = self.asked.iter().rfind(wants)?;
        let (write, _) = self.earlier(position).find(|(_, asked)| asked.write_succeeded == Some(false))?;
        Some((write.step, position.step))
    }

    /// What the trial's answers say of each check. Only the pass that the faults struck can earn a pass.
    pub(super) fn assess(
        &self,
        (config, environment): (&Config, &Environment),
        trial: &Trial,
        recovery: Option<&Recovery>,
        assessments: &mut Assessments,
    ) {
        let (mut main, mut later, mut erred) =
            (Assessments::default(), Assessments::default(), HashSet::new());
        for (position, asked) in self.asked.iter().filter(|(position, _)| position.phase != Phase::Control) {
            let Some(operation) = config.operation(&position.operation) else { continue };
            let is_main = position.phase != Phase::Recovery;
            for (index, property) in operation.all_properties().into_iter().enumerate() {
                let (Some(exchange), Some(ruling)) = (&asked.last, asked.rulings.get(index)) else {
                    continue;
                };
                let ruling = match (ruling, operation.checks.get(index)) {
                    (Ruling::NeedsControl(mismatch), Some(check)) if is_main => {
                        let control = self.control_of(position);
                        &truth::resolve(operation, check, mismatch, &exchange.values, control, environment)
                    }
                    _ => ruling,
                };
                let broke = |mismatch, suffix: &str| {
                    Assessment::Broken(Box::new(failure(&property, exchange, mismatch, suffix)))
                };
                let assessment = match (ruling, operation.within) {
                    (Ruling::Held, _) => Assessment::Held,
                    (Ruling::Wrong(mismatch), None) => broke(mismatch, ""),
                    (Ruling::Wrong(mismatch), Some(within)) if is_main => {
                        broke(mismatch, &format!(" even after {within:?}"))
                    }
                    (Ruling::Error(mismatch), _)
                        if is_main && operation.read_only && recovery == Some(&Recovery::ExceptForRead) =>
                    {
                        broke(mismatch, " for all of recover_within, although new passes succeed")
                    }
                    (Ruling::Excused(reason @ (truth::TOO_LONG | truth::ROUNDED)), _) => {
                        Assessment::Unreadable((*reason).to_owned())
                    }
                    (Ruling::Excused(reason), _) => Assessment::NotJudged((*reason).to_owned()),
                    _ => Assessment::NotJudged("the app gave no answer to judge".to_owned()),
                };
                erred.extend((is_main && matches!(ruling, Ruling::Error(_))).then(|| property.clone()));
                if is_main { &mut main } else { &mut later }.note(&property, assessment);
            }
        }
        let operations: HashSet<&str> = trial.steps().iter().map(|step| step.operation.as_str()).collect();
        for operation in operations.into_iter().filter_map(|name| config.operation(name)) {
            for property in operation.all_properties() {
                main.note(&property, Assessment::NotJudged("its step was never sent".to_owned()));
            }
        }
        for (property, struck) in main.0 {
            let assessment = match (struck, later.get(&property)) {
                // An error is a true answer under a fault, provided that the step works afterwards.
                (Assessment::NotJudged(_), Some(Assessment::Held)) if erred.contains(&property) => {
                    Assessment::Held
                }
                (Assessment::NotJudged(reason), Some(Assessment::Held)) => Assessment::Inapplicable(reason),
                (struck, _) => struck,
            };
            assessments.note(&property, assessment);
        }
        for (property, assessment) in later.0 {
            let counts = matches!(assessment, Assessment::Broken(_) | Assessment::Unreadable(_));
            if counts || assessments.get(&property).is_none() {
                assessments.note(&property, assessment);
            }
        }
    }

    fn control_of(&self, position: &Position) -> Option<&Exchange> {
        let is_it = |other: &Position| other.phase == Phase::Control && other.step == position.step;
        self.asked.iter().find(|(other, _)| is_it(other))?.1.last.as_ref()
    }
}

/// An answer has been ruled on when it arrives. Only a control's is looked at again.
fn kept(exchange: &Exchange) -> Exchange {
    let mut kept = exchange.clone();
    if let (Reply::Answered(answer), false) = (&mut kept.reply, exchange.position.phase == Phase::Control) {
        answer.body = String::new();
    }
    kept
}

fn key(exchange: &Exchange) -> String {
    format!("{}\n{:?}\n{}", exchange.request.line, exchange.request.headers, exchange.request.body)
}

fn failure(property: &str, exchange: &Exchange, mismatch: &Mismatch, suffix: &str) -> Failure {
    let Exchange { position, values, request, .. } = exchange;
    let keys = values.values().filter_map(Json::as_str).filter(|text| text.len() >= SHORTEST_UNIQUE);
    let mut failure = Failure::new(property, mismatch.kind);
    failure.summary = format!("expected {}, got {}{suffix}", mismatch.expected, mismatch.actual);
    (failure.expected, failure.actual) = (mismatch.expected.clone(), mismatch.actual.clone());
    failure.request = Some(FailedRequest {
        operation: position.operation.clone(),
        line: request.line.clone(),
        phase: position.phase,
        step: position.step,
    });
    failure.keys = keys.map(str::to_owned).collect();
    failure
}

#[cfg(test)]
mod tests {
    use ordeal_trace::Request;

    use super::*;

    #[test]
    fn huge_answers_do_not_pile_up() {
        let config =
            Config::parse("", "operation = [{ name = 'read', request = 'GET http://api/' }]").unwrap();
        let mut steps = Steps::default();
        for pass in 0..20 {
            let position = Position {
                phase: Phase::Recovery,
                pass,
                client: 0,
                step: StepId(1),
                operation: "read".into(),
            };
            let answer = Answer { status: 200, body: "a".repeat(MOST_REMEMBERED / 8), ..Answer::default() };
            let request = Request { line: format!("GET http://api/{pass}"), ..Request::default() };
            let exchange =
                Exchange { position, values: Bindings::new(), request, reply: Reply::Answered(answer) };
            steps.exchange(&config.operations()[0], &exchange, &Environment::default());
        }
        let of_steps = steps.asked.values().filter_map(|asked| asked.last.as_ref()?.reply.answer());
        let of_reads = steps.seen.values().filter_map(|seen| seen.answer.as_ref()).map(|(answer, _)| answer);
        assert_eq!(of_steps.chain(of_reads).map(|answer| answer.body.len()).sum::<usize>(), MOST_REMEMBERED);
    }
}
