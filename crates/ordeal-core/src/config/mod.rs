//! `ordeal.toml`. `docs/configuration.md` describes every key.

mod file;
mod invariant;
mod json_path;
mod operation;
mod outside;
mod parse;
mod pattern;
mod problem;
mod runner;
mod table;
mod validate;

use std::collections::HashSet;
use std::time::Duration;

use indexmap::IndexMap;
pub use problem::ConfigError;
pub use runner::Runner;
#[doc(hidden)]
pub use {
    file::json_schema,
    invariant::{Column, Invariant, Rule},
    json_path::JsonPath,
    operation::{Action, Body, Check, Operation, Selector, Success},
    outside::{Destination, OutsideConfig},
    parse::{has_table, parse_duration},
    pattern::matches_pattern,
    problem::{Located, Problem, Source, closest},
    runner::{KubernetesConfig, ProcessConfig, ProcessValue},
    table::{ColumnType, OutputFormat, Paging, TableSource, TableSpec},
};

use crate::{Fault, FaultKind, JsonTemplate, Placement, RECOVERS, Signature, Target, Template};

/// The tables that always exist.
#[doc(hidden)]
pub const BUILT_IN_TABLES: [&str; 5] = ["history", "faults", "calls", "logs", "spans"];

/// A whole configuration, checked for everything that needs neither the app nor a database. The TOML
/// is its only interface: see [`Config::parse`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Config {
    /// The text it was read from.
    #[doc(hidden)]
    pub source: Source,
    /// `[app]`.
    #[doc(hidden)]
    pub app: AppConfig,
    /// `[[process]]`.
    #[doc(hidden)]
    pub processes: Vec<ProcessConfig>,
    /// `[kubernetes]`.
    #[doc(hidden)]
    pub kubernetes: Option<KubernetesConfig>,
    /// `[outside]`.
    #[doc(hidden)]
    pub outside: OutsideConfig,
    /// `[values]`.
    #[doc(hidden)]
    pub values: IndexMap<String, JsonTemplate>,
    /// `[[operation]]`, in file order.
    #[doc(hidden)]
    pub operations: Vec<Operation>,
    /// `[[scenario]]`, or the default one.
    #[doc(hidden)]
    pub scenarios: Vec<Scenario>,
    /// `[[table]]`.
    #[doc(hidden)]
    pub tables: Vec<TableSpec>,
    /// `[[invariant]]`.
    #[doc(hidden)]
    pub invariants: Vec<Invariant>,
    /// `[faults]`.
    #[doc(hidden)]
    pub faults: FaultsConfig,
    /// `[[fault]]`.
    #[doc(hidden)]
    pub command_faults: Vec<CommandFault>,
    /// `[explore]`.
    #[doc(hidden)]
    pub explore: ExploreConfig,
    /// `[[accept]]`.
    #[doc(hidden)]
    pub accepted: Vec<Acceptance>,
    /// `[[exclude_mutant]]`.
    #[doc(hidden)]
    pub excluded_mutants: Vec<MutantExclusion>,
}

/// `[app]`: how the application is started and when it counts as working.
#[derive(Clone, Debug, PartialEq)]
#[doc(hidden)]
pub struct AppConfig {
    /// Where it runs, if that is said. See [`Config::runner`].
    pub runner: Option<Runner>,
    /// Compose files, relative to the configuration. None means what Compose would find.
    pub compose: Vec<Located<String>>,
    /// Compose profiles to turn on.
    pub profiles: Vec<String>,
    /// URLs that answer once the app is ready.
    pub ready: Vec<Located<Template>>,
    /// Their status must be below this.
    pub ready_below: i64,
    /// An error from an app that is ready again breaks `recovers` at once.
    pub ready_means_working: bool,
    /// How long a fresh app may take to become ready.
    pub start_within: Duration,
    /// After the heal, the time allowed for one wholly successful pass.
    pub recover_within: Duration,
    /// How long the app must be quiet to count as settled.
    pub settle: Duration,
    /// Hosts outside the app that requests may go to, as `host` or `host:port`.
    pub allow_hosts: Vec<String>,
    /// A PEM file of further certificates to trust, relative to the configuration.
    pub tls_ca: Option<Located<String>>,
    /// Whether certificates are checked at all.
    pub tls_verify: bool,
    /// Whether the services' `OTEL_*` variables are pointed at Ordeal.
    pub opentelemetry: bool,
}

