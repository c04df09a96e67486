//! The calls of one AMQP channel.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use super::confirms::{Confirms, take_settled};
use super::frame::{self, Frame, MALFORMED, Message, Method, Rest, Rpc, short_text};
use crate::protocol::framer::{Input, LOOK_AHEAD, NO_REPLY, NOT_A_WRITE, Stop, TOO_LONG};
use crate::protocol::reader::Reader;
use crate::protocol::script::Script;
use crate::protocol::shape::{add_part, phrase, shape};
use crate::protocol::{Call, CallId, CannotTamper, Effect, Protocol, Side, Tamper, excerpt};

/// A routing key that no queue has. The broker drops such a message, and confirms it as usual.
const NOWHERE: &[u8] = b"ordeal.nowhere";

#[derive(Default)]
pub(super) struct Channel {
    asked: VecDeque<Asked>,
    /// For each side, the message that it is in the middle of.
    content: [Option<Content>; 2],
    confirms: Option<Confirms>,
    /// What the open transaction has done, if the channel has transactions.
    transaction: Option<Vec<String>>,
    consumers: HashMap<Vec<u8>, Source>,
    /// The queue of each delivery that awaits acknowledgement.
    deliveries: BTreeMap<usize, Arc<str>>,
    /// The latest call that the client made, and the length of its method frame.
    latest: Option<(CallId, Method, usize)>,
}

struct Asked {
    call: CallId,
    method: Method,
    source: Source,
    /// A commit that was turned into a rollback.
    swallowed: bool,
}

/// Where messages are taken from.
#[derive(Clone, Default)]
struct Source {
    queue: Arc<str>,
    no_ack: bool,
}

#[derive(Clone, Copy)]
struct Content {
    rest: Rest,
    call: Option<CallId>,
    ends_call: bool,
}

impl Channel {
    /// How many things it remembers, other than open calls.
    pub(super) fn weight(&self) -> usize {
        1 + self.consumers.len() + self.deliveries.len() + self.transaction.as_ref().map_or(0, Vec::len)
    }

    /// Plans a frame that has no method.
    pub(super) fn content(&mut self, from: Side, frame: &Frame<'_>, script: &mut Script) {
        match self.content[from as usize].filter(|_| matches!(frame.kind, frame::HEADER | frame::BODY)) {
            Some(Content { rest, call, ends_call }) => {
                self.pass(from, frame.len, rest.after(frame), call, ends_call, script);
            }
            None => script.pass(from, frame.len, None),
        }
    }

    pub(super) fn request(
        &mut self,
        frame: &Frame<'_>,
        method: Method,
        arguments: Reader<'_>,
        input: Input<'_>,
        script: &mut Script,
    ) -> Result<(), Stop> {
        let id = match (method, Rpc::of(method)) {
            (frame::PUBLISH, _) => self.publish(arguments, &Message::first(input, frame)?, script),
            (frame::ACK | frame::NACK | frame::REJECT, _) => {
                self.settle(method, arguments, frame.len, script)
            }
            (_, Some(rpc)) => self.ask(method, rpc, arguments, frame.len, script),
            // Answers to the broker, among them the one with the password.
            (_, None) => {
                script.pass(Side::Client, frame.len, None);
                return Ok(());
            }
        };
        self.latest = Some((id.ok_or(MALFORMED)?, method, frame.len));
        Ok(())
    }

    pub(super) fn answer(
        &mut self,
        frame: &Frame<'_>,
        method: Method,
        arguments: Reader<'_>,
        input: Input<'_>,
        script: &mut Script,
    ) -> Result<(), Stop> {
        let message = match method {
            frame::DELIVER | frame::GET_OK | frame::RETURN => Message::first(input, frame)?,
            _ => Message { len: frame.len, properties: &[], body: &[], rest: None },
        };
        self.follow_answer(frame, method, arguments, &message, script).ok_or(MALFORMED)
    }

    /// Ends every call, since the channel has closed. The error answers the oldest.
    pub(super) fn close(self, status: Option<&str>, len: usize, script: &mut Script) {
        let calls =
            self.asked.iter().map(|asked| asked.call).chain(self.confirms.iter().flat_map(Confirms::calls));
        let calls: Vec<CallId> = calls.collect();
        let answered = calls.iter().min().copied().zip(status);
        if let Some((id, status)) = answered {
            script.outcome(id, status, false);
        }
        script.pass(Side::Server, len, answered.map(|(id, _)| id));
        calls.into_iter().for_each(|id| script.end(Side::Server, id));
    }

