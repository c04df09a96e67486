//! Ordeal's vocabulary: configuration, plans, faults, evidence and verdicts.
//!
//! Nothing here reads a clock or the environment, or a file that its caller does not name.
//!
//! A program that embeds Ordeal needs only the names at the top, and [`config::Runner`]. The modules hold what
//! the engine and the reports are built from. `docs/embedding.md` says which names later releases keep.

mod conclusion;
pub mod config;
pub mod evidence;
mod fault;
mod fault_name;
pub mod fault_spec;
pub mod generator;
pub mod limit;
pub mod multipart;
mod plan;
mod race;
mod result;
mod shard;
mod step;
mod strength;
pub mod template;
pub mod text;
mod verdict;

pub use ordeal_call::{Call, Direction, Effect, Firing, Timestamp};

pub use conclusion::{Owed, OwedKey, OwedKind, OwedState, exclusion_line};
pub use config::Config;
pub use evidence::{CommandOutput, LogLine, Table, Unreadable, Value};
pub use fault::{CallTarget, Fault, FaultKind, Link, Target, service_of};
pub use plan::{Plan, Trial, steps_of};
pub use result::{
    BlockedDestination, Cell, Edge, Effort, Finding, Message, PlanSize, Point, RunResult, Status,
    TrialSummary, Verification,
};
pub use shard::{MergeError, Shard, merge};
pub use step::{Moment, Placement, PlannedFault, Rival, Step, StepId};
pub use strength::{Mutant, MutantCounts, MutantStatus, Strength, StrengthVerdict};
pub use text::ParseError;
pub use verdict::{FailedRequest, Failure, RECOVERS, Replay, SERIAL_ORDER, Signature, Verdict};
