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
#![allow(dead_code, unused_imports)]

mod clean;
mod engine;
mod legacy;
mod model;
mod project;
mod runtime;
mod scope;
mod tool;

pub use clean::clean;
pub use project::{ComposeOptions, Project};
pub use runtime::ComposeRuntime;
