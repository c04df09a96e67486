//! Why a read failed.

use std::time::Duration;

use super::AccessError;

/// An `Unreadable` that does not know its table yet, and may still hold a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Failure {
    pub(super) reason: String,
    pub(super) misconfigured: bool,
    pub(super) too_large: bool,
}

impl Failure {
    /// A failure that a later read may not meet.
    pub(super) fn new(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), misconfigured: false, too_large: false }
    }

    /// A failure that lasts until the table's definition changes.
    pub(super) fn misconfigured(reason: impl Into<String>) -> Self {
        Self { misconfigured: true, ..Self::new(reason) }
    }

    /// A failure that waiting would not mend.
    pub(super) fn too_large(reason: impl Into<String>) -> Self {
        Self { too_large: true, ..Self::new(reason) }
    }

    /// Something is not there, which a misspelling and an app that makes it on first use both cause.
    pub(super) fn absent(what: impl AsRef<str>) -> Self {
        Self::new(format!("{}; either the name is wrong or the app has not created it yet", what.as_ref()))
    }

    pub(super) fn too_slow(limit: Duration) -> Self {
        Self::new(format!("the read did not finish within {limit:?}"))
    }

    pub(super) fn not_a_query() -> Self {
        Self::misconfigured("`query` must be one statement that returns rows and changes nothing")
    }

    /// Says where it happened.
    pub(super) fn at(self, place: impl AsRef<str>) -> Self {
        Self { reason: format!("{}: {}", place.as_ref(), self.reason), ..self }
    }
}

impl From<AccessError> for Failure {
    fn from(error: AccessError) -> Self {
        Self { too_large: error.too_large, ..Self::new(error) }
    }
}

/// How far the failure of one query reaches.
#[cfg(any(feature = "mysql", feature = "postgres"))]
pub(super) enum Stop {
    /// The connection can go on to the next table.
    Table(Failure),
    /// The connection is broken, or busy with rows that nobody will read.
    Store(Failure),
}

#[cfg(any(feature = "mysql", feature = "postgres"))]
impl Stop {
    /// The store's failure on the outside, and the table's on the inside.
    pub(super) fn sort<T>(result: Result<T, Self>) -> Result<Result<T, Failure>, Failure> {
        match result {
            Ok(value) => Ok(Ok(value)),
            Err(Self::Table(failure)) => Ok(Err(failure)),
            Err(Self::Store(failure)) => Err(failure),
        }
    }
}
