//! MySQL's packets and the fields in them.

use crate::protocol::excerpt::{MAX_PART, is_text};
use crate::protocol::framer::{INJECTED, Input, Stop};
use crate::protocol::reader::{Reader, prefix};

pub(super) const MALFORMED: Stop = Stop::Opaque("a MySQL packet was malformed");

/// A payload of this length goes on in the next packet.
pub(super) const MAX_PAYLOAD: usize = 0xff_ffff;

pub(super) const OK: u8 = 0x00;
pub(super) const LOCAL_FILE: u8 = 0xfb;
pub(super) const EOF: u8 = 0xfe;
pub(super) const ERROR: u8 = 0xff;

pub(super) const COM_QUERY: u8 = 0x03;
pub(super) const COM_PING: u8 = 0x0e;

/// `ER_UNKNOWN_ERROR`.
pub(super) const UNKNOWN_ERROR: u16 = 1105;
/// The server has rolled back the whole transaction, which clients then retry.
pub(super) const DEADLOCK: u16 = 1213;

pub(super) struct Packet<'a> {
    /// With its header.
    pub(super) len: usize,
    pub(super) sequence: u8,
    /// As much of it as the look-ahead holds.
    pub(super) payload: &'a [u8],
}

impl<'a> Packet<'a> {
    pub(super) fn first(input: Input<'a>) -> Result<Self, Stop> {
        let mut header = Reader(input.bytes);
        let (size, sequence) = header.little(3).zip(header.byte()).ok_or(Stop::More)?;
        Ok(Self { len: size + 4, sequence, payload: &input.first(size + 4)?[4..] })
    }

    pub(super) fn is_whole(&self) -> bool {
        self.payload.len() + 4 == self.len
    }

    pub(super) fn is_continued(&self) -> bool {
        self.len == MAX_PAYLOAD + 4
    }

    /// The packet as it was sent, if all of it is here.
    pub(super) fn bytes(&self) -> Option<Vec<u8>> {
        self.is_whole().then(|| encode(self.sequence, self.payload))
    }
}

/// What the two ends agreed on. MariaDB's own flags are the upper half.
#[derive(Clone, Copy, Default)]
pub(super) struct Capabilities(pub(super) u64);

impl Capabilities {
    /// MariaDB clears this flag to say that it has flags of its own.
    const MYSQL: u64 = 1;
    pub(super) const COMPRESSION: u64 = 1 << 5 | 1 << 26;
    pub(super) const PROTOCOL_41: u64 = 1 << 9;
    pub(super) const TLS: u64 = 1 << 11;
    pub(super) const DEPRECATE_EOF: u64 = 1 << 24;
    /// MySQL's optional metadata and MariaDB's cached metadata.
    pub(super) const SKIP_METADATA: u64 = 1 << 25 | 1 << 36;
    pub(super) const QUERY_ATTRIBUTES: u64 = 1 << 27;

    pub(super) fn of_server(greeting: &[u8]) -> Option<Self> {
        let mut reader = Reader(greeting);
        reader.until_nul();
        reader.take(13)?;
        let low = reader.little(2)?;
        reader.take(3)?;
        let high = reader.little(2)?;
        reader.take(7)?;
        Some(Self::new(high << 16 | low, reader.little(4)?))
    }

    pub(super) fn of_client(response: &[u8]) -> Option<Self> {
        let mut reader = Reader(response);
        let flags = reader.little(4)?;
        reader.take(24)?;
        Some(Self::new(flags, reader.little(4)?))
    }

    fn new(flags: usize, extended: usize) -> Self {
        let (flags, extended) = (flags as u64, extended as u64);
        Self(if flags & Self::MYSQL == 0 { extended << 32 | flags } else { flags })
    }

    pub(super) fn has(self, any_of: u64) -> bool {
        self.0 & any_of != 0
    }
}

/// A length-encoded integer.
pub(super) fn integer(reader: &mut Reader<'_>) -> Option<usize> {
    match reader.byte()? {
        0xfc => reader.little(2),
        0xfd => reader.little(3),
        0xfe => reader.little(8),
        small => Some(usize::from(small)),
    }
}

/// Reads `count` binary parameters as text. `types` are kept from one execution to the next, since
/// a client may send them only once. `named` is for query attributes.
pub(super) fn parameters(
    reader: &mut Reader<'_>,
    count: usize,
    types: &mut Vec<u8>,
    named: bool,
) -> Option<Vec<String>> {
    if count == 0 {
        return Some(Vec::new());
    }
    let nulls = reader.take(count.div_ceil(8))?;
    if reader.byte()? == 1 {
        types.clear();
        for _ in 0..count {
            types.push(parameter_type(reader, named)?);
        }
    }
    let values = types.iter().take(count).enumerate().map_while(|(index, kind)| match kind {
        _ if nulls[index / 8] & 1 << (index % 8) != 0 => Some("NULL".to_owned()),
        1 => reader.little(1).map(|number| number.to_string()),
        2 | 13 => reader.little(2).map(|number| number.to_string()),
        3 | 9 => reader.little(4).map(|number| (number as i32).to_string()),
        8 => reader.little(8).map(|number| (number as i64).to_string()),
        4 => reader.little(4).map(|bits| f32::from_bits(bits as u32).to_string()),
        5 => reader.little(8).map(|bits| f64::from_bits(bits as u64).to_string()),
        _ => {
            let len = integer(reader)?;
            let value = prefix(reader.take_up_to(len), MAX_PART);
            Some(if is_text(value) { String::from_utf8_lossy(value).into() } else { "?".to_owned() })
        }
    });
    Some(values.collect())
}

pub(super) fn parameter_type(reader: &mut Reader<'_>, named: bool) -> Option<u8> {
    let kind = reader.take(2)?[0];
    if named {
        let len = integer(reader)?;
        reader.take(len)?;
    }
    Some(kind)
}

pub(super) fn header(sequence: u8, size: usize) -> [u8; 4] {
    let [low, middle, high, ..] = size.to_le_bytes();
    [low, middle, high, sequence]
}

pub(super) fn encode(sequence: u8, payload: &[u8]) -> Vec<u8> {
    [&header(sequence, payload.len()), payload].concat()
}

pub(super) fn query(sql: &str, capabilities: Capabilities) -> Vec<u8> {
    let no_attributes: &[u8] = if capabilities.has(Capabilities::QUERY_ATTRIBUTES) { &[0, 1] } else { &[] };
    encode(0, &[&[COM_QUERY], no_attributes, sql.as_bytes()].concat())
}

pub(super) fn injected_error(code: u16) -> Vec<u8> {
    let state = if code == DEADLOCK { b"#40001" } else { b"#HY000" };
    encode(1, &[&[ERROR][..], &code.to_le_bytes(), state, INJECTED.as_bytes()].concat())
}
