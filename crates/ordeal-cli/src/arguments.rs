//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, value_parser};
use ordeal_core::Shard;
use ordeal_core::config::{Runner, parse_duration};

const AFTER_HELP: &str = "Examples:
  ordeal learn -- pytest   learn ordeal.toml from the tests that you have
  ordeal explore --save    find a defect, and keep it as a regression
  ordeal verify --ci       in CI: red until the defect is fixed

Exit codes:
  0  every promise held
  1  a promise broke
  2  bad usage or configuration
  3  inconclusive: the app did not start, evidence was unreadable, or owed work was not done";
const OUTPUT: &str = "Output";

/// Finds the defects that a crash or a partition leaves behind in your unmodified application.
#[derive(Debug, Parser)]
#[command(name = "ordeal", version, after_help = AFTER_HELP)]
pub(crate) struct Arguments {
    /// The configuration
    #[arg(short, long, global = true, value_name = "FILE", default_value = "ordeal.toml")]
    pub(crate) config: PathBuf,
    /// Where the app runs: compose, process or kubernetes [default: as the configuration says]
    #[arg(long, global = true, value_name = "NAME")]
    pub(crate) runner: Option<Runner>,
    /// How long late damage is waited for; 0 does without [default: 35s, or as the configuration says]
    #[arg(long, global = true, value_name = "T", value_parser = parse_wait)]
    pub(crate) watch: Option<Duration>,
    /// How long a call is held for its caller to give up [default: 35s, or as the configuration says]
    #[arg(long, global = true, value_name = "T", value_parser = parse_duration)]
    pub(crate) max_hold: Option<Duration>,
    /// Print one JSON object instead of text
    #[arg(long, global = true, help_heading = OUTPUT)]
    pub(crate) json: bool,
    /// List every coverage cell
    #[arg(long, global = true, help_heading = OUTPUT)]
    pub(crate) coverage: bool,
    /// Print no progress
    #[arg(short, long, global = true, help_heading = OUTPUT)]
    pub(crate) quiet: bool,
    /// Log every event as it is recorded
    #[arg(short, long, global = true, help_heading = OUTPUT)]
    pub(crate) verbose: bool,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Learn ordeal.toml from the requests that your tests make
    #[command(
        after_help = "Examples:\n  ordeal learn -- pytest tests/api\n  ordeal learn --har checkout.har"
    )]
    Learn(Learn),
    /// Draft ordeal.toml from the Compose project
    #[command(
        after_help = "Examples:\n  ordeal init --probe\n  ordeal init --openapi http://orders:8000/openapi.json"
    )]
    Init(Init),
    /// Validate all that can be validated without starting the app
    #[command(after_help = "Example:\n  ordeal check -c tests/ordeal.toml")]
    Check,
    /// Run each scenario once without faults, and show each request and answer
    #[command(after_help = "Example:\n  ordeal try")]
    Try {
        /// Fixes every generated value [default: that of the configuration]
        #[arg(long, value_name = "N")]
        seed: Option<u64>,
    },
    /// Find, confirm, shrink and report defects
    #[command(
        after_help = "Examples:\n  ordeal explore --fail-fast --save\n  ordeal explore --max-time 15m --junit ordeal.xml"
    )]
    Explore(Explore),
    /// Repeat recorded actions on a fresh app, and count the matching failures
    #[command(after_help = "Example:\n  ordeal replay charged_once-5f2a91c3 --attempts 10")]
    Replay(Replay),
    /// Guard the saved regressions
    #[command(after_help = "Examples:\n  ordeal verify --ci\n  ordeal verify --before HEAD~1")]
    Verify(Verify),
    /// Remove a saved regression
    #[command(after_help = "Example:\n  ordeal drop charged_once-5f2a91c3")]
    Drop {
        /// Its id, or a start of it that no other has
        id: String,
    },
    /// Test the test: make answers wrong on purpose, and show which go unnoticed
    #[command(after_help = "Example:\n  ordeal strength --html strength.html")]
    Strength {
        #[command(flatten)]
        search: Search,
        #[command(flatten)]
        reports: Reports,
    },
    /// Judge the recovery from damage that another tool does
    #[command(after_help = "Example:\n  ordeal observe -- sh -c 'docker restart $ORDEAL_CONTAINER_DB'")]
    Observe(Observe),
    /// Print a trace as a timeline
    #[command(after_help = "Example:\n  ordeal show charged_once-5f2a91c3 --all")]
    Show {
        /// A trace, or the id of a finding [default: the latest run]
        trace_or_id: Option<String>,
        /// Include calls, log lines, spans and table reads
        #[arg(long)]
        all: bool,
    },
    /// Run SQL on the evidence in a trace
    #[command(after_help = "Example:\n  ordeal query charged_once-5f2a91c3 'select * from charges'")]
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
    #[command(after_help = "Example:\n  ordeal judge")]
    Judge {
        /// A trace, or the id of a finding [default: the latest run]
        trace_or_id: Option<String>,
        #[command(flatten)]
        reports: Reports,
    },
    /// Render a stored result as HTML, JUnit XML or Markdown
    #[command(after_help = "Example:\n  ordeal report --html report.html --markdown summary.md")]
    Report {
        /// A run's folder, its result.json, or the id of a finding [default: the latest run]
        run: Option<String>,
        #[command(flatten)]
        reports: Reports,
    },
    /// Join the results of shards into one
    #[command(after_help = "Example:\n  ordeal merge shard-1.json shard-2.json --html report.html")]
    Merge {
        /// What each `explore --shard I/N --json` printed, or folders that hold such files
        #[arg(required = true)]
        results: Vec<PathBuf>,
        /// Save each confirmed finding under ordeal-regressions/
        #[arg(long)]
        save: bool,
        #[command(flatten)]
        reports: Reports,
    },
    /// Print a Kubernetes Job that explores in shards and merges their results
    #[command(
        after_help = "Example:\n  ordeal job --shards 4 --image registry.example/shop-ordeal:1 | kubectl apply -f -"
    )]
    Job(Job),
    /// Try what this machine and its engine can do, and name the fix for what they cannot
    #[command(after_help = "Example:\n  ordeal doctor")]
    Doctor,
    /// Remove what killed runs left behind
    #[command(after_help = "Example:\n  ordeal clean --runner kubernetes")]
    Clean,
    /// Print the native equivalent of a [compose] file of the Python tool
    #[command(after_help = "Example:\n  ordeal convert > native.toml")]
    Convert,
    /// Print the JSON Schema of ordeal.toml, for an editor
    #[command(after_help = "Example:\n  ordeal schema > ordeal.schema.json")]
    Schema,
    /// Print completions for a shell
    #[command(
        after_help = "Example:\n  ordeal completions bash > ~/.local/share/bash-completion/completions/ordeal"
    )]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write the agent's image as an archive, for a Kubernetes cluster
    #[command(after_help = "Example:\n  ordeal agent-image agent.tar --tag registry.example/ordeal-agent:1")]
    AgentImage {
        /// The archive to write
        file: PathBuf,
        /// The image's name
        #[arg(long, default_value = concat!("localhost/ordeal-agent:", env!("CARGO_PKG_VERSION")))]
        tag: String,
        /// That of the cluster's nodes [default: this machine's]
        #[arg(long, value_parser = ["amd64", "arm64"])]
        architecture: Option<String>,
    },
}

