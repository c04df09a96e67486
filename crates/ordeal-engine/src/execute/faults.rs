//! The life of each fault in a trial. Faults run beside the clients, and both wait on the trial's events.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{select_all, try_join_all};
use ordeal_core::evidence::FaultRecord;
use ordeal_core::fault_spec::{Aim, Stay, Victim};
use ordeal_core::{Fault, Firing, Moment, Placement, PlannedFault, StepId, Target, Timestamp};
use ordeal_faults::{ActiveFault, Injection, Preparation};
use ordeal_trace::{Event, Purpose};
use tokio::time::{Instant, sleep, timeout};

use super::clock::{LONGEST_PAUSE, POLL, pause};
use super::context::Wait;
use super::trial_run::TrialRun;
use super::{background, race_hold, ready};
use crate::error::Fallible;

/// How long a service stays down, or a link slow, for the sake of work that goes on after the reply.
const BRIEF: Duration = Duration::from_secs(1);
/// How long a service gets to notice that its client has left.
const TIME_TO_NOTICE: Duration = Duration::from_millis(250);
/// Where readiness is trusted, the time to start for a service that no `ready` URL asks.
const START_GRACE: Duration = Duration::from_secs(1);

/// For before the pass. One that cannot be injected says so when it is due.
pub(super) async fn prepare(run: &TrialRun<'_>) -> Fallible<Vec<Preparation>> {
    let mut prepared = Vec::new();
    for planned in run.trial.faults().iter().filter(|it| run.copy.obstacles()(&it.fault).is_none()) {
        prepared.push(run.copy.app.prepare_for(&planned.fault).await?);
    }
    Ok(prepared)
}

pub(super) async fn run_all(run: &TrialRun<'_>) -> Fallible {
    try_join_all(run.trial.faults().iter().enumerate().map(|(index, it)| run_one(run, index, it)))
        .await
        .map(drop)
}

async fn run_one(run: &TrialRun<'_>, index: usize, planned: &PlannedFault) -> Fallible {
    let (copy, fault) = (run.copy, &planned.fault);
    let _guards =
        [Moment::FaultInjected(index), Moment::FaultOver(index)].map(|it| run.events.signal_at_last(it));
    let is_due = match planned.start(index) {
        over @ Moment::FaultOver(previous) if previous < index => {
            run.events.wait(over).await;
            run.events.has(Moment::FaultFired(previous))
        }
        start => run.events.wait_until(start, Moment::PassEnded).await,
    };
    let operation = run.trial.anchor(planned).to_owned();
    let mut started = copy.journal().now();
    let obstacle = if is_due { copy.obstacles()(fault) } else { Some("its step was never sent".to_owned()) };
    let firing = match obstacle {
        Some(reason) => Firing::Missed(reason),
        None => {
            match (&fault.target, planned.placement) {
                (_, Placement::InFlight) => {
                    let latency = copy.context.profile().latencies.get(&operation).copied();
                    sleep(latency.unwrap_or_default() / 2).await;
                }
                (Target::Call(target), Placement::Before) => {
                    background::await_heartbeat(copy, target).await?
                }
                // It is meant for what the service writes after the reply.
                (Target::Service { .. }, _) if planned.lingers && fault.kind.spec().aim == Aim::Storage => {
                    background::await_quiet(copy, background::time_to_rest(copy)).await?
                }
                _ => {}
            }
            copy.record(Event::Injecting(planned.clone()));
            inflict(run, index, planned, &mut started).await?
        }
    };
    let took_down = firing.took_effect() && fault.kind.spec().victim != Victim::Nobody;
    let ended = copy.journal().now();
    copy.record(Event::Healed(FaultRecord {
        trial: run.number,
        operation,
        fault: fault.clone(),
        firing,
        started,
        ended,
    }));
    if !took_down {
        return Ok(());
    }
    let is_unasked = fault.target.services().iter().any(|service| !ready::is_asked_if_ready(copy, service));
    if run.policy.trusts_readiness && is_unasked {
        sleep(START_GRACE).await;
    }
    await_return(run).await
}

