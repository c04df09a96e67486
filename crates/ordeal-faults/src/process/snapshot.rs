//! The data folders of an app that has started once, so that its migrations and its seeding need not run again.

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::try_join_all;
use ordeal_agent::mirror::mirror;
use walkdir::WalkDir;

use super::folder::Folder;
use super::life::Life;
use super::network::Network;
use super::recipe::Snapshot;
use super::supervised::Process;
use crate::RuntimeError;
use crate::damage::{Stop, Unit};

impl Snapshot {
    /// Whether the data folders hold something, and the processes' directories nothing that would be lost.
    pub(super) fn is_possible(life: &Life, network: &Network) -> bool {
        let changes = network.changes().into_iter();
        let mut changed = changes
            .flat_map(|it| WalkDir::new(it).into_iter().filter_entry(|it| it.file_name() != "__pycache__"));
        life.processes.iter().any(|process| has_data(process))
            && changed.all(|it| it.is_ok_and(|it| it.file_type().is_dir()))
    }

    /// Stops the processes.
    pub(super) async fn take(life: &Life) -> Result<Self, RuntimeError> {
        let needs = |one: &Process, other: &Process| {
            let ends = (one.config.name.value.clone(), other.config.name.value.clone());
            life.edges.contains(&ends) || one.config.needs.iter().any(|it| it.eq_ignore_ascii_case(&ends.1))
        };
        let needed_by =
            |one: &Process| life.processes.iter().filter(|other| needs(one, other)).collect::<Vec<_>>();
        let (callers, stores): (Vec<_>, Vec<_>) =
            life.processes.iter().partition(|it| !needed_by(it).is_empty());
        let finished: Vec<_> = life.processes.iter().filter(|it| it.state().finished).collect();
        // A service may have something to write as it stops, so those that it needs stop after it.
        for processes in [callers, stores] {
            try_join_all(processes.iter().map(|process| process.take_down(Stop::Graceful))).await?;
        }
        // What a job has put into a service that stores nothing is gone, so it has to run again.
        let is_kept = |job: &&&Arc<Process>| {
            let (needed, is_job) = (needed_by(job), |it| finished.iter().any(|job| Arc::ptr_eq(job, it)));
            (has_data(job) || !needed.is_empty()) && needed.iter().all(|it| has_data(it) || is_job(it))
        };
        let jobs = finished.iter().filter(is_kept).map(|job| job.config.name.value.clone()).collect();
        let folder = Folder::new().map_err(|cause| RuntimeError::failed("take a snapshot", cause))?;
        let snapshot = Self { folder, jobs };
        copy(life.processes.iter().map(|it| (it.data.clone(), snapshot.folder_of(it))).collect()).await?;
        Ok(snapshot)
    }

    /// Fills the empty data folders of processes that have yet to start.
    pub(super) async fn restore(&self, life: &Life) -> Result<(), RuntimeError> {
        copy(life.processes.iter().map(|it| (self.folder_of(it), it.data.clone())).collect()).await
    }

    fn folder_of(&self, process: &Process) -> PathBuf {
        self.folder.path().join(&process.config.name.value)
    }
}

fn has_data(process: &Process) -> bool {
    process.data.read_dir().is_ok_and(|mut entries| entries.next().is_some())
}

async fn copy(folders: Vec<(PathBuf, PathBuf)>) -> Result<(), RuntimeError> {
    let one = |(from, to): &(PathBuf, PathBuf)| {
        if !to.exists() {
            std::fs::create_dir(to)?;
        }
        mirror(from, to, None)
    };
    let copied = tokio::task::spawn_blocking(move || folders.iter().try_for_each(one)).await;
    copied
        .unwrap_or_else(|cause| Err(cause.into()))
        .map_err(|cause| RuntimeError::failed("copy the data folders", cause))
}
