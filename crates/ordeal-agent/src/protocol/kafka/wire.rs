//! Kafka's field types, in the classic and the flexible encoding.

use crate::protocol::compression::{Codec, unpack};
use crate::protocol::reader::Reader;

/// How much of a batch is unpacked, to show its first record.
const UNPACKED: usize = 4096;

pub(super) struct Fields<'a> {
    pub(super) reader: Reader<'a>,
    pub(super) version: usize,
    pub(super) is_flexible: bool,
}

impl<'a> Fields<'a> {
    /// Passes over fields of these sizes, each from the version that brought it.
    pub(super) fn skip(&mut self, fields: &[(usize, usize)]) -> Option<()> {
        let present = fields.iter().filter(|(_, since)| self.version >= *since);
        self.reader.take(present.map(|(len, _)| len).sum()).map(drop)
    }

    pub(super) fn number(&mut self, len: usize) -> Option<i64> {
        let unused = 64 - 8 * len;
        Some((self.reader.big(len)? as i64) << unused >> unused)
    }

    /// Null counts as 0.
    fn length(&mut self, classic: usize) -> Option<usize> {
        match self.is_flexible {
            true => Some(varint(&mut self.reader)?.saturating_sub(1)),
            false => Some(self.number(classic)?.max(0) as usize),
        }
    }

    pub(super) fn text(&mut self) -> Option<&'a [u8]> {
        let len = self.length(2)?;
        self.reader.take(len)
    }

    /// As many of them as the look-ahead holds.
    pub(super) fn records(&mut self) -> Option<&'a [u8]> {
        let len = self.length(4)?;
        Some(self.reader.take_up_to(len))
    }

    /// Reads a list of structures. `read` must take at least a byte.
    pub(super) fn each(&mut self, mut read: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        (0..self.length(4)?).try_for_each(|_| read(self).and_then(|()| self.tags()))
    }

    pub(super) fn skip_numbers(&mut self) -> Option<()> {
        let count = self.length(4)?;
        self.reader.take(count.checked_mul(4)?).map(drop)
    }

    pub(super) fn tags(&mut self) -> Option<()> {
        for _ in 0..if self.is_flexible { varint(&mut self.reader)? } else { 0 } {
            let (_, len) = (varint(&mut self.reader)?, varint(&mut self.reader)?);
            self.reader.take(len)?;
        }
        Some(())
    }
}

fn varint(reader: &mut Reader<'_>) -> Option<usize> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = reader.byte()?;
        number |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

/// The value and the headers of the first record in a batch.
pub(super) fn first_record(batch: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
    const MAGIC: usize = 16;
    const ATTRIBUTES: usize = 22;
    const RECORDS: usize = 61;
    let len = Reader(batch.get(8..)?).big(4)?;
    let packed = batch.get(RECORDS..batch.len().min(12 + len)).filter(|_| batch[MAGIC] == 2)?;
    let plain = match batch[ATTRIBUTES] & 7 {
        0 => packed[..packed.len().min(UNPACKED)].to_vec(),
        1 => unpack(Codec::Gzip, packed, UNPACKED),
        2 => unpack(Codec::Snappy, packed, UNPACKED),
        3 => unpack(Codec::Lz4, packed, UNPACKED),
        _ => unpack(Codec::Zstd, packed, UNPACKED),
    };
    // Lengths are signed here, and -1 is null.
    let length = |reader: &mut Reader<'_>| varint(reader).map(|it| if it % 2 == 0 { it / 2 } else { 0 });
    let mut reader = Reader(&plain);
    let len = length(&mut reader)?;
    let mut record = Reader(reader.take_up_to(len));
    let (_attributes, _time, _offset) = (record.byte()?, varint(&mut record)?, varint(&mut record)?);
    let key = length(&mut record)?;
    record.take(key)?;
    let value = length(&mut record)?;
    Some((record.take_up_to(value).to_vec(), record.0.to_vec()))
}

/// Builds a reply.
pub(super) struct Writer {
    pub(super) bytes: Vec<u8>,
    pub(super) version: usize,
    pub(super) is_flexible: bool,
}

impl Writer {
    /// Writes a number, if the version has it.
    pub(super) fn number(&mut self, value: i64, len: usize, since: usize) {
        if self.version >= since {
            self.bytes.extend(&value.to_be_bytes()[8 - len..]);
        }
    }

    /// The length of a text, which takes two bytes in the classic encoding, or of a list, which takes four.
    pub(super) fn length(&mut self, len: Option<usize>, classic: usize) {
        if !self.is_flexible {
            return self.number(len.map_or(-1, |len| len as i64), classic, 0);
        }
        let mut rest = len.map_or(0, |len| len + 1);
        while rest >= 0x80 {
            self.bytes.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.bytes.push(rest as u8);
    }

    pub(super) fn each<T>(&mut self, items: &[T], mut write: impl FnMut(&mut Self, &T)) {
        self.length(Some(items.len()), 4);
        for item in items {
            write(self, item);
            self.tags();
        }
    }

    pub(super) fn tags(&mut self) {
        self.bytes.extend(self.is_flexible.then_some(0));
    }
}