/// Injects a fault, leaves it in force for its time, and heals it.
async fn inflict(
    run: &TrialRun<'_>,
    index: usize,
    planned: &PlannedFault,
    started: &mut Timestamp,
) -> Fallible<Firing> {
    let (fired, fault) = (Moment::FaultFired(index), &planned.fault);
    if fault.target == Target::Client {
        run.events.signal(Moment::FaultInjected(index));
        run.events.wait(Moment::StepAttempted(planned.step)).await;
        return Ok(match run.events.has(fired) {
            true => Firing::Fired("the answer was discarded".to_owned()),
            false => Firing::Missed("there was no answer to lose".to_owned()),
        });
    }
    let mut armed = inject(run, planned).await?;
    // The client must know of a kill before it decides what became of its request.
    if matches!(fault.target, Target::Service { .. }) && armed[0].fired().now_or_never().is_some() {
        run.events.signal(fired);
    }
    run.events.signal(Moment::FaultInjected(index));
    if matches!(fault.target, Target::Call(_)) {
        let last_chance = async {
            // The pass of a race does not end before this fault has fired or missed.
            let is_awaited = run.trial.overlap() == Some(index);
            let end = if is_awaited { Moment::StepEnded(planned.step) } else { Moment::PassEnded };
            run.events.wait_until(end, Moment::PassEnded).await;
            sleep(call_wait(run, planned).max(2 * run.copy.context.background().poll_interval)).await;
        };
        let first = tokio::select! {
            biased;
            (_, first, _) = select_all(armed.iter().map(|active| active.fired())) => Some(first),
            () = last_chance => None,
        };
        armed.swap(0, first.unwrap_or_default());
        let others = try_join_all(armed[1..].iter().map(|active| active.heal())).await?;
        if first.is_none() {
            let own = armed[0].heal().await?;
            return Ok(others.into_iter().find(Firing::took_effect).unwrap_or(own));
        }
        run.events.signal(fired);
        *started = run.copy.journal().now();
    }
    // Only now does it hold deadlines back: one that is merely armed may wait for ever.
    run.healing.lock().active += 1;
    let has_reached_its_limit = stay(run, planned, &*armed[0]).await?;
    let firing = armed[0].heal().await?;
    // Its retry would otherwise race with what is left of its first request.
    if fault.kind.spec().stay == Stay::UntilClientLeaves {
        background::await_quiet(run.copy, run.copy.config().app().settle).await?;
    }
    run.note_heal();
    run.healing.lock().active -= 1;
    if firing.took_effect() {
        run.events.signal(fired);
    }
    Ok(in_view_of_the_trial(run, fault, firing, has_reached_its_limit))
}

/// A call that any of several shards may get is armed at each.
async fn inject(run: &TrialRun<'_>, planned: &PlannedFault) -> Fallible<Vec<Box<dyn ActiveFault>>> {
    let mut settings = Injection::new(longest_life(run), run.policy.latency);
    if run.policy.purpose == Purpose::Mutant {
        settings = settings.as_mutant();
    }
    let faults = match &planned.fault.target {
        Target::Call(target) => {
            let between = |(caller, callee): (&str, &str)| {
                let mut one = target.clone();
                (one.caller, one.callee, one.or_between) = (caller.to_owned(), callee.to_owned(), Vec::new());
                // Plans are stored, so they name calls with any secret masked.
                one.call = run.copy.journal().redactor().reveal(&target.call);
                Fault::new(planned.fault.kind.clone(), Target::Call(one))
            };
            target.ends().map(between).collect()
        }
        _ => vec![planned.fault.clone()],
    };
    Ok(try_join_all(faults.iter().map(|fault| run.copy.app.inject(fault, &settings))).await?)
}

/// How long after the pass a fault waits for its call.
fn call_wait(run: &TrialRun<'_>, planned: &PlannedFault) -> Duration {
    run.policy.hold.max(Duration::from_millis(planned.wait_ms.unwrap_or_default().into()))
}

