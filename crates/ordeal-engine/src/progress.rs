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
        /// How many trials have run to their end.
        done: usize,
        /// How many trials the first tier has.
        planned: usize,
        /// Its operation and fault.
        description: String,
        /// How many findings are confirmed so far.
        findings: usize,
        /// About how long the rest will take, once that can be guessed.
        time_left: Option<Duration>,
    },
    /// A promise broke, and has yet to break again on a fresh app. Holds its headline.
    Seen(String),
    /// A finding was confirmed. Holds its headline.
    Found(String),
    /// A step failed although no fault had been injected. Holds its request and its answer, on several lines.
    Failed(String),
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stage(stage) | Self::Failed(stage) => f.write_str(stage),
            Self::Trial { number, planned, description, time_left, .. } if number <= planned => {
                write!(f, "[{number}/{planned}] {description}")?;
                time_left.map_or(Ok(()), |left| write!(f, " ({} left)", roughly(left)))
            }
            Self::Trial { number, description, .. } => write!(f, "[{number}] {description}"),
            Self::Seen(headline) => write!(f, "seen, not yet confirmed: {headline}"),
            Self::Found(headline) => write!(f, "found: {headline}"),
        }
    }
}

/// A time that is only a guess: `40s`, `3m`.
pub(crate) fn roughly(time: Duration) -> String {
    match time.as_secs() + 1 {
        seconds @ ..120 => format!("{seconds}s"),
        seconds => format!("{}m", (seconds + 30) / 60),
    }
}
