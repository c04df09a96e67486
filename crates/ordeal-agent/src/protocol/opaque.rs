//! The fallback: each turn of the conversation is a call.

use super::framer::{Framer, Input, Stop};
use super::script::Script;
use super::{Call, CallId, CannotTamper, Effect, Protocol, Side, Tamper};

/// The first byte of a TLS handshake record and of its version.
const TLS_HANDSHAKE: [u8; 2] = [0x16, 0x03];

const NOT_UNDERSTOOD: CannotTamper = CannotTamper("the connection's protocol is not understood");

/// A turn is what the client sends without a pause and what the server then sends without a pause.
/// No excerpt is kept, since there is no telling what in it is secret.
#[derive(Default)]
pub(super) enum Opaque {
    #[default]
    Quiet,
    Asking(CallId),
    Asked(CallId),
    Answering(CallId),
}

impl Opaque {
    /// Says whether it passed all the bytes. Otherwise it has only ended the turn before them.
    pub(super) fn take(&mut self, from: Side, input: Input<'_>, script: &mut Script) -> Result<bool, Stop> {
        if matches!((from, &*self), (Side::Client, Self::Quiet)) && input.bytes == &TLS_HANDSHAKE[..1] {
            input.wait()?;
        }
        let id = match (from, &*self) {
            (Side::Client, &(Self::Asked(id) | Self::Answering(id))) => {
                script.end(from, id);
                *self = Self::Quiet;
                return Ok(false);
            }
            (Side::Client, Self::Quiet) if input.bytes.starts_with(&TLS_HANDSHAKE) => {
                script.begin(request("TLS handshake", Effect::Handshake))
            }
            (Side::Client, Self::Quiet) => script.begin(request("turn", Effect::Write)),
            (Side::Server, Self::Quiet) => script.begin(Call::pushed(Protocol::Opaque, "push")),
            (Side::Server, &(Self::Asking(id) | Self::Asked(id))) => {
                script.outcome(id, "answered", false);
                id
            }
            (Side::Client, &Self::Asking(id)) | (Side::Server, &Self::Answering(id)) => id,
        };
        *self = if from == Side::Client { Self::Asking(id) } else { Self::Answering(id) };
        script.pass(from, input.bytes.len(), Some(id));
        Ok(true)
    }
}

impl Framer for Opaque {
    fn step(&mut self, from: Side, input: Input<'_>, script: &mut Script) -> Result<(), Stop> {
        self.take(from, input, script).map(drop)
    }

    fn tamper(&mut self, _: Tamper, _: Option<&[u8]>, _: &mut Script) -> Result<(), CannotTamper> {
        Err(NOT_UNDERSTOOD)
    }

    fn pause(&mut self, from: Side, script: &mut Script) {
        match (from, &*self) {
            (Side::Client, &Self::Asking(id)) => *self = Self::Asked(id),
            (Side::Server, &Self::Answering(id)) => {
                script.end(from, id);
                *self = Self::Quiet;
            }
            _ => {}
        }
    }
}

fn request(name: &str, effect: Effect) -> Call {
    Call { cannot_duplicate: Some(NOT_UNDERSTOOD), ..Call::new(Protocol::Opaque, name, effect) }
}
