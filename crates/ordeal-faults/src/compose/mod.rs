//! Runs private copies of a Docker Compose project.
//!
//! Compose resolves the project and builds its images; the Engine API does the rest. `docs/compose.md`
//! says how a copy differs from `docker compose up`.
//!
//! ```no_run
//! use ordeal_faults::Runtime;
//! use ordeal_faults::compose::{ComposeOptions, ComposeRuntime, Project};
//!
//! # async fn example() -> Result<(), ordeal_faults::RuntimeError> {
//! let project = Project::resolve(ComposeOptions::new(".")).await?;
//! let runtime = ComposeRuntime::connect(project).await?;
//! let started = runtime.start().await;
//! // Whatever happened, this removes all that was made.
//! runtime.shutdown().await?;
//! # started.map(drop)
//! # }
//! ```

mod agent;
mod agent_image;
mod clean;
mod engine;
mod exec;
mod faults;
mod files;
mod generation;
mod health;
mod holders;
mod images;
mod instance;
mod keeper;
mod layout;
mod legacy;
mod logs;
mod model;
mod project;
mod runtime;
mod scope;
mod stack;
mod startup;
mod telemetry;
mod tool;
mod volumes;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use clean::clean;
pub use project::{ComposeOptions, Project};
pub use runtime::ComposeRuntime;

use crate::RuntimeError;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs work that must not stop half way, even if the caller's future is dropped.
async fn to_the_end<T, E>(work: impl Future<Output = Result<T, E>> + Send + 'static) -> Result<T, E>
where
    T: Send + 'static,
    E: From<RuntimeError> + Send + 'static,
{
    tokio::spawn(work).await.unwrap_or_else(|cause| Err(RuntimeError::failed("finish a task", cause).into()))
}
