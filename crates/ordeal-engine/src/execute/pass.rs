//! One client's way through its steps.

use std::sync::atomic::Ordering;
use std::time::Duration;

use ordeal_core::config::Operation;
use ordeal_core::evidence::{HistoryRow, Outcome, Phase};
use ordeal_core::{Moment, Step, StepId};
use ordeal_oracle::judge::{Standing, combine, outcome};
use ordeal_oracle::values::{Draw, bind_lets};
use ordeal_trace::{Event, Position, Reply};
use tokio::time::{sleep, timeout};

use super::attempt::{attempt, cannot_send};
use super::client::{Ask, Client, Reread};
use super::clock::{Mark, pause};
use super::trial_run::TrialRun;
use super::{Wait, attempt, background, faults, login, ready, settle, suite};
use crate::error::Fallible;

/// The circumstances of a pass.
pub(super) struct Pass {
    pub(super) phase: Phase,
    pub(super) number: u32,
    pub(super) kind: Kind,
}

impl Pass {
    fn position(&self, step: &Step) -> Position {
        let operation = step.operation.clone();
        Position { phase: self.phase, pass: self.number, client: step.client, step: step.id, operation }
    }

    pub(super) fn draw(&self, run: &TrialRun<'_>, step: &Step) -> Draw {
        let original = step.rival.filter(|it| it.same_values).and_then(|it| run.trial.step(it.of));
        let fixes_choices = self.phase == Phase::Main && run.trial.race().is_some();
        Draw { seed: run.trial.seed(), position: self.position(original.unwrap_or(step)), fixes_choices }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// It ends at the first step that fails.
    Plain,
    /// The trial's faults are timed by it. It goes on after an error, and waits for a read to work again.
    Struck,
    /// Another tool's damage goes on meanwhile. It goes on after an error, and waits for nothing.
    Exposed,
    /// It ends at the first step that fails, and polls no longer than a time from a mark.
    Recovery(Mark, Duration),
    /// It leaves out a write.
    Without(StepId),
}

/// How a client's pass ended.
#[derive(Default)]
pub(super) struct PassResult {
    /// The first step that kept it from being wholly successful, and how.
    pub(super) obstacle: Option<(Position, String)>,
    /// The read on which the client gave up.
    pub(super) abandoned: Option<Reread>,
    /// The reads after its last write, whose answers should stay as they are.
    pub(super) lasting: Vec<Reread>,
}

pub(super) async fn run(
    run: &TrialRun<'_>,
    pass: &Pass,
    client: &mut Client,
    steps: &[Step],
) -> Fallible<PassResult> {
    let clients = 1 + u32::from(pass.phase == Phase::Main && run.trial.race().is_some());
    run.copy.life.passes.fetch_add(if pass.phase == Phase::Setup { 0 } else { clients }, Ordering::Relaxed);
    go_on(run, pass, client, steps).await
}

/// Takes further steps of a pass that has begun.
pub(super) async fn go_on(
    run: &TrialRun<'_>,
    pass: &Pass,
    client: &mut Client,
    steps: &[Step],
) -> Fallible<PassResult> {
    let mut result = PassResult::default();
    for step in steps {
        let operation = attempt::operation(run.copy, &step.operation)?;
        let (position, draw) = (pass.position(step), pass.draw(run, step));
        if let Some(reason) = reason_to_skip(run, pass, client, step, operation).await {
            client.forget(operation);
            run.copy.record(Event::Skipped { position: position.clone(), reason });
            result.obstacle.get_or_insert((position, format!("{} lacked an input", step.operation)));
            continue;
        }
        if let Some((_, wait)) =
            run.policy.pace.iter().find(|(id, _)| *id == step.id && pass.phase == Phase::Main)
        {
            sleep(*wait).await;
        }
        let environment = &run.copy.context.workload.rules.environment;
        bind_lets(operation, &mut client.bindings, environment, &draw)
            .map_err(|error| cannot_send(&step.operation, error))?;
        if matches!(pass.kind, Kind::Without(omitted) if omitted == step.id) {
            continue;
        }
        let mut ask = Ask::new(run, client, position.clone(), draw)?;
        let (standing, missing) = perform(run, pass, client, step, &mut ask).await?;
        let problem = match &standing {
            Standing::Succeeded => missing,
            Standing::Erred(it) | Standing::Wrong(it) | Standing::Excused(it) => Some(it.clone()),
        };
        let has_problem = problem.is_some();
        let obstacle = problem.map(|problem| (position.clone(), format!("{} {problem}", step.operation)));
        result.obstacle = result.obstacle.take().or(obstacle);
        let erred = matches!(standing, Standing::Erred(_));
        if !operation.read_only {
            result.lasting.clear();
        } else if pass.phase == Phase::Main && run.copy.journal().judge.has_lasting_answer(&position) {
            result.lasting.push(Reread { ask: ask.clone(), client: client.clone(), erred });
        }
        let is_late = matches!(standing, Standing::Wrong(_)) && operation.within.is_some();
        match pass.kind {
            Kind::Plain | Kind::Recovery(..) if has_problem => break,
            Kind::Struck | Kind::Exposed if operation.read_only && (erred || is_late) => {
                result.abandoned = Some(Reread { ask, client: client.clone(), erred });
                break;
            }
            Kind::Struck | Kind::Exposed if run.has_wrong_answer() || run.healing().never_ready.is_some() => {
                break;
            }
            _ => {}
        }
    }
    Ok(result)
}

async fn reason_to_skip(
    run: &TrialRun<'_>,
    pass: &Pass,
    client: &Client,
    step: &Step,
    operation: &Operation,
) -> Option<String> {
    if let (Some(moment), Kind::Struck) = (step.after, pass.kind)
        && timeout(run.policy.max_hold, run.events.wait(moment)).await.is_err()
    {
        return Some("the event that it waits for never came".to_owned());
    }
    let lacking = operation.inputs().into_iter().find(|input| !client.bindings.contains_key(*input));
    lacking.map(|input| format!("no step gave `{{{input}}}`"))
}

/// Performs a step with all its attempts. Also says which capture failed, if one did.
async fn perform(
    run: &TrialRun<'_>,
    pass: &Pass,
    client: &mut Client,
    step: &Step,
    ask: &mut Ask,
) -> Fallible<(Standing, Option<String>)> {
    let (copy, operation) = (run.copy, ask.operation(run.copy)?);
    let (started, had_cookies) = (copy.journal().now(), client.has_cookies());
    let Attempts { reply, standing, outcome, count, ended } = attempts(run, pass, client, step, ask).await?;

    let missing = client.capture(operation, &reply);
    let value = |name: &str| Some((name.to_owned(), client.bindings.get(name)?.clone()));
    let mut row = HistoryRow {
        seq: 0,
        trial: if pass.phase == Phase::Setup { 0 } else { run.number },
        phase: pass.phase,
        client: step.client,
        operation: step.operation.clone(),
        service: ready::service_of(copy, &ask.prepared.delivery),
        request: ask.prepared.request.line.clone(),
        outcome,
        status: reply.answer().map(|answer| answer.status),
        error: reply.answer().is_none().then(|| reply.to_string()),
        attempts: count,
        started,
        ended,
        trace_id: ask.trace_id.clone(),
        values: operation.value_names().into_iter().filter_map(value).collect(),
    };
    suite::record_requests(copy, &ask.position, &row);
    row.seq = copy.journal().judge.evidence().history.len() as u64 + 1;
    copy.record(Event::Performed(row));
    if standing == Standing::Succeeded {
        login::remember(copy, client, ask, &reply, had_cookies);
    } else if operation.success.is_some() && outcome != Outcome::Ok {
        client.forget(operation);
    }

    if matches!(pass.kind, Kind::Struck) {
        run.events.signal(Moment::StepEnded(step.id));
        faults::await_those_after(run, step.id).await;
    }
    // A lone service has no calls to tell apart.
    let is_last = run.trial.steps().last().is_none_or(|last| last.id == step.id);
    if !operation.read_only && run.policy.separates_steps && (is_last || !copy.is_alone()) {
        background::await_quiet(copy, background::time_to_rest(copy)).await?;
    }
    // A later step may undo what this one did to a table.
    if !operation.read_only && !is_last && pass.phase == Phase::Main && run.trial.faults().is_empty() {
        settle::look_for_changes(run).await?;
    }
    Ok((standing, missing))
}

struct Attempts {
    reply: Reply,
    standing: Standing,
    /// Of all attempts together.
    outcome: Outcome,
    count: u32,
    ended: ordeal_core::Timestamp,
}

async fn attempts(
    run: &TrialRun<'_>,
    pass: &Pass,
    client: &mut Client,
    step: &Step,
    ask: &mut Ask,
) -> Fallible<Attempts> {
    let (copy, operation) = (run.copy, ask.operation(run.copy)?);
    let is_timed = matches!(pass.kind, Kind::Struck);
    let faults = if is_timed { run.faults_at(step.id) } else { Vec::new() };
    let is_struck = faults.iter().any(|(index, fault)| fault.start(*index) != Moment::StepEnded(step.id));
    let is_repeated = is_struck || run.policy.repeats_reads && operation.read_only_is_guessed;
    let (mut since, mut count, mut all) = (copy.clock.now(), 0, Outcome::Fail);
    loop {
        let (is_first, sent) = (count == 0, copy.clock.now());
        let was_calm = is_timed && run.is_calm() && (!is_first || faults.is_empty());
        let reply = attempt(run, client, ask, is_timed && is_first).await?;
        let ended = copy.journal().now();
        let standing = run.standing(&ask.position);
        let latest = outcome(operation, &reply, &client.bindings, &copy.context.workload.rules.environment);
        (count, all) = (count + 1, combine(all, latest));
        if let Standing::Erred(error) = &standing
            && run.policy.trusts_readiness
            && was_calm
            && run.is_calm()
            && operation.within.is_none()
        {
            run.give_up(format!("{} {error}", step.operation));
        }
        if is_first || !operation.read_only {
            faults::await_end(run, &faults, is_first && latest != Outcome::Ok).await;
        }
        if is_first && is_struck {
            since = copy.clock.now();
        }
        let retries = latest == Outcome::Unknown && count <= step.retry;
        let rereads = operation.read_only
            && (is_first && is_repeated || keeps_asking(run, pass.kind, operation, &standing, since));
        if run.healing().never_ready.is_some() || !(retries || rereads) {
            return Ok(Attempts { reply, standing, outcome: all, count, ended });
        }
        if !(is_first && is_struck) {
            copy.note_idle(Wait::Deadline, since.at.elapsed(), sent.at.elapsed());
            pause(since).await;
        }
    }
}

/// Whether a read that has been going on `since` then is asked once more.
fn keeps_asking(
    run: &TrialRun<'_>,
    kind: Kind,
    operation: &Operation,
    standing: &Standing,
    since: Mark,
) -> bool {
    let clock = &run.copy.clock;
    match (standing, operation.within, kind) {
        (Standing::Succeeded | Standing::Excused(_), ..) | (Standing::Wrong(_), None, _) => false,
        (Standing::Erred(_), within, Kind::Struck) => {
            let time = run.copy.config().app().recover_within.max(within.unwrap_or_default());
            !run.is_overdue(since, time + run.healing().grace)
        }
        (_, Some(within), Kind::Struck) => {
            !run.is_overdue(since.or_later(run.healing().ready), within + run.healing().grace)
        }
        (_, Some(_), Kind::Recovery(began, time)) => clock.since(began) < time,
        (_, Some(within), _) => clock.since(since) < within + run.policy.allowance,
        (Standing::Erred(_), None, _) => false,
    }
}

/// Gives a read another chance. Errors are waited out for `patience`.
pub(super) async fn ask_again(run: &TrialRun<'_>, read: Reread, patience: Duration) -> Fallible<Standing> {
    let Reread { mut ask, mut client, .. } = read;
    let (since, operation) = (run.copy.clock.now(), ask.operation(run.copy)?);
    loop {
        attempt(run, &mut client, &mut ask, false).await?;
        let standing = run.standing(&ask.position);
        let may_mend = matches!(standing, Standing::Erred(_)) && run.copy.clock.since(since) < patience;
        if !may_mend && !keeps_asking(run, Kind::Plain, operation, &standing, since) {
            return Ok(standing);
        }
        pause(since).await;
    }
}
