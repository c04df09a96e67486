//! Judges the property `recovers`: after the heal, a whole pass succeeds in time.

use std::time::Duration;

use ordeal_core::evidence::Phase;
use ordeal_core::steps_of;
use ordeal_oracle::judge::Standing;
use ordeal_trace::{Event, Recovery};
use tokio::time::sleep;

use super::client::Reread;
use super::clock::POLL;
use super::pass::{Kind, Pass};
use super::trial_run::TrialRun;
use super::{Wait, pass};
use crate::error::Fallible;

/// A recovery that takes longer than this may be why an awaited answer had not come yet.
const SLOW_RECOVERY: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_millis(500);

/// Says whether new passes work. `has_waited` says that the main pass has given its reads all their time.
pub(super) async fn judge(run: &TrialRun<'_>, abandoned: Vec<Reread>, has_waited: bool) -> Fallible<bool> {
    let only_once = has_waited && abandoned.iter().any(|read| read.erred) || run.policy.trusts_readiness;
    let took = match until_a_pass_succeeds(run, only_once).await? {
        Ok(took) if !run.has_wrong_answer() => took,
        failed => {
            if let (Err(obstacle), false) = (failed, run.has_wrong_answer()) {
                run.copy.record(Event::Recovered(Recovery::Never(obstacle)));
            }
            abandoned
                .into_iter()
                .filter(|_| !has_waited)
                .for_each(|read| skip(run, read, "a promise had broken"));
            return Ok(false);
        }
    };
    let mut recovery = Recovery::InTime(run.healing().down + took);
    // One error may be a stale connection, so a read that has not had its time gets that of a recovery.
    let patience = if has_waited { Duration::ZERO } else { run.copy.config().app().recover_within };
    let mut goes_on = true;
    for read in abandoned.into_iter().filter(|read| !has_waited || read.erred || took > SLOW_RECOVERY) {
        let is_private = run.copy.journal().judge.is_private(&read.ask.position);
        match (has_waited, goes_on, is_private) {
            (false, false, _) => skip(run, read, "a promise had broken"),
            (false, _, false) => skip(run, read, "other passes have changed its answer"),
            _ => {
                let standing = pass::ask_again(run, read, patience).await?;
                recovery =
                    if matches!(standing, Standing::Erred(_)) { Recovery::ExceptForRead } else { recovery };
                goes_on = matches!(standing, Standing::Succeeded | Standing::Excused(_));
            }
        }
    }
    run.copy.record(Event::Recovered(recovery));
    Ok(true)
}

pub(super) fn skip(run: &TrialRun<'_>, read: Reread, reason: &str) {
    run.copy.record(Event::Skipped { position: read.ask.position, reason: reason.to_owned() });
}

/// Runs passes with fresh values. Gives how long that took, or what stood in the way.
async fn until_a_pass_succeeds(run: &TrialRun<'_>, only_once: bool) -> Fallible<Result<Duration, String>> {
    let (healing, clock, config) = (run.healing(), &run.copy.clock, run.copy.config());
    if let Some(obstacle) = healing.never_ready {
        return Ok(Err(obstacle));
    }
    // The time that the main pass took after the heal was Ordeal's choice, and is not counted.
    let (began, time) = (clock.now(), run.time_to_recover());
    let (steps, limit) = (steps_of(config, run.trial.recovery()), time + time_of_a_pass(run));
    // One stale connection fails a whole suite, which may use up all the time by itself.
    let has_tests =
        steps.iter().any(|step| config.operation(&step.operation).is_some_and(|it| it.action.is_tests()));
    let (least_passes, mut number) = (1 + u32::from(has_tests), 0);
    loop {
        number += 1;
        let pass = Pass { phase: Phase::Recovery, number, kind: Kind::Recovery(began, limit) };
        let pass_began = clock.now();
        let obstacle = pass::run(run, &pass, &mut run.new_client(), &steps).await?.obstacle;
        let took = clock.since(began);
        run.copy.note_idle(Wait::Deadline, took, pass_began.at.elapsed());
        let back_off = (took / 4).clamp(POLL, LONGEST_BACK_OFF);
        match obstacle {
            None if took <= limit => return Ok(Ok(took)),
            None => {
                return Ok(Err(format!("the first pass to succeed ended after {:.1?}", healing.down + took)));
            }
            Some((_, obstacle))
                if only_once
                    || run.has_wrong_answer()
                    || took + back_off >= time && number >= least_passes =>
            {
                return Ok(Err(obstacle));
            }
            Some(_) => sleep(back_off).await,
        }
    }
}

/// What a pass takes even without a fault is no part of the recovery. A slow job gets all that its `within` allows.
fn time_of_a_pass(run: &TrialRun<'_>) -> Duration {
    let config = run.copy.config();
    let usual = run.copy.context.profile().passes.get(run.trial.recovery()).copied().unwrap_or_default();
    let allowed =
        run.trial.recovery().iter().filter_map(|name| config.operation(name)?.within).sum::<Duration>();
    if usual > config.app().recover_within / 3 { allowed.max(2 * usual) } else { 2 * usual }
}
