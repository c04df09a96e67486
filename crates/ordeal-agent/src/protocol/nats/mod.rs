//! NATS, with JetStream.
//!
//! A publish is a request if the same connection listens at its reply subject. The first message there is its reply.

mod message;

use std::collections::HashMap;

use self::message::{MALFORMED, Message, describe, is_inbox, matches, name};
use super::framer::{
    Framer, Input, MAX_WAITING, Match, NO_REPLY, NOT_A_WRITE, Stop, TOO_LONG, TOO_MANY_WAITING,
};
use super::samples::Sample;
use super::script::Script;
use super::shape::phrase;
use super::{Call, CallId, CannotTamper, Effect, Protocol, Side, Tamper, Upgrade, excerpt};

pub(super) fn recognise(from: Side, bytes: &[u8]) -> Match {
    if from == Side::Server { Match::opening::<Nats>(bytes, b"INFO {") } else { Match::No }
}

#[derive(Default)]
struct Nats {
    is_connected: bool,
    /// The client wants to be told when nobody takes a request.
    hears_failures: bool,
    /// Subjects by the ids of their subscriptions.
    subscriptions: HashMap<Vec<u8>, Vec<u8>>,
    /// Requests by their reply subjects.
    asked: HashMap<Vec<u8>, CallId>,
    latest: Option<Published>,
}

struct Published {
    call: CallId,
    /// The reply subject, and the id of the subscription that has it.
    inbox: Option<(Vec<u8>, Vec<u8>)>,
}

impl Framer for Nats {
    fn step(&mut self, from: Side, input: Input<'_>, script: &mut Script) -> Result<(), Stop> {
        if from == Side::Client && !self.is_connected && input.bytes.starts_with(&[0x16]) {
            return Err(Stop::Tls(Upgrade::Nats));
        } else if self.asked.len() + self.subscriptions.len() >= MAX_WAITING {
            return Err(TOO_MANY_WAITING);
        }
        let message = Message::first(input)?;
        match (from, message.verb.as_str(), &message.arguments[..]) {
            (Side::Client, "PUB", _) => self.publish(&message, input.limit, script),
            (Side::Server, "MSG", _) => self.deliver(&message, script),
            (_, verb, arguments) => {
                match (from, verb, arguments) {
                    (Side::Client, "CONNECT", options) => {
                        let options = serde_json::from_slice::<serde_json::Value>(&options.concat());
                        self.hears_failures = options.is_ok_and(|it| it["no_responders"] == true);
                        self.is_connected = true;
                    }
                    (Side::Client, "SUB", [subject, .., id]) => {
                        self.subscriptions.insert(id.to_vec(), subject.to_vec());
                    }
                    (Side::Client, "UNSUB", [id]) => drop(self.subscriptions.remove(*id)),
                    (_, "UNSUB" | "PING" | "PONG" | "INFO" | "+OK" | "-ERR", _) => {}
                    _ => return Err(MALFORMED),
                }
                script.pass(from, message.len, None);
            }
        }
        Ok(())
    }

    fn tamper(
        &mut self,
        how: Tamper,
        request: Option<&[u8]>,
        script: &mut Script,
    ) -> Result<(), CannotTamper> {
        let Published { call, inbox } = self.latest.as_ref().ok_or(NOT_A_WRITE)?;
        let seen = script.call(*call).filter(|it| how == Tamper::Error || it.effect == Effect::Write);
        let call_name = seen.ok_or(NOT_A_WRITE)?.name.clone();
        let (verb, sizes, content, status) = match (how, inbox) {
            (Tamper::Duplicate, _) => {
                script.inject_first(request.ok_or(TOO_LONG)?.to_vec(), *call);
                return Ok(());
            }
            (Tamper::Swallow, None) => {
                script.discard_request();
                return Ok(());
            }
            (Tamper::Swallow, Some(_)) => {
                let sample =
                    script.samples.recall(&call_name).ok_or(CannotTamper("no reply to it has been seen"))?;
                ("MSG", sample.body.len().to_string(), sample.body, "ok")
            }
            (Tamper::Error, Some(_)) if self.hears_failures => {
                let no_responders = b"NATS/1.0 503\r\n\r\n".to_vec();
                ("HMSG", format!("{0} {0}", no_responders.len()), no_responders, "503")
            }
            (Tamper::Error, _) => return Err(NO_REPLY),
        };
        let Some((subject, id)) = inbox else { return Ok(()) };
        let line = [verb.as_bytes(), subject, id, sizes.as_bytes()].join(&b' ');
        self.asked.remove(subject);
        script.discard_request();
        script.outcome(*call, status, false);
        script.inject(Side::Server, [line, content, Vec::new()].join(&b"\r\n"[..]), Some(*call));
        script.end(Side::Server, *call);
        Ok(())
    }
}

impl Nats {
    fn publish(&mut self, message: &Message<'_>, limit: usize, script: &mut Script) {
        let (call_name, effect) = describe(message);
        let listener = |subject: &[u8]| {
            let listening = self.subscriptions.iter().filter(|(_, pattern)| matches(pattern, subject));
            Some((subject.to_vec(), listening.map(|(id, _)| id).min()?.clone()))
        };
        let inbox = message.reply_to.filter(|_| !call_name.contains(".MSG.NEXT.")).and_then(listener);
        let mut call = Call { has_reply: inbox.is_some(), ..Call::new(Protocol::Nats, call_name, effect) };
        if effect == Effect::Write {
            call.cannot_duplicate = (message.len > limit).then_some(TOO_LONG);
        }
        if call.name.starts_with("PUB") {
            show(&mut call, message);
        }
        let call = script.begin(call);
        script.pass(Side::Client, message.len, Some(call));
        // A request that is asked again at the same subject gets no reply of its own any more.
        let over = match &inbox {
            Some((subject, _)) => self.asked.insert(subject.clone(), call),
            None => Some(call),
        };
        over.into_iter().for_each(|call| script.end(Side::Client, call));
        self.latest = Some(Published { call, inbox });
    }

    fn deliver(&mut self, message: &Message<'_>, script: &mut Script) {
        let subject = message.subject();
        if let Some(id) = self.asked.remove(subject) {
            let status = match message.status() {
                Some(code) => String::from_utf8_lossy(code).into_owned(),
                None if memchr::memmem::find(message.payload, br#""error":{"code":"#).is_some() => {
                    "error".to_owned()
                }
                None => "ok".to_owned(),
            };
            if let Some(call) = script.call(id).filter(|it| it.effect == Effect::Write && status == "ok") {
                let (call_name, body) = (call.name.clone(), message.payload.to_vec());
                script.samples.remember(&call_name, Sample { status: 200, headers: Vec::new(), body });
                script.add_body(id, " => ", message.payload);
            }
            script.outcome(id, status, false);
            script.pass(Side::Server, message.len, Some(id));
            script.end(Side::Server, id);
        } else if message.status().is_some() || is_inbox(subject) {
            script.pass(Side::Server, message.len, None);
        } else {
            let mut call = Call::pushed(Protocol::Nats, phrase("MSG", &name(subject)));
            show(&mut call, message);
            script.push(call, message.len);
        }
    }
}

fn show(call: &mut Call, message: &Message<'_>) {
    if !is_inbox(message.subject()) {
        excerpt::add(&mut call.detail, "", message.subject());
        excerpt::add_body(&mut call.detail, " ", message.payload);
    }
    call.trace_id = excerpt::find_trace_id(message.headers);
}
