//! A stored trace, judged again without the app.

mod masked;

use std::sync::Arc;

use masked::Masking;
use ordeal_core::config::ConfigError;
use ordeal_core::{Config, Evidence, Plan, Replay, RunResult, Signature, Trial};
use ordeal_oracle::Oracle;
use ordeal_trace::{Entry, Event, Lifecycle, Purpose, Trace};

use crate::coverage::Coverage;
use crate::finding::Witness;
use crate::judge::{Judge, Rules};
use crate::strength::{self, Control};
use crate::sweep;

/// A trace and the configuration to read it with.
#[derive(Debug)]
pub struct Stored {
    trace: Trace,
    rules: Arc<Rules>,
}

impl Stored {
    /// Reads a trace with `config`, or else with the configuration that it was made with.
    ///
    /// # Errors
    ///
    /// The configuration is faulty.
    pub fn new(trace: Trace, config: Option<Config>) -> Result<Self, ConfigError> {
        let header = trace.header().cloned().unwrap_or_default();
        let config = config.map_or_else(|| Config::parse("the trace's ordeal.toml", &header.config), Ok)?;
        let rules = Rules { oracle: Oracle::new(&config)?, config, environment: header.environment };
        Ok(Self { trace, rules: Arc::new(rules) })
    }

    /// The configuration.
    pub fn config(&self) -> &Config {
        &self.rules.config
    }

    /// The evidence at the end of a trial, or `None` if there is no such trial. By default that is the
    /// first trial that broke a promise, or else the last.
    #[doc(hidden)]
    pub fn evidence(&self, trial: Option<u32>) -> Option<Evidence> {
        let mut evidence = Evidence::default();
        self.up_to_end_of(trial)?.iter().for_each(|entry| ordeal_trace::accumulate(&mut evidence, entry));
        Some(evidence)
    }

    /// What a replay runs and looks for: a finding's own plan, or else all that led up to a trial,
    /// chosen as for [`Stored::evidence`].
    pub fn plan(&self, trial: Option<u32>) -> Option<(Plan, Option<Signature>)> {
        let sought = self.trace.entries.iter().find_map(|entry| match &entry.event {
            Event::Sought { plan, signature } => Some((plan.clone(), Some(signature.clone()))),
            _ => None,
        });
        if let Some(sought) = sought.filter(|_| trial.is_none()) {
            return Some(sought);
        }
        let (mut trials, mut failure) = (Vec::<(Purpose, Trial)>::new(), None);
        for entry in self.up_to_end_of(trial)? {
            match &entry.event {
                Event::Lifecycle(action) if action.is_fresh() => trials.clear(),
                Event::TrialBegan { purpose, trial, .. } => {
                    // Every replay warms the app up by itself.
                    trials.pop_if(|(purpose, _)| *purpose == Purpose::WarmUp);
                    trials.push((*purpose, trial.clone()));
                    failure = None;
                }
                Event::TrialEnded { failures, .. } => failure = failures.first(),
                _ => {}
            }
        }
        let plan = Plan { trials: trials.into_iter().map(|(_, trial)| trial).collect(), ..Plan::default() };
        let signature = failure.map(|failure| {
            let place = crate::finding::point(plan.trials.last().map_or(&[], std::slice::from_ref), failure);
            Signature::new(failure, &place.operation, &place.fault)
        });
        (!plan.trials.is_empty()).then_some((plan, signature))
    }

    fn up_to_end_of(&self, trial: Option<u32>) -> Option<&[Entry]> {
        let entries = &self.trace.entries[..];
        let (mut current, mut chosen) = (None, None);
        for (index, entry) in entries.iter().enumerate() {
            let next_begins = match &entry.event {
                Event::Lifecycle(action) => action.is_fresh(),
                Event::TrialBegan { .. } => true,
                _ => false,
            };
            if next_begins && chosen.is_some() {
                return Some(&entries[..index]);
            }
            match &entry.event {
                Event::TrialBegan { number, purpose, .. } => {
                    current = Some((index, *purpose));
                    chosen = (trial == Some(*number)).then_some(());
                }
                Event::TrialEnded { failures, .. } if trial.is_none() && !failures.is_empty() => {
                    chosen = current.filter(|(_, purpose)| *purpose != Purpose::Mutant).map(drop);
                }
                _ => {}
            }
        }
        if chosen.is_some() {
            return Some(entries);
        }
        let is_real = |entry: &Entry| {
            matches!(entry.event, Event::TrialBegan { purpose: Purpose::Test | Purpose::Record, .. })
        };
        let last = entries.iter().rposition(is_real).filter(|_| trial.is_none());
        match last.map(|index| &entries[index].event) {
            Some(Event::TrialBegan { number, .. }) => self.up_to_end_of(Some(*number)),
            _ => trial.is_none().then_some(entries),
        }
    }

