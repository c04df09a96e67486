//! The attempts at one stored plan, and what they add up to.

use std::cmp::Reverse;
use std::collections::HashMap;

use ordeal_core::{Failure, Plan, Replay, Signature};
use ordeal_oracle::coverage::Coverage;
use ordeal_oracle::findings::{Witness, acceptance, is_akin};
use ordeal_oracle::judge::Assessment;
use ordeal_trace::Purpose;

use crate::error::Fallible;
use crate::execute::{Job, Load, Stop, TrialPolicy, TrialRecord};
use crate::pool::Pool;

/// What is looked for.
#[derive(Clone, Copy)]
pub(super) struct Aim<'a> {
    pub(super) sought: Option<&'a Signature>,
    /// A fault that fires only partly showed the defect, so it can clear it too.
    pub(super) partly_is_enough: bool,
}

#[derive(Default)]
pub(super) struct Tally {
    pub(super) replay: Replay,
    pub(super) clean: u32,
    /// The sought failure, or else another one, with how many attempts showed it and the plan that did.
    pub(super) witness: Option<(Witness, u32, Plan)>,
    /// Why each attempt that was neither clean nor failed proves nothing.
    pub(super) void: Vec<String>,
    /// How many attempts had a fault that did not fire.
    pub(super) missed: u32,
    /// For each invariant, why no trial of the plan has judged it, if none has.
    pub(super) invariants: HashMap<String, Option<String>>,
}

impl Tally {
    /// Runs a plan on a fresh app. The attempt that `decides` waits out all late damage, since a fix may only have
    /// put it off.
    pub(super) async fn attempt(
        &mut self,
        pool: &mut Pool<'_>,
        (plan, aim): (&Plan, Aim<'_>),
        decides: bool,
        coverage: &mut Coverage,
    ) -> Fallible {
        let (rules, config, mut plan) = (&pool.context.workload.rules, pool.context.config(), plan.clone());
        if decides && self.witness.is_none() && plan.faults().next().is_some() {
            let watch = config.faults().watch.max(2 * plan.watch());
            plan = plan.with_watch(watch);
        }
        let policy =
            TrialPolicy::new(config, Purpose::Test, Stop::Unaccepted(aim.sought.cloned().map(Box::new)));
        let records = pool.run_alone(Job::fresh(plan.clone(), policy)).await?;
        records.iter().for_each(|record| coverage.add(config, &record.judged, Some(&record.summary)));
        // Where the plan has faults, only a trial with one can earn a pass.
        let has_faults = plan.faults().next().is_some();
        let tested = records.iter().filter(|it| it.planned.faults().is_empty() != has_faults);
        for (property, assessment) in tested.flat_map(|record| record.judged.assessments.iter()) {
            let reason = assessment.reason().map(str::to_owned);
            let known = self.invariants.entry(property.clone()).or_insert_with(|| reason.clone());
            *known = known.take().and(reason);
        }

        let is_sought = |failure: &Failure| aim.sought.is_none_or(|sought| sought.describes(failure));
        let weight =
            |failure: &Failure| (acceptance(config, plan.trials(), failure).is_none(), is_sought(failure));
        let all =
            records.iter().flat_map(|record| record.judged.failures().map(move |failure| (record, failure)));
        let (starved, failures): (Vec<_>, Vec<_>) = all
            .partition(|(record, failure)| record.load == Load::Starved && rules.is_missed_deadline(failure));
        self.replay.attempted += 1;
        self.replay.reproduced += u32::from(failures.iter().any(|(_, failure)| is_sought(failure)));
        let gravest = failures
            .into_iter()
            .filter(|(_, it)| weight(it) != (false, false))
            .min_by_key(|(_, it)| Reverse(weight(it)));
        match (gravest, &mut self.witness) {
            (Some((_, failure)), Some((known, count, _))) if is_akin(&known.failure, failure) => *count += 1,
            (Some((_, failure)), Some((known, ..))) if weight(&known.failure) >= weight(failure) => {}
            (Some((record, failure)), _) => self.witness = Some((record.witness(failure), 1, plan)),
            (None, _) if !starved.is_empty() => {
                self.void.push(
                    "a deadline was missed on an overloaded machine; run it again on a quiet one".to_owned(),
                );
            }
            (None, _) => match void_reason(&records, aim) {
                Some(reason) => {
                    self.void.push(reason);
                    self.missed += u32::from(records.iter().any(|record| record.judged.missed().is_some()));
                }
                None => self.clean += 1,
            },
        }
        Ok(())
    }
}

/// Why an attempt without failures proves nothing, if it does not.
fn void_reason(records: &[TrialRecord], aim: Aim<'_>) -> Option<String> {
    let trials =
        || records.iter().filter(|it| ![Purpose::Watch, Purpose::SerialOrder].contains(&it.judged.purpose));
    // Of several calls, not each need take a fault that only some calls can.
    let is_optional = |record: &&TrialRecord| {
        record.planned.faults().iter().all(|planned| !planned.fault.kind.spec().always_applies)
            && record.judged.missed().is_some()
            && trials().any(|other| !other.planned.faults().is_empty() && other.judged.missed().is_none())
    };
    let gap = |record: &TrialRecord| match aim.partly_is_enough && record.judged.missed().is_none() {
        true => record.judged.unjudged(),
        false => record.gap().or_else(|| {
            let is_patient = record.judged.faults.iter().any(|it| it.firing.has_reached_max_hold());
            let reason = "the caller no longer gives up within max_hold, so the defect had no chance; raise \
                          `max_hold` under [faults] above its time-out";
            (is_patient && aim.sought.is_some()).then(|| reason.to_owned())
        }),
    };
    let unjudged = |sought: &Signature| match trials().next_back()?.judged.assessments.get(&sought.property) {
        Some(Assessment::Held) => None,
        // A fix may well turn a wrong answer into an error, after which a check has nothing to judge.
        Some(Assessment::Inapplicable(_)) if sought.property.contains('.') => None,
        other => {
            let reason = other.and_then(Assessment::reason).unwrap_or("its step is not in the plan");
            Some(format!("{} was not exercised: {reason}", sought.property))
        }
    };
    let unreadable = || records.iter().find_map(|record| record.judged.unreadable());
    trials()
        .filter(|it| !is_optional(it))
        .find_map(gap)
        .or_else(unreadable)
        .or_else(|| aim.sought.and_then(unjudged))
}
