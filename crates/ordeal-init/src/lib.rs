//! Drafts an `ordeal.toml` from a Compose project, and if they are at hand from an OpenAPI document, the
//! running app, or the requests of its tests.
//!
//! This crate is a part of Ordeal itself. Nothing in it is kept from one release to the next.

mod invariants;
mod learn;
mod names;
mod openapi;
mod probe;
mod services;
mod text;

use std::time::Duration;

use ordeal_faults::compose::ServiceDetails;

use self::openapi::Api;
use self::services::{Store, Web};
pub use learn::{LearnError, Learner};

/// What is known of an app so far. It displays as the text of its configuration.
#[derive(Clone)]
pub struct Draft {
    files: Vec<String>,
    services: Vec<ServiceDetails>,
    /// The sections of another configuration that say how the app is run.
    inherited: toml::Table,
    /// How long a service may take to open its port.
    wait: Duration,
    /// How long the probe had to wait.
    start_time: Duration,
    /// The one that clients are most likely to call comes first.
    webs: Vec<Web>,
    stores: Vec<Store>,
    /// Tools for developers, which no fault should touch.
    spare: Vec<String>,
    tables: Vec<probe::Found>,
    api: Option<Api>,
    was_probed: bool,
    /// What could not be found out.
    doubts: Vec<String>,
}

/// An OpenAPI document that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct OpenApiError(String);

impl Draft {
    /// What the services' descriptions tell. `files` are the Compose files, if they have to be named, and
    /// `wait` is how long a probe waits for the first port.
    pub fn new(files: Vec<String>, services: &[ServiceDetails], wait: Duration) -> Self {
        Self {
            files,
            services: services.to_vec(),
            inherited: toml::Table::new(),
            wait,
            start_time: Duration::ZERO,
            webs: services::webs(services),
            stores: services.iter().filter_map(|service| services::store(service, services)).collect(),
            spare: services
                .iter()
                .filter(|service| services::is_tool(service))
                .map(|it| it.name.clone())
                .collect(),
            tables: Vec::new(),
            api: None,
            was_probed: false,
            doubts: Vec::new(),
        }
    }

    /// Runs the app as a valid configuration says.
    pub fn inherit(&mut self, config: &str) {
        self.inherited = config.parse().unwrap_or_default();
        self.inherited.retain(|key, _| ["app", "outside", "stub"].contains(&key));
    }

    /// Drafts the operations from an OpenAPI 3.0 or 3.1 document in JSON or YAML. `origin` is the URL that
    /// it came from or that it is served at, if one is known.
    pub fn add_openapi(&mut self, document: &str, origin: Option<&str>) -> Result<(), OpenApiError> {
        self.api = Some(Api::read(document, origin, &self.webs)?);
        Ok(())
    }

    /// What the user should know of the draft, in sentences.
    pub fn doubts(&self) -> &[String] {
        &self.doubts
    }
}

/// Leaves out the services' variables, which hold secrets.
impl std::fmt::Debug for Draft {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Draft").field("files", &self.files).finish_non_exhaustive()
    }
}
