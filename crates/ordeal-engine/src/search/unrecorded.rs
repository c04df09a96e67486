//! Writes that the recordings lack: they wait for a timer, or only some values lead to them.
//!
//! Among faults such a write cannot be told from a retry or a refund. So once one shows, a fresh app gets
//! passes without any fault, and a watch.

use std::time::Duration;

use indexmap::IndexMap;
use ordeal_core::generator::Random;
use ordeal_core::template::Bindings;
use ordeal_core::{Call, CallTarget, Config, Effect, Plan, Trial};
use ordeal_oracle::judge::Rules;
use ordeal_trace::{Entry, Event, Purpose};

use super::record::varied;
use super::survey::{are_shards, target_of};
use super::{Seen, Survey};
use crate::execute::{Background, Job, TrialPolicy, TrialRecord};

const PASSES: u32 = 8;
/// How many such calls of one name a pass is taken to make.
const MOST_ALIKE: usize = 4;

/// How a fault picks out a call that may do some work, unless the app makes it by itself.
fn target_of_work(call: &Call, background: &Background) -> Option<CallTarget> {
    let mut target = target_of(call, background).filter(|it| call.effect == Effect::Write || it.with_data)?;
    target.variant.clone_from(&call.variant);
    // An empty reply says that a store changed nothing, and nothing of what a service did.
    let is_idle = call.empty && !call.protocol.starts_with("http");
    let is_usual = background.calls.contains_key(&call.into()) && !background.is_unlike_its_heartbeat(call);
    (!is_idle && !is_usual).then_some(target)
}

fn recorded<'s>(surveys: &'s [Survey], call: &'s Call) -> impl Iterator<Item = &'s Seen> {
    surveys.iter().flat_map(|survey| &survey.calls).filter(|seen| {
        let is_there = |ends: (&str, &str)| {
            ends == (&*call.caller, &*call.callee)
                || ends.0 == call.caller && are_shards(&call.protocol, ends, (&call.caller, &call.callee))
                || !seen.target.or_between.is_empty() && ends.1 == call.callee
        };
        seen.target.call == call.name
            && seen.variants.contains(&call.variant)
            && seen.target.ends().any(is_there)
    })
}

/// Whether a trial shows a write that may be one of these. A service that starts again makes writes of its own.
pub(super) fn is_suggested_by(record: &TrialRecord, surveys: &[Survey], background: &Background) -> bool {
    let mut is_idle = record.judged.purpose == Purpose::Watch;
    record.planned.faults().iter().all(|planned| planned.fault.victims().is_empty())
        && background.with_calls(&record.entries).any(|(entry, calls)| {
            is_idle &= !matches!(entry.event, Event::Sending { .. });
            let mut work = calls.iter().filter(|call| target_of_work(call, background).is_some());
            work.any(|call| is_idle || recorded(surveys, call).next().is_none())
        })
}

/// One trial for all scenarios, since a late write may be the work of any.
pub(super) fn base(config: &Config, surveys: &[Survey]) -> Trial {
    let operations =
        surveys.iter().flat_map(|survey| survey.base.steps()).map(|step| step.operation.as_str());
    match surveys {
        [only] => only.base.clone(),
        _ => Trial::new(config, &operations.collect::<Vec<_>>()),
    }
}

/// `most_passes` is how many a fresh app takes before they have used something up.
pub(crate) fn job(rules: &Rules, base: &Trial, most_passes: Option<u32>, seeds: &mut Random) -> Job {
    let (Rules { config, environment, .. }, mut earlier) = (rules, Vec::new());
    // The warm-up and the end of the watch take one each.
    let passes = most_passes.map_or(PASSES, |most| most.saturating_sub(2).clamp(1, PASSES));
    let trials = (0..passes).map(|_| varied(config, environment, base, seeds, &mut earlier));
    let plan = Plan::default().with_trials(trials).with_watch(config.faults().watch);
    Job::fresh(plan, TrialPolicy { keeps_evidence: true, ..TrialPolicy::searching(config) })
}

/// The calls of one kind in the job.
struct Alike<'a> {
    first: &'a Call,
    count: usize,
    /// Those of the pass in which the first came.
    values: &'a Bindings,
    /// How long after the last answer the last came, if that was in the watch.
    delay: Option<Duration>,
}

/// The writes that the job has shown beyond those of the surveys. `None` if it did not come to its end.
pub(crate) fn found(
    config: &Config,
    (base, records): (&Trial, &[TrialRecord]),
    surveys: &[Survey],
    background: &Background,
) -> Option<Vec<Seen>> {
    let last = records.last().filter(|_| records.iter().all(|record| !record.judged.failed()))?;
    let has_had_its_pass = last.entries.iter().any(|entry| matches!(entry.event, Event::Performed(_)));
    if !has_had_its_pass || last.judged.purpose != Purpose::Watch && !config.faults().watch.is_zero() {
        return None;
    }
    let is_write = |name: &str| config.operation(name).is_some_and(|it| !it.read_only && it.faultable);
    let mut writes = base.steps().iter().filter(|step| is_write(&step.operation)).map(|step| step.id);
    let Some(first_write) = writes.next() else { return Some(Vec::new()) };
    let last_write = writes.next_back().unwrap_or(first_write);

    let mut kinds: IndexMap<CallTarget, Alike<'_>> = IndexMap::new();
    let (mut passes, mut purpose, mut latest) = (0, Purpose::WarmUp, None);
    for (Entry { at, event }, calls) in background.with_calls(&last.evidence) {
        match (event, latest) {
            (Event::TrialBegan { purpose: next, .. }, _) => {
                (purpose, passes) = (*next, passes + usize::from(*next != Purpose::Watch));
            }
            (Event::Sending { .. }, _) if purpose == Purpose::Watch => break,
            (Event::Exchanged(exchange), _) => latest = Some((*at, &exchange.values)),
            // A cold app makes calls that a warm one does not.
            (Event::Observed { .. }, Some((answered, values))) if purpose != Purpose::WarmUp => {
                for (target, first) in
                    calls.into_iter().filter_map(|it| Some((target_of_work(it, background)?, it)))
                {
                    let alike = kinds.entry(target).or_insert(Alike { first, count: 0, values, delay: None });
                    (alike.count, alike.delay) =
                        (alike.count + 1, (purpose == Purpose::Watch).then(|| at.since(answered)));
                }
            }
            _ => {}
        }
    }

    let mut new = Vec::new();
    for (target, Alike { first, count, values, delay }) in kinds {
        let known = || recorded(surveys, first);
        let per_pass = (count + passes / 2) / passes.max(1);
        // A fault for a late call is armed after its step, so that the calls of the step itself do not count.
        // The step of any other is not known, and a fault that is armed at the first write stays so for the rest.
        let (step, ordinals) = match delay {
            Some(_) => {
                let at_once = known().filter(|seen| seen.steady && !seen.lingers).count();
                (last_write, 1..=per_pass.saturating_sub(at_once).clamp(1, MOST_ALIKE))
            }
            None => (first_write, known().count() + 1..=per_pass.clamp(1, MOST_ALIKE)),
        };
        new.extend(ordinals.map(|nth| Seen {
            steady: delay.is_some(),
            is_late: delay.is_some(),
            values: values.clone(),
            is_own: background.is_unlike_its_heartbeat(first),
            is_among_background: background.calls.contains_key(&first.into()),
            ..Seen::new(step, first, target.clone().with_nth(nth as u32), delay)
        }));
    }
    Some(new)
}
