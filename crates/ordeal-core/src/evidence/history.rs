//! What Ordeal itself did to the application.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::{Fault, Firing, Timestamp};

/// What the client of an operation may conclude.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// It was acknowledged.
    Ok,
    /// It certainly had no effect.
    Fail,
    /// It may or may not have had an effect: a time-out, a reset, a 5xx.
    Unknown,
}

impl Outcome {
    /// The word that queries compare with.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Fail => "fail",
            Self::Unknown => "unknown",
        }
    }
}

/// Why a pass was run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Once on each fresh app.
    Setup,
    /// The pass that a trial is about, with its faults if it has any.
    Main,
    /// After the heal, to see the app work again.
    Recovery,
    /// Without the writes whose outcome was unknown, to learn what the old value looks like.
    Control,
}

impl Phase {
    /// The word that queries compare with.
    pub fn name(self) -> &'static str {
        match self {
            Self::Setup => "setup",
            Self::Main => "main",
            Self::Recovery => "recovery",
            Self::Control => "control",
        }
    }
}

/// One operation, with all its attempts: a row of `history` and of the operation's own view.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HistoryRow {
    /// Its position since the app was fresh, from 1.
    pub seq: u64,
    /// The trial it belongs to, numbered from 1 within the trace; 0 for setup.
    pub trial: u32,
    /// Why its pass was run.
    pub phase: Phase,
    /// Which of the concurrent clients sent it, from 0.
    pub client: u32,
    /// The operation's name.
    pub operation: String,
    /// The service it was sent to.
    pub service: String,
    /// `POST http://orders:8000/orders`, or the command line.
    pub request: String,
    /// The outcome of all attempts together.
    pub outcome: Outcome,
    /// The last HTTP status or exit code, if there was an answer.
    pub status: Option<i64>,
    /// Why the last attempt got no answer.
    pub error: Option<String>,
    /// How many times it was sent.
    pub attempts: u32,
    /// When the first attempt began.
    pub started: Timestamp,
    /// When the last attempt ended.
    pub ended: Timestamp,
    /// The W3C trace id that every attempt carried, in lower-case hex.
    pub trace_id: String,
    /// The values it defined, captured or used. A capture that failed is absent.
    pub values: IndexMap<String, serde_json::Value>,
}

/// One injected fault: a row of `faults`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FaultRecord {
    /// The trial it belongs to.
    pub trial: u32,
    /// The operation it was anchored to.
    pub operation: String,
    /// What was done.
    pub fault: Fault,
    /// Whether it took effect.
    pub firing: Firing,
    /// When it fired, or when it was injected if it never did.
    pub started: Timestamp,
    /// When it had been healed.
    pub ended: Timestamp,
}
