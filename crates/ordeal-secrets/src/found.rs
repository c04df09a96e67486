//! A credential in a text.

use std::ops::Range;

/// How far a part of a text can be trusted to be a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    /// It follows a credential's name, as any word of a sentence may: `token for`.
    Possible,
    /// It is a secret here, and may be an ordinary word elsewhere: `password: sesame`.
    Likely,
    /// It is a secret wherever it turns up.
    Sure,
}

/// A part of a text that holds a credential.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Found {
    /// Its bytes.
    pub at: Range<usize>,
    /// How sure that is.
    pub certainty: Certainty,
}

/// Where a slice of a text stands in it.
pub(crate) fn range_in(text: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}
