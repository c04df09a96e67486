//! Turns a failure into a finding: brings it back on a fresh app, counts its replays, and then shrinks it.

use std::time::Duration;

use ordeal_core::evidence::Phase;
use ordeal_core::fault_spec::Stay;
use ordeal_core::{Config, Failure, Finding, Plan, PlanSize, Replay, SERIAL_ORDER, Step, StepId, Trial};
use ordeal_oracle::Mismatch;
use ordeal_trace::Purpose;

use super::Pool;
use super::control::{self, Control};
use super::early::Replayed;
use super::replays::{Replays, Tried};
use crate::Progress;
use crate::error::{Fallible, Trouble};
use crate::execute::{Load, RunContext, Stop, TrialPolicy, TrialRecord};

pub(super) const SHORT_WATCH: Duration = Duration::from_secs(1);
const SHORTEST_PATIENCE: Duration = Duration::from_secs(2);

/// What came of looking into a failure.
pub(super) enum Confirmation {
    /// With every failure of the trials that show it, and any trouble that ended its shrinking.
    Found(Finding, Vec<Failure>, Fallible),
    /// With a clause that says why it is no finding.
    Unconfirmed(Finding, &'static str),
    /// Ordeal or the machine caused it, so its trial is to be run again.
    NotTheApps,
}

pub(super) async fn confirm(
    pool: &mut Pool<'_>,
    record: &TrialRecord,
    failure: &Failure,
    attempts: u32,
    early: Option<Replayed>,
) -> Fallible<Confirmation> {
    let (context, first_sight) = (pool.context, record.witness(failure));
    let had_faults = record.history.iter().any(|trial| !trial.faults().is_empty());
    if !had_faults && control::is_used_up(pool, record).await? {
        return Ok(Confirmation::NotTheApps);
    }
    context.stage(format!("{} broke; replaying on a fresh app", failure.property));
    let mut policy = TrialPolicy::new(context.config(), Purpose::Test, Stop::Like(failure.clone().into()));
    if !had_faults {
        // The first sight has had all the time of a cold app.
        policy.warm_up /= 5;
    }
    let last = &record.history[record.history.len().saturating_sub(1)..];
    let is_late = record.judged.purpose == Purpose::Watch;
    let alone = plan_of(context, last, if is_late { 2 * record.took() } else { Duration::ZERO });
    let of_origin =
        first_sight.origin().map(|(trial, after)| plan_of(context, std::slice::from_ref(trial), 2 * after));
    let mut suspects: Vec<Plan> = [alone.clone()].into_iter().chain(of_origin).collect();
    if !record.may_have_lost_data() {
        suspects.reverse();
    }
    let failed_step = failure.request.as_ref().filter(|it| it.phase == Phase::Main).map(|it| it.step);
    let likely_of = |whole: &Plan| trimmed(context.config(), whole, failed_step);
    let (patience, is_lone) = (short_patience(context, failure), pool.size() == 1);
    let mut replays = Replays::new(pool, failure, policy, attempts, patience);
    replays.expects_calm = record.load == Load::Calm;
    // On an app without earlier faults, the first sight was as good as a replay.
    if record.history.iter().filter(|trial| !trial.faults().is_empty()).eq([&record.planned])
        && (record.load == Load::Calm || record.load == Load::Unknown && is_lone)
    {
        replays.entry(&likely_of(&alone)).has_outlasted = true;
    }
    let early = early.and_then(|it| replays.take_in(it));

    // Each is a plan that has been counted, and the one that it was made from.
    let (mut chosen, mut is_shrunk) = (None, false);
    let repeated = repeated(context, record, failed_step);
    let was_repeated = matches!(&record.history[..], [.., one, other] if one == other);
    if let Some(whole) = repeated.as_ref().filter(|_| was_repeated) {
        chosen = replays.as_often_as_needed(whole).await?.map(|plan| (plan, Some(whole.into())));
    }
    for whole in &suspects {
        if chosen.is_none() {
            let likely = early.clone().filter(|_| *whole == alone).unwrap_or_else(|| likely_of(whole));
            chosen = replays.first_that_fails(likely, whole).await?.map(|plan| (plan, Some(whole.into())));
        }
    }
    let is_steady = |tried: &Tried| tried.replay.reproduced == tried.replay.attempted;
    if failure.property == SERIAL_ORDER
        && !chosen.as_ref().is_some_and(|(plan, _)| is_steady(replays.entry(plan)))
    {
        context.note(format!("{}, but not in every replay, so that race was run again", failure.summary));
        return Ok(Confirmation::NotTheApps);
    }
    if let Some(whole) = repeated.as_ref().filter(|_| chosen.is_none() && !was_repeated)
        && replays.fails_alone(whole).await?
    {
        chosen = replays.as_often_as_needed(whole).await?.map(|plan| (plan, Some(whole.into())));
    }
    // Each smaller plan would take all its repeats and a deadline.
    is_shrunk |= chosen.as_ref().is_some_and(|(plan, _)| plan.trials().len() > 1);
    if chosen.is_none() && had_faults && control::is_used_up(replays.pool, record).await? {
        return Ok(Confirmation::NotTheApps);
    }
    if chosen.is_none() {
        (chosen, is_shrunk) = (search(&mut replays, &record.history).await?, true);
    }

    let is_deadline = context.workload.rules.is_missed_deadline(failure);
    let Some((plan, whole)) = chosen else {
        if is_deadline && record.load >= Load::Busy {
            context.note("a deadline was missed while the machine was overloaded and never again, so its trial was repeated");
            return Ok(Confirmation::NotTheApps);
        }
        let finding =
            context.finding(first_sight, alone, Replay { attempted: replays.total(), reproduced: 0 }, None);
        return Ok(Confirmation::Unconfirmed(finding, "broke once and not in any replay"));
    };
    let witness_of = |tried: &Tried| tried.witness.clone().unwrap_or_else(|| first_sight.clone());
    let tried = replays.entry(&plan).clone();
    let witness = witness_of(&tried);
    if is_deadline && !tried.fails_unstarved {
        let reason = "missed its deadline only on a machine so overloaded that the app was slow without a fault too; \
                      run it again on a quiet one, or with fewer `jobs`";
        return Ok(Confirmation::Unconfirmed(context.finding(witness, plan, tried.replay, None), reason));
    }
    match replays.control(&plan).await? {
        Control::Holds => control::at_the_same_pace(replays.pool, &plan, &witness).await?,
        Control::UsedUp => return Ok(Confirmation::NotTheApps),
        Control::Fails(control, failure) => {
            return Box::pin(confirm(pool, &control, &failure, attempts, None)).await;
        }
    }
    let mut failures = [first_sight.failures(), witness.failures()].concat();
    let mut finding = context.finding(witness, plan.clone(), tried.replay, whole.filter(|_| is_shrunk));
    context.tell(&Progress::Found(finding.headline.clone()));

    // From here on it is a finding, whatever becomes of the run.
    let (mut last, shrink) = (plan.clone(), !is_shrunk);
    let shrunk = async {
        let (smallest, is_minimal) = if shrink { replays.smallest(&plan).await? } else { return Ok(()) };
        let tried = replays.entry(&smallest).clone();
        if smallest != plan {
            if is_deadline && !tried.fails_unstarved
                || !matches!(replays.control(&smallest).await?, Control::Holds)
            {
                return Ok(());
            }
            let witness = witness_of(&tried);
            failures.extend(witness.failures());
            let smaller = context.finding(witness, smallest.clone(), tried.replay, None);
            // The first trace is of no more use if the id has changed.
            let _ = finding
                .trace
                .take()
                .filter(|it| smaller.trace.as_ref() != Some(it))
                .map(std::fs::remove_file);
            (finding, last) = (smaller, smallest);
        }
        finding.shrunk_from = whole.filter(|_| is_minimal);
        Ok(())
    };
    // What Ordeal's own requests do to a smaller plan says nothing against the larger.
    let ended = shrunk.await.or_else(|it| if matches!(it, Trouble::OwnDoing(_)) { Ok(()) } else { Err(it) });
    if let Some(patience) = patience.filter(|_| replays.entry(&last).was_cut_short) {
        context.note(format!(
            "{} stayed untrue for all of recover_within once, so further replays ended after {patience:.0?} of that",
            failure.property
        ));
    }
    Ok(Confirmation::Found(finding, failures, ended))
}

/// The failing trial many times over, if its fault may be the last of several that each leaked something.
fn repeated(context: &RunContext<'_>, record: &TrialRecord, failed_step: Option<StepId>) -> Option<Plan> {
    let (config, [planned]) = (context.config(), record.planned.faults()) else { return None };
    let is_quick = !matches!(planned.fault.kind.spec().stay, Stay::UntilCallerGivesUp | Stay::WhileRivalRuns);
    let follows_others = record.history.iter().filter(|trial| !trial.faults().is_empty()).count() > 1;
    let trials = vec![record.planned.clone(); config.faults().repeats as usize];
    (is_quick && follows_others && trials.len() > 1)
        .then(|| trimmed(config, &plan_of(context, &trials, Duration::ZERO), failed_step))
}

/// How long a replay has to wait for an invariant without `within`, once its plan has outlasted `recover_within`.
fn short_patience(context: &RunContext<'_>, failure: &Failure) -> Option<Duration> {
    let slowest = context.background().poll_interval.max(context.profile().slowest_mending);
    let (config, patience) = (context.config(), SHORTEST_PATIENCE.max(3 * slowest));
    let has_waited = (failure.property == SERIAL_ORDER
        || config.invariant(&failure.property)?.within.is_none())
        && failure.mismatch != Mismatch::Duplicate.name();
    (has_waited && 3 * patience < config.app().recover_within).then_some(patience)
}

/// A plan of these trials, after which late damage is watched for at least as long as a poller may take.
pub(super) fn plan_of(context: &RunContext<'_>, trials: &[Trial], late: Duration) -> Plan {
    let config = context.config();
    let short = if config.invariants().is_empty() {
        Duration::ZERO
    } else {
        SHORT_WATCH.max(2 * context.background().poll_interval)
    };
    let has_faults = trials.iter().any(|trial| !trial.faults().is_empty());
    let watch = if has_faults { short.max(late.min(config.faults().watch)) } else { Duration::ZERO };
    let plan = Plan::from_iter(trials.iter().cloned());
    plan.with_watch(watch).with_hold(config.faults().hold).with_latency(config.faults().latency)
}

/// A plan of one trial without the reads that follow its faults and the step that fails, which is most often the
/// smallest. A write stays, since it may be what keeps the promise.
pub(super) fn trimmed(config: &Config, whole: &Plan, failing: Option<StepId>) -> Plan {
    whole.with_trials(whole.trials().iter().map(|trial| {
        let last = trial.faults().iter().map(|it| it.step).chain(failing).max();
        let is_spare = |step: &mut Step| {
            last.is_some_and(|last| step.id > last)
                && step.rival.is_none()
                && config.operation(&step.operation).is_some_and(|it| it.read_only)
        };
        let mut steps = trial.steps().to_vec();
        while steps.pop_if(is_spare).is_some() {}
        trial.clone().with_steps(steps)
    }))
}

/// The damage may have come late, or from several faults on the same app, or may come only now and then. Such a plan
/// is long, so it is shrunk before it is counted.
async fn search(
    replays: &mut Replays<'_, '_>,
    history: &[Trial],
) -> Fallible<Option<(Plan, Option<PlanSize>)>> {
    let (context, faults) = (replays.pool.context, replays.pool.context.config().faults());
    let suffix =
        |count: usize, watch| plan_of(context, &history[history.len().saturating_sub(count)..], watch);
    let doubling = std::iter::successors(Some(1), |count| (*count < history.len()).then(|| count * 2));
    let soon = doubling.skip(1).chain([1, 1]).map(|count| suffix(count, faults.hold));
    let plans: Vec<Plan> = soon.chain([suffix(history.len(), faults.watch)]).collect();
    for whole in plans {
        if replays.fails_alone(&whole).await? {
            let (smallest, is_minimal) = replays.smallest(&whole).await?;
            return Ok(Some((smallest, is_minimal.then(|| PlanSize::from(&whole)))));
        }
    }
    Ok(None)
}
