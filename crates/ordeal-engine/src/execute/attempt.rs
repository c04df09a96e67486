//! One attempt at a step, with the faults that are anchored to it.

use std::time::Duration;

use ordeal_core::config::Operation;
use ordeal_core::fault_spec::Stay;
use ordeal_core::{FaultKind, Moment, PlannedFault, Target};
use ordeal_oracle::judge::answer::has_expected_status;
use ordeal_oracle::values::{Draw, stream};
use ordeal_trace::{Event, Exchange, Position, Reply, Request};

use super::client::{Ask, Client};
use super::deliver::deliver;
use super::trial_run::TrialRun;
use super::{AppCopy, background, login, ready, throttle};
use crate::driver::{Delivery, Prepared};
use crate::error::{Fallible, Trouble};

const MOST_REDIRECTS: usize = 10;
/// An answer counts as slow if it takes five times as long as usual, and this much more.
pub(super) const NOTICEABLE: Duration = Duration::from_millis(500);

impl Ask {
    pub(super) fn new(run: &TrialRun<'_>, client: &Client, position: Position, draw: Draw) -> Fallible<Self> {
        let (prepared, trace_id) = prepare(run.copy, client, &position, (&draw, run.number))?;
        Ok(Self { position, prepared, trace_id, draw, trial: run.number, follow_up: None })
    }

    /// The same request, with the credentials that the client has now.
    pub(super) fn prepare_again(&mut self, copy: &AppCopy<'_>, client: &Client) -> Fallible {
        self.prepared = prepare(copy, client, &self.position, (&self.draw, self.trial))?.0;
        Ok(())
    }

    pub(super) fn operation<'a>(&self, copy: &AppCopy<'a>) -> Fallible<&'a Operation> {
        operation(copy, &self.position.operation)
    }
}

pub(super) fn operation<'a>(copy: &AppCopy<'a>, name: &str) -> Fallible<&'a Operation> {
    copy.config().operation(name).ok_or_else(|| cannot_send(name, "there is no such operation"))
}

pub(super) fn cannot_send(operation: &str, problem: impl std::fmt::Display) -> Trouble {
    Trouble::Workload(format!("{operation} cannot be sent: {problem}"))
}

/// The request with a W3C `traceparent`, unless the operation sets its own, and the trace id.
fn prepare(
    copy: &AppCopy<'_>,
    client: &Client,
    position: &Position,
    (draw, trial): (&Draw, u32),
) -> Fallible<(Prepared, String)> {
    let (workload, operation) = (copy.context.workload, operation(copy, &position.operation)?);
    let mut random = stream(draw.seed, position, &format!("trace/{trial}"));
    let trace_id = random.hex(16);
    let suites = copy.suites.as_ref().filter(|_| operation.action.is_tests());
    let own = suites.map(|suites| suites.variables(workload, operation, &trace_id)).unwrap_or_default();
    let environment = workload.rules.environment.clone().into_iter().chain(own.clone()).collect();
    let prepared = Prepared::new(operation, &mut draw.values(&client.bindings, &environment, "request"));
    let mut prepared = prepared.map_err(|problem| cannot_send(&position.operation, problem))?;
    if let Delivery::Tests { variables, .. } = &mut prepared.delivery {
        *variables = own;
    }
    let headers = &mut prepared.request.headers;
    if let Some((_, own)) = headers.iter().find(|(name, _)| name == "traceparent") {
        let trace_id = own.split('-').nth(1).unwrap_or_default().to_owned();
        return Ok((prepared, trace_id));
    }
    headers.push(("traceparent".to_owned(), format!("00-{trace_id}-{}-01", random.hex(8))));
    Ok((prepared, trace_id))
}

