//! One client's way through its steps.

use cookie_store::{CookieStore, RawCookie};
use ordeal_core::config::Operation;
use ordeal_core::{Bindings, HistoryRow, Outcome, Phase, Placement, Step, StepId};
use ordeal_trace::{Event, Position, Purpose, Reply, Request};
use serde_json::Value as Json;
use tokio::time::Instant;

use super::faults::Schedule;
use super::send::Ask;
use super::{Manner, Session, pause};
use crate::client::{Delivery, Prepared};
use crate::error::{Fallible, Trouble};
use crate::judge::Ruling;
use crate::judge::answer::{Document, combine, has_expected_status, outcome};
use crate::values::{Values, bind_lets, stream};

/// What one client remembers.
#[derive(Clone, Default)]
pub(super) struct Client {
    pub(super) bindings: Bindings,
    cookies: CookieStore,
}

impl Client {
    pub(super) fn add_cookies(&self, delivery: &Delivery, request: &mut Request) {
        let Delivery::Http { url, .. } = delivery else { return };
        let mut cookies: Vec<String> =
            self.cookies.get_request_values(url).map(|(name, value)| format!("{name}={value}")).collect();
        cookies.sort();
        match request.headers.iter_mut().find(|(name, _)| name == "cookie") {
            _ if cookies.is_empty() => {}
            Some((_, given)) => *given = format!("{given}; {}", cookies.join("; ")),
            None => request.headers.push(("cookie".to_owned(), cookies.join("; "))),
        }
    }

    pub(super) fn keep_cookies(&mut self, delivery: &Delivery, reply: &Reply) {
        let (Delivery::Http { url, .. }, Some(answer)) = (delivery, reply.answer()) else { return };
        let set = answer.headers.iter().filter(|(name, _)| name == "set-cookie");
        self.cookies.store_response_cookies(set.filter_map(|(_, it)| RawCookie::parse(it.clone()).ok()), url);
    }
}

/// The circumstances of a pass.
pub(super) struct Pass<'a> {
    pub(super) phase: Phase,
    pub(super) number: u32,
    pub(super) seed: u64,
    /// Only a trial's main pass has these.
    pub(super) manner: Option<Manner<'a>>,
    pub(super) schedule: Option<&'a Schedule<'a>>,
    /// In a recovery pass, when polling has to end.
    pub(super) deadline: Option<Instant>,
    /// In a control pass, the write that is left out.
    pub(super) omit: Option<StepId>,
}

impl Pass<'_> {
    pub(super) fn plain(phase: Phase, number: u32, seed: u64) -> Self {
        Self { phase, number, seed, manner: None, schedule: None, deadline: None, omit: None }
    }
}

/// How a client's pass ended.
#[derive(Default)]
pub(super) struct Passed<'a> {
    /// The first thing that kept it from being wholly successful.
    pub(super) obstacle: Option<String>,
    /// The read on which the client gave up, which can be asked again.
    pub(super) abandoned: Option<Abandoned<'a>>,
}

#[derive(Clone)]
pub(super) struct Abandoned<'a> {
    pub(super) ask: Ask<'a>,
    pub(super) client: Client,
    /// It gave errors all the time, rather than an answer that was not the awaited one.
    pub(super) erred: bool,
}

/// Where a step stands after an attempt.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Standing {
    Succeeded,
    Erred(String),
    Wrong(String),
    /// Nothing can be concluded from its answer.
    Excused(String),
}

