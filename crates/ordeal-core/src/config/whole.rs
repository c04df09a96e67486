//! All the sections together.

use std::collections::HashSet;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;

use super::parse::format::Values;
use super::{
    Acceptance, AppConfig, CommandFault, ExploreConfig, FaultsConfig, Invariant, KubernetesConfig, Located,
    MutantExclusion, Operation, OutsideConfig, Problem, ProcessConfig, Runner, Scenario, Source, Stub,
    TableSpec,
};
use crate::template::JsonTemplate;
use crate::{Fault, FaultKind, RECOVERS, Signature};

/// A whole configuration, checked for everything that needs neither the app nor a database. Only
/// [`Config::parse`] makes one.
#[derive(Clone, Debug, PartialEq, JsonSchema)]
#[schemars(
    title = "ordeal.toml",
    description = "What a client does, and what must stay true after any fault."
)]
pub struct Config {
    /// The text it was read from.
    #[schemars(skip)]
    pub(super) source: Source,
    pub(super) app: AppConfig,
    #[schemars(rename = "process")]
    pub(super) processes: Vec<ProcessConfig>,
    pub(super) kubernetes: Option<KubernetesConfig>,
    pub(super) outside: OutsideConfig,
    #[schemars(rename = "stub")]
    pub(super) stubs: Vec<Stub>,
    /// Values that every pass starts with.
    #[schemars(with = "Values")]
    pub(super) values: IndexMap<String, JsonTemplate>,
    #[schemars(rename = "operation")]
    pub(super) operations: Vec<Operation>,
    /// Without any, there is one that holds every operation.
    #[schemars(rename = "scenario")]
    pub(super) scenarios: Vec<Scenario>,
    #[schemars(rename = "table")]
    pub(super) tables: Vec<TableSpec>,
    #[schemars(rename = "invariant")]
    pub(super) invariants: Vec<Invariant>,
    pub(super) faults: FaultsConfig,
    #[schemars(rename = "fault")]
    pub(super) command_faults: Vec<CommandFault>,
    pub(super) explore: ExploreConfig,
    #[schemars(rename = "accept")]
    pub(super) accepted: Vec<Acceptance>,
    #[schemars(rename = "exclude_mutant")]
    pub(super) excluded_mutants: Vec<MutantExclusion>,
}

impl Config {
    /// The text it was read from.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// `[app]`.
    pub fn app(&self) -> &AppConfig {
        &self.app
    }

    /// Each `[[process]]`.
    pub fn processes(&self) -> &[ProcessConfig] {
        &self.processes
    }

    /// `[kubernetes]`.
    pub fn kubernetes(&self) -> Option<&KubernetesConfig> {
        self.kubernetes.as_ref()
    }

    /// `[outside]`.
    pub fn outside(&self) -> &OutsideConfig {
        &self.outside
    }

    /// Each `[[stub]]`.
    pub fn stubs(&self) -> &[Stub] {
        &self.stubs
    }

    /// `[values]`.
    pub fn values(&self) -> &IndexMap<String, JsonTemplate> {
        &self.values
    }

    /// Each `[[operation]]`.
    pub fn operations(&self) -> &[Operation] {
        &self.operations
    }

    /// Each `[[scenario]]`, or else one that holds every operation.
    pub fn scenarios(&self) -> &[Scenario] {
        &self.scenarios
    }

    /// Each `[[table]]`.
    pub fn tables(&self) -> &[TableSpec] {
        &self.tables
    }

    /// Each `[[invariant]]`.
    pub fn invariants(&self) -> &[Invariant] {
        &self.invariants
    }

    /// `[faults]`.
    pub fn faults(&self) -> &FaultsConfig {
        &self.faults
    }

    /// Each `[[fault]]`.
    pub fn command_faults(&self) -> &[CommandFault] {
        &self.command_faults
    }

    /// `[explore]`.
    pub fn explore(&self) -> &ExploreConfig {
        &self.explore
    }

    /// Each `[[accept]]`.
    pub fn accepted(&self) -> &[Acceptance] {
        &self.accepted
    }

