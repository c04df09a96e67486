//! `ordeal.toml`. `docs/configuration.md` describes every key.

mod invariant;
mod json_path;
mod operation;
mod parse;
mod problem;
mod table;
mod validate;

use std::time::Duration;

pub use invariant::{Column, Invariant, Rule};
pub use json_path::JsonPath;
pub use operation::{Action, Body, Check, Operation, Selector};
pub use parse::parse_duration;
pub use problem::{ConfigError, Located, Problem, Source, closest};
pub use table::{OutputFormat, Paging, TableSource, TableSpec};

use crate::{FaultKind, RECOVERS, Signature, Template};

/// The tables that always exist.
pub const BUILT_IN_TABLES: [&str; 5] = ["history", "faults", "calls", "logs", "spans"];

/// A whole configuration, checked for everything that needs neither the app nor a database.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// The text it was read from.
    pub source: Source,
    /// `[app]`.
    pub app: AppConfig,
    /// `[[operation]]`, in file order.
    pub operations: Vec<Operation>,
    /// `[[scenario]]`, or the default one.
    pub scenarios: Vec<Scenario>,
    /// `[[table]]`.
    pub tables: Vec<TableSpec>,
    /// `[[invariant]]`.
    pub invariants: Vec<Invariant>,
    /// `[faults]`.
    pub faults: FaultsConfig,
    /// `[[accept]]`.
    pub accepted: Vec<Acceptance>,
    /// `[[exclude_mutant]]`.
    pub excluded_mutants: Vec<MutantExclusion>,
}

/// `[app]`: how the application is started and when it counts as working.
#[derive(Clone, Debug, PartialEq)]
pub struct AppConfig {
    /// Compose files, relative to the configuration. None means what Compose would find.
    pub compose: Vec<Located<String>>,
    /// Compose profiles to turn on.
    pub profiles: Vec<String>,
    /// URLs that answer 2xx once the app is ready.
    pub ready: Vec<Located<Template>>,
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
pub struct Scenario {
    /// Its name.
    pub name: Located<String>,
    /// The operations' names.
    pub steps: Vec<Located<String>>,
}

/// `[faults]`: what may be injected.
#[derive(Clone, Debug, PartialEq)]
pub struct FaultsConfig {
    /// The kinds to inject; `None` means all that are not opt-in.
    pub kinds: Option<Vec<Located<FaultKind>>>,
    /// Services that no fault touches.
    pub spare: Vec<Located<String>>,
    /// The longest that a pause, a partition or a delay lasts.
    pub hold: Duration,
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
}

/// `[[accept]]`: a known finding that stays visible and does not fail the run.
#[derive(Clone, Debug, PartialEq)]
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
pub struct MutantExclusion {
    /// The mutant's id, as the strength report prints it.
    pub id: Located<String>,
    /// Why it does not matter.
    pub reason: String,
}

impl Config {
    /// The operation with this name.
    pub fn operation(&self, name: &str) -> Option<&Operation> {
        self.operations.iter().find(|operation| *operation.name == name)
    }

    /// Every property that a trial of these operations can judge: their checks, the invariants, `recovers`.
    pub fn properties<'a>(&self, operations: impl IntoIterator<Item = &'a str>) -> Vec<String> {
        let checks =
            operations.into_iter().filter_map(|name| self.operation(name)).flat_map(Operation::properties);
        let invariants = self.invariants.iter().map(|invariant| invariant.name.value.clone());
        let all: indexmap::IndexSet<String> = checks.chain(invariants).chain([RECOVERS.to_owned()]).collect();
        all.into_iter().collect()
    }

    /// The reason for which a finding is tolerated, if it is.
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

    /// The invariant with this name.
    pub fn invariant(&self, name: &str) -> Option<&Invariant> {
        self.invariants.iter().find(|invariant| *invariant.name == name)
    }
}
