//! The user's Compose project, resolved and not yet running.

use std::collections::BTreeMap;
use std::fmt;

use ordeal_core::config::OutsideConfig;
use ordeal_core::limit::{MIB, read_file};

use super::model::{Consent, Model, ServiceSpec, Source};
use super::options::ComposeOptions;
use super::tool::{Compose, Resolved};
use crate::{RuntimeError, Service};

/// What the Compose files say of one service.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct ServiceDetails {
    /// Its name.
    pub name: String,
    /// Its image, unless it is only built.
    pub image: Option<String>,
    /// Its command, if the file sets one.
    pub command: Vec<String>,
    /// Its variables, without those of its image.
    pub environment: BTreeMap<String, String>,
    /// The TCP ports that it publishes or exposes.
    pub ports: Vec<u16>,
    /// Its own port behind each port of the host.
    pub published: BTreeMap<u16, u16>,
    /// The `test` of its health check.
    pub health_check: Vec<String>,
    /// Where it has writable mounts.
    pub writable: Vec<String>,
}

/// A Compose project as Compose itself understands it.
#[derive(Clone)]
pub struct Project {
    pub(super) options: ComposeOptions,
    pub(super) compose: Compose,
    pub(super) model: Model,
    resolved: Resolved,
}

impl Project {
    /// Has Compose resolve the project. It starts nothing and needs no engine.
    ///
    /// A wrong Compose file is [`RuntimeError::Invalid`], as is one that would get round the seal without
    /// consent. A missing Compose is [`RuntimeError::Unavailable`].
    pub async fn resolve(options: ComposeOptions) -> Result<Self, RuntimeError> {
        Self::read(options).await?.unless_refused()
    }

    /// What the Compose files say of each service, secrets included, and why [`Self::resolve`] would refuse them.
    pub async fn describe(
        options: ComposeOptions,
    ) -> Result<(Vec<ServiceDetails>, Option<String>), RuntimeError> {
        Self::read(options).await.map(|project| (project.details(), project.model.refusal))
    }

    async fn read(mut options: ComposeOptions) -> Result<Self, RuntimeError> {
        options.directory = options.directory.canonicalize().map_err(|cause| {
            RuntimeError::Invalid(format!(
                "cannot open the directory {}: {cause}",
                options.directory.display()
            ))
        })?;
        let compose = Compose::find().await?;
        let resolved = compose.resolve(&options).await?;
        let model = Model::read(resolved.clone(), &Consent::new(&options.outside, &options.directory))?;
        Ok(Self { options, compose, model, resolved })
    }

    /// The same for an engine that does not see this machine's files, so that read-only mounts are copied too.
    pub(super) fn without_shared_files(self) -> Result<Self, RuntimeError> {
        let mut consent = Consent::new(&self.options.outside, &self.options.directory);
        consent.is_remote = true;
        Self { model: Model::read(self.resolved.clone(), &consent)?, ..self }.unless_refused()
    }

    fn unless_refused(self) -> Result<Self, RuntimeError> {
        self.model.refusal.clone().map_or(Ok(self), |refusal| Err(RuntimeError::Invalid(refusal)))
    }

    /// The services of the enabled profiles, by name.
    pub fn services(&self) -> Vec<Service> {
        let services = self.model.services.iter();
        services
            .map(|spec| Service {
                name: spec.name.clone(),
                aliases: spec.aliases.iter().cloned().collect(),
                instances: spec.instances(),
                published: spec.published.clone(),
                volumes: spec
                    .mounts
                    .iter()
                    .filter_map(|mount| match &mount.source {
                        Source::Named { name, .. } => Some(name.clone()),
                        _ => None,
                    })
                    .collect(),
            })
            .collect()
    }

    /// How a copy will differ from what the Compose file describes, in sentences.
    pub fn notes(&self) -> Vec<String> {
        let OutsideConfig { mounts, privileged, .. } = &self.options.outside;
        let real = mounts.iter().map(|path| {
            format!("{path} is the real one: no fault applies to it, and no reset undoes its use.")
        });
        let privileged = privileged
            .iter()
            .map(|service| format!("Service {service} keeps its privileges on the engine's machine."));
        self.model.notes.iter().cloned().chain(real).chain(privileged).collect()
    }

    /// What to redact, longest first: the values of credential-like variables and options, passwords
    /// in URLs and connection strings, and Compose secrets.
    pub fn secrets(&self) -> Vec<String> {
        self.model.secrets.clone()
    }

    /// What a service is given for a variable, directly or in the file that `NAME_FILE` names.
    pub(crate) fn variable(&self, service: &str, name: &str) -> Option<String> {
        let spec = self.model.service(service)?;
        let from_file = || {
            let path = spec.environment.get(&format!("{name}_FILE"))?;
            let inline = spec.files.iter().find(|file| file.target == *path).map(|file| file.content.clone());
            let mounted = || match &spec.mounts.iter().find(|mount| mount.target == *path)?.source {
                Source::Host { path, .. } => String::from_utf8(read_file(path, MIB).ok()?).ok(),
                _ => None,
            };
            Some(inline.or_else(mounted)?.trim_end_matches(['\r', '\n']).to_owned())
        };
        spec.environment.get(name).cloned().or_else(from_file)
    }

    fn details(&self) -> Vec<ServiceDetails> {
        let details = |spec: &ServiceSpec| ServiceDetails {
            name: spec.name.clone(),
            image: spec.image.clone(),
            command: spec.container.cmd.clone().unwrap_or_default(),
            environment: spec.environment.clone(),
            ports: spec.ports.iter().copied().collect(),
            published: spec.published.clone(),
            health_check: spec.health.test.clone().unwrap_or_default(),
            writable: spec.mounts.iter().filter(|it| !it.read_only).map(|it| it.target.clone()).collect(),
        };
        self.model.services.iter().map(details).collect()
    }
}

/// Leaves out the model, which holds secrets.
impl fmt::Debug for Project {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Project").field("options", &self.options).finish_non_exhaustive()
    }
}
