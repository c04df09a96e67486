//! Bytes as programs print them, as text.

use std::borrow::Cow;

use super::failure::Failure;
use super::rows::over_limit;

/// Parsing takes several times the size of the text.
const MAX_TEXT_BYTES: usize = 256 << 20;

/// Decodes UTF-8, or UTF-16 after its byte order mark.
pub(super) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Failure> {
    if bytes.len() > MAX_TEXT_BYTES {
        return Err(over_limit(format!("{} MiB of text", MAX_TEXT_BYTES >> 20)));
    }
    ordeal_core::text::decode(bytes).map_err(|problem| Failure::new(format!("{problem}; print UTF-8")))
}
