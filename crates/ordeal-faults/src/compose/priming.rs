//! Lets databases set themselves up once, so that no reset has to wait for that again.
//!
//! They run alone and are stopped cleanly. What their volumes then hold is what an empty one turns into, and
//! no other service has had a say in it. So unlike a snapshot of the whole app, this is safe for every app.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bollard::query_parameters::TopOptions;
use futures_util::future::try_join_all;
use ordeal_agent::Gateway;
use tokio::time::{sleep, timeout};

use super::generation::Generation;
use super::holders::{self, Holders};
use super::instance::Instance;
use super::layout::Mounted;
use super::{startup, volumes};
use crate::RuntimeError;
use crate::damage::Stop;

/// PostgreSQL's, MySQL's and MongoDB's. Their images listen on these only once they are set up.
const DATABASE_PORTS: [u16; 3] = [5432, 3306, 27017];
/// Anything else, such as a script that wraps the server, may still be seeding it. Podman lists its own `ps`.
const PLAIN_PROGRAMS: [&str; 7] =
    ["postgres", "mysqld", "mariadbd", "mongod", "docker-init", "podman-init", "ps"];
/// Where a server keeps what it makes anew at each start, and where the engine puts the program for `init: true`.
const PASSING: [&str; 6] =
    ["/run", "/var/run", "/var/log", "/dev", "/sbin/docker-init", "/usr/sbin/docker-init"];
const SET_UP_WITHIN: Duration = Duration::from_secs(45);
const PAUSE: Duration = Duration::from_millis(20);

/// Leaves each database stopped and its volumes in the snapshot, or else leaves those as they are.
pub(super) async fn run(
    generation: &Generation,
    gateway: &Gateway,
    holders: &Holders,
) -> Result<(), RuntimeError> {
    let databases = generation.instances.iter().filter(|it| is_database(generation, it));
    try_join_all(databases.map(|database| prime(generation, database, gateway, holders))).await.map(drop)
}

async fn prime(
    generation: &Generation,
    database: &Arc<Instance>,
    gateway: &Gateway,
    holders: &Holders,
) -> Result<(), RuntimeError> {
    let run = &generation.prepared.run;
    let known = run.habits.can_be_primed.lock().get(&database.name).copied();
    if known == Some(false) {
        return Ok(());
    }
    database.start().await?;
    let within = SET_UP_WITHIN.min(run.project.options.start_within);
    // It may use another port, or need another service. The usual start copes with that, or says why not.
    let obstacle = if timeout(within, until_listening(database, gateway, holders)).await != Ok(true) {
        Some("does not listen on its usual port when it runs alone")
    } else if known.is_none() && !is_all_in_volumes(generation, database).await {
        Some("runs more than its server, or writes outside its volumes")
    } else if database.hold_down(Stop::Graceful).await? != Some(0) {
        Some("does not stop cleanly")
    } else {
        None
    };
    run.habits.can_be_primed.lock().entry(database.name.clone()).or_insert(obstacle.is_none());
    if let Some(obstacle) = obstacle {
        let note = format!(
            "Service {} sets itself up at each start on empty volumes, since it {obstacle}.",
            database.name
        );
        run.notes.lock().insert(note);
        return Ok(());
    }
    volumes::snapshot(
        gateway,
        generation.prepared.layout.mounts[&database.name].iter().filter_map(Mounted::volume),
    )
    .await
}

fn is_database(generation: &Generation, instance: &Instance) -> bool {
    let (spec, layout) = (&instance.spec, &generation.prepared.layout);
    let mut others = generation.instances.iter().filter(|other| other.name != instance.name);
    spec.needs.is_empty()
        && generation.prepared.images[&spec.name].ports.iter().any(|port| DATABASE_PORTS.contains(port))
        && layout.mounts[&instance.name].iter().any(|mount| mount.volume().is_some())
        && others.all(|other| !layout.share_a_volume(&instance.name, &other.name))
}

/// Whether only the server is left running, and its set-up wrote nothing that a new container would lack.
async fn is_all_in_volumes(generation: &Generation, database: &Instance) -> bool {
    let (docker, id) = (&database.scope.docker, database.state().id);
    let listing = TopOptions { ps_args: "-o pid,comm".to_owned() };
    let (Ok(top), Ok(changes)) =
        tokio::join!(docker.top_processes(&id, Some(listing)), docker.container_changes(&id))
    else {
        return false;
    };
    let changed: Vec<PathBuf> = changes.into_iter().flatten().map(|change| change.path.into()).collect();
    let mounts = &generation.prepared.layout.mounts[&database.name];
    let is_harmless = |path: &PathBuf| {
        path == Path::new("/tmp")
            || path.starts_with("/tmp") && path.extension().is_some_and(|it| it == "sock")
            || PASSING.iter().any(|folder| path.starts_with(folder))
            || mounts.iter().any(|mount| Path::new(&mount.target).starts_with(path))
            || changed.iter().any(|other| other.parent() == Some(path))
    };
    let is_plain =
        |process: &Vec<String>| process.last().is_some_and(|name| PLAIN_PROGRAMS.contains(&name.as_str()));
    top.processes.is_some_and(|all| all.iter().all(is_plain)) && changed.iter().all(is_harmless)
}

/// False if it exits first.
async fn until_listening(database: &Instance, gateway: &Gateway, holders: &Holders) -> bool {
    let holder = holders::of(holders, &database.spec, &database.name);
    let Some(address) = holder.and_then(|holder| holder.addresses.first()) else { return false };
    while database.state().is_running() {
        if startup::listens(gateway, *address, &DATABASE_PORTS).await {
            return true;
        }
        sleep(PAUSE).await;
    }
    false
}
