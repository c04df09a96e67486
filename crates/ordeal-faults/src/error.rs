//! Ordeal's own trouble, which is never a finding and never a pass.

/// The runtime could not do what was asked.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RuntimeError {
    /// The user's description of the application is wrong. The message names the fix.
    #[error("{0}")]
    Invalid(String),
    /// The engine, or a tool that it needs, is missing or stopped answering.
    #[error("{0}")]
    Unavailable(String),
    /// A service could not be built or started, or never became ready.
    #[error("service {service} {problem}{}", last_lines(.logs))]
    Service {
        /// The service.
        service: String,
        /// A clause that follows its name: "exited with code 1".
        problem: String,
        /// The last lines that it, or its build, printed.
        logs: Vec<String>,
    },
    /// A copy did not start, and had calls blocked on the way, which may be why.
    #[error("{error}")]
    Sealed {
        /// How the start failed.
        error: Box<RuntimeError>,
        /// What was blocked.
        blocked: Vec<crate::BlockedCalls>,
    },
    /// Anything else that went wrong.
    #[error("could not {action}: {cause}")]
    Failed {
        /// What was being done: "pause worker".
        action: String,
        /// Why it failed.
        cause: String,
    },
}

impl RuntimeError {
    /// An action that failed for a cause.
    pub fn failed(action: impl Into<String>, cause: impl std::fmt::Display) -> Self {
        Self::Failed { action: action.into(), cause: cause.to_string() }
    }
}

fn last_lines(logs: &[String]) -> String {
    if logs.is_empty() {
        return "\nIt printed nothing.".to_owned();
    }
    // The mark shows whose words these are, to a reader and to a CI runner.
    let quoted: String =
        logs.iter().flat_map(|it| it.split('\n')).map(|line| format!("\n  | {line}")).collect();
    format!("\nIts last log lines:{quoted}")
}

/// A service could not be reached. That is either the application's doing or not, so there will be no third kind.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    /// The application's doing: refused, unresolved, not running. Nothing reached the service.
    #[error("{0}")]
    Unreachable(String),
    /// Ordeal's own trouble.
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
}
