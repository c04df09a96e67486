//! A trial whose damage another tool does, while clients keep using the app.

use std::time::Duration;

use ordeal_core::{Failure, FaultRecord, Firing, Phase, Trial};
use ordeal_faults::{App, RuntimeError};
use ordeal_trace::{Event, Purpose, Recovery};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken as Cue;

use super::faults::Schedule;
use super::pass::{Abandoned, Pass, Standing};
use super::{LONGEST_PAUSE, Manner, Session};
use crate::Observation;
use crate::error::Fallible;
use crate::judge::Judged;

/// A pass counts as disturbed if it takes five times as long as usual, and this much more.
const NOTICEABLE: Duration = Duration::from_millis(500);

/// From one pass to the next, on a private copy and on an app that others use.
const PRIVATE_INTERVAL: Duration = Duration::from_millis(50);
const SHARED_INTERVAL: Duration = Duration::from_millis(500);

/// What the clients went through.
#[derive(Default)]
struct Endured<'a> {
    passes: u32,
    /// The first sign that the app felt something.
    sign: Option<String>,
    abandoned: Vec<Abandoned<'a>>,
}

impl<'a> Session<'a> {
    /// `trial` has one fault, which stands for `damage`. That gives its exit code.
    pub(crate) async fn endure(
        &mut self,
        trial: &Trial,
        damage: impl AsyncFnOnce(&dyn App) -> Result<i64, RuntimeError>,
        options: &Observation,
    ) -> Fallible<Judged> {
        // A failure that may be accepted must not keep the other promises from being judged.
        let any_is_enough = self.config().accepted.is_empty();
        let enough = |_: &Failure| any_is_enough;
        let (trial, manner) = (&self.begin(trial), Manner::new(Purpose::Test, &enough));
        self.life.spoilt = true;
        self.record(Event::TrialBegan {
            number: self.trials,
            purpose: manner.purpose,
            trial: trial.clone(),
        })?;
        let usual =
            self.engine.workload.config().operations.iter().filter_map(|it| it.within).sum::<Duration>();
        let usual = usual + 5 * crate::lock(&self.latencies).values().sum::<Duration>() + NOTICEABLE;
        trial.faults.iter().try_for_each(|planned| self.record(Event::Injecting(planned.clone())))?;

        self.app.expect_damage();
        let (started, ended) = (self.journal().now(), Cue::new());
        let damage = async {
            let _ended = ended.clone().drop_guard();
            Ok(damage(&*self.app).await)
        };
        let interval = if self.engine.runtime.is_fresh() { PRIVATE_INTERVAL } else { SHARED_INTERVAL };
        let (code, endured, unready) = tokio::try_join!(
            damage,
            self.keep_using(trial, manner, usual, options.interval.unwrap_or(interval), &ended),
            self.watch_readiness(&ended)
        )?;
        let firing = match (code, unready.or(endured.sign)) {
            // A wrong answer stays wrong, whatever became of the command.
            (Err(error), _) if self.has_lied(manner.enough) => Firing::Partly(error.to_string()),
            (Err(error), _) => return Err(error.into()),
            (Ok(0), Some(sign)) => Firing::Fired(format!("the command exited with 0, and meanwhile {sign}")),
            (Ok(0), None) if options.trust_command => Firing::Fired("the command exited with 0".to_owned()),
            (Ok(0), None) => Firing::Partly(format!(
                "the app showed no sign of it in {} passes; if it is meant to hide such damage, use --trust-command",
                endured.passes
            )),
            (Ok(code), _) => Firing::Partly(format!("the command exited with {code}")),
        };
        for planned in &trial.faults {
            let (operation, fault, ended) =
                (trial.anchor(planned).to_owned(), planned.fault.clone(), self.journal().now());
            let firing = firing.clone();
            self.record(Event::Healed(FaultRecord {
                trial: self.trials,
                operation,
                fault,
                firing,
                started,
                ended,
            }))?;
        }

        let schedule = Schedule::new(trial);
        schedule.note_heal();
        let mut works = !self.has_lied(manner.enough);
        if works {
            self.await_return(&schedule).await?;
            works = self.recover(trial, manner, &schedule, Vec::new()).await?;
        }
        self.ask_all_again(trial, endured.abandoned, works).await?;
        if works && !(any_is_enough && self.judged()?.failed()) {
            self.settle(manner, false).await?;
        }
        self.end_trial().await
    }

    async fn keep_using(
        &self,
        trial: &Trial,
        manner: Manner<'_>,
        usual: Duration,
        interval: Duration,
        ended: &Cue,
    ) -> Fallible<Endured<'a>> {
        let mut endured = Endured::default();
        while (endured.passes == 0 || !ended.is_cancelled()) && !self.has_lied(manner.enough) {
            let pass = Pass { manner: Some(manner), ..Pass::plain(Phase::Main, endured.passes, trial.seed) };
            let began = Instant::now();
            let passed = self.pass(&pass, &mut self.new_client(), &trial.steps).await?;
            let slow = (began.elapsed() > usual).then(|| format!("a pass took {:.1?}", began.elapsed()));
            endured.sign = endured.sign.or(passed.obstacle).or(slow);
            endured.abandoned.extend(passed.abandoned);
            endured.passes += 1;
            self.observe().await?;
            ended.run_until_cancelled(sleep_until(began + interval)).await;
        }
        Ok(endured)
    }

    async fn watch_readiness(&self, ended: &Cue) -> Fallible<Option<String>> {
        loop {
            let is_last = ended.is_cancelled();
            let unready = self.app.unready().await?.into_iter().next();
            if unready.is_some() || is_last {
                return Ok(unready.map(|it| format!("{} {}", it.service, it.problem)));
            }
            ended.run_until_cancelled(sleep(LONGEST_PAUSE)).await;
        }
    }

    /// What went unanswered while the damage lasted is judged by its answer now.
    async fn ask_all_again(
        &self,
        trial: &Trial,
        abandoned: Vec<Abandoned<'_>>,
        mut goes_on: bool,
    ) -> Fallible {
        for read in abandoned {
            let (position, line) = (read.ask.position.clone(), &read.ask.prepared.request.line);
            let is_shared = self.journal().judge.asked().iter().any(|(other, asked)| {
                (other.phase, other.pass) != (position.phase, position.pass)
                    && asked.last.as_ref().is_some_and(|last| {
                        last.request.line == *line && last.request.body == read.ask.prepared.request.body
                    })
            });
            if is_shared || !goes_on {
                let reason =
                    if is_shared { "other passes have changed its answer" } else { "a promise had broken" };
                self.record(Event::Skipped { position, reason: reason.to_owned() })?;
                continue;
            }
            // One error may be a stale connection, so it gets as long as a recovery does.
            let deadline = Instant::now() + self.config().app.recover_within;
            let standing = loop {
                match self.ask_again(trial, read.clone()).await? {
                    Standing::Erred(_) if Instant::now() < deadline => sleep(LONGEST_PAUSE).await,
                    standing => break standing,
                }
            };
            if matches!(standing, Standing::Erred(_)) {
                self.record(Event::Recovered(Recovery::ExceptForRead))?;
            }
            goes_on = matches!(standing, Standing::Succeeded | Standing::Excused(_));
        }
        Ok(())
    }
}
