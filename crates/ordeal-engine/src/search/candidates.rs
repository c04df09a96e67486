//! Every single fault worth trying in a scenario.

use std::sync::Arc;

use indexmap::IndexMap;
use ordeal_core::fault_spec::Aim;
use ordeal_core::{
    Config, Direction, Effect, Fault, FaultKind, Link, Placement, PlannedFault, Step, StepId, Target, Trial,
    service_of,
};

use super::races::SecondClient;
use super::{Seen, Survey};

/// A point of the sweep.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Candidate {
    /// Its scenario, without the fault.
    pub(crate) base: Arc<Trial>,
    pub(crate) planned: PlannedFault,
    pub(crate) seed: u64,
    pub(crate) tier: Tier,
    /// The recordings show that its fault can fire, so no run passes without it.
    pub(crate) is_owed: bool,
    /// The call that it is aimed at.
    pub(crate) call: Option<Seen>,
    /// Why it cannot be tried on that call.
    pub(crate) obstacle: Option<String>,
    pub(super) form: Form,
}

/// What a candidate has beside its scenario and its fault.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Form {
    Single,
    Race(Arc<SecondClient>),
    /// An earlier fault, without which its call is not made.
    After(Box<PlannedFault>),
    /// So many trials in a row.
    Repeated(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tier {
    First,
    /// Handshakes, reads, and statements inside a transaction.
    Later,
}

impl Candidate {
    pub(super) fn new(base: &Arc<Trial>, planned: PlannedFault) -> Self {
        let is_owed = planned.fault.kind.spec().always_applies;
        Self {
            base: base.clone(),
            planned,
            seed: base.seed(),
            tier: Tier::First,
            is_owed,
            call: None,
            obstacle: None,
            form: Form::Single,
        }
    }

    pub(crate) fn trial(&self) -> Trial {
        let (trial, planned) = (Trial::clone(&self.base).with_seed(self.seed), self.planned.clone());
        match &self.form {
            Form::Single | Form::Repeated(_) => trial.with_faults([planned]),
            Form::Race(second) => second.join(trial, planned.step).with_faults([planned]),
            Form::After(first) => trial.with_faults([PlannedFault::clone(first), planned]),
        }
    }

    pub(super) fn times(&self) -> u32 {
        if let Form::Repeated(times) = self.form { times } else { 1 }
    }

    /// The one of its faults that may kill a service.
    pub(super) fn gravest_fault(&self) -> &Fault {
        if let Form::After(first) = &self.form { &first.fault } else { self.fault() }
    }

    /// What follows its fault in its name.
    pub(super) fn qualifier(&self) -> String {
        match &self.form {
            Form::Single => String::new(),
            Form::Race(second) => format!(" against {second}"),
            Form::After(first) => format!(" after {}", first.fault.point()),
            Form::Repeated(times) => format!(" {times} times"),
        }
    }

    pub(crate) fn fault(&self) -> &Fault {
        &self.planned.fault
    }

    pub(crate) fn operation(&self) -> &str {
        self.base.anchor(&self.planned)
    }
}

fn kinds_aimed_at(aim: Aim) -> impl Iterator<Item = &'static FaultKind> {
    FaultKind::BUILT_IN.iter().filter(move |kind| kind.spec().aim == aim)
}

/// The candidates of every kind, wanted or not. `offers` are tried at every step.
pub(crate) fn candidates(
    config: &Config,
    survey: &Survey,
    instances: &[String],
    offers: &[Fault],
) -> Vec<Candidate> {
    let operation = |step: &Step| config.operation(&step.operation);
    let is_write = |step: &Step| operation(step).is_some_and(|it| !it.read_only);
    let (base, mut all) = (&Arc::new(survey.base.clone()), Vec::new());
    let is_patient = base.steps().iter().any(|step| operation(step).is_some_and(|it| it.within.is_some()));
    for step in base.steps().iter().filter(|step| operation(step).is_some_and(|it| it.faultable)) {
        let calls: Vec<&Seen> = survey.calls.iter().filter(|seen| seen.step == step.id).collect();
        all.extend(calls.iter().flat_map(|seen| at_call(config, base, seen)).map(|it| for_leaks(it, &calls)));

        let mut add = |fault: Fault, placement: Placement, lingers: bool| {
            all.push(Candidate::new(
                base,
                PlannedFault { lingers, ..PlannedFault::new(fault, step.id, placement) },
            ));
        };
        let lost = (is_write(step) && step.retry > 0).then_some(&FaultKind::LoseReply);
        for kind in
            lost.into_iter().chain(kinds_aimed_at(Aim::Client).filter(|_| step.retry > 0 || !is_write(step)))
        {
            add(Fault::new(kind.clone(), Target::Client), Placement::Before, false);
        }
        for offer in offers {
            // Where calls are not seen, only a later `within` says that work goes on after the reply.
            let lingers =
                calls.iter().any(|it| it.lingers) || survey.calls.is_empty() && is_write(step) && is_patient;
            add(offer.clone(), Placement::Before, lingers);
        }
        for instance in instances {
            let is_its = |seen: &&Seen| {
                seen.target.ends().any(|ends| [ends.0, ends.1].contains(&service_of(instance)))
            };
            let lingers = calls.iter().any(|seen| seen.lingers && is_its(seen));
            let on_storage = kinds_aimed_at(Aim::Storage).filter(|_| is_write(step));
            for kind in kinds_aimed_at(Aim::Service).chain(on_storage) {
                for placement in kind.spec().placements {
                    add(Fault::on_service(kind.clone(), instance), *placement, lingers);
                }
            }
            if is_write(step) && base.steps().last() == Some(step) {
                add(Fault::on_service(FaultKind::Kill, instance), Placement::After, false);
            }
        }
        let mut links: IndexMap<(&str, &str), (bool, bool)> = IndexMap::new();
        for (seen, ends) in calls.iter().flat_map(|seen| seen.target.ends().map(move |ends| (seen, ends))) {
            let is_sure =
                seen.steady && seen.target.or_between.is_empty() && seen.delay < config.faults().hold / 2;
            let link = links.entry(ends).or_default();
            *link = (link.0 || seen.lingers, link.1 || is_sure);
        }
        for (ends, (lingers, is_sure)) in links {
            all.extend(
                at_link(base, step.id, ends, lingers)
                    .map(|it| Candidate { is_owed: it.is_owed && is_sure, ..it }),
            );
        }
    }
    all
}

