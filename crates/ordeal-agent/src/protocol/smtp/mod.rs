//! SMTP.
//!
//! A message is one call, from `DATA` to the reply that accepts it. The go-ahead in between is part of no call.

use std::collections::VecDeque;

use super::framer::{
    Framer, INJECTED, Input, MAX_WAITING, Match, NOT_A_WRITE, SET_UP, Stop, TOO_MANY_WAITING,
};
use super::reader::is_one_of;
use super::script::Script;
use super::{Call, CallId, CannotTamper, Effect, Protocol, Side, Tamper, Upgrade, excerpt};

const NOT_SMTP: Stop = Stop::Opaque("its protocol was not recognised");
const MALFORMED: Stop = Stop::Opaque("an SMTP line was malformed");
const ONCE: CannotTamper = CannotTamper("only the application's code can send a message again");
const END_OF_MESSAGE: &[u8] = b"\r\n.\r\n";
const VERBS: &str = "EHLO HELO LHLO STARTTLS AUTH MAIL RCPT DATA BDAT RSET NOOP QUIT VRFY EXPN HELP";

/// FTP greets alike, and is told by the client's first word.
pub(super) fn recognise(from: Side, bytes: &[u8]) -> Match {
    match (from, bytes) {
        (Side::Server, [b'2', b'2', b'0', b'-', ..]) => Match::Yes(Box::new(Smtp::default())),
        (Side::Server, _) => Match::opening::<Smtp>(bytes, b"220 "),
        _ => Match::No,
    }
}

#[derive(Default)]
struct Smtp {
    has_greeted: bool,
    expects: Expects,
    owed: VecDeque<Owed>,
    /// The sender and the recipients of the next message.
    envelope: String,
}

/// What the client sends next.
#[derive(Default)]
enum Expects {
    #[default]
    Command,
    /// An answer to the server's challenge.
    Credentials,
    Tls,
    Message {
        call: CallId,
        /// The last bytes so far, in which its end may have begun.
        tail: Vec<u8>,
        is_swallowed: bool,
    },
}

struct Owed {
    call: CallId,
    verb: String,
    /// The server got a harmless command in its place.
    tampered: Option<Tamper>,
}

impl Framer for Smtp {
    fn step(&mut self, from: Side, input: Input<'_>, script: &mut Script) -> Result<(), Stop> {
        match (from, &mut self.expects) {
            (Side::Server, _) => return self.answer(input, script),
            (_, Expects::Command) => return self.command(input.line()?, script),
            (_, Expects::Credentials) => {
                script.pass(from, input.line()?.len(), self.owed.front().map(|it| it.call))
            }
            (_, Expects::Tls) => {
                self.expects = Expects::Command;
                return Err(Stop::Tls(Upgrade::Smtp));
            }
            (_, Expects::Message { call, tail, is_swallowed }) => {
                let known = tail.len();
                tail.extend(input.bytes);
                let end =
                    memchr::memmem::find(tail, END_OF_MESSAGE).map(|at| at + END_OF_MESSAGE.len() - known);
                tail.drain(..tail.len().saturating_sub(END_OF_MESSAGE.len() - 1));
                let len = end.unwrap_or(input.bytes.len());
                if *is_swallowed {
                    script.discard(from, len)
                } else {
                    script.pass(from, len, Some(*call))
                }
                if end.is_none() {
                    return Ok(());
                } else if *is_swallowed {
                    script.inject(from, &b"RSET\r\n"[..], Some(*call));
                }
            }
        }
        self.expects = Expects::Command;
        Ok(())
    }

    fn tamper(&mut self, how: Tamper, _: Option<&[u8]>, script: &mut Script) -> Result<(), CannotTamper> {
        let owed =
            self.owed.back_mut().filter(|it| is_one_of(&it.verb, "MAIL RCPT DATA BDAT")).ok_or(SET_UP)?;
        let harmless: &[u8] = match (how, owed.verb.as_str()) {
            (Tamper::Duplicate, _) => return Err(ONCE),
            (Tamper::Swallow, "BDAT") => return Err(CannotTamper("the message is sent in chunks")),
            (Tamper::Swallow, "MAIL" | "RCPT") => return Err(NOT_A_WRITE),
            // A message that fails takes its envelope along.
            (_, "DATA" | "BDAT") => b"RSET\r\n",
            _ => b"NOOP\r\n",
        };
        script.discard_request();
        script.inject(Side::Client, harmless, Some(owed.call));
        owed.tampered = Some(how);
        Ok(())
    }
}

