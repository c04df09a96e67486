//! From the trial that broke a promise to the finding that a person reads.

use std::sync::Arc;

use ordeal_core::evidence::Evidence;
use ordeal_core::{Config, Failure, Fault, Finding, Plan, Point, Replay, Trial, TrialSummary};
use ordeal_trace::{Entry, Event, Purpose, Redactor};

use super::sequence::sequence;
use super::{crossing, diagram};
use crate::judge::Judged;

/// A shorter value may be in two passes by chance.
const SHORTEST_KEY: usize = 8;

/// A failure, with all that was known when it was seen.
#[derive(Clone, Debug)]
pub struct Witness {
    /// What broke.
    pub failure: Failure,
    /// The trial in which it did.
    pub judged: Judged,
    /// Since the app was fresh.
    pub entries: Arc<[Entry]>,
}

impl Witness {
    /// Keeps a failure with the events that led to it.
    pub fn new(entries: Arc<[Entry]>, judged: &Judged, failure: &Failure) -> Self {
        Self { failure: failure.clone(), judged: judged.clone(), entries }
    }

    /// All that broke in its trial.
    pub fn failures(&self) -> Vec<Failure> {
        self.judged.failures().cloned().collect()
    }

    /// The earlier trial that made the failure's subject, if it had a fault, and how long ago that was healed.
    /// Its damage came late, and the failing trial only saw it.
    pub fn origin(&self) -> Option<(&Trial, std::time::Duration)> {
        let is_subject = |value: &serde_json::Value| {
            let text = ordeal_core::template::text_of(value);
            let is_it = |key: &String| key.rsplit('=').next() == Some(&text);
            text.len() >= SHORTEST_KEY && self.failure.keys.iter().any(is_it)
        };
        let (mut current, mut origin, mut healed) = (None, None, None);
        for Entry { at, event } in self.entries.iter() {
            match event {
                Event::TrialBegan { number, trial, .. } => current = Some((*number, trial)),
                Event::Performed(row) if origin.is_none() && row.values.values().any(is_subject) => {
                    origin = current
                }
                Event::Healed(_) if origin.is_none() || origin == current => healed = Some(*at),
                _ => {}
            }
        }
        let (_, trial) =
            origin.filter(|(number, it)| *number != self.judged.number && !it.faults().is_empty())?;
        Some((trial, self.entries.last()?.at.since(healed?)))
    }

    /// The same without secrets. This comes before anything is shortened, so that no start of a secret is left.
    #[must_use]
    pub fn masked(mut self, redactor: &Redactor) -> Self {
        Arc::make_mut(&mut self.entries).iter_mut().for_each(|entry| redactor.event(&mut entry.event));
        redactor.failure(&mut self.failure);
        self
    }

    /// "5 s later ", if the damage came only in a watch.
    fn delay(&self) -> String {
        let healed = self.entries.iter().rfind(|entry| matches!(entry.event, Event::Healed(_)));
        let since = self.entries.iter().filter(|entry| healed.is_some_and(|healed| entry.at > healed.at));
        let change = |entry: &&Entry| match &entry.event {
            Event::Read { tables, .. } => tables.iter().flatten().any(|change| !change.rows.is_empty()),
            _ => false,
        };
        let seen = since.filter(|_| self.judged.purpose == Purpose::Watch).rfind(change);
        let seconds = healed.zip(seen).map_or(0, |(healed, seen)| seen.at.since(healed.at).as_secs());
        if seconds > 1 { format!("{seconds} s later ") } else { String::new() }
    }

    /// The finding that it makes, with the plan that replays it.
    pub fn finding(&self, config: &Config, plan: Plan, replay: Replay) -> Finding {
        let (failure, mut evidence) = (self.failure.clone(), Evidence::default());
        self.entries.iter().for_each(|entry| ordeal_trace::accumulate(&mut evidence, entry));
        // A watch is told together with the trial before it.
        let begins = |(index, entry): (usize, &Entry)| match &entry.event {
            Event::TrialBegan { number, purpose, .. } if *purpose != Purpose::Watch => Some((index, *number)),
            _ => None,
        };
        let (start, number) = self.entries.iter().enumerate().rev().find_map(begins).unwrap_or_default();
        let story = crate::story(config, &evidence, &failure.keys, number);
        let Point { operation, fault, description } = point(plan.trials(), &failure);
        let Failure { property, summary, .. } = &failure;
        let headline = match fault == Fault::NONE {
            true => format!(
                "{operation}: {property} broke without any fault, so this is no recovery defect: {summary}"
            ),
            false => format!("{operation}: {description}; {}{property} broke: {summary}", self.delay()),
        };
        let others = self.judged.failures().filter(|other| other.property != failure.property);
        let fired = self.entries.iter().filter_map(|entry| match &entry.event {
            Event::Healed(record) => Some(record.firing.clone()),
            _ => None,
        });
        let last_trial = &self.entries[start..];
        let faults = plan.faults().count();
        let mut fired: Vec<_> = fired.collect();
        let also_broke = others.map(|other| other.property.clone()).collect();
        let mut finding = Finding::new(failure, operation, fault, plan, replay);
        (finding.headline, finding.also_broke, finding.story) = (headline, also_broke, story);
        finding.fired = fired.split_off(fired.len().saturating_sub(faults));
        finding.sequence = sequence(last_trial, Some(&finding.failure));
        finding.clients = crossing::side_by_side(last_trial).unwrap_or_default();
        finding.messages = diagram::messages(last_trial, &finding.failure);
        finding.accepted = config.accepts(&finding.signature()).map(str::to_owned);
        finding
    }
}

/// Where a failure of these trials is placed: at their first fault, or else at its own request.
pub fn point(trials: &[Trial], failure: &Failure) -> Point {
    let mut faults =
        trials.iter().flat_map(|trial| trial.faults().iter().map(move |fault| (trial, fault))).peekable();
    let Some(&(trial, first)) = faults.peek() else {
        let first_step = trials.last().and_then(|trial| trial.steps().first()).map(|step| &step.operation);
        let operation = failure.request.as_ref().map(|request| &request.operation).or(first_step);
        let description = Fault::NONE.to_string();
        return Point { operation: operation.cloned().unwrap_or_default(), fault: Fault::NONE, description };
    };
    let mut clauses: Vec<(String, usize)> = Vec::new();
    for clause in faults.map(|(trial, fault)| trial.describe(fault)) {
        match clauses.last_mut().filter(|(last, _)| *last == clause) {
            Some((_, count)) => *count += 1,
            None => clauses.push((clause, 1)),
        }
    }
    let said = |(clause, count): (String, usize)| {
        if count > 1 { format!("{clause} ({count} times)") } else { clause }
    };
    let description = clauses.into_iter().map(said).collect::<Vec<_>>().join(", then ");
    Point { operation: trial.anchor(first).to_owned(), fault: first.fault.clone(), description }
}

/// A trial in short, from its stored entries.
pub fn summary(entries: &[Entry], judged: &Judged) -> TrialSummary {
    let Point { operation, description, .. } =
        point(std::slice::from_ref(&judged.trial), &Failure::default());
    let mut summary = TrialSummary::default();
    (summary.number, summary.description) = (judged.number, format!("{operation}: {description}"));
    if judged.purpose == Purpose::Watch {
        summary.description = "the watch for late damage".to_owned();
    }
    summary.sequence = sequence(entries, judged.failures().next());
    summary
}
