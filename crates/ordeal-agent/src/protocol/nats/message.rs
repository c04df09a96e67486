//! One operation of the NATS protocol, and what a subject says.

use crate::protocol::Effect;
use crate::protocol::framer::{Input, Stop};
use crate::protocol::reader::is_one_of;
use crate::protocol::shape::{phrase, shape};

pub(super) const MALFORMED: Stop = Stop::Opaque("a NATS operation was malformed or unknown");

/// A control line, with what follows it.
#[derive(Default)]
pub(super) struct Message<'a> {
    /// In upper case, and without the `H` of one that has headers.
    pub(super) verb: String,
    pub(super) arguments: Vec<&'a [u8]>,
    pub(super) len: usize,
    pub(super) reply_to: Option<&'a [u8]>,
    pub(super) headers: &'a [u8],
    /// As much as the look-ahead holds.
    pub(super) payload: &'a [u8],
}

impl<'a> Message<'a> {
    pub(super) fn first(input: Input<'a>) -> Result<Self, Stop> {
        let line = input.line()?;
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let verb = String::from_utf8_lossy(words.next().unwrap_or_default()).to_ascii_uppercase();
        let mut arguments: Vec<&[u8]> = words.collect();
        let has_headers = matches!(verb.as_str(), "HPUB" | "HMSG");
        let (verb, fixed) = match &verb[usize::from(has_headers)..] {
            "PUB" => ("PUB", 1),
            "MSG" => ("MSG", 2),
            _ => return Ok(Self { verb, arguments, len: line.len(), ..Self::default() }),
        };
        let mut size =
            || std::str::from_utf8(arguments.pop()?).ok()?.parse::<u32>().ok().map(|it| it as usize);
        let total = size().ok_or(MALFORMED)?;
        let of_headers = if has_headers { size().filter(|it| *it <= total).ok_or(MALFORMED)? } else { 0 };
        if !(fixed..=fixed + 1).contains(&arguments.len()) {
            return Err(MALFORMED);
        }
        let len = line.len() + total + 2;
        let content = &input.first(len)?[line.len()..];
        let content = &content[..total.min(content.len())];
        let (headers, payload) = content.split_at(of_headers.min(content.len()));
        Ok(Self {
            verb: verb.to_owned(),
            reply_to: arguments.get(fixed).copied(),
            arguments,
            len,
            headers,
            payload,
        })
    }

    pub(super) fn subject(&self) -> &'a [u8] {
        self.arguments.first().copied().unwrap_or_default()
    }

    /// The code with which the server says that nobody answers, or that a consumer has nothing.
    pub(super) fn status(&self) -> Option<&'a [u8]> {
        self.headers.strip_prefix(b"NATS/1.0 ")?.get(..3)
    }
}

pub(super) fn tokens(subject: &[u8]) -> impl Iterator<Item = &[u8]> {
    subject.split(|byte| *byte == b'.')
}

pub(super) fn matches(pattern: &[u8], subject: &[u8]) -> bool {
    let mut rest = tokens(subject);
    for wanted in tokens(pattern) {
        match rest.next() {
            Some(_) if wanted == b">" => return true,
            Some(token) if wanted == b"*" || wanted == token => {}
            _ => return false,
        }
    }
    rest.next().is_none()
}

pub(super) fn is_inbox(subject: &[u8]) -> bool {
    subject.starts_with(b"_INBOX") || subject.starts_with(b"_R_.")
}

/// A subject without its ids.
pub(super) fn name(subject: &[u8]) -> String {
    let token = |token: &[u8]| match token {
        b"*" | b">" | b"$JS" | b"$KV" | b"$O" | b"$SYS" | b"$SRV" => {
            String::from_utf8_lossy(token).into_owned()
        }
        _ => shape(token),
    };
    if is_inbox(subject) {
        "_INBOX".to_owned()
    } else {
        tokens(subject).take(32).map(token).collect::<Vec<_>>().join(".")
    }
}

/// The name and the effect of what a client publishes.
pub(super) fn describe(message: &Message<'_>) -> (String, Effect) {
    let subject = message.subject();
    let words: Vec<&[u8]> = tokens(subject).collect();
    let has = |list: &str| {
        words
            .iter()
            .take(5)
            .any(|word| word.is_ascii() && word.iter().all(u8::is_ascii_uppercase) && is_one_of(word, list))
    };
    match words[..] {
        // The longer form has a domain and an account before the stream.
        [b"$JS", b"ACK", stream, _, _, _, _, _, _] | [b"$JS", b"ACK", _, _, stream, _, _, _, _, _, _, ..] => {
            let (verb, effect) = match message.payload.get(..4) {
                Some(b"-NAK") => ("NAK", Effect::Write),
                Some(b"+TER") => ("TERM", Effect::Write),
                Some(b"+WPI") => ("PROGRESS", Effect::Handshake),
                _ => ("ACK", Effect::Write),
            };
            (phrase(verb, &shape(stream)), effect)
        }
        // Asking for messages changes nothing. They come as calls of their own.
        [b"$JS", ..] if has("NEXT FC CREATE UPDATE") => (name(subject), Effect::Handshake),
        [b"$JS", ..] if has("INFO NAMES LIST GET") => (name(subject), Effect::Read),
        [b"$JS", ..] => (name(subject), Effect::Write),
        _ => (phrase("PUB", &name(subject)), Effect::Write),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_stand_for_whole_tokens() {
        for (pattern, subject, expected) in [
            ("a.*", "a.b", true),
            ("a.*", "a.b.c", false),
            ("a.>", "a.b.c", true),
            ("a.>", "a", false),
            ("a", "ab", false),
        ] {
            assert_eq!(matches(pattern.as_bytes(), subject.as_bytes()), expected, "{pattern} {subject}");
        }
    }
}
