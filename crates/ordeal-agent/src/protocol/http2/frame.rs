//! HTTP/2's frames and header blocks.

use loona_hpack::Decoder;

use crate::protocol::framer::{Input, Stop};
use crate::protocol::reader::{Reader, prefix};

pub(super) const MALFORMED: Stop = Stop::Opaque("an HTTP/2 frame was malformed");

pub(super) const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

pub(super) const DATA: u8 = 0;
pub(super) const HEADERS: u8 = 1;
pub(super) const RST_STREAM: u8 = 3;
pub(super) const SETTINGS: u8 = 4;
pub(super) const PUSH_PROMISE: u8 = 5;
pub(super) const WINDOW_UPDATE: u8 = 8;
const CONTINUATION: u8 = 9;

pub(super) const END_STREAM: u8 = 0x01;
const END_HEADERS: u8 = 0x04;
const PADDED: u8 = 0x08;
const PRIORITY: u8 = 0x20;

/// The longest payload that every peer accepts.
const MAX_PAYLOAD: usize = 16_384;
const MAX_TABLE: usize = 1024 * 1024;
/// A short block can refer to one long field many times over.
const MAX_DECODED: usize = 1024 * 1024;

#[derive(Clone, Copy)]
pub(super) struct Frame<'a> {
    pub(super) kind: u8,
    flags: u8,
    pub(super) stream: u32,
    /// With its header.
    pub(super) len: usize,
    /// As much of it as has come.
    pub(super) payload: &'a [u8],
}

impl<'a> Frame<'a> {
    pub(super) fn at(bytes: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        let (size, kind, flags) = (reader.big(3)?, reader.byte()?, reader.byte()?);
        let stream = reader.big(4)? as u32 & 0x7fff_ffff;
        Some(Self { kind, flags, stream, len: size + 9, payload: prefix(reader.0, size) })
    }

    /// The first frame, once all of it that fits the look-ahead is there.
    pub(super) fn first(input: Input<'a>) -> Result<Self, Stop> {
        let frame = Self::at(input.bytes).ok_or(Stop::More)?;
        input.first(frame.len).map(|_| frame)
    }

    pub(super) fn is_whole(&self) -> bool {
        self.payload.len() + 9 == self.len
    }

    /// How much of it lies beyond the look-ahead.
    pub(super) fn unseen(&self) -> usize {
        self.len - 9 - self.payload.len()
    }

    pub(super) fn ends_stream(&self) -> bool {
        matches!(self.kind, DATA | HEADERS) && self.flags & END_STREAM != 0
    }

    /// The data or header fragment, without padding and other fields.
    pub(super) fn content(&self) -> Option<&'a [u8]> {
        let mut reader = Reader(self.payload);
        let padding = if self.flags & PADDED != 0 && self.kind != CONTINUATION { reader.big(1)? } else { 0 };
        reader.take(match self.kind {
            HEADERS if self.flags & PRIORITY != 0 => 5,
            PUSH_PROMISE => 4,
            _ => 0,
        })?;
        let skipped = self.payload.len() - reader.0.len();
        Some(prefix(reader.0, (self.len - 9 - skipped).checked_sub(padding)?))
    }
}

/// The fragments of a header block, joined, and the length of the frames that hold them.
pub(super) fn block(input: Input<'_>) -> Result<(Vec<u8>, usize), Stop> {
    let (mut block, mut len) = (Vec::new(), 0);
    loop {
        let frame = Frame::at(&input.bytes[len..]).filter(Frame::is_whole).ok_or(Stop::More)?;
        if len > 0 && frame.kind != CONTINUATION {
            return Err(MALFORMED);
        }
        block.extend(frame.content().ok_or(MALFORMED)?);
        len += frame.len;
        if frame.flags & END_HEADERS != 0 {
            return Ok((block, len));
        }
    }
}

/// The HPACK state of one direction.
pub(super) struct Table(Decoder<'static>);

impl Default for Table {
    fn default() -> Self {
        let mut decoder = Decoder::new();
        decoder.set_max_allowed_table_size(MAX_TABLE);
        Self(decoder)
    }
}

impl Table {
    pub(super) fn decode(&mut self, block: &[u8]) -> Result<Fields, Stop> {
        let (mut fields, mut size) = (Fields::default(), 0);
        let decoded = self.0.decode_with_cb(block, |name, value| {
            size += name.len() + value.len() + 32;
            if size <= MAX_DECODED {
                fields.add(name, value);
            }
        });
        match decoded {
            Ok(()) if size <= MAX_DECODED => Ok(fields),
            _ => Err(Stop::Opaque("HTTP/2 headers were malformed or took more than 1 MiB")),
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Fields(Vec<(Vec<u8>, Vec<u8>)>);

impl Fields {
    pub(super) fn add(&mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.0.push((name.as_ref().to_vec(), value.as_ref().to_vec()));
    }

    pub(super) fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.iter().find(|(known, _)| known == name.as_bytes()).map(|(_, value)| value.as_slice())
    }

    pub(super) fn number(&self, name: &str) -> Option<usize> {
        std::str::from_utf8(self.get(name)?).ok()?.parse().ok()
    }

    /// Frames that hold the fields as literals, which neither use nor change the receiver's table.
    /// `start` is put at the start of the block.
    pub(super) fn encode(&self, stream: u32, start: &[u8], ends_stream: bool) -> Vec<u8> {
        let mut block = start.to_vec();
        for (name, value) in &self.0 {
            block.push(0);
            for text in [name, value] {
                block.extend(loona_hpack::encoder::encode_integer(text.len(), 7));
                block.extend(text);
            }
        }
        let count = block.len().div_ceil(MAX_PAYLOAD);
        let frames = block.chunks(MAX_PAYLOAD).enumerate().map(|(index, fragment)| {
            let last = if index + 1 == count { END_HEADERS } else { 0 };
            match index {
                0 => encode(HEADERS, last | u8::from(ends_stream), stream, fragment),
                _ => encode(CONTINUATION, last, stream, fragment),
            }
        });
        frames.flatten().collect()
    }
}

pub(super) fn encode(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

pub(super) fn encode_data(stream: u32, data: &[u8]) -> Vec<u8> {
    data.chunks(MAX_PAYLOAD).flat_map(|chunk| encode(DATA, 0, stream, chunk)).collect()
}

pub(super) fn window_update(stream: u32, credit: usize) -> Vec<u8> {
    if credit == 0 { Vec::new() } else { encode(WINDOW_UPDATE, 0, stream, &(credit as u32).to_be_bytes()) }
}
