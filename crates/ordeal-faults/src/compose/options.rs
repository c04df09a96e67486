//! Which Compose project to run, and how.

use std::path::PathBuf;
use std::time::Duration;

use ordeal_core::config::OutsideConfig;

/// Which Compose project to run, and how.
#[derive(Clone, Debug, PartialEq)]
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
    /// What a copy may reach beyond its own services.
    pub outside: OutsideConfig,
    pub(super) links: crate::links::Settings,
    /// The patterns of `exclude` under `[faults]`.
    pub(super) excluded: Vec<String>,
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
            outside: OutsideConfig::default(),
            links: Default::default(),
            excluded: Vec::new(),
        }
    }
}
