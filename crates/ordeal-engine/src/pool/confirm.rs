//! Turns a failure into a finding: brings it back on a fresh app, shrinks it, and counts its replays.

use std::time::Duration;

use ordeal_core::{Failure, FaultKind, Finding, Phase, Plan, PlanSize, RECOVERS, Replay, Step, Trial};
use ordeal_oracle::findings::Witness;
use ordeal_trace::Purpose;
use tokio::time::Instant;

use super::Pool;
use super::control::{self, Control};
use crate::error::Fallible;
use crate::execute::{Job, Load, RunContext, Stop, TrialPolicy, TrialRecord};
use crate::milliseconds;
use crate::search::Shrinker;

pub(super) const SHORT_WATCH: Duration = Duration::from_secs(1);

/// What came of looking into a failure.
pub(super) enum Confirmation {
    /// With every failure of the trials that show it.
    Found(Finding, Vec<Failure>),
    /// With a clause that says why it is no finding.
    Unconfirmed(Finding, &'static str),
    /// Ordeal or the machine caused it, so its trial is to be run again.
    NotTheApps,
}

struct Confirmer<'p, 'a> {
    pool: &'p mut Pool<'a>,
    sought: &'p Failure,
    policy: TrialPolicy,
    /// How often the result is replayed.
    attempts: u32,
    shrink_until: Instant,
    tried: Vec<Tried>,
}

#[derive(Default)]
struct Tried {
    plan: Plan,
    replay: Replay,
    witness: Option<Witness>,
    /// It failed in an attempt that no other copy got in the way of.
    fails_alone: bool,
    /// It failed in an attempt that the machine's load cannot explain.
    fails_unstarved: bool,
}

/// The plan that a finding gets, and what it was shrunk from if shrinking came to its end.
type Chosen = (Plan, Option<PlanSize>);

/// `time` is for shrinking.
pub(super) async fn confirm(
    pool: &mut Pool<'_>,
    record: &TrialRecord,
    failure: &Failure,
    attempts: u32,
    time: Duration,
) -> Fallible<Confirmation> {
    let (context, first_sight) = (pool.context, record.witness(failure));
    let had_faults = record.history.iter().any(|trial| !trial.faults.is_empty());
    if !had_faults && control::is_used_up(pool, record).await? {
        return Ok(Confirmation::NotTheApps);
    }
    context.stage(format!("{} broke; replaying on a fresh app", failure.property));
    let mut policy = TrialPolicy::new(context.config(), Purpose::Test, Stop::Like(failure.clone().into()));
    if !had_faults {
        // The first sight has had all the time of a cold app.
        policy.warm_up /= 5;
    }
    let shrink_until = Instant::now() + time;
    let mut confirmer =
        Confirmer { pool, sought: failure, policy, attempts, shrink_until, tried: Vec::new() };

    let last = &record.history[record.history.len().saturating_sub(1)..];
    let watch = if record.judged.purpose == Purpose::Watch { lateness(record) } else { Duration::ZERO };
    let alone = plan_of(context, last, watch);
    let of_origin =
        first_sight.origin().map(|(trial, after)| plan_of(context, std::slice::from_ref(trial), 2 * after));
    // A trial that loses data loses that of earlier trials too, so it comes first unless it was only a watch.
    let mut suspects: Vec<Plan> = [alone.clone()].into_iter().chain(of_origin).collect();
    if record.judged.purpose == Purpose::Watch {
        suspects.reverse();
    }
    let mut chosen = None;
    for suspect in &suspects {
        if chosen.is_none() {
            chosen = confirmer.try_alone(suspect).await?;
        }
    }
    if chosen.is_none() && had_faults && control::is_used_up(confirmer.pool, record).await? {
        return Ok(Confirmation::NotTheApps);
    }
    if chosen.is_none() {
        chosen = confirmer.search(&record.history).await?;
    }

    let is_deadline = context.workload.rules.is_missed_deadline(failure);
    let Some((plan, shrunk_from)) = chosen else {
        if is_deadline && record.load >= Load::Busy {
            context.note("a deadline was missed while the machine was overloaded and never again, so its trial was repeated");
            return Ok(Confirmation::NotTheApps);
        }
        let attempted = confirmer.tried.iter().map(|tried| tried.replay.attempted).sum();
        let finding = context.finding(first_sight, alone, Replay { attempted, reproduced: 0 }, None);
        return Ok(Confirmation::Unconfirmed(finding, "broke once and not in any replay"));
    };
    let Tried { replay, witness, fails_unstarved, .. } = std::mem::take(confirmer.entry(&plan));
    let witness = witness.unwrap_or_else(|| first_sight.clone());
    if is_deadline && !fails_unstarved {
        let reason = "missed its deadline only on a machine so overloaded that the app was slow without a fault too; \
                      run it again on a quiet one, or with fewer --jobs";
        return Ok(Confirmation::Unconfirmed(context.finding(witness, plan, replay, shrunk_from), reason));
    }
    match control::without_faults(pool, &plan, failure).await? {
        Control::Holds => control::at_the_same_pace(pool, &plan, &witness).await?,
        Control::UsedUp => return Ok(Confirmation::NotTheApps),
        Control::Fails(control, failure) => {
            return Box::pin(confirm(pool, &control, &failure, attempts, time)).await;
        }
    }
    let failures = [first_sight.failures(), witness.failures()].concat();
    Ok(Confirmation::Found(context.finding(witness, plan, replay, shrunk_from), failures))
}

/// Twice the time that a watch had lasted when its failure showed.
fn lateness(watch: &TrialRecord) -> Duration {
    2 * watch
        .entries
        .first()
        .zip(watch.entries.last())
        .map_or(Duration::ZERO, |(first, last)| last.at.since(first.at))
}

/// A plan of these trials, after which late damage is watched for at least as long as a poller may take.
fn plan_of(context: &RunContext<'_>, trials: &[Trial], late: Duration) -> Plan {
    let config = context.config();
    let short = if config.invariants.is_empty() {
        Duration::ZERO
    } else {
        SHORT_WATCH.max(2 * context.background().poll_interval)
    };
    let has_faults = trials.iter().any(|trial| !trial.faults.is_empty());
    Plan {
        trials: trials.to_vec(),
        watch_ms: if has_faults { milliseconds(short.max(late.min(config.faults.watch))) } else { 0 },
        hold_ms: milliseconds(config.faults.hold),
        latency_ms: milliseconds(config.faults.latency),
    }
}

impl Confirmer<'_, '_> {
    /// A plan of one trial without the reads that follow its faults and its failure, which is most often the
    /// smallest. A write stays, since it may be what keeps the promise.
    fn trimmed(&self, whole: &Plan) -> Plan {
        let (config, mut plan) = (self.pool.context.config(), whole.clone());
        let request = self.sought.request.as_ref().filter(|it| it.phase == Phase::Main);
        for trial in &mut plan.trials {
            let last = trial.faults.iter().map(|it| it.step).chain(request.map(|it| it.step)).max();
            let is_spare = |step: &mut Step| {
                last.is_some_and(|last| step.id > last)
                    && config.operation(&step.operation).is_some_and(|it| it.read_only)
            };
            while trial.steps.pop_if(is_spare).is_some() {}
        }
        plan
    }

