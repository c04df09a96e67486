//! Two clients on one subject: the first is held at a call while the second runs.

use ordeal_core::{Moment, Step, Trial};
use ordeal_oracle::values::bind_lets;
use ordeal_trace::Purpose;
use tokio_util::sync::CancellationToken;

use super::pass::{Pass, PassResult};
use super::trial_run::TrialRun;
use super::{AppCopy, Job, Stop, TrialPolicy, TrialRecord, attempt, background, pass, trial};
use crate::error::Fallible;

/// Runs both serial orders of a trial's race, unless the app has had them since it was fresh. It ends at one that
/// breaks a promise, since the race would then prove nothing.
pub(super) async fn serial_orders(
    copy: &mut AppCopy<'_>,
    trial: &Trial,
    job: &Job,
) -> Fallible<Vec<TrialRecord>> {
    let orders = trial.overlap().and_then(|_| trial.serial_orders());
    let orders = orders.filter(|_| copy.life.serial_orders.insert(trial.unordered_steps()));
    let (mut policy, mut records) =
        (TrialPolicy::new(copy.config(), Purpose::SerialOrder, Stop::Any), Vec::new());
    (policy.recovers, policy.hold) = (false, job.policy.hold);
    for (order, seed) in orders.into_iter().flatten().zip(1..) {
        let earlier = copy.life.history.len();
        let record = trial::run(copy, &order.with_seed(trial.seed() ^ seed), &policy, &[]).await?;
        // Every replay runs them by itself.
        copy.life.history.truncate(earlier);
        if records.push_mut(record).is_final {
            break;
        }
    }
    Ok(records)
}

pub(super) async fn main_pass(
    run: &TrialRun<'_>,
    pass: &Pass,
    [first, second]: [&Step; 2],
) -> Fallible<Vec<PassResult>> {
    let (steps, is_racing) = (run.trial.steps(), |step: &Step| [first.id, second.id].contains(&step.id));
    let (before, rest) = steps.split_at(steps.iter().position(is_racing).unwrap_or_default());
    let mut one = run.new_client();
    let mut results = vec![pass::run(run, pass, &mut one, before).await?];
    // The calls so far are not those of the race.
    run.copy.observe().await?;
    let mut other = one.clone();
    let (environment, draw) = (&run.copy.context.workload.rules.environment, pass.draw(run, first));
    // If an input is lacking, the first client's step says so.
    let _ =
        bind_lets(attempt::operation(run.copy, &first.operation)?, &mut other.bindings, environment, &draw);

    let overlap = run.trial.overlap();
    if let Some(fault) = overlap {
        let never_sent = CancellationToken::new();
        let held = async {
            let result = pass::go_on(run, pass, &mut one, std::slice::from_ref(first)).await;
            if !run.events.has(Moment::StepDue(first.id)) {
                never_sent.cancel();
            }
            result
        };
        let meanwhile = async {
            let is_held = run.events.wait_until(Moment::FaultFired(fault), Moment::FaultOver(fault));
            never_sent.run_until_cancelled(is_held).await;
            pass::go_on(run, pass, &mut other, std::slice::from_ref(second)).await
        };
        results.extend(<[_; 2]>::from(tokio::try_join!(Box::pin(held), Box::pin(meanwhile))?));
    }
    for step in rest.iter().filter(|step| overlap.is_none() || !is_racing(step)) {
        if run.has_wrong_answer() || results.iter().any(|it| it.abandoned.is_some()) {
            break;
        }
        let client = if step.client == first.client { &mut one } else { &mut other };
        results.push(pass::go_on(run, pass, client, std::slice::from_ref(step)).await?);
    }
    // The other client may have changed what a read answers.
    results.iter_mut().for_each(|result| result.lasting.clear());
    background::await_quiet(run.copy, background::time_to_rest(run.copy)).await?;
    Ok(results)
}
