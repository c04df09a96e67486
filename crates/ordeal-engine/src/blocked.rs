//! The calls that the seal blocked, and what they mean for the verdict.

use std::collections::BTreeMap;
use std::time::Duration;

use ordeal_core::config::{Destination, OutsideConfig};
use ordeal_core::{BlockedDestination, Fault, RunResult, Verdict};
use ordeal_faults::BlockedCalls;

const MOST_DESTINATIONS: usize = 1000;
const MOST_NAMED: usize = 10;

/// Every destination that was blocked in a run.
#[derive(Default)]
pub(crate) struct BlockedLog {
    destinations: BTreeMap<Destination, Attempts>,
    /// The latest pass without any fault did all its steps.
    pub(crate) app_works: bool,
}

/// What is known of the calls to one destination.
#[derive(Default)]
pub(crate) struct Attempts {
    by_service: BTreeMap<String, u64>,
    /// One came before the first step, so the app makes it by itself.
    pub(crate) before_steps: bool,
    /// Of those that came after the first step, the soonest since the app was ready.
    pub(crate) after_steps: Option<Duration>,
    /// The same, of those that neither the start nor a restart explains.
    pub(crate) while_running: Option<Duration>,
    /// One came while no fault had been injected.
    without_fault: bool,
    /// One came in a trial that broke a promise.
    pub(crate) in_failure: bool,
    /// Steps make the app call it.
    pub(crate) by_steps: bool,
}

/// When a call came. The default is during the start.
#[derive(Clone, Copy, Default)]
pub(crate) struct Moment {
    /// How long the app had been ready, if a step had begun.
    pub(crate) after_steps: Option<Duration>,
    /// Its service had only just started, or started again.
    pub(crate) is_starting: bool,
    pub(crate) is_disturbed: bool,
}

impl Attempts {
    pub(crate) fn count(&self) -> u64 {
        self.by_service.values().sum()
    }
}

impl BlockedLog {
    pub(crate) fn add(&mut self, calls: BlockedCalls, when: Moment) {
        let attempts = Attempts {
            by_service: [(calls.service, calls.count.into())].into(),
            before_steps: when.after_steps.is_none(),
            after_steps: when.after_steps,
            while_running: when.after_steps.filter(|_| !when.is_starting),
            without_fault: !when.is_disturbed,
            ..Attempts::default()
        };
        self.merge(Destination { host: calls.host, port: calls.port }, attempts);
    }

    /// Adds what another copy saw.
    pub(crate) fn absorb(&mut self, other: Self) {
        other.destinations.into_iter().for_each(|(destination, attempts)| self.merge(destination, attempts));
    }

    fn merge(&mut self, destination: Destination, new: Attempts) {
        if self.destinations.len() >= MOST_DESTINATIONS && !self.destinations.contains_key(&destination) {
            // What cannot be told apart counts as the work of a step.
            let all = Destination { host: "*".to_owned(), port: None };
            let rest = self.destinations.entry(all).or_default();
            rest.by_service.extend(new.by_service);
            rest.by_steps = true;
            return;
        }
        let known = self.destinations.entry(destination).or_default();
        new.by_service
            .into_iter()
            .for_each(|(service, count)| *known.by_service.entry(service).or_default() += count);
        known.before_steps |= new.before_steps;
        known.after_steps = known.after_steps.into_iter().chain(new.after_steps).min();
        known.while_running = known.while_running.into_iter().chain(new.while_running).min();
        known.without_fault |= new.without_fault;
        known.in_failure |= new.in_failure;
    }

    /// A look-up is left out where the call that followed it is known.
    pub(crate) fn all(&self) -> impl Iterator<Item = (&Destination, &Attempts)> {
        let next = self.destinations.keys().skip(1).map(Some).chain([None]);
        let entries = self.destinations.iter().zip(next);
        entries
            .filter(|((it, _), next)| it.port.is_some() || next.is_none_or(|next| next.host != it.host))
            .map(|(entry, _)| entry)
    }

    pub(crate) fn counts(&self) -> BTreeMap<Destination, u64> {
        self.all().map(|(destination, attempts)| (destination.clone(), attempts.count())).collect()
    }

