//! Replays that begin while the trial that they repeat still waits for its deadline, so that the waits pass side by
//! side. The copies that run them lose the trials that they were watching, so a run does this only once, and early.
//!
//! A lone copy calls the trial off for its first replay. A failure on an app with earlier faults would have to wait
//! for the same deadline again on a fresh one.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use ordeal_core::{Plan, Trial};
use ordeal_trace::Purpose;
use tokio::time::Instant;

use super::confirm::{plan_of, trimmed};
use crate::execute::{Job, RunContext, Stop, TrialPolicy, TrialRecord};

/// A correct app often leaves a promise untrue for a moment.
const SHORTEST_DOUBT: Duration = Duration::from_millis(1500);

#[derive(Default)]
pub(super) struct EarlyReplays {
    /// When the first fault was handed out.
    began: Option<Instant>,
    /// The trial with a fault that each copy runs.
    trials: HashMap<usize, Trial>,
    /// The copy whose trial is being replayed, until that has ended.
    suspect: Option<usize>,
    /// How many replays no copy has been given yet.
    lacking: u32,
    replaying: HashSet<usize>,
    has_begun: bool,
    /// The run has one copy, and will get no other.
    pub(super) is_lone: bool,
    /// How many trials with a fault have been handed out.
    handed_out: usize,
    /// The suspect's trial and its replays, unless it has held.
    replayed: Option<Replayed>,
}

pub(super) struct Replayed {
    pub(super) trial: Trial,
    pub(super) plan: Plan,
    pub(super) attempts: Vec<Vec<TrialRecord>>,
}

impl EarlyReplays {
    pub(super) fn note_job(&mut self, copy: usize, job: &Job) {
        if let [trial] = job.plan.trials()
            && !trial.faults().is_empty()
        {
            self.began.get_or_insert_with(Instant::now);
            self.trials.insert(copy, trial.clone());
            self.handed_out += 1;
        }
    }

    /// Makes a suspect of a trial that has been in doubt for longer than the app has ever taken to mend.
    pub(super) fn look(&mut self, context: &RunContext<'_>, attempts: u32) {
        let config = context.config();
        // A wrong guess costs the trials so far, and a right one saves a deadline.
        let is_early = self.began.is_some_and(|it| match self.is_lone {
            true => self.handed_out > 1 && it.elapsed() < config.app().recover_within / 2,
            false => it.elapsed() < 2 * config.app().recover_within,
        });
        let usual = context.background().poll_interval.max(context.profile().slowest_mending);
        let doubt = context.longest_doubt().filter(|(_, time)| *time >= SHORTEST_DOUBT.max(2 * usual));
        let Some((copy, _)) = doubt.filter(|_| is_early && !self.has_begun) else { return };
        let Some(trial) = self.trials.get(&copy).cloned() else { return };
        let polls = |name: &str| config.operation(name).is_some_and(|it| it.within.is_some());
        let awaited = trial.steps().iter().rfind(|step| polls(&step.operation)).map(|step| step.id);
        let plan = trimmed(config, &plan_of(context, std::slice::from_ref(&trial), Duration::ZERO), awaited);
        (self.has_begun, self.suspect) = (true, Some(copy));
        self.lacking = if self.is_lone { 1 } else { attempts };
        self.replayed = Some(Replayed { trial, plan, attempts: Vec::new() });
    }

    /// No further trial begins meanwhile.
    pub(super) fn has_a_suspect(&self) -> bool {
        self.suspect.is_some()
    }

    /// A replay for a free copy, if one is lacking.
    pub(super) fn job_for(&mut self, context: &RunContext<'_>, copy: usize) -> Option<Job> {
        let plan =
            self.replayed.as_ref().filter(|_| self.lacking > 0 && self.suspect.is_some())?.plan.clone();
        self.lacking -= 1;
        self.replaying.insert(copy);
        Some(Job::fresh(plan, TrialPolicy::new(context.config(), Purpose::Test, Stop::Unaccepted(None))))
    }

    /// Whether a copy's job is to end now, if that is decided here.
    pub(super) fn calls_off(&self, copy: usize) -> Option<bool> {
        match self.replaying.contains(&copy) {
            true => Some(self.replayed.is_none()),
            false => self.suspect.is_some_and(|suspect| suspect != copy || self.is_lone).then_some(true),
        }
    }

    /// Takes the records of a replay, and says whether they were one's.
    pub(super) fn learn(&mut self, copy: usize, records: &[TrialRecord]) -> bool {
        let is_a_replay = self.replaying.remove(&copy);
        if let (Some(replayed), true) = (&mut self.replayed, is_a_replay) {
            replayed.attempts.push(records.to_vec());
        }
        is_a_replay
    }

    /// For the end of any job. Gives the replays that have failed although the suspect has not.
    pub(super) fn end_job(&mut self, copy: usize, has_failed: bool) -> Vec<TrialRecord> {
        self.trials.remove(&copy);
        let is_decided =
            |suspect: &mut usize| *suspect == copy && (!self.is_lone || self.lacking == 0 || has_failed);
        let has_held = self.suspect.take_if(is_decided).is_some() && !has_failed;
        let Some(replayed) = self.replayed.take_if(|_| has_held) else { return Vec::new() };
        let failed: Vec<TrialRecord> =
            replayed.attempts.iter().flatten().filter(|it| it.is_final).cloned().collect();
        // On a lone copy it is the first sight and the first replay in one.
        if let ([record], true) = (&failed[..], self.is_lone) {
            self.replayed = Some(Replayed { trial: record.planned.clone(), ..replayed });
        }
        failed
    }

    pub(super) fn take(&mut self, failed: &Trial) -> Option<Replayed> {
        self.replayed.take_if(|replayed| replayed.trial == *failed)
    }
}
