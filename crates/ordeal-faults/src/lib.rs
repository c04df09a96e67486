//! Runtimes and fault adapters for Ordeal.
//!
//! A [`Runtime`] starts private copies of an application. Each copy is an [`App`], which can be
//! reached, watched and damaged. An injected fault is an [`ActiveFault`] until it is healed.
//!
//! A [`FaultAdapter`] adds faults to any runtime, and [`conformance`] checks adapters and runtimes against what
//! the engine relies on. The built-in runtimes come from `ordeal_engine::Project`.
//!
//! `docs/embedding.md` says which names later releases keep.

// Each runtime uses its own share of the common parts.
#![cfg_attr(
    not(all(feature = "compose", feature = "kubernetes", feature = "process")),
    allow(dead_code, unused)
)]

mod adapter;
#[cfg(feature = "agent")]
mod agent;
#[cfg(feature = "agent-image")]
mod agent_image;
mod app;
#[cfg(unix)]
mod command;
#[cfg(feature = "compose")]
pub mod compose;
pub mod conformance;
mod damage;
mod described;
mod diagnosis;
pub mod doctor;
mod environment;
mod error;
#[cfg(unix)]
mod group;
#[cfg(feature = "kubernetes")]
pub mod kubernetes;
#[cfg(feature = "agent")]
mod links;
mod logs;
mod loopback;
mod output;
#[cfg(unix)]
mod outsider;
mod pause_guard;
mod pressure;
mod privilege;
#[cfg(all(feature = "process", unix))]
mod process;
mod secrets;
#[cfg(feature = "agent")]
mod side_channels;
mod telemetry;

pub use adapter::{FaultAdapter, with_adapter};
pub use ordeal_core::CommandOutput;

#[cfg(feature = "agent-image")]
pub use agent_image::agent_image_archive;
pub use app::{
    ActiveFault, App, BlockedCalls, Injection, Observations, OpenCall, Preparation, Runtime, Segment,
    Service, SideChannel, Stream, Unready,
};
pub use described::{clean, runtime_for};
pub use error::{ConnectError, RuntimeError};
#[cfg(unix)]
pub use outsider::Outsider;
pub use pause_guard::PauseGuard;

/// Goes on each `impl` of the traits here.
pub use async_trait::async_trait;

/// Runs work that must not stop half way, even if the caller's future is dropped.
async fn to_the_end<T, E>(work: impl Future<Output = Result<T, E>> + Send + 'static) -> Result<T, E>
where
    T: Send + 'static,
    E: From<RuntimeError> + Send + 'static,
{
    tokio::spawn(work).await.unwrap_or_else(|cause| Err(RuntimeError::failed("finish a task", cause).into()))
}

fn random_hex(digits: usize) -> Result<String, RuntimeError> {
    let mut bytes = vec![0; digits / 2];
    getrandom::fill(&mut bytes).map_err(|cause| RuntimeError::failed("draw random numbers", cause))?;
    Ok(hex::encode(bytes))
}
