//! What was seen of a running application. Invariants are judged on this alone.

mod history;
mod observed;
mod packed;
mod story;
mod table;

pub use history::{FaultRecord, HistoryRow, Outcome, Phase};
pub use observed::{CommandOutput, LogLine, Span};
pub use packed::{Chunk, PackedRows, PackedTable, Packer};
pub use story::{LinkedBy, Story, StoryEntry, StoryKind};
pub use table::{Table, Unreadable, Value};

use crate::{Call, Timestamp};

/// Everything known about one copy of the application since it was last fresh.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Evidence {
    /// Every operation, in the order they ended.
    pub history: Vec<HistoryRow>,
    /// Every fault.
    pub faults: Vec<FaultRecord>,
    /// Calls between services.
    pub calls: Vec<Call>,
    /// Container output and OpenTelemetry log records.
    pub logs: Vec<LogLine>,
    /// OpenTelemetry spans.
    pub spans: Vec<Span>,
    /// The latest read of each configured table.
    pub tables: Vec<Result<PackedTable, Unreadable>>,
    /// When `tables` was read, by Ordeal's clock.
    pub read_at: Timestamp,
    /// Each configured table after setup and before the first pass: `<table>_before`.
    pub before: Vec<Result<PackedTable, Unreadable>>,
    /// Built-in tables (`calls`, `logs`, `spans`) that are known to lack records, and why.
    pub incomplete: Vec<Unreadable>,
}
