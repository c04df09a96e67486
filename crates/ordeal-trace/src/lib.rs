//! Ordeal's stored formats: the event log of a run, regressions, and their manifest.
//!
//! `docs/design/formats.md` describes each. Every one carries a version.
//!
//! `docs/embedding.md` says which names later releases keep.

mod change;
mod disk;
mod error;
mod event;
mod file;
mod ledger;
mod lock;
mod redact;
mod regression;
mod store;

pub use change::{FirstReads, TableChange};
pub use disk::{Access, json_problem, write_atomically, write_with_access};
pub use error::StoreError;
pub use event::{
    Answer, Entry, Event, Exchange, Header, Lifecycle, Position, Purpose, Reading, Recovery, Reply, Request,
};
pub use file::{Trace, TraceWriter};
pub use ledger::accumulate;
pub use redact::Redactor;
pub use regression::Regression;
pub use store::{FixProof, ManifestEntry, RegressionStore, repository_of};