impl<'a> Session<'a> {
    pub(super) async fn pass(
        &self,
        pass: &Pass<'_>,
        client: &mut Client,
        steps: &[Step],
    ) -> Fallible<Passed<'a>> {
        let mut passed = Passed::default();
        for step in steps {
            let Some(ask) = self.prepare(pass, client, step)? else {
                if pass.omit != Some(step.id) {
                    passed.obstacle.get_or_insert_with(|| format!("{} lacked an input", step.operation));
                }
                continue;
            };
            let (standing, missing) = self.perform(pass, client, step, &ask).await?;
            let problem = match &standing {
                Standing::Succeeded => missing,
                Standing::Erred(it) | Standing::Wrong(it) | Standing::Excused(it) => Some(it.clone()),
            };
            let has_problem = problem.is_some();
            passed.obstacle = passed.obstacle.or(problem.map(|it| format!("{} {it}", step.operation)));
            let Some(manner) = pass.manner.filter(|manner| manner.purpose != Purpose::WarmUp) else {
                if has_problem && pass.phase != Phase::Control {
                    break;
                }
                continue;
            };
            let erred = matches!(standing, Standing::Erred(_));
            let is_late = matches!(standing, Standing::Wrong(_)) && ask.operation.within.is_some();
            if ask.operation.read_only && (erred || is_late) {
                passed.abandoned = Some(Abandoned { ask, client: client.clone(), erred });
                break;
            }
            if self.has_lied(manner.enough)
                || pass.schedule.is_some_and(|it| it.healing().never_ready.is_some())
            {
                break;
            }
        }
        Ok(passed)
    }

    /// Makes a step's request, or gives `None` if the step is not to be sent.
    fn prepare(&self, pass: &Pass<'_>, client: &mut Client, step: &Step) -> Fallible<Option<Ask<'a>>> {
        let name = &step.operation;
        let fail = |problem: String| Trouble::Workload(format!("{name} cannot be sent: {problem}"));
        let operation =
            self.config().operation(name).ok_or_else(|| fail("there is no such operation".into()))?;
        let position = Position {
            phase: pass.phase,
            pass: pass.number,
            client: step.client,
            step: step.id,
            operation: name.clone(),
        };
        if let Some(input) =
            operation.inputs().into_iter().find(|input| !client.bindings.contains_key(*input))
        {
            operation.outputs().for_each(|output| drop(client.bindings.shift_remove(output)));
            self.record(Event::Skipped { position, reason: format!("`{{{input}}}` was never captured") })?;
            return Ok(None);
        }
        let environment = &self.engine.workload.rules.environment;
        bind_lets(operation, &mut client.bindings, environment, pass.seed, &position)
            .map_err(|error| fail(error.to_string()))?;
        if pass.omit == Some(step.id) {
            return Ok(None);
        }
        let random = stream(pass.seed, &position, "request");
        let prepared = Prepared::new(operation, &mut Values::new(&client.bindings, environment, random));
        Ok(Some(Ask { operation, position, prepared: prepared.map_err(fail)? }))
    }

    /// Performs a step with all its attempts. Also says which capture failed, if one did.
    async fn perform(
        &self,
        pass: &Pass<'_>,
        client: &mut Client,
        step: &Step,
        ask: &Ask<'_>,
    ) -> Fallible<(Standing, Option<String>)> {
        let operation = ask.operation;
        let (ask, trace_id) = self.traced(pass, ask);
        let faults = pass.schedule.map(|schedule| schedule.at(step.id)).unwrap_or_default();
        let (started, mut since) = (self.journal().now(), Instant::now());
        let (mut attempts, mut all) = (0, Outcome::Fail);
        let (reply, standing, ended) = loop {
            let striking = if attempts == 0 { &faults[..] } else { &[] };
            let calm = pass.schedule.filter(|it| self.config().app.ready_means_working && it.is_calm());
            let reply = self.attempt(pass, client, &ask, striking).await?;
            let ended = self.journal().now();
            let latest = outcome(operation, &reply);
            (attempts, all) = (attempts + 1, combine(all, latest));
            let standing = self.standing(&ask.position);
            if let (Some(schedule), Standing::Erred(error)) = (calm.filter(|it| it.is_calm()), &standing)
                && pass.manner.is_some_and(|manner| manner.purpose != Purpose::WarmUp)
                && operation.within.is_none()
                && (attempts > 1 || faults.is_empty())
            {
                schedule.give_up(format!("{} {error}", step.operation));
            }
            if attempts == 1 || !operation.read_only {
                self.await_faults(&faults, attempts == 1 && latest != Outcome::Ok).await;
            }
            let is_struck = attempts == 1 && faults.iter().any(|fault| fault.placement() != Placement::After);
            if is_struck {
                since = Instant::now();
            }
            let is_down = pass.schedule.is_some_and(|schedule| schedule.healing().never_ready.is_some());
            let retries = latest == Outcome::Unknown && attempts <= step.retry;
            let rereads =
                operation.read_only && (is_struck || self.keeps_asking(pass, operation, &standing, since));
            if is_down || !(retries || rereads) {
                break (reply, standing, ended);
            }
            if !is_struck {
                pause(since).await;
            }
        };

        let missing = capture(operation, &reply, &mut client.bindings);
        let value = |name: &str| Some((name.to_owned(), client.bindings.get(name)?.clone()));
        let seq = self.journal().judge.evidence().history.len() as u64 + 1;
        self.record(Event::Performed(HistoryRow {
            seq,
            trial: if pass.phase == Phase::Setup { 0 } else { self.trials },
            phase: pass.phase,
            client: step.client,
            operation: step.operation.clone(),
            service: self.service_of(&ask.prepared.delivery),
            request: ask.prepared.request.line.clone(),
            outcome: all,
            status: reply.answer().map(|answer| answer.status),
            error: reply.answer().is_none().then(|| reply.to_string()),
            attempts,
            started,
            ended,
            trace_id,
            values: operation.value_names().into_iter().filter_map(value).collect(),
        }))?;

        for fault in faults.iter().filter(|fault| fault.placement() == Placement::After) {
            fault.due.cancel();
            if fault.is_on_call() { fault.injected.cancelled().await } else { fault.over.cancelled().await }
        }
        if !operation.read_only && pass.manner.is_some_and(|manner| manner.purpose == Purpose::Record) {
            self.await_quiet(self.config().app.settle + self.poll_interval).await?;
        }
        Ok((standing, missing))
    }

    /// The request with a W3C `traceparent`, unless the operation sets its own, and the trace id.
    fn traced<'b>(&self, pass: &Pass<'_>, ask: &Ask<'b>) -> (Ask<'b>, String) {
        let mut ask = ask.clone();
        let headers = &mut ask.prepared.request.headers;
        if let Some((_, own)) = headers.iter().find(|(name, _)| name == "traceparent") {
            let trace_id = own.split('-').nth(1).unwrap_or_default().to_owned();
            return (ask, trace_id);
        }
        let mut random = stream(pass.seed, &ask.position, &format!("trace/{}", self.trials));
        let trace_id = random.hex(16);
        headers.push(("traceparent".to_owned(), format!("00-{trace_id}-{}-01", random.hex(8))));
        (ask, trace_id)
    }

    /// Whether a read that has been going on `since` then is asked once more.
    pub(super) fn keeps_asking(
        &self,
        pass: &Pass<'_>,
        operation: &Operation,
        standing: &Standing,
        since: Instant,
    ) -> bool {
        let recover_within = self.config().app.recover_within;
        let is_patient = pass.manner.is_some_and(|manner| manner.purpose != Purpose::WarmUp);
        let deadline = match (standing, operation.within, pass.schedule.filter(|_| is_patient)) {
            (Standing::Succeeded | Standing::Excused(_), ..) | (Standing::Wrong(_), None, _) => return false,
            (Standing::Erred(_), within, Some(schedule)) => {
                schedule.deadline(since, recover_within.max(within.unwrap_or_default()))
            }
            (Standing::Wrong(_), Some(within), Some(schedule)) => {
                schedule.deadline(since.max(schedule.healing().ready_at.unwrap_or(since)), within)
            }
            (_, Some(within), None) => {
                let allowance = pass.manner.map(|manner| self.allowance(manner.purpose)).unwrap_or_default();
                pass.deadline.unwrap_or(since + within + allowance)
            }
            (Standing::Erred(_), None, None) => return false,
        };
        Instant::now() < deadline
    }

    pub(super) fn standing(&self, position: &Position) -> Standing {
        let journal = self.journal();
        let rulings = journal.judge.asked().get(position).map_or(&[][..], |asked| &asked.rulings);
        let said =
            |it: &crate::judge::answer::Mismatch| format!("expected {}, got {}", it.expected, it.actual);
        let wrong = rulings.iter().find_map(|ruling| match ruling {
            Ruling::Wrong(mismatch) => Some(Standing::Wrong(said(mismatch))),
            _ => None,
        });
        wrong.unwrap_or_else(|| match rulings.first() {
            Some(Ruling::Held) => Standing::Succeeded,
            Some(Ruling::Error(mismatch)) => Standing::Erred(said(mismatch)),
            Some(Ruling::NeedsControl(mismatch)) => Standing::Excused(said(mismatch)),
            Some(Ruling::Excused(reason)) => Standing::Excused(format!("was not judged: {reason}")),
            Some(Ruling::Wrong(_)) | None => Standing::Excused("was not judged".to_owned()),
        })
    }

    /// Whether an answer so far was wrong for good, and that is enough to end the trial.
    pub(super) fn has_lied(&self, enough: super::Enough<'_>) -> bool {
        let is_final = |failure: &&ordeal_core::Failure| {
            let operation = failure.request.as_ref().and_then(|it| self.config().operation(&it.operation));
            operation.is_some_and(|operation| operation.within.is_none())
        };
        let journal = self.journal();
        let judged = journal.judge.has_doubted().then(|| journal.judge.judged()).flatten();
        judged.is_some_and(|judged| judged.failures().filter(is_final).any(enough))
    }
}

/// Binds an operation's captures, and says which one an answer with the right status lacked.
fn capture(operation: &Operation, reply: &Reply, bindings: &mut Bindings) -> Option<String> {
    let answer = reply.answer().filter(|answer| has_expected_status(operation, answer));
    let document = answer.map(Document::new);
    let mut missing = None;
    for (name, selector) in &operation.captures {
        let found = document.as_ref().and_then(|document| document.select(selector).into_iter().next());
        match found.filter(|value| *value != Json::Null) {
            Some(value) => drop(bindings.insert(name.clone(), value)),
            None => {
                bindings.shift_remove(name);
                missing = missing.or(answer.map(|answer| {
                    let body = ordeal_core::excerpt(&answer.body, 160);
                    format!("could not capture `{name}`: {selector} matches nothing in {body}")
                }));
            }
        }
    }
    missing
}
