//! A trace as a timeline.

use std::collections::HashSet;

use ordeal_core::evidence::{FaultRecord, Phase};
use ordeal_core::text::excerpt;
use ordeal_core::{Firing, Timestamp};
use ordeal_trace::{Entry, Event, Exchange, Lifecycle, Position, Purpose, Recovery, Trace};
use serde_json::{Value as Json, json};

use crate::page::{Page, counted};

/// One line of a timeline. `docs/results.md` lists the kinds, which programs rely on.
struct Line<'a> {
    kind: &'static str,
    text: String,
    /// All that was stored of an answer.
    body: Option<&'a str>,
}

impl Line<'_> {
    fn new(kind: &'static str, text: impl Into<String>) -> Self {
        Self { kind, text: text.into(), body: None }
    }

    fn is_detail(&self) -> bool {
        ["call", "log", "span", "dropped", "read", "trial_ended"].contains(&self.kind)
    }

    fn indent(&self) -> usize {
        match self.kind {
            "request" | "skipped" | "coped" | "inject" | "heal" | "recovery" | "broke" | "trial_ended" => 2,
            _ if self.is_detail() => 4,
            _ => 0,
        }
    }
}

/// One line for each request, fault and lifecycle action. `in_full` adds calls, logs, spans and reads.
pub fn timeline(trace: &Trace, in_full: bool) -> String {
    let mut page = Page::default();
    let start = trace.entries.first().map(|entry| entry.at).unwrap_or_default();
    for (at, line) in timed_lines(trace, in_full) {
        let (seconds, indent) = (at.since(start).as_secs_f64(), line.indent());
        page.line(0, format!("{seconds:>8.3}s  {:indent$}{}", "", line.text));
    }
    trace.damage.iter().for_each(|damage| page.heading(damage));
    page.finish()
}

/// The same lines for a program, in a shape that does not change with the format of traces.
pub fn timeline_json(trace: &Trace, in_full: bool) -> Json {
    timed_lines(trace, in_full)
        .map(|(at, it)| json!({ "at_us": at, "kind": it.kind, "text": it.text, "body": it.body }))
        .collect()
}

fn timed_lines(trace: &Trace, in_full: bool) -> impl Iterator<Item = (Timestamp, Line<'_>)> {
    let sent = trace.entries.iter().filter_map(|entry| match &entry.event {
        Event::Exchanged(exchange) => Some(&exchange.position.operation),
        _ => None,
    });
    let sent: HashSet<&String> = sent.collect();
    trace.entries.iter().enumerate().flat_map(move |(index, Entry { at, event })| {
        let lines = match event {
            Event::Sending { position, line } if !is_answered(&trace.entries[index + 1..], position) => {
                let text = format!("{}: {line} -> the trace ends before its answer", step(position));
                vec![Line::new("request", text)]
            }
            // A request that a test suite made.
            Event::Performed(row) if !sent.contains(&row.operation) => {
                let name = if row.operation.contains(' ') { "the tests" } else { &row.operation };
                let reply =
                    row.status.map(|status| status.to_string()).or(row.error.clone()).unwrap_or_default();
                vec![Line::new("request", format!("{name}: {} -> {reply}", row.request))]
            }
            event => lines(event),
        };
        lines.into_iter().filter(move |line| in_full || !line.is_detail()).map(|line| (*at, line))
    })
}

fn is_answered(later: &[Entry], position: &Position) -> bool {
    later
        .iter()
        .any(|entry| matches!(&entry.event, Event::Exchanged(exchange) if exchange.position == *position))
}

pub(crate) fn step(position: &Position) -> String {
    match (position.phase, position.client) {
        (Phase::Main, 0) => position.operation.clone(),
        (Phase::Main, client) => format!("{} (client {})", position.operation, client + 1),
        (phase, _) => format!("{} ({})", position.operation, phase.name()),
    }
}

