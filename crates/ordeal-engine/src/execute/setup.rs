//! Makes a fresh app fit for trials: waits for it, runs its setup, and warms it up.

use std::time::Duration;

use ordeal_core::evidence::Phase;
use ordeal_core::generator::Random;
use ordeal_core::{Failure, Trial};
use ordeal_oracle::values::Values;
use ordeal_trace::{Event, Lifecycle, Purpose};
use tokio::time::{Instant, sleep};

use super::client::Client;
use super::clock::LONGEST_PAUSE;
use super::copy::AppCopy;
use super::pass::{Kind, Pass};
use super::settle::validate;
use super::trial_run::TrialRun;
use super::{Job, Stop, TrialPolicy, TrialRecord, pass, ready, settle, trial};
use crate::error::{Fallible, Trouble};

pub(crate) async fn get_ready(copy: &mut AppCopy<'_>) -> Fallible {
    if copy.life.start_time.is_some() {
        return Ok(());
    }
    ready::await_start(copy).await?;
    copy.life.note_ready();
    let (context, config) = (copy.context, copy.config());
    copy.record(Event::Lifecycle(if context.runtime.is_fresh() {
        Lifecycle::Ready
    } else {
        Lifecycle::Kept
    }));
    // What was blocked so far is no step's doing.
    copy.observe().await?;
    copy.life.timeline.lock().begin_steps();

    let seed = copy.salted(0, copy.journal().trials());
    let mut client = Client::default();
    for (name, value) in config.values() {
        let environment = &context.workload.rules.environment;
        let value = value.render(&mut Values::new(&client.bindings, environment, Random::new(seed, name)));
        client.bindings.insert(name.clone(), value.map_err(|error| Trouble::Workload(error.to_string()))?);
    }
    let names: Vec<&str> =
        config.operations().iter().filter(|it| it.setup).map(|it| it.name.as_str()).collect();
    let (trial, policy) =
        (Trial::new(config, &names).with_seed(seed), TrialPolicy::new(config, Purpose::Test, Stop::Any));
    let (run, pass) = (
        TrialRun::new(copy, &trial, 0, &policy, &[]),
        Pass { phase: Phase::Setup, number: 0, kind: Kind::Plain },
    );
    if let Some((position, obstacle)) = pass::run(&run, &pass, &mut client, trial.steps()).await?.obstacle {
        let exchange = trial::last_exchange(&copy.journal().entries, &position).cloned();
        exchange.inspect(|exchange| trial::tell_failure(copy, exchange, &obstacle));
        return Err(Trouble::Workload(format!("setup failed: {obstacle}")));
    }
    *copy.life.client.lock() = client;
    settle::read_before(copy).await
}

/// Runs a trial's scenario until it works, since a cold app makes calls that a warm one does not. `None` if it is
/// warm already.
pub(super) async fn warm_up(
    copy: &mut AppCopy<'_>,
    trial: &Trial,
    job: &Job,
) -> Fallible<Option<TrialRecord>> {
    if trial.recovery().is_empty() || !copy.life.warmed.insert(trial.recovery().to_vec()) {
        return Ok(None);
    }
    let (config, began) = (copy.config(), copy.clock.now());
    let mut seeds = Random::new(0, &format!("warm-up/{}/{:?}", trial.scenario(), trial.recovery()));
    let mut may_be_starting = false;
    loop {
        // Readiness may not cover a service that is slow to start.
        let is_patient = may_be_starting && !copy.context.profile().stays_cold && !copy.life.is_on_probe;
        let limit =
            job.policy.warm_up.max(if is_patient { config.app().start_within } else { Duration::ZERO });
        let (is_last, pass_began) = (copy.clock.since(began) >= limit, Instant::now());
        copy.context.profile().stays_cold |= is_last && is_patient;
        let (pass, policy) =
            (trial.plain_pass(config).with_seed(seeds.seed()), job.policy.warming_up(config, is_last));
        let earlier = copy.life.history.len();
        let record = trial::run(copy, &pass, &policy, &[]).await?;
        let needs_the_outside = copy.context.blocked.lock().could_explain_failure(config.outside());
        may_be_starting =
            record.may_be_starting() && !needs_the_outside && !copy.journal().judge.is_disturbed();
        // Every replay warms the app up by itself.
        copy.life.history.truncate(earlier);
        let cannot_be_reset = copy.had_faults && !copy.context.runtime.is_fresh();
        let failure = record.judged.failures().next().cloned();
        let problem = match (failure, &record.obstacle) {
            (Some(Failure { property, summary, .. }), _) if cannot_be_reset => format!(
                "since an earlier fault {property} breaks by itself ({summary}), and this app cannot be reset"
            ),
            (Some(_), _) => return Ok(Some(record)),
            (None, None) => {
                if copy.life.first_pass.is_none() {
                    copy.life.first_pass = Some(pass_began.elapsed());
                    copy.life.warming = copy.clock.since(began);
                }
                return validate(copy).map(|()| Some(record));
            }
            (None, Some(_)) if !is_last => {
                sleep(LONGEST_PAUSE).await;
                continue;
            }
            (None, Some(it)) if copy.journal().judge.is_disturbed() => {
                format!("after earlier faults, {}", it.text)
            }
            (None, Some(it)) => format!("a pass without faults did not finish: {}", it.text),
        };
        return Err(Trouble::Workload(problem));
    }
}

impl<'a> AppCopy<'a> {
    /// Resets the app and waits for it, but runs not even its setup.
    pub(crate) async fn restart_without_steps(&mut self) -> Fallible {
        self.life.needs_reset = true;
        self.reset().await?;
        super::ready::await_start(self).await?;
        self.life.timeline.lock().note_ready();
        Ok(())
    }
}
