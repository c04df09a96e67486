//! SQL over evidence, with guards against the ways in which SQLite is forgiving.
//!
//! A query is parsed, rewritten against the [`Catalog`] so that arithmetic is exact and
//! comparisons are checked, and then run in a [`Database`] that lets it do nothing but read.

mod built_in;
mod catalog;
mod database;
mod domain;
mod error;
mod functions;
mod kinds;
mod load;
mod number;
mod parse;
mod plan;
mod rewrite;
mod size;

pub(crate) use built_in::history_column;
pub(crate) use catalog::{Catalog, KindCache, Outline};
pub(crate) use database::{Database, TIME_LIMIT};
pub(crate) use error::{Cause, Part, Place, SqlError};
pub(crate) use kinds::Kinds;
pub(crate) use number::{from_sqlite, with_sqlite};
pub(crate) use parse::Statement;
pub use parse::sql_name;
pub(crate) use plan::Plan;

/// A name as SQL takes it, whatever it holds.
pub(crate) fn quote_name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// A text as an SQL literal.
pub(crate) fn quote_text(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
