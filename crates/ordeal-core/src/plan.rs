//! What to do to an application, as data.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::step::{Moment, Placement, PlannedFault, Step, StepId};
use crate::{Config, Fault, FaultKind, Rival, Target};

const MOST_ACTIONS: usize = 20_000;
const MOST_CLIENTS: usize = 64;

/// Trials that run one after another on one fresh copy of the application.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    /// The trials, in order.
    trials: Vec<Trial>,
    /// How long the invariants are watched after the last trial, for damage that comes late.
    watch_ms: u32,
    /// The least that `hold` under `[faults]` counts as, so that lowering it cannot pass for a fix.
    hold_ms: u32,
    /// The same for `latency`.
    latency_ms: u32,
}

impl Plan {
    /// Its trials, in order.
    pub fn trials(&self) -> &[Trial] {
        &self.trials
    }

    /// The same, to be changed.
    pub fn trials_mut(&mut self) -> &mut [Trial] {
        &mut self.trials
    }

    /// How long the promises are watched after the last trial.
    pub fn watch(&self) -> Duration {
        Duration::from_millis(self.watch_ms.into())
    }

    /// The least that `hold` under `[faults]` counts as.
    pub fn hold(&self) -> Duration {
        Duration::from_millis(self.hold_ms.into())
    }

    /// The least that `latency` under `[faults]` counts as.
    pub fn latency(&self) -> Duration {
        Duration::from_millis(self.latency_ms.into())
    }

    /// Other trials with the same waits.
    #[must_use]
    pub fn with_trials(&self, trials: impl IntoIterator<Item = Trial>) -> Self {
        Self { trials: trials.into_iter().collect(), ..*self }
    }

    /// Has the promises watched for this long after the last trial, for damage that comes late.
    #[must_use]
    pub fn with_watch(self, time: Duration) -> Self {
        Self { watch_ms: milliseconds(time), ..self }
    }

    /// Has a pause or a partition last for at least this long, whatever the configuration says.
    #[must_use]
    pub fn with_hold(self, time: Duration) -> Self {
        Self { hold_ms: milliseconds(time), ..self }
    }

    /// Has `latency` add at least this much, whatever the configuration says.
    #[must_use]
    pub fn with_latency(self, time: Duration) -> Self {
        Self { latency_ms: milliseconds(time), ..self }
    }

    /// The faults of every trial, each with its trial.
    pub fn faults(&self) -> impl Iterator<Item = (&Trial, &PlannedFault)> {
        self.trials.iter().flat_map(|trial| trial.faults.iter().map(move |fault| (trial, fault)))
    }

    /// The name of every operation that it uses.
    pub fn operations(&self) -> BTreeSet<&str> {
        let steps = self.trials.iter().flat_map(|trial| &trial.steps).map(|step| &step.operation);
        steps.chain(self.trials.iter().flat_map(|trial| &trial.recovery)).map(String::as_str).collect()
    }

    /// How many steps and faults it has, with the steps of its recovery passes.
    pub fn actions(&self) -> usize {
        self.trials.iter().map(|trial| trial.steps.len() + trial.faults.len() + trial.recovery.len()).sum()
    }

    /// What makes it unfit to be run, if anything does. A plan that was read from a file may hold anything.
    pub fn flaw(&self) -> Option<&'static str> {
        let is_crowded = |trial: &Trial| trial.clients().len() > MOST_CLIENTS;
        let is_insistent = |trial: &Trial| trial.steps.iter().any(|step| step.retry > Step::MOST_RETRIES);
        let repeats_an_id = |trial: &Trial| {
            trial.steps.iter().map(|step| step.id).collect::<BTreeSet<_>>().len() < trial.steps.len()
        };
        // Whatever its kind, such a fault only discards the answer to its step.
        let is_misaimed = |PlannedFault { fault, placement, .. }: &PlannedFault| {
            let discards = [FaultKind::LoseReply, FaultKind::DelayResponse, FaultKind::CorruptResponse];
            fault.target == Target::Client
                && (!discards.contains(&fault.kind) || *placement == Placement::InRecovery)
        };
        if self.actions() > MOST_ACTIONS || self.trials.iter().any(|it| is_crowded(it) || is_insistent(it)) {
            Some("its plan passes the limit of 20,000 steps and faults, 64 clients or 100 retries")
        } else if self.trials.iter().any(repeats_an_id) {
            Some("two steps of a trial have the same id")
        } else if self.faults().any(|(_, fault)| is_misaimed(fault)) {
            Some("its plan has a fault that cannot be aimed at the client")
        } else {
            None
        }
    }
}

