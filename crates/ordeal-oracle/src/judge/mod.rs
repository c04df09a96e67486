//! From a trace to verdicts. Nothing here touches the app, so a stored trace is judged the same way.

pub mod answer;
mod assessment;
mod changes;
mod invariants;
mod meaning;
mod serial;
mod steps;
mod success;
mod truth;

use std::collections::HashSet;
use std::sync::Arc;

pub use assessment::{Assessment, Assessments, Judged};
use changes::Changes;
pub use changes::writes_to;
use invariants::Invariants;
pub use invariants::WatchState;
use ordeal_core::evidence::{Evidence, Phase};
use ordeal_core::{Config, Failure, RECOVERS, SERIAL_ORDER, StepId};
use ordeal_trace::{Entry, Event, Lifecycle, Position, Purpose, Recovery};
use serial::SerialOrders;
use steps::Steps;
pub use success::{combine, outcome};
use truth::Ruling;

use crate::values::Environment;
use crate::{Cache, Loaded, Oracle};

/// What judging needs beside the trace.
#[derive(Clone, Debug)]
pub struct Rules {
    /// The configuration.
    pub config: Config,
    /// Its invariants, ready to be judged.
    pub oracle: Oracle,
    /// The values of the variables that it names.
    pub environment: Environment,
}

impl Rules {
    /// Whether a failure is one of a deadline, which a slow machine can cause.
    pub fn is_missed_deadline(&self, failure: &Failure) -> bool {
        match &failure.request {
            Some(request) => {
                let has_deadline =
                    self.config.operation(&request.operation).is_some_and(|it| it.within.is_some());
                has_deadline
                    || failure.actual.contains("timed out")
                    || failure.summary.contains("recover_within")
            }
            None => failure.mismatch != crate::Mismatch::Duplicate.name(),
        }
    }
}

/// Where a step stands after an attempt.
#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    /// It was answered as expected.
    Succeeded,
    /// It got an error or no answer, which a fault may excuse.
    Erred(String),
    /// Its answer was untrue.
    Wrong(String),
    /// Nothing can be concluded from its answer.
    Excused(String),
}

/// Reads a trace entry by entry.
#[derive(Clone, Debug)]
pub struct Judge {
    rules: Arc<Rules>,
    evidence: Evidence,
    steps: Steps,
    invariants: Invariants,
    serial_orders: SerialOrders,
    changes: Changes,
    /// Each scenario, with the invariants that held in a pass of it without faults.
    had_subjects: HashSet<(String, String)>,
    /// In a watch, what had broken before it began.
    broken_before: Vec<Failure>,
    disturbed: bool,
    /// For an app that was not made fresh: the oracle that knows what was untrue before the first pass.
    lenient: Option<Oracle>,
    recovery: Option<Recovery>,
    current: Option<Judged>,
    cache: Cache,
}

impl Judge {
    /// A judge that has seen nothing yet.
    pub fn new(rules: Arc<Rules>) -> Self {
        Self {
            rules,
            evidence: Evidence::default(),
            steps: Steps::default(),
            invariants: Invariants::default(),
            serial_orders: SerialOrders::default(),
            changes: Changes::default(),
            had_subjects: HashSet::new(),
            broken_before: Vec::new(),
            disturbed: false,
            lenient: None,
            recovery: None,
            current: None,
            cache: Cache::default(),
        }
    }

