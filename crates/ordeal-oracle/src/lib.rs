//! Evidence collection, correlation and invariants for Ordeal.

pub mod collect;
pub mod otlp;
