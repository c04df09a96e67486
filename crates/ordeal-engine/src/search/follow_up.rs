//! What a trial that held gives cause to try next: a second fault at a call that only its recovery made, and its
//! fault many times over, since each may leak a connection.

use std::collections::HashSet;

use indexmap::IndexMap;
use ordeal_core::evidence::{Outcome, Phase};
use ordeal_core::{CallTarget, Direction, Effect, Fault, FaultKind, Placement, PlannedFault, StepId, Target};
use ordeal_oracle::judge::outcome;
use ordeal_trace::{Entry, Event, Exchange};

use super::candidates::Form;
use super::survey::target_of;
use super::{Candidate, Scope, Seen, Survey};
use crate::execute::{Background, TrialRecord};

/// A retry loop repeats one call many times, and its first rounds tell all.
const MOST_ROUNDS: u32 = 2;

/// Remembers what has been suggested.
#[derive(Default)]
pub(super) struct FollowUps {
    /// An operation, a call of its recovery, and whether the call before that had been lost on its way.
    second_faults: HashSet<(String, CallTarget, bool)>,
    /// A kind of fault on a link, with the operation if each has its own.
    repeated: HashSet<(FaultKind, Vec<String>, Option<String>)>,
}

impl FollowUps {
    pub(super) fn of(&mut self, scope: &Scope<'_>, held: &Candidate, record: &TrialRecord) -> Vec<Candidate> {
        if held.form != Form::Single || held.call.as_ref().is_some_and(|seen| !seen.steady) {
            return Vec::new();
        }
        self.second_faults(scope, held, record)
            .into_iter()
            .chain(self.repetition(scope, held, record))
            .collect()
    }

    /// Only after a fault that strikes at one exact place can the same recovery be counted on.
    fn second_faults(&mut self, scope: &Scope<'_>, held: &Candidate, record: &TrialRecord) -> Vec<Candidate> {
        let (first, kind) = (&held.planned, &held.fault().kind);
        let is_exact = matches!(kind, FaultKind::LoseReply | FaultKind::LoseRequest | FaultKind::CrashCaller);
        let survey = scope.surveys.iter().find(|survey| survey.base == *held.base).filter(|_| is_exact);
        let calls = survey.map(|it| recovery_calls(it, first.step, &record.entries, &scope.background));
        let is_new = |call: &CallTarget| {
            self.second_faults.insert((
                held.operation().to_owned(),
                call.clone(),
                *kind == FaultKind::LoseRequest,
            ))
        };
        // The call came within that trial, perhaps from a timer long after the reply.
        let (faults, wait) = (scope.config.faults(), 2 * record.took());
        let wait_ms =
            (wait > faults.hold).then(|| crate::milliseconds(wait.min(faults.watch.max(faults.hold))));
        let at = |call: CallTarget| {
            let kinds =
                [FaultKind::LoseReply].into_iter().chain((!call.with_data).then_some(FaultKind::LoseRequest));
            kinds.map(move |kind| {
                let fault = Fault::new(kind, Target::Call(call.clone()));
                let second =
                    PlannedFault { wait_ms, ..PlannedFault::new(fault, first.step, Placement::InRecovery) };
                Candidate { form: Form::After(first.clone().into()), ..Candidate::new(&held.base, second) }
            })
        };
        calls.into_iter().flatten().filter(is_new).flat_map(at).collect()
    }

    /// Each operation handles an error in its own code. A time-out and a cancellation are mostly the pool's affair.
    fn repetition(&mut self, scope: &Scope<'_>, held: &Candidate, record: &TrialRecord) -> Option<Candidate> {
        let (fault, times) = (held.fault(), scope.config.faults().repeats);
        let operation = match (&fault.kind, &fault.target) {
            _ if times < 2 || !held.is_owed || held.planned.wait_ms.is_some() => return None,
            (FaultKind::LoseReply, Target::Call(_)) => Some(held.operation().to_owned()),
            (FaultKind::GiveUp, _) => None,
            (FaultKind::Partition, Target::Link(link))
                if link.direction == Direction::Both && has_timed_out(scope, held.planned.step, record) =>
            {
                None
            }
            _ => return None,
        };
        let link = fault.target.services().into_iter().map(str::to_owned).collect();
        // A partition need not outlast the request that it is there to stall.
        let lingers = held.planned.lingers && held.call.is_some();
        let planned = PlannedFault { lingers, ..held.planned.clone() };
        let repeated = Candidate { form: Form::Repeated(times), planned, ..held.clone() };
        self.repeated.insert((fault.kind.clone(), link, operation)).then_some(repeated)
    }
}

/// Whether a stall made its step fail. An app that only waits has nothing to clean up.
fn has_timed_out(scope: &Scope<'_>, step: StepId, record: &TrialRecord) -> bool {
    let first = record.entries.iter().find_map(|entry| match &entry.event {
        Event::Exchanged(exchange) if exchange.position.step == step => Some(exchange),
        _ => None,
    });
    first.is_some_and(|Exchange { position, reply, values, .. }| {
        let operation = scope.config.operation(&position.operation);
        operation.is_some_and(|it| outcome(it, reply, values, &scope.rules.environment) != Outcome::Ok)
    })
}

/// The writes that were made under the fault, and that the recordings do not account for.
pub(super) fn recovery_calls(
    survey: &Survey,
    from: StepId,
    entries: &[Entry],
    background: &Background,
) -> Vec<CallTarget> {
    let recorded = |target: &CallTarget, from: StepId| {
        let is_it = |seen: &&Seen| seen.step >= from && seen.target.clone().with_nth(1) == *target;
        survey.calls.iter().filter(is_it).count() as u32
    };
    let mut counts: IndexMap<CallTarget, u32> = IndexMap::new();
    let mut is_main = true;
    for (entry, calls) in background.with_calls(entries) {
        is_main &= !matches!(&entry.event, Event::Sending { position, .. } if position.phase != Phase::Main);
        for call in calls.into_iter().filter(|call| !background.calls.contains_key(&(*call).into())) {
            let target =
                target_of(call, background).filter(|it| call.effect == Effect::Write || it.with_data);
            // A recovery pass makes the usual calls again, which says nothing about the fault.
            if let Some(target) = target.filter(|target| is_main || recorded(target, StepId(0)) == 0) {
                *counts.entry(target).or_default() += 1;
            }
        }
    }
    let beyond = |(target, count): (CallTarget, u32)| {
        // A fault counts its calls from its own step.
        let (usual, more) = (recorded(&target, from), count.saturating_sub(recorded(&target, StepId(0))));
        (1..=more.min(MOST_ROUNDS)).map(move |nth| target.clone().with_nth(usual + nth))
    };
    counts.into_iter().flat_map(beyond).collect()
}
