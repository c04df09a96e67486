//! The messages of the trial that broke a promise, for a sequence diagram.

use ordeal_core::evidence::{FaultRecord, HistoryRow, Phase};
use ordeal_core::{Call, Effect, Failure, Message, RECOVERS, Target, Timestamp};
use ordeal_trace::{Entry, Event, Exchange};

const MOST_MESSAGES: usize = 36;

/// The main pass, and of the rest only what bears on the failure.
pub(crate) fn messages(entries: &[Entry], failure: &Failure) -> Vec<Message> {
    let needs_recovery =
        failure.property == RECOVERS || failure.request.as_ref().is_some_and(|it| it.phase != Phase::Main);
    let is_beyond = |entry: &&Entry| matches!(&entry.event, Event::Sending { position, .. } if position.phase != Phase::Main && (!needs_recovery || position.pass > 1));
    let end = entries.iter().find(is_beyond).map(|entry| entry.at);
    let is_early = |at: Timestamp| end.is_none_or(|end| at < end);
    let is_about_it = |call: &Call| failure.keys.iter().any(|key| call.detail.contains(key.as_str()));

    let mut timed: Vec<(Timestamp, Message)> = Vec::new();
    let mut failed = None;
    for (index, entry) in entries.iter().enumerate() {
        match &entry.event {
            Event::Exchanged(exchange) => {
                let is_sending = |it: &&Entry| matches!(&it.event, Event::Sending { position, .. } if *position == exchange.position);
                let sent = entries[..index].iter().rfind(is_sending).map_or(entry.at, |it| it.at);
                let is_failed = failure.request.as_ref().is_some_and(|it| {
                    (it.phase, it.step) == (exchange.position.phase, exchange.position.step)
                });
                if is_early(sent) || is_failed {
                    failed = if is_failed { Some(timed.len()) } else { failed };
                    timed.push((sent, request(exchange, &entries[index..])));
                }
            }
            Event::Observed { calls, .. } => {
                let is_work = |call: &&Call| {
                    call.effect != Effect::Handshake
                        && (!call.empty || call.effect == Effect::Write && !call.blocking)
                };
                let shown = calls.iter().filter(|call| {
                    call.fault.is_some() || is_work(call) && (is_early(call.started) || is_about_it(call))
                });
                // A poll is sent before its work exists, so it stands where it is answered.
                timed.extend(shown.map(|it| (if it.blocking { it.ended } else { it.started }, call(it))));
            }
            Event::Healed(record) if record.firing.took_effect() => {
                timed.push((record.started, fault(record)))
            }
            _ => {}
        }
    }
    failed.into_iter().for_each(|index| timed[index].1.broke = true);
    timed.sort_by_key(|(at, _)| *at);
    let mut messages: Vec<Message> = timed.into_iter().map(|(_, message)| message).collect();
    shorten(&mut messages);
    let mut verdict = mark("", format!("{} broke: {}", failure.property, failure.summary));
    verdict.broke = true;
    messages.push(verdict);
    messages
}

fn mark(place: &str, text: String) -> Message {
    let mut message = Message::default();
    (message.from, message.text) = (place.to_owned(), text);
    message
}

/// Only the row that ends its step says which service took it.
fn request(exchange: &Exchange, later: &[Entry]) -> Message {
    let row = later.iter().find_map(|entry| match &entry.event {
        Event::Performed(row) if row.operation == exchange.position.operation => Some(row),
        _ => None,
    });
    let host = || exchange.request.line.split(['/', ':']).nth(3).unwrap_or_default().to_owned();
    let mut message = mark(Message::CLIENT, exchange.position.operation.clone());
    message.to = Some(row.map_or_else(host, |HistoryRow { service, .. }| service.clone()));
    message.reply = exchange.reply.answer().map(|answer| answer.status.to_string());
    message
}

fn call(call: &Call) -> Message {
    let (from, to) =
        if call.has_request { (&call.caller, &call.callee) } else { (&call.callee, &call.caller) };
    let mut message = mark(from, call.name.clone());
    (message.to, message.fault) = (Some(to.clone()), call.fault.clone());
    message.reply = call.status.clone().or((!call.has_reply).then(String::new));
    message
}

fn fault(record: &FaultRecord) -> Message {
    let place = match &record.fault.target {
        Target::Service { service } => ordeal_core::service_of(service),
        _ => "",
    };
    let mut message = mark(place, record.fault.to_string());
    message.fault = Some(record.fault.kind.to_string());
    message
}

/// Drops repeats, such as those of a poll, and then what is furthest from any fault.
fn shorten(messages: &mut Vec<Message>) {
    let mut kept: Vec<Message> = Vec::new();
    for message in messages.drain(..) {
        if kept.iter().filter(|earlier| **earlier == message).count() < 3 {
            kept.push(message);
        }
    }
    let marked: Vec<usize> =
        (0..kept.len()).filter(|at| kept[*at].fault.is_some() || kept[*at].broke).collect();
    let mut order: Vec<usize> = (0..kept.len()).collect();
    order.sort_by_key(|at| marked.iter().map(|mark| mark.abs_diff(*at)).min());
    order.truncate(MOST_MESSAGES);
    order.sort_unstable();
    messages.extend(order.iter().map(|at| kept[*at].clone()));
    let left_out = kept.len() - messages.len();
    messages.extend((left_out > 0).then(|| mark("", format!("{left_out} more are in the trace"))));
}
