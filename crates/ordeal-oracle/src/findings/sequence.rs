//! A trial as a few lines of text.

use ordeal_core::Failure;
use ordeal_core::evidence::Phase;
use ordeal_trace::{Entry, Event, Position, Purpose, Recovery};

/// Keeps a finding on one screen. The start and the end of a longer sequence are kept.
const LONGEST_SEQUENCE: usize = 14;

/// What happened in one trial. Repeats of a request with the same result are counted.
pub(super) fn sequence(entries: &[Entry], failure: Option<&Failure>) -> Vec<String> {
    let mut lines: Vec<(String, String, usize)> = Vec::new();
    let mut failed_at = None;
    for entry in entries {
        let (key, line) = match &entry.event {
            Event::Exchanged(exchange) => {
                let Position { phase, step, .. } = exchange.position;
                let label = label(&exchange.position);
                let is_failed = failure
                    .and_then(|it| it.request.as_ref())
                    .is_some_and(|it| (it.phase, it.step) == (phase, step));
                let key = format!("{label} {}", exchange.reply);
                let is_new = lines.last().is_none_or(|(last, ..)| *last != key);
                failed_at = if is_failed { Some(lines.len() - usize::from(!is_new)) } else { failed_at };
                (key, format!("{label}: {} -> {}", exchange.request.line, exchange.reply))
            }
            Event::Skipped { position, reason } => {
                (String::new(), format!("{}: skipped, since {reason}", label(position)))
            }
            Event::Coped { position, how } => (how.clone(), format!("{}: {how}", label(position))),
            Event::TrialBegan { purpose: Purpose::Watch, .. } => {
                (String::new(), "watching for late damage".to_owned())
            }
            Event::Injecting(planned) => {
                (String::new(), format!("fault: {} {}", planned.fault.kind, planned.fault.target))
            }
            Event::Healed(record) => {
                (String::new(), format!("healed: {} ({})", record.fault.kind, record.firing.detail()))
            }
            Event::Recovered(Recovery::InTime(time)) => {
                (String::new(), format!("recovered after {time:.1?}"))
            }
            _ => continue,
        };
        match lines.last_mut().filter(|(last, ..)| *last == key && !key.is_empty()) {
            Some((.., count)) => *count += 1,
            None => lines.push((key, line, 1)),
        }
    }
    let told = |(_, line, count): (String, String, usize)| {
        if count > 1 { format!("{line} ({count} times)") } else { line }
    };
    let mut lines: Vec<String> = lines.into_iter().map(told).collect();
    match (failure, failed_at.and_then(|index| lines.get_mut(index))) {
        (Some(failure), Some(line)) => line.push_str(&format!("   <- {} broke", failure.property)),
        (Some(failure), None) => lines.push(format!("checked: {} broke", failure.property)),
        (None, _) => {}
    }
    if lines.len() > LONGEST_SEQUENCE {
        let cut = LONGEST_SEQUENCE / 2..lines.len() - LONGEST_SEQUENCE / 2 + 1;
        lines.splice(cut.clone(), [format!("... {} more", cut.len())]);
    }
    lines
}

fn label(position: &Position) -> String {
    let Position { operation, client, .. } = position;
    match (position.phase, client) {
        (Phase::Main, 0) => operation.clone(),
        (Phase::Main, _) => format!("{operation} (client {})", client + 1),
        (phase, _) => format!("{operation} ({} pass)", phase.name()),
    }
}
