//! Evidence collection, correlation and invariants for Ordeal.
