//! PostgreSQL's protocol, version 3.
//!
//! A call is a simple query, or the extended-protocol messages up to a `Sync` or `Flush`.

mod message;
mod reply;
mod session;
mod tamper;

use std::collections::VecDeque;

use bytes::Bytes;

use self::message::{MALFORMED, Message};
use self::reply::{Owed, Shown, Upload};
use self::session::Session;
use super::framer::{Framer, Input, MAX_WAITING, Match, SET_UP, Stop, TOO_MANY_WAITING};
use super::reader::Reader;
use super::script::Script;
use super::shape::{identifier, phrase};
use super::sql::{Answers, Described, Rows};
use super::{Call, CallId, CannotTamper, Effect, Event, Protocol, Side, Tamper, Upgrade, excerpt};

const CANCEL: usize = 80_877_102;
const SSL: usize = 80_877_103;
const GSS_ENCRYPTION: usize = 80_877_104;

pub(super) fn recognise(from: Side, bytes: &[u8]) -> Match {
    match (from, bytes) {
        (Side::Client, [0, 0, 0..=1, _, 4, 210, 22, 46..=48, ..]) => {
            Match::Yes(Box::new(Postgres::default()))
        }
        // Kafka's Metadata request starts the same way, and goes on with a number in place of a name.
        (Side::Client, [0, 0, high @ 0..=39, low, 0, 3, _, _, rest @ ..]) => {
            let len = usize::from(u16::from_be_bytes([*high, *low])).saturating_sub(8);
            match rest.get(..len) {
                Some(parameters) if names_a_user(parameters) => Match::Yes(Box::new(Postgres::default())),
                None if rest.first().is_none_or(u8::is_ascii_graphic) => Match::Maybe,
                _ => Match::No,
            }
        }
        (Side::Client, [0] | [0, 0, ..]) if bytes.len() < 8 => Match::Maybe,
        _ => Match::No,
    }
}

/// Whether these are the parameters of a start-up message, which must have this one.
fn names_a_user(parameters: &[u8]) -> bool {
    let mut names = parameters.split(|&byte| byte == 0).step_by(2).take_while(|name| !name.is_empty());
    parameters.ends_with(b"\0\0") && names.any(|name| name == b"user")
}

#[derive(Default)]
struct Postgres {
    phase: Phase,
    session: Session,
    owed: VecDeque<Owed>,
    answers: Answers,
    /// The latest request, if it can be tampered with.
    latest: Option<Described>,
}

#[derive(Default, Clone, Copy)]
enum Phase {
    #[default]
    Starting,
    /// The server will say in one byte whether it encrypts.
    Negotiating(CallId),
    Encrypted,
    Started,
}

impl Framer for Postgres {
    fn step(&mut self, from: Side, input: Input<'_>, script: &mut Script) -> Result<(), Stop> {
        match (from, self.phase) {
            (Side::Client, Phase::Encrypted) if input.bytes.starts_with(&[0x16]) => {
                self.phase = Phase::Starting;
                Err(Stop::Tls(Upgrade::Postgres))
            }
            (_, Phase::Encrypted) => Err(Stop::Opaque("PostgreSQL turned on encryption")),
            (Side::Client, Phase::Starting) => self.start(input, script),
            (Side::Client, Phase::Negotiating(_)) => input.wait().and(Err(MALFORMED)),
            (Side::Server, Phase::Negotiating(id)) => {
                let refused = input.bytes.starts_with(b"N");
                self.phase = if refused { Phase::Starting } else { Phase::Encrypted };
                script.outcome(id, if refused { "refused" } else { "accepted" }, false);
                script.pass(from, 1, Some(id));
                script.end(from, id);
                Ok(())
            }
            (Side::Client, Phase::Started) => self.request(input, script),
            (Side::Server, _) => self.answer(input, script),
        }
    }

    fn tamper(&mut self, how: Tamper, _: Option<&[u8]>, script: &mut Script) -> Result<(), CannotTamper> {
        tamper::apply(how, self.latest.as_ref().ok_or(SET_UP)?, &mut self.owed, script)
    }
}

impl Postgres {
    fn start(&mut self, input: Input<'_>, script: &mut Script) -> Result<(), Stop> {
        let mut reader = Reader(input.bytes);
        let (len, code) = reader.big(4).zip(reader.big(4)).ok_or(Stop::More)?;
        let name = match code {
            _ if len < 8 => return Err(MALFORMED),
            SSL | GSS_ENCRYPTION => "NEGOTIATE ENCRYPTION",
            CANCEL => "CANCEL",
            _ => "CONNECT",
        };
        if code == CANCEL {
            script.emit(Side::Client, Event::Cancel(Bytes::copy_from_slice(&input.first(len)?[8..])));
        }
        let call = Call::new(Protocol::Postgres, name, Effect::Handshake);
        let id = script.begin(Call { has_reply: code != CANCEL, ..call });
        script.pass(Side::Client, len, Some(id));
        match code {
            SSL | GSS_ENCRYPTION => self.phase = Phase::Negotiating(id),
            CANCEL => script.end(Side::Client, id),
            _ => {
                self.phase = Phase::Started;
                self.owed.push_back(Owed::new(Some(id), None));
            }
        }
        Ok(())
    }