/// Ends when a fault has done what it can, and says whether someone still waited for a call that it held.
async fn stay(run: &TrialRun<'_>, planned: &PlannedFault, active: &dyn ActiveFault) -> Fallible<bool> {
    let (hold, max_hold) = (run.policy.hold, run.policy.max_hold.max(run.policy.hold));
    let linger = match (planned.until, planned.fault.kind.spec().stay) {
        (Some(until), _) => return Ok(timeout(max_hold, run.events.wait(until)).await.is_err()),
        (None, Stay::Instant) => return Ok(false),
        (None, Stay::UntilCallerGivesUp) => return until_given_up(run, planned, max_hold).await,
        (None, Stay::WhileRivalRuns) => return race_hold::while_rival_runs(run, planned).await,
        (None, Stay::UntilClientLeaves) => {
            sleep(TIME_TO_NOTICE).await;
            return Ok(false);
        }
        _ if !planned.lingers => Duration::ZERO,
        (None, Stay::Hold) => hold,
        (None, Stay::Brief) => BRIEF,
    };
    let felt = async {
        if matches!(planned.fault.target, Target::Link(_)) {
            active.fired().await;
        }
    };
    let done =
        async { tokio::join!(run.events.wait(Moment::StepAttempted(planned.step)), sleep(linger), felt) };
    let idle = async {
        let began = Instant::now();
        while began.elapsed() < hold {
            run.copy.note_idle(Wait::Long, began.elapsed(), Duration::ZERO);
            sleep(LONGEST_PAUSE.min(hold.saturating_sub(began.elapsed()))).await;
        }
    };
    let is_done = tokio::select! {
        biased;
        _ = done => true,
        () = idle => false,
    };
    run.copy.context.set_waiting(run.copy.id, None);
    if !is_done && !run.events.has(Moment::StepAttempted(planned.step)) {
        run.note_sign(format!("{} had no answer for {hold:?}", run.trial.anchor(planned)));
    }
    Ok(false)
}

async fn until_given_up(run: &TrialRun<'_>, planned: &PlannedFault, max_hold: Duration) -> Fallible<bool> {
    let (began, mark) = (Instant::now(), run.copy.clock.now());
    let mut was_held = false;
    let has_reached_its_limit = loop {
        let is_held = run.copy.observe().await?.holding;
        was_held |= is_held;
        // A runtime may not say what it holds.
        let is_over = was_held
            || began.elapsed() >= run.policy.hold
            || began.elapsed() >= 10 * POLL && run.events.has(Moment::StepAttempted(planned.step));
        if !is_held && is_over || began.elapsed() >= max_hold {
            break is_held;
        }
        run.copy.note_idle(Wait::Long, began.elapsed(), Duration::ZERO);
        pause(mark).await;
    };
    run.copy.note_waiting(Duration::ZERO, began.elapsed().saturating_sub(run.policy.hold));
    Ok(has_reached_its_limit)
}

/// A runtime knows only what it did, and not how long it was meant to last or what the clients saw.
fn in_view_of_the_trial(
    run: &TrialRun<'_>,
    fault: &Fault,
    firing: Firing,
    has_reached_its_limit: bool,
) -> Firing {
    let (context, limit) = (run.copy.context, run.policy.max_hold.max(run.policy.hold));
    if has_reached_its_limit && fault.kind.spec().stay == Stay::UntilCallerGivesUp {
        context.note(format!(
            "{} did not give up on a call that was held for {limit:?}; if its time-out is longer, raise \
             `max_hold` under [faults]",
            fault.target.services().first().copied().unwrap_or_default()
        ));
        return Firing::Fired(format!("{}, {limit:?}: {}", Firing::AT_MAX_HOLD, firing.detail()));
    }
    if let (Stay::WhileRivalRuns, Some([_, rival])) = (fault.kind.spec().stay, run.trial.race())
        && firing.took_effect()
        && !run.events.has(Moment::StepDue(rival.id))
    {
        return Firing::Missed(format!("the second client did not get to send {}", rival.operation));
    }
    let proof = match fault.kind.spec().stay {
        Stay::WhileRivalRuns if has_reached_its_limit => Some("the second client waited for the held call"),
        Stay::WhileRivalRuns => Some("the call was held until the second client was done"),
        Stay::UntilClientLeaves => Some("the call was held until the client had left"),
        _ => None,
    };
    if let Some(proof) = proof.filter(|_| firing.took_effect()) {
        return Firing::Fired(proof.to_owned());
    }
    let lacks_proof = context
        .config()
        .command_faults()
        .iter()
        .any(|it| it.fault().kind == fault.kind && it.proof.is_none());
    match (&firing, run.sign.lock().as_ref()) {
        (Firing::Partly(_), Some(sign)) if lacks_proof => {
            Firing::Fired(format!("`inject` exited with 0, and meanwhile {sign}"))
        }
        _ => firing,
    }
}

