//! Marks all that Ordeal makes, so that exactly that can be removed again.

use std::collections::HashMap;
use std::future::Future;
use std::sync::Arc;
use std::time::Duration;

use bollard::Docker;
use bollard::errors::Error;
use bollard::models::{ContainerCreateBody, HostConfigLogConfig, NetworkCreateRequest, VolumeCreateRequest};
use bollard::query_parameters::{
    CreateContainerOptions, ListContainersOptions, ListNetworksOptions, ListVolumesOptions,
    RemoveContainerOptions, RemoveVolumeOptions,
};
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::sync::{RwLock, SetOnce};
use tokio::time::Instant;

use super::engine::{self, failed};
use crate::RuntimeError;

pub(super) const RUN_LABEL: &str = "dev.ordeal.run";
pub(super) const COPY_LABEL: &str = "dev.ordeal.copy";
pub(super) const GENERATION_LABEL: &str = "dev.ordeal.generation";

const REMOVE_WITHIN: Duration = Duration::from_secs(60);

/// A run, a copy within it, or the containers of a copy between two resets.
#[derive(Clone)]
pub(super) struct Scope {
    pub(super) docker: Docker,
    name: String,
    labels: HashMap<String, String>,
    /// Whether this scope is closed, after those around it. Each change holds them all for reading.
    closed: Vec<Arc<RwLock<bool>>>,
    /// Why the whole run cannot go on, once that is so.
    lost: Arc<SetOnce<RuntimeError>>,
}

impl Scope {
    pub(super) fn of_run(docker: Docker, run: &str) -> Self {
        let (labels, closed, lost) = Default::default();
        Self { docker, name: "ordeal".to_owned(), labels, closed, lost }.inner(RUN_LABEL, run)
    }

    pub(super) fn inner(&self, label: &str, value: impl ToString) -> Self {
        let mut inner = self.clone();
        inner.name = format!("{}-{}", self.name, value.to_string());
        inner.labels.insert(label.to_owned(), value.to_string());
        inner.closed.push(Arc::default());
        inner
    }

    /// The engine's name for something in this scope.
    pub(super) fn name_of(&self, thing: &str) -> String {
        format!("{}-{}", self.name, thing.replace('#', "."))
    }

    /// Ends the run with this error. Only its removal is still tried.
    pub(super) fn lose(&self, error: RuntimeError) {
        let _ = self.lost.set(error);
    }

    pub(super) fn check(&self) -> Result<(), RuntimeError> {
        self.lost.get().cloned().map_or(Ok(()), Err)
    }

    /// Does some work, or drops it as soon as the run is lost.
    pub(super) async fn unless_lost<T, E: From<RuntimeError>>(
        &self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        tokio::select! {
            biased;
            error = self.lost.wait() => Err(error.clone().into()),
            done = work => done,
        }
    }

