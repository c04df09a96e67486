//! Finds the messages in a stream of bytes where each starts with a header that gives its length.

/// What a header says.
pub(super) struct Header {
    /// How many bytes follow it.
    pub(super) len: usize,
    /// It starts a message, as opposed to a keep-alive or the rest of an earlier message.
    pub(super) is_message: bool,
}

/// The place in one direction of such a stream.
#[derive(Default)]
pub(super) struct Scanner {
    /// As much of the next header as has come.
    header: Vec<u8>,
    /// How many bytes come before the next header.
    remaining: usize,
}

impl Scanner {
    /// The length of each message that starts in these bytes. `parse` reads a header, if it is complete.
    pub(super) fn scan(&mut self, mut bytes: &[u8], parse: fn(&[u8]) -> Option<Header>) -> Vec<usize> {
        let mut lengths = Vec::new();
        loop {
            let skipped = self.remaining.min(bytes.len());
            self.remaining -= skipped;
            let Some((&byte, rest)) = bytes[skipped..].split_first() else { return lengths };
            bytes = rest;
            self.header.push(byte);
            if let Some(Header { len, is_message }) = parse(&self.header) {
                self.header.clear();
                self.remaining = len;
                lengths.extend(is_message.then_some(len));
            }
        }
    }

    /// Passes over bytes that lie beyond the look-ahead.
    pub(super) fn skip(&mut self, len: usize) {
        self.remaining = self.remaining.saturating_sub(len);
    }
}
