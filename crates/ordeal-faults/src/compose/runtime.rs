//! One run: the images, and the copies started from them.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Project, engine};
use crate::{App, Runtime, RuntimeError, Service};

/// Starts private copies of a Compose project on a Docker engine.
#[derive(Debug)]
pub struct ComposeRuntime {
    project: Project,
}

impl ComposeRuntime {
    /// Connects to the engine. Nothing is built or made before the first [`start`](Runtime::start).
    pub async fn connect(project: Project) -> Result<Self, RuntimeError> {
        engine::connect().await?;
        Ok(Self { project })
    }
}

#[async_trait]
impl Runtime for ComposeRuntime {
    fn services(&self) -> Vec<Service> {
        self.project.services()
    }

    fn notes(&self) -> Vec<String> {
        self.project.notes()
    }

    async fn start(&self) -> Result<Arc<dyn App>, RuntimeError> {
        Err(RuntimeError::Unavailable("this build cannot start a Compose project".to_owned()))
    }

    async fn shutdown(&self) -> Result<(), RuntimeError> {
        Ok(())
    }
}