#[derive(Debug, Args)]
pub(crate) struct Job {
    /// How many pods explore
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1000))]
    pub(crate) shards: u32,
    /// An image with `ordeal` on its PATH, and the project in a working directory that it can write
    #[arg(long)]
    pub(crate) image: String,
    /// The name of the Job, of its account, and of a Secret with variables if there is one
    #[arg(long, default_value = "ordeal")]
    pub(crate) name: String,
    /// Where the Job runs
    #[arg(long, default_value = "default")]
    pub(crate) namespace: String,
    /// Do one pod's part of the Job
    #[arg(long, hide = true)]
    pub(crate) in_pod: bool,
    #[command(flatten)]
    pub(crate) search: Search,
}

#[derive(Debug, Args)]
pub(crate) struct ComposeProject {
    /// A Compose file; repeat it for several [default: what Compose finds]
    #[arg(short, long, value_name = "FILE")]
    pub(crate) file: Vec<PathBuf>,
    /// How long the app may take to answer HTTP
    #[arg(long, value_name = "T", default_value = "2m", value_parser = parse_duration)]
    pub(crate) wait: Duration,
}

#[derive(Debug, Args)]
pub(crate) struct Learn {
    #[command(flatten)]
    pub(crate) compose: ComposeProject,
    /// Read a browser's recording, in place of running a command
    #[arg(long, value_name = "FILE", conflicts_with = "command")]
    pub(crate) har: Option<String>,
    /// How long the command may run
    #[arg(long, value_name = "T", default_value = "30m", value_parser = parse_duration)]
    pub(crate) max_time: Duration,
    /// Your tests. They reach a private copy at its published ports, and at $ORDEAL_URL
    #[arg(last = true, required_unless_present = "har")]
    pub(crate) command: Vec<String>,
}

