//! Why the engine could not go on.

use ordeal_core::config::ConfigError;
use ordeal_faults::RuntimeError;
use ordeal_trace::StoreError;

/// Trouble that ends a run. It is never a finding and never a pass.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Trouble {
    /// The one kind that callers get as an error. The others become an inconclusive result.
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The workload cannot be performed on this app.
    #[error("{0}")]
    Workload(String),
}

pub(crate) type Fallible<T = ()> = Result<T, Trouble>;
