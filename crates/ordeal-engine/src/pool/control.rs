//! The same actions without the fault. What fails there too is no recovery defect, and may be Ordeal's own doing.

use std::time::Duration;

use indexmap::IndexMap;
use ordeal_core::config::Operation;
use ordeal_core::evidence::{Outcome, Phase};
use ordeal_core::{Config, Failure, Plan, Trial};
use ordeal_oracle::findings::{Witness, acceptance};
use ordeal_trace::{Entry, Event, Exchange, Purpose};

use super::Pool;
use crate::error::{Fallible, Trouble};
use crate::execute::{Job, Stop, TrialPolicy, TrialRecord};

/// A trial takes a warm-up, its main pass, a recovery pass and the pass that ends a watch.
const PASSES_OF_A_TRIAL: u32 = 4;
const MOST_PASSES: usize = 500;
const SHORTEST_EXPIRY: Duration = Duration::from_secs(1);

pub(super) enum Control {
    Holds,
    /// Ordeal's own passes use something up. The app is now reset before they do.
    UsedUp,
    Fails(Box<TrialRecord>, Box<Failure>),
}

/// The trials without their faults, each followed by the pass that its recovery would make.
fn passes_of(config: &Config, trials: &[Trial]) -> Vec<Trial> {
    let passes = |trial: &Trial| {
        let recovery =
            (!trial.faults().is_empty() && !trial.recovery().is_empty()).then(|| trial.plain_pass(config));
        [trial.without_faults()].into_iter().chain(recovery)
    };
    trials.iter().flat_map(passes).collect()
}

/// Ordeal asks a read again after a fault, which no client would do with a GET that works only once.
fn guessed_read<'c>(config: &'c Config, plan: &Plan, failure: &Failure) -> Option<&'c Operation> {
    let asked_again = plan
        .faults()
        .map(|(trial, fault)| trial.anchor(fault))
        .chain(failure.request.as_ref().map(|it| &*it.operation));
    asked_again.filter_map(|name| config.operation(name)).find(|it| it.read_only && it.read_only_is_guessed)
}

/// The control of a plan that has broken a promise.
pub(super) fn job(config: &Config, plan: &Plan, failure: &Failure) -> Job {
    let mut policy = TrialPolicy::new(config, Purpose::Test, Stop::Unaccepted(None));
    policy.repeats_reads = guessed_read(config, plan, failure).is_some();
    Job::fresh(plan.with_trials(passes_of(config, plan.trials())), policy)
}

/// Runs that control alone, and finds out why it fails if it does.
pub(super) async fn without_faults(pool: &mut Pool<'_>, plan: &Plan, failure: &Failure) -> Fallible<Control> {
    if plan.faults().next().is_none() {
        return Ok(Control::Holds);
    }
    let config = pool.context.config();
    let (guessed, mut failed) = (guessed_read(config, plan, failure), None);
    for repeats_reads in [guessed.is_some(), false] {
        let mut job = job(config, plan, failure);
        job.policy.repeats_reads = repeats_reads;
        let last = pool.run_alone(job).await?.pop().filter(|record| record.is_final);
        match (last, &failed, guessed) {
            (Some(record), ..) => failed = Some(record),
            (None, Some(record), Some(operation)) => return Err(asked_twice(&operation.name, record)),
            (None, ..) => return Ok(Control::Holds),
        }
    }
    let Some(record) = failed else { return Ok(Control::Holds) };
    if is_used_up(pool, &record).await? {
        return Ok(Control::UsedUp);
    }
    let failure = record.judged.failures().find(|it| acceptance(config, &[], it).is_none()).cloned();
    Ok(failure.map_or(Control::Holds, |failure| Control::Fails(record.into(), failure.into())))
}

fn asked_twice(operation: &str, record: &TrialRecord) -> Trouble {
    let failure = record.judged.failures().next().map(|it| format!("{} breaks: {}", it.property, it.summary));
    Trouble::OwnDoing(format!(
        "{operation} is taken for a read, but if it is sent twice without any fault, {}; \
         give it `read_only = false`",
        failure.unwrap_or_default()
    ))
}

