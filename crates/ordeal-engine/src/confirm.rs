//! Turns a failure into a finding: brings it back on a fresh app, shrinks it, and counts its replays.

use std::time::Duration;

use futures_util::future::join_all;
use ordeal_core::{Failure, Finding, Plan, PlanSize, RECOVERS, Replay, Trial, TrialSummary};
use ordeal_trace::Purpose;
use tokio::time::Instant;

use crate::error::Fallible;
use crate::finding::{Witness, summary};
use crate::judge::Judged;
use crate::session::{Manner, Session};
use crate::shrink::Shrinker;

const SHORT_WATCH: Duration = Duration::from_secs(1);
/// Shrinking may run past the budget by this much, so that a late finding is still a small one.
const SHRINK_GRACE: Duration = Duration::from_secs(120);

/// What came of looking into a failure.
pub(crate) struct Investigation {
    /// It is unconfirmed if no replay reproduced it.
    pub(crate) finding: Finding,
    /// Every failure of the trial that shows it.
    pub(crate) failures: Vec<Failure>,
    /// What the suspected trial did alone on a fresh app, if it turned out not to be the cause.
    pub(crate) acquitted: Option<(Judged, TrialSummary)>,
}

struct Inquiry<'s, 'a> {
    crew: &'s mut [Session<'a>],
    sought: &'s Failure,
    /// How often the result is replayed.
    attempts: u32,
    tried: Vec<Tried>,
}

struct Tried {
    plan: Plan,
    replay: Replay,
    witness: Option<Witness>,
    /// Its last trial, in the last attempt that broke nothing.
    clean: Option<(Judged, TrialSummary)>,
}

