//! Redis, in RESP 2 and 3.
//!
//! `MULTI` and the commands queued after it do nothing until `EXEC`, so they pass as part of no call
//! and the `EXEC` is named after them.

mod command;
mod resp;

use std::collections::VecDeque;

use self::command::{Command, SUBSCRIPTIONS};
use self::resp::{Element, Value};
use super::framer::{
    Framer, INJECTED, Input, LOOK_AHEAD, MAX_WAITING, Match, NOT_A_WRITE, SET_UP, Stop, TOO_LONG,
    TOO_MANY_WAITING,
};
use super::reader::is_one_of;
use super::script::Script;
use super::shape::{add_part, phrase, shape};
use super::{Call, CallId, CannotTamper, Effect, Protocol, Side, Tamper, excerpt};

const WOULD_WAIT: CannotTamper = CannotTamper("the second request would wait for more work");
const WATCHED: CannotTamper =
    CannotTamper("the request depends on a WATCH, so only the application's code can retry it");

pub(super) fn recognise(from: Side, bytes: &[u8]) -> Match {
    let line = bytes.iter().position(|&byte| byte == b'\n');
    let recognised = match (bytes, line) {
        _ if from == Side::Server => false,
        ([b'*' | b'A'..=b'Z' | b'p', ..], None) => return Match::Maybe,
        ([b'*', b'1'..=b'9', ..], Some(end)) => match bytes.get(end + 1) {
            None => return Match::Maybe,
            Some(next) => *next == b'$' && Element::at(bytes).is_ok(),
        },
        // HTTP has a `GET` too, and its headers must not be shown as commands.
        (_, Some(end)) if bytes[..end].windows(6).any(|word| word == b" HTTP/") => false,
        // Memcached has lower-case commands of the same names.
        (_, Some(_)) => {
            let verb = [bytes.split(u8::is_ascii_whitespace).next().unwrap_or_default()];
            let known = Command::new(&verb).is_some_and(|command| command.is_known());
            known && (verb[0] == b"ping" || verb[0].iter().all(u8::is_ascii_uppercase))
        }
        _ => false,
    };
    if recognised { Match::Yes(Box::new(Redis::default())) } else { Match::No }
}

#[derive(Default)]
struct Redis {
    owed: VecDeque<Owed>,
    /// For each side, the rest of a value that was longer than the look-ahead.
    rests: [Option<Rest>; 2],
    transaction: Option<Batch>,
    /// The commands of the latest call.
    latest: Batch,
    /// In RESP 2, whether there are plain and sharded subscriptions, whose messages look like replies.
    subscribed: [bool; 2],
    /// A `WATCH` is in force.
    watching: bool,
    is_resp3: bool,
}

/// Replies that are owed.
#[derive(Default)]
struct Owed {
    call: Option<CallId>,
    /// How many more come after the next.
    more: usize,
    verb: String,
    labelled: bool,
    /// What the client gets instead; no bytes for a request of our own.
    substitute: Option<Vec<u8>>,
    /// Replies to a duplicate follow, and the call ends with those.
    is_repeated: bool,
}

#[derive(Clone, Copy)]
struct Rest {
    elements: usize,
    call: Option<CallId>,
    hidden: bool,
    ends_call: bool,
}

/// One command, or those of a transaction.
#[derive(Default)]
struct Batch {
    count: usize,
    names: Vec<String>,
    variants: Vec<String>,
    detail: String,
    writes: bool,
    is_transaction: bool,
    is_watched: bool,
    is_streamed: bool,
    /// The commands as they were sent, and what they would probably answer, until they grow too long.
    requests: Vec<u8>,
    replies: Vec<u8>,
    is_unpredictable: bool,
}

impl Batch {
    fn add(&mut self, command: &Command<'_>, call: &Call, bytes: Option<&[u8]>) {
        self.count += 1;
        self.writes |= call.effect == Effect::Write;
        add_part(&mut self.names, &call.name);
        call.variant.iter().for_each(|variant| add_part(&mut self.variants, variant));
        excerpt::add(&mut self.detail, "; ", call.detail.as_bytes());
        // The reply to `EXEC` holds this command's.
        if command.is_secret() || excerpt::is_hidden(&call.detail) {
            excerpt::hide(&mut self.detail);
        }
        self.is_unpredictable |= command.plausible_reply().is_none();
        match bytes.filter(|bytes| self.requests.len() + bytes.len() <= LOOK_AHEAD) {
            Some(bytes) => {
                self.requests.extend(bytes);
                self.replies.extend(command.plausible_reply().unwrap_or_default());
            }
            None => self.is_streamed = true,
        }
    }

    fn call(&self) -> Call {
        let effect = if self.writes { Effect::Write } else { Effect::Read };
        let call = Call::new(Protocol::Redis, format!("MULTI[{}]", self.names.join(", ")), effect);
        let variant = (!self.variants.is_empty()).then(|| self.variants.join(", "));
        Call { detail: self.detail.clone(), variant, ..call }
    }

