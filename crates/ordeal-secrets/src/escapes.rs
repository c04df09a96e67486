//! Undoes escapes, and remembers where they stood.
//!
//! Languages disagree on which characters they escape and how, so no list of spellings would be whole.

use std::ops::Range;

/// A way of escaping.
#[derive(Clone, Copy)]
pub enum Scheme {
    /// With backslashes.
    Json,
    /// With percent signs.
    Url,
    /// With character references.
    Html,
}

/// A text with one layer of escapes undone.
pub struct Unescaped {
    /// What it means.
    pub bytes: Vec<u8>,
    /// Where each escape ends: here, and in the original.
    ends: Vec<(usize, usize)>,
}

impl Scheme {
    pub(crate) const ALL: [Self; 3] = [Self::Json, Self::Url, Self::Html];

    pub(crate) fn opener(self) -> u8 {
        match self {
            Self::Json => b'\\',
            Self::Url => b'%',
            Self::Html => b'&',
        }
    }

    /// `None` if the text has no such escape.
    pub fn undo(self, text: &[u8]) -> Option<Unescaped> {
        let (mut bytes, mut ends, mut at) = (Vec::new(), Vec::new(), 0);
        if !text.contains(&self.opener()) {
            return None;
        }
        while let Some(&byte) = text.get(at) {
            match (byte == self.opener()).then(|| self.read(&text[at..], &mut bytes)).flatten() {
                Some(length) => {
                    at += length;
                    ends.push((bytes.len(), at));
                }
                None => {
                    bytes.push(byte);
                    at += 1;
                }
            }
        }
        (!ends.is_empty()).then_some(Unescaped { bytes, ends })
    }

    /// Adds the meaning of the escape that opens `text`, and gives its length.
    fn read(self, text: &[u8], bytes: &mut Vec<u8>) -> Option<usize> {
        let (meant, length) = match self {
            Self::Json => json(text)?,
            Self::Html => html(text)?,
            Self::Url => {
                bytes.push(number(text.get(1..3)?, 16)?.try_into().ok()?);
                return Some(3);
            }
        };
        bytes.extend_from_slice(meant.encode_utf8(&mut [0; 4]).as_bytes());
        Some(length)
    }
}

impl Unescaped {
    /// Where a part of it stood in the original.
    pub(crate) fn original(&self, part: &Range<usize>) -> Range<usize> {
        let place = |at: usize| {
            let earlier = &self.ends[..self.ends.partition_point(|(end, _)| *end <= at)];
            earlier.last().map_or(at, |(here, there)| there + at - here)
        };
        place(part.start)..place(part.end)
    }
}

fn json(text: &[u8]) -> Option<(char, usize)> {
    let unit = |at: usize| u16::try_from(number(text.get(at..at + 6)?.strip_prefix(b"\\u")?, 16)?).ok();
    let meant = match *text.get(1)? {
        b'u' => {
            let meant = char::decode_utf16([unit(0)?].into_iter().chain(unit(6))).next()?.ok()?;
            return Some((meant, 6 * meant.len_utf16()));
        }
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        itself @ (b'"' | b'\'' | b'/' | b'\\') => itself.into(),
        _ => return None,
    };
    Some((meant, 2))
}

fn html(text: &[u8]) -> Option<(char, usize)> {
    let end = text.iter().take("&#x10ffff;".len()).position(|byte| *byte == b';')?;
    let meant = match &text[1..end] {
        b"amp" => '&',
        b"apos" => '\'',
        b"gt" => '>',
        b"lt" => '<',
        b"quot" => '"',
        [b'#', b'x', digits @ ..] => char::from_u32(number(digits, 16)?)?,
        [b'#', digits @ ..] => char::from_u32(number(digits, 10)?)?,
        _ => return None,
    };
    Some((meant, end + 1))
}

fn number(digits: &[u8], radix: u32) -> Option<u32> {
    u32::from_str_radix(str::from_utf8(digits).ok().filter(|it| !it.starts_with('+'))?, radix).ok()
}