/// Waits until what a fault took down is ready, so that a retry has a chance.
pub(super) async fn await_return(run: &TrialRun<'_>) -> Fallible {
    let (copy, since) = (run.copy, run.copy.clock.now());
    let (within, (allowance, grace)) = (copy.config().app().recover_within, copy.start_allowance());
    run.healing.lock().grace = grace;
    while let Some(unready) = ready::unready(copy).await? {
        if run.is_overdue(since, within + allowance) {
            run.give_up(format!("{} {}", unready.service, unready.problem));
            return Ok(());
        }
        pause(since).await;
    }
    let mut healing = run.healing.lock();
    let down = copy.clock.since(healing.healed.unwrap_or(since));
    if down > within || !grace.is_zero() && grace > allowance / 2 {
        copy.context.note(format!(
            "even a plain start of the app comes near recover_within, {within:?}, so a service that was started \
             again was given that time on top"
        ));
    }
    (healing.ready, healing.down) = (Some(copy.clock.now()), down.saturating_sub(allowance));
    Ok(())
}

/// No fault of this trial is needed for longer, so it may lift by itself then.
fn longest_life(run: &TrialRun<'_>) -> Duration {
    let config = run.copy.config();
    let time = |step: &ordeal_core::Step| {
        let operation = config.operation(&step.operation)?;
        Some(operation.timeout.saturating_mul(step.retry + 1) + operation.within.unwrap_or_default())
    };
    let of_fault = |planned: &PlannedFault| {
        let is_held = planned.until.is_some() || planned.fault.kind.spec().stay == Stay::UntilCallerGivesUp;
        3 * call_wait(run, planned) + if is_held { run.policy.max_hold } else { Duration::ZERO }
    };
    let waits = run.trial.faults().iter().map(of_fault).max().unwrap_or_default();
    run.trial.steps().iter().filter_map(time).sum::<Duration>() + waits + config.app().recover_within
}

/// Waits until the faults that have struck a step are over. One on a call may never strike.
pub(super) async fn await_end(run: &TrialRun<'_>, faults: &[(usize, &PlannedFault)], expects_more: bool) {
    for &(index, planned) in faults.iter().filter(|(_, planned)| planned.until.is_none()) {
        let over = Moment::FaultOver(index);
        match (planned.start(index), &planned.fault.target) {
            // The retry is part of the recovery that a second fault is meant to strike.
            (Moment::StepEnded(_) | Moment::FaultOver(_), _) => continue,
            (_, Target::Call(_)) => {
                let is_likely =
                    planned.placement != Placement::InRecovery && (planned.lingers || expects_more);
                let patience =
                    if is_likely { call_wait(run, planned) } else { run.copy.config().app().settle };
                if timeout(patience, run.events.wait_until(Moment::FaultFired(index), over)).await.is_err() {
                    continue;
                }
            }
            (start, _) if !run.events.has(start) => continue,
            _ => {}
        }
        run.events.wait(over).await;
    }
}

/// Waits for the faults that follow a step: until one on a call is armed, and any other is over.
pub(super) async fn await_those_after(run: &TrialRun<'_>, step: StepId) {
    for (index, planned) in run.faults_at(step) {
        let goes_on = planned.until.is_some() || matches!(planned.fault.target, Target::Call(_));
        if planned.start(index) == Moment::StepEnded(step) {
            run.events
                .wait(if goes_on { Moment::FaultInjected(index) } else { Moment::FaultOver(index) })
                .await;
        }
    }
}
