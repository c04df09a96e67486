//! The sections that need no file of their own.

use std::collections::BTreeSet;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::parse::format::{
    Command, Hosts, Name, Probability, Reason, Urls, Wait, WaitOrZero, milliseconds, seconds, yes,
};
use super::{Located, Runner, matches_pattern};
use crate::template::Template;
use crate::{Fault, FaultKind, Placement, Replay, Target};

/// `[app]`: how the application is started and when it counts as working.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct AppConfig {
    /// Where it runs, if the file describes several ways.
    #[schemars(extend("anyOf" = [{ "enum": ["compose", "process", "kubernetes"] }]))]
    pub runner: Option<Runner>,
    /// Compose files. Without any, what Compose finds.
    #[serde(default)]
    pub compose: Vec<Located<String>>,
    /// Compose profiles to turn on.
    #[serde(default)]
    pub profiles: Vec<String>,
    /// URLs that answer once the app is ready.
    #[serde(default, with = "Urls")]
    pub ready: Vec<Located<Template>>,
    /// A `ready` URL must answer with a status below this.
    #[serde(default = "first_redirect")]
    #[schemars(range(min = 201, max = 600))]
    pub ready_below: i64,
    /// An error from an app that is ready again breaks `recovers` at once.
    #[serde(default)]
    pub ready_means_working: bool,
    /// How long a fresh app may take to become ready.
    #[serde(default = "seconds::<60>", with = "Wait")]
    pub start_within: Duration,
    /// After the heal, the time allowed for one wholly successful pass.
    #[serde(default = "seconds::<30>", with = "Wait")]
    pub recover_within: Duration,
    /// How long the app must make no call before invariants are judged.
    #[serde(default = "milliseconds::<150>", with = "Wait")]
    pub settle: Duration,
    /// Hosts outside the app that requests may go to, as `host` or `host:port`.
    #[serde(default, with = "Hosts")]
    pub allow_hosts: Vec<String>,
    /// A PEM file of further certificates to trust.
    pub tls_ca: Option<Located<String>>,
    /// PEM files with the private keys of services' certificates, if Ordeal does not find them in the copy.
    #[serde(default)]
    pub tls_keys: Vec<Located<String>>,
    /// Whether certificates are checked at all.
    #[serde(default = "yes")]
    pub tls_verify: bool,
    /// Whether the services' `OTEL_*` variables are pointed at Ordeal.
    #[serde(default)]
    pub opentelemetry: bool,
    /// Whether `explore` resets the app to a snapshot of its data after its first start. By default it does if that is slow.
    pub snapshot: Option<bool>,
}

fn first_redirect() -> i64 {
    300
}

/// `[[scenario]]`: operations that one client performs in order.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct Scenario {
    /// Its name.
    #[serde(with = "Name")]
    pub name: Located<String>,
    /// The names of its operations.
    #[schemars(length(min = 1))]
    pub steps: Vec<Located<String>>,
}

/// `[faults]`: what may be injected.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct FaultsConfig {
    /// The kinds to inject. By default, all that are not opt-in.
    pub kinds: Option<Vec<Located<FaultKind>>>,
    /// When they may strike, relative to their step.
    #[serde(default = "every_placement")]
    pub placements: Vec<Placement>,
    /// Services that no fault touches.
    #[serde(default)]
    pub spare: Vec<Located<String>>,
    /// Points that a run does not owe, as the report prints them. `*` stands for any text.
    #[serde(default)]
    pub exclude: Vec<Located<String>>,
    /// How long a pause or a partition lasts.
    #[serde(default = "seconds::<3>", with = "Wait")]
    pub hold: Duration,
    /// How long `delay` holds a call for its caller to give up. It is at least `hold`.
    #[serde(default = "seconds::<35>", with = "Wait")]
    pub max_hold: Duration,
    /// How long late damage is waited for before a kill or a reset can erase it. It may be zero.
    #[serde(default = "seconds::<35>", with = "WaitOrZero")]
    pub watch: Duration,
    /// What `latency` adds to each message.
    #[serde(default = "milliseconds::<300>", with = "Wait")]
    pub latency: Duration,
    /// How often a fault is repeated to make a leak show. It should exceed the largest pool of connections.
    #[serde(default = "usual_repeats")]
    #[schemars(range(max = 200))]
    pub repeats: u32,
    /// The names of the file's own faults.
    #[serde(skip)]
    pub(super) own: BTreeSet<String>,
}

