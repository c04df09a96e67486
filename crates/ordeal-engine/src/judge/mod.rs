//! From a trace to verdicts. Nothing here touches the app, so a stored trace is judged the same way.

pub(crate) mod answer;
mod invariants;
mod steps;
mod truth;

use std::sync::Arc;

use indexmap::IndexMap;
use invariants::Invariants;
pub(crate) use invariants::{NO_SUBJECTS, WatchState};
use ordeal_core::{Config, Evidence, Failure, FaultRecord, Firing, Phase, RECOVERS, StepId, Trial};
use ordeal_oracle::Oracle;
use ordeal_trace::{Entry, Event, Lifecycle, Position, Purpose, Recovery};
pub(crate) use steps::Asked;
use steps::Steps;
pub(crate) use truth::Ruling;

use crate::values::Environment;

/// What judging needs beside the trace.
#[derive(Clone, Debug)]
pub(crate) struct Rules {
    pub(crate) config: Config,
    pub(crate) oracle: Oracle,
    pub(crate) environment: Environment,
}

/// What one trial says of one property.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Assessment {
    NotJudged(String),
    /// Its evidence could not be read, which makes the whole run inconclusive.
    Unreadable(String),
    Held,
    Broken(Box<Failure>),
}

/// Assessments by property, with the one that best names a defect first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Assessments(IndexMap<String, Assessment>);

impl Assessments {
    /// A check can run several times in a trial. Broken outranks held, and held outranks the rest.
    fn note(&mut self, property: &str, new: Assessment) {
        let replaces = match self.0.get(property) {
            None => true,
            Some(Assessment::Broken(_)) => false,
            Some(_) => matches!(new, Assessment::Held | Assessment::Broken(_)),
        };
        if replaces {
            self.0.insert(property.to_owned(), new);
        }
    }

    pub(crate) fn get(&self, property: &str) -> Option<&Assessment> {
        self.0.get(property)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&String, &Assessment)> {
        self.0.iter()
    }
}

impl FromIterator<(String, Assessment)> for Assessments {
    fn from_iter<T: IntoIterator<Item = (String, Assessment)>>(assessments: T) -> Self {
        Self(assessments.into_iter().collect())
    }
}

/// What came of one trial.
#[derive(Clone, Debug)]
pub(crate) struct Judged {
    pub(crate) number: u32,
    pub(crate) purpose: Purpose,
    pub(crate) trial: Trial,
    pub(crate) faults: Vec<FaultRecord>,
    pub(crate) assessments: Assessments,
}

impl Judged {
    pub(crate) fn failures(&self) -> impl Iterator<Item = &Failure> {
        self.assessments.0.values().filter_map(|assessment| match assessment {
            Assessment::Broken(failure) => Some(&**failure),
            _ => None,
        })
    }

    pub(crate) fn failed(&self) -> bool {
        self.failures().next().is_some()
    }

    /// Why some fault did not take effect, if one did not.
    pub(crate) fn missed(&self) -> Option<&str> {
        let missed = self.faults.iter().map(|record| &record.firing).find(|firing| !firing.took_effect());
        let unrecorded = (self.faults.len() < self.trial.faults.len()).then_some("it was never healed");
        missed.map(Firing::detail).or(unrecorded)
    }

    /// Why some fault did less than its name promises, if one did.
    pub(crate) fn shortfall(&self) -> Option<String> {
        let partly = self.faults.iter().find(|record| matches!(record.firing, Firing::Partly(_)));
        let missed = self.missed().map(|reason| format!("the fault did not fire: {reason}"));
        missed.or_else(|| Some(format!("the fault fired only partly: {}", partly?.firing.detail())))
    }

    /// Why some evidence could not be read, if some could not.
    pub(crate) fn unreadable(&self) -> Option<String> {
        self.assessments.iter().find_map(|(property, assessment)| match assessment {
            Assessment::Unreadable(reason) => Some(format!("{property} could not be judged: {reason}")),
            _ => None,
        })
    }
}

