//! Why the engine could not go on.

use ordeal_core::config::ConfigError;
use ordeal_faults::RuntimeError;

/// Trouble that ends a run. It is never a finding and never a pass.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Trouble {
    /// The one kind that callers get as an error. The others become an inconclusive result.
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
    /// The workload cannot be performed on this app.
    #[error("{0}")]
    Workload(String),
    /// A promise broke, and a control has shown that Ordeal's own requests broke it.
    #[error("{0}")]
    OwnDoing(String),
    #[error("interrupted before its end")]
    Interrupted,
}

pub(crate) type Fallible<T = ()> = Result<T, Trouble>;
