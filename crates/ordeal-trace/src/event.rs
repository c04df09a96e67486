//! What a trace records.

use std::collections::BTreeMap;
use std::time::Duration;

use ordeal_core::evidence::{FaultRecord, HistoryRow, Phase, Span};
use ordeal_core::template::Bindings;
use ordeal_core::{
    Call, Failure, LogLine, Owed, Plan, PlannedFault, Signature, StepId, Timestamp, Trial, Unreadable,
};
use serde::{Deserialize, Serialize};

use crate::TableChange;

/// An event, and when Ordeal recorded it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// When.
    pub at: Timestamp,
    /// What.
    pub event: Event,
}

/// Something that Ordeal did or saw.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// The first event of every trace.
    Opened(Header),
    /// In a finding's trace: what `replay` runs, and what it looks for.
    Sought {
        /// The plan.
        plan: Plan,
        /// The failure.
        signature: Signature,
    },
    /// Something was done to the app as a whole.
    Lifecycle(Lifecycle),
    /// A trial began.
    TrialBegan {
        /// Its number within the run, from 1.
        number: u32,
        /// Why it is run.
        purpose: Purpose,
        /// Its plan.
        trial: Trial,
    },
    /// A request is about to be sent.
    Sending {
        /// Its step.
        position: Position,
        /// The method and URL, or the command line.
        line: String,
    },
    /// A request was answered, or given up.
    Exchanged(Exchange),
    /// A step was not performed.
    Skipped {
        /// The step.
        position: Position,
        /// Why.
        reason: String,
    },
    /// A step ended, after all its attempts.
    Performed(HistoryRow),
    /// A fault is about to be injected or armed.
    Injecting(PlannedFault),
    /// A fault was healed.
    Healed(FaultRecord),
    /// The recovery passes ended.
    Recovered(Recovery),
    /// The app's own activity since the last such event.
    Observed {
        /// Calls between services.
        calls: Vec<Call>,
        /// Log lines.
        logs: Vec<LogLine>,
        /// Spans.
        spans: Vec<Span>,
        /// Records that were dropped.
        dropped: Vec<Unreadable>,
    },
    /// The configured tables were read.
    Read {
        /// Each table, as a change to its previous read.
        tables: Vec<Result<TableChange, Unreadable>>,
        /// The circumstances; `None` for the read before the first pass.
        reading: Option<Reading>,
    },
    /// A trial ended.
    TrialEnded {
        /// The promises that it broke, as they were judged then.
        failures: Vec<Failure>,
        /// The promises that held, which masked values may not show again. Older traces lack it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        held: Option<Vec<String>>,
    },
    /// Ordeal could not go on.
    Trouble(String),
    /// The client got over an answer as a real one would: it waited for a rate limit, or logged in again.
    Coped {
        /// The step.
        position: Position,
        /// What it did.
        how: String,
    },
    /// How often each way between services that no fault can strike has been used since the app was fresh.
    Channels(BTreeMap<String, u64>),
    /// At the end of a run: what it owed, and what became of that.
    Owed {
        /// Each piece of work.
        work: Vec<Owed>,
        /// A partial sweep was asked for.
        sample: bool,
    },
}

/// What it takes to judge a trace without its project.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    /// The version of Ordeal that wrote it.
    pub ordeal: String,
    /// The configuration's text, with secrets masked.
    pub config: String,
    /// The variables that expected values use, with secrets masked.
    pub environment: BTreeMap<String, String>,
}

/// Something done to the app as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lifecycle {
    /// A new copy is being started. Earlier evidence no longer applies.
    Starting,
    /// The copy is being made fresh. Earlier evidence no longer applies.
    Resetting,
    /// It is ready.
    Ready,
    /// It is ready, but could not be made fresh. What is untrue at the next read is not held against it.
    Kept,
    /// It was removed.
    Stopped,
}

