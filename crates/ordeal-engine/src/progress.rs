//! What a run is doing, for whoever waits for it.

use std::fmt;
use std::time::Duration;

/// A step of a run. It displays as one line, but for [`Progress::Failed`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// A stage begins.
    Stage(String),
    /// A trial begins.
    #[non_exhaustive]
    Trial {
        /// Its position in the run, from 1.
        number: usize,
        /// How many trials the first tier has.
        planned: usize,
        /// Its operation and fault.
        description: String,
        /// How many findings are confirmed so far.
        findings: usize,
        /// About how long the rest will take, once that can be guessed.
        time_left: Option<Duration>,
    },
    /// A finding was confirmed. Holds its headline.
    Found(String),
    /// A step failed although no fault had been injected. Holds its request and its answer, on several lines.
    Failed(String),
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stage(stage) | Self::Failed(stage) => f.write_str(stage),
            Self::Trial { number, planned, description, .. } if number <= planned => {
                write!(f, "[{number}/{planned}] {description}")
            }
            Self::Trial { number, description, .. } => write!(f, "[{number}] {description}"),
            Self::Found(headline) => write!(f, "found: {headline}"),
        }
    }
}
