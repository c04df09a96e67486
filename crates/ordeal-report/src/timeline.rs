//! A trace as a timeline.

use ordeal_core::{Firing, Phase, excerpt};
use ordeal_trace::{Entry, Event, Lifecycle, Position, Purpose, Recovery, Trace};

use crate::page::{Page, counted};

/// One line for each request, fault and lifecycle action. `in_full` adds calls, logs, spans and reads.
pub fn timeline(trace: &Trace, in_full: bool) -> String {
    let mut page = Page::default();
    let start = trace.entries.first().map(|entry| entry.at).unwrap_or_default();
    for (index, Entry { at, event }) in trace.entries.iter().enumerate() {
        let lines = match event {
            Event::Sending { position, line } if !is_answered(&trace.entries[index + 1..], position) => {
                vec![format!("  {}: {line} -> the trace ends before its answer", step(position))]
            }
            Event::Observed { .. } | Event::Read { .. } if !in_full => Vec::new(),
            event => lines(event),
        };
        for line in lines {
            page.line(0, format!("{:>8.3}s  {line}", at.since(start).as_secs_f64()));
        }
    }
    trace.damage.iter().for_each(|damage| page.heading(damage));
    page.finish()
}

fn is_answered(later: &[Entry], position: &Position) -> bool {
    later
        .iter()
        .any(|entry| matches!(&entry.event, Event::Exchanged(exchange) if exchange.position == *position))
}

fn step(position: &Position) -> String {
    match (position.phase, position.client) {
        (Phase::Main, 0) => position.operation.clone(),
        (Phase::Main, client) => format!("{} (client {})", position.operation, client + 1),
        (phase, _) => format!("{} ({})", position.operation, phase.name()),
    }
}

fn lines(event: &Event) -> Vec<String> {
    let line = match event {
        Event::Opened(header) => format!("trace of Ordeal {}", header.ordeal),
        Event::Sought { signature, .. } => format!("finding {}", signature.id()),
        Event::Lifecycle(Lifecycle::Starting) => "starting the app".to_owned(),
        Event::Lifecycle(Lifecycle::Resetting) => "resetting the app".to_owned(),
        Event::Lifecycle(Lifecycle::Ready) => "the app is ready".to_owned(),
        Event::Lifecycle(Lifecycle::Kept) => "the app is ready, with the state that it had".to_owned(),
        Event::Lifecycle(Lifecycle::Stopped) => "the app was removed".to_owned(),
        Event::TrialBegan { number, purpose, trial } => {
            let purpose = match purpose {
                Purpose::WarmUp => "warm-up",
                Purpose::Record => "recording",
                Purpose::Test => "test",
                Purpose::Mutant => "wrong on purpose",
            };
            format!("trial {number} ({purpose}) of scenario {}", trial.scenario)
        }
        Event::Exchanged(exchange) => {
            let body = exchange.reply.answer().map(|answer| excerpt(&answer.body, 100)).unwrap_or_default();
            format!("  {}: {} -> {} {body}", step(&exchange.position), exchange.request.line, exchange.reply)
        }
        Event::Skipped { position, reason } => format!("  {}: skipped, since {reason}", step(position)),
        Event::Injecting(planned) => format!("  inject {} {}", planned.fault.kind, planned.fault.target),
        Event::Healed(record) => {
            let firing = match record.firing {
                Firing::Fired(_) => "fired",
                Firing::Partly(_) => "fired partly",
                Firing::Missed(_) => "did not fire",
            };
            format!(
                "  heal {} {}: {firing} ({})",
                record.fault.kind,
                record.fault.target,
                record.firing.detail()
            )
        }
        Event::Recovered(Recovery::InTime(time)) => format!("  recovered after {time:.1?}"),
        Event::Recovered(Recovery::ExceptForRead) => {
            "  new passes work, but an earlier read still fails".to_owned()
        }
        Event::Recovered(Recovery::Never(obstacle)) => format!("  did not recover: {obstacle}"),
        Event::Observed { calls, logs, spans, dropped } => {
            let calls = calls.iter().map(|call| {
                let fault = call.fault.as_ref().map(|fault| format!(" [{fault}]")).unwrap_or_default();
                let status = call.status.as_deref().unwrap_or("no reply");
                format!("    call {} -> {} {} -> {status}{fault}", call.caller, call.callee, call.name)
            });
            let logs = logs.iter().map(|log| format!("    log {}: {}", log.service, excerpt(&log.line, 200)));
            let spans = spans
                .iter()
                .map(|span| format!("    span {}: {} ({})", span.service, span.name, span.status));
            return calls
                .chain(logs)
                .chain(spans)
                .chain(dropped.iter().map(|it| format!("    {it}")))
                .collect();
        }
        Event::Read { tables, .. } => {
            let table = |table: &Result<ordeal_trace::TableChange, _>| match table {
                Ok(it) => format!("{} ({})", it.name, counted(it.head + it.rows.len() + it.tail, "row")),
                Err::<_, ordeal_core::Unreadable>(unreadable) => unreadable.to_string(),
            };
            format!("    read {}", tables.iter().map(table).collect::<Vec<_>>().join(", "))
        }
        Event::TrialEnded { failures } => {
            return failures.iter().map(|it| format!("  BROKE {}: {}", it.property, it.summary)).collect();
        }
        Event::Trouble(trouble) => format!("Ordeal could not go on: {trouble}"),
        _ => return Vec::new(),
    };
    vec![line]
}