/// Reads a trace entry by entry.
#[derive(Clone, Debug)]
pub(crate) struct Judge {
    rules: Arc<Rules>,
    evidence: Evidence,
    steps: Steps,
    invariants: Invariants,
    disturbed: bool,
    /// For an app that was not made fresh: the oracle that knows what was untrue before the first pass.
    lenient: Option<Oracle>,
    recovery: Option<Recovery>,
    current: Option<Judged>,
}

impl Judge {
    pub(crate) fn new(rules: Arc<Rules>) -> Self {
        Self {
            rules,
            evidence: Evidence::default(),
            steps: Steps::default(),
            invariants: Invariants::default(),
            disturbed: false,
            lenient: None,
            recovery: None,
            current: None,
        }
    }

    pub(crate) fn take(&mut self, entry: &Entry) {
        ordeal_trace::accumulate(&mut self.evidence, entry);
        let Rules { config, oracle, environment } = &*self.rules;
        match &entry.event {
            Event::Lifecycle(action) if action.is_fresh() => *self = Self::new(self.rules.clone()),
            Event::Lifecycle(Lifecycle::Kept) => {
                self.lenient = Some(oracle.clone());
            }
            Event::Read { reading: None, .. } if self.lenient.is_some() => {
                self.lenient = Some(oracle.excusing(&self.evidence));
            }
            Event::TrialBegan { number, purpose, trial } => {
                self.steps.begin_trial(*number);
                // A stale pooled connection can fail one request long after its fault.
                self.steps.errors_allowed = self.disturbed || *purpose == Purpose::WarmUp;
                self.steps.concurrent = trial.clients().len() > 1;
                (self.invariants, self.recovery) = Default::default();
                self.current = Some(Judged {
                    number: *number,
                    purpose: *purpose,
                    trial: trial.clone(),
                    faults: Vec::new(),
                    assessments: Assessments::default(),
                });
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
            Event::Skipped { position, .. } => {
                if let Some(operation) = config.operation(&position.operation) {
                    self.steps.skip(operation, position);
                }
            }
            Event::Performed(row) if row.phase == Phase::Setup => self.steps.remember_setup(&row.values),
            Event::Recovered(recovery) => self.recovery = Some(recovery.clone()),
            Event::Read { reading: Some(reading), .. } if !config.invariants.is_empty() => {
                self.invariants.read(
                    config,
                    self.lenient.as_ref().unwrap_or(oracle).check(&self.evidence),
                    *reading,
                );
            }
            _ => {}
        }
    }

    pub(crate) fn evidence(&self) -> &Evidence {
        &self.evidence
    }

    /// The steps of the current trial.
    pub(crate) fn asked(&self) -> &IndexMap<Position, Asked> {
        self.steps.asked()
    }

    pub(crate) fn invariant_states(&self) -> impl Iterator<Item = &WatchState> {
        self.invariants.states()
    }

    /// Whether the latest read broke an invariant that has not been judged yet.
    pub(crate) fn invariant_in_doubt(&self) -> bool {
        self.invariants.in_doubt()
    }

    /// Whether any answer of the current trial has looked wrong. If none has, no check has broken.
    pub(crate) fn has_doubted(&self) -> bool {
        self.steps.has_doubted
    }

    /// The write to leave out of a control pass, and the last step that the pass needs.
    pub(crate) fn control_wanted(&self) -> Option<(StepId, StepId)> {
        self.steps.control_wanted()
    }

    /// What the current trial has shown so far.
    pub(crate) fn judged(&self) -> Option<Judged> {
        let Rules { config, environment, .. } = &*self.rules;
        let mut judged = self.current.clone()?;
        // An app that never recovered breaks other promises as a matter of course, so this comes first.
        judged.assessments.note(RECOVERS, self.recovers());
        self.invariants.assess(config, &mut judged.assessments);
        self.steps.assess(config, environment, self.recovery.as_ref(), &mut judged.assessments);
        Some(judged)
    }

    fn recovers(&self) -> Assessment {
        let app = &self.rules.config.app;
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
            Some(Recovery::ExceptForRead) | None => {
                Assessment::NotJudged("another promise broke before the recovery was judged".to_owned())
            }
        }
    }
}