/// Sends a request and records what came of it. `is_struck` says that the trial's faults are timed by this attempt.
pub(super) async fn attempt(
    run: &TrialRun<'_>,
    client: &mut Client,
    ask: &mut Ask,
    is_struck: bool,
) -> Fallible<Reply> {
    let (copy, step, operation) = (run.copy, ask.position.step, ask.operation(run.copy)?);
    let faults = if is_struck { run.faults_at(step) } else { Vec::new() };
    if !faults.is_empty() {
        throttle::rest(run, &operation.name).await;
    }
    if is_struck {
        run.events.signal(Moment::StepDue(step));
        run.await_injection(Moment::StepDue(step)).await;
    }
    // Calls that are observed between `Sending` and `Exchanged` were made during the attempt.
    if run.policy.separates_steps {
        background::observe_channels(copy).await?;
    }
    copy.journal().expect(&ask.position, &client.bindings, &ask.prepared.request, None);
    copy.record(Event::Sending { position: ask.position.clone(), line: ask.prepared.request.line.clone() });
    let began = copy.clock.now();
    // A client that left would end the service's own call, which is then never given up.
    let is_held = |(_, it): &(usize, &PlannedFault)| {
        it.until.is_some() || it.fault.kind.spec().stay == Stay::UntilCallerGivesUp
    };
    let limit =
        operation.timeout + if faults.iter().any(is_held) { run.policy.max_hold } else { Duration::ZERO };
    let gives_up = async {
        match faults.iter().find(|(_, it)| it.fault.kind == FaultKind::GiveUp) {
            Some((index, _)) => run.events.wait(Moment::FaultFired(*index)).await,
            None => std::future::pending().await,
        }
    };
    let (mut request, mut reply) = tokio::select! {
        biased;
        sent = send_as_a_client(run, client, ask, (limit, is_struck)) => sent?,
        () = gives_up => (ask.prepared.request.clone(), Reply::Lost("the client gave up".to_owned())),
    };
    let is_expected = reply.answer().is_some_and(|answer| has_expected_status(operation, answer));
    let took = copy.clock.since(began);
    {
        let mut profile = copy.context.profile();
        let usual = profile.latencies.get(&ask.position.operation).copied();
        if reply.answer().is_some() && faults.is_empty() {
            profile
                .latencies
                .insert(ask.position.operation.clone(), usual.map_or(took, |usual| usual.min(took)));
        }
        let is_slow = usual.is_some_and(|it| took > 5 * it + NOTICEABLE) && copy.clock.was_calm_since(began);
        if !is_expected || is_slow {
            run.note_sign(format!("{} got {reply} after {took:.1?}", ask.position.operation));
        }
    }
    if run.policy.separates_steps {
        background::observe_channels(copy).await?;
    }

    // A fault takes longer to inject than most requests take, so the client gets no reply until then.
    if is_struck && run.events.has(Moment::StepSent(step)) {
        run.await_injection(Moment::StepSent(step)).await;
    }
    if let Some(cause) = reply.answer().and_then(|_| loss(run, &ask.prepared.delivery, &faults)) {
        (reply, ask.follow_up) = (Reply::Lost(cause.to_owned()), None);
    }
    if let (Reply::Answered(answer), Some((tampered, change))) = (&mut reply, &run.policy.tamper)
        && *tampered == step
    {
        *answer = change.apply(answer);
    }
    client.keep_cookies(&copy.context.workload.http.hosts, &ask.prepared.delivery, &reply);
    // A trace id differs in every pass, and would make equal requests look different.
    request.headers.retain(|(name, _)| name != "traceparent");
    let (position, values) = (ask.position.clone(), client.bindings.clone());
    copy.record(Event::Exchanged(Exchange { position, values, request, reply: reply.clone() }));
    if is_struck {
        run.events.signal(Moment::StepAttempted(step));
    }
    Ok(reply)
}

/// Waits for a rate limit, and logs in again if the session is gone. Neither answer says anything of the app.
async fn send_as_a_client(
    run: &TrialRun<'_>,
    client: &mut Client,
    ask: &mut Ask,
    (limit, is_struck): (Duration, bool),
) -> Fallible<(Request, Reply)> {
    let (copy, operation) = (run.copy, ask.operation(run.copy)?);
    let (is_http, mut may_log_in) = (ask.prepared.path().is_some(), !operation.setup);
    loop {
        let (request, reply) = send(run, client, ask, (limit, is_struck)).await?;
        let Some(answer) = reply.answer().filter(|_| is_http) else { return Ok((request, reply)) };
        let is_expected = has_expected_status(operation, answer);
        let wants_login = !is_expected && [401, 403, 419].contains(&answer.status)
            || login::is_redirect(copy, client, ask, answer);
        let was_calm = run.is_calm();
        if is_expected {
            throttle::end(copy, &operation.name);
        } else if let Some(waited) = throttle::wait(copy, &ask.position, answer).await? {
            throttle::note(run, &operation.name, waited, (is_struck, was_calm));
            continue;
        }
        if !(wants_login
            && std::mem::take(&mut may_log_in)
            && login::again(copy, client, Some(operation)).await?)
        {
            return Ok((request, reply));
        }
        let how = format!("got {reply}, and logged in again");
        copy.record(Event::Coped { position: ask.position.clone(), how });
        ask.prepare_again(copy, client)?;
    }
}

