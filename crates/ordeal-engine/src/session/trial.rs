//! One trial: the main pass with its faults, the recovery, and the checks.

use std::time::Duration;

use futures_util::future::try_join_all;
use ordeal_core::{Phase, Step, Trial, steps_of};
use ordeal_trace::{Event, Purpose, Recovery};
use tokio::time::{Instant, sleep};

use super::faults::Schedule;
use super::pass::{Abandoned, Client, Pass, Passed, Standing};
use super::{Manner, POLL, Session};
use crate::error::{Fallible, Trouble};
use crate::judge::{Assessment, Judged};

/// A recovery that takes longer than this may be why an awaited answer had not come yet.
const SLOW_RECOVERY: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

impl<'a> Session<'a> {
    /// Also returns what kept the main pass from being wholly successful.
    pub(super) async fn trial(
        &self,
        trial: &Trial,
        manner: Manner<'_>,
    ) -> Fallible<(Judged, Option<String>)> {
        self.record(Event::TrialBegan {
            number: self.trials,
            purpose: manner.purpose,
            trial: trial.clone(),
        })?;
        let schedule = Schedule::new(trial);
        let main = Pass {
            manner: Some(manner),
            schedule: Some(&schedule),
            ..Pass::plain(Phase::Main, 0, trial.seed)
        };
        let clients = async {
            let _ended = schedule.pass_ended.clone().drop_guard();
            try_join_all(trial.clients().into_iter().map(|client| self.main_pass(&main, trial, client))).await
        };
        let faults = async {
            self.run_faults(&schedule).await?;
            manner.healed.inspect(|healed| healed.cancel());
            Ok(())
        };
        let (passes, ()) = tokio::try_join!(clients, faults)?;
        self.mark_strain();
        self.observe().await?;
        let obstacle = passes.iter().find_map(|passed| passed.obstacle.clone());
        let abandoned: Vec<Abandoned<'_>> =
            passes.into_iter().filter_map(|passed| passed.abandoned).collect();

        // On an app that earlier faults have left broken, a pass that merely errs must not go unjudged.
        let needs_recovery = !trial.faults.is_empty() || obstacle.is_some() && self.is_disturbed();
        let mut works = true;
        if needs_recovery && manner.purpose != Purpose::Mutant && !self.has_lied(manner.enough) {
            works = self.recover(trial, manner, &schedule, abandoned).await?;
        }
        let control = self.journal().judge.control_wanted();
        if let Some((omit, last)) = control.filter(|_| works) {
            let end = trial.steps.iter().position(|step| step.id == last).map_or(0, |index| index + 1);
            let pass = Pass { omit: Some(omit), ..Pass::plain(Phase::Control, 0, trial.seed) };
            self.pass(&pass, &mut self.new_client(), &trial.steps[..end]).await?;
        }
        let is_cold = manner.purpose == Purpose::WarmUp && obstacle.is_some();
        if works && !is_cold && !self.judged()?.failures().any(manner.enough) {
            self.settle(manner, trial.faults.is_empty()).await?;
        }
        Ok((self.end_trial().await?, obstacle))
    }

    pub(super) async fn end_trial(&self) -> Fallible<Judged> {
        self.observe().await?;
        let judged = self.judged()?;
        let held = judged.assessments.iter().filter(|(_, it)| **it == Assessment::Held);
        let held = Some(held.map(|(property, _)| property.clone()).collect());
        self.record(Event::TrialEnded { failures: judged.failures().cloned().collect(), held })?;
        Ok(judged)
    }

    pub(super) fn judged(&self) -> Fallible<Judged> {
        self.journal().judge.judged().ok_or_else(|| Trouble::Workload("no trial has begun".to_owned()))
    }

    pub(super) fn new_client(&self) -> Client {
        self.life.set_up.clone().unwrap_or_default()
    }

    async fn main_pass(&self, pass: &Pass<'_>, trial: &Trial, client: u32) -> Fallible<Passed<'a>> {
        let steps: Vec<Step> = trial.steps.iter().filter(|step| step.client == client).cloned().collect();
        self.pass(pass, &mut self.new_client(), &steps).await
    }

    /// Judges the property `recovers`, and says whether new passes work.
    pub(super) async fn recover(
        &self,
        trial: &Trial,
        manner: Manner<'_>,
        schedule: &Schedule<'_>,
        abandoned: Vec<Abandoned<'_>>,
    ) -> Fallible<bool> {
        let healing = schedule.healing();
        if let Some(obstacle) = healing.never_ready {
            self.record(Event::Recovered(Recovery::Never(obstacle)))?;
            return Ok(false);
        }
        // The time that the main pass took after the heal was Ordeal's choice, and is not counted.
        let down =
            healing.ready_at.zip(healing.healed_at).map_or(Duration::ZERO, |(ready, healed)| ready - healed);
        let has_waited = abandoned.iter().any(|read| read.erred) || self.config().app.ready_means_working;
        let began = Instant::now();
        let time = self.config().app.recover_within.saturating_sub(down);
        let obstacle = self.passes_until_success(trial, manner, began + time, has_waited).await?;
        let took = began.elapsed();
        if self.has_lied(manner.enough) {
            return Ok(false);
        }
        let obstacle = obstacle.or_else(|| {
            (took > time).then(|| format!("the first pass to succeed ended after {:.1?}", down + took))
        });
        if let Some(obstacle) = obstacle {
            self.record(Event::Recovered(Recovery::Never(obstacle)))?;
            return Ok(false);
        }
        let mut recovery = Recovery::InTime(down + took);
        for read in abandoned.into_iter().filter(|read| read.erred || took > SLOW_RECOVERY) {
            if matches!(self.ask_again(trial, read).await?, Standing::Erred(_)) {
                recovery = Recovery::ExceptForRead;
            }
        }
        self.record(Event::Recovered(recovery))?;
        Ok(true)
    }

    /// Runs passes with fresh values, and gives the obstacle of the last if none succeeds.
    async fn passes_until_success(
        &self,
        trial: &Trial,
        manner: Manner<'_>,
        deadline: Instant,
        only_once: bool,
    ) -> Fallible<Option<String>> {
        let steps = steps_of(self.config(), &trial.recovery);
        let began = Instant::now();
        let mut number = 0;
        loop {
            number += 1;
            let pass = Pass { deadline: Some(deadline), ..Pass::plain(Phase::Recovery, number, trial.seed) };
            let obstacle = self.pass(&pass, &mut self.new_client(), &steps).await?.obstacle;
            let pause = (began.elapsed() / 4).clamp(POLL, LONGEST_PAUSE);
            if obstacle.is_none()
                || only_once
                || self.has_lied(manner.enough)
                || Instant::now() + pause >= deadline
            {
                return Ok(obstacle);
            }
            sleep(pause).await;
        }
    }

    /// Gives a read of the main pass another chance, now that the app is known to work.
    pub(super) async fn ask_again(
        &self,
        trial: &Trial,
        Abandoned { ask, mut client, .. }: Abandoned<'_>,
    ) -> Fallible<Standing> {
        let (pass, since) = (Pass::plain(Phase::Main, 0, trial.seed), Instant::now());
        loop {
            self.attempt(&pass, &mut client, &ask, &[]).await?;
            let standing = self.standing(&ask.position);
            if !self.keeps_asking(&pass, ask.operation, &standing, since) {
                return Ok(standing);
            }
            super::pause(since).await;
        }
    }
}
