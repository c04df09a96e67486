//! Ordeal's vocabulary: configuration, plans, faults, evidence and verdicts.
//!
//! Nothing here reads a clock or the environment, or a file that its caller does not name.
//!
//! What this documentation shows is kept in every later release. Items that it hides serve Ordeal's other
//! crates, and change without notice.

mod conclusion;
pub mod config;
#[doc(hidden)]
pub mod credential;
mod evidence;
mod fault;
mod fault_name;
#[doc(hidden)]
pub mod fault_spec;
mod generator;
#[doc(hidden)]
pub mod limit;
#[doc(hidden)]
pub mod multipart;
mod plan;
mod race;
mod result;
mod shard;
mod strength;
mod template;
mod text;
mod time;
mod verdict;

pub use conclusion::{Owed, OwedKind, OwedState};
pub use config::Config;
pub use evidence::{Call, CommandOutput, Effect, LogLine, Table, Unreadable, Value};
pub use fault::{CallTarget, Direction, Fault, FaultKind, Firing, Link, Target};
pub use plan::{Placement, Plan, Trial};
pub use result::{BlockedDestination, Cell, Effort, Finding, RunResult, Status, Verification};
pub use shard::{MergeError, Shard, merge};
pub use strength::{Mutant, MutantCounts, MutantStatus, Strength, StrengthVerdict};
pub use text::ParseError;
pub use time::Timestamp;
pub use verdict::{Failure, RECOVERS, Replay, Signature, Verdict};
#[doc(hidden)]
pub use {
    conclusion::{OwedKey, exclusion_line},
    credential::is_credential,
    evidence::{
        Chunk, Evidence, FaultRecord, HistoryRow, LinkedBy, Outcome, PackedRows, PackedTable, Packer, Phase,
        Span, Story, StoryEntry, StoryKind,
    },
    fault::service_of,
    generator::{Generator, Random},
    plan::{Moment, PlannedFault, Step, StepId, steps_of},
    race::Rival,
    result::{Edge, Message, PlanSize, Point, TrialSummary},
    template::{Bindings, JsonTemplate, Scope, Template, TemplateError, text_of},
    text::{decode, decode_text, excerpt, inert, inert_json},
    verdict::{FailedRequest, SERIAL_ORDER},
};
