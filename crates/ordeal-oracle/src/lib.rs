//! Evidence collection, correlation and invariants for Ordeal.

pub mod collect;
pub mod otlp;

mod invariant;

pub use invariant::{
    Breach, Checked, Edit, EditError, Judgement, Loaded, Mismatch, Oracle, QueryError, query, story,
};
