//! Evidence collection, correlation and invariants for Ordeal.

pub mod collect;
pub mod otlp;

mod invariant;
mod key;
mod log_record;
mod query;
mod sql;
mod story;
mod words;

pub use invariant::{Breach, Checked, Edit, EditError, Judgement, Loaded, Mismatch, Oracle};
pub use query::{QueryError, query};
pub use story::story;
