//! Reads the files of the Python tool `ordeal`, version 0.3: `[compose]` configurations, traces and
//! `tests/ordeal-regressions.json`. All of it is lowered into Ordeal's own model here, so that nothing else
//! knows of that tool. `docs/python.md` lists the differences.
//!
//! Only [`files`] reads a file.
//!
//! This crate is a part of Ordeal itself. Nothing in it is kept from one release to the next.

mod digest;
pub mod files;
mod lower;
mod saved;
mod settings;
mod template;

pub use lower::Published;
pub use saved::{Record, SavedTrace, records};
pub use settings::Settings;

/// A file of the Python tool that cannot be used. The message names the key and the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ImportError(String);

type Result<T> = std::result::Result<T, ImportError>;

fn refuse<T>(problem: impl Into<String>) -> Result<T> {
    Err(ImportError(problem.into()))
}
