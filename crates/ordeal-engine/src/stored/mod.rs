//! A stored trace, judged again without the app.

mod masked;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use masked::Masking;
use ordeal_core::config::ConfigError;
use ordeal_core::evidence::Evidence;
use ordeal_core::{Config, Owed, OwedKind, OwedState, Plan, Replay, RunResult, Signature, Trial, Verdict};
use ordeal_oracle::Oracle;
use ordeal_oracle::coverage::{Coverage, owed_trial};
use ordeal_oracle::findings::{Findings, Witness, point};
use ordeal_oracle::judge::{Judge, Judged, Rules};
use ordeal_oracle::strength::{self, Control};
use ordeal_trace::{Entry, Event, Lifecycle, Purpose, Trace};

use crate::search;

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
        let config = config.map_or_else(|| config_of(&header.config), Ok)?;
        let rules = Rules { oracle: Oracle::new(&config)?, config, environment: header.environment };
        Ok(Self { trace, rules: Arc::new(rules) })
    }

    /// The configuration.
    pub fn config(&self) -> &Config {
        &self.rules.config
    }

    /// The evidence at the end of a trial, or `None` if there is no such trial. By default that is the
    /// first trial that broke a promise, or else the last.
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
        let (mut trials, mut failure, mut watch) = (Vec::<(Purpose, Trial)>::new(), None, Duration::ZERO);
        for entry in self.up_to_end_of(trial)? {
            match &entry.event {
                Event::Lifecycle(action) if action.is_fresh() => trials.clear(),
                Event::TrialBegan { purpose: Purpose::Watch, .. } => {
                    watch = self.config().faults().watch;
                }
                Event::TrialBegan { purpose, trial, .. } => {
                    watch = Duration::ZERO;
                    // Every replay warms the app up and runs serial orders by itself.
                    trials.pop_if(|(purpose, _)| {
                        matches!(purpose, Purpose::WarmUp | Purpose::Probe | Purpose::SerialOrder)
                    });
                    trials.push((*purpose, trial.clone()));
                    failure = None;
                }
                Event::TrialEnded { failures, .. } => failure = failures.first(),
                _ => {}
            }
        }
        let plan = Plan::from_iter(trials.into_iter().map(|(_, trial)| trial)).with_watch(watch);
        let signature = failure.map(|failure| {
            let place = point(plan.trials().last().map_or(&[], std::slice::from_ref), failure);
            Signature::new(failure, &place.operation, &place.fault)
        });
        (!plan.trials().is_empty()).then_some((plan, signature))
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
                    chosen = current.filter(|(_, purpose)| purpose.tests_the_app()).map(drop);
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
        let config = config_of(&header.config).ok()?;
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
        let (mut findings, mut trials, mut planned) = (Findings::default(), Trials::default(), Vec::new());
        let mut last_tested = None;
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
                Event::Owed { work, sample } => (planned, result.sample) = (work.clone(), *sample),
                _ => {}
            }
            judge.take(entry);
            let Event::TrialEnded { failures, held } = &entry.event else { continue };
            let Some(mut judged) = judge.judged().filter(|it| it.purpose.tests_the_app()) else {
                continue;
            };
            masking.correct(config, &mut judged, failures, held.as_deref().unwrap_or_default());
            if judged.purpose == Purpose::Record && judge.evidence().faults.is_empty() {
                if !is_decided {
                    self.rules.oracle.validate(judge.evidence())?;
                }
                result.graph = search::graph(judge.evidence());
                control = Some(&self.trace.entries[fresh_at..=index]);
            }
            coverage.add(config, &judged, None);
            trials.add(&judged);
            let too_short = (judge.invariant_in_doubt() && !is_decided).then(|| {
                "an invariant was untrue when a trial ended, before its deadline had passed; run explore again".to_owned()
            });
            let doubt = judged.unreadable().or(too_short).filter(|_| !judged.failed());
            result.reasons.extend(doubt.filter(|doubt| !result.reasons.contains(doubt)));
            if judged.purpose != Purpose::Watch {
                last_tested = Some(judged.trial.clone());
            }
            for failure in judged.failures() {
                let witness = || Witness::new(self.trace.entries[fresh_at..=index].into(), &judged, failure);
                let origin =
                    (judged.purpose == Purpose::Watch).then(|| Some(witness().origin()?.0.clone())).flatten();
                let Some(trial) = origin.or_else(|| last_tested.clone()) else { continue };
                if !findings.add_point(config, &trial, failure) {
                    findings.add(
                        witness().finding(config, trial.into(), Replay::default()),
                        vec![failure.clone()],
                    );
                }
            }
        }
        findings.report(&mut result);
        result.coverage = coverage.cells().cloned().collect();
        result.owed = [trials.compared_with(planned), coverage.owed_invariants(config)].concat();
        let is_kept = self.trace.entries.iter().any(|entry| entry.event == Event::Lifecycle(Lifecycle::Kept));
        result.reasons.extend(self.trace.shortfall());
        result.conclude();
        if let Some(entries) = control.filter(|_| result.verdict == Verdict::Pass && !is_kept) {
            let is_richer = judge.evidence().faults.len() > under_faults.faults.len();
            let under_faults = if is_richer { judge.evidence() } else { &under_faults };
            let control = Control::new(self.rules.clone(), entries);
            result.strength =
                Some(strength::measure_offline(&control, under_faults, (&coverage, &result.owed)));
        }
        Ok(result)
    }
}

/// The trials with one fault that a trace holds, each as the best of its runs.
#[derive(Default)]
struct Trials(HashMap<ordeal_core::OwedKey, Owed>);

impl Trials {
    fn add(&mut self, judged: &Judged) {
        if !judged.trial.faults().is_empty() && judged.missed().is_none() {
            let new = owed_trial(&judged.trial).done_unless(judged.gap());
            let known = self.0.entry(new.key()).or_insert_with(|| new.clone());
            *known = if new.state > known.state { new } else { known.clone() };
        }
    }

    /// What the run owed, with each trial judged anew. A trace that does not say so owes the faults that it fired.
    fn compared_with(mut self, planned: Vec<Owed>) -> Vec<Owed> {
        if planned.is_empty() {
            let mut all: Vec<Owed> = self.0.into_values().collect();
            all.sort_by(|a, b| {
                (&a.point, &a.operation, a.placement).cmp(&(&b.point, &b.operation, b.placement))
            });
            return all;
        }
        let judged_anew =
            |owed: Owed| self.0.remove(&owed.key()).filter(|_| owed.state == OwedState::Done).unwrap_or(owed);
        planned.into_iter().filter(|owed| owed.kind != OwedKind::Invariant).map(judged_anew).collect()
    }
}

/// The configuration in a trace. It may have an invariant that is refused since, such as one that cannot fail.
fn config_of(text: &str) -> Result<Config, ConfigError> {
    let config = Config::parse("the trace's ordeal.toml", text)?;
    let is_valid = |config: &Config| Oracle::new(config).is_ok();
    Ok(if is_valid(&config) { config } else { config.with_valid_invariants(is_valid) })
}