    /// Makes a request that leaves something behind. It runs to its end even if the caller's future is
    /// dropped, and [`Self::remove`] waits for it, so that nothing can appear after the removal.
    pub(super) async fn change<T, F>(&self, request: impl FnOnce(Docker) -> F) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let (gates, request) = (self.closed.clone(), request(self.docker.clone()));
        let guarded = tokio::spawn(async move {
            let mut held = Vec::new();
            for gate in gates {
                held.push(gate.read_owned().await);
            }
            if held.iter().any(|closed| **closed) {
                return Err(std::io::Error::other("the application is being removed").into());
            }
            request.await
        });
        let done = async { guarded.await.map_err(|cause| RuntimeError::failed("finish a task", cause)) };
        self.unless_lost(done).await.unwrap_or_else(|cause| Err(std::io::Error::other(cause).into()))
    }

    /// Creates a container and returns its id.
    pub(super) async fn create_container(
        &self,
        name: &str,
        body: ContainerCreateBody,
    ) -> Result<String, Error> {
        self.create_container_for(None, name, body).await
    }

    /// The same, from the image's variant for a platform. The engine answers 404 if it has none.
    pub(super) async fn create_container_for(
        &self,
        platform: Option<&str>,
        name: &str,
        mut body: ContainerCreateBody,
    ) -> Result<String, Error> {
        let labels = body.labels.get_or_insert_default();
        labels.extend(self.labels.clone());
        // An image that Compose built carries the user's project name, and containers would inherit it.
        labels.insert("com.docker.compose.project".to_owned(), self.name.clone());
        // Output is read as it is written, so a flood need not fill the disk.
        let no_log = HostConfigLogConfig { typ: Some("none".to_owned()), config: None };
        body.host_config.get_or_insert_default().log_config.get_or_insert(no_log);
        let platform = platform.unwrap_or_default().to_owned();
        let options = CreateContainerOptions { name: Some(self.name_of(name)), platform };
        let created = self.change(|docker| async move { docker.create_container(Some(options), body).await });
        Ok(created.await?.id)
    }

    pub(super) async fn start_container(&self, id: &str) -> Result<(), Error> {
        let id = id.to_owned();
        self.change(|docker| async move { docker.start_container(&id, None).await }).await
    }

    /// Creates a network and returns its name.
    pub(super) async fn create_network(&self, name: &str, internal: bool) -> Result<String, RuntimeError> {
        let name = self.name_of(name);
        let request = NetworkCreateRequest {
            name: name.clone(),
            internal: Some(internal),
            // From Engine 27 the daemon may turn it on, and calls over it would pass the holders unseen.
            enable_ipv6: Some(false),
            labels: Some(self.labels.clone()),
            ..Default::default()
        };
        match self.change(|docker| async move { docker.create_network(request).await }).await {
            Ok(_) => Ok(name),
            Err(error) if engine::cause(&error).contains("address pool") => Err(RuntimeError::Unavailable(
                "Docker has no addresses left for another network; run fewer copies at once, or remove \
                 networks that you no longer use"
                    .to_owned(),
            )),
            Err(error) => Err(failed("create a network", &error)),
        }
    }

    /// Creates a volume and returns its name and where the engine keeps its files.
    pub(super) async fn create_volume(&self, name: &str) -> Result<(String, String), RuntimeError> {
        let (name, labels) = (Some(self.name_of(name)), Some(self.labels.clone()));
        let request = VolumeCreateRequest { name, labels, ..Default::default() };
        let created = self.change(|docker| async move { docker.create_volume(request).await }).await;
        created
            .map(|volume| (volume.name, volume.mountpoint))
            .map_err(|error| failed("create a volume", &error))
    }

    /// Waits for the changes under way and refuses any further one.
    pub(super) async fn close(&self) {
        if let Some(closed) = self.closed.last() {
            *closed.write().await = true;
        }
    }

    /// Closes the scope and removes all that is in it.
    pub(super) async fn remove(&self) -> Result<Removal, RuntimeError> {
        tokio::select! {
            removed = self.remove_patiently() => removed,
            error = engine::silence(&self.docker) => Err(error),
        }
    }

    async fn remove_patiently(&self) -> Result<Removal, RuntimeError> {
        self.close().await;
        let deadline = Instant::now() + REMOVE_WITHIN;
        let mut removed = Vec::new();
        loop {
            // The engine refuses while it is still removing the same thing, or what uses it, for someone else.
            match self.remove_once(&mut removed).await {
                Ok(stranded) => return Ok(Removal { removed, stranded }),
                Err(error) if engine::status(&error).is_some() && Instant::now() < deadline => {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
                Err(error) => return Err(failed(format!("remove {}", self.name), &error)),
            }
        }
    }

    pub(super) async fn contents(&self) -> Result<Found, Error> {
        let labels: Vec<_> = self.labels.iter().map(|(label, value)| format!("{label}={value}")).collect();
        let prefix = self.name_of("");
        // A label alone proves nothing: containers inherit those of their image.
        let mut found = Found::with_labels(&self.docker, labels).await?;
        for names in [&mut found.containers, &mut found.networks, &mut found.volumes] {
            names.retain(|name| name.starts_with(&prefix));
        }
        Ok(found)
    }

    /// Returns the networks that are stranded.
    async fn remove_once(&self, removed: &mut Vec<String>) -> Result<Vec<String>, Error> {
        let (docker, found) = (&self.docker, self.contents().await?);
        let mut record = |kind: &str, names: &[String], results: Vec<Result<(), Error>>| {
            let mut outcome = Ok(());
            for (name, result) in names.iter().zip(results) {
                match result {
                    Ok(()) => removed.push(format!("{kind} {name}")),
                    Err(error) if engine::status(&error) == Some(404) => {}
                    Err(error) => outcome = Err(error),
                }
            }
            outcome
        };
        let containers = join_all(found.containers.iter().map(|name| remove_container(docker, name))).await;
        record("container", &found.containers, containers)?;
        let (networks, volumes) = tokio::join!(
            join_all(found.networks.iter().map(|name| remove_network(docker, name))),
            join_all(
                found.volumes.iter().map(|name| docker.remove_volume(name, None::<RemoveVolumeOptions>))
            ),
        );
        let (mut stranded, mut others, mut results) = (Vec::new(), Vec::new(), Vec::new());
        for (name, result) in found.networks.into_iter().zip(networks) {
            if matches!(result, Ok(Network::Stranded)) {
                stranded.push(name);
            } else {
                others.push(name);
                results.push(result.map(drop));
            }
        }
        record("network", &others, results).and(record("volume", &found.volumes, volumes))?;
        Ok(stranded)
    }
}

