//! Recognises a protocol by the first bytes of a connection, whichever side sends them.

use super::framer::{Framer, Input, Match, Stop};
use super::script::Script;
use super::{
    CannotTamper, Side, Tamper, Upgrade, amqp, http1, http2, kafka, mongodb, mysql, nats, postgres, redis,
    smtp,
};

type Recogniser = fn(Side, &[u8]) -> Match;

const RECOGNISERS: &[Recogniser] = &[
    http2::recognise,
    http1::recognise,
    postgres::recognise,
    mysql::recognise,
    amqp::recognise,
    mongodb::recognise,
    kafka::recognise,
    nats::recognise,
    smtp::recognise,
    redis::recognise,
];

/// The framer that every connection starts with.
#[derive(Default)]
pub(super) struct Detector {}

impl Framer for Detector {
    fn step(&mut self, from: Side, input: Input<'_>, _: &mut Script) -> Result<(), Stop> {
        let mut undecided = false;
        for recognise in RECOGNISERS {
            match recognise(from, input.bytes) {
                Match::Yes(framer) => return Err(Stop::Switch(framer)),
                Match::Maybe => undecided = true,
                Match::No => {}
            }
        }
        Err(match input.bytes {
            [0x16] if !input.hurried => Stop::More,
            _ if undecided && !input.hurried => Stop::More,
            [0x16, 0x03, ..] if from == Side::Client => Stop::Tls(Upgrade::Direct),
            [0x16, ..] => Stop::Opaque("it is encrypted with TLS"),
            _ => Stop::Opaque("its protocol was not recognised"),
        })
    }

    fn tamper(&mut self, _: Tamper, _: Option<&[u8]>, _: &mut Script) -> Result<(), CannotTamper> {
        Err(CannotTamper("the connection's protocol is not known yet"))
    }
}