/// `[[scenario]]`: operations that one client performs in order.
#[derive(Clone, Debug, PartialEq)]
#[doc(hidden)]
pub struct Scenario {
    /// Its name.
    pub name: Located<String>,
    /// The operations' names.
    pub steps: Vec<Located<String>>,
}

/// `[faults]`: what may be injected.
#[derive(Clone, Debug, PartialEq)]
#[doc(hidden)]
pub struct FaultsConfig {
    /// The kinds to inject; `None` means all that are not opt-in.
    pub kinds: Option<Vec<Located<FaultKind>>>,
    /// When they may strike, relative to their step.
    pub placements: Vec<Placement>,
    /// Services that no fault touches.
    pub spare: Vec<Located<String>>,
    /// Patterns for the points that a run does not owe.
    pub exclude: Vec<Located<String>>,
    /// How long a pause or a partition lasts.
    pub hold: Duration,
    /// How long `delay` holds a call for its caller to give up. It is at least `hold`.
    pub max_hold: Duration,
    /// How long late damage is waited for before a kill or a reset can erase it. It may be zero.
    pub watch: Duration,
    /// What `latency` adds to each message.
    pub latency: Duration,
}

impl FaultsConfig {
    /// Whether faults of this kind are wanted.
    pub fn wants(&self, kind: &FaultKind) -> bool {
        match &self.kinds {
            Some(kinds) => kinds.iter().any(|wanted| wanted.value == *kind),
            None => !kind.is_opt_in(),
        }
    }

    /// Whether a service is kept out of every fault.
    pub fn spares(&self, service: &str) -> bool {
        self.spare.iter().any(|spared| spared.value == service)
    }

    /// The first pattern of `exclude` that matches the whole name of a point.
    pub fn excludes(&self, name: &str) -> Option<&str> {
        self.exclude.iter().map(|pattern| pattern.as_str()).find(|pattern| matches_pattern(pattern, name))
    }
}

/// `[[fault]]`: a fault that commands inject and heal.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[doc(hidden)]
pub struct CommandFault {
    /// Its kind.
    pub name: Located<String>,
    /// The service that the commands run in; `None` for this machine.
    pub service: Option<Located<String>>,
    /// The fault is in force when this has exited 0.
    pub inject: Vec<Template>,
    /// Undoes it.
    pub heal: Vec<Template>,
    /// Exits 0 only while the fault is in force.
    pub proof: Option<Vec<Template>>,
}

impl CommandFault {
    /// The fault as plans name it.
    pub fn fault(&self) -> Fault {
        let kind = FaultKind::Custom(self.name.value.clone());
        match &self.service {
            Some(service) => Fault::on_service(kind, &service.value),
            None => Fault { kind, target: Target::Nothing },
        }
    }

    /// The words of all its commands.
    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        self.inject.iter().chain(&self.heal).chain(self.proof.iter().flatten())
    }
}

/// `[explore]`: how far to explore, unless the command line says otherwise.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[doc(hidden)]
pub struct ExploreConfig {
    /// Fixes the order of the trials and every generated value.
    pub seed: u64,
    /// The time to use.
    pub max_time: Option<Duration>,
    /// Stop at the first finding.
    pub fail_fast: bool,
    /// A partial sweep may pass, and its verdict says that it is a sample.
    pub sample: bool,
    /// How often a finding is replayed.
    pub replay_attempts: u32,
    /// After the sweep, operations are sent in random order until this many have been tried.
    pub steps: Option<u32>,
    /// The chance that one of those has a fault.
    pub fault_probability: f64,
}

