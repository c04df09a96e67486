//! Tells the blocked calls that steps cause from those that the app makes by itself.
//!
//! When a call came proves nothing: a heartbeat can fall within a step, and a worker can call long after one.
//! So a fresh app is left alone for a while, and then given passes, and the calls of the two are compared.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use ordeal_core::config::Destination;
use ordeal_core::{FaultKind, Random, Trial};
use ordeal_faults::BlockedCalls;
use ordeal_trace::Purpose;
use tokio::time::{Instant, sleep};

use super::{Manner, POLL, Session};
use crate::blocked::{Moment, is_ignored};
use crate::error::{Fallible, Trouble};
use crate::judge::Judged;
use crate::lock;

const SHORTEST_IDLE: Duration = Duration::from_secs(3);
/// Long enough for what is sent once a minute.
const LONGEST_IDLE: Duration = Duration::from_secs(65);
/// A call that belongs to a start can come this long after the app says that it is ready.
const END_OF_START: Duration = Duration::from_secs(1);
const PASSES: u64 = 8;

type Counts = BTreeMap<Destination, u64>;

/// What has happened to a copy since it was fresh, as far as that explains a blocked call.
#[derive(Default)]
pub(super) struct Timeline {
    ready: Option<Instant>,
    has_steps: bool,
    /// The services that a fault may have started again, and when its trial ended, if it has.
    restarted: BTreeMap<String, Option<Instant>>,
    /// A call came at some time since the look before the one that shows it.
    last_look: Mutex<Option<Instant>>,
}

impl Timeline {
    pub(super) fn begin_steps(&mut self) {
        self.ready.get_or_insert_with(Instant::now);
        self.has_steps = true;
    }
}

/// How many calls had been blocked at each moment of a time without steps.
struct Idle(Vec<(Duration, Counts)>);

impl Idle {
    /// The most calls that the app would make by itself in a span of time.
    fn most(&self, destination: &Destination, span: Duration) -> u64 {
        let Some(last) = self.0.last() else { return 0 };
        let whole = last.0.as_millis().max(1);
        let rest = Duration::from_millis((span.as_millis() % whole) as u64);
        let within_rest = self.0.iter().map(|from| {
            let to = self.0.get(self.0.partition_point(|to| to.0 < from.0 + rest)).unwrap_or(last);
            between(destination, &from.1, &to.1)
        });
        (span.as_millis() / whole) as u64 * self.total(destination) + within_rest.max().unwrap_or_default()
    }

    /// Whether the app went on calling once it had started.
    fn has_calls_to(&self, destination: &Destination) -> bool {
        let started = self.0.iter().find(|(at, _)| *at >= END_OF_START);
        started.zip(self.0.last()).is_some_and(|(first, last)| between(destination, &first.1, &last.1) > 0)
    }

    fn total(&self, destination: &Destination) -> u64 {
        self.0.first().zip(self.0.last()).map_or(0, |(first, last)| between(destination, &first.1, &last.1))
    }
}

fn between(destination: &Destination, earlier: &Counts, later: &Counts) -> u64 {
    let count = |counts: &Counts| counts.get(destination).copied().unwrap_or_default();
    count(later).saturating_sub(count(earlier))
}