fn usual_repeats() -> u32 {
    16
}

fn every_placement() -> Vec<Placement> {
    vec![Placement::Before, Placement::InFlight, Placement::After]
}

impl FaultsConfig {
    /// Whether faults of this kind are wanted. A built-in kind is not, if a `[[fault]]` has its name.
    pub fn wants(&self, kind: &FaultKind) -> bool {
        match &self.kinds {
            _ if !matches!(kind, FaultKind::Custom(_)) && self.own.contains(kind.name()) => false,
            // By name, since an adapter's kind may have that of a newer built-in one.
            Some(kinds) => kinds.iter().any(|wanted| wanted.name() == kind.name()),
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
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct CommandFault {
    /// Its kind, in reports and in `kinds`.
    #[serde(with = "Name")]
    pub name: Located<String>,
    /// The service that the commands run in. By default, this machine.
    pub service: Option<Located<String>>,
    /// The fault is in force when this command has exited 0.
    #[serde(with = "Command")]
    pub inject: Vec<Template>,
    /// The command that undoes it.
    #[serde(with = "Command")]
    pub heal: Vec<Template>,
    /// A command that exits 0 only while the fault is in force.
    #[serde(default, with = "Command")]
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
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ExploreConfig {
    /// Fixes the order of the trials and every generated value.
    #[serde(default)]
    pub seed: u64,
    /// The time to use.
    #[serde(default, with = "Wait")]
    pub max_time: Option<Duration>,
    /// Stop at the first finding.
    #[serde(default)]
    pub fail_fast: bool,
    /// A partial sweep may pass, and its verdict says that it is a sample.
    #[serde(default)]
    pub sample: bool,
    /// How often a finding is replayed.
    #[serde(default = "usual_attempts")]
    #[schemars(range(min = 1, max = 1000))]
    pub replay_attempts: u32,
    /// How long a finding is shrunk, for each trial of its plan.
    #[serde(default = "seconds::<30>", with = "Wait")]
    pub shrink_time: Duration,
    /// After the sweep, operations are sent in random order until this many have been tried.
    #[schemars(range(min = 1, max = 100_000_000))]
    pub steps: Option<u32>,
    /// With `steps`, the chance that an operation has a fault.
    #[serde(default = "usual_probability", with = "Probability")]
    #[schemars(range(min = 0, max = 1))]
    pub fault_probability: f64,
}

fn usual_attempts() -> u32 {
    Replay::USUAL_ATTEMPTS
}

fn usual_probability() -> f64 {
    0.3
}

/// `[[accept]]`: a known finding that stays visible and does not fail the run.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct Acceptance {
    /// The id of a finding.
    pub finding: Option<String>,
    /// The property that breaks.
    pub property: Option<Located<String>>,
    /// Only when the fault is anchored to this operation.
    pub operation: Option<Located<String>>,
    /// Only under this kind of fault.
    #[serde(default)]
    #[schemars(with = "FaultKind")]
    pub fault: Option<Located<FaultKind>>,
    /// Why it is tolerated.
    #[serde(with = "Reason")]
    pub reason: String,
}

/// `[[exclude_mutant]]`: a wrong answer that the checks need not notice.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct MutantExclusion {
    /// The mutant's id, as the strength report prints it.
    pub id: Located<String>,
    /// Why it does not matter.
    #[serde(with = "Reason")]
    pub reason: String,
}
