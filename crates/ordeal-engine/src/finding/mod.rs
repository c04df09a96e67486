//! From the trial that broke a promise to the finding that a person reads.

mod diagram;
mod sequence;

use ordeal_core::{
    Config, Evidence, Failure, Fault, Finding, Plan, PlanSize, Point, Replay, Trial, TrialSummary,
};
use ordeal_trace::{Entry, Event, Redactor};
use sequence::sequence;

use crate::error::Fallible;
use crate::judge::Judged;
use crate::session::Session;

/// A failure, with all that was known when it was seen.
#[derive(Clone)]
pub(crate) struct Witness {
    pub(crate) failure: Failure,
    judged: Judged,
    /// Since the app was fresh.
    entries: Vec<Entry>,
}

impl Witness {
    /// For a failure of the session's latest trial.
    pub(crate) async fn take(session: &Session<'_>, judged: &Judged, failure: &Failure) -> Fallible<Self> {
        session.await_spans().await?;
        Ok(Self::new(&session.journal().entries, judged, failure))
    }

    pub(crate) fn new(entries: &[Entry], judged: &Judged, failure: &Failure) -> Self {
        Self { failure: failure.clone(), judged: judged.clone(), entries: entries.to_vec() }
    }

    pub(crate) fn trial(&self) -> u32 {
        self.judged.number
    }

    pub(crate) fn failures(&self) -> Vec<Failure> {
        self.judged.failures().cloned().collect()
    }

    /// The finding, with its secrets masked, and its trace written if the engine keeps traces.
    pub(crate) fn into_finding(
        mut self,
        session: &Session<'_>,
        mut plan: Plan,
        replay: Replay,
        shrunk_from: Option<PlanSize>,
    ) -> Fallible<Finding> {
        let journal = session.journal();
        self.mask(&journal.redactor(), &mut plan);
        let mut finding = self.finding(session.config(), plan, replay);
        finding.shrunk_from = shrunk_from;
        if let Some(folder) = &session.engine.traces {
            let path = folder.join(format!("{}.trace", finding.id));
            let event = Event::Sought { plan: finding.plan.clone(), signature: finding.signature() };
            let sought = Entry { at: self.entries.first().map_or(journal.now(), |entry| entry.at), event };
            let is_written = journal.write_trace(&path, [&sought].into_iter().chain(&self.entries));
            finding.trace = is_written.then(|| path.display().to_string());
        }
        Ok(finding)
    }

    /// This comes before anything is shortened, so that no start of a secret is left.
    fn mask(&mut self, redactor: &Redactor, plan: &mut Plan) {
        self.entries.iter_mut().for_each(|entry| redactor.event(&mut entry.event));
        redactor.failure(&mut self.failure);
        redactor.trials(&mut plan.trials);
    }

    pub(crate) fn finding(&self, config: &Config, plan: Plan, replay: Replay) -> Finding {
        let (failure, mut evidence) = (self.failure.clone(), Evidence::default());
        self.entries.iter().for_each(|entry| ordeal_trace::accumulate(&mut evidence, entry));
        let story = ordeal_oracle::story(config, &evidence, &failure.keys, self.judged.number);
        let Point { operation, fault, description } = point(&plan.trials, &failure);
        let Failure { property, summary, .. } = &failure;
        let headline = match fault == Fault::NONE {
            true => format!(
                "{operation}: {property} broke without any fault, so this is no recovery defect: {summary}"
            ),
            false => format!("{operation}: {description}; {property} broke: {summary}"),
        };
        let others = self.judged.failures().filter(|other| other.property != failure.property);
        let fired = self.entries.iter().filter_map(|entry| match &entry.event {
            Event::Healed(record) => Some(record.firing.clone()),
            _ => None,
        });
        let start = self.entries.iter().rposition(|entry| matches!(entry.event, Event::TrialBegan { .. }));
        let last_trial = &self.entries[start.unwrap_or_default()..];
        let faults = plan.faults().count();
        let mut fired: Vec<_> = fired.collect();
        let also_broke = others.map(|other| other.property.clone()).collect();
        let mut finding = Finding::new(failure, operation, fault, plan, replay);
        (finding.headline, finding.also_broke, finding.story) = (headline, also_broke, story);
        finding.fired = fired.split_off(fired.len().saturating_sub(faults));
        finding.sequence = sequence(last_trial, Some(&finding.failure));
        finding.messages = diagram::messages(last_trial, &finding.failure);
        finding.accepted = config.accepts(&finding.signature()).map(str::to_owned);
        finding
    }
}

/// Where a failure of these trials is placed: at their first fault, or else at its own request.
pub(crate) fn point(trials: &[Trial], failure: &Failure) -> Point {
    let mut faults =
        trials.iter().flat_map(|trial| trial.faults.iter().map(move |fault| (trial, fault))).peekable();
    let Some(&(trial, first)) = faults.peek() else {
        let first_step = trials.last().and_then(|trial| trial.steps.first()).map(|step| &step.operation);
        let operation = failure.request.as_ref().map(|request| &request.operation).or(first_step);
        let description = Fault::NONE.to_string();
        return Point { operation: operation.cloned().unwrap_or_default(), fault: Fault::NONE, description };
    };
    let mut clauses: Vec<(String, usize)> = Vec::new();
    for clause in faults.map(|(_, fault)| fault.describe()) {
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
pub(crate) fn summary(entries: &[Entry], judged: &Judged) -> TrialSummary {
    let Point { operation, description, .. } =
        point(std::slice::from_ref(&judged.trial), &Failure::default());
    let mut summary = TrialSummary::default();
    (summary.number, summary.description) = (judged.number, format!("{operation}: {description}"));
    summary.sequence = sequence(entries, judged.failures().next());
    summary
}
