//! The state of a trial that is running, which its clients and its faults share.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use ordeal_core::{Failure, Moment, PlannedFault, StepId, Trial};
use ordeal_oracle::judge::Standing;
use ordeal_trace::Position;
use parking_lot::Mutex;

use super::client::Client;
use super::clock::Mark;
use super::events::Events;
use super::{AppCopy, TrialPolicy};

/// What the clients and the faults of a running trial share.
pub(super) struct TrialRun<'t> {
    pub(super) copy: &'t AppCopy<'t>,
    pub(super) trial: &'t Trial,
    pub(super) number: u32,
    pub(super) policy: &'t TrialPolicy,
    /// The trials of its plan, which say where a failure is placed.
    plan: &'t [Trial],
    pub(super) events: Events,
    pub(super) healing: Mutex<Healing>,
    /// The first sign that the app felt something.
    pub(super) sign: Mutex<Option<String>>,
    pub(super) was_throttled: AtomicBool,
}

/// How far the app is from its faults.
#[derive(Clone, Debug, Default)]
pub(super) struct Healing {
    pub(super) active: usize,
    pub(super) healed: Option<Mark>,
    pub(super) ready: Option<Mark>,
    /// How much of `recover_within` it took to become ready.
    pub(super) down: Duration,
    /// What a service that was started again gets on top, since a fresh app too is slower than its readiness says.
    pub(super) grace: Duration,
    /// Why the app was not ready by the end of `recover_within`.
    pub(super) never_ready: Option<String>,
}

impl<'t> TrialRun<'t> {
    pub(super) fn new(
        copy: &'t AppCopy<'t>,
        trial: &'t Trial,
        number: u32,
        policy: &'t TrialPolicy,
        plan: &'t [Trial],
    ) -> Self {
        let (events, healing, sign, was_throttled) = Default::default();
        Self { copy, trial, number, policy, plan, events, healing, sign, was_throttled }
    }

    pub(super) fn new_client(&self) -> Client {
        self.copy.life.client.lock().clone()
    }

    /// The faults that are anchored to a step, each with its position.
    pub(super) fn faults_at(&self, step: StepId) -> Vec<(usize, &'t PlannedFault)> {
        self.trial.faults().iter().enumerate().filter(|(_, fault)| fault.step == step).collect()
    }

    /// Waits until the faults that start at an event are in force.
    pub(super) async fn await_injection(&self, start: Moment) {
        for (index, fault) in self.trial.faults().iter().enumerate() {
            if fault.start(index) == start {
                self.events.wait(Moment::FaultInjected(index)).await;
            }
        }
    }

    /// Whether every fault that has come due is over.
    pub(super) fn is_calm(&self) -> bool {
        self.trial.faults().iter().enumerate().all(|(index, fault)| match fault.start(index) {
            _ if self.events.has(Moment::FaultOver(index)) => true,
            Moment::FaultOver(_) => false,
            start => !self.events.has(start),
        })
    }

    pub(super) fn healing(&self) -> Healing {
        self.healing.lock().clone()
    }

    /// What is left of the time for a recovery, once the app is ready.
    pub(super) fn time_to_recover(&self) -> Duration {
        let healing = self.healing();
        self.copy.config().app().recover_within.saturating_sub(healing.down) + healing.grace
    }

    pub(super) fn note_heal(&self) {
        self.healing.lock().healed = Some(self.copy.clock.now());
    }

    pub(super) fn give_up(&self, obstacle: String) {
        self.healing.lock().never_ready.get_or_insert(obstacle);
    }

    pub(super) fn note_sign(&self, sign: String) {
        self.sign.lock().get_or_insert(sign);
    }

    /// Whether a time is up that runs from the last heal, and from `since` at the earliest.
    pub(super) fn is_overdue(&self, since: Mark, time: Duration) -> bool {
        let healing = self.healing();
        healing.active == 0 && self.copy.clock.since(since.or_later(healing.healed)) >= time
    }

    pub(super) fn standing(&self, position: &Position) -> Standing {
        self.copy.journal().judge.standing(position)
    }

    fn is_final(&self, failure: &Failure) -> bool {
        self.policy.stop.is_at(self.copy.config(), self.plan, failure)
    }

    /// Whether a promise has broken that ends the trial.
    pub(super) fn has_final_failure(&self) -> bool {
        let judged = self.copy.journal().judge.judged();
        judged.is_some_and(|judged| judged.failures().any(|failure| self.is_final(failure)))
    }

    /// Whether an answer so far was wrong for good, and that ends the trial.
    pub(super) fn has_wrong_answer(&self) -> bool {
        let is_for_good = |failure: &&Failure| {
            let operation =
                failure.request.as_ref().and_then(|it| self.copy.config().operation(&it.operation));
            operation.is_some_and(|operation| operation.within.is_none())
        };
        let journal = self.copy.journal();
        let judged = journal.judge.has_doubted().then(|| journal.judge.judged()).flatten();
        judged
            .is_some_and(|judged| judged.failures().filter(is_for_good).any(|failure| self.is_final(failure)))
    }
}
