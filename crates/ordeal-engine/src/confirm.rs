//! Turns a failure into a finding: brings it back on a fresh app, shrinks it, and counts its replays.

use std::time::Duration;

use ordeal_core::{Failure, Finding, Plan, PlanSize, RECOVERS, Replay, Trial};
use ordeal_trace::Purpose;
use tokio::time::Instant;

use crate::error::Fallible;
use crate::finding::Witness;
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
    pub(crate) acquitted: Option<Judged>,
}

struct Inquiry<'s, 'a> {
    session: &'s mut Session<'a>,
    sought: &'s Failure,
    tried: Vec<Tried>,
}

struct Tried {
    plan: Plan,
    replay: Replay,
    witness: Option<Witness>,
    /// Its last trial, in the last attempt that broke nothing.
    clean: Option<Judged>,
}

/// `first_sight` is the trial that failed, and `history` all trials since the app was fresh, up to that one.
pub(crate) async fn investigate(
    session: &mut Session<'_>,
    first_sight: Witness,
    history: &[Trial],
    budget_ends: Instant,
) -> Fallible<Investigation> {
    let sought = first_sight.failure.clone();
    let (engine, config) = (session.engine, session.config());
    engine.stage(format!("{} broke; replaying on a fresh app", sought.property));
    let milliseconds = |time: Duration| time.as_millis().try_into().unwrap_or(u32::MAX);
    let suffix = |count: usize, watch: Duration| Plan {
        trials: history[history.len().saturating_sub(count)..].to_vec(),
        watch_ms: if config.invariants.is_empty() { 0 } else { milliseconds(watch) },
        hold_ms: milliseconds(config.faults.hold),
        latency_ms: milliseconds(config.faults.latency),
    };
    let mut inquiry = Inquiry { session, sought: &sought, tried: Vec::new() };
    let alone = suffix(1, SHORT_WATCH.max(2 * inquiry.session.poll_interval));
    // The damage may have come late, or from an earlier fault on the same app.
    let watch = config.faults.hold.max(SHORT_WATCH);
    let doubling = std::iter::successors(Some(1), |count| (*count < history.len()).then(|| count * 2));
    let suspects = [alone.clone()].into_iter().chain(doubling.skip(1).map(|count| suffix(count, watch)));
    let mut culprit = None;
    for plan in suspects.chain([suffix(1, watch), suffix(1, watch)]) {
        if inquiry.attempt(&plan).await? {
            culprit = Some(plan);
            break;
        }
    }
    let Some(whole) = culprit else {
        let attempted = inquiry.tried.iter().map(|tried| tried.replay.attempted).sum();
        let failures = first_sight.failures();
        let replay = Replay { attempted, reproduced: 0 };
        let finding = first_sight.into_finding(inquiry.session, alone, replay, None)?;
        return Ok(Investigation { finding, failures, acquitted: None });
    };
    let acquitted =
        inquiry.tried.first().and_then(|alone| alone.clean.clone()).filter(|_| whole.trials.len() > 1);

    engine.stage("shrinking");
    let (smallest, is_minimal) =
        inquiry.shrink(&whole, budget_ends.max(Instant::now()) + SHRINK_GRACE).await?;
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

    /// Runs a plan on a fresh app, and says whether the failure came back.
    async fn attempt(&mut self, plan: &Plan) -> Fallible<bool> {
        let sought = self.sought;
        let is_sought = |failure: &Failure| failure.is_like(sought);
        let last = self.session.execute(plan, Manner::new(Purpose::Test, &is_sought)).await?.pop();
        let again =
            last.as_ref().and_then(|judged| Some((judged, judged.failures().find(|it| is_sought(it))?)));
        let witness = match again {
            Some((judged, failure)) => Some(Witness::take(self.session, judged, failure).await?),
            None => None,
        };
        let (tried, reproduced) = (self.entry(plan), witness.is_some());
        tried.replay.attempted += 1;
        tried.replay.reproduced += u32::from(reproduced);
        tried.witness = witness.or(tried.witness.take());
        tried.clean = last.filter(|judged| !judged.failed()).or(tried.clean.take());
        Ok(reproduced)
    }

    /// The smallest plan found, and whether the search came to its end.
    async fn shrink(&mut self, plan: &Plan, deadline: Instant) -> Fallible<(Plan, bool)> {
        let mut shrinker = Shrinker::new(self.session.config(), plan.clone());
        while let Some(smaller) = shrinker.propose() {
            if Instant::now() >= deadline {
                return Ok((shrinker.best().clone(), false));
            }
            let can_fail = self.sought.property != RECOVERS || smaller.faults().next().is_some();
            if can_fail && self.attempt(&smaller).await? && self.is_sound(shrinker.best(), &smaller).await? {
                shrinker.accept(smaller);
            }
        }
        Ok((shrinker.best().clone(), true))
    }

    /// A step may expect what an earlier write did. Without that write it fails on a correct app too,
    /// so such steps must be seen to pass without faults.
    async fn is_sound(&mut self, larger: &Plan, smaller: &Plan) -> Fallible<bool> {
        let config = self.session.config();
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
        Ok(!self
            .session
            .execute(&control, Manner::new(Purpose::Test, &|_| true))
            .await?
            .iter()
            .any(Judged::failed))
    }

    async fn count(&mut self, plan: &Plan) -> Fallible<Replay> {
        while self.entry(plan).replay.attempted < Replay::USUAL_ATTEMPTS {
            self.attempt(plan).await?;
        }
        Ok(self.entry(plan).replay)
    }

    fn conclude(
        mut self,
        plan: Plan,
        replay: Replay,
        shrunk_from: Option<PlanSize>,
        first_sight: Witness,
        acquitted: Option<Judged>,
    ) -> Fallible<Investigation> {
        let mut failures = first_sight.failures();
        let witness = self.entry(&plan).witness.take().unwrap_or(first_sight);
        failures.extend(witness.failures());
        let finding = witness.into_finding(self.session, plan, replay, shrunk_from)?;
        Ok(Investigation { finding, failures, acquitted })
    }
}
