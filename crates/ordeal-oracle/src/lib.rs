//! Evidence collection, correlation and invariants for Ordeal.
//!
//! What this documentation shows is kept in every later release, and `ordeal-engine` offers it too. Items that it
//! hides serve Ordeal's other crates, and change without notice.

pub mod collect;
#[doc(hidden)]
pub mod otlp;

mod invariant;
mod key;
mod log_record;
mod query;
mod sql;
mod story;
mod words;

#[doc(hidden)]
pub use {
    invariant::{Breach, Checked, Edit, EditError, Judgement, Loaded, Mismatch, Oracle, Snapshot},
    query::{QueryError, query},
    sql::sql_name,
    story::story,
};