fn lines(event: &Event) -> Vec<Line<'_>> {
    let (kind, text) = match event {
        Event::Opened(header) => ("opened", format!("trace of Ordeal {}", header.ordeal)),
        Event::Sought { signature, .. } => ("finding", format!("finding {}", signature.id())),
        Event::Lifecycle(action) => return vec![lifecycle(*action)],
        Event::TrialBegan { number, purpose, trial } => {
            let purpose = match purpose {
                Purpose::WarmUp => "warm-up",
                Purpose::Record => "recording",
                Purpose::Test => "test",
                Purpose::Watch => "watch for late damage",
                Purpose::Mutant => "wrong on purpose",
                Purpose::Probe => "probe of the snapshot",
                Purpose::SerialOrder => "serial order of a race",
            };
            ("trial", format!("trial {number} ({purpose}) of scenario {}", trial.scenario()))
        }
        Event::Exchanged(Exchange { position, request, reply, .. }) => {
            let body = reply.answer().map(|answer| answer.body.as_str());
            let start = excerpt(body.unwrap_or_default(), 100);
            let text = format!("{}: {} -> {reply} {start}", step(position), request.line);
            return vec![Line { body, ..Line::new("request", text.trim_end()) }];
        }
        Event::Skipped { position, reason } => {
            ("skipped", format!("{}: skipped, since {reason}", step(position)))
        }
        Event::Coped { position, how } => ("coped", format!("{}: {how}", step(position))),
        Event::Injecting(planned) => {
            ("inject", format!("inject {} {}", planned.fault.kind, planned.fault.target))
        }
        Event::Healed(FaultRecord { fault, firing, .. }) => {
            let how = match firing {
                Firing::Fired(_) => "fired",
                Firing::Partly(_) => "fired partly",
                Firing::Missed(_) => "did not fire",
            };
            ("heal", format!("heal {} {}: {how} ({})", fault.kind, fault.target, firing.detail()))
        }
        Event::Recovered(Recovery::InTime(time)) => ("recovery", format!("recovered after {time:.1?}")),
        Event::Recovered(Recovery::ExceptForRead) => {
            ("recovery", "new passes work, but an earlier read still fails".to_owned())
        }
        Event::Recovered(Recovery::Never(obstacle)) => ("recovery", format!("did not recover: {obstacle}")),
        Event::Observed { calls, logs, spans, dropped } => {
            let calls = calls.iter().map(|call| {
                let fault = call.fault.as_ref().map(|fault| format!(" [{fault}]")).unwrap_or_default();
                let status = call.status.as_deref().unwrap_or("no reply");
                ("call", format!("call {} -> {} {} -> {status}{fault}", call.caller, call.callee, call.name))
            });
            let logs =
                logs.iter().map(|it| ("log", format!("log {}: {}", it.service, excerpt(&it.line, 200))));
            let spans =
                spans.iter().map(|it| ("span", format!("span {}: {} ({})", it.service, it.name, it.status)));
            let all =
                calls.chain(logs).chain(spans).chain(dropped.iter().map(|it| ("dropped", it.to_string())));
            return all.map(|(kind, text)| Line::new(kind, text)).collect();
        }
        Event::Read { tables, .. } => {
            let table = |table: &Result<ordeal_trace::TableChange, _>| match table {
                Ok(it) => format!("{} ({})", it.name, counted(it.count(), "row")),
                Err::<_, ordeal_core::Unreadable>(unreadable) => unreadable.to_string(),
            };
            ("read", format!("read {}", tables.iter().map(table).collect::<Vec<_>>().join(", ")))
        }
        Event::TrialEnded { failures, .. } => {
            let broke = failures
                .iter()
                .map(|it| Line::new("broke", format!("BROKE {}: {}", it.property, it.summary)));
            return broke.chain([Line::new("trial_ended", "the trial ended")]).collect();
        }
        Event::Trouble(trouble) => ("trouble", format!("Ordeal could not go on: {trouble}")),
        _ => return Vec::new(),
    };
    vec![Line::new(kind, text)]
}

fn lifecycle(action: Lifecycle) -> Line<'static> {
    match action {
        Lifecycle::Starting => Line::new("starting", "starting the app"),
        Lifecycle::Resetting => Line::new("resetting", "resetting the app"),
        Lifecycle::Ready => Line::new("ready", "the app is ready"),
        Lifecycle::Kept => Line::new("ready", "the app is ready, with the state that it had"),
        Lifecycle::Stopped => Line::new("removed", "the app was removed"),
    }
}
