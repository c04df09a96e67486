//! The container that tells every other process that this run is alive.
//!
//! It runs until its standard input closes, which the kernel sees to when Ordeal's process ends. Unlike
//! a process id or a lock file, that means the same to all who share the engine.

use bollard::container::AttachContainerResults;
use bollard::models::HostConfig;
use futures_util::StreamExt;
use ordeal_agent::Launch;
use ordeal_agent::launch::VOLUMES;
use tokio::task::JoinSet;

use super::archive::Archive;
use super::clean::KEEPER;
use super::engine::failed;
use super::layout::seed_volume;
use super::model::Seed;
use super::run::Run;
use super::scope::Scope;
use super::{agent, engine, volumes};
use crate::RuntimeError;

pub(super) struct Keeper {
    id: String,
    /// Holds its standard input open.
    _watch: JoinSet<()>,
}

impl Keeper {
    pub(super) async fn start(run: &Run, agent_image: &str) -> Result<Self, RuntimeError> {
        let mounts = existing_seeds(run).filter(|_| run.engine.is_local).map(|(directory, seed)| {
            let target = if seed.is_file { format!("{directory}/{}", Seed::FILE) } else { directory };
            volumes::bind(&seed.path.to_string_lossy(), &target, true)
        });
        let body = agent::with_input(HostConfig { mounts: Some(mounts.collect()), ..Default::default() });
        let started =
            agent::start_attached(&run.scope, KEEPER, agent::container(agent_image, Launch::keeper(), body));
        let (id, attached) = started.await.map_err(|error| failed("start Ordeal's agent", &error))?;
        Ok(Self { id, _watch: JoinSet::from_iter([watch(run.scope.clone(), attached)]) })
    }

    /// Reads the host paths that get private copies, once, so that every copy starts alike. A local
    /// engine does the reading, because files that a container wrote are often closed to the user.
    pub(super) async fn read_seeds(&self, run: &Run) -> Result<Vec<Archive>, RuntimeError> {
        let mut archives = Vec::new();
        for (directory, seed) in existing_seeds(run) {
            let download = Archive::download(&run.scope.docker, &self.id, &directory, &seed.path);
            archives.push(match run.engine.is_local {
                true => run.scope.unless_lost(download).await?,
                false => Archive::pack(seed, &directory).await?,
            });
        }
        Ok(archives)
    }

    pub(super) async fn can_be_paused(&self, run: &Run) -> bool {
        let docker = &run.scope.docker;
        docker.pause_container(&self.id).await.is_ok() && docker.unpause_container(&self.id).await.is_ok()
    }
}

/// Without its keeper a run is free for any other to remove, which would look like the application's
/// failure. Without the engine it would miss what services print, and that they exit.
async fn watch(run: Scope, mut attached: AttachContainerResults) {
    let ended = async { while let Some(Ok(_)) = attached.output.next().await {} };
    run.lose(tokio::select! {
        () = ended => RuntimeError::Unavailable(format!(
            "the connection to the Docker engine broke, or something stopped the container {}",
            run.name_of(KEEPER)
        )),
        error = engine::silence(&run.docker) => error,
    });
    // Only a keeper that is dropped may end.
    std::future::pending::<()>().await;
    drop(attached);
}

/// Each with the directory that its volume has in a gateway.
fn existing_seeds(run: &Run) -> impl Iterator<Item = (String, &Seed)> {
    let seeds = run.project.model.seeds.iter().enumerate().filter(|(_, seed)| seed.exists);
    seeds.map(|(index, seed)| (format!("{VOLUMES}/{}", seed_volume(index)), seed))
}