    /// Takes the next event of a copy of the app.
    pub fn take(&mut self, entry: &Entry) {
        let rules = self.rules.clone();
        let Rules { config, oracle, environment } = &*rules;
        if let Some(current) = self.current.as_ref().filter(|_| !config.invariants().is_empty()) {
            self.changes.take(config, current.trial.scenario(), &self.evidence, &entry.event);
        }
        ordeal_trace::accumulate(&mut self.evidence, entry);
        match &entry.event {
            Event::Lifecycle(action) if action.is_fresh() => {
                // Seeded rows stay loaded.
                let cache =
                    if self.lenient.is_none() { std::mem::take(&mut self.cache) } else { Cache::default() };
                *self = Self { cache, ..Self::new(self.rules.clone()) };
            }
            Event::Lifecycle(Lifecycle::Kept) => {
                self.lenient = Some(oracle.clone());
            }
            Event::Read { reading: None, .. } if self.lenient.is_some() => {
                (self.lenient, self.cache) = (Some(oracle.excusing(&self.evidence)), Cache::default());
            }
            Event::TrialBegan { number, purpose, trial } => {
                let previous = self.judged().filter(|_| *purpose == Purpose::Watch);
                self.broken_before = previous.iter().flat_map(Judged::failures).cloned().collect();
                match previous {
                    Some(_) => self.invariants.reopen(),
                    None => self.invariants = Invariants::default(),
                }
                self.steps.begin_trial(*number);
                // A stale pooled connection can fail one request long after its fault.
                self.steps.errors_allowed = self.disturbed
                    || matches!(purpose, Purpose::WarmUp | Purpose::Probe | Purpose::SerialOrder);
                self.steps.concurrent = trial.clients().len() > 1;
                self.steps.has_one_subject = trial.race().is_some();
                self.serial_orders.begin(config, *purpose, trial, &self.evidence);
                self.recovery = None;
                self.current = Some(Judged {
                    number: *number,
                    purpose: *purpose,
                    trial: trial.clone(),
                    faults: Vec::new(),
                    out_of_order: None,
                    assessments: Assessments::default(),
                });
            }
            Event::TrialEnded { .. } if !self.disturbed => {
                let Some(Judged { trial, assessments, .. }) = self.judged() else { return };
                let held = assessments.0.into_iter().filter(|(_, it)| *it == Assessment::Held);
                self.had_subjects.extend(held.map(|(property, _)| (trial.scenario().to_owned(), property)));
            }
            Event::Injecting(_) => (self.disturbed, self.steps.errors_allowed) = (true, true),
            Event::Healed(record) => {
                self.current.iter_mut().for_each(|trial| trial.faults.push(record.clone()))
            }
            Event::Exchanged(exchange) => {
                if let Some(operation) = config.operation(&exchange.position.operation) {
                    self.steps.exchange(operation, exchange, environment);
                }
            }
            Event::Skipped { position, reason } => {
                if let Some(current) = self.current.as_mut().filter(|_| position.phase == Phase::Main)
                    && current.trial.step(position.step).is_some_and(|step| step.after.is_some())
                {
                    current.out_of_order = Some(format!("{} was not sent: {reason}", position.operation));
                }
                if let Some(operation) = config.operation(&position.operation) {
                    self.steps.skip(operation, position);
                }
            }
            Event::Performed(row) if row.phase == Phase::Setup => self.steps.remember_setup(&row.values),
            Event::Performed(row) => self.serial_orders.perform(config, row),
            Event::Recovered(recovery) => self.recovery = Some(recovery.clone()),
            Event::Read { reading: Some(reading), .. } => {
                if !config.invariants().is_empty() {
                    let oracle = self.lenient.as_ref().unwrap_or(oracle);
                    let checked = self.cache.with(oracle, &self.evidence, |it| it.check());
                    self.invariants.read(config, checked, *reading);
                }
                self.serial_orders.read(&self.evidence, *reading, self.invariants.in_doubt());
            }
            _ => {}
        }
    }

    /// What is known of the copy since it was fresh.
    pub fn evidence(&self) -> &Evidence {
        &self.evidence
    }

