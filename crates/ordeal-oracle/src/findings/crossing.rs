//! The two clients of a race, side by side.

use ordeal_core::evidence::Phase;
use ordeal_core::{Call, Effect, FaultKind, Step};
use ordeal_trace::{Entry, Event};

const MOST_CALLS: usize = 4;

/// A row of headings, and a row for each thing that one client did. `None` unless the entries start with a race.
pub(super) fn side_by_side(entries: &[Entry]) -> Option<Vec<[String; 2]>> {
    let Event::TrialBegan { trial, .. } = &entries.first()?.event else { return None };
    let [first, second] = trial.race()?;
    let answer = |step: &Step| {
        entries.iter().enumerate().find_map(|(index, entry)| match &entry.event {
            Event::Exchanged(it) if (it.position.phase, it.position.step) == (Phase::Main, step.id) => {
                Some((index, format!("-> {}", it.reply)))
            }
            _ => None,
        })
    };
    let ((_, of_first), (answered_at, of_second)) = (answer(first)?, answer(second)?);
    let has_waited = entries[..answered_at].iter().any(|entry| matches!(entry.event, Event::Healed(_)));

    // Calls are listed as they end, and all that the first client does meanwhile is wait for the held one.
    let since = entries.iter().skip_while(|entry| !matches!(entry.event, Event::Injecting(_)));
    let all = since.flat_map(|entry| match &entry.event {
        Event::Observed { calls, .. } => &calls[..],
        _ => &[],
    });
    let calls: Vec<&Call> = all.filter(|call| call.effect != Effect::Handshake).collect();
    let place = calls.iter().position(|call| call.fault.as_deref() == Some(FaultKind::Race.name()))?;
    let held = calls[place];
    let (before, meanwhile): (Vec<&Call>, Vec<&Call>) =
        calls[..place].iter().partition(|call| call.started <= held.started);

    let name = |call: &Call| format!("{}: {}", call.callee, call.name);
    let (left, right) = (|text| [text, String::new()], |text| [String::new(), text]);
    let mut rows =
        vec![[format!("client 1: {}", first.operation), format!("client 2: {}", second.operation)]];
    rows.extend(shortened(before.into_iter().map(name).collect()).map(left));
    rows.push(left(format!("held at {}", name(held))));
    rows.extend(shortened(meanwhile.into_iter().map(name).collect()).map(right));
    rows.push(right(if has_waited { "waits".to_owned() } else { of_second.clone() }));
    rows.push(left(name(held)));
    rows.push([of_first, if has_waited { of_second } else { String::new() }]);
    Some(rows)
}

fn shortened(mut lines: Vec<String>) -> impl Iterator<Item = String> {
    if lines.len() > MOST_CALLS + 1 {
        let cut = MOST_CALLS / 2..lines.len() - MOST_CALLS / 2;
        lines.splice(cut.clone(), [format!("... {} more", cut.len())]);
    }
    lines.into_iter()
}
