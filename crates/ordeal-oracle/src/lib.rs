//! Collects evidence, and judges a trace: checks, invariants, coverage, findings and the strength of the checks.
//!
//! What this documentation shows is kept in every later release, and `ordeal-engine` offers it too. Items that it
//! hides serve Ordeal's other crates, and change without notice.

pub mod collect;
#[doc(hidden)]
pub mod coverage;
#[doc(hidden)]
pub mod findings;
#[doc(hidden)]
pub mod judge;
#[doc(hidden)]
pub mod otlp;
#[doc(hidden)]
pub mod strength;
#[doc(hidden)]
pub mod values;

mod invariant;
mod key;
mod log_record;
mod query;
mod sql;
mod story;
mod words;

#[doc(hidden)]
pub use {
    invariant::{Breach, Cache, Checked, Edit, EditError, Judgement, Loaded, Mismatch, Oracle},
    query::{QueryError, query},
    sql::sql_name,
    story::story,
};
