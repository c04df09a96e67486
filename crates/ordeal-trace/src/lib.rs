//! Ordeal's stored formats: the event log of a run, regressions, and their manifest.
//!
//! `docs/design/formats.md` describes each. Every one carries a version.
//!
//! What this documentation shows is kept in every later release, and `ordeal-engine` offers it too. Items that it
//! hides serve Ordeal's other crates, and change without notice.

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

pub use error::StoreError;
pub use file::Trace;
pub use regression::Regression;
#[doc(hidden)]
pub use {
    change::{FirstReads, TableChange},
    disk::{Access, json_problem, write_atomically, write_with_access},
    event::{
        Answer, Entry, Event, Exchange, Header, Lifecycle, Position, Purpose, Reading, Recovery, Reply,
        Request,
    },
    file::TraceWriter,
    ledger::accumulate,
    redact::Redactor,
    store::{FixProof, ManifestEntry, RegressionStore, repository_of},
};
