//! Collects evidence, and judges a trace: checks, invariants, coverage, findings and the strength of the checks.
//!
//! `docs/embedding.md` says which names later releases keep.

pub mod collect;
pub mod coverage;
pub mod findings;
pub mod judge;
pub mod otlp;
pub mod strength;
pub mod tls;
pub mod values;

mod invariant;
mod key;
mod log_record;
mod query;
mod sql;
mod story;
mod words;

pub use invariant::{Breach, Cache, Checked, Edit, EditError, Judgement, Loaded, Mismatch, Oracle};
pub use query::{QueryError, query};
pub use sql::sql_name;
pub use story::story;
