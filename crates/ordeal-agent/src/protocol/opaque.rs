//! The fallback: each turn of the conversation is a call.

use super::framer::{Framer, Input, Stop};
use super::script::Script;
use super::{Call, CallId, CannotTamper, Effect, Protocol, Side, Tamper};

/// The first byte of a TLS handshake record and of its version.
const TLS_HANDSHAKE: [u8; 2] = [0x16, 0x03];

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

impl Framer for Opaque {
    fn step(&mut self, from: Side, input: Input<'_>, script: &mut Script) -> Result<(), Stop> {
        if matches!((from, &*self), (Side::Client, Self::Quiet)) && input.bytes == &TLS_HANDSHAKE[..1] {
            input.wait()?;
        }
        let id = match (from, &*self) {
            (Side::Client, &(Self::Asked(id) | Self::Answering(id))) => {
                script.end(from, id);
                *self = Self::Quiet;
                return Ok(());
            }
            (Side::Client, Self::Quiet) if input.bytes.starts_with(&TLS_HANDSHAKE) => {
                script.begin(Call::new(Protocol::Opaque, "TLS handshake", Effect::Handshake))
            }
            (Side::Client, Self::Quiet) => script.begin(Call::new(Protocol::Opaque, "turn", Effect::Write)),
            (Side::Server, Self::Quiet) => script.begin(Call::pushed(Protocol::Opaque, "push")),
            (Side::Server, &(Self::Asking(id) | Self::Asked(id))) => {
                script.outcome(id, "answered", false);
                id
            }
            (Side::Client, &Self::Asking(id)) | (Side::Server, &Self::Answering(id)) => id,
        };
        *self = if from == Side::Client { Self::Asking(id) } else { Self::Answering(id) };
        script.pass(from, input.bytes.len(), Some(id));
        Ok(())
    }

    fn tamper(&mut self, _: Tamper, _: Option<&[u8]>, _: &mut Script) -> Result<(), CannotTamper> {
        Err(CannotTamper("the connection's protocol is not understood"))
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