fn milliseconds(time: Duration) -> u32 {
    time.as_millis().try_into().unwrap_or(u32::MAX)
}

impl FromIterator<Trial> for Plan {
    /// The trials run one after another on the same copy of the app.
    fn from_iter<I: IntoIterator<Item = Trial>>(trials: I) -> Self {
        Self { trials: trials.into_iter().collect(), ..Self::default() }
    }
}

impl From<Trial> for Plan {
    fn from(trial: Trial) -> Self {
        Self::from_iter([trial])
    }
}

/// A pass with its faults, then the heal, a recovery pass and the checks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trial {
    /// The scenario that it was made from.
    scenario: String,
    /// Decides every generated value.
    seed: u64,
    /// The steps. Those of one client run in order; clients run side by side.
    pub(crate) steps: Vec<Step>,
    /// The faults.
    pub(crate) faults: Vec<PlannedFault>,
    /// The operations of the recovery pass, which runs only after a fault.
    recovery: Vec<String>,
}

impl Step {
    /// A step of the first client, with the retries that the configuration gives its operation.
    pub fn new(config: &Config, id: StepId, operation: &str) -> Self {
        let retry = config.operation(operation).map_or(0, |operation| operation.retry);
        Self { id, client: 0, operation: operation.to_owned(), retry, after: None, rival: None }
    }
}

impl Trial {
    /// One pass of these operations by one client, without faults.
    pub fn of(config: &Config, scenario: &crate::config::Scenario, seed: u64) -> Self {
        let recovery: Vec<String> = scenario.steps.iter().map(|step| step.value.clone()).collect();
        Self {
            scenario: scenario.name.value.clone(),
            seed,
            steps: steps_of(config, &recovery),
            faults: Vec::new(),
            recovery,
        }
    }

    /// One pass of these operations by one client, without faults. The recovery pass repeats them.
    pub fn new(config: &Config, operations: &[&str]) -> Self {
        let recovery: Vec<String> = operations.iter().map(|name| (*name).to_owned()).collect();
        Self {
            scenario: "custom".to_owned(),
            seed: 0,
            steps: steps_of(config, &recovery),
            faults: Vec::new(),
            recovery,
        }
    }

    /// The scenario that it was made from.
    pub fn scenario(&self) -> &str {
        &self.scenario
    }

    /// What decides its generated values.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// Its steps. Those of one client run in order; clients run side by side.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// Its faults.
    pub fn faults(&self) -> &[PlannedFault] {
        &self.faults
    }

    /// The operations of the recovery pass, which runs only after a fault.
    pub fn recovery(&self) -> &[String] {
        &self.recovery
    }

    /// Its faults, to be changed.
    pub fn faults_mut(&mut self) -> &mut [PlannedFault] {
        &mut self.faults
    }

    /// Replaces its steps. With [`Self::with_faults`], this can say any order of steps and faults.
    #[must_use]
    pub fn with_steps(self, steps: impl IntoIterator<Item = Step>) -> Self {
        Self { steps: steps.into_iter().collect(), ..self }
    }

    /// Replaces its faults.
    #[must_use]
    pub fn with_faults(self, faults: impl IntoIterator<Item = PlannedFault>) -> Self {
        Self { faults: faults.into_iter().collect(), ..self }
    }

    /// Replaces the operations of its recovery pass.
    #[must_use]
    pub fn with_recovery(self, operations: &[&str]) -> Self {
        Self { recovery: operations.iter().map(|name| (*name).to_owned()).collect(), ..self }
    }

    /// Adds a fault at the first step that performs `operation`. If there is no such step the fault
    /// never fires, so that no run of the trial can pass.
    #[must_use]
    pub fn with_fault(mut self, placement: Placement, operation: &str, fault: Fault) -> Self {
        let step =
            self.steps.iter().find(|step| step.operation == operation).map_or(StepId(0), |step| step.id);
        self.faults.push(PlannedFault::new(fault, step, placement));
        self
    }

    /// As [`Self::with_fault`], for a fault that stays in force after the reply. It is for work that goes on then.
    #[must_use]
    pub fn with_lasting_fault(self, placement: Placement, operation: &str, fault: Fault) -> Self {
        let mut trial = self.with_fault(placement, operation, fault);
        trial.faults.iter_mut().rev().take(1).for_each(|planned| planned.lingers = true);
        trial
    }

