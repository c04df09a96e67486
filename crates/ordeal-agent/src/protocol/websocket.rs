//! A WebSocket (RFC 6455). Its messages are counted, and its turns are calls as on any opaque connection.

use super::framer::{Framer, Input, Stop};
use super::messages::{Header, Scanner};
use super::opaque::Opaque;
use super::reader::Reader;
use super::script::Script;
use super::{CallId, CannotTamper, Side, Tamper};

const TEXT: u8 = 1;
const BINARY: u8 = 2;

pub(super) struct WebSocket {
    /// The request that opened it.
    call: CallId,
    turns: Opaque,
    scanners: [Scanner; 2],
}

impl WebSocket {
    pub(super) fn new(call: CallId) -> Self {
        Self { call, turns: Opaque::default(), scanners: Default::default() }
    }
}

impl Framer for WebSocket {
    fn step(&mut self, from: Side, input: Input<'_>, script: &mut Script) -> Result<(), Stop> {
        if self.turns.take(from, input, script)? {
            script.messages(from, self.call, self.scanners[from as usize].scan(input.bytes, header).len());
        }
        Ok(())
    }

    fn tamper(&mut self, how: Tamper, bytes: Option<&[u8]>, script: &mut Script) -> Result<(), CannotTamper> {
        self.turns.tamper(how, bytes, script)
    }

    fn pause(&mut self, from: Side, script: &mut Script) {
        self.turns.pause(from, script);
    }
}

fn header(bytes: &[u8]) -> Option<Header> {
    let mut reader = Reader(bytes);
    let (opcode, second) = (reader.byte()? & 0x0f, reader.byte()?);
    let len = match second & 0x7f {
        126 => reader.big(2)?,
        127 => reader.big(8)?,
        short => usize::from(short),
    };
    let mask = if second & 0x80 == 0 { 0 } else { 4 };
    Some(Header { len: len.saturating_add(mask), is_message: matches!(opcode, TEXT | BINARY) })
}