    fn request(&mut self, input: Input<'_>, script: &mut Script) -> Result<(), Stop> {
        let first = Message::at(input.bytes)?;
        if first.tag == b'p' && Message::first(input)?.body.starts_with(b"SCRAM-SHA-256-PLUS\0") {
            script.emit(Side::Client, Event::ChannelBinding);
        }
        let continues = match first.tag {
            // Authentication.
            b'p' => Some(self.owed.back().and_then(|owed| owed.call)),
            b'd' | b'c' | b'f' | b'S' => match self.owed.back_mut() {
                Some(owed) => owed.takes(first.tag).then_some(owed.call),
                None => (first.tag != b'S').then_some(None),
            },
            b'X' => Some(None),
            _ => None,
        };
        if let Some(call) = continues {
            script.pass(Side::Client, first.len, call);
            return Ok(());
        }
        if self.owed.len() >= MAX_WAITING {
            return Err(TOO_MANY_WAITING);
        }
        let messages = gather(input)?;
        let completes = messages.last().is_some_and(|last| b"SQF".contains(&last.tag));
        let answers = messages.iter().filter(|message| b"PBDEC".contains(&message.tag)).count();
        let mut owed = Owed::new(None, (!completes).then_some(answers));
        self.latest = None;
        if let Some((call, mut described)) = self.session.request(&messages, completes)? {
            owed.call = Some(script.begin(call));
            (owed.change, owed.tally.asked) = (described.change.take(), described.asked);
            self.latest = Some(described);
        }
        owed.is_extended = !b"QF".contains(&first.tag);
        script.pass(Side::Client, messages.iter().map(|message| message.len).sum(), owed.call);
        if completes || answers > 0 {
            self.owed.push_back(owed);
        }
        Ok(())
    }

    fn answer(&mut self, input: Input<'_>, script: &mut Script) -> Result<(), Stop> {
        let header = Message::at(input.bytes)?;
        let may_be_blank =
            header.is_short_row() && self.owed.front().is_some_and(|owed| owed.tally.awaits_first_row());
        let message =
            if b"Dd".contains(&header.tag) && !may_be_blank { header } else { Message::first(input)? };
        match message.tag {
            b'A' => {
                script.push(notification(message.body), message.len);
                return Ok(());
            }
            b'K' => script.emit(Side::Server, Event::CancelKey(Bytes::copy_from_slice(message.body))),
            b'S' => self.session.setting(message.body),
            b'W' => return Err(Stop::Opaque("it is a PostgreSQL replication stream")),
            // After an error, these were skipped.
            b'Z' => {
                while let Some(skipped) = self.owed.pop_front_if(|owed| owed.tally.answers.is_some()) {
                    skipped.call.into_iter().for_each(|id| script.end(Side::Server, id));
                }
            }
            _ => {}
        }
        let Some(owed) = self.owed.front_mut().filter(|_| message.tag != b'S') else {
            script.pass(Side::Server, message.len, None);
            return Ok(());
        };
        let visible = matches!(owed.shown, Shown::All | Shown::AsIfIdle);
        // What comes before the first row or result tells the client nothing of the outcome.
        let tells = b"DdCEIsZ".contains(&message.tag) || owed.tally.answers == Some(1) && message.tag != b'N';
        if let Some(id) = owed.call.filter(|_| visible && !owed.announced && tells && message.tag != b'G') {
            script.reply(id, self.answers.is_empty(owed.tally.asked, owed.tally.foresee(input)?));
            owed.announced = true;
        }
        let is_over = owed.tally.add(&message);
        if message.tag == b'G' && owed.upload == Upload::NotStarted {
            owed.upload = Upload::Running;
        }
        if let Some(id) = owed.call.filter(|_| visible && (is_over || message.tag == b'E')) {
            let empty = self.answers.is_empty(owed.tally.asked, owed.tally.rows());
            script.outcome(id, owed.tally.status.as_deref().unwrap_or("ok"), empty);
        }
        tamper::show(&message, owed, script);
        if is_over {
            self.finish(&message, script);
        }
        Ok(())
    }

    fn finish(&mut self, last: &Message<'_>, script: &mut Script) {
        let Some(owed) = self.owed.pop_front() else { return };
        self.answers.add(owed.tally.asked, owed.tally.rows());
        if let Some(change) = owed.change.filter(|_| owed.tally.rows() == Rows::None || owed.tally.failed) {
            self.session.transaction.retract(&change);
        }
        if last.tag == b'Z' && self.owed.is_empty() {
            self.session.transaction.correct(last.body != b"I", false);
        }
        if let Some(id) = owed.call.filter(|_| owed.is_last) {
            script.end(Side::Server, id);
        }
    }
}

/// The messages of one request: a query, or a pipeline as far as the look-ahead reaches.
fn gather(input: Input<'_>) -> Result<Vec<Message<'_>>, Stop> {
    let mut last = Message::first(input)?;
    if !b"QFPBDECSH".contains(&last.tag) {
        return Err(MALFORMED);
    }
    let (mut messages, mut len) = (vec![last], last.len);
    while !b"QFSH".contains(&last.tag) {
        last = match Message::at(input.bytes.get(len..).unwrap_or_default()) {
            Ok(next) if !b"PBDECSH".contains(&next.tag) => break,
            Ok(next) if next.is_whole() => next,
            Err(Stop::Opaque(_)) => break,
            _ => return input.wait().map(|()| messages),
        };
        messages.push(last);
        len += last.len;
    }
    Ok(messages)
}

fn notification(body: &[u8]) -> Call {
    let mut reader = Reader(body);
    reader.take_up_to(4);
    let channel = reader.until_nul();
    let mut call = Call::pushed(Protocol::Postgres, phrase("NOTIFICATION", &identifier(channel)));
    excerpt::add(&mut call.detail, "", channel);
    excerpt::add(&mut call.detail, " ", reader.until_nul());
    call
}
