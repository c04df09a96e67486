//! Work that belongs to no step, or that no trial can strike. None of it is dropped without a word.

use std::collections::HashSet;
use std::sync::Arc;

use ordeal_core::{
    CallTarget, Direction, Fault, FaultKind, Owed, OwedKind, OwedState, Placement, PlannedFault, Target,
    service_of,
};
use ordeal_oracle::coverage::unless_excluded;

use super::candidates::at_link;
use super::{Candidate, Scope};

/// Links and writes that belong to no step. Each link is tried once, and each write is named as not tried.
pub(super) fn of_the_background(scope: &Scope<'_>) -> Vec<Candidate> {
    let Scope { config, surveys, graph, instances, .. } = scope;
    let Some(base) = &surveys.first().map(|survey| Arc::new(survey.base.clone())) else { return Vec::new() };
    let faultable = base
        .steps()
        .iter()
        .filter_map(|step| Some((step.id, config.operation(&step.operation).filter(|it| it.faultable)?)));
    let Some((step, _)) = faultable.min_by_key(|(_, operation)| operation.read_only) else {
        return Vec::new();
    };
    let targets = || surveys.iter().flat_map(|survey| &survey.calls).map(|seen| &seen.target);
    let runs = |service: &str| instances.iter().any(|instance| service_of(instance) == service);
    let links = graph.iter().map(|edge| (edge.caller.as_str(), edge.callee.as_str()));
    let idle = links.filter(|ends| runs(ends.0) && !targets().any(|it| it.ends().any(|it| it == *ends)));
    let is_the_least = |it: &Candidate| {
        let is_both_ways =
            matches!(&it.fault().target, Target::Link(link) if link.direction == Direction::Both);
        is_both_ways && it.planned.placement == Placement::Before && it.fault().kind != FaultKind::Latency
    };
    let on_links = idle.flat_map(|ends| at_link(base, step, ends, true)).filter(is_the_least);

    let writes = scope
        .background
        .writes
        .iter()
        .filter(|write| !targets().any(|it| it.call == write.call && it.variant == write.variant));
    let named = writes.map(|write: &CallTarget| {
        let fault = Fault::new(FaultKind::LoseReply, Target::Call(write.clone()));
        let obstacle = Some(
            "it is background: the app makes this call by itself, and no step was seen to add to it"
                .to_owned(),
        );
        Candidate { obstacle, ..Candidate::new(base, PlannedFault::new(fault, step, Placement::Before)) }
    });
    on_links.chain(named).map(|candidate| Candidate { is_owed: false, ..candidate }).collect()
}

/// Work of the app that no trial can strike.
pub(super) fn unreachable_work(scope: &Scope<'_>) -> Vec<Owed> {
    let (config, mut all) = (scope.config, Vec::<Owed>::new());
    let mut add = |point: &str, operation: Option<&str>, reason: &str| {
        let mut owed = Owed::new(OwedKind::Unreachable, point).with(OwedState::Undone, reason);
        owed.operation = operation.map(str::to_owned);
        all.extend(all.iter().all(|known| known.point != point).then(|| unless_excluded(config, owed)));
    };
    // Whoever has left out the faults on calls has not asked for any write to be struck.
    let on_calls =
        [FaultKind::LoseReply, FaultKind::LoseRequest, FaultKind::CrashCaller, FaultKind::CrashCallee];
    let wants_calls = on_calls.iter().any(|kind| config.faults().wants(kind));
    for survey in scope.surveys.iter().filter(|_| wants_calls) {
        for (name, (step, reason)) in &survey.unreachable {
            let operation = survey.base.step(*step).and_then(|step| config.operation(&step.operation));
            operation.filter(|it| it.faultable).inspect(|operation| add(name, Some(&operation.name), reason));
        }
    }
    let services: HashSet<&str> =
        scope.instances.iter().map(|it| service_of(it)).filter(|it| !config.faults().spares(it)).collect();
    if let Some(reason) = scope.cannot_see_calls.as_ref().filter(|_| wants_calls && services.len() > 1) {
        add("calls between services", None, reason);
    }
    // With `steps`, a walk sends every operation.
    for operation in
        config.unused_operations().into_iter().filter(|it| !it.read_only && config.explore().steps.is_none())
    {
        add(
            &format!("operation {}", *operation.name),
            None,
            "it is in no [[scenario]], so it was never sent",
        );
    }
    all
}