/// `[[accept]]`: a known finding that stays visible and does not fail the run.
#[derive(Clone, Debug, PartialEq)]
#[doc(hidden)]
pub struct Acceptance {
    /// The id of a finding.
    pub finding: Option<String>,
    /// The property that breaks.
    pub property: Option<Located<String>>,
    /// Only when the fault is anchored to this operation.
    pub operation: Option<Located<String>>,
    /// Only under this kind of fault.
    pub fault: Option<Located<FaultKind>>,
    /// Why it is tolerated.
    pub reason: String,
}

/// `[[exclude_mutant]]`: a wrong answer that the checks need not notice.
#[derive(Clone, Debug, PartialEq)]
#[doc(hidden)]
pub struct MutantExclusion {
    /// The mutant's id, as the strength report prints it.
    pub id: Located<String>,
    /// Why it does not matter.
    pub reason: String,
}

impl Config {
    /// The operation with this name.
    #[doc(hidden)]
    pub fn operation(&self, name: &str) -> Option<&Operation> {
        self.operations.iter().find(|operation| *operation.name == name)
    }

    /// The operations that never run: they are not for setup, and no scenario has them.
    #[doc(hidden)]
    pub fn unused_operations(&self) -> Vec<&Operation> {
        let used: HashSet<&str> =
            self.scenarios.iter().flat_map(|it| &it.steps).map(|step| step.as_str()).collect();
        self.operations.iter().filter(|it| !it.setup && !used.contains(it.name.as_str())).collect()
    }

    /// Every property that a trial of these operations can judge: their checks, the invariants, `recovers`.
    #[doc(hidden)]
    pub fn properties<'a>(&self, operations: impl IntoIterator<Item = &'a str>) -> Vec<String> {
        let by_name: IndexMap<&str, &Operation> =
            self.operations.iter().map(|it| (it.name.as_str(), it)).collect();
        let checks =
            operations.into_iter().filter_map(|name| by_name.get(name)).flat_map(|it| it.properties());
        let invariants = self.invariants.iter().map(|invariant| invariant.name.value.clone());
        let all: indexmap::IndexSet<String> = checks.chain(invariants).chain([RECOVERS.to_owned()]).collect();
        all.into_iter().collect()
    }

    /// The reason for which a finding is tolerated, if it is.
    #[doc(hidden)]
    pub fn accepts(&self, signature: &Signature) -> Option<&str> {
        let covers = |accepted: &&Acceptance| match &accepted.finding {
            Some(id) => *id == signature.id(),
            None => {
                accepted.property.as_ref().is_some_and(|it| it.value == signature.property)
                    && accepted.operation.as_ref().is_none_or(|it| it.value == signature.operation)
                    && accepted.fault.as_ref().is_none_or(|it| it.value == signature.fault.kind)
            }
        };
        self.accepted.iter().find(covers).map(|accepted| accepted.reason.as_str())
    }

    /// The kinds of fault that it names and that are neither built in, a `[[fault]]`, nor among these.
    #[doc(hidden)]
    pub fn unknown_kinds(&self, offered: &[Fault]) -> Vec<Problem> {
        let own = self.command_faults.iter().map(|it| it.fault().kind);
        let offered = offered.iter().map(|fault| fault.kind.clone());
        let known: indexmap::IndexSet<FaultKind> =
            FaultKind::BUILT_IN.iter().cloned().chain(own).chain(offered).collect();
        let named = self.faults.kinds.iter().flatten().chain(self.accepted.iter().flat_map(|it| &it.fault));
        let problem = |kind: &Located<FaultKind>| {
            Problem::new(&kind.span, format!("unknown kind of fault `{}`", kind.value))
                .suggest(kind.name(), known.iter().map(FaultKind::name))
        };
        named.filter(|kind| !known.contains(&kind.value)).map(problem).collect()
    }

    /// The invariant with this name.
    #[doc(hidden)]
    pub fn invariant(&self, name: &str) -> Option<&Invariant> {
        self.invariants.iter().find(|invariant| *invariant.name == name)
    }
}
