//! MongoDB's messages.

use std::borrow::Cow;

use super::bson::{Builder, Value};
use crate::protocol::compression::{Codec, unpack};
use crate::protocol::framer::{Input, Stop};
use crate::protocol::reader::Reader;

pub(super) const MALFORMED: Stop = Stop::Opaque("a MongoDB message was malformed");

pub(super) const HEADER: usize = 16;
const OP_REPLY: usize = 1;
const OP_QUERY: usize = 2004;
const OP_COMPRESSED: usize = 2012;
const OP_MSG: usize = 2013;
const HAS_CHECKSUM: usize = 1;
const MORE_TO_COME: usize = 2;

pub(super) fn is_request(header: &[u8; HEADER]) -> bool {
    let [len, _, answers, operation] = [0, 4, 8, 12].map(|at| Reader(&header[at..]).little(4).unwrap_or(0));
    (HEADER + 9..48_000_000).contains(&len) && answers == 0 && matches!(operation, OP_QUERY | OP_MSG)
}

pub(super) struct Message<'a> {
    pub(super) len: usize,
    pub(super) id: usize,
    pub(super) answers: usize,
    operation: usize,
    /// Unpacked, and as much as the look-ahead holds.
    content: Cow<'a, [u8]>,
}

/// A command or a reply, and the documents that travel beside it.
pub(super) struct Content<'a> {
    pub(super) body: Value<'a>,
    pub(super) documents: Vec<Value<'a>>,
    /// Of a request, that it wants no reply.
    pub(super) more_to_come: bool,
}

impl<'a> Message<'a> {
    pub(super) fn first(input: Input<'a>) -> Result<Self, Stop> {
        let header = input.first(HEADER)?;
        let [len, id, answers, mut operation] =
            [0, 4, 8, 12].map(|at| Reader(&header[at..]).little(4).unwrap_or(0));
        let mut reader = Reader(input.first(len)?.get(HEADER..).ok_or(MALFORMED)?);
        let mut content = Cow::Borrowed(reader.0);
        if operation == OP_COMPRESSED {
            let mut wrapper = || Some((reader.little(4)?, reader.little(4)?, reader.byte()?));
            let codec;
            (operation, _, codec) = wrapper().ok_or(MALFORMED)?;
            content = match codec {
                0 => reader.0.into(),
                1 => unpack(Codec::Snappy, reader.0, input.limit).into(),
                2 => unpack(Codec::Zlib, reader.0, input.limit).into(),
                _ => unpack(Codec::Zstd, reader.0, input.limit).into(),
            };
        }
        match operation {
            OP_MSG | OP_QUERY | OP_REPLY => Ok(Self { len, id, answers, operation, content }),
            _ => Err(Stop::Opaque("it is MongoDB's protocol from before 3.6")),
        }
    }

    pub(super) fn is_modern(&self) -> bool {
        self.operation == OP_MSG
    }

    /// `None` if the body lies beyond the look-ahead.
    pub(super) fn content(&self) -> Option<Content<'_>> {
        let mut reader = Reader(&self.content);
        let (flags, mut body, mut documents) = (reader.little(4)?, None, Vec::new());
        if !self.is_modern() {
            if self.operation == OP_QUERY {
                reader.until_nul();
            }
            reader.take(if self.operation == OP_QUERY { 8 } else { 16 })?;
            let body = Value::document(&mut reader)?;
            return Some(Content {
                body: body.get("$query").unwrap_or(body),
                documents,
                more_to_come: false,
            });
        }
        while reader.0.len() > 4 * (flags & HAS_CHECKSUM) {
            if reader.byte()? == 0 {
                body = Some(Value::document(&mut reader)?);
                continue;
            }
            let len = reader.little(4)?.checked_sub(4)?;
            let mut sequence = Reader(reader.take_up_to(len));
            sequence.until_nul();
            documents.extend(std::iter::from_fn(|| Value::document(&mut sequence)));
        }
        Some(Content { body: body?, documents, more_to_come: flags & MORE_TO_COME != 0 })
    }
}

pub(super) fn encode(id: usize, answers: usize, body: Builder) -> Vec<u8> {
    let body = body.finish();
    let header =
        [HEADER + 5 + body.len(), id, answers, OP_MSG, 0].map(|number| (number as u32).to_le_bytes());
    [header.as_flattened(), &[0], &body].concat()
}
