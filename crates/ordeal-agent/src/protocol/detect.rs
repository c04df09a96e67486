//! Recognises a protocol by the first bytes of a connection, whichever side sends them.

use super::framer::{Framer, Input, Stop};
use super::script::Script;
use super::{CannotTamper, Side, Tamper};

/// Whether a connection's first bytes are those of a protocol.
pub(super) enum Match {
    Yes(Box<dyn Framer>),
    /// Too few bytes to tell.
    Maybe,
    No,
}

const RECOGNISERS: &[fn(Side, &[u8]) -> Match] = &[];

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
            _ if undecided && !input.hurried => Stop::More,
            [0x16, ..] => Stop::Opaque("it is encrypted with TLS"),
            _ => Stop::Opaque("its protocol was not recognised"),
        })
    }

    fn tamper(&mut self, _: Tamper, _: Option<&[u8]>, _: &mut Script) -> Result<(), CannotTamper> {
        Err(CannotTamper("the connection's protocol is not known yet"))
    }
}