    /// Each round can take a whole deadline, so the likely answer is counted at once, on all copies.
    async fn try_alone(&mut self, whole: &Plan) -> Fallible<Option<Chosen>> {
        let (likely, copies) = (self.trimmed(whole), self.pool.size());
        if self.entry(&likely).replay.attempted == 0 {
            let mut plans = vec![likely.clone(); self.lacking(&likely).min(copies)];
            plans.extend(self.untried(self.shrinker(&likely)).take(copies - plans.len()));
            self.attempt(&plans).await?;
        }
        if self.entry(&likely).replay.reproduced > 0 {
            let (smallest, is_minimal) = self.shrink(&likely).await?;
            if self.fails_alone(&smallest).await? {
                return self.steadier(whole, smallest, is_minimal).await.map(Some);
            }
        }
        // What failed only beside other copies is no evidence.
        for tried in self.tried.iter_mut().filter(|tried| !tried.fails_alone) {
            tried.replay =
                Replay { attempted: tried.replay.attempted - tried.replay.reproduced, reproduced: 0 };
            tried.witness = None;
        }
        if likely == *whole && copies == 1 { Ok(None) } else { self.shrink_if_it_fails(whole).await }
    }

    /// The damage may have come late, or from several faults on the same app, or may come only now and then.
    async fn search(&mut self, history: &[Trial]) -> Fallible<Option<Chosen>> {
        let context = self.pool.context;
        let suffix =
            |count: usize, watch| plan_of(context, &history[history.len().saturating_sub(count)..], watch);
        let doubling = std::iter::successors(Some(1), |count| (*count < history.len()).then(|| count * 2));
        let soon = doubling.skip(1).chain([1, 1]).map(|count| suffix(count, context.config().faults.hold));
        let plans: Vec<Plan> = soon.chain([suffix(history.len(), context.config().faults.watch)]).collect();
        for whole in plans {
            if let Some(chosen) = self.shrink_if_it_fails(&whole).await? {
                return Ok(Some(chosen));
            }
        }
        Ok(None)
    }

