//! Reads BSON that may be cut short, which a library would refuse, and writes the little that faults need.

use std::fmt::Write;

use crate::protocol::excerpt::MAX_PART;
use crate::protocol::reader::{Reader, prefix};

const DOUBLE: u8 = 0x01;
const TEXT: u8 = 0x02;
const DOCUMENT: u8 = 0x03;
const LIST: u8 = 0x04;
const BINARY: u8 = 0x05;
const OBJECT_ID: u8 = 0x07;
const BOOLEAN: u8 = 0x08;
const NULL: u8 = 0x0a;
const INT32: u8 = 0x10;
const INT64: u8 = 0x12;

/// A value as it is encoded. A document is one too.
#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    kind: u8,
    pub(super) bytes: &'a [u8],
}

impl<'a> Value<'a> {
    pub(super) fn document(reader: &mut Reader<'a>) -> Option<Self> {
        Self::take(DOCUMENT, reader)
    }

    fn take(kind: u8, reader: &mut Reader<'a>) -> Option<Self> {
        let size = || Reader(reader.0).little(4);
        let len = match kind {
            NULL | 0x06 | 0x7f | 0xff => 0,
            BOOLEAN => 1,
            INT32 => 4,
            DOUBLE | INT64 | 0x09 | 0x11 => 8,
            OBJECT_ID => 12,
            0x13 => 16,
            DOCUMENT | LIST | 0x0f => size().filter(|size| *size >= 5)?,
            TEXT | 0x0d | 0x0e => 4 + size()?,
            BINARY => 5 + size()?,
            0x0b => memchr::memchr_iter(0, reader.0).nth(1)? + 1,
            _ => return None,
        };
        Some(Self { kind, bytes: reader.take_up_to(len) })
    }

    /// Those of a document or a list.
    pub(super) fn fields(self) -> impl Iterator<Item = (&'a [u8], Self)> {
        let has_fields = matches!(self.kind, DOCUMENT | LIST);
        let mut reader = Reader(self.bytes.get(4..).filter(|_| has_fields).unwrap_or_default());
        std::iter::from_fn(move || {
            let (kind, name) = (reader.byte()?, reader.until_nul());
            Some((name, Self::take(kind, &mut reader)?))
        })
    }

    pub(super) fn get(self, name: &str) -> Option<Self> {
        self.fields().find(|(own, _)| *own == name.as_bytes()).map(|(_, value)| value)
    }

    pub(super) fn text(self) -> Option<&'a [u8]> {
        let text = self.bytes.get(4..).filter(|_| self.kind == TEXT)?;
        Some(text.strip_suffix(b"\0").unwrap_or(text))
    }

    pub(super) fn number(self) -> Option<i64> {
        let bits = Reader(self.bytes).little(self.bytes.len().min(8))?;
        match self.kind {
            DOUBLE => Some(f64::from_bits(bits as u64) as i64),
            INT32 => Some((bits as i32).into()),
            INT64 | BOOLEAN => Some(bits as i64),
            _ => None,
        }
    }

    /// Adds it to an excerpt, much as JSON.
    pub(super) fn show(self, text: &mut String) {
        let _ = match self.kind {
            DOCUMENT | LIST => {
                text.push(if self.kind == LIST { '[' } else { '{' });
                for (index, (name, value)) in self.fields().enumerate() {
                    // This also bounds the depth.
                    if text.len() > MAX_PART {
                        break;
                    }
                    text.push_str(if index > 0 { ", " } else { "" });
                    if self.kind == DOCUMENT {
                        let _ = write!(text, "\"{}\": ", String::from_utf8_lossy(prefix(name, MAX_PART)));
                    }
                    value.show(text);
                }
                text.write_char(if self.kind == LIST { ']' } else { '}' })
            }
            TEXT => write!(
                text,
                "\"{}\"",
                String::from_utf8_lossy(prefix(self.text().unwrap_or_default(), MAX_PART))
            ),
            OBJECT_ID => self.bytes.iter().try_for_each(|byte| write!(text, "{byte:02x}")),
            DOUBLE => write!(text, "{}", f64::from_bits(Reader(self.bytes).little(8).unwrap_or(0) as u64)),
            BOOLEAN => write!(text, "{}", self.number() != Some(0)),
            INT32 | INT64 => write!(text, "{}", self.number().unwrap_or(0)),
            NULL => text.write_str("null"),
            _ => text.write_char('?'),
        };
    }
}

/// A document under construction.
#[derive(Clone, Default)]
pub(super) struct Builder(Vec<u8>);

impl Builder {
    fn add(mut self, kind: u8, name: &str, bytes: &[u8]) -> Self {
        self.0.extend([&[kind], name.as_bytes(), &[0], bytes].concat());
        self
    }

    pub(super) fn copy(self, name: &str, value: Value<'_>) -> Self {
        self.add(value.kind, name, value.bytes)
    }

    pub(super) fn number(self, name: &str, number: i32) -> Self {
        self.add(INT32, name, &number.to_le_bytes())
    }

    pub(super) fn double(self, name: &str, number: f64) -> Self {
        self.add(DOUBLE, name, &number.to_le_bytes())
    }

    pub(super) fn text(self, name: &str, text: &str) -> Self {
        self.add(TEXT, name, &[&(text.len() as u32 + 1).to_le_bytes(), text.as_bytes(), &[0]].concat())
    }

    pub(super) fn list_of_one(self, name: &str, text: &str) -> Self {
        self.add(LIST, name, &Self::default().text("0", text).finish())
    }

    pub(super) fn finish(self) -> Vec<u8> {
        [&(self.0.len() as u32 + 5).to_le_bytes()[..], &self.0, &[0]].concat()
    }
}