#[derive(Debug, Args)]
pub(crate) struct Init {
    #[command(flatten)]
    pub(crate) compose: ComposeProject,
    /// Draft operations from an OpenAPI 3 document. A URL may name a service, which starts the app
    #[arg(long, value_name = "FILE_OR_URL")]
    pub(crate) openapi: Option<String>,
    /// Start a private copy, find its ports and tables, and propose invariants
    #[arg(long)]
    pub(crate) probe: bool,
}

#[derive(Debug, Default, Args)]
pub(crate) struct Explore {
    #[command(flatten)]
    pub(crate) search: Search,
    /// Stop at the first finding
    #[arg(long)]
    pub(crate) fail_fast: bool,
    /// Save each confirmed finding under ordeal-regressions/
    #[arg(long, alias = "save-artifacts")]
    pub(crate) save: bool,
    /// Go on with the latest sweep, if it was interrupted or ran out of time
    #[arg(long)]
    pub(crate) resume: bool,
    /// Try only this share of the faults; `ordeal merge` joins the results
    #[arg(long, value_name = "I/N")]
    pub(crate) shard: Option<Shard>,
    /// How often a finding is replayed [default: 3]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1000))]
    pub(crate) replay_attempts: Option<u32>,
    #[command(flatten)]
    pub(crate) reports: Reports,
}

#[derive(Clone, Debug, Default, Args)]
pub(crate) struct Search {
    /// Fixes the order of the trials and every generated value [default: 0]
    #[arg(long, value_name = "N")]
    pub(crate) seed: Option<u64>,
    /// The time to use beside the watches, such as 90s or 15m. What the sweep leaves goes to pairs of faults and random plans
    #[arg(long, value_name = "T", value_parser = parse_duration)]
    pub(crate) max_time: Option<Duration>,
    /// Pass even if the time does not suffice for all owed trials; the verdict says so [default time: 10m]
    #[arg(long)]
    pub(crate) sample: bool,
    /// How many copies of the app run trials side by side [default: up to 4 on Compose, and more while those wait; else 1]
    #[arg(short, long, value_name = "N", alias = "workers", value_parser = value_parser!(u16).range(1..=64))]
    pub(crate) jobs: Option<u16>,
}

