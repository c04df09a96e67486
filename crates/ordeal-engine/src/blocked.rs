//! The calls that the seal blocked, and what they mean for the verdict.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ordeal_core::config::{Destination, OutsideConfig};
use ordeal_core::fault_spec::Victim;
use ordeal_core::{BlockedDestination, Fault, RunResult, Trial, Verdict};
use ordeal_faults::{BlockedCalls, Service};
use tokio::time::Instant;

const MOST_DESTINATIONS: usize = 1000;
const MOST_NAMED: usize = 10;
/// A call that belongs to a start can come this long after the app says that it is ready.
pub(crate) const END_OF_START: Duration = Duration::from_secs(1);

pub(crate) type Counts = BTreeMap<Destination, u64>;

/// What has happened to a copy since it was fresh, as far as that explains a blocked call.
#[derive(Default)]
pub(crate) struct Timeline {
    ready: Option<Instant>,
    has_steps: bool,
    /// The services that a fault may have started again, and when its trial ended, if it has.
    restarted: BTreeMap<String, Option<Instant>>,
    /// A call came at some time since the look before the one that shows it.
    last_look: Option<Instant>,
    /// Since they were last taken.
    counts: Counts,
}

impl Timeline {
    pub(crate) fn note_ready(&mut self) {
        self.ready.get_or_insert_with(Instant::now);
    }

    pub(crate) fn begin_steps(&mut self) {
        self.note_ready();
        self.has_steps = true;
    }

    pub(crate) fn begin_trial(&mut self, trial: &Trial, services: &[Service]) {
        for fault in trial.faults().iter().map(|planned| &planned.fault) {
            let victims = match fault.kind.spec().victim {
                Victim::Unknown => services.iter().map(|service| service.name.as_str()).collect(),
                _ => fault.victims(),
            };
            self.restarted.extend(victims.into_iter().map(|service| (service.to_owned(), None)));
        }
    }

    /// Gives the calls since the last trial.
    pub(crate) fn end_trial(&mut self) -> Counts {
        self.restarted.values_mut().for_each(|ended| *ended = ended.or(Some(Instant::now())));
        self.take_counts()
    }

    pub(crate) fn take_counts(&mut self) -> Counts {
        std::mem::take(&mut self.counts)
    }

    /// Adds what one look at the copy showed to the run's log.
    pub(crate) fn add(
        &mut self,
        blocked: Vec<BlockedCalls>,
        services: &[Service],
        is_disturbed: bool,
        log: &mut BlockedLog,
    ) {
        let earliest = self.last_look.replace(Instant::now());
        let is_recent =
            |start: &Option<Instant>| start.zip(earliest).is_none_or(|(start, at)| at < start + END_OF_START);
        for calls in blocked {
            // The runtime may not know whose call it was.
            let is_known = services.iter().any(|service| service.name == calls.service);
            let mut restarts =
                self.restarted.iter().filter(|(service, _)| !is_known || **service == calls.service);
            let when = When {
                after_steps: self.ready.filter(|_| self.has_steps).map(|at| at.elapsed()),
                is_starting: is_recent(&self.ready) || restarts.any(|(_, ended)| is_recent(ended)),
                is_disturbed,
            };
            if self.counts.len() < MOST_DESTINATIONS {
                let destination = Destination { host: calls.host.clone(), port: calls.port };
                *self.counts.entry(destination).or_default() += u64::from(calls.count);
            }
            log.add(calls, when);
        }
    }
}

/// Every destination that was blocked in a run.
#[derive(Default)]
pub(crate) struct BlockedLog {
    destinations: BTreeMap<Destination, Attempts>,
    /// The latest pass without any fault did all its steps.
    pub(crate) app_works: bool,
    /// The hosts that have had a call answered, although their look-up was counted: those that got mail.
    pub(crate) reached: BTreeSet<String>,
}

/// What is known of the calls to one destination.
#[derive(Default)]
pub(crate) struct Attempts {
    by_service: BTreeMap<String, u64>,
    /// What a stand-in for the host said of the calls that it turned away.
    advice: BTreeSet<String>,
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
pub(crate) struct When {
    /// How long the app had been ready, if a step had begun.
    pub(crate) after_steps: Option<Duration>,
    /// Its service had only just started, or started again.
    pub(crate) is_starting: bool,
    pub(crate) is_disturbed: bool,
}

impl BlockedLog {
    pub(crate) fn add(&mut self, calls: BlockedCalls, when: When) {
        let attempts = Attempts {
            by_service: [(calls.service, calls.count.into())].into(),
            advice: calls.advice.into_iter().collect(),
            before_steps: when.after_steps.is_none(),
            after_steps: when.after_steps,
            while_running: when.after_steps.filter(|_| !when.is_starting),
            without_fault: !when.is_disturbed,
            ..Attempts::default()
        };
        self.merge(Destination { host: calls.host, port: calls.port }, attempts);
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
        known.advice.extend(new.advice.into_iter().take(MOST_NAMED.saturating_sub(known.advice.len())));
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
            .filter(|((it, _), next)| {
                it.port.is_some()
                    || next.is_none_or(|next| next.host != it.host) && !self.reached.contains(&it.host)
            })
            .map(|(entry, _)| entry)
    }

    pub(crate) fn of(&mut self, destination: &Destination) -> &mut Attempts {
        self.destinations.entry(destination.clone()).or_default()
    }

    /// Whether a blocked call could be why the app does not work.
    pub(crate) fn could_explain_failure(&self, outside: &OutsideConfig) -> bool {
        self.all().any(|(destination, attempts)| could_be_needed(outside, destination, attempts))
    }

    pub(crate) fn destinations(&self) -> Vec<String> {
        self.all().map(|(destination, _)| destination.to_string()).collect()
    }

    pub(crate) fn has(&self, destination: &str) -> bool {
        self.all().any(|(own, _)| own.to_string() == destination)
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
                if attempts.advice.is_empty() {
                    entry.allow = outside.allowing([destination.to_string()]);
                }
                result.blocked.push(entry);
            }
            let advice = attempts.advice.iter().filter(|_| !costs_verdict && !ignored);
            result
                .notes
                .extend(advice.map(|advice| format!("a call to {destination} was turned away. {advice}")));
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
    let mut text = format!("{what}: {}", calls.join(", "));
    text.extend(named.iter().flat_map(|(_, attempts)| &attempts.advice).map(|advice| format!("\n{advice}")));
    let unknown: Vec<&Destination> =
        named.iter().filter(|(_, it)| it.advice.is_empty()).map(|(to, _)| *to).collect();
    if unknown.is_empty() {
        return text;
    }
    let is_web = |to: &&&Destination| {
        matches!(to.port, Some(80 | 443 | 8080 | 8443))
            && to.host.contains(char::is_alphabetic)
            && !to.host.contains(':')
    };
    if let Some(web) = unknown.iter().find(is_web) {
        text += &format!(
            "\nA stub can stand in for the host, and the next run names each request that it lacks:\n  \
             [[stub]]\n  host = \"{}\"\n  request = \"GET /\"",
            web.host
        );
    }
    let allow = outside.allowing(unknown.iter().map(ToString::to_string));
    format!(
        "{text}\nIf they may really be made, many times over, put this under [outside]:\n  {allow}{ignore}"
    )
}
