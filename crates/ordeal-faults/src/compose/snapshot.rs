//! The data of an app that has started once, so that its migrations and its seeding need not run again.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;
use ordeal_agent::Gateway;
use ordeal_agent::launch::VOLUMES;

use super::generation::Generation;
use super::instance::Instance;
use super::layout::Mounted;
use super::volumes::{self, Archive};
use crate::RuntimeError;
use crate::damage::Stop;

pub(super) struct Snapshot {
    /// One for each volume.
    pub(super) archives: Vec<Archive>,
    /// The instances that ran once, and whose work is in the volumes.
    pub(super) jobs: BTreeSet<String>,
}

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
