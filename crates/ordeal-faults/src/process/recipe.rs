//! What every copy of the processes is made from.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use ordeal_core::config::{OutsideConfig, ProcessConfig};
use parking_lot::Mutex;

use super::folder::Folder;
use super::life::Life;
use crate::links::Links;

/// What every copy is made from.
pub(super) struct Recipe {
    pub(super) processes: Vec<ProcessConfig>,
    pub(super) directory: PathBuf,
    pub(super) start_within: Duration,
    pub(super) opentelemetry: bool,
    pub(super) outside: OutsideConfig,
    pub(super) links: Arc<Links>,
    /// Variables that a process gets only if its `env` names them.
    pub(super) withheld: Vec<String>,
    pub(super) secrets: Vec<String>,
    pub(super) lives: Mutex<Vec<Weak<Life>>>,
    pub(super) snapshot: Mutex<Option<Arc<Snapshot>>>,
}

impl Recipe {
    pub(super) fn directory_of(&self, process: &ProcessConfig) -> PathBuf {
        process.directory.as_ref().map_or(self.directory.clone(), |it| self.directory.join(it))
    }
}

pub(super) struct Snapshot {
    pub(super) folder: Folder,
    /// The processes that ran once, and whose work is in the data folders.
    pub(super) jobs: BTreeSet<String>,
}