    async fn shrink_if_it_fails(&mut self, whole: &Plan) -> Fallible<Option<Chosen>> {
        if !self.fails_alone(whole).await? {
            return Ok(None);
        }
        let (smallest, is_minimal) = self.shrink(whole).await?;
        // Smaller plans were tried side by side, and `verify` will run this one alone.
        if self.fails_alone(&smallest).await? {
            return self.steadier(whole, smallest, is_minimal).await.map(Some);
        }
        self.count(whole).await?;
        Ok(Some((whole.clone(), None)))
    }

    /// Counts the replays of the smallest plan, and keeps it unless the whole one fails more often.
    async fn steadier(&mut self, whole: &Plan, smallest: Plan, is_minimal: bool) -> Fallible<Chosen> {
        let of_smallest = self.count(&smallest).await?;
        if of_smallest.reproduced < of_smallest.attempted && smallest != *whole {
            let of_whole = self.count(whole).await?;
            if of_whole.reproduced * of_smallest.attempted > of_smallest.reproduced * of_whole.attempted
                && self.fails_alone(whole).await?
            {
                return Ok((whole.clone(), None));
            }
        }
        Ok((smallest, is_minimal.then(|| PlanSize::from(whole))))
    }

    fn entry(&mut self, plan: &Plan) -> &mut Tried {
        match self.tried.iter().position(|tried| tried.plan == *plan) {
            Some(index) => &mut self.tried[index],
            None => self.tried.push_mut(Tried { plan: plan.clone(), ..Tried::default() }),
        }
    }

    /// `counts` says whether the attempt is one of the plan's replays.
    fn note(&mut self, plan: &Plan, records: &[TrialRecord], ran_alone: bool, counts: bool) {
        let sought = self.sought;
        let failed = records
            .last()
            .and_then(|last| Some((last, last.judged.failures().find(|it| it.is_like(sought))?)));
        // A fault of the user's own may reach beyond its copy.
        let is_contained = plan.trials.len() == 1
            && plan.faults().all(|(_, it)| !matches!(it.fault.kind, FaultKind::Custom(_)));
        let tried = self.entry(plan);
        tried.replay.attempted += u32::from(counts || failed.is_none());
        let Some((record, failure)) = failed else { return };
        tried.replay.reproduced += u32::from(counts);
        tried.fails_alone |= ran_alone || is_contained && record.load == Load::Calm;
        tried.fails_unstarved |= record.load != Load::Starved;
        tried.witness = Some(record.witness(failure));
    }

