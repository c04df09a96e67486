//! Runtimes and fault adapters for Ordeal.
//!
//! A [`Runtime`] starts private copies of an application. Each copy is an [`App`], which can be
//! reached, watched and damaged. An injected fault is an [`ActiveFault`] until it is healed.

mod app;
#[cfg(feature = "compose")]
pub mod compose;
mod error;

pub use app::{ActiveFault, App, CommandOutput, Injection, Observations, Runtime, Service, Stream, Unready};
pub use error::{ConnectError, RuntimeError};
