//! Runs, explores, replays, shrinks and verifies Ordeal's plans.
//!
//! A [`Project`] turns an `ordeal.toml` into an engine; `examples/` shows that, and `docs/embedding.md`
//! explains it. A [`Workload`] is a configuration that has been checked against an application's services. An
//! [`Engine`] runs it on any [`Runtime`](ordeal_faults::Runtime). [`Stored`] judges a trace again
//! without the application, and [`fake`] is a runtime in memory.
//!
//! `docs/embedding.md` says which names later releases keep.
//!
//! ```
//! use std::sync::Arc;
//!
//! use ordeal_core::{Config, Verdict};
//! use ordeal_engine::fake::{FakeRuntime, Response};
//! use ordeal_engine::{Engine, Exploration, Workload};
//! use ordeal_faults::Runtime;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), ordeal_core::config::ConfigError> {
//! let config = Config::parse("ordeal.toml", r#"
//!     [[operation]]
//!     name = "read_state"
//!     request = "GET http://api/state"
//! "#)?;
//! let runtime = FakeRuntime::new().service("api", |_, _| async { Response::new(200, "fine") });
//! let workload = Workload::new(config, runtime.services(), |name| std::env::var(name).ok())?;
//! let result = Engine::new(workload, Arc::new(runtime)).explore(&Exploration::default()).await?;
//! assert_eq!(result.verdict, Verdict::Pass);
//! # Ok(())
//! # }
//! ```

mod blocked;
mod commands;
mod driver;
mod engine;
mod error;
mod execute;
pub mod fake;
mod pool;
mod progress;
mod project;
mod search;
mod secrets;
mod stored;
pub mod traffic;
mod workload;

/// Goes on each `impl` of a [`Collector`](collect::Collector).
pub use async_trait::async_trait;
pub use commands::explore::Exploration;
pub use commands::inspect::fetch;
pub use commands::observe::Observation;
pub use commands::verify::before::Before;
pub use engine::Engine;
pub use execute::{Inspection, Performed};
pub use ordeal_trace::{Regression, StoreError, Trace};
pub use progress::Progress;
pub use project::{Project, ProjectError, SECRETS_FILE};
pub use stored::Stored;
pub use workload::Workload;

/// Tables from a store of your own. See [`Project::with_collector`].
pub mod collect {
    pub use ordeal_core::template::Template;
    pub use ordeal_core::{CommandOutput, Table, Unreadable, Value};
    pub use ordeal_oracle::collect::{Access, AccessError, Collector, Response, Stream};
}

/// The guide's code has to compile. It lies outside this package, so only the workspace's tests see it.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/embedding.md")]
struct Guide;

/// A time as a plan stores it.
fn milliseconds(time: std::time::Duration) -> u32 {
    time.as_millis().try_into().unwrap_or(u32::MAX)
}
