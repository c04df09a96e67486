//! Bytes as programs print them, as text.

use std::borrow::Cow;

use super::failure::Failure;
use super::rows::over_limit;

/// Parsing takes several times the size of the text.
const MAX_TEXT_BYTES: usize = 256 << 20;

/// Decodes UTF-8 or UTF-16, with or without a byte order mark. Nothing is guessed or replaced.
pub(super) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Failure> {
    if bytes.len() > MAX_TEXT_BYTES {
        return Err(over_limit(format!("{} MiB of text", MAX_TEXT_BYTES >> 20)));
    }
    match bytes {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, ..] => Err(Failure::new("the text is UTF-32 or binary; print UTF-8")),
        [0xff, 0xfe, rest @ ..] | rest @ [_, 0, ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] | rest @ [0, _, ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest).map(Cow::Borrowed).map_err(|error| {
            let line = 1 + rest[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
            Failure::new(format!("line {line} is neither UTF-8 nor UTF-16; print UTF-8"))
        }),
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<Cow<'_, str>, Failure> {
    let (pairs, rest) = bytes.as_chunks();
    match char::decode_utf16(pairs.iter().copied().map(unit)).collect() {
        Ok(text) if rest.is_empty() => Ok(Cow::Owned(text)),
        _ => Err(Failure::new("the text starts as UTF-16, but is broken or cut short")),
    }
}