    pub(super) fn tamper(
        &mut self,
        channel: u16,
        how: Tamper,
        request: Option<&[u8]>,
        script: &mut Script,
    ) -> Result<(), CannotTamper> {
        let (id, method, method_len) = self.latest.ok_or(NOT_A_WRITE)?;
        match (how, method, &mut self.confirms) {
            (Tamper::Error, frame::PUBLISH, None)
            | (Tamper::Error, frame::ACK | frame::NACK | frame::REJECT, _) => {
                return Err(NO_REPLY);
            }
            (Tamper::Duplicate, frame::PUBLISH, confirms) => {
                let bytes =
                    request.filter(|_| self.content[Side::Client as usize].is_none()).ok_or(TOO_LONG)?;
                script.inject_first(bytes.to_vec(), id);
                confirms.iter_mut().for_each(|confirms| confirms.repeat_latest(id));
            }
            (_, frame::PUBLISH, confirms) => {
                let content = request.and_then(|bytes| bytes.get(method_len..)).ok_or(TOO_LONG)?;
                let arguments = [&[0, 0, 0, NOWHERE.len() as u8], NOWHERE, &[0]].concat();
                script.discard_request();
                script.inject_first([&frame::encode(channel, method, &arguments), content].concat(), id);
                confirms.iter_mut().filter(|_| how == Tamper::Error).for_each(Confirms::refuse_latest);
            }
            (Tamper::Swallow, frame::ACK | frame::NACK | frame::REJECT, _) => script.discard_request(),
            (Tamper::Swallow, frame::TX_COMMIT, _) => {
                script.discard_request();
                script.inject_first(frame::encode(channel, frame::TX_ROLLBACK, &[]), id);
                if let Some(asked) = self.asked.back_mut() {
                    (asked.method, asked.swallowed) = (frame::TX_ROLLBACK, true);
                }
            }
            _ => return Err(CannotTamper("AMQP has no way to do that to this method")),
        }
        Ok(())
    }

    fn publish(
        &mut self,
        mut arguments: Reader<'_>,
        message: &Message<'_>,
        script: &mut Script,
    ) -> Option<CallId> {
        arguments.take(2)?;
        let (exchange, key) = (short_text(&mut arguments)?, short_text(&mut arguments)?);
        let route: Vec<String> =
            [exchange, key].into_iter().filter(|name| !name.is_empty()).map(name).collect();
        let mut call = self.write(phrase("basic.publish", &route.join("/")));
        call.has_reply = self.confirms.is_some();
        if call.effect == Effect::Write {
            call.cannot_duplicate = (message.rest.is_some() || message.len > LOOK_AHEAD).then_some(TOO_LONG);
        }
        excerpt::add(&mut call.detail, "", key);
        describe(&mut call, " ", message);
        let id = script.begin(call);
        self.confirms.iter_mut().for_each(|confirms| confirms.publish(id));
        self.pass(Side::Client, message.len, message.rest, Some(id), self.confirms.is_none(), script);
        Some(id)
    }

    fn settle(
        &mut self,
        method: Method,
        mut arguments: Reader<'_>,
        len: usize,
        script: &mut Script,
    ) -> Option<CallId> {
        let (tag, flags) = (arguments.big(8)?, arguments.byte()?);
        let queues = take_settled(&mut self.deliveries, tag, method != frame::REJECT && flags & 1 != 0);
        let verb = match method {
            frame::ACK => "basic.ack",
            frame::NACK => "basic.nack",
            _ => "basic.reject",
        };
        let call = self.write(phrase(verb, queues.last().map_or("", |queue| queue)));
        let id = script.begin(Call { has_reply: false, ..call });
        script.pass(Side::Client, len, Some(id));
        script.end(Side::Client, id);
        Some(id)
    }

    fn ask(
        &mut self,
        method: Method,
        rpc: &Rpc,
        mut arguments: Reader<'_>,
        len: usize,
        script: &mut Script,
    ) -> Option<CallId> {
        if rpc.names > 0 {
            arguments.take(2)?;
        }
        let names: Vec<&[u8]> = (0..rpc.names).map(|_| short_text(&mut arguments)).collect::<Option<_>>()?;
        let cancelled = if method == frame::CANCEL { Some(short_text(&mut arguments)?) } else { None };
        let flags = arguments.byte().unwrap_or(0);
        let object = names.first().copied().map(name).unwrap_or_default();
        let mut call = Call::new(Protocol::Amqp, phrase(rpc.name, &object), rpc.effect);
        call.has_reply = flags & rpc.no_wait == 0 && method != frame::RECOVER_ASYNC;
        excerpt::add(&mut call.detail, "", &names.join(&b' '));
        let source =
            Source { queue: object.into(), no_ack: flags & if method == frame::GET { 1 } else { 2 } != 0 };
        match (method, cancelled) {
            (frame::CONFIRM_SELECT, _) => self.confirms = Some(self.confirms.take().unwrap_or_default()),
            (frame::TX_SELECT, _) => self.transaction = Some(self.transaction.take().unwrap_or_default()),
            (frame::TX_COMMIT | frame::TX_ROLLBACK, _) => {
                let changes = self.transaction.as_mut().map(std::mem::take).unwrap_or_default();
                if method == frame::TX_COMMIT && !changes.is_empty() {
                    (call.name, call.effect) = (format!("tx.commit[{}]", changes.join(", ")), Effect::Write);
                }
            }
            (frame::CONSUME, _) if !call.has_reply => {
                drop(self.consumers.insert(names.get(1)?.to_vec(), source.clone()))
            }
            (_, Some(consumer)) if !call.has_reply => drop(self.consumers.remove(consumer)),
            _ => {}
        }
        let has_reply = call.has_reply;
        let id = script.begin(call);
        script.pass(Side::Client, len, Some(id));
        if has_reply {
            self.asked.push_back(Asked { call: id, method, source, swallowed: false });
        } else {
            script.end(Side::Client, id);
        }
        Some(id)
    }