    fn rules_of_the_run(&self) -> Option<Rules> {
        let header = self.trace.header()?;
        let config = Config::parse("", &header.config).ok()?;
        Some(Rules { oracle: Oracle::new(&config).ok()?, config, environment: header.environment.clone() })
    }

    /// Judges every trial. Its findings are not replayed, so each counts no attempts.
    ///
    /// # Errors
    ///
    /// An invariant names a column that the stored tables lack.
    pub fn judge(&self) -> Result<RunResult, ConfigError> {
        let config = self.config();
        let (mut result, mut coverage) = (RunResult::default(), Coverage::default());
        let mut judge = Judge::new(self.rules.clone());
        let masking = Masking::of(&self.trace, &self.rules, self.rules_of_the_run().as_ref());
        let is_decided = masking.decides_invariants(config);
        // An acceptance by id covers every point at which that promise breaks in that way.
        let mut named = Vec::new();
        let (mut fresh_at, mut control, mut under_faults) = (0, None, Evidence::default());
        for (index, entry) in self.trace.entries.iter().enumerate() {
            match &entry.event {
                Event::Lifecycle(action) if action.is_fresh() => {
                    fresh_at = index;
                    if judge.evidence().faults.len() > under_faults.faults.len() {
                        under_faults = judge.evidence().clone();
                    }
                }
                Event::Trouble(trouble) => result.reasons.push(trouble.clone()),
                _ => {}
            }
            judge.take(entry);
            let Event::TrialEnded { failures, held } = &entry.event else { continue };
            let Some(mut judged) = judge.judged().filter(|it| it.purpose != Purpose::Mutant) else {
                continue;
            };
            masking.correct(config, &mut judged, failures, held.as_deref().unwrap_or_default());
            if judged.purpose == Purpose::Record && judge.evidence().faults.is_empty() {
                if !is_decided {
                    self.rules.oracle.validate(judge.evidence())?;
                }
                result.graph = sweep::graph(&judge.evidence().calls);
                control = Some(&self.trace.entries[fresh_at..=index]);
            }
            coverage.add(config, &judged);
            let too_short = (judge.invariant_in_doubt() && !is_decided).then(|| {
                "an invariant was untrue when a trial ended, before its `within` had passed; run explore again".to_owned()
            });
            let doubt = judged.unreadable().or(too_short.filter(|_| !judged.failed()));
            result.reasons.extend(doubt.filter(|doubt| !result.reasons.contains(doubt)));
            for failure in judged.failures() {
                let place = crate::finding::point(std::slice::from_ref(&judged.trial), failure);
                let id = Signature::new(failure, &place.operation, &place.fault).id();
                let by_id = config.accepted.iter().find(|accepted| accepted.finding.as_ref() == Some(&id));
                named.extend(by_id.map(|accepted| (failure.clone(), &accepted.reason)));
                if result
                    .findings
                    .iter()
                    .all(|known| !known.failure.is_like(failure) || known.accepted.is_some())
                {
                    let witness = Witness::new(&self.trace.entries[fresh_at..=index], &judged, failure);
                    let finding = witness.finding(config, judged.trial.clone().into(), Replay::default());
                    result
                        .findings
                        .extend(Some(finding).filter(|new| result.findings.iter().all(|it| it.id != new.id)));
                }
            }
        }
        for finding in result.findings.iter_mut().filter(|finding| finding.accepted.is_none()) {
            let like = named.iter().find(|(failure, _)| failure.is_like(&finding.failure));
            finding.accepted = like.map(|(_, reason)| (*reason).clone());
        }
        result.coverage = coverage.cells().cloned().collect();
        let is_kept = self.trace.entries.iter().any(|entry| entry.event == Event::Lifecycle(Lifecycle::Kept));
        result.reasons.extend(self.trace.shortfall());
        result.conclude();
        if result.verdict != ordeal_core::Verdict::Fail {
            result.reasons.extend(Coverage::gaps(config, &result.coverage));
            result.conclude();
        }
        if let Some(entries) = control.filter(|_| result.verdict == ordeal_core::Verdict::Pass && !is_kept) {
            let is_richer = judge.evidence().faults.len() > under_faults.faults.len();
            let under_faults = if is_richer { judge.evidence() } else { &under_faults };
            let control = Control::new(self.rules.clone(), entries);
            result.strength = Some(strength::measure_offline(&control, under_faults, &coverage));
        }
        Ok(result)
    }
}