/// What came of removing a scope.
pub(super) struct Removal {
    pub(super) removed: Vec<String>,
    /// Networks that the engine will not remove, however long one waits.
    stranded: Vec<String>,
}

impl Removal {
    /// Only the end of a run asks this, since an empty network changes no verdict.
    pub(super) fn require_whole(&self) -> Result<(), RuntimeError> {
        if self.stranded.is_empty() {
            return Ok(());
        }
        Err(RuntimeError::failed(
            format!("remove the network {}", self.stranded.join(", ")),
            "the Docker engine counts endpoints on it, although it is empty, and will until it is restarted",
        ))
    }
}

enum Network {
    Removed,
    /// The engine has miscounted its endpoints (moby/moby#42119).
    Stranded,
}

async fn remove_network(docker: &Docker, name: &str) -> Result<Network, Error> {
    let is_in_use = |error: &Error| engine::cause(error).contains("active endpoints");
    let refusal = match docker.remove_network(name).await {
        Err(error) if is_in_use(&error) => error,
        other => return other.map(|()| Network::Removed),
    };
    if docker.inspect_network(name, None).await?.containers.is_some_and(|on_it| !on_it.is_empty()) {
        return Err(refusal);
    }
    // Its last container may have left since the refusal.
    match docker.remove_network(name).await {
        Err(error) if is_in_use(&error) => Ok(Network::Stranded),
        other => other.map(|()| Network::Removed),
    }
}

pub(super) async fn remove_container(docker: &Docker, id: &str) -> Result<(), Error> {
    docker.remove_container(id, Some(RemoveContainerOptions { force: true, v: true, link: false })).await
}

/// The names of everything that has some labels.
pub(super) struct Found {
    pub(super) containers: Vec<String>,
    pub(super) networks: Vec<String>,
    pub(super) volumes: Vec<String>,
}

impl Found {
    pub(super) async fn with_labels(docker: &Docker, labels: Vec<String>) -> Result<Self, Error> {
        let filters = || Some(HashMap::from([("label".to_owned(), labels.clone())]));
        let (containers, networks, volumes) = tokio::try_join!(
            docker
                .list_containers(Some(ListContainersOptions {
                    all: true,
                    filters: filters(),
                    ..Default::default()
                }))
                .map(engine::in_any_state),
            docker.list_networks(Some(ListNetworksOptions { filters: filters() })),
            docker.list_volumes(Some(ListVolumesOptions { filters: filters() })),
        )?;
        let containers = containers.into_iter().filter_map(|container| container.names?.into_iter().next());
        Ok(Self {
            containers: containers.map(|name| name.trim_start_matches('/').to_owned()).collect(),
            networks: networks.into_iter().filter_map(|network| network.name).collect(),
            volumes: volumes.volumes.into_iter().flatten().map(|volume| volume.name).collect(),
        })
    }
}
