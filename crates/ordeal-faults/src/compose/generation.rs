//! The service containers of one copy, from a reset to the next.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use bollard::errors::Error;
use bollard::models::{ContainerCreateBody, HealthConfig, HostConfig};
use futures_util::future::try_join_all;
use ordeal_agent::Launch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::archive::Snapshot;
use super::check::Check;
use super::engine::failed;
use super::helper::Helper;
use super::holders::Holders;
use super::instance::Instance;
use super::model::{Attachment, InlineFile};
use super::prepared::Prepared;
use super::scope::{GENERATION_LABEL, Scope, remove_container};
use super::side_channels::SideChannels;
use super::trust::Trust;
use super::volumes::Volumes;
use super::{holders, images, volumes};
use crate::agent::GATEWAY_HOST;
use crate::links::Responder;
use crate::logs::Logs;
use crate::{RuntimeError, telemetry};

pub(super) struct Generation {
    pub(super) number: u32,
    pub(super) prepared: Arc<Prepared>,
    pub(super) scope: Scope,
    pub(super) responder: Arc<Responder>,
    /// Each comes after those that it needs.
    pub(super) instances: Vec<Arc<Instance>>,
    pub(super) logs: Arc<Logs>,
    pub(super) channels: Arc<SideChannels>,
    /// When the first fault was injected.
    pub(super) disturbed: OnceLock<Instant>,
    pub(super) retired: CancellationToken,
    /// What its volumes start with, if the app has run on them before.
    pub(super) snapshot: Option<Arc<Snapshot>>,
}

impl Generation {
    /// Plans the containers and makes none.
    pub(super) fn new(
        number: u32,
        prepared: &Arc<Prepared>,
        copy: &Scope,
        responder: Arc<Responder>,
        snapshot: Option<Arc<Snapshot>>,
    ) -> Self {
        let (scope, logs) = (copy.inner(GENERATION_LABEL, number), Arc::new(Logs::default()));
        let (channels, mut instances) = (Arc::<SideChannels>::default(), Vec::new());
        for service in prepared.run.project.model.in_start_order() {
            let check = Check::of(service, &prepared.images[&service.name]);
            instances.extend(service.instances().into_iter().map(|name| {
                let (scope, logs, channels) = (scope.clone(), logs.clone(), channels.clone());
                Arc::new(Instance::new(name, service.clone(), check.clone(), scope, logs, channels))
            }));
        }
        let retired = prepared.run.ended.child_token();
        Self {
            number,
            prepared: prepared.clone(),
            scope,
            responder,
            instances,
            logs,
            channels,
            disturbed: OnceLock::new(),
            retired,
            snapshot,
        }
    }

    pub(super) fn instance(&self, name: &str) -> Option<&Arc<Instance>> {
        self.instances.iter().find(|instance| instance.name == name)
    }

    pub(super) fn instances_of<'a>(&'a self, service: &'a str) -> impl Iterator<Item = &'a Arc<Instance>> {
        self.instances.iter().filter(move |instance| instance.spec.name == service)
    }

    /// The instance to run a command in or read a file from: one that is up, if there is one.
    pub(super) fn any_of(&self, name: &str) -> Result<&Arc<Instance>, RuntimeError> {
        let named = || {
            let instances = self.instances.iter();
            instances
                .filter(|one| one.name == name || one.spec.name == name || one.spec.aliases.contains(name))
        };
        let up = named().find(|instance| instance.state().is_running() && instance.state().frozen == 0);
        up.or_else(|| named().next())
            .ok_or_else(|| RuntimeError::Invalid(format!("the Compose project has no service {name}")))
    }

    /// Whether it is a job that has done its work. A service that exits with 0 only once a fault was
    /// injected is no job: it has given up.
    pub(super) fn is_finished(&self, instance: &Instance) -> bool {
        let Some(at) = instance.state().completed_at() else { return false };
        self.disturbed.get().is_none_or(|disturbed| at < *disturbed)
            || self.prepared.run.habits.is_job(&instance.spec.name)
    }

    /// Starts a container of the agent's among the processes of an instance.
    pub(super) async fn start_helper(
        &self,
        instance: &Instance,
        launch: Launch,
        joins_network: bool,
    ) -> Result<Helper, Error> {
        let (image, container) = (&self.prepared.agent_image, instance.state().id);
        Helper::start(&self.scope, image, (&instance.name, &container), launch, joins_network).await
    }

    /// Creates every container. The first generation also has the engine fill volumes from the images.
    pub(super) async fn create(&self, volumes: &Volumes, holders: &Holders) -> Result<(), RuntimeError> {
        let populate = self.number == 1 && self.snapshot.is_none();
        // Two containers that fill one volume at the same time corrupt it, and the order decides whose
        // files it gets. A container that joins another's namespace needs that one's id.
        let (in_turn, at_once): (Vec<_>, Vec<_>) = self.instances.iter().partition(|instance| {
            self.instances.iter().filter(|other| other.name != instance.name).any(|other| {
                let joins = |one: &Instance, host: &Instance| {
                    [&one.spec.pid_of, &one.spec.ipc_of].iter().any(|of| of.as_ref() == Some(&host.spec.name))
                };
                joins(instance, other)
                    || joins(other, instance)
                    || (populate && self.prepared.layout.share_a_volume(&instance.name, &other.name))
            })
        });
        let in_turn = async {
            for instance in in_turn {
                self.create_one(instance, volumes, holders, populate).await?;
            }
            Ok(())
        };
        let at_once =
            at_once.into_iter().map(|instance| self.create_one(instance, volumes, holders, populate));
        tokio::try_join!(in_turn, try_join_all(at_once)).map(drop)
    }

