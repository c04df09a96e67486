//! Runs plans on fresh copies to see whether one failure comes back, and remembers what came of each.

use std::time::Duration;

use ordeal_core::evidence::Phase;
use ordeal_core::{Failure, FaultKind, Plan, RECOVERS, Replay, Trial};
use ordeal_oracle::findings::Witness;
use tokio::time::Instant;

use super::Pool;
use super::control::{self, Control};
use super::early::Replayed;
use crate::error::Fallible;
use crate::execute::{Job, Load, Stop, TrialPolicy, TrialRecord};
use crate::search::Shrinker;

/// A longer plan gets no more time for its shrinking.
const MOST_TRIALS_TIMED: u32 = 20;

pub(super) struct Replays<'p, 'a> {
    pub(super) pool: &'p mut Pool<'a>,
    sought: &'p Failure,
    policy: TrialPolicy,
    /// How often a finding is replayed.
    attempts: u32,
    /// How long a replay waits if its plan has outlasted the deadline already.
    short_patience: Option<Duration>,
    /// The machine had room to spare at the first sight, so replays side by side most likely disturb none.
    pub(super) expects_calm: bool,
    tried: Vec<Tried>,
}

#[derive(Clone, Default)]
pub(super) struct Tried {
    plan: Plan,
    pub(super) replay: Replay,
    pub(super) witness: Option<Witness>,
    /// It failed in an attempt that no other copy got in the way of.
    fails_alone: bool,
    /// It failed in an attempt that the machine's load cannot explain.
    pub(super) fails_unstarved: bool,
    /// It failed after all the time that the promise has, on a fresh app that nothing disturbed.
    pub(super) has_outlasted: bool,
    pub(super) was_cut_short: bool,
    /// The most faults that an attempt has taken to fail.
    faults_needed: usize,
    /// Whether it held without its faults, if that was run beside its replays.
    control_held: Option<bool>,
}

#[derive(Clone, Copy)]
struct Attempt {
    is_alone: bool,
    /// It did not wait for the whole deadline.
    is_short: bool,
    /// It is one of its plan's replays.
    counts: bool,
}

enum Task {
    Replay(Plan),
    Control(Plan),
}