    pub(crate) fn of(&mut self, destination: &Destination) -> &mut Attempts {
        self.destinations.entry(destination.clone()).or_default()
    }

    /// Whether a blocked call could be why the app does not work.
    pub(crate) fn could_explain_failure(&self, outside: &OutsideConfig) -> bool {
        self.all().any(|(destination, attempts)| could_be_needed(outside, destination, attempts))
    }

    /// Lists the destinations in a result, and takes back what they leave unproved. `in_trouble` says that the
    /// run ended early.
    pub(crate) fn conclude(&self, outside: &OutsideConfig, in_trouble: bool, result: &mut RunResult) {
        let is_broken = in_trouble && !self.app_works;
        let (mut costly, mut explains_failure) = (Vec::new(), false);
        for (destination, attempts) in self.all() {
            let ignored = is_ignored(outside, destination);
            let costs_verdict = if is_broken {
                could_be_needed(outside, destination, attempts)
            } else {
                attempts.by_steps && !ignored
            };
            for (service, count) in &attempts.by_service {
                let mut entry = BlockedDestination::default();
                (entry.service, entry.destination, entry.count) =
                    (service.clone(), destination.to_string(), *count);
                (entry.ignored, entry.costs_verdict) = (ignored, costs_verdict);
                entry.allow = outside.allowing([destination.to_string()]);
                result.blocked.push(entry);
            }
            costly.extend(costs_verdict.then_some((destination, attempts)));
            explains_failure |= costs_verdict && attempts.in_failure && !attempts.without_fault;
        }
        if costly.is_empty() {
            return;
        }
        result.reasons.insert(0, reason(outside, &costly, is_broken));
        // A finding stands only if its control, which held, had the same calls blocked.
        let is_doubtful = |fault: &Fault| is_broken || explains_failure || *fault == Fault::NONE;
        result
            .unconfirmed
            .extend(result.findings.extract_if(.., |it| it.accepted.is_none() && is_doubtful(&it.fault)));
        let has_finding = result.findings.iter().any(|finding| finding.accepted.is_none());
        for verification in &mut result.regressions {
            if verification.verdict == Verdict::Pass || verification.verdict == Verdict::Fail && !has_finding
            {
                verification.verdict = Verdict::Inconclusive;
                verification.detail =
                    format!("{}, but with calls to the outside blocked", verification.detail);
            }
        }
    }
}

pub(crate) fn is_ignored(outside: &OutsideConfig, destination: &Destination) -> bool {
    outside.ignore.iter().any(|ignored| ignored.covers(destination))
}

/// `ignore` cannot make a step work that needs its call.
fn could_be_needed(outside: &OutsideConfig, destination: &Destination, attempts: &Attempts) -> bool {
    !is_ignored(outside, destination) || !attempts.before_steps
}

fn reason(outside: &OutsideConfig, costly: &[(&Destination, &Attempts)], is_broken: bool) -> String {
    let named = &costly[..costly.len().min(MOST_NAMED)];
    let call = |(destination, attempts): &(&Destination, &Attempts)| {
        format!("{} -> {destination}", attempts.by_service.keys().cloned().collect::<Vec<_>>().join(" and "))
    };
    let mut calls: Vec<String> = named.iter().map(call).collect();
    calls.extend((costly.len() > named.len()).then(|| format!("and {} more", costly.len() - named.len())));
    let destinations = || named.iter().map(|(destination, _)| destination.to_string());
    let what = match is_broken {
        true => "the app did not work, and Ordeal had blocked its calls to the outside",
        false => "a step called the outside, which Ordeal blocked, so that part went untested",
    };
    // Ignoring cannot mend a step that fails for want of its call.
    let ignore = match named
        .iter()
        .all(|(to, attempts)| is_ignored(outside, to) || is_broken && !attempts.before_steps)
    {
        true => String::new(),
        false => format!(
            "\nor, if the app and its promises do not depend on them:\n  {}",
            outside.ignoring(destinations())
        ),
    };
    format!(
        "{what}: {}\nIf they may really be made, many times over, put this under [outside]:\n  {}{ignore}",
        calls.join(", "),
        outside.allowing(destinations())
    )
}
