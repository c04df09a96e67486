//! Makes a fault hit the call that it is meant for, where others look the same or chance decides.

use ordeal_core::generator::Random;
use ordeal_core::{Target, Trial};
use ordeal_oracle::judge::Rules;
use ordeal_trace::Event;

use super::record::seed_like;
use super::survey::are_shards;
use super::{Candidate, Scope, Survey};
use crate::execute::TrialRecord;

/// A call that only some passes make gets the choices of one that did.
pub(crate) fn seed_for(rules: &Rules, candidate: &Candidate, seeds: &mut Random) -> u64 {
    match candidate.call.as_ref().filter(|seen| !seen.steady) {
        Some(seen) => seed_like(rules, &candidate.base, &seen.values, seeds),
        None => seeds.seed(),
    }
}

/// Follows a call to another shard, or past the calls that the app made by itself. Says whether it did.
pub(super) fn improve(scope: &Scope<'_>, candidate: &mut Candidate, record: &TrialRecord) -> bool {
    let Candidate { call: Some(seen), .. } = &*candidate else { return false };
    let (Some(survey), Target::Call(target)) =
        (survey_of(scope, &record.planned), &record.planned.faults()[0].fault.target)
    else {
        return false;
    };
    let armed = record.entries.iter().position(|entry| matches!(entry.event, Event::Injecting(_)));
    let since = record.entries[armed.unwrap_or_default()..].iter().filter_map(|entry| match &entry.event {
        Event::Observed { calls, .. } => Some(calls),
        _ => None,
    });
    let is_alike = |call: &&ordeal_core::Call| {
        call.name == target.call && (target.variant.is_none() || call.variant == target.variant)
    };
    let alike: Vec<_> = since.flatten().filter(is_alike).collect();
    let mut better = target.clone();
    for call in &alike {
        let ends = (call.caller.as_str(), call.callee.as_str());
        let has_own_trials = survey.calls.iter().any(|other| {
            other.step == seen.step
                && other.target.call == call.name
                && other.target.ends().any(|it| it == ends)
        });
        let is_spared = [ends.0, ends.1].iter().any(|service| scope.config.faults().spares(service));
        if !has_own_trials
            && !is_spared
            && are_shards(&call.protocol, ends, (&target.caller, &target.callee))
            && better.ends().all(|it| it != ends)
        {
            better.or_between.push((call.caller.clone(), call.callee.clone()));
        }
    }
    if seen.is_among_background && seen.is_own {
        let mut own = alike
            .iter()
            .zip(1..)
            .filter(|(call, _)| survey.is_own_call(&record.entries, call, &scope.background));
        better.nth = own.nth(seen.target.nth as usize - 1).map_or(better.nth, |(_, nth)| nth);
    }
    let is_better = better != *target;
    candidate.planned.fault.target = Target::Call(better);
    is_better
}

fn survey_of<'s>(scope: &'s Scope<'_>, trial: &Trial) -> Option<&'s Survey> {
    // A trial for a late write has the steps of all scenarios.
    let surveys = &scope.surveys;
    surveys.iter().find(|survey| survey.base.scenario() == trial.scenario()).or(surveys.first())
}

/// Why a trial whose fault fired has still not struck its step's call, if it has not.
pub(super) fn struck_another(
    scope: &Scope<'_>,
    candidate: &Candidate,
    record: &TrialRecord,
) -> Option<String> {
    let seen = candidate.call.as_ref().filter(|seen| seen.is_among_background && seen.is_own)?;
    let (struck, survey) =
        (record.calls().find(|call| call.fault.is_some())?, survey_of(scope, &record.planned)?);
    let reason = format!("the fault struck a {} that the app made by itself", seen.target.call);
    (!record.judged.failed() && !survey.is_own_call(&record.entries, struck, &scope.background))
        .then_some(reason)
}