impl<'p, 'a: 'p> Replays<'p, 'a> {
    pub(super) fn new(
        pool: &'p mut Pool<'a>,
        sought: &'p Failure,
        policy: TrialPolicy,
        attempts: u32,
        short_patience: Option<Duration>,
    ) -> Self {
        Self { pool, sought, policy, attempts, short_patience, expects_calm: false, tried: Vec::new() }
    }

    /// How many attempts there have been, of all plans.
    pub(super) fn total(&self) -> u32 {
        self.tried.iter().map(|tried| tried.replay.attempted).sum()
    }

    pub(super) fn entry(&mut self, plan: &Plan) -> &mut Tried {
        match self.tried.iter().position(|tried| tried.plan == *plan) {
            Some(index) => &mut self.tried[index],
            None => self.tried.push_mut(Tried { plan: plan.clone(), ..Tried::default() }),
        }
    }

    /// Counts the replays that ran beside the first sight, and gives their plan if one brought the failure back.
    pub(super) fn take_in(&mut self, Replayed { plan, attempts, .. }: Replayed) -> Option<Plan> {
        // They ended at their first failure, which may be another.
        let is_decided =
            |last: &TrialRecord| !last.is_final || last.judged.failures().any(|it| it.is_like(self.sought));
        let decided: Vec<_> =
            attempts.iter().filter(|records| records.last().is_some_and(is_decided)).collect();
        for records in decided {
            self.note(&plan, records, Attempt { is_alone: false, is_short: false, counts: true });
        }
        (self.entry(&plan).replay.reproduced > 0).then_some(plan)
    }

    /// `likely` or else `whole`, with its replays counted, if it brings the failure back.
    pub(super) async fn first_that_fails(&mut self, likely: Plan, whole: &Plan) -> Fallible<Option<Plan>> {
        if self.entry(&likely).replay.attempted == 0 {
            self.count_some(&likely).await?;
        }
        if self.entry(&likely).replay.reproduced > 0 {
            self.count(&likely).await?;
            if self.fails_alone(&likely).await? {
                return self.steadier(whole, likely).await.map(Some);
            }
        }
        // What failed only beside other copies is no evidence.
        for tried in self.tried.iter_mut().filter(|tried| !tried.fails_alone) {
            tried.replay =
                Replay { attempted: tried.replay.attempted - tried.replay.reproduced, reproduced: 0 };
            tried.witness = None;
        }
        if likely == *whole && self.pool.size() == 1 || !self.fails_alone(whole).await? {
            return Ok(None);
        }
        self.count(whole).await.map(|_| Some(whole.clone()))
    }

    /// A plan that repeats one trial, up to where it fails, with its replays counted. An attempt ends at its failure,
    /// so each shows that fewer repeats hold, and counts for the shorter plan.
    pub(super) async fn as_often_as_needed(&mut self, repeated: &Plan) -> Fallible<Option<Plan>> {
        if self.first_that_fails(repeated.clone(), repeated).await?.is_none() {
            return Ok(None);
        }
        let mut shorter = self.entry(repeated).clone();
        shorter.plan =
            repeated.with_trials(repeated.trials().iter().take(shorter.faults_needed.max(1)).cloned());
        self.tried.retain(|tried| tried.plan != shorter.plan);
        Ok(Some(self.tried.push_mut(shorter).plan.clone()))
    }

    /// The smallest plan that fails as often as this one, with its replays counted, and whether shrinking came to
    /// its end there.
    pub(super) async fn smallest(&mut self, whole: &Plan) -> Fallible<(Plan, bool)> {
        let (smallest, is_minimal) = self.shrink(whole).await?;
        self.count(&smallest).await?;
        // Smaller plans were tried side by side, and `verify` will run this one alone.
        if !self.fails_alone(&smallest).await? {
            return self.count(whole).await.map(|_| (whole.clone(), false));
        }
        let steadier = self.steadier(whole, smallest.clone()).await?;
        let is_minimal = is_minimal && steadier == smallest;
        Ok((steadier, is_minimal))
    }

    /// A plan that has been counted, unless the whole one fails more often.
    async fn steadier(&mut self, whole: &Plan, smaller: Plan) -> Fallible<Plan> {
        let own = self.entry(&smaller).replay;
        if own.reproduced < own.attempted && smaller != *whole {
            let of_whole = self.count(whole).await?;
            if of_whole.reproduced * own.attempted > own.reproduced * of_whole.attempted
                && self.fails_alone(whole).await?
            {
                return Ok(whole.clone());
            }
        }
        Ok(smaller)
    }

    pub(super) async fn control(&mut self, plan: &Plan) -> Fallible<Control> {
        match self.entry(plan).control_held {
            Some(true) => Ok(Control::Holds),
            _ => control::without_faults(self.pool, plan, self.sought).await,
        }
    }

    fn patience_for(&self, plan: &Plan) -> Option<Duration> {
        self.short_patience.filter(|_| self.tried.iter().any(|it| it.has_outlasted && it.plan == *plan))
    }

    fn job(&self, plan: &Plan) -> Job {
        Job::fresh(
            plan.clone(),
            TrialPolicy { short_patience: self.patience_for(plan), ..self.policy.clone() },
        )
    }

    fn note(
        &mut self,
        plan: &Plan,
        records: &[TrialRecord],
        Attempt { is_alone, is_short, counts }: Attempt,
    ) {
        let sought = self.sought;
        let failed = records
            .last()
            .filter(|last| last.judged.purpose.tests_the_app())
            .and_then(|last| Some((last, last.judged.failures().find(|it| it.is_like(sought))?)));
        // A fault of the user's own may reach beyond its copy.
        let is_contained = plan.trials().len() == 1
            && plan.faults().all(|(_, it)| !matches!(it.fault.kind, FaultKind::Custom(_)));
        let tried = self.entry(plan);
        tried.replay.attempted += u32::from(counts || failed.is_none());
        let Some((record, failure)) = failed else { return };
        tried.replay.reproduced += u32::from(counts);
        let is_undisturbed = is_alone || is_contained && record.load == Load::Calm;
        tried.fails_alone |= is_undisturbed;
        tried.has_outlasted |= is_undisturbed && record.load < Load::Busy;
        tried.was_cut_short |= is_short;
        tried.faults_needed =
            tried.faults_needed.max(records.iter().map(|it| it.planned.faults().len()).sum());
        tried.fails_unstarved |= record.load != Load::Starved;
        // One that was cut short has not seen what the finding says.
        if !is_short {
            tried.witness = Some(record.witness(failure));
        }
    }

    /// Runs tasks side by side, each on a fresh app.
    async fn run(&mut self, tasks: &[Task], spares_the_last: bool) -> Fallible {
        let job = |task: &Task| match task {
            Task::Replay(plan) => self.job(plan),
            Task::Control(plan) => control::job(self.pool.context.config(), plan, self.sought),
        };
        let jobs: Vec<Job> = tasks.iter().map(job).collect();
        let are_short: Vec<bool> = jobs.iter().map(|job| job.policy.short_patience.is_some()).collect();
        let (all, last_ran_alone) = self.pool.run_all(jobs, spares_the_last).await?;
        for (number, (task, records)) in (1..).zip(tasks.iter().zip(all)) {
            match task {
                Task::Replay(plan) => {
                    let (is_alone, is_short) =
                        (last_ran_alone && number == tasks.len(), are_short[number - 1]);
                    self.note(plan, &records, Attempt { is_alone, is_short, counts: true });
                }
                Task::Control(plan) => {
                    self.entry(plan).control_held = Some(!records.iter().any(|it| it.is_final))
                }
            }
        }
        Ok(())
    }

    /// No contention of Ordeal's own making may confirm a failure. An attempt that this takes counts as a
    /// replay if one is still lacking, or if it goes against the others.
    pub(super) async fn fails_alone(&mut self, plan: &Plan) -> Fallible<bool> {
        if !self.entry(plan).fails_alone {
            let records = self.pool.run_alone(self.job(plan)).await?;
            let counts = self.lacking(plan) > 0 || self.entry(plan).replay.reproduced == 0;
            let is_short = self.patience_for(plan).is_some();
            self.note(plan, &records, Attempt { is_alone: true, is_short, counts });
        }
        Ok(self.entry(plan).fails_alone)
    }

    fn lacking(&mut self, plan: &Plan) -> usize {
        self.attempts.saturating_sub(self.entry(plan).replay.attempted) as usize
    }

    async fn count(&mut self, plan: &Plan) -> Fallible<Replay> {
        while self.lacking(plan) > 0 {
            self.count_some(plan).await?;
        }
        Ok(self.entry(plan).replay)
    }

    /// A round can take a whole deadline, so it has as many replays as there are copies. Spare ones run the control,
    /// and what shrinking would try first.
    async fn count_some(&mut self, plan: &Plan) -> Fallible {
        let (lacking, copies) = (self.lacking(plan), self.pool.size());
        let needs_control = self.entry(plan).control_held.is_none() && plan.faults().next().is_some();
        let spare = needs_control.then(|| Task::Control(plan.clone())).into_iter();
        let spare = spare.chain(self.untried(self.shrinker(plan)).map(Task::Replay));
        let mut tasks: Vec<Task> = spare.take(copies.saturating_sub(lacking)).collect();
        tasks.extend((0..lacking.min(copies)).map(|_| Task::Replay(plan.clone())));
        let spares_the_last = lacking <= copies && !self.expects_calm && !self.entry(plan).fails_alone;
        self.run(&tasks, spares_the_last).await
    }

    fn shrinker(&self, plan: &Plan) -> Shrinker<'p> {
        let failed = self.sought.request.as_ref().filter(|it| it.phase == Phase::Main);
        Shrinker::new(self.pool.context.config(), plan.clone(), failed.map(|it| it.operation.as_str()))
    }

    /// A scenario that fails as it is written has nothing to lose: every replay warms the app up with all of it.
    fn is_worth_trying(&self, plan: &Plan) -> bool {
        plan.faults().next().is_some() || self.sought.property != RECOVERS && !self.is_plain_scenario()
    }

    fn is_plain_scenario(&self) -> bool {
        let is_plain =
            |trial: &Trial| trial.faults().is_empty() && trial.steps().len() <= trial.recovery().len();
        self.tried.iter().all(|tried| matches!(tried.plan.trials(), [only] if is_plain(only)))
    }

    /// What a shrinker would propose if nothing failed, leaving out what need not be run.
    fn untried(&self, mut shrinker: Shrinker<'p>) -> impl Iterator<Item = Plan> {
        let is_tried = |plan: &Plan| self.tried.iter().any(|tried| tried.plan == *plan);
        std::iter::from_fn(move || shrinker.propose())
            .filter(move |plan| self.is_worth_trying(plan) && !is_tried(plan))
    }

    /// A step or an invariant may expect what a write did. Without that write it fails on a correct app too, so
    /// what is left of a plan must be seen to pass without faults.
    async fn is_sound(&mut self, larger: &Plan, smaller: &Plan) -> Fallible<bool> {
        let config = self.pool.context.config();
        if !control::skips_a_write(config, larger, smaller) {
            return Ok(true);
        }
        let mut job = control::job(config, smaller, self.sought);
        job.policy.stop = Stop::Any;
        let holds = !self.pool.run_alone(job).await?.iter().any(|record| record.judged.failed());
        self.entry(smaller).control_held = Some(holds);
        Ok(holds)
    }

    /// The smallest plan found, and whether the search came to its end within its time.
    async fn shrink(&mut self, plan: &Plan) -> Fallible<(Plan, bool)> {
        if self.is_plain_scenario() {
            return Ok((plan.clone(), false));
        }
        self.pool.context.stage("shrinking");
        let time = self.pool.context.config().explore().shrink_time;
        let (began, time) =
            (Instant::now(), time.saturating_mul(MOST_TRIALS_TIMED.min(plan.trials().len() as u32)));
        let (mut shrinker, copies) = (self.shrinker(plan), self.pool.size());
        while let Some(smaller) = shrinker.propose() {
            // The control has shown what the plan does without its only fault.
            let is_the_control =
                smaller.faults().next().is_none() && self.entry(plan).control_held == Some(true);
            if self.is_worth_trying(&smaller) && !is_the_control && self.entry(&smaller).replay.attempted == 0
            {
                if began.elapsed() >= time {
                    return Ok((shrinker.best().clone(), false));
                }
                // The other copies try what comes next if this one passes: further plans, then the count.
                let further = self.untried(shrinker.clone());
                let mut plans: Vec<Plan> =
                    [smaller.clone()].into_iter().chain(further).take(copies).collect();
                let lacking = self.lacking(shrinker.best()).min(copies - plans.len());
                plans.extend(std::iter::repeat_n(shrinker.best().clone(), lacking));
                self.run(&plans.into_iter().map(Task::Replay).collect::<Vec<_>>(), false).await?;
            }
            if self.entry(&smaller).replay.reproduced > 0 && self.is_sound(shrinker.best(), &smaller).await? {
                shrinker.accept(smaller);
            }
        }
        Ok((shrinker.best().clone(), true))
    }
}
