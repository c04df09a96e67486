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
mod archive;
mod check;
mod clean;
mod deferred;
mod doctor;
mod engine;
mod exec;
mod faults;
mod files;
mod gateway;
mod generation;
mod health;
mod helper;
mod holders;
mod images;
mod instance;
mod keeper;
mod layout;
mod legacy;
mod model;
mod options;
mod power;
mod prepared;
mod priming;
mod project;
mod run;
mod runtime;
mod scope;
mod shared;
mod shares;
mod side_channels;
mod snapshot;
mod stack;
mod startup;
mod stores;
mod tool;
mod trust;
mod volumes;
mod witness;

use crate::to_the_end;
pub use clean::clean;
pub(crate) use deferred::Deferred;
pub(crate) use doctor::diagnose;
pub use options::ComposeOptions;
pub use project::{Project, ServiceDetails};
pub use runtime::ComposeRuntime;
