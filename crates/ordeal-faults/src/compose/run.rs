//! What every part of one run on an engine shares.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use ordeal_agent::Token;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::Project;
use super::engine::Engine;
use super::scope::Scope;
use crate::links::Links;

/// What is known before anything is made.
pub(super) struct Run {
    pub(super) id: String,
    pub(super) project: Project,
    pub(super) scope: Scope,
    pub(super) engine: Engine,
    pub(super) token: Token,
    pub(super) habits: Habits,
    pub(super) links: Arc<Links>,
    /// What turned out only once a copy ran.
    pub(super) notes: Mutex<BTreeSet<String>>,
    pub(super) ended: CancellationToken,
}

/// What the services of a run were seen to do, which no Compose file says.
#[derive(Default)]
pub(super) struct Habits {
    /// Services that exit with 0 when left alone, and how long they took.
    pub(super) jobs: Mutex<HashMap<String, Duration>>,
    /// Services that are healthy without listening on a port that they expose.
    pub(super) not_listening: Mutex<HashSet<String>>,
    /// What the first copy showed of each database.
    pub(super) can_be_primed: Mutex<HashMap<String, bool>>,
}

impl Habits {
    pub(super) fn is_job(&self, service: &str) -> bool {
        self.jobs.lock().contains_key(service)
    }
}