#[derive(Debug, Args)]
pub(crate) struct Replay {
    /// A trace, a regression file, or the id of a finding
    pub(crate) trace_or_id: String,
    /// How many times to run it [default: 3]
    #[arg(long, value_name = "N", alias = "replay-attempts", value_parser = value_parser!(u32).range(1..=1000))]
    pub(crate) attempts: Option<u32>,
    /// In a run's trace, the trial to lead up to [default: the first that failed, or the last]
    #[arg(long, value_name = "N")]
    pub(crate) trial: Option<u32>,
    /// Save the finding under ordeal-regressions/ if it comes back
    #[arg(long)]
    pub(crate) save: bool,
    #[command(flatten)]
    pub(crate) imports: Imports,
    #[command(flatten)]
    pub(crate) reports: Reports,
}

#[derive(Debug, Args)]
pub(crate) struct Verify {
    /// Only this regression
    pub(crate) id: Option<String>,
    /// Write nothing that is tracked
    #[arg(long)]
    pub(crate) ci: bool,
    /// Also require that this older version of the app fails, and record that in the manifest
    #[arg(long, value_name = "GIT_REF")]
    pub(crate) before: Option<String>,
    #[command(flatten)]
    pub(crate) imports: Imports,
    #[command(flatten)]
    pub(crate) reports: Reports,
}

#[derive(Debug, Args)]
pub(crate) struct Observe {
    /// After a failure, run the command this many times more, and count the matching failures
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u32).range(0..=1000))]
    pub(crate) attempts: u32,
    /// How long the command may run. Then it is stopped, and the run cannot pass
    #[arg(long, value_name = "T", default_value = "30m", value_parser = parse_duration)]
    pub(crate) max_time: Duration,
    /// The most passes a second while the command runs [default: 20, or 2 when attached]
    #[arg(long = "rate", value_name = "N", value_parser = interval_of_rate)]
    pub(crate) interval: Option<Duration>,
    /// Take exit code 0 as proof of the damage, even if the app showed no sign of it
    #[arg(long)]
    pub(crate) trust_command: bool,
    /// Fixes every generated value [default: that of the configuration]
    #[arg(long, value_name = "N")]
    pub(crate) seed: Option<u64>,
    #[command(flatten)]
    pub(crate) reports: Reports,
    /// A program that does damage, undoes it, and exits 0
    #[arg(last = true, required = true)]
    pub(crate) command: Vec<String>,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Files of the Python tool")]
pub(crate) struct Imports {
    /// Its manifest [default: tests/ordeal-regressions.json]
    #[arg(long, value_name = "FILE")]
    pub(crate) manifest: Option<PathBuf>,
    /// Let a trace use the settings and variables in it where ordeal.toml does not have its requests
    #[arg(long)]
    pub(crate) allow_unsafe_artifacts: bool,
    /// That tool's index of findings, which is not needed here
    #[arg(long, hide = true)]
    index: Option<PathBuf>,
}

#[derive(Debug, Default, Args)]
pub(crate) struct Reports {
    /// Also write the HTML report here
    #[arg(long, value_name = "FILE", help_heading = OUTPUT)]
    pub(crate) html: Option<PathBuf>,
    /// Write JUnit XML
    #[arg(long, value_name = "FILE", help_heading = OUTPUT)]
    pub(crate) junit: Option<PathBuf>,
    /// Write a summary in Markdown
    #[arg(long, value_name = "FILE", help_heading = OUTPUT)]
    pub(crate) markdown: Option<PathBuf>,
}

fn parse_wait(text: &str) -> Result<Duration, String> {
    if ["0", "0s", "0ms"].contains(&text) {
        Ok(Duration::ZERO)
    } else {
        parse_duration(text).map_err(|it| it.to_string())
    }
}

fn interval_of_rate(text: &str) -> Result<Duration, &'static str> {
    let rate = text.parse::<f64>().ok().filter(|rate| (0.001..=1000.0).contains(rate));
    rate.map(|rate| Duration::from_secs_f64(rate.recip())).ok_or("expected a number from 0.001 to 1000")
}