    /// Runs plans side by side, each on a fresh app.
    async fn attempt(&mut self, plans: &[Plan]) -> Fallible {
        let jobs = plans.iter().map(|plan| Job::fresh(plan.clone(), self.policy.clone())).collect();
        for (plan, records) in plans.iter().zip(self.pool.run_all(jobs).await?) {
            self.note(plan, &records, plans.len() == 1, true);
        }
        Ok(())
    }

    /// No contention of Ordeal's own making may confirm a failure. An attempt that this takes counts as a
    /// replay if one is still lacking, or if it goes against the others.
    async fn fails_alone(&mut self, plan: &Plan) -> Fallible<bool> {
        if !self.entry(plan).fails_alone {
            let records = self.pool.run_alone(Job::fresh(plan.clone(), self.policy.clone())).await?;
            let counts = self.lacking(plan) > 0 || self.entry(plan).replay.reproduced == 0;
            self.note(plan, &records, true, counts);
        }
        Ok(self.entry(plan).fails_alone)
    }

    fn lacking(&mut self, plan: &Plan) -> usize {
        self.attempts.saturating_sub(self.entry(plan).replay.attempted) as usize
    }

    async fn count(&mut self, plan: &Plan) -> Fallible<Replay> {
        while let lacking @ 1.. = self.lacking(plan) {
            self.attempt(&vec![plan.clone(); lacking.min(self.pool.size())]).await?;
        }
        Ok(self.entry(plan).replay)
    }
}

impl<'p, 'a: 'p> Confirmer<'p, 'a> {
    fn shrinker(&self, plan: &Plan) -> Shrinker<'p> {
        let failed = self.sought.request.as_ref().filter(|it| it.phase == Phase::Main);
        Shrinker::new(self.pool.context.config(), plan.clone(), failed.map(|it| it.operation.as_str()))
    }

    /// A scenario that fails as it is written has nothing to lose: every replay warms the app up with all of it.
    fn is_worth_trying(&self, plan: &Plan) -> bool {
        plan.faults().next().is_some() || self.sought.property != RECOVERS && !self.is_plain_scenario()
    }

    fn is_plain_scenario(&self) -> bool {
        let is_plain = |trial: &Trial| trial.faults.is_empty() && trial.steps.len() <= trial.recovery.len();
        self.tried.iter().all(|tried| matches!(&tried.plan.trials[..], [only] if is_plain(only)))
    }

    /// What a shrinker would propose if nothing failed, leaving out what need not be run.
    fn untried(&self, mut shrinker: Shrinker<'p>) -> impl Iterator<Item = Plan> {
        let is_tried = |plan: &Plan| self.tried.iter().any(|tried| tried.plan == *plan);
        std::iter::from_fn(move || shrinker.propose())
            .filter(move |plan| self.is_worth_trying(plan) && !is_tried(plan))
    }

    /// The smallest plan found, and whether the search came to its end.
    async fn shrink(&mut self, plan: &Plan) -> Fallible<(Plan, bool)> {
        if self.is_plain_scenario() {
            return Ok((plan.clone(), false));
        }
        self.pool.context.stage("shrinking");
        let (mut shrinker, copies) = (self.shrinker(plan), self.pool.size());
        while let Some(smaller) = shrinker.propose() {
            if Instant::now() >= self.shrink_until {
                return Ok((shrinker.best().clone(), false));
            }
            if self.is_worth_trying(&smaller) && self.entry(&smaller).replay.attempted == 0 {
                // The other copies try what comes next if this one passes: further plans, then the count.
                let mut plans: Vec<Plan> = [smaller.clone()]
                    .into_iter()
                    .chain(self.untried(shrinker.clone()))
                    .take(copies)
                    .collect();
                let lacking = self.lacking(shrinker.best()).min(copies - plans.len());
                plans.extend(std::iter::repeat_n(shrinker.best().clone(), lacking));
                self.attempt(&plans).await?;
            }
            if self.entry(&smaller).replay.reproduced > 0
                && control::is_sound(self.pool, shrinker.best(), &smaller).await?
            {
                shrinker.accept(smaller);
            }
        }
        Ok((shrinker.best().clone(), true))
    }
}
