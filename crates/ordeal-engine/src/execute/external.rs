//! Damage that another tool does, while clients keep using the app.

use ordeal_core::evidence::{FaultRecord, Phase};
use ordeal_core::{Firing, Moment};
use ordeal_trace::Event;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::clock::LONGEST_PAUSE;
use super::job::{External, Request};
use super::pass::{Kind, Pass, PassResult};
use super::trial_run::TrialRun;
use super::{faults, pass};
use crate::error::{Fallible, Trouble};

/// The trial's one fault stands for the damage.
pub(super) async fn run(run: &TrialRun<'_>, external: &External) -> Fallible<Vec<PassResult>> {
    let (copy, over) = (run.copy, Moment::FaultOver(0));
    run.trial.faults().iter().for_each(|planned| copy.record(Event::Injecting(planned.clone())));
    copy.app.expect_damage();
    let (started, begun) = (copy.journal().now(), CancellationToken::new());
    let damage = async {
        let (_over, (sender, receiver)) = (run.events.signal_at_last(over), oneshot::channel());
        let _ =
            external.damage.send(Request { app: copy.app.clone(), begun: begun.clone(), exit_code: sender });
        receiver.await.map_err(|_| Trouble::Workload("the damage was never done".to_owned()))
    };
    let use_the_app = async {
        let mut results = Vec::new();
        while (results.is_empty() || !run.events.has(over)) && !run.has_wrong_answer() {
            let (began, number) = (copy.clock.now(), results.len() as u32);
            let pass = Pass { phase: Phase::Main, number, kind: Kind::Exposed };
            let result = pass::run(run, &pass, &mut run.new_client(), run.trial.steps()).await?;
            result.obstacle.iter().for_each(|(_, obstacle)| run.note_sign(obstacle.clone()));
            results.push(PassResult { lasting: Vec::new(), ..result });
            copy.observe().await?;
            let _ =
                timeout(external.interval.saturating_sub(began.at.elapsed()), run.events.wait(over)).await;
        }
        Ok(results)
    };
    let look_for_outage = async {
        begun.cancelled().await;
        loop {
            let is_last = run.events.has(over);
            let unready = copy.app.unready().await?.into_iter().next();
            if unready.is_some() || is_last {
                return Ok(unready.map(|it| format!("{} {}", it.service, it.problem)));
            }
            let _ = timeout(LONGEST_PAUSE, run.events.wait(over)).await;
        }
    };
    let (code, results, outage) = tokio::try_join!(damage, use_the_app, look_for_outage)?;
    let sign = outage.or_else(|| run.sign.lock().clone());
    let firing = match (code, sign) {
        // A wrong answer stays wrong, whatever became of the command.
        (Err(error), _) if run.has_wrong_answer() => Firing::Partly(error.to_string()),
        (Err(error), _) => return Err(error.into()),
        (Ok(0), Some(sign)) => Firing::Fired(format!("the command exited with 0, and meanwhile {sign}")),
        (Ok(0), None) if external.is_trusted => Firing::Fired("the command exited with 0".to_owned()),
        (Ok(0), None) => Firing::Partly(format!(
            "the app showed no sign of it in {} passes; if it is meant to hide such damage, set `trust_command`",
            results.len()
        )),
        (Ok(code), _) => Firing::Partly(format!("the command exited with {code}")),
    };
    for planned in run.trial.faults() {
        let (operation, fault, ended) =
            (run.trial.anchor(planned).to_owned(), planned.fault.clone(), copy.journal().now());
        let firing = firing.clone();
        copy.record(Event::Healed(FaultRecord {
            trial: run.number,
            operation,
            fault,
            firing,
            started,
            ended,
        }));
    }
    run.note_heal();
    if !run.has_wrong_answer() {
        faults::await_return(run).await?;
    }
    Ok(results)
}
