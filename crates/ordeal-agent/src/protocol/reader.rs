//! Reads fields from a message that may be cut short.

/// A cursor whose every read is checked.
#[derive(Clone, Copy)]
pub(super) struct Reader<'a>(pub(super) &'a [u8]);

impl<'a> Reader<'a> {
    pub(super) fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        let (taken, rest) = self.0.split_at_checked(len)?;
        self.0 = rest;
        Some(taken)
    }

    /// Takes `len` bytes, or as many as there are.
    pub(super) fn take_up_to(&mut self, len: usize) -> &'a [u8] {
        self.take(len.min(self.0.len())).unwrap_or_default()
    }

    pub(super) fn byte(&mut self) -> Option<u8> {
        self.take(1).map(|bytes| bytes[0])
    }

    /// A big-endian number of `len` bytes.
    pub(super) fn big(&mut self, len: usize) -> Option<usize> {
        Some(self.take(len)?.iter().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// A little-endian number of `len` bytes.
    pub(super) fn little(&mut self, len: usize) -> Option<usize> {
        Some(self.take(len)?.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// Text up to a NUL, or up to the end.
    pub(super) fn until_nul(&mut self) -> &'a [u8] {
        let text = self.take_up_to(self.0.iter().position(|&byte| byte == 0).unwrap_or(usize::MAX));
        self.take_up_to(1);
        text
    }
}

/// The part of `bytes` that is at most `len` long.
pub(super) fn prefix(bytes: &[u8], len: usize) -> &[u8] {
    &bytes[..bytes.len().min(len)]
}

/// Whether `word` is one of a space-separated list, whatever its case.
pub(super) fn is_one_of(word: impl AsRef<[u8]>, list: &str) -> bool {
    list.as_bytes().split(|&byte| byte == b' ').any(|listed| listed.eq_ignore_ascii_case(word.as_ref()))
}
