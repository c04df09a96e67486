//! Tells the blocked calls that steps cause from those that the app makes by itself.
//!
//! When a call came proves nothing: a heartbeat can fall within a step, and a worker can call long after one.
//! So a fresh app is left alone for a while, and then given trials, and the calls of the two are compared.

use std::collections::BTreeSet;
use std::time::Duration;

use ordeal_core::Trial;
use ordeal_core::config::Destination;
use ordeal_core::fault_spec::Victim;
use ordeal_core::generator::Random;
use ordeal_trace::Purpose;
use tokio::time::{Instant, sleep};

use crate::blocked::{Counts, END_OF_START, is_ignored};
use crate::error::Fallible;
use crate::execute::{self, AppCopy, Job, RunContext, Stop, TrialPolicy};

const SHORTEST_IDLE: Duration = Duration::from_secs(3);
/// Long enough for what is sent once a minute.
const LONGEST_IDLE: Duration = Duration::from_secs(65);
const LOOK_EVERY: Duration = Duration::from_millis(25);
const PASSES: usize = 8;
/// How many trials with a fault are repeated for each destination, and how often each.
const MOST_FAULTS: usize = 6;
const REPEATS: usize = 5;

/// How many calls had been blocked at each moment of some time.
struct Samples {
    began: Instant,
    totals: Vec<(Duration, Counts)>,
}

impl Samples {
    fn new() -> Self {
        Self { began: Instant::now(), totals: vec![(Duration::ZERO, Counts::new())] }
    }

    fn add(&mut self, new: Counts) {
        let mut total = self.totals.last().map(|(_, total)| total.clone()).unwrap_or_default();
        new.into_iter().for_each(|(destination, count)| *total.entry(destination).or_default() += count);
        self.totals.push((self.began.elapsed(), total));
    }

    async fn take_until(&mut self, copy: &AppCopy<'_>, is_enough: impl Fn(&Self) -> bool) -> Fallible {
        while !is_enough(self) {
            sleep(LOOK_EVERY).await;
            self.add(copy.look_for_blocked_calls().await?);
        }
        Ok(())
    }

    fn length(&self) -> Duration {
        self.totals.last().map(|(at, _)| *at).unwrap_or_default()
    }

    /// The calls from one moment to the first sample at another or later.
    fn between(&self, destination: &Destination, from: Duration, to: Duration) -> u64 {
        let at = |moment: Duration| {
            let sample =
                self.totals.get(self.totals.partition_point(|it| it.0 < moment)).or(self.totals.last());
            sample.and_then(|(_, total)| total.get(destination)).copied().unwrap_or_default()
        };
        at(to).saturating_sub(at(from))
    }

    /// The most calls in any span of time this long. A span longer than the samples repeats them.
    fn most(&self, destination: &Destination, span: Duration) -> u64 {
        let whole = self.length().as_millis().max(1);
        let rest = Duration::from_millis((span.as_millis() % whole) as u64);
        let within_rest = self.totals.iter().map(|(from, _)| self.between(destination, *from, *from + rest));
        (span.as_millis() / whole) as u64 * self.between(destination, Duration::ZERO, self.length())
            + within_rest.max().unwrap_or_default()
    }
}

/// Marks each destination that steps, or the faults at them, make the app call.
pub(super) async fn attribute(
    context: &RunContext<'_>,
    copy: &mut AppCopy<'_>,
    suspects: &[(Trial, Counts, Duration)],
) -> Fallible {
    let config = context.config();
    let mut doubtful: Vec<Destination> = context
        .blocked
        .lock()
        .all()
        .filter(|(destination, attempts)| {
            attempts.after_steps.is_some() && !is_ignored(config.outside(), destination)
        })
        .map(|(destination, _)| destination.clone())
        .collect();
    if doubtful.is_empty() || copy.journal().trials() == 0 {
        return Ok(());
    }
    context.stage("finding out whether the steps cause the calls that were blocked");
    let blame = |doubtful: &mut Vec<Destination>, is_caused: &dyn Fn(&Destination) -> bool| {
        let caused: Vec<Destination> = doubtful.extract_if(.., |it| is_caused(it)).collect();
        caused.iter().for_each(|destination| context.blocked.lock().of(destination).by_steps = true);
    };
    let mut idle = leave_alone(context, copy, &doubtful, Duration::ZERO).await?;
    blame(&mut doubtful, &|it| !context.blocked.lock().of(it).before_steps);

    // A step may call the very host of a heartbeat: at once, some time later, or only under a fault.
    let mut seeds = Random::new(0, "blocked");
    let scenarios = (0..PASSES).flat_map(|_| config.scenarios());
    let passes: Vec<Trial> = scenarios.map(|scenario| Trial::of(config, scenario, seeds.seed())).collect();
    let settling = context.background().poll_interval.max(Duration::from_millis(500));
    let under_faults = likeliest(suspects, &doubtful, &idle)
        .into_iter()
        .map(|it| (vec![it.clone(); REPEATS], REPEATS - 2, settling));
    let rounds: Vec<_> =
        [(passes, PASSES / 2, settling.max(config.faults().watch))].into_iter().chain(under_faults).collect();
    for (trials, clearly_more, wait) in rounds {
        let mut suspected = doubtful.clone();
        // A rare burst falls into one round only, or into an idle time that is as long.
        for _ in 0..2 {
            let (during, span) =
                if suspected.is_empty() { break } else { run(context, copy, &trials, wait).await? };
            let exceeds = |destination: &Destination, idle: &Samples| {
                let usual = idle.most(destination, span + settling);
                during.most(destination, span + settling) >= usual + usual / 20 + clearly_more as u64
            };
            let as_long = wait.max(span + settling);
            if suspected.iter().any(|it| exceeds(it, &idle)) && idle.length() < as_long {
                idle = leave_alone(context, copy, &[], as_long).await?;
            }
            suspected.retain(|destination| exceeds(destination, &idle));
        }
        blame(&mut doubtful, &|it| suspected.contains(it));
    }
    // Calls at the start say nothing of the few after it: those before a circuit breaker opens, or of a slow heartbeat.
    if doubtful.iter().any(|it| unexplained(context, it, &idle).is_some()) {
        idle = leave_alone(context, copy, &doubtful, Duration::ZERO).await?;
        blame(&mut doubtful, &|it| unexplained(context, it, &idle).is_some());
    }
    Ok(())
}