/// The request as the operation made it, and the answer at the end of its redirects.
async fn send(
    run: &TrialRun<'_>,
    client: &mut Client,
    ask: &mut Ask,
    (limit, is_struck): (Duration, bool),
) -> Fallible<(Request, Reply)> {
    let (copy, hosts) = (run.copy, &run.copy.context.workload.http.hosts);
    let with_cookies = |prepared: &Prepared| {
        let mut request = prepared.request.clone();
        client.add_cookies(hosts, &prepared.delivery, &mut request);
        request
    };
    let first = ask.follow_up.clone().unwrap_or_else(|| ask.prepared.clone());
    let (shown, request) = (with_cookies(&ask.prepared), with_cookies(&first));
    copy.journal().expect(&ask.position, &client.bindings, &request, None);
    let on_sent = || {
        if is_struck {
            run.events.signal(Moment::StepSent(ask.position.step));
        }
    };
    let mut reply = deliver(copy, &first.delivery, &request, limit, &on_sent).await?;
    // The logs and calls that led to the reply may be stored before it is.
    copy.journal().expect(&ask.position, &client.bindings, &request, Some(&reply));
    reply.answer().inspect(|answer| login::note_answer(copy, client, ask, answer));
    let is_turned_away = reply.answer().is_some_and(|answer| login::is_redirect(copy, client, ask, answer));
    if ask.operation(copy)?.follow_redirects && !is_turned_away {
        let last;
        (reply, last) = follow_redirects(copy, client, ask, first, reply).await?;
        ask.follow_up = Some(last).filter(|last| last.is_get() && !ask.prepared.is_get());
    }
    match &mut reply {
        Reply::Answered(answer) => answer.redirected = ask.follow_up.is_some(),
        Reply::Refused(reason) if ask.follow_up.is_some() => reply = Reply::Lost(std::mem::take(reason)),
        _ => {}
    }
    Ok((shown, reply))
}

/// The answer at the end of a chain of redirects, and the request that got it.
pub(super) async fn follow_redirects(
    copy: &AppCopy<'_>,
    client: &mut Client,
    ask: &Ask,
    mut sent: Prepared,
    mut reply: Reply,
) -> Fallible<(Reply, Prepared)> {
    let (hosts, limit) = (&copy.context.workload.http.hosts, ask.operation(copy)?.timeout);
    for _ in 0..MOST_REDIRECTS {
        let Some(next) = reply.answer().and_then(|answer| sent.redirected(answer)) else { break };
        client.keep_cookies(hosts, &sent.delivery, &reply);
        let mut request = next.request.clone();
        client.add_cookies(hosts, &next.delivery, &mut request);
        reply = match deliver(copy, &next.delivery, &request, limit, &|| {}).await? {
            // The first request did arrive.
            Reply::Refused(reason) => Reply::Lost(reason),
            reply => reply,
        };
        copy.journal().expect(&ask.position, &client.bindings, &request, Some(&reply));
        sent = next;
    }
    Ok((reply, sent))
}

/// Why an answer does not reach the client, if it does not.
fn loss(run: &TrialRun<'_>, delivery: &Delivery, faults: &[(usize, &PlannedFault)]) -> Option<&'static str> {
    faults.iter().find_map(|&(index, planned)| {
        let fault = &planned.fault;
        if fault.target == Target::Client {
            run.events.signal(Moment::FaultFired(index));
            return Some(match fault.kind {
                FaultKind::DelayResponse => "the reply came too late",
                FaultKind::CorruptResponse => "the reply was garbled",
                _ => "the reply was lost",
            });
        }
        let dies_with_it = matches!(planned.start(index), Moment::StepSent(_))
            && matches!(fault.kind, FaultKind::Kill | FaultKind::Replace)
            && run.events.has(Moment::FaultFired(index))
            && fault.target.services() == [ready::service_of(run.copy, delivery)];
        dies_with_it.then_some("the service was killed before its reply arrived")
    })
}
