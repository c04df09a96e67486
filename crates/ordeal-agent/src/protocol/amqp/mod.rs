//! AMQP 0-9-1, with RabbitMQ's publisher confirms.

mod channel;
mod confirms;
mod frame;

use std::collections::BTreeMap;

use self::channel::Channel;
use self::frame::{Frame, MALFORMED};
use super::framer::{Framer, Input, Match, SET_UP, Stop};
use super::reader::Reader;
use super::script::Script;
use super::{CannotTamper, Side, Tamper};

const OPENING: &[u8] = b"AMQP\x00\x00\x09\x01";

/// How many channels, consumers and unacknowledged deliveries one connection may have.
const MAX_WEIGHT: usize = 131_072;

pub(super) fn recognise(from: Side, bytes: &[u8]) -> Match {
    if from == Side::Client { Match::opening::<Amqp>(bytes, OPENING) } else { Match::No }
}

#[derive(Default)]
struct Amqp {
    opened: bool,
    channels: BTreeMap<u16, Channel>,
    weight: usize,
    /// The channel of the latest frame.
    latest: u16,
}

impl Framer for Amqp {
    fn step(&mut self, from: Side, input: Input<'_>, script: &mut Script) -> Result<(), Stop> {
        if from == Side::Client && !std::mem::replace(&mut self.opened, true) {
            script.pass(from, OPENING.len(), None);
            return Ok(());
        }
        if self.weight > MAX_WEIGHT {
            return Err(Stop::Opaque("it had more than 131,072 consumers and unacknowledged deliveries"));
        }
        let frame = Frame::first(input)?;
        self.latest = frame.channel;
        let weight = |amqp: &Self| amqp.channels.get(&frame.channel).map_or(0, Channel::weight);
        self.weight -= weight(self);
        let planned = self.plan(from, &frame, input, script);
        self.weight += weight(self);
        planned
    }

    fn tamper(
        &mut self,
        how: Tamper,
        request: Option<&[u8]>,
        script: &mut Script,
    ) -> Result<(), CannotTamper> {
        self.channels.get_mut(&self.latest).ok_or(SET_UP)?.tamper(self.latest, how, request, script)
    }
}

impl Amqp {
    fn plan(
        &mut self,
        from: Side,
        frame: &Frame<'_>,
        input: Input<'_>,
        script: &mut Script,
    ) -> Result<(), Stop> {
        let channel = self.channels.entry(frame.channel).or_default();
        if frame.kind != frame::METHOD {
            channel.content(from, frame, script);
            return Ok(());
        }
        let mut arguments = Reader(frame.payload);
        let method = arguments.big(2).zip(arguments.big(2)).ok_or(MALFORMED)?;
        match (from, method) {
            (Side::Client, _) => {
                if method == frame::CHANNEL_OPEN {
                    // Whatever was sent after the broker closed this channel was ignored.
                    std::mem::take(channel).close(None, 0, script);
                }
                channel.request(frame, method, arguments, input, script)?;
            }
            (Side::Server, frame::CHANNEL_CLOSE | frame::CONNECTION_CLOSE) => {
                let status = format!("ERROR {}", arguments.big(2).ok_or(MALFORMED)?);
                std::mem::take(channel).close(Some(&status), frame.len, script);
            }
            (Side::Server, _) => {
                channel.answer(frame, method, arguments, input, script)?;
                if method == frame::CHANNEL_CLOSE_OK {
                    std::mem::take(channel).close(None, 0, script);
                }
            }
        }
        Ok(())
    }
}
