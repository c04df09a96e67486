//! Tells the blocked calls that steps cause from those that the app makes by itself.
//!
//! When a call came proves nothing: a heartbeat can fall within a step, and a worker can call long after one.
//! So a fresh app is left alone for a while, and then given passes, and the calls of the two are compared.

use std::collections::BTreeMap;
use std::time::Duration;

use ordeal_core::config::Destination;
use ordeal_core::{Random, Trial};
use ordeal_faults::BlockedCalls;
use ordeal_trace::Purpose;
use tokio::time::{Instant, sleep};

use super::{Manner, POLL, Session};
use crate::blocked::is_ignored;
use crate::error::{Fallible, Trouble};
use crate::judge::Judged;
use crate::lock;

const SHORTEST_IDLE: Duration = Duration::from_secs(3);
/// Long enough for what is sent once a minute.
const LONGEST_IDLE: Duration = Duration::from_secs(65);
const PASSES: u64 = 8;

type Counts = BTreeMap<Destination, u64>;

/// How many calls had been blocked at each moment of a time without steps.
struct Idle(Vec<(Duration, Counts)>);

impl Idle {
    /// The most calls that the app would make by itself in a span of time.
    fn most(&self, destination: &Destination, span: Duration) -> u64 {
        let count = |(_, counts): &(Duration, Counts)| counts.get(destination).copied().unwrap_or_default();
        let (Some(first), Some(last)) = (self.0.first(), self.0.last()) else { return 0 };
        let whole = last.0.as_millis().max(1);
        let rest = Duration::from_millis((span.as_millis() % whole) as u64);
        let within_rest = self.0.iter().map(|from| {
            let to = self.0.get(self.0.partition_point(|to| to.0 < from.0 + rest)).unwrap_or(last);
            count(to).saturating_sub(count(from))
        });
        (span.as_millis() / whole) as u64 * count(last).saturating_sub(count(first))
            + within_rest.max().unwrap_or_default()
    }
}

impl Session<'_> {
    pub(super) fn note_blocked(&self, calls: Vec<BlockedCalls>) {
        if !calls.is_empty() {
            let (since_steps, is_disturbed) =
                (self.life.first_step.map(|at| at.elapsed()), self.is_disturbed());
            lock(&self.blocked).add(calls, since_steps, is_disturbed);
        }
    }

    /// Ends the run if a pass errs without any fault and a blocked call may be why. That is not the app's defect.
    pub(super) fn weigh_blocked_calls(
        &self,
        before: &Counts,
        judged: &Judged,
        obstacle: Option<&str>,
    ) -> Fallible {
        let (is_disturbed, mut blocked) = (self.is_disturbed(), lock(&self.blocked));
        if judged.failed() {
            let added = blocked
                .counts()
                .into_iter()
                .filter(|(destination, count)| before.get(destination) != Some(count));
            added.for_each(|(destination, _)| blocked.of(&destination).in_failure = true);
        }
        if is_disturbed {
            return Ok(());
        }
        blocked.app_works = obstacle.is_none();
        match obstacle.filter(|_| judged.failed() && blocked.could_explain_failure(&self.config().outside)) {
            Some(obstacle) => {
                Err(Trouble::Workload(format!("a pass without faults did not finish: {obstacle}")))
            }
            None => Ok(()),
        }
    }

    pub(super) async fn attribute_blocked_calls(&mut self) -> Fallible {
        let outside = &self.config().outside;
        let mut doubtful: Vec<(Destination, Duration)> = lock(&self.blocked)
            .all()
            .filter(|(destination, _)| !is_ignored(outside, destination))
            .filter_map(|(destination, attempts)| Some((destination.clone(), attempts.after_steps?)))
            .collect();
        if doubtful.is_empty() || self.trials == 0 {
            return Ok(());
        }
        self.engine.stage("finding out whether the steps cause the calls that were blocked");
        let idle = self.leave_alone(&doubtful).await?;
        doubtful.retain(|(destination, _)| {
            let mut blocked = lock(&self.blocked);
            let attempts = blocked.of(destination);
            attempts.by_steps |= !attempts.before_steps;
            attempts.before_steps
        });
        // A step may call the very host of a heartbeat. A rare burst will not fall into both rounds.
        let mut seeds = Random::new(0, "blocked");
        for _ in 0..2 {
            if !doubtful.is_empty() {
                self.keep_those_that_passes_add_to(&mut doubtful, &idle, &mut seeds).await?;
            }
        }
        doubtful.iter().for_each(|(destination, _)| lock(&self.blocked).of(destination).by_steps = true);
        Ok(())
    }

    /// Waits for each destination somewhat longer than it took to show in the run.
    async fn leave_alone(&mut self, doubtful: &[(Destination, Duration)]) -> Fallible<Idle> {
        self.life.spoilt = true;
        self.refresh().await?;
        self.await_start().await?;
        let (began, mut idle) = (Instant::now(), Vec::new());
        loop {
            self.observe().await?;
            idle.push((began.elapsed(), lock(&self.blocked).counts()));
            let is_awaited = |(destination, showed_after): &(Destination, Duration)| {
                let patience = (showed_after.mul_f32(1.5) + SHORTEST_IDLE).min(LONGEST_IDLE);
                !lock(&self.blocked).of(destination).before_steps && began.elapsed() < patience
            };
            if began.elapsed() >= SHORTEST_IDLE && !doubtful.iter().any(is_awaited) {
                return Ok(Idle(idle));
            }
            sleep(POLL).await;
        }
    }

    async fn keep_those_that_passes_add_to(
        &mut self,
        doubtful: &mut Vec<(Destination, Duration)>,
        idle: &Idle,
        seeds: &mut Random,
    ) -> Fallible {
        let (config, began, before) = (self.config(), Instant::now(), lock(&self.blocked).counts());
        let mut passes = 0;
        // The reset after a broken promise would add the calls of a start.
        while passes < PASSES && !self.life.spoilt {
            for scenario in &config.scenarios {
                self.run(&Trial::of(config, scenario, seeds.seed()), Manner::new(Purpose::Test, &|_| true))
                    .await?;
            }
            passes += 1;
        }
        // A worker may take up the last passes' work later.
        sleep(self.poll_interval.max(Duration::from_millis(500))).await;
        self.observe().await?;
        doubtful.retain(|(destination, _)| {
            let made = lock(&self.blocked).of(destination).count() - before.get(destination).unwrap_or(&0);
            let usual = idle.most(destination, began.elapsed());
            made >= usual + usual / 20 + passes.div_ceil(2).max(2)
        });
        Ok(())
    }
}
