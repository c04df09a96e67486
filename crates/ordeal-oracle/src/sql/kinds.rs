//! What sorts of value a column or an expression can have.

use std::ops::{BitOr, BitOrAssign};

use ordeal_core::Value;
use rusqlite::types::ValueRef;

use super::number;

/// A set of sorts of value. NULL is always possible and belongs to none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Kinds(u8);

impl Kinds {
    /// Nothing but NULL, or no rows to tell by.
    pub(super) const NONE: Self = Self(0);
    pub(super) const TEXT: Self = Self(1);
    /// Numbers that SQLite can order by itself.
    pub(super) const NUMBER: Self = Self(2);
    pub(super) const BYTES: Self = Self(4);
    /// Numbers, some of which may be wide.
    pub(super) const ANY_NUMBER: Self = Self(2 | 8);
    /// What can be taken out of JSON.
    pub(super) const JSON: Self = Self(1 | 2);
    pub(super) const ANY: Self = Self(15);

    pub(crate) fn of(value: &Value) -> Self {
        number::with_sqlite(value, Self::of_stored)
    }

    pub(super) fn of_stored(value: ValueRef<'_>) -> Self {
        match value {
            ValueRef::Null => Self::NONE,
            ValueRef::Integer(_) | ValueRef::Real(_) => Self::NUMBER,
            ValueRef::Text(_) => Self::TEXT,
            ValueRef::Blob(bytes) if number::is_wide(bytes) => Self::ANY_NUMBER,
            ValueRef::Blob(_) => Self::BYTES,
        }
    }

    pub(super) fn contains(self, other: Self) -> bool {
        self | other == self
    }

    pub(super) fn may_be_wide(self) -> bool {
        self.contains(Self::ANY_NUMBER)
    }

    /// Whether it has values that cannot be compared with each other.
    pub(super) fn is_mixed(self) -> bool {
        (self.0 & 7).count_ones() > 1
    }

    /// Whether it has values of exactly one sort.
    pub(super) fn is_certain(self) -> bool {
        self != Self::NONE && !self.is_mixed()
    }

    /// Its sort in words, and an SQL literal of that sort.
    pub(super) fn example(self) -> (&'static str, &'static str) {
        match self {
            Self::TEXT => ("text", "''"),
            Self::BYTES => ("binary data", "x''"),
            _ => ("a number", "0"),
        }
    }
}

impl BitOr for Kinds {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Kinds {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}
