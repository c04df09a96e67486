//! What an app sent, as text within bounds.

use std::fmt::Write;
use std::io::Read;

use ordeal_core::limit::has_too_many_values;

/// What a body is over when only its start is kept.
pub(crate) const LIMIT: &str = "the limit of 64 MiB, or of 10,000,000 JSON values";
/// The most of a body, or of a command's output, that is judged.
pub(super) const LONGEST: usize = 64 << 20;
/// The rest of a longer one is of no use, and a trial holds an answer for each of its passes.
pub(super) const KEPT_OF_LONGER: usize = 256 << 10;

/// The text of a body, and whether that is only its start.
pub(super) fn read(bytes: &[u8]) -> (String, bool) {
    match (bytes.len() <= LONGEST).then(|| text(bytes)).filter(|text| !has_too_many_values(text)) {
        Some(whole) => (whole, false),
        None => start(bytes),
    }
}

/// What a gzip stream holds, up to a byte more than is judged.
pub(super) fn unzip(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut plain = Vec::new();
    flate2::read::MultiGzDecoder::new(bytes).take(LONGEST as u64 + 1).read_to_end(&mut plain).ok()?;
    Some(plain)
}

/// As [`read`], for a body that is known to be too long.
pub(super) fn start(bytes: &[u8]) -> (String, bool) {
    (text(&bytes[..bytes.len().min(KEPT_OF_LONGER)]), true)
}

/// UTF-8, unless a byte order mark says otherwise. A byte that is invalid becomes U+FFFD and its hex
/// digits, so that values that differ stay different.
pub(super) fn text(bytes: &[u8]) -> String {
    let is_marked = matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0xef, 0xbb, 0xbf, ..]);
    if let Some(Ok(text)) = is_marked.then(|| ordeal_core::text::decode_text(bytes)) {
        return text;
    }
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(text, "{}{byte:02x}", char::REPLACEMENT_CHARACTER);
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_with_too_many_values_counts_as_too_long() {
        let values = "1,".repeat(ordeal_core::limit::MOST_JSON_VALUES);
        assert!(read(format!("[{values}1]").as_bytes()).1);
        assert!(!read(values.as_bytes()).1);
    }

    #[test]
    fn little_is_kept_of_a_body_that_is_too_long() {
        let (text, is_cut) = read(&vec![0; LONGEST + 1]);
        assert_eq!((text.len(), is_cut), (KEPT_OF_LONGER, true));
    }
}