    fn follow_answer(
        &mut self,
        frame: &Frame<'_>,
        method: Method,
        mut arguments: Reader<'_>,
        message: &Message<'_>,
        script: &mut Script,
    ) -> Option<()> {
        if let (frame::ACK | frame::NACK, Some(confirms)) = (method, &mut self.confirms) {
            confirms.confirm(frame, method, arguments.big(8)?, arguments.byte()? & 1 != 0, script);
            return Some(());
        }
        let asked = self.asked.pop_front_if(|asked| frame::answers(method, asked.method));
        let mut id = asked.as_ref().map(|asked| asked.call);
        if let Some(id) = id {
            let empty = method == frame::GET_EMPTY;
            script.outcome(id, if empty { "empty" } else { "ok" }, empty);
            script.reply(id, empty);
        }
        match (method, asked) {
            (frame::DELIVER, _) => {
                let source = self.consumers.get(short_text(&mut arguments)?).cloned().unwrap_or_default();
                let mut call = Call::pushed(Protocol::Amqp, phrase("basic.deliver", &source.queue));
                self.delivered(arguments.big(8)?, source);
                if arguments.byte()? & 1 != 0 {
                    call.status = Some("redelivered".into());
                }
                short_text(&mut arguments)?;
                excerpt::add(&mut call.detail, "", short_text(&mut arguments)?);
                describe(&mut call, " ", message);
                id = Some(script.begin(call));
            }
            (frame::GET_OK, Some(asked)) => {
                self.delivered(arguments.big(8)?, asked.source);
                script.call(asked.call).into_iter().for_each(|call| describe(call, " => ", message));
            }
            (frame::CONSUME_OK, Some(asked)) => {
                self.consumers.insert(short_text(&mut arguments)?.to_vec(), asked.source);
            }
            (frame::CANCEL | frame::CANCEL_OK, _) => drop(self.consumers.remove(short_text(&mut arguments)?)),
            (_, Some(Asked { call, swallowed: true, .. })) => {
                script.discard(Side::Server, frame.len);
                script.inject(Side::Server, frame::encode(frame.channel, frame::TX_COMMIT_OK, &[]), id);
                script.end(Side::Server, call);
                return Some(());
            }
            _ => {}
        }
        self.pass(Side::Server, message.len, message.rest, id, true, script);
        Some(())
    }

    fn delivered(&mut self, tag: usize, source: Source) {
        if !source.no_ack {
            self.deliveries.insert(tag, source.queue);
        }
    }

    /// A call that a transaction, if there is one, holds back.
    fn write(&mut self, name: String) -> Call {
        self.transaction.iter_mut().for_each(|changes| add_part(changes, &name));
        Call::new(
            Protocol::Amqp,
            name,
            if self.transaction.is_some() { Effect::InTransaction } else { Effect::Write },
        )
    }

    fn pass(
        &mut self,
        from: Side,
        len: usize,
        rest: Option<Rest>,
        call: Option<CallId>,
        ends_call: bool,
        script: &mut Script,
    ) {
        script.pass(from, len, call);
        self.content[from as usize] = rest.map(|rest| Content { rest, call, ends_call });
        if let Some(id) = call.filter(|_| ends_call && rest.is_none()) {
            script.end(from, id);
        }
    }
}

fn describe(call: &mut Call, separator: &str, message: &Message<'_>) {
    excerpt::add_body(&mut call.detail, separator, message.body);
    call.trace_id = excerpt::find_trace_id(message.properties);
}

/// The shape of a queue, exchange or routing key. The broker's own names end in base64.
fn name(text: &[u8]) -> String {
    match ["amq.gen-", "amq.rabbitmq.reply-to."].into_iter().find(|start| text.starts_with(start.as_bytes()))
    {
        Some(start) => format!("{start}{{id}}"),
        None => shape(text),
    }
}