    /// Adds a client that performs these operations at the same time as the others.
    #[must_use]
    pub fn with_client(mut self, config: &Config, operations: &[&str]) -> Self {
        let client = self.clients().last().map_or(0, |last| last + 1);
        let steps =
            operations.iter().zip(self.next_id()..).map(|(name, id)| Step::new(config, StepId(id), name));
        self.steps.extend(steps.map(|step| Step { client, ..step }));
        self
    }

    /// Holds the first step that performs `operation` at one of its calls, while a second client performs `rival`.
    /// The outcome must be that of the two in some order. The call is named as for [`Fault::on_call`].
    #[must_use]
    pub fn with_race(
        mut self,
        config: &Config,
        operation: &str,
        [caller, callee, call]: [&str; 3],
        rival: &str,
    ) -> Self {
        if let Some(at) = self.steps.iter().position(|step| step.operation == operation) {
            let of = Some(Rival { of: self.steps[at].id, same_values: false });
            self.steps.insert(
                at + 1,
                Step { client: 1, rival: of, ..Step::new(config, StepId(self.next_id()), rival) },
            );
        }
        self.with_fault(Placement::Before, operation, Fault::on_call(FaultKind::Race, caller, callee, call))
    }

    fn next_id(&self) -> u32 {
        self.steps.iter().map(|step| step.id.0).max().unwrap_or_default() + 1
    }

    /// Fixes its generated values. Trials with one seed still get different values on one copy of the app.
    #[must_use]
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The same without faults.
    #[must_use]
    pub fn without_faults(&self) -> Self {
        let mut trial = self.clone();
        trial.retain(|_| true, |_| false);
        trial
    }

    /// Keeps some steps, and some of their faults by position. Nothing goes on waiting for what is gone.
    pub fn retain(&mut self, keeps_step: impl Fn(StepId) -> bool, keeps_fault: impl Fn(usize) -> bool) {
        let ends_a_race = self.race().is_some_and(|steps| steps.iter().any(|it| !keeps_step(it.id)));
        let others: Vec<StepId> =
            self.steps.iter().filter(|it| ends_a_race && it.client > 0).map(|it| it.id).collect();
        let keeps_step = |step: StepId| keeps_step(step) && !others.contains(&step);
        let is_kept = |position: &usize| {
            let PlannedFault { fault, step, .. } = &self.faults[*position];
            keeps_fault(*position) && keeps_step(*step) && !(ends_a_race && fault.kind == FaultKind::Race)
        };
        let kept: Vec<usize> = (0..self.faults.len()).filter(is_kept).collect();
        let moved = |old: usize| kept.iter().position(|position| *position == old);
        let remaining = |moment: Moment| match moment {
            Moment::StepDue(step)
            | Moment::StepSent(step)
            | Moment::StepAttempted(step)
            | Moment::StepEnded(step) => keeps_step(step).then_some(moment),
            Moment::FaultInjected(fault) => moved(fault).map(Moment::FaultInjected),
            Moment::FaultFired(fault) => moved(fault).map(Moment::FaultFired),
            Moment::FaultOver(fault) => moved(fault).map(Moment::FaultOver),
            Moment::PassEnded => Some(moment),
        };
        self.faults = kept.iter().map(|position| self.faults[*position].clone()).collect();
        self.steps.retain(|step| keeps_step(step.id));
        self.steps.iter_mut().for_each(|step| step.after = step.after.and_then(remaining));
        self.faults.iter_mut().for_each(|fault| fault.until = fault.until.and_then(remaining));
        if let Some(first) = self.faults.first_mut().filter(|it| it.placement == Placement::InRecovery) {
            first.placement = Placement::Before;
        }
    }

    /// Its recovery pass, as a trial of its own.
    #[must_use]
    pub fn plain_pass(&self, config: &Config) -> Self {
        Self { steps: steps_of(config, &self.recovery), faults: Vec::new(), ..self.clone() }
    }

    /// The step with this id.
    pub fn step(&self, id: StepId) -> Option<&Step> {
        self.steps.iter().find(|step| step.id == id)
    }

    /// The name of the operation that a fault is anchored to.
    pub fn anchor(&self, fault: &PlannedFault) -> &str {
        self.step(fault.step).map_or("", |step| &step.operation)
    }

    /// The clients that have steps.
    pub fn clients(&self) -> BTreeSet<u32> {
        self.steps.iter().map(|step| step.client).collect()
    }
}

/// One client's steps for these operations, numbered from 1.
pub fn steps_of(config: &Config, operations: &[String]) -> Vec<Step> {
    operations.iter().zip(1..).map(|(name, id)| Step::new(config, StepId(id), name)).collect()
}
