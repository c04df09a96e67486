//! What can go wrong in the agent or in talking to it.

use serde::{Deserialize, Serialize};

/// A request to the agent failed, or the agent could not run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The host is there, and nothing listens on the port.
    #[error("{0} refused the connection")]
    Refused(String),
    /// The name has no address.
    #[error("the name {0} does not resolve")]
    Unresolved(String),
    /// The address has no route, or does not answer.
    #[error("{target} is unreachable: {cause}")]
    Unreachable {
        /// The host and port.
        target: String,
        /// What the system said.
        cause: String,
    },
    /// The token is wrong.
    #[error("the agent rejected the token; it belongs to another run")]
    Denied,
    /// The request or the command line is wrong. The message names the fix.
    #[error("{0}")]
    Invalid(String),
    /// The kernel lacks what the seal needs, or forbids it.
    #[error("{0}")]
    CannotSeal(String),
    /// The agent's own trouble.
    #[error("could not {action}: {cause}")]
    Failed {
        /// What was being done.
        action: String,
        /// Why it failed.
        cause: String,
    },
}

impl Error {
    /// Whether a connection failed by the application's doing, so that nothing reached the service.
    pub fn is_unreachable(&self) -> bool {
        matches!(self, Self::Refused(_) | Self::Unresolved(_) | Self::Unreachable { .. })
    }

    pub(crate) fn failed(action: impl Into<String>, cause: impl std::fmt::Display) -> Self {
        Self::Failed { action: action.into(), cause: cause.to_string() }
    }
}