pub(super) fn at_call(config: &Config, base: &Arc<Trial>, seen: &Seen) -> Vec<Candidate> {
    let step = base.step(seen.step).and_then(|step| config.operation(&step.operation));
    let is_outgoing = seen.has_request && !seen.target.with_data;
    let applies = |kind: &&FaultKind| match kind.spec().aim {
        Aim::Reply => true,
        Aim::Storage => seen.matters(),
        Aim::Message => !seen.target.with_data,
        Aim::Request | Aim::ParsedRequest => is_outgoing,
        Aim::AwaitedRequest => is_outgoing && !seen.lingers && step.is_some_and(|it| it.action.is_http()),
        _ => false,
    };
    // In HTTP nothing but custom keeps a GET from writing. In a step that only reads, a lost reply would show that.
    let may_write = seen.effect == Effect::Read && seen.protocol.starts_with("http");
    let candidate = |kind: &FaultKind| {
        let fault = Fault::new(kind.clone(), Target::Call(seen.target.clone()));
        let placement = if seen.is_late { Placement::After } else { Placement::Before };
        let mut planned =
            PlannedFault { lingers: seen.lingers, ..PlannedFault::new(fault, seen.step, placement) };
        // Work that comes this late may wait for a sweeper, whose phase differs each time.
        let is_late = 2 * seen.delay > config.faults().hold;
        planned.wait_ms = is_late.then(|| crate::milliseconds(config.faults().watch.max(2 * seen.delay)));
        let mut candidate = Candidate::new(base, planned);
        let is_first = seen.matters()
            || may_write && (*kind == FaultKind::LoseReply || step.is_some_and(|it| !it.read_only));
        candidate.tier = if is_first { Tier::First } else { Tier::Later };
        candidate.is_owed &= is_first && seen.is_owed();
        let unreal = "no client or network repeats this call without the app's own code in between";
        let unreal = (*kind == FaultKind::Duplicate && !seen.can_duplicate).then(|| unreal.to_owned());
        candidate.obstacle = seen.opaque.clone().filter(|_| kind.spec().aim == Aim::ParsedRequest).or(unreal);
        Candidate { call: Some(seen.clone()), ..candidate }
    };
    FaultKind::BUILT_IN.iter().filter(applies).map(candidate).collect()
}

/// A read changes nothing, but its error may leak a connection, or leave its answer on one for the next client. So on
/// a link where a step has no write, its first read takes the faults that are repeated.
fn for_leaks(candidate: Candidate, of_its_step: &[&Seen]) -> Candidate {
    if candidate.tier == Tier::First
        || !matches!(candidate.fault().kind, FaultKind::LoseReply | FaultKind::GiveUp)
    {
        return candidate;
    }
    let link = candidate.fault().target.services();
    let on_link =
        || of_its_step.iter().filter(|seen| [&seen.target.caller, &seen.target.callee][..] == link[..]);
    let is_plain = |seen: &&&Seen| seen.effect == Effect::Read && seen.steady && !seen.is_among_background;
    let is_it = !on_link().any(|seen| seen.matters())
        && on_link()
            .find(is_plain)
            .is_some_and(|first| !first.lingers && candidate.call.as_ref() == Some(first));
    if is_it { Candidate { tier: Tier::First, is_owed: true, ..candidate } } else { candidate }
}

pub(super) fn at_link(
    base: &Arc<Trial>,
    step: StepId,
    ends: (&str, &str),
    lingers: bool,
) -> impl Iterator<Item = Candidate> {
    let both_ways = kinds_aimed_at(Aim::Link)
        .flat_map(|kind| kind.spec().placements.iter().map(move |it| (kind, *it, Direction::Both)));
    let faults = both_ways.chain([(&FaultKind::Partition, Placement::Before, Direction::Replies)]);
    faults.map(move |(kind, placement, direction)| {
        let fault = Fault::new(kind.clone(), Target::Link(Link::new(ends.0, ends.1, direction)));
        Candidate::new(base, PlannedFault { lingers, ..PlannedFault::new(fault, step, placement) })
    })
}