impl Session<'_> {
    pub(super) fn note_blocked(&self, blocked: Vec<BlockedCalls>) {
        let Timeline { ready, has_steps, restarted, last_look } = &self.life.timeline;
        let earliest = lock(last_look).replace(Instant::now());
        let is_recent =
            |start: &Option<Instant>| start.zip(earliest).is_none_or(|(start, at)| at < start + END_OF_START);
        for calls in blocked {
            // The runtime may not know whose call it was.
            let is_known = self.engine.workload.http.hosts.services.iter().any(|it| it.name == calls.service);
            let mut restarts =
                restarted.iter().filter(|(service, _)| !is_known || **service == calls.service);
            let when = Moment {
                after_steps: ready.filter(|_| *has_steps).map(|at| at.elapsed()),
                is_starting: is_recent(ready) || restarts.any(|(_, ended)| is_recent(ended)),
                is_disturbed: self.is_disturbed(),
            };
            lock(&self.blocked).add(calls, when);
        }
    }

    /// For when all else that the app has done since the last look is of no more use.
    pub(super) async fn take_last_blocked_calls(&self) {
        self.note_blocked(self.app.observe().await.map(|seen| seen.blocked).unwrap_or_default());
    }

    pub(super) fn expect_restarts(&mut self, trial: &Trial) {
        use FaultKind::{CrashCallee, CrashCaller, Custom, Kill, Replace, Restart};
        for planned in &trial.faults {
            let services = match planned.fault.kind {
                Kill | Restart | Replace | CrashCaller | CrashCallee => planned.fault.target.services(),
                Custom(_) => {
                    self.engine.workload.http.hosts.services.iter().map(|it| it.name.as_str()).collect()
                }
                _ => Vec::new(),
            };
            self.life
                .timeline
                .restarted
                .extend(services.into_iter().map(|service| (service.to_owned(), None)));
        }
    }

    /// Ends the run if a pass errs without any fault and a blocked call may be why. That is not the app's defect.
    pub(super) fn weigh_blocked_calls(
        &mut self,
        before: &Counts,
        judged: &Judged,
        obstacle: Option<&str>,
    ) -> Fallible {
        self.life.timeline.restarted.values_mut().for_each(|ended| *ended = ended.or(Some(Instant::now())));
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
        let doubtful: Vec<Destination> = lock(&self.blocked)
            .all()
            .filter(|(destination, attempts)| {
                attempts.after_steps.is_some() && !is_ignored(outside, destination)
            })
            .map(|(destination, _)| destination.clone())
            .collect();
        if doubtful.is_empty() || self.trials == 0 {
            return Ok(());
        }
        self.engine.stage("finding out whether the steps cause the calls that were blocked");
        let idle = self.leave_alone(&doubtful).await?;
        let mut by_steps = doubtful.clone();
        let others: Vec<_> = by_steps.extract_if(.., |it| self.unexplained(it, &idle).is_none()).collect();

        // A step may call the very host of a heartbeat. The best of three rounds decides, since a rare burst
        // falls into one only, and so does the wait for a slow worker.
        let mut votes: BTreeMap<Destination, i32> = others.iter().map(|it| (it.clone(), 0)).collect();
        let mut seeds = Random::new(0, "blocked");
        for _ in 0..3 {
            if votes.values().any(|votes| votes.abs() < 2) {
                self.compare_with_passes(&mut votes, &idle, &mut seeds).await?;
            }
        }
        // A few calls are no majority: those before a circuit breaker opens, or those of a slow heartbeat.
        let mut few: Vec<_> =
            others.into_iter().filter(|it| votes[it] < 0 && self.unexplained(it, &idle).is_some()).collect();
        if !few.is_empty() {
            let longer = self.leave_alone(&few).await?;
            few.retain(|destination| self.unexplained(destination, &longer).is_some());
        }
        let voted = votes.into_iter().filter(|(_, votes)| *votes > 0).map(|(destination, _)| destination);
        for destination in by_steps.into_iter().chain(voted).chain(few) {
            lock(&self.blocked).of(&destination).by_steps = true;
        }
        Ok(())
    }

    /// How long after the start a call came that the app has not yet been seen to make by itself.
    fn unexplained(&self, destination: &Destination, idle: &Idle) -> Option<Duration> {
        let mut blocked = lock(&self.blocked);
        let attempts = blocked.of(destination);
        match attempts.before_steps {
            false => attempts.after_steps,
            true => attempts.while_running.filter(|_| !idle.has_calls_to(destination)),
        }
    }

    /// Waits for each destination somewhat longer than it took to show in the run.
    async fn leave_alone(&mut self, doubtful: &[Destination]) -> Fallible<Idle> {
        self.life.spoilt = true;
        self.refresh().await?;
        self.await_start().await?;
        let (began, mut idle) = (Instant::now(), Idle(Vec::new()));
        self.life.timeline.ready = Some(began);
        loop {
            self.observe().await?;
            idle.0.push((began.elapsed(), lock(&self.blocked).counts()));
            let slowest =
                doubtful.iter().filter_map(|destination| self.unexplained(destination, &idle)).max();
            if began.elapsed() >= (slowest.unwrap_or_default().mul_f32(1.5) + SHORTEST_IDLE).min(LONGEST_IDLE)
            {
                return Ok(idle);
            }
            sleep(POLL).await;
        }
    }

    /// Votes for each destination that passes add calls to, and against the others.
    async fn compare_with_passes(
        &mut self,
        votes: &mut BTreeMap<Destination, i32>,
        idle: &Idle,
        seeds: &mut Random,
    ) -> Fallible {
        // The reset after a broken promise makes the calls of a start, which must not be counted.
        if self.life.spoilt {
            self.refresh().await?;
        }
        self.get_ready().await?;
        let (config, began, before) = (self.config(), Instant::now(), lock(&self.blocked).counts());
        let mut passes: u64 = 0;
        for scenario in (0..PASSES).flat_map(|_| &config.scenarios) {
            if !self.life.spoilt {
                self.run(&Trial::of(config, scenario, seeds.seed()), Manner::new(Purpose::Test, &|_| true))
                    .await?;
                passes += 1;
            }
        }
        // A worker may take up the last passes' work later.
        sleep(self.poll_interval.max(Duration::from_millis(500))).await;
        self.observe().await?;
        let clearly_more = passes.div_ceil(2 * config.scenarios.len() as u64).max(2);
        for (destination, votes) in votes {
            let made = lock(&self.blocked).of(destination).count() - before.get(destination).unwrap_or(&0);
            let usual = idle.most(destination, began.elapsed());
            *votes += if made >= usual + usual / 20 + clearly_more { 1 } else { -1 };
        }
        Ok(())
    }
}
