//! `ordeal.toml`. `docs/configuration.md` describes every key.

mod column;
mod draft;
mod invariant;
mod json_path;
mod operation;
mod outside;
mod parse;
mod pattern;
mod problem;
mod route;
mod runner;
mod runner_sections;
mod sections;
mod selector;
mod stub;
mod table;
mod validate;
mod whole;

pub use column::{Column, ColumnType, OutputFormat};
pub use draft::DraftSection;
pub use invariant::{Invariant, Rule};
pub use json_path::JsonPath;
pub use operation::{Action, Body, Check, Fields, Operation, Success, Upload};
pub use outside::{Destination, OutsideConfig};
pub use parse::{has_table, json_schema, parse_duration};
pub use pattern::matches_pattern;
pub use problem::{ConfigError, Located, Problem, Source, closest};
pub use route::Route;
pub use runner::Runner;
pub use runner_sections::{KubernetesConfig, ProcessConfig, ProcessValue};
pub use sections::{
    Acceptance, AppConfig, CommandFault, ExploreConfig, FaultsConfig, MutantExclusion, Scenario,
};
pub use selector::{Pattern, Selector};
pub use stub::{MAIL_TABLE, Stub};
pub use table::{BUILT_IN_TABLES, Paging, TableSource, TableSpec};
pub use whole::Config;