/// Time alone may break a step: an offer or a code expires while a fault holds the client up.
pub(super) async fn at_the_same_pace(pool: &mut Pool<'_>, plan: &Plan, witness: &Witness) -> Fallible {
    let (config, trial) = (pool.context.config(), &witness.judged.trial);
    let request = witness.failure.request.as_ref().filter(|it| it.phase == Phase::Main);
    let Some(request) = request.filter(|_| plan.trials().len() == 1 && !trial.faults().is_empty()) else {
        return Ok(());
    };
    let began = witness.entries.iter().rposition(|it| matches!(it.event, Event::TrialBegan { .. }));
    let (mut waits, mut previous) = (IndexMap::new(), None);
    for Entry { at, event } in &witness.entries[began.unwrap_or_default()..] {
        match event {
            Event::Exchanged(Exchange { position, .. }) if position.phase == Phase::Main => {
                let polls = config.operation(&position.operation).is_some_and(|it| it.within.is_some());
                waits.extend(previous.filter(|_| !polls).map(|previous| (position.step, at.since(previous))));
            }
            Event::Performed(row) if row.phase == Phase::Main => previous = Some(*at),
            _ => {}
        }
    }
    let late: Duration = waits.iter().filter(|(step, _)| **step <= request.step).map(|(_, wait)| *wait).sum();
    if late < SHORTEST_EXPIRY {
        return Ok(());
    }
    let mut policy = TrialPolicy::new(config, Purpose::Test, Stop::Like(witness.failure.clone().into()));
    policy.pace = waits.into_iter().collect();
    let records = pool.run_alone(Job::fresh(plan.trials()[0].without_faults().into(), policy)).await?;
    match records.last().is_some_and(|record| record.is_final) {
        false => Ok(()),
        true => Err(Trouble::OwnDoing(format!(
            "{} breaks without any fault too if {} comes {late:.1?} late, as a fault makes it: {}; give what expires \
             more time for the test, or lower `hold` and `max_hold` under [faults]",
            witness.failure.property, request.operation, witness.failure.summary
        ))),
    }
}

/// The step that a pass was refused, although it has worked since the app was fresh.
fn refused_step(record: &TrialRecord) -> Option<&str> {
    let exchange = record.obstacle.as_ref()?.exchange.as_ref()?;
    let name = exchange.position.operation.as_str();
    let has_worked = record.evidence.iter().any(|entry| {
        matches!(&entry.event, Event::Performed(row) if row.operation == name && row.outcome == Outcome::Ok && row.trial != record.judged.number)
    });
    (has_worked && !record.may_be_starting()).then_some(name)
}

/// Whether as many passes without any fault use something up, such as stock or a quota. If so, the app is reset
/// in time from now on.
pub(super) async fn is_used_up(pool: &mut Pool<'_>, failed: &TrialRecord) -> Fallible<bool> {
    let (context, config) = (pool.context, pool.context.config());
    let had_faults = failed.history.iter().any(|trial| !trial.faults().is_empty());
    let is_invariant = |failure: &Failure| config.invariant(&failure.property).is_some();
    if failed.judged.failures().all(is_invariant) || !had_faults && refused_step(failed).is_none() {
        return Ok(false);
    }
    let mut passes = passes_of(config, &failed.history);
    let Some(last) = passes.last().map(|last| last.plain_pass(config)) else { return Ok(false) };
    // What is used up stays so, and a defect that strikes now and then does not.
    passes.resize(passes.len().max((failed.passes as usize).min(MOST_PASSES)) + 2, last);
    context.stage("finding out whether as many passes fail without any fault");
    let policy = TrialPolicy::new(config, Purpose::Test, Stop::Never);
    let records = pool.run_alone(Job::fresh(passes.into_iter().collect(), policy)).await?;
    let from_the_first: Vec<_> = records.iter().skip_while(|record| !record.judged.failed()).collect();
    let Some((first, Some(operation))) = from_the_first.first().map(|it| (it, refused_step(it))) else {
        return Ok(false);
    };
    let mut alike =
        from_the_first.iter().filter(|record| record.planned.scenario() == first.planned.scenario());
    if from_the_first.len() < 3 || !alike.all(|record| record.judged.failed()) {
        return Ok(false);
    }
    let (worked, answer) =
        (first.passes.saturating_sub(1), first.obstacle.as_ref().map_or("", |it| &it.text));
    let mut profile = context.profile();
    let capacity = profile.capacity.map_or(worked, |known| worked.min(known.saturating_sub(1)));
    profile.capacity = Some(capacity);
    if capacity < PASSES_OF_A_TRIAL {
        return Err(Trouble::OwnDoing(format!(
            "{operation} works only {worked} times on a fresh app, and a trial takes {PASSES_OF_A_TRIAL} passes: {answer}; \
             give it new values in each pass, or have a `setup` operation provide more of what it uses up"
        )));
    }
    context.note(format!("without any fault, {operation} is refused after {worked} passes, so the app was reset before each time"));
    Ok(true)
}

/// Whether a client of the smaller plan goes without a write that it has in the larger.
pub(super) fn skips_a_write(config: &Config, larger: &Plan, smaller: &Plan) -> bool {
    smaller.trials().iter().any(|trial| {
        let before = larger.trials().iter().filter(|it| it.seed() == trial.seed()).flat_map(|it| it.steps());
        before.filter(|step| trial.step(step.id).is_none()).any(|gone| {
            config.operation(&gone.operation).is_some_and(|it| !it.read_only)
                && trial.steps().iter().any(|kept| kept.client == gone.client)
        })
    })
}