impl Lifecycle {
    /// Whether a fresh app begins here.
    pub fn is_fresh(self) -> bool {
        matches!(self, Self::Starting | Self::Resetting)
    }
}

/// Why a trial is run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// The first pass on a fresh app, which may still answer with errors.
    WarmUp,
    /// A pass without faults, watched closely to learn which step makes which calls.
    Record,
    /// To see whether the promises hold.
    Test,
    /// To see whether the checks notice a wrong answer. Its failures are no defects.
    Mutant,
    /// To see whether earlier faults do damage late.
    Watch,
    /// To see whether the app works when it starts from a snapshot. Its failures are no defects.
    Probe,
    /// To see what the two steps of a race do one after the other. Its failures are no defects, since no scenario
    /// has that order.
    SerialOrder,
}

impl Purpose {
    /// Whether a promise that breaks in such a trial says something of the app.
    pub fn tests_the_app(self) -> bool {
        !matches!(self, Self::Mutant | Self::Probe | Self::SerialOrder)
    }
}

/// A step of a pass.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Position {
    /// Why the pass is run.
    pub phase: Phase,
    /// Which pass of its trial; the main pass is 0.
    pub pass: u32,
    /// The client.
    pub client: u32,
    /// The step.
    pub step: StepId,
    /// The step's operation.
    pub operation: String,
}

/// One attempt at a step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exchange {
    /// The step.
    pub position: Position,
    /// The values that were bound when it was sent.
    pub values: Bindings,
    /// What was sent.
    pub request: Request,
    /// What came back.
    pub reply: Reply,
}

/// What was sent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    /// The method and URL, or the command line.
    pub line: String,
    /// The headers that the operation sets.
    pub headers: Vec<(String, String)>,
    /// The body.
    pub body: String,
}

/// What came of sending a request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// It was answered.
    Answered(Answer),
    /// It never reached the service.
    Refused(String),
    /// It may have reached the service, and no answer came.
    Lost(String),
}

impl Reply {
    /// The answer, if there was one.
    pub fn answer(&self) -> Option<&Answer> {
        match self {
            Self::Answered(answer) => Some(answer),
            Self::Refused(_) | Self::Lost(_) => None,
        }
    }
}

impl std::fmt::Display for Reply {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Answered(answer) => answer.status.fmt(f),
            Self::Refused(reason) => write!(f, "not sent ({reason})"),
            Self::Lost(reason) => write!(f, "no answer ({reason})"),
        }
    }
}

/// An HTTP response, or what a command did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    /// The status or the exit code.
    pub status: i64,
    /// Headers, by lower-case name. A command's standard error is here as `stderr`, and the test that failed as
    /// `failure`.
    pub headers: Vec<(String, String)>,
    /// The body or the standard output, with U+FFFD and two hex digits for each byte that is no UTF-8.
    pub body: String,
    /// The body was longer than this, so checks on it cannot be judged.
    pub truncated: bool,
    /// It answers the GET that a write was redirected to, so the write itself was not refused.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub redirected: bool,
}

/// How the recovery from a trial's faults went.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Recovery {
    /// A whole pass succeeded in time.
    InTime(Duration),
    /// New passes succeed, but a read of the main pass gave errors for all of `recover_within`.
    ExceptForRead,
    /// No pass succeeded in time. Holds what stood in the way.
    Never(String),
}

/// The circumstances of a read that invariants are judged on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reading {
    /// The app had been quiet since the previous read, and no message was held.
    pub settled: bool,
    /// How long `within` deadlines had been running when the read began.
    pub waited: Duration,
    /// How long an invariant without `within` may stay untrue, since the app may only be slow.
    #[serde(default, skip_serializing_if = "Duration::is_zero")]
    pub patience: Duration,
    /// How much is added to each deadline, since the app is cold or has not yet been seen to work again.
    #[serde(default, skip_serializing_if = "Duration::is_zero")]
    pub allowance: Duration,
}
