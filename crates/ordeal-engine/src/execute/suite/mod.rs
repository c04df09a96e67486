//! Runs a team's own tests against a copy, and turns their requests into operations.

mod addresses;
mod failure;

use std::time::Duration;

use ordeal_core::config::Operation;
use ordeal_core::evidence::{HistoryRow, Outcome};
use ordeal_core::limit::{MIB, read_file};
use ordeal_core::template::Bindings;
use ordeal_core::text::excerpt;
use ordeal_faults::Outsider;
use ordeal_oracle::judge::outcome;
use ordeal_oracle::values::Environment;
use ordeal_trace::{Event, Position, Reply, Request};
use tokio::time::{sleep, timeout};

use self::addresses::JUNIT;
use super::AppCopy;
use super::client::Client;
use super::clock::POLL;
use crate::driver::{reply_of, run_command};
use crate::error::{Fallible, Trouble};
use crate::traffic::{Recorded, header, recognise};
pub(crate) use addresses::{Suites, needs_published_ports};

const LARGEST_REPORT: u64 = 64 * MIB;

pub(super) async fn run(
    copy: &AppCopy<'_>,
    (service, words, variables): (Option<&str>, &[String], &Environment),
    limit: Duration,
    on_sent: &(dyn Fn() + Sync),
) -> Fallible<Reply> {
    let suites = copy.suites.as_ref().ok_or_else(|| Trouble::Workload("there are no tests".to_owned()))?;
    let _turn = suites.turn.lock().await;
    copy.observe().await?;
    suites.recorder.take();
    on_sent();
    let mut reply = match service {
        Some(service) => in_service(copy, service, words, limit).await?,
        None => suites.recorder.during(copy, here(copy, words, variables, limit)).await?,
    };
    let traffic = suites.recorder.take();
    if traffic.is_cut() {
        return Err(Trouble::Workload(
            "the tests' traffic is over the limit of 512 MiB; run fewer of them".to_owned(),
        ));
    }
    let (is_silent, requests) = (traffic.is_empty(), traffic.into_requests());
    if let Reply::Answered(answer) = &mut reply {
        if answer.status == 0 && is_silent {
            return Err(Trouble::Workload(
                "the tests passed without calling the copy; have them call a port that the Compose file publishes, or \
                 pass them ${ORDEAL_URL}"
                    .to_owned(),
            ));
        } else if answer.status != 0 {
            let report = read_report(copy, service, &variables[JUNIT]).await.unwrap_or_default();
            let printed = format!("{}\n{}", answer.body, header(&answer.headers, "stderr"));
            let failure = failure::describe(&report, &printed);
            let is_answered = |it: &Recorded| it.ended.is_some() && it.exchange.answer.status < 400;
            if !requests.is_empty() && requests.iter().all(is_answered) && copy.journal().judge.is_disturbed()
            {
                suites.warning.call_once(|| copy.context.note(format!(
                    "after a fault a test failed although none of its requests did ({}); if that is a promise, state \
                     it as an [[invariant]]",
                    excerpt(&copy.journal().redactor().mask(&failure), 200)
                )));
            }
            answer.headers.insert(0, ("failure".to_owned(), failure));
        }
    }
    suites.requests.lock().extend(requests);
    Ok(reply)
}

async fn here(
    copy: &AppCopy<'_>,
    words: &[String],
    variables: &Environment,
    limit: Duration,
) -> Fallible<Reply> {
    let own = std::env::var("PYTEST_ADDOPTS").unwrap_or_default();
    // The command line comes after these options, so a report that it names still wins.
    let for_pytest = ("PYTEST_ADDOPTS".to_owned(), format!("'--junitxml={}' {own}", variables[JUNIT]));
    let variables: Vec<_> = variables.clone().into_iter().chain([for_pytest]).collect();
    match timeout(limit, Outsider::capture(words, &copy.context.workload.directory, &variables)).await {
        Ok(Ok(output)) => Ok(reply_of(&output)),
        Ok(Err(cause)) => Err(Trouble::Workload(format!("could not run `{}`: {cause}", words[0]))),
        Err(_) => Ok(Reply::Lost(format!("timed out after {limit:?}"))),
    }
}

