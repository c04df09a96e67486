//! PostgreSQL's messages: reading them, and writing the few that tampering needs.

use crate::protocol::excerpt::{MAX_PART, is_text};
use crate::protocol::framer::{INJECTED, Input, Stop};
use crate::protocol::reader::{Reader, prefix};
use crate::protocol::sql::is_zero;

pub(super) const MALFORMED: Stop = Stop::Opaque("a PostgreSQL message was malformed");

/// Our own statement and portal. Using the unnamed ones, as a simple query does, would destroy the client's.
const OURS: &[u8] = b"ordeal\0";

#[derive(Clone, Copy)]
pub(super) struct Message<'a> {
    pub(super) tag: u8,
    /// With tag and length.
    pub(super) len: usize,
    /// As much of it as has come.
    pub(super) body: &'a [u8],
}

impl<'a> Message<'a> {
    /// The message that the bytes start with, once its header is there.
    pub(super) fn at(bytes: &'a [u8]) -> Result<Self, Stop> {
        let mut reader = Reader(bytes);
        let (tag, len) = reader.byte().zip(reader.big(4)).ok_or(Stop::More)?;
        if !(4..=i32::MAX as usize).contains(&len) || !tag.is_ascii_alphanumeric() {
            return Err(MALFORMED);
        }
        Ok(Self { tag, len: len + 1, body: prefix(reader.0, len - 4) })
    }

    /// The first message, once all of it that fits the look-ahead is there.
    pub(super) fn first(input: Input<'a>) -> Result<Self, Stop> {
        Self::at(input.first(Self::at(input.bytes)?.len)?)
    }

    /// Whether it is a row short enough to say that there is nothing.
    pub(super) fn is_short_row(&self) -> bool {
        self.tag == b'D' && self.len <= 1024
    }

    /// Whether it is a row of NULLs, or of one zero.
    pub(super) fn is_blank_row(&self) -> bool {
        self.is_short_row()
            && match self.body {
                [_, _, lengths @ ..] if lengths.iter().all(|&byte| byte == 0xff) => true,
                [0, 1, _, _, _, _, value @ ..] => is_zero(value),
                _ => false,
            }
    }

    pub(super) fn is_whole(&self) -> bool {
        self.body.len() + 5 == self.len
    }
}

/// The SQLSTATE of an `ErrorResponse`.
pub(super) fn error_code(body: &[u8]) -> String {
    let code = body.split(|&byte| byte == 0).find_map(|field| field.strip_prefix(b"C"));
    prefix(code.unwrap_or_default(), 5).escape_ascii().to_string()
}

/// The parameters of a `Bind` as text, given what follows its two names.
pub(super) fn parameters(bind: &[u8]) -> Option<String> {
    let mut reader = Reader(bind);
    let format_count = reader.big(2)?;
    let formats = reader.take(2 * format_count)?;
    let mut values = Vec::new();
    for index in 0..reader.big(2)?.min(32) {
        let Some(len) = reader.big(4) else { break };
        if len == u32::MAX as usize {
            values.push("NULL".to_owned());
            continue;
        }
        let value = reader.take_up_to(len);
        let binary = formats.get(if format_count == 1 { 1 } else { 2 * index + 1 }) == Some(&1);
        // The types are not on the wire, so binary values are told apart by their length.
        values.push(match value {
            _ if !binary || is_text(prefix(value, MAX_PART)) => {
                String::from_utf8_lossy(prefix(value, MAX_PART)).into()
            }
            [1, json @ ..] if matches!(json, [b'{' | b'[', ..]) => {
                String::from_utf8_lossy(prefix(json, MAX_PART)).into()
            }
            _ if matches!(value.len(), 1 | 2 | 4 | 8) => Reader(value).big(value.len())?.to_string(),
            _ if value.len() == 16 => uuid(value),
            _ => "?".to_owned(),
        });
    }
    Some(values.join(", "))
}

fn uuid(bytes: &[u8]) -> String {
    let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

pub(super) fn encode(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&[tag][..], &(body.len() as u32 + 4).to_be_bytes(), &body].concat()
}

/// Runs a statement, given what follows the names in a `Parse` and a `Bind`. Ends in one `ReadyForQuery`.
pub(super) fn execute(parse: &[u8], bind: &[u8]) -> Vec<u8> {
    let close = [encode(b'C', &[b"P", OURS]), encode(b'C', &[b"S", OURS])].concat();
    let run =
        [encode(b'P', &[OURS, parse]), encode(b'B', &[OURS, OURS, bind]), encode(b'E', &[OURS, &[0; 4]])];
    // Closed first too, since an error skips the rest.
    [close.clone(), run.concat(), close, encode(b'S', &[])].concat()
}

pub(super) fn run(sql: &str) -> Vec<u8> {
    execute(&[sql.as_bytes(), &[0; 3]].concat(), &[0; 6])
}

/// `system_error`: a failure outside PostgreSQL itself.
pub(super) const SYSTEM_ERROR: &str = "58000";
/// What clients retry a transaction for.
pub(super) const SERIALIZATION_FAILURE: &str = "40001";

pub(super) fn injected_error(code: &str) -> Vec<u8> {
    encode(b'E', &[b"SERROR\0VERROR\0C", code.as_bytes(), b"\0M", INJECTED.as_bytes(), b"\0\0"])
}
