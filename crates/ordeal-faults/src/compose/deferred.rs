//! A Compose runtime that needs no engine until it starts something.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use ordeal_core::Config;
use tokio::sync::OnceCell;

use super::{ComposeOptions, ComposeRuntime, Project};
use crate::{App, Runtime, RuntimeError, Service};

pub(crate) struct Deferred {
    project: Project,
    connected: OnceCell<ComposeRuntime>,
}

impl Deferred {
    pub(crate) async fn resolve(config: &Config, directory: &Path) -> Result<Self, RuntimeError> {
        let mut options = ComposeOptions::new(directory);
        options.files = config.app().compose.iter().map(|file| PathBuf::from(&file.value)).collect();
        options.profiles = config.app().profiles.clone();
        options.outside = config.outside().clone();
        options.links = crate::links::Settings::read(config, directory)?;
        options.excluded = config.faults().exclude.iter().map(|it| it.value.clone()).collect();
        options.start_within = config.app().start_within;
        options.opentelemetry = config.app().opentelemetry;
        Ok(Self { project: Project::resolve(options).await?, connected: OnceCell::new() })
    }
}

#[async_trait]
impl Runtime for Deferred {
    fn services(&self) -> Vec<Service> {
        self.project.services()
    }

    fn notes(&self) -> Vec<String> {
        self.connected.get().map_or_else(|| self.project.notes(), Runtime::notes)
    }

    fn secrets(&self) -> Vec<String> {
        self.connected.get().map_or_else(|| self.project.secrets(), Runtime::secrets)
    }

    fn variable(&self, service: &str, name: &str) -> Option<String> {
        self.project.variable(service, name)
    }

    fn room_for_copies(&self) -> usize {
        self.connected.get().map_or(1, Runtime::room_for_copies)
    }

    fn stalled(&self) -> Option<std::time::Duration> {
        self.connected.get()?.stalled()
    }

    fn free_memory(&self) -> Option<u64> {
        self.connected.get()?.free_memory()
    }

    fn fingerprint(&self) -> Option<String> {
        self.connected.get()?.fingerprint()
    }

    fn adjustments(&self) -> Vec<String> {
        self.connected.get().map(Runtime::adjustments).unwrap_or_default()
    }

    fn forget_snapshot(&self) {
        self.connected.get().into_iter().for_each(Runtime::forget_snapshot);
    }

    async fn prepare(&self) -> Result<(), RuntimeError> {
        self.connected
            .get_or_try_init(|| ComposeRuntime::connect(self.project.clone()))
            .await?
            .prepare()
            .await
    }

    async fn start(&self) -> Result<Arc<dyn App>, RuntimeError> {
        self.connected.get_or_try_init(|| ComposeRuntime::connect(self.project.clone())).await?.start().await
    }

    async fn shutdown(&self) -> Result<(), RuntimeError> {
        match self.connected.get() {
            Some(runtime) => runtime.shutdown().await,
            None => Ok(()),
        }
    }
}
