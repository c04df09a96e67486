//! Ordeal's vocabulary: configuration, plans, faults, evidence and verdicts.
//!
//! Nothing here reads a file, a clock or the environment.

pub mod config;
mod evidence;
mod fault;
mod generator;
mod plan;
mod template;
mod time;

pub use config::Config;
pub use evidence::{
    Call, Effect, Evidence, FaultRecord, HistoryRow, LinkedBy, LogLine, Outcome, Phase, Span, Story,
    StoryEntry, StoryKind, Table, Unreadable, Value,
};
pub use fault::{CallTarget, Direction, Fault, FaultKind, Firing, Link, Target};
pub use generator::{Generator, Random};
pub use plan::{Placement, Plan, PlannedFault, Step, StepId, Trial, steps_of};
pub use template::{Bindings, JsonTemplate, Scope, Template, TemplateError, text_of};
pub use time::Timestamp;
