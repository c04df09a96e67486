//! Every transcript causes what its indented lines say. `ORDEAL_BLESS=1` rewrites those lines.

use ordeal_agent::protocol::{Call, Event, Samples, Side};

use crate::escape::escape;
use crate::player::{Player, forwarded};
use crate::transcript::{Step, files};

#[test]
fn transcripts_cause_what_they_say() {
    for file in files() {
        let expected = std::fs::read_to_string(&file).unwrap();
        let actual = annotate(&expected);
        if std::env::var_os("ORDEAL_BLESS").is_some() {
            std::fs::write(&file, &actual).unwrap();
            continue;
        }
        for (number, (actual, expected)) in (1..).zip(actual.lines().zip(expected.lines())) {
            assert_eq!(actual, expected, "{}:{number}", file.display());
        }
        assert_eq!(actual.lines().count(), expected.lines().count(), "{}", file.display());
    }
}

fn annotate(transcript: &str) -> String {
    let samples = Samples::default();
    let mut player = Player::new(samples.clone());
    let mut text = String::new();
    for line in transcript.lines().filter(|line| !line.starts_with(' ')) {
        text += &format!("{line}\n");
        if line.starts_with("== ") {
            player = Player::new(samples.clone());
        }
        let Some(step) = Step::parse(line) else { continue };
        let events = player.step(&step);
        let refusal = player.refusal.take().map(|reason| format!("refused: {reason}"));
        for note in refusal.into_iter().chain(changes(&step, &events)).chain(events.iter().filter_map(note)) {
            text += &format!("    {}\n", note.trim_end());
        }
    }
    text
}

/// What each side got, unless it is just what the step sent.
fn changes(step: &Step, events: &[Event]) -> impl Iterator<Item = String> {
    [(Side::Client, "server"), (Side::Server, "client")].into_iter().filter_map(move |(side, receiver)| {
        let sent = match step {
            Step::Send(from, bytes) if *from == side => &bytes[..],
            _ => &[],
        };
        match forwarded(events, side) {
            got if got == sent => None,
            got if got.is_empty() => Some(format!("{receiver} gets nothing")),
            got => Some(format!("{receiver} gets: {}", escape(&got))),
        }
    })
}

fn note(event: &Event) -> Option<String> {
    match event {
        Event::End(call) => Some(describe(call)),
        Event::Reply { empty: true, .. } => Some("an empty reply starts".into()),
        Event::Resend { bytes, .. } => Some(format!("second connection: {}", escape(bytes))),
        Event::Opaque { reason } => Some(format!("opaque: {reason}")),
        _ => None,
    }
}

fn describe(call: &Call) -> String {
    let mut traits = vec![call.protocol.name().to_owned(), format!("{:?}", call.effect)];
    let flags = [
        (call.blocking, "blocking"),
        (!call.has_reply, "one-way"),
        (call.empty, "empty"),
        (call.cannot_duplicate.is_none(), "duplicable"),
    ];
    traits.extend(flags.into_iter().filter(|(set, _)| *set).map(|(_, word)| word.to_owned()));
    traits.extend(call.variant.iter().map(|variant| format!("variant {variant}")));
    traits.extend(call.trace_id.iter().map(|id| format!("trace {id}")));
    let status = call.status.as_deref().unwrap_or("-");
    format!("call: {} | {} | {status} | {}", call.name, traits.join(", "), call.detail)
}