async fn in_service(copy: &AppCopy<'_>, service: &str, words: &[String], limit: Duration) -> Fallible<Reply> {
    let mut command = std::pin::pin!(run_command(&*copy.app, service, words, limit));
    // The agent keeps only so much traffic.
    loop {
        let reply = tokio::select! {
            reply = &mut command => Some(reply?),
            () = sleep(POLL) => None,
        };
        copy.observe().await?;
        match reply {
            // An engine cannot end a command, and its requests would mix with those of the next run.
            Some(Reply::Lost(reason)) => {
                return Err(Trouble::Workload(format!(
                    "the tests in {service} did not end: {reason}; if they need longer, raise `timeout`"
                )));
            }
            Some(reply) => return Ok(reply),
            None => {}
        }
    }
}

async fn read_report(copy: &AppCopy<'_>, service: Option<&str>, path: &str) -> Option<Vec<u8>> {
    match service {
        Some(service) => copy.app.read_files(service, &[path.to_owned()]).await.ok()?.pop()?,
        None => read_file(path, LARGEST_REPORT).ok(),
    }
}

/// Adds a row to the history for each request of the run that `suite` is the row of.
pub(super) fn record_requests(copy: &AppCopy<'_>, position: &Position, suite: &HistoryRow) {
    let is_suite = copy.config().operation(&suite.operation).is_some_and(|it| it.action.is_tests());
    let requests = copy
        .suites
        .as_ref()
        .filter(|_| is_suite)
        .map(|it| std::mem::take(&mut *it.requests.lock()))
        .unwrap_or_default();
    let (workload, config) = (copy.context.workload, copy.config());
    let environment = &workload.rules.environment;
    let described = config.operations().iter().filter(|it| it.sent_by.as_deref() == Some(&suite.operation));
    let described: Vec<_> = described.map(|it| (it, workload.destination_of(it))).collect();
    for Recorded { to, exchange, started, ended } in requests {
        let to_it = described.iter().filter(|(_, own)| {
            own.as_ref().is_some_and(|it| it.service.as_ref() == Some(&to.0) && it.port == to.1)
        });
        let known = to_it.map(|it| it.0).find_map(|it| Some((it, recognise(it, &exchange, environment)?)));
        let reply = match ended {
            Some(_) => Reply::Answered(exchange.answer.clone()),
            None => Reply::Lost("the connection ended".to_owned()),
        };
        let (operation, outcome, values) = match known {
            Some((operation, sent)) => {
                let outcome = outcome(operation, &reply, &sent, environment);
                (operation.name.value.clone(), outcome, with_captures(operation, sent, &reply))
            }
            None => (format!("{} {}", exchange.method, exchange.path()), by_status(&reply), Bindings::new()),
        };
        let line = format!("{} {}{}", exchange.method, exchange.origin, exchange.target);
        let trace_id =
            header(&exchange.headers, "traceparent").split('-').nth(1).unwrap_or_default().to_owned();
        let request =
            Request { line, headers: exchange.headers, body: String::from_utf8_lossy(&exchange.body).into() };
        let mut journal = copy.journal();
        journal.expect(
            &Position { operation: operation.clone(), ..position.clone() },
            &values,
            &request,
            Some(&reply),
        );
        let row = HistoryRow {
            seq: journal.judge.evidence().history.len() as u64 + 1,
            operation,
            service: to.0,
            request: request.line,
            outcome,
            status: reply.answer().map(|answer| answer.status),
            error: ended.is_none().then(|| reply.to_string()),
            started,
            ended: ended.unwrap_or(suite.ended.max(started)),
            trace_id,
            values,
            ..suite.clone()
        };
        journal.record(Event::Performed(row));
    }
}

fn with_captures(operation: &Operation, sent: Bindings, reply: &Reply) -> Bindings {
    let mut client = Client::default();
    client.capture(operation, reply);
    sent.into_iter().chain(client.bindings).collect()
}

fn by_status(reply: &Reply) -> Outcome {
    match reply.answer().map(|answer| answer.status) {
        Some(..300) => Outcome::Ok,
        Some(status @ 400..499) if status != 408 => Outcome::Fail,
        _ => Outcome::Unknown,
    }
}
