//! Where an app runs.

use std::fmt;
use std::str::FromStr;

use crate::ParseError;

/// A way to run the app.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Runner {
    /// A private copy of a Compose project.
    Compose,
    /// Plain processes on this machine.
    Process,
    /// A namespace of a cluster.
    Kubernetes,
}

impl FromStr for Runner {
    type Err = ParseError;

    fn from_str(name: &str) -> Result<Self, ParseError> {
        match name.to_ascii_lowercase().as_str() {
            "compose" => Ok(Self::Compose),
            "process" | "processes" => Ok(Self::Process),
            "kubernetes" => Ok(Self::Kubernetes),
            _ => Err(ParseError(format!("there is no runner `{name}`; use compose, process or kubernetes"))),
        }
    }
}

impl fmt::Display for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Compose => "compose",
            Self::Process => "process",
            Self::Kubernetes => "kubernetes",
        })
    }
}
