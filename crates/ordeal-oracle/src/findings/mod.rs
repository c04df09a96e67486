//! Keeps one finding for each defect, however many points expose it.

mod crossing;
mod diagram;
mod sequence;
mod witness;

use indexmap::IndexSet;
use ordeal_core::{Config, Failure, Finding, RunResult, Signature, Trial};
pub use witness::{Witness, point, summary};

/// The findings of one run, live or stored.
#[derive(Debug, Default)]
pub struct Findings {
    known: Vec<Known>,
    /// Each with the reason that it is no finding.
    unconfirmed: Vec<(Finding, String)>,
}

#[derive(Debug)]
struct Known {
    finding: Finding,
    /// The failures that were seen together with its own, and are taken for the same defect.
    failures: Vec<Failure>,
}

/// Whether two failures are taken for one defect. Whether a `must` came out false or NULL depends on the data.
pub fn is_akin(first: &Failure, second: &Failure) -> bool {
    let is_untrue = |failure: &Failure| ["false", "null"].contains(&failure.mismatch.as_str());
    first.is_like(second) || first.property == second.property && is_untrue(first) && is_untrue(second)
}

/// The reason for which the configuration tolerates a failure of these trials, if it does.
pub fn acceptance<'a>(config: &'a Config, trials: &[Trial], failure: &Failure) -> Option<&'a str> {
    if config.accepted().is_empty() {
        return None;
    }
    let place = point(trials, failure);
    config.accepts(&Signature::new(failure, &place.operation, &place.fault))
}

impl Findings {
    /// How many there are.
    pub fn count(&self) -> usize {
        self.known.len()
    }

    /// Whether one of them is not accepted.
    pub fn fail_the_run(&self) -> bool {
        self.unaccepted().next().is_some()
    }

    /// How many of them are not accepted.
    pub fn count_unaccepted(&self) -> usize {
        self.unaccepted().count()
    }

    /// Whether one of them, confirmed or not, has this trace.
    pub fn has_trace(&self, path: &str) -> bool {
        let mut all = self.known.iter().map(|it| &it.finding).chain(self.unconfirmed.iter().map(|it| &it.0));
        all.any(|finding| finding.trace.as_deref() == Some(path))
    }

    /// Whether a failure has been seen that is not accepted, confirmed or not.
    pub fn cost_the_pass(&self) -> bool {
        self.fail_the_run() || self.unconfirmed.iter().any(|(finding, _)| finding.accepted.is_none())
    }

    fn unaccepted(&self) -> impl Iterator<Item = &Known> {
        self.known.iter().filter(|known| known.finding.accepted.is_none())
    }

    /// Whether a finding that is not accepted accounts for a failure.
    pub fn explain(&self, failure: &Failure) -> bool {
        self.unaccepted().flat_map(|known| &known.failures).any(|own| is_akin(own, failure))
    }

    /// Files a failure of a trial under the finding that it is another point of, if there is one. An acceptance
    /// covers no more than it names, so accepted points and others never share a finding.
    pub fn add_point(&mut self, config: &Config, trial: &Trial, failure: &Failure) -> bool {
        let trials = std::slice::from_ref(trial);
        let is_accepted = acceptance(config, trials, failure).is_some();
        let covers = |known: &&mut Known| match known.finding.accepted {
            Some(_) => is_accepted && is_akin(&known.finding.failure, failure),
            None => !is_accepted && known.failures.iter().any(|own| is_akin(own, failure)),
        };
        let Some(Known { finding, .. }) = self.known.iter_mut().find(covers) else { return false };
        let place = point(trials, failure);
        if point(finding.plan.trials(), failure) != place && !finding.other_points.contains(&place) {
            finding.other_points.push(place);
        }
        true
    }

    /// Adds a finding with all the failures of its trial, and says whether it is new.
    pub fn add(&mut self, finding: Finding, failures: Vec<Failure>) -> bool {
        let is_new = self.known.iter().all(|known| known.finding.id != finding.id);
        self.known.extend(is_new.then_some(Known { finding, failures }));
        is_new
    }

    /// Adds a failure that is no finding. `reason` follows the name of its property.
    pub fn add_unconfirmed(&mut self, finding: Finding, reason: &str) {
        let reason = format!("{} {reason}", finding.failure.property);
        self.unconfirmed.push((finding, reason));
    }

    /// How many failures like this one could not be confirmed.
    pub fn unconfirmed_like(&self, failure: &Failure) -> usize {
        self.unconfirmed.iter().filter(|(finding, _)| is_akin(&finding.failure, failure)).count()
    }

    /// Puts them into a result. A failure that is neither confirmed, explained nor accepted costs the pass.
    pub fn report(self, result: &mut RunResult) {
        let lone: Vec<_> = self.unconfirmed.iter().filter(|(it, _)| !self.explain(&it.failure)).collect();
        let doubts: IndexSet<&String> =
            lone.iter().filter(|(it, _)| it.accepted.is_none()).map(|(_, reason)| reason).collect();
        result.reasons.extend(doubts.into_iter().cloned());
        result.unconfirmed.extend(lone.into_iter().map(|(finding, _)| finding.clone()));
        result.findings.extend(self.known.into_iter().map(|known| known.finding));
    }
}