impl Smtp {
    fn command(&mut self, line: &[u8], script: &mut Script) -> Result<(), Stop> {
        let words: Vec<&[u8]> = line.trim_ascii().splitn(3, |byte| *byte == b' ').collect();
        let verb = String::from_utf8_lossy(words[0]).to_ascii_uppercase();
        if !self.has_greeted && !is_one_of(&verb, "EHLO HELO LHLO") {
            return Err(NOT_SMTP);
        } else if self.owed.len() >= MAX_WAITING {
            return Err(TOO_MANY_WAITING);
        }
        self.has_greeted = true;
        let (mut len, is_last) =
            (line.len(), words.get(2).is_some_and(|it| it.eq_ignore_ascii_case(b"LAST")));
        match verb.as_str() {
            "MAIL" | "RCPT" => {
                self.envelope.truncate(if verb == "MAIL" { 0 } else { usize::MAX });
                excerpt::add(&mut self.envelope, " ", line.get(5..).unwrap_or_default());
            }
            "BDAT" => {
                let size = words.get(1).and_then(|size| std::str::from_utf8(size).ok()?.parse::<u32>().ok());
                len += size.ok_or(MALFORMED)? as usize;
            }
            _ => {}
        }
        let mut call = match verb.as_str() {
            "BDAT" if is_last => Call::new(Protocol::Smtp, "DATA", Effect::Write),
            "DATA" => Call::new(Protocol::Smtp, "DATA", Effect::Write),
            "MAIL" | "RCPT" | "BDAT" => Call::new(Protocol::Smtp, &verb, Effect::InTransaction),
            known if is_one_of(known, VERBS) => Call::new(Protocol::Smtp, known, Effect::Handshake),
            // The word may be anything, even a password.
            _ => Call::new(Protocol::Smtp, "OTHER", Effect::Handshake),
        };
        if call.effect == Effect::Write {
            (call.detail, call.cannot_duplicate) = (std::mem::take(&mut self.envelope), Some(ONCE));
        }
        let call = script.begin(call);
        script.pass(Side::Client, len, Some(call));
        self.owed.push_back(Owed { call, verb, tampered: None });
        Ok(())
    }

    fn answer(&mut self, input: Input<'_>, script: &mut Script) -> Result<(), Stop> {
        let line = input.line()?;
        let code = line.get(..3).filter(|code| code.iter().all(u8::is_ascii_digit)).ok_or(MALFORMED)?;
        let is_last = line.get(3) != Some(&b'-');
        let Some(owed) = self.owed.front_mut() else {
            script.pass(Side::Server, line.len(), None);
            return Ok(());
        };
        let substitute = owed.tampered.map(|how| match (how, owed.verb.as_str()) {
            (Tamper::Swallow, "DATA") => "354 Go ahead\r\n".to_owned(),
            (Tamper::Swallow, _) => "250 OK\r\n".to_owned(),
            _ => format!("451 4.3.0 {INJECTED}\r\n"),
        });
        let code = substitute.as_ref().map_or(code, |text| &text.as_bytes()[..3]).to_vec();
        let goes_on = code[0] == b'3';
        let call = Some(owed.call).filter(|_| !goes_on);
        match substitute {
            Some(text) => {
                script.discard(Side::Server, line.len());
                script.inject(Side::Server, if is_last { text } else { String::new() }, call);
            }
            None => script.pass(Side::Server, line.len(), call),
        }
        match (is_last, goes_on, owed.verb.as_str()) {
            (false, ..) => {}
            (_, true, "DATA") => {
                let is_swallowed = owed.tampered.is_some();
                self.expects = Expects::Message { call: owed.call, tail: b"\r\n".into(), is_swallowed };
                owed.verb.clear();
            }
            (_, true, _) => self.expects = Expects::Credentials,
            (_, false, verb) => {
                if verb == "STARTTLS" && code == b"220" {
                    self.expects = Expects::Tls;
                }
                script.outcome(owed.call, String::from_utf8_lossy(&code), false);
                script.end(Side::Server, owed.call);
                self.owed.pop_front();
            }
        }
        Ok(())
    }
}