    fn cannot_duplicate(&self, call: &Call) -> Option<CannotTamper> {
        let obstacles = [
            (!self.writes, NOT_A_WRITE),
            (self.is_streamed, TOO_LONG),
            (call.blocking, WOULD_WAIT),
            (self.is_watched, WATCHED),
        ];
        obstacles.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
    }

    /// For a transaction, a failure that clients retry: a watched key has changed, or the server has restarted.
    fn failure(&self, is_resp3: bool) -> Vec<u8> {
        match (self.is_transaction, self.is_watched) {
            (true, true) if is_resp3 => b"_\r\n".into(),
            (true, true) => b"*-1\r\n".into(),
            (true, false) => format!("-LOADING {INJECTED}\r\n").into(),
            (false, _) => format!("-ERR {INJECTED}\r\n").into(),
        }
    }
}

impl Framer for Redis {
    fn step(&mut self, from: Side, input: Input<'_>, script: &mut Script) -> Result<(), Stop> {
        if let Some(rest) = self.rests[from as usize] {
            let element = Element::at(input.bytes)?;
            let elements = (rest.elements - 1).saturating_add(element.children);
            self.pass(from, element.len, Rest { elements, ..rest }, script);
            return Ok(());
        }
        match from {
            Side::Client if self.owed.len() >= MAX_WAITING => Err(TOO_MANY_WAITING),
            Side::Client => self.request(input, script),
            Side::Server => self.answer(&Value::first(input)?, script),
        }
    }

    fn tamper(&mut self, how: Tamper, _: Option<&[u8]>, script: &mut Script) -> Result<(), CannotTamper> {
        let batch = &self.latest;
        let owed = self.owed.back_mut().filter(|owed| !is_one_of(&owed.verb, SUBSCRIPTIONS)).ok_or(SET_UP)?;
        let substitute = match how {
            Tamper::Swallow | Tamper::Duplicate if !batch.writes => return Err(NOT_A_WRITE),
            _ if batch.is_streamed => return Err(TOO_LONG),
            Tamper::Error => batch.failure(self.is_resp3),
            Tamper::Swallow if batch.is_unpredictable => {
                return Err(CannotTamper("the reply depends on stored data or on a script"));
            }
            Tamper::Swallow if batch.is_transaction => {
                [format!("*{}\r\n", batch.count).as_bytes(), &batch.replies].concat()
            }
            Tamper::Swallow => batch.replies.clone(),
            Tamper::Duplicate => {
                let call = owed.call;
                if call.and_then(|id| script.call(id)).is_some_and(|call| call.blocking) {
                    return Err(WOULD_WAIT);
                }
                owed.is_repeated = true;
                let (bytes, more) = if batch.is_transaction {
                    ([encode("MULTI"), batch.requests.clone(), encode("EXEC")].concat(), batch.count + 1)
                } else {
                    (batch.requests.clone(), 0)
                };
                script.inject(Side::Client, bytes, call);
                self.owed.push_back(Owed { call, more, substitute: Some(Vec::new()), ..Owed::default() });
                return Ok(());
            }
        };
        // A harmless request in its place keeps the replies of a pipeline in order.
        script.discard_request();
        script.inject(Side::Client, encode(if batch.is_transaction { "DISCARD" } else { "PING" }), owed.call);
        owed.substitute = Some(substitute);
        Ok(())
    }
}

impl Redis {
    fn request(&mut self, input: Input<'_>, script: &mut Script) -> Result<(), Stop> {
        let value = if input.bytes.starts_with(b"*") { Value::first(input) } else { Value::inline(input) }?;
        let words = value.texts();
        let mut id = None;
        // An empty command is not answered.
        if let Some(command) = Command::new(&words) {
            if command.ends_framing() {
                return Err(Stop::Opaque("Redis was told to monitor, replicate or stop replying"));
            }
            let bytes = input.bytes.get(..value.len).filter(|_| value.owed == 0);
            id = self.follow(&command, bytes).map(|call| {
                self.latest.is_watched = self.watching;
                script.begin(Call { cannot_duplicate: self.latest.cannot_duplicate(&call), ..call })
            });
            match command.verb.as_str() {
                "WATCH" => self.watching = true,
                "EXEC" | "DISCARD" | "RESET" | "UNWATCH" if self.transaction.is_none() => {
                    self.watching = false
                }
                _ => {}
            }
            let confirmations =
                if command.is(SUBSCRIPTIONS) { command.arguments.len() + value.owed } else { 0 };
            let (more, labelled) = (confirmations.saturating_sub(1), command.is_labelled());
            self.owed.push_back(Owed { call: id, more, labelled, verb: command.verb, ..Owed::default() });
        }
        let rest = Rest { elements: value.owed, call: id, hidden: false, ends_call: false };
        self.pass(Side::Client, value.len, rest, script);
        Ok(())
    }

