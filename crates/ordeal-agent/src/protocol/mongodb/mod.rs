//! MongoDB. A call is a command and its first reply.

mod bson;
mod command;
mod message;

use std::collections::VecDeque;

use self::bson::Builder;
use self::command::{Command, error_of, is_empty};
use self::message::{HEADER, Message, encode, is_request};
use super::framer::{
    Framer, Input, MAX_WAITING, Match, NO_REPLY, NOT_A_WRITE, SET_UP, Stop, TOO_MANY_WAITING,
};
use super::script::Script;
use super::{CallId, CannotTamper, Effect, Side, Tamper};

/// The fields that tie a command to its transaction come after its documents.
const LOOK_AHEAD: usize = 1 << 20;
const TOO_LONG: CannotTamper = CannotTamper("the request is longer than 1 MiB");
const TRANSACTION_COMMITTED: i64 = 256;

pub(super) fn recognise(from: Side, bytes: &[u8]) -> Match {
    match (from, bytes.first_chunk()) {
        (Side::Client, Some(header)) if is_request(header) => Match::Yes(Box::new(Mongodb::default())),
        // A first message is short, and answers nothing.
        (Side::Client, None)
            if [2, 3, 8, 9].iter().all(|at| bytes.get(*at).is_none_or(|byte| *byte == 0)) =>
        {
            Match::Maybe
        }
        _ => Match::No,
    }
}

#[derive(Default)]
struct Mongodb {
    owed: VecDeque<Owed>,
    /// The latest command, if it can be tampered with.
    latest: Option<(CallId, Command)>,
}

struct Owed {
    call: CallId,
    request: usize,
    shown: Shown,
    is_last: bool,
    change: Option<(Vec<u8>, String)>,
}

enum Shown {
    Real,
    Instead(Builder),
    Nothing,
}

impl Framer for Mongodb {
    fn step(&mut self, from: Side, input: Input<'_>, script: &mut Script) -> Result<(), Stop> {
        let message = Message::first(input)?;
        match from {
            Side::Client if self.owed.len() >= MAX_WAITING => return Err(TOO_MANY_WAITING),
            Side::Client => self.request(&message, script),
            Side::Server => self.answer(&message, script),
        }
        Ok(())
    }

    fn tamper(&mut self, how: Tamper, bytes: Option<&[u8]>, script: &mut Script) -> Result<(), CannotTamper> {
        let (id, command) = self.latest.as_ref().ok_or(SET_UP)?;
        let (bytes, effect) = (bytes.ok_or(TOO_LONG)?, command.call.effect);
        let owed = self.owed.back_mut().filter(|owed| owed.call == *id);
        let (reply, owed) = match (how, owed) {
            (Tamper::Duplicate, owed) => {
                command.call.cannot_duplicate.map_or(Ok(()), Err)?;
                script.inject_first(bytes.to_vec(), *id);
                if let Some(owed) = owed {
                    let second = Owed { shown: Shown::Nothing, change: None, ..*owed };
                    owed.is_last = false;
                    self.owed.push_back(second);
                }
                return Ok(());
            }
            (Tamper::Swallow, _) if effect != Effect::Write => return Err(NOT_A_WRITE),
            (Tamper::Swallow, None) => {
                script.discard_request();
                return Ok(());
            }
            (Tamper::Swallow, Some(owed)) => {
                (command.success.clone().ok_or(CannotTamper("the reply depends on stored data"))?, owed)
            }
            (Tamper::Error, Some(owed)) => (command.failure.clone(), owed),
            (Tamper::Error, None) => return Err(NO_REPLY),
        };
        let ping = || Builder::default().number("ping", 1).text("$db", "admin");
        script.discard_request();
        script.inject(
            Side::Client,
            encode(owed.request, 0, command.abort.clone().unwrap_or_else(ping)),
            Some(*id),
        );
        owed.shown = Shown::Instead(reply);
        Ok(())
    }

    fn look_ahead(&self) -> usize {
        LOOK_AHEAD
    }
}

impl Mongodb {
    fn request(&mut self, message: &Message<'_>, script: &mut Script) {
        let mut command = Command::read(message.content().as_ref(), &script.samples);
        if message.len > LOOK_AHEAD {
            command.call.cannot_duplicate.get_or_insert(TOO_LONG);
        }
        let call = script.begin(command.call.clone());
        script.pass(Side::Client, message.len, Some(call));
        if command.call.has_reply {
            let change = command.change.take();
            self.owed.push_back(Owed {
                call,
                request: message.id,
                shown: Shown::Real,
                is_last: true,
                change,
            });
        } else {
            script.end(Side::Client, call);
        }
        self.latest = message.is_modern().then_some((call, command));
    }

    fn answer(&mut self, message: &Message<'_>, script: &mut Script) {
        // A server that streams goes on answering its own replies.
        let Some(owed) = self.owed.pop_front_if(|owed| owed.request == message.answers) else {
            return script.pass(Side::Server, message.len, None);
        };
        let (call, real) = (owed.call, message.content().map(|content| content.body));
        let substitute = match owed.shown {
            Shown::Real => None,
            Shown::Nothing => Some(Vec::new()),
            // The commit was a retry of one that had got through, which no error can undo.
            Shown::Instead(_) if real.and_then(error_of) == Some(TRANSACTION_COMMITTED) => {
                Some(encode(message.id, owed.request, Builder::default().double("ok", 1.0)))
            }
            Shown::Instead(reply) => Some(encode(message.id, owed.request, reply)),
        };
        let made_up = |bytes| bson::Value::document(&mut super::reader::Reader(bytes));
        let shown = substitute.as_ref().map_or(Some(real), |bytes| bytes.get(HEADER + 5..).map(made_up));
        if let Some(shown) = shown {
            let error = shown.and_then(error_of);
            let empty = error.is_none() && shown.is_some_and(is_empty);
            script.reply(call, empty);
            script.outcome(call, error.map_or("ok".to_owned(), |code| format!("ERROR {code}")), empty);
            if let Some((session, change)) = owed.change.filter(|_| empty)
                && let Some((_, changes)) = script.samples.cluster().transactions.get_mut(&session)
            {
                changes.retain(|known| *known != change);
            }
        }
        script.answer(call, message.len, substitute);
        if owed.is_last {
            script.end(Side::Server, call);
        }
    }
}