    pub(super) async fn create_one(
        &self,
        instance: &Instance,
        volumes: &Volumes,
        holders: &Holders,
        populate: bool,
    ) -> Result<(), RuntimeError> {
        let trust = match self.responder.authority()? {
            Some(authority) => {
                let planned = Trust::plan(&self.prepared, &self.scope, instance, authority).await;
                Some(planned.map_err(|error| {
                    failed(format!("read the certificates in the image of {}", instance.name), &error)
                })?)
            }
            None => None,
        };
        let mut body = self.body(instance, holders, trust.as_ref())?;
        let mounts = self.prepared.layout.mounts[&instance.name].iter().map(|m| volumes.mount(m, populate));
        body.host_config.get_or_insert_default().mounts =
            Some(mounts.chain(trust.as_ref().map(|_| Trust::mount())).collect());
        let created = async {
            if populate && self.prepared.run.engine.is_podman {
                self.fill_volumes(instance, &body).await?;
            }
            let id = self
                .scope
                .create_container_for(instance.spec.platform.as_deref(), &instance.name, body)
                .await?;
            if let Some(trust) = &trust {
                trust.install(&self.scope, &id).await?;
            }
            if !instance.spec.files.is_empty() {
                let files = bollard::body_full(archive(&instance.spec.files)?.into());
                self.scope.docker.upload_to_container(&id, volumes::into("/"), files).await?;
            }
            Ok(id)
        };
        let explain = |error| {
            images::other_platform(&instance.spec, &error)
                .unwrap_or_else(|| instance.refused("be created", &error))
        };
        instance.adopt(created.await.map_err(explain)?);
        Ok(())
    }

    /// Podman fills a volume from the image at a container's first start, and not when it is created. It does so
    /// even if the start then fails.
    async fn fill_volumes(&self, instance: &Instance, body: &ContainerCreateBody) -> Result<(), Error> {
        let mounts = body.host_config.iter().flat_map(|host| host.mounts.iter().flatten());
        let mounts: Vec<_> = mounts
            .filter(|it| it.volume_options.as_ref().is_some_and(|it| it.no_copy == Some(false)))
            .cloned()
            .collect();
        if mounts.is_empty() {
            return Ok(());
        }
        let body = ContainerCreateBody {
            image: body.image.clone(),
            user: body.user.clone(),
            entrypoint: Some(vec!["/ordeal-runs-nothing".to_owned()]),
            host_config: Some(HostConfig {
                mounts: Some(mounts),
                network_mode: Some("none".to_owned()),
                ..Default::default()
            }),
            ..Default::default()
        };
        let id = self.scope.create_container(&format!("{}.fill", instance.name), body).await?;
        let _ = self.scope.start_container(&id).await;
        remove_container(&self.scope.docker, &id).await
    }

    fn body(
        &self,
        instance: &Instance,
        holders: &Holders,
        trust: Option<&Trust<'_>>,
    ) -> Result<ContainerCreateBody, RuntimeError> {
        let spec = &instance.spec;
        let image = &self.prepared.images[&spec.name];
        let inherited = image.environment.iter().filter_map(|variable| variable.split_once('='));
        let mut environment: BTreeMap<_, _> = inherited.map(|(n, v)| (n.to_owned(), v.to_owned())).collect();
        environment.retain(|name, _| !spec.unset.contains(name));
        environment.extend(spec.environment.clone());
        if self.prepared.run.project.options.opentelemetry {
            telemetry::redirect(&spec.name, &mut environment, GATEWAY_HOST, telemetry::USUAL_PORTS);
        }
        trust.inspect(|trust| trust.add_variables(&mut environment));
        let mut body = spec.container.clone();
        body.image = Some(image.id.clone());
        // A container inherits its image's labels, which can only be emptied. Traefik routes to one without any.
        let emptied = image.labels.iter().map(|label| (label.clone(), String::new()));
        body.labels = Some(emptied.chain([("traefik.enable".to_owned(), "false".to_owned())]).collect());
        let unset = spec.unset.iter().filter(|name| !environment.contains_key(*name)).cloned();
        body.env =
            Some(environment.iter().map(|(name, value)| format!("{name}={value}")).chain(unset).collect());
        body.healthcheck = Some(HealthConfig { test: Some(vec!["NONE".to_owned()]), ..Default::default() });

        let namespace_of = |service: &Option<String>| {
            Some(format!("container:{}", self.instances_of(service.as_ref()?).next()?.state().id))
        };
        let host = body.host_config.get_or_insert_default();
        host.network_mode = Some(match holders::of(holders, spec, &instance.name) {
            Some(holder) => format!("container:{}", holder.id),
            None if spec.attachment == Attachment::Isolated => "none".to_owned(),
            None => {
                return Err(RuntimeError::failed(format!("create {}", instance.name), "its holder is gone"));
            }
        });
        host.pid_mode = namespace_of(&spec.pid_of);
        host.ipc_mode = namespace_of(&spec.ipc_of).or(host.ipc_mode.take());
        Ok(body)
    }

    /// Ends every fault's task and kills every container. They are left for [`Scope::remove`].
    pub(super) async fn retire(&self) -> Result<(), RuntimeError> {
        self.retired.cancel();
        self.scope.close().await;
        try_join_all(self.instances.iter().map(|instance| instance.retire())).await.map(drop)
    }
}

fn archive(files: &[InlineFile]) -> std::io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for file in files {
        let mut header = crate::agent_image::header(file.content.len(), file.mode);
        header.set_uid(file.owner.0);
        header.set_gid(file.owner.1);
        archive.append_data(&mut header, file.target.trim_start_matches('/'), file.content.as_bytes())?;
    }
    archive.into_inner()
}
