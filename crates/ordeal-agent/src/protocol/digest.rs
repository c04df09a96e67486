//! Short hashes, which stand for texts that are too long to be a call's variant.

use sha1::{Digest as _, Sha1};

/// The start of a SHA-1, which is also how Redis names a script.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Digest([u8; 4]);

impl Digest {
    pub(super) fn of(text: &[u8]) -> Self {
        let hash = Sha1::digest(text);
        Self([hash[0], hash[1], hash[2], hash[3]])
    }

    /// One for several, whatever their order and however often each occurs. A lone one stays as it is.
    pub(super) fn of_set(digests: impl IntoIterator<Item = Self>) -> Option<Self> {
        let mut digests: Vec<Self> = digests.into_iter().collect();
        digests.sort_unstable();
        digests.dedup();
        match digests[..] {
            [] => None,
            [only] => Some(only),
            _ => Some(Self::of(&digests.iter().flat_map(|digest| digest.0).collect::<Vec<_>>())),
        }
    }

    pub(super) fn hex(self) -> String {
        format!("{:08x}", u32::from_be_bytes(self.0))
    }
}