    /// As [`Oracle::validate`], on the evidence so far.
    ///
    /// # Errors
    ///
    /// A table or an invariant is faulty.
    pub fn validate(&mut self) -> Result<(), ordeal_core::config::ConfigError> {
        let oracle = self.lenient.as_ref().unwrap_or(&self.rules.oracle);
        self.cache.with(oracle, &self.evidence, |loaded: &Loaded<'_>| oracle.validate_loaded(loaded))
    }

    /// Where a step of the current trial stands.
    pub fn standing(&self, position: &Position) -> Standing {
        let rulings = self.steps.asked().get(position).map_or(&[][..], |asked| &asked.rulings);
        let said = |it: &answer::Mismatch| format!("expected {}, got {}", it.expected, it.actual);
        let wrong = rulings.iter().find_map(|ruling| match ruling {
            Ruling::Wrong(mismatch) => Some(Standing::Wrong(said(mismatch))),
            _ => None,
        });
        wrong.unwrap_or_else(|| match rulings.first() {
            Some(Ruling::Held) => Standing::Succeeded,
            Some(Ruling::Error(mismatch)) => Standing::Erred(said(mismatch)),
            Some(Ruling::NeedsControl(mismatch)) => Standing::Excused(said(mismatch)),
            Some(Ruling::Excused(reason)) => Standing::Excused(format!("was not judged: {reason}")),
            Some(Ruling::Wrong(_)) | None => Standing::Excused("was not judged".to_owned()),
        })
    }

    /// Whether every check of a step held, on an answer that no other pass can change.
    pub fn has_lasting_answer(&self, position: &Position) -> bool {
        let held = |asked: &steps::Asked| asked.rulings.iter().all(|ruling| *ruling == Ruling::Held);
        self.steps.asked().get(position).is_some_and(held) && self.is_private(position)
    }

    /// Whether no other pass can change the answer to a step.
    pub fn is_private(&self, position: &Position) -> bool {
        let operation = self.rules.config.operation(&position.operation);
        operation.is_some_and(|operation| self.steps.is_private(position, operation))
    }

    /// Whether a fault has been injected since the app was fresh.
    pub fn is_disturbed(&self) -> bool {
        self.disturbed
    }

    /// Whether the current scenario has yet to be seen to change what some invariant reads.
    pub fn awaits_a_change(&self) -> bool {
        let (config, scenario) =
            (&self.rules.config, self.current.as_ref().map_or("", |it| it.trial.scenario()));
        !config.tables().iter().all(|table| self.changes.include(scenario, &table.name))
            && !config.invariants().iter().all(|invariant| self.can_fail(&invariant.name))
    }

    fn can_fail(&self, invariant: &str) -> bool {
        let scenario = self.current.as_ref().map_or("", |current| current.trial.scenario());
        self.rules.oracle.tables(invariant).iter().any(|table| self.changes.include(scenario, table))
    }

    /// Where each invariant stands.
    pub fn invariant_states(&self) -> impl Iterator<Item = &WatchState> {
        self.invariants.states()
    }

    /// Whether the latest read broke an invariant that has not been judged yet.
    pub fn invariant_in_doubt(&self) -> bool {
        self.invariants.in_doubt()
    }

    /// Whether the tables have yet to show what a race's serial orders would.
    pub fn race_in_doubt(&self) -> bool {
        self.serial_orders.is_pending()
    }

    /// Whether any answer of the current trial has looked wrong. If none has, no check has broken.
    pub fn has_doubted(&self) -> bool {
        self.steps.has_doubted
    }

    /// The write to leave out of a control pass, and the last step that the pass needs.
    pub fn control_wanted(&self) -> Option<(StepId, StepId)> {
        self.steps.control_wanted()
    }

    /// What the current trial has shown so far.
    pub fn judged(&self) -> Option<Judged> {
        let Rules { config, environment, .. } = &*self.rules;
        let mut judged = self.current.clone()?;
        // An app that never recovered breaks other promises as a matter of course, so this comes first.
        let Judged { trial, assessments, .. } = &mut judged;
        assessments.note(RECOVERS, self.recovers(trial.faults().is_empty()));
        let had_subjects =
            |name: &str| self.had_subjects.contains(&(trial.scenario().to_owned(), name.to_owned()));
        self.invariants.assess(config, |name| self.can_fail(name), had_subjects, assessments);
        self.steps.assess((config, environment), trial, self.recovery.as_ref(), assessments);
        let has_broken = assessments.iter().any(|(_, it)| matches!(it, Assessment::Broken(_)));
        if let Some(assessment) = self.serial_orders.assessment().filter(|_| !has_broken) {
            assessments.note(SERIAL_ORDER, assessment);
        }
        for assessment in assessments.0.values_mut() {
            if matches!(assessment, Assessment::Broken(it) if self.broken_before.iter().any(|old| old.is_like(it)))
            {
                *assessment = Assessment::Inapplicable("it had broken before the watch".to_owned());
            }
        }
        Some(judged)
    }

    fn recovers(&self, is_faultless: bool) -> Assessment {
        let app = self.rules.config.app();
        let when = match app.ready_means_working {
            true => "once the app was ready again".to_owned(),
            false => format!("within {:?} of the heal", app.recover_within),
        };
        match &self.recovery {
            Some(Recovery::InTime(_)) => Assessment::Held,
            Some(Recovery::Never(obstacle)) => {
                let mut failure = Failure::new(RECOVERS, "no_successful_pass");
                failure.summary = format!("no pass succeeded {when}: {obstacle}");
                (failure.expected, failure.actual) =
                    (format!("a wholly successful pass {when}"), obstacle.clone());
                Assessment::Broken(Box::new(failure))
            }
            None if is_faultless => Assessment::Inapplicable("no fault was injected".to_owned()),
            Some(Recovery::ExceptForRead) | None => {
                Assessment::NotJudged("another promise broke before the recovery was judged".to_owned())
            }
        }
    }
}
