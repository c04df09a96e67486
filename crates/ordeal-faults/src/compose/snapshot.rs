//! The data of an app that has started once, so that its migrations and its seeding need not run again.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::try_join_all;
use ordeal_agent::Gateway;
use ordeal_agent::launch::VOLUMES;
use tokio::io::AsyncSeekExt;
use tokio_util::io::ReaderStream;

use super::archive::{Archive, Snapshot};
use super::engine::failed;
use super::generation::Generation;
use super::instance::Instance;
use super::layout::{Mounted, seed_volume};
use super::prepared::Prepared;
use super::volumes;
use super::volumes::into;
use crate::RuntimeError;
use crate::agent_image::header;
use crate::damage::Stop;

/// Stops the services, and leaves the snapshot in their gateway too. `container` is the gateway's.
pub(super) async fn take(
    generation: &Generation,
    gateway: &Gateway,
    container: &str,
) -> Result<Snapshot, RuntimeError> {
    let layout = &generation.prepared.layout;
    let has_a_volume =
        |instance: &Instance| layout.mounts[&instance.name].iter().any(|it| Mounted::volume(it).is_some());
    // What a job has put into a service without a volume is gone, so it has to run again.
    let is_kept = |job: &Instance| {
        let mut needed = job.spec.needs.keys().flat_map(|service| generation.instances_of(service));
        (has_a_volume(job) || !job.spec.needs.is_empty())
            && needed.all(|it| has_a_volume(it) || generation.is_finished(it))
    };
    let jobs = generation.instances.iter().filter(|it| generation.is_finished(it) && is_kept(it));
    let jobs = jobs.map(|job| job.name.clone()).collect();

    // A service may have something to write as it stops, so those that it needs stop after it.
    let (callers, stores): (Vec<_>, Vec<_>) =
        generation.instances.iter().partition(|it| !it.spec.needs.is_empty());
    for instances in [callers, stores] {
        try_join_all(instances.iter().map(|instance| instance.hold_down(Stop::Graceful))).await?;
    }
    let docker = &generation.scope.docker;
    let download = async |key: &String| {
        Archive::download(docker, container, &format!("{VOLUMES}/{key}"), key.as_ref()).await
    };
    let (archives, ()) = tokio::try_join!(
        try_join_all(layout.volumes.iter().map(download)),
        volumes::snapshot(gateway, &layout.volumes)
    )?;
    Ok(Snapshot { archives, jobs })
}

/// Puts a snapshot, or else the private copies of bind mounts, into the volumes, through the gateway's container.
/// An upload that was dropped half way would go on moving the shared position in its archive, so run
/// this to its end.
pub(super) async fn fill(
    prepared: Arc<Prepared>,
    snapshot: Option<Arc<Snapshot>>,
    gateway: String,
) -> Result<(), RuntimeError> {
    let docker = &prepared.run.scope.docker;
    let filled = async {
        for Archive(file) in snapshot.as_ref().map_or(&prepared.seeds, |it| &it.archives) {
            let mut file = file.lock().await;
            file.rewind().await?;
            let content = ReaderStream::with_capacity(file.try_clone().await?, 1 << 20);
            docker.upload_to_container(&gateway, into(VOLUMES), bollard::body_try_stream(content)).await?;
        }
        let seeds = prepared.run.project.model.seeds.iter().enumerate();
        let missing: Vec<PathBuf> = seeds
            .flat_map(|(index, seed)| {
                seed.missing.iter().map(move |path| Path::new(&seed_volume(index)).join(path))
            })
            .collect();
        if !missing.is_empty() && snapshot.is_none() {
            let content = bollard::body_full(directories(&missing)?.into());
            docker.upload_to_container(&gateway, into(VOLUMES), content).await?;
        }
        Ok(())
    };
    filled.await.map_err(|error| failed("make the private copy of a bind mount", &error))
}

fn directories(paths: &[PathBuf]) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for path in paths {
        let mut header = header(0, 0o755);
        header.set_entry_type(tar::EntryType::Directory);
        archive.append_data(&mut header, path, io::empty())?;
    }
    archive.into_inner()
}