    /// The call that a command makes, unless it only builds or drops a transaction.
    fn follow(&mut self, command: &Command<'_>, bytes: Option<&[u8]>) -> Option<Call> {
        match (command.verb.as_str(), self.transaction.take()) {
            ("MULTI", open) => {
                self.transaction = open.or(Some(Batch { is_transaction: true, ..Batch::default() }))
            }
            ("DISCARD" | "RESET", Some(_)) => {}
            ("EXEC", Some(batch)) => {
                self.latest = batch;
                return Some(self.latest.call());
            }
            (_, Some(mut batch)) => {
                batch.add(command, &command.call(), bytes);
                self.transaction = Some(batch);
            }
            (_, None) => {
                let call = command.call();
                self.latest = Batch::default();
                self.latest.add(command, &call, bytes);
                return Some(call);
            }
        }
        None
    }

    fn answer(&mut self, value: &Value<'_>, script: &mut Script) -> Result<(), Stop> {
        let (kind, texts) = (value.elements[0].kind, value.texts());
        let topic = texts.first().copied().unwrap_or_default();
        let awaited = self.owed.front().map_or("", |owed| &owed.verb);
        let listening = self.subscribed.contains(&true) || is_one_of(awaited, SUBSCRIPTIONS);
        let out_of_band = kind == b'>' || kind == b'*' && listening && topic != b"pong";
        let confirms = out_of_band && is_one_of(topic, SUBSCRIPTIONS);
        let mut rest = Rest { elements: value.owed, call: None, hidden: false, ends_call: false };
        if confirms && kind == b'*' {
            let sharded = is_one_of(topic, "ssubscribe sunsubscribe");
            self.subscribed[usize::from(sharded)] = texts.last().is_some_and(|count| *count != b"0");
        }
        if out_of_band && !(confirms && is_one_of(topic, awaited)) {
            if !confirms {
                rest.call = Some(script.begin(pushed(&texts)));
                rest.ends_call = true;
            }
        } else if let Some(owed) = self.owed.front_mut() {
            match owed.verb.as_str() {
                "RESET" => (self.subscribed, self.is_resp3) = ([false; 2], false),
                "HELLO" if kind != b'-' && owed.substitute.is_none() => self.is_resp3 = kind == b'%',
                _ => {}
            }
            owed.record(value, script);
            rest.call = owed.call;
            rest.hidden = owed.substitute.is_some();
            // A refused subscription gets one error, however many channels it named.
            if owed.more == 0 || kind == b'-' && !rest.hidden {
                rest.ends_call = !owed.is_repeated;
                self.owed.pop_front();
            } else {
                owed.more -= 1;
            }
        }
        self.pass(Side::Server, value.len, rest, script);
        Ok(())
    }

    fn pass(&mut self, from: Side, len: usize, rest: Rest, script: &mut Script) {
        if rest.hidden {
            script.discard(from, len)
        } else {
            script.pass(from, len, rest.call)
        }
        self.rests[from as usize] = Some(rest).filter(|rest| rest.elements > 0);
        if let Some(id) = rest.call.filter(|_| rest.elements == 0 && rest.ends_call) {
            script.end(from, id);
        }
    }
}

impl Owed {
    /// Announces the reply that the client gets, and sends it if it is a substitute.
    fn record(&self, real: &Value<'_>, script: &mut Script) {
        let Some(id) = self.call else { return };
        let substitute = self.substitute.as_deref().map(|bytes| Value::first(Input::complete(bytes)));
        let value = match &substitute {
            None => real,
            Some(Ok(value)) => value,
            Some(Err(_)) => return,
        };
        let empty = value.is_empty(self.labelled);
        script.reply(id, empty);
        script.outcome(id, value.status(), empty);
        // Plain statuses say no more, and a handshake's reply can list the server's settings.
        let has_data = !empty && !b"+-:".contains(&value.elements[0].kind);
        if let Some(call) = script.call(id).filter(|call| has_data && call.effect != Effect::Handshake)
            && !call.detail.is_empty()
        {
            excerpt::add(&mut call.detail, " => ", &command::join(&value.texts()));
        }
        if let Some(bytes) = self.substitute.clone() {
            script.inject(Side::Server, bytes, Some(id));
        }
    }
}

/// A published message, or another push such as the invalidation of a cached key.
fn pushed(texts: &[&[u8]]) -> Call {
    let (name, rest) = match texts {
        [b"pmessage", _, rest @ ..] | [b"message" | b"smessage", rest @ ..] => ("MESSAGE".into(), rest),
        [kind, rest @ ..] => (shape(kind).to_ascii_uppercase(), rest),
        [] => ("PUSH".into(), texts),
    };
    let mut call =
        Call::pushed(Protocol::Redis, phrase(&name, &rest.first().map(|key| shape(key)).unwrap_or_default()));
    excerpt::add(&mut call.detail, "", &command::join(rest));
    call.trace_id = rest.last().and_then(|payload| excerpt::find_trace_id(payload));
    call
}

fn encode(verb: &str) -> Vec<u8> {
    format!("*1\r\n${}\r\n{verb}\r\n", verb.len()).into_bytes()
}