    /// Each `[[exclude_mutant]]`.
    pub fn excluded_mutants(&self) -> &[MutantExclusion] {
        &self.excluded_mutants
    }

    /// Sets `watch` and `max_hold` under `[faults]`, where one is given.
    #[must_use]
    pub fn with_waits(mut self, watch: Option<Duration>, max_hold: Option<Duration>) -> Self {
        self.faults.watch = watch.unwrap_or(self.faults.watch);
        self.faults.max_hold = max_hold.unwrap_or(self.faults.max_hold).max(self.faults.hold);
        self
    }

    /// Lowers `repeats` under `[faults]`, which shortens a sweep.
    #[must_use]
    pub fn with_repeats_at_most(mut self, repeats: u32) -> Self {
        self.faults.repeats = self.faults.repeats.min(repeats);
        self
    }

    /// Drops `context` under `[kubernetes]`.
    #[must_use]
    pub fn without_context(mut self) -> Self {
        self.kubernetes.iter_mut().for_each(|cluster| cluster.context = None);
        self
    }

    /// Drops each invariant with which `is_valid` refuses the configuration.
    #[must_use]
    pub fn with_valid_invariants(mut self, is_valid: impl Fn(&Self) -> bool) -> Self {
        for invariant in std::mem::take(&mut self.invariants) {
            self.invariants.push(invariant);
            if !is_valid(&self) {
                self.invariants.pop();
            }
        }
        self
    }

    /// The runner that `[app]` names, or else the first that is described.
    pub fn runner(&self) -> Runner {
        match self.app.runner {
            Some(runner) => runner,
            None if !self.app.compose.is_empty() => Runner::Compose,
            None if !self.processes.is_empty() => Runner::Process,
            None if self.kubernetes.is_some() => Runner::Kubernetes,
            None => Runner::Compose,
        }
    }

    /// The operation with this name.
    pub fn operation(&self, name: &str) -> Option<&Operation> {
        self.operations.iter().find(|operation| *operation.name == name)
    }

    /// The operations that never run: they are not for setup, and no scenario has them.
    pub fn unused_operations(&self) -> Vec<&Operation> {
        let used: HashSet<&str> =
            self.scenarios.iter().flat_map(|it| &it.steps).map(|step| step.as_str()).collect();
        self.operations.iter().filter(|it| it.is_step() && !used.contains(it.name.as_str())).collect()
    }

    /// Every property that a trial of these operations can judge: their checks, the invariants, `recovers`.
    pub fn properties<'a>(&self, operations: impl IntoIterator<Item = &'a str>) -> Vec<String> {
        let by_name: IndexMap<&str, &Operation> =
            self.operations.iter().map(|it| (it.name.as_str(), it)).collect();
        let checks =
            operations.into_iter().filter_map(|name| by_name.get(name)).flat_map(|it| it.all_properties());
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
                    && accepted.fault.as_ref().is_none_or(|it| it.name() == signature.fault.kind.name())
            }
        };
        self.accepted.iter().find(covers).map(|accepted| accepted.reason.as_str())
    }

    /// The kinds of fault that it names and that are neither built in, a `[[fault]]`, nor among these.
    pub fn unknown_kinds(&self, offered: &[Fault]) -> Vec<Problem> {
        let own = self.command_faults.iter().map(|fault| fault.name.as_str());
        let offered = offered.iter().map(|fault| fault.kind.name());
        let known: indexmap::IndexSet<&str> =
            FaultKind::BUILT_IN.iter().map(FaultKind::name).chain(own).chain(offered).collect();
        let named = self.faults.kinds.iter().flatten().chain(self.accepted.iter().flat_map(|it| &it.fault));
        let problem = |kind: &Located<FaultKind>| {
            Problem::new(&kind.span, format!("unknown kind of fault `{}`", kind.value))
                .suggest(kind.name(), known.iter().copied())
        };
        named.filter(|kind| !known.contains(kind.name())).map(problem).collect()
    }

    /// The invariant with this name.
    pub fn invariant(&self, name: &str) -> Option<&Invariant> {
        self.invariants.iter().find(|invariant| *invariant.name == name)
    }
}
