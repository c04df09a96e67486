//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use ordeal_core::Replay;

const EXIT_CODES: &str = "Exit codes:
  0  every promise held
  1  a promise broke
  2  bad usage or configuration
  3  inconclusive: the app did not start, evidence was unreadable, or nothing was exercised";

/// Finds the defects that a crash or a partition leaves behind in a Compose application.
#[derive(Debug, Parser)]
#[command(name = "ordeal", version, after_help = EXIT_CODES)]
pub(crate) struct Arguments {
    /// The configuration
    #[arg(short, long, global = true, value_name = "FILE", default_value = "ordeal.toml")]
    pub(crate) config: PathBuf,
    /// Print one JSON object instead of text
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// List every coverage cell
    #[arg(long, global = true)]
    pub(crate) coverage: bool,
    /// Print no progress
    #[arg(short, long, global = true)]
    pub(crate) quiet: bool,
    /// Log every event as it is recorded
    #[arg(short, long, global = true)]
    pub(crate) verbose: bool,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Validate all that can be validated without starting the app
    Check,
    /// Find, confirm, shrink and report defects
    #[command(after_help = "Example: ordeal explore --fail-fast --save")]
    Explore {
        #[command(flatten)]
        search: Search,
        /// Stop at the first finding
        #[arg(long)]
        fail_fast: bool,
        /// Save each confirmed finding under ordeal-regressions/
        #[arg(long)]
        save: bool,
    },
    /// Repeat recorded actions on a fresh app, and count the matching failures
    #[command(after_help = "Example: ordeal replay charged_once-5f2a91c3 --attempts 10")]
    Replay {
        /// A trace, a regression file, or the id of a finding
        trace_or_id: String,
        /// How many times to run it
        #[arg(long, default_value_t = Replay::USUAL_ATTEMPTS, value_parser = clap::value_parser!(u32).range(1..))]
        attempts: u32,
        /// In a run's trace, the trial to lead up to [default: the first that failed, or the last]
        #[arg(long, value_name = "N")]
        trial: Option<u32>,
        /// Save the finding under ordeal-regressions/ if it comes back
        #[arg(long)]
        save: bool,
    },
    /// Guard the saved regressions
    #[command(after_help = "Examples: ordeal verify --ci\n          ordeal verify --before HEAD~1")]
    Verify {
        /// Only this regression
        id: Option<String>,
        /// Write nothing that is tracked
        #[arg(long)]
        ci: bool,
        /// Also require that this older version of the app fails, and record that in the manifest
        #[arg(long, value_name = "GIT_REF")]
        before: Option<String>,
    },
    /// Test the test: make answers wrong on purpose, and show which go unnoticed
    Strength {
        #[command(flatten)]
        search: Search,
    },
    /// Print a trace as a timeline
    Show {
        /// A trace, or the id of a finding [default: the latest run]
        trace_or_id: Option<String>,
        /// Include calls, log lines, spans and table reads
        #[arg(long)]
        all: bool,
    },
    /// Run SQL on the evidence in a trace
    #[command(after_help = "Example: ordeal query charged_once-5f2a91c3 'select * from charges'")]
    Query {
        /// A trace, or the id of a finding
        trace_or_id: String,
        /// One select
        sql: String,
        /// The trial after which to look [default: the first that failed, or the last]
        #[arg(long, value_name = "N")]
        trial: Option<u32>,
    },
    /// Judge a trace again with the present checks and invariants, without the app
    Judge {
        /// A trace, or the id of a finding [default: the latest run]
        trace_or_id: Option<String>,
    },
    /// Remove the containers, networks, volumes and images that killed runs left behind
    Clean,
}

#[derive(Debug, Args)]
pub(crate) struct Search {
    /// Fixes the order of the trials and every generated value
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(crate) seed: u64,
    /// The time to use, such as 90s or 15m. What the sweep leaves goes to pairs of faults and random plans
    #[arg(long, value_name = "T", value_parser = ordeal_core::config::parse_duration)]
    pub(crate) max_time: Option<Duration>,
}