/// How long after the start a call came that the app has not yet been seen to make by itself.
fn unexplained(context: &RunContext<'_>, destination: &Destination, idle: &Samples) -> Option<Duration> {
    let mut blocked = context.blocked.lock();
    let attempts = blocked.of(destination);
    match attempts.before_steps {
        false => attempts.after_steps,
        true => {
            attempts.while_running.filter(|_| idle.between(destination, END_OF_START, idle.length()) == 0)
        }
    }
}

/// Waits on a fresh app for each destination somewhat longer than it took to show in the run.
async fn leave_alone(
    context: &RunContext<'_>,
    copy: &mut AppCopy<'_>,
    doubtful: &[Destination],
    least: Duration,
) -> Fallible<Samples> {
    copy.restart_without_steps().await?;
    copy.look_for_blocked_calls().await?;
    let mut idle = Samples::new();
    let is_enough = |idle: &Samples| {
        let slowest = doubtful.iter().filter_map(|destination| unexplained(context, destination, idle)).max();
        idle.length()
            >= (slowest.unwrap_or_default().mul_f32(1.5) + SHORTEST_IDLE).min(LONGEST_IDLE).max(least)
    };
    idle.take_until(copy, is_enough).await?;
    Ok(idle)
}

/// The calls during some trials and a wait after them, and how long the trials took.
async fn run(
    context: &RunContext<'_>,
    copy: &mut AppCopy<'_>,
    trials: &[Trial],
    wait: Duration,
) -> Fallible<(Samples, Duration)> {
    let config = context.config();
    let job = |trial: &Trial| Job::next(trial.clone(), TrialPolicy::new(config, Purpose::Test, Stop::Any));
    // A reset and a warm-up make calls of their own, which must not be counted.
    if let Some(first) = trials.first().map(|first| job(&first.plain_pass(config))) {
        execute::run(copy, &first).await?;
    }
    copy.look_for_blocked_calls().await?;
    let mut samples = Samples::new();
    for trial in trials {
        let records = execute::run(copy, &job(trial)).await?;
        records.iter().for_each(|record| samples.add(record.blocked.clone()));
        if records.iter().any(|record| record.judged.failed()) {
            break;
        }
    }
    let span = samples.length();
    samples.take_until(copy, |samples| samples.length() >= span + wait).await?;
    Ok((samples, span))
}

/// The trials with the most calls beyond what their length explains. A restart makes the calls of a start.
fn likeliest<'s>(
    suspects: &'s [(Trial, Counts, Duration)],
    doubtful: &[Destination],
    idle: &Samples,
) -> Vec<&'s Trial> {
    let mut chosen = BTreeSet::new();
    for destination in doubtful {
        let rate =
            idle.between(destination, Duration::ZERO, idle.length()) as f64 / idle.length().as_secs_f64();
        let surplus = |(index, (trial, counts, took)): (usize, &(Trial, Counts, Duration))| {
            let surplus = *counts.get(destination)? as f64 - rate * took.as_secs_f64();
            let restarts = trial.faults().iter().any(|it| it.fault.kind.spec().victim != Victim::Nobody);
            (surplus > 0.0 && !restarts).then_some((surplus, index))
        };
        let mut likely: Vec<(f64, usize)> = suspects.iter().enumerate().filter_map(surplus).collect();
        likely.sort_by(|a, b| b.0.total_cmp(&a.0));
        chosen.extend(likely.into_iter().take(MOST_FAULTS).map(|(_, index)| index));
    }
    chosen.into_iter().map(|index| &suspects[index].0).collect()
}
