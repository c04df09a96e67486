//! Ordeal's vocabulary: configuration, plans, faults, evidence and verdicts.
//!
//! Nothing here reads a file, a clock or the environment.

pub mod config;
mod evidence;
mod fault;
mod generator;
mod plan;
mod result;
mod shard;
mod strength;
mod template;
mod text;
mod time;
mod verdict;

pub use config::Config;
pub use evidence::{
    Call, Effect, Evidence, FaultRecord, HistoryRow, LinkedBy, LogLine, Outcome, Phase, Span, Story,
    StoryEntry, StoryKind, Table, Unreadable, Value,
};
pub use fault::{CallTarget, Direction, Fault, FaultKind, Firing, Link, Target, service_of};
pub use generator::{Generator, Random};
pub use plan::{Placement, Plan, PlannedFault, Step, StepId, Trial, steps_of};
pub use result::{
    Cell, Edge, Effort, Finding, Message, PlanSize, Point, RunResult, Status, TrialSummary, Verification,
};
pub use shard::{MergeError, Shard, merge};
pub use strength::{Mutant, MutantCounts, MutantStatus, Strength, StrengthVerdict};
pub use template::{Bindings, JsonTemplate, Scope, Template, TemplateError, text_of};
pub use text::{decode_text, excerpt};
pub use time::Timestamp;
pub use verdict::{FailedRequest, Failure, RECOVERS, Replay, Signature, Verdict};
