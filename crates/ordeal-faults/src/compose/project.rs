//! The user's Compose project, resolved and not yet running.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::model::Model;
use super::tool::Compose;
use crate::{RuntimeError, Service};

/// Which Compose project to run, and how.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ComposeOptions {
    /// Where Compose is run. Relative `files` start here.
    pub directory: PathBuf,
    /// The Compose files, in order. With none, Compose looks for its own.
    pub files: Vec<PathBuf>,
    /// The profiles to enable.
    pub profiles: Vec<String>,
    /// How long services have to become ready after a start or reset. Builds and pulls do not count.
    pub start_within: Duration,
    /// Whether the services' `OTEL_*` variables point at Ordeal.
    pub opentelemetry: bool,
}

impl ComposeOptions {
    /// The project that Compose finds in `directory`, with two minutes to start.
    pub fn new(directory: impl Into<PathBuf>) -> Self {
        Self {
            directory: directory.into(),
            files: Vec::new(),
            profiles: Vec::new(),
            start_within: Duration::from_secs(120),
            opentelemetry: false,
        }
    }
}

/// A Compose project as Compose itself understands it.
#[derive(Clone)]
pub struct Project {
    pub(super) options: ComposeOptions,
    pub(super) compose: Compose,
    pub(super) model: Model,
}

impl Project {
    /// Has Compose resolve the project. It starts nothing and needs no engine.
    ///
    /// A wrong Compose file is [`RuntimeError::Invalid`]; a missing Compose is [`RuntimeError::Unavailable`].
    pub async fn resolve(mut options: ComposeOptions) -> Result<Self, RuntimeError> {
        options.directory = options.directory.canonicalize().map_err(|cause| {
            RuntimeError::Invalid(format!(
                "cannot open the directory {}: {cause}",
                options.directory.display()
            ))
        })?;
        let compose = Compose::find().await?;
        let model = Model::read(compose.resolve(&options).await?)?;
        Ok(Self { options, compose, model })
    }

    /// The services of the enabled profiles, by name.
    pub fn services(&self) -> Vec<Service> {
        let services = self.model.services.iter();
        services
            .map(|spec| Service {
                name: spec.name.clone(),
                aliases: spec.aliases.iter().cloned().collect(),
                instances: spec.instances(),
            })
            .collect()
    }

    /// How a copy will differ from what the Compose file describes, in sentences.
    pub fn notes(&self) -> Vec<String> {
        self.model.notes.clone()
    }

    /// What to redact, longest first: the values of credential-like variables and options, passwords
    /// in URLs and connection strings, and Compose secrets.
    pub fn secrets(&self) -> Vec<String> {
        self.model.secrets.clone()
    }
}

/// Leaves out the model, which holds secrets.
impl fmt::Debug for Project {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Project").field("options", &self.options).finish_non_exhaustive()
    }
}