/// `first_sight` is the trial that failed, and `history` all trials since the app was fresh, up to that one.
pub(crate) async fn investigate(
    crew: &mut [Session<'_>],
    first_sight: Witness,
    history: &[Trial],
    attempts: u32,
    budget_ends: Instant,
) -> Fallible<Investigation> {
    let sought = first_sight.failure.clone();
    let (engine, config) = (crew[0].engine, crew[0].config());
    engine.stage(format!("{} broke; replaying on a fresh app", sought.property));
    let milliseconds = |time: Duration| time.as_millis().try_into().unwrap_or(u32::MAX);
    let suffix = |count: usize, watch: Duration| Plan {
        trials: history[history.len().saturating_sub(count)..].to_vec(),
        watch_ms: if config.invariants.is_empty() { 0 } else { milliseconds(watch) },
        hold_ms: milliseconds(config.faults.hold),
        latency_ms: milliseconds(config.faults.latency),
    };
    let mut inquiry = Inquiry { crew, sought: &sought, attempts, tried: Vec::new() };
    let alone = suffix(1, SHORT_WATCH.max(2 * inquiry.crew[0].poll_interval));
    // The damage may have come late, or from an earlier fault on the same app.
    let watch = config.faults.hold.max(SHORT_WATCH);
    let doubling = std::iter::successors(Some(1), |count| (*count < history.len()).then(|| count * 2));
    let suspects = [alone.clone()].into_iter().chain(doubling.skip(1).map(|count| suffix(count, watch)));
    let mut culprit = None;
    for plan in suspects.chain([suffix(1, watch), suffix(1, watch)]) {
        // This attempt runs alone, so that no contention of Ordeal's own making can confirm a failure.
        inquiry.attempt(std::slice::from_ref(&plan)).await?;
        if inquiry.entry(&plan).replay.reproduced > 0 {
            culprit = Some(plan);
            break;
        }
    }
    let Some(whole) = culprit else {
        let attempted = inquiry.tried.iter().map(|tried| tried.replay.attempted).sum();
        let failures = first_sight.failures();
        let replay = Replay { attempted, reproduced: 0 };
        let finding = first_sight.into_finding(&inquiry.crew[0], alone, replay, None)?;
        return Ok(Investigation { finding, failures, acquitted: None });
    };
    let acquitted =
        inquiry.tried.first().and_then(|alone| alone.clean.clone()).filter(|_| whole.trials.len() > 1);

    engine.stage("shrinking");
    let (smallest, is_minimal) =
        inquiry.shrink(&whole, budget_ends.max(Instant::now()) + SHRINK_GRACE).await?;
    // Smaller plans were tried side by side, and `verify` will run this one alone.
    if inquiry.crew.len() > 1 && smallest != whole && !inquiry.fails_alone(&smallest).await? {
        let of_whole = inquiry.count(&whole).await?;
        return inquiry.conclude(whole, of_whole, None, first_sight, acquitted);
    }
    let mut chosen = inquiry.count(&smallest).await?;
    if chosen.reproduced < chosen.attempted && smallest != whole {
        let of_whole = inquiry.count(&whole).await?;
        if of_whole.reproduced * chosen.attempted > chosen.reproduced * of_whole.attempted {
            chosen = of_whole;
            return inquiry.conclude(whole, chosen, None, first_sight, acquitted);
        }
    }
    let shrunk_from = is_minimal.then(|| PlanSize::from(&whole));
    inquiry.conclude(smallest, chosen, shrunk_from, first_sight, acquitted)
}

impl Inquiry<'_, '_> {
    fn entry(&mut self, plan: &Plan) -> &mut Tried {
        match self.tried.iter().position(|tried| tried.plan == *plan) {
            Some(index) => &mut self.tried[index],
            None => self.tried.push_mut(Tried {
                plan: plan.clone(),
                replay: Replay::default(),
                witness: None,
                clean: None,
            }),
        }
    }

    /// Runs plans side by side, each on a fresh app. There must be a copy for each.
    async fn attempt(&mut self, plans: &[Plan]) -> Fallible {
        let sought = self.sought;
        let attempts = self.crew.iter_mut().zip(plans).map(|(session, plan)| attempt(session, plan, sought));
        for (plan, attempted) in plans.iter().zip(join_all(attempts).await) {
            let ((witness, clean), tried) = (attempted?, self.entry(plan));
            tried.replay.attempted += 1;
            tried.replay.reproduced += u32::from(witness.is_some());
            tried.witness = witness.or(tried.witness.take());
            tried.clean = clean.or(tried.clean.take());
        }
        Ok(())
    }

    /// The smallest plan found, and whether the search came to its end.
    async fn shrink(&mut self, plan: &Plan, deadline: Instant) -> Fallible<(Plan, bool)> {
        let mut shrinker = Shrinker::new(self.crew[0].config(), plan.clone());
        let needs_fault = self.sought.property == RECOVERS;
        let can_fail = |plan: &Plan| !needs_fault || plan.faults().next().is_some();
        while let Some(smaller) = shrinker.propose() {
            if Instant::now() >= deadline {
                return Ok((shrinker.best().clone(), false));
            }
            if can_fail(&smaller) && self.entry(&smaller).replay.attempted == 0 {
                // The other copies try what comes next if this one passes: further plans, then the count.
                let (mut ahead, best) = (shrinker.clone(), shrinker.best().clone());
                let is_new =
                    |plan: &Plan| can_fail(plan) && self.tried.iter().all(|tried| tried.plan != *plan);
                let further = std::iter::from_fn(|| ahead.propose()).filter(is_new);
                let mut plans: Vec<Plan> =
                    [smaller.clone()].into_iter().chain(further).take(self.crew.len()).collect();
                let lacking = self.lacking(&best).min(self.crew.len() - plans.len());
                plans.extend(std::iter::repeat_n(best, lacking));
                self.attempt(&plans).await?;
            }
            if self.entry(&smaller).replay.reproduced > 0 && self.is_sound(shrinker.best(), &smaller).await? {
                shrinker.accept(smaller);
            }
        }
        Ok((shrinker.best().clone(), true))
    }

    /// Counts as a replay if one is still lacking.
    async fn fails_alone(&mut self, plan: &Plan) -> Fallible<bool> {
        if self.lacking(plan) == 0 {
            return Ok(attempt(&mut self.crew[0], plan, self.sought).await?.0.is_some());
        }
        let before = self.entry(plan).replay.reproduced;
        self.attempt(std::slice::from_ref(plan)).await?;
        Ok(self.entry(plan).replay.reproduced > before)
    }

    fn lacking(&mut self, plan: &Plan) -> usize {
        self.attempts.saturating_sub(self.entry(plan).replay.attempted) as usize
    }

    /// A step may expect what an earlier write did. Without that write it fails on a correct app too,
    /// so such steps must be seen to pass without faults.
    async fn is_sound(&mut self, larger: &Plan, smaller: &Plan) -> Fallible<bool> {
        let config = self.crew[0].config();
        let skips_a_write = |trial: &&Trial| {
            let before = larger.trials.iter().filter(|it| it.seed == trial.seed).flat_map(|it| &it.steps);
            let mut gone = before.filter(|step| trial.step(step.id).is_none());
            gone.any(|gone| {
                config.operation(&gone.operation).is_some_and(|it| !it.read_only)
                    && trial.steps.iter().any(|kept| kept.client == gone.client && kept.id > gone.id)
            })
        };
        let trials =
            smaller.trials.iter().filter(skips_a_write).map(|it| Trial { faults: Vec::new(), ..it.clone() });
        let control = Plan { trials: trials.collect(), ..*smaller };
        if control.trials.is_empty() {
            return Ok(true);
        }
        Ok(!self.crew[0]
            .execute(&control, Manner::new(Purpose::Test, &|_| true))
            .await?
            .iter()
            .any(Judged::failed))
    }

    async fn count(&mut self, plan: &Plan) -> Fallible<Replay> {
        while let lacking @ 1.. = self.lacking(plan) {
            self.attempt(&vec![plan.clone(); lacking.min(self.crew.len())]).await?;
        }
        Ok(self.entry(plan).replay)
    }

    fn conclude(
        mut self,
        plan: Plan,
        replay: Replay,
        shrunk_from: Option<PlanSize>,
        first_sight: Witness,
        acquitted: Option<(Judged, TrialSummary)>,
    ) -> Fallible<Investigation> {
        let mut failures = first_sight.failures();
        let witness = self.entry(&plan).witness.take().unwrap_or(first_sight);
        failures.extend(witness.failures());
        let finding = witness.into_finding(&self.crew[0], plan, replay, shrunk_from)?;
        Ok(Investigation { finding, failures, acquitted })
    }
}

/// Gives the failure if it came back, and the last trial if that broke nothing.
async fn attempt(
    session: &mut Session<'_>,
    plan: &Plan,
    sought: &Failure,
) -> Fallible<(Option<Witness>, Option<(Judged, TrialSummary)>)> {
    let is_sought = |failure: &Failure| failure.is_like(sought);
    let Some(last) = session.execute(plan, Manner::new(Purpose::Test, &is_sought)).await?.pop() else {
        return Ok((None, None));
    };
    let witness = match last.failures().find(|failure| is_sought(failure)) {
        Some(failure) => Some(Witness::take(session, &last, failure).await?),
        None => None,
    };
    let summary = (!last.failed()).then(|| summary(session.journal().trial(last.number), &last));
    Ok((witness, summary.map(|summary| (last, summary))))
}
