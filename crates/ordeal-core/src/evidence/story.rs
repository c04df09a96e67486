//! The short account of one subject across services.

use serde::{Deserialize, Serialize};

/// What happened to the subject of a broken promise, in causal order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Story {
    /// The business keys that were followed.
    pub keys: Vec<String>,
    /// The events that bear on them.
    pub entries: Vec<StoryEntry>,
    /// How many related events were left out to keep it short.
    pub omitted: usize,
}

/// One event of a [`Story`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoryEntry {
    /// Milliseconds after the first entry, corrected for clock skew. Rows have no time.
    pub offset_ms: Option<u64>,
    /// What sort of event it is.
    pub kind: StoryKind,
    /// The service it happened in; for a row, its table.
    pub source: String,
    /// The service it was directed at, for operations and calls.
    pub peer: Option<String>,
    /// One line.
    pub text: String,
    /// Why it is believed to belong to the story.
    pub linked_by: LinkedBy,
}

/// The sorts of event in a [`Story`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StoryKind {
    /// An operation that Ordeal sent.
    Operation,
    /// A fault that Ordeal injected.
    Fault,
    /// A call between services.
    Call,
    /// An OpenTelemetry span.
    Span,
    /// A log line.
    Log,
    /// A row that was added, changed or removed.
    Row,
}

/// The grounds for joining two events, strongest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LinkedBy {
    /// They carry the same trace id.
    TraceId,
    /// They hold the same business key.
    Key,
    /// They happened at about the same time, which proves little.
    Time,
}
