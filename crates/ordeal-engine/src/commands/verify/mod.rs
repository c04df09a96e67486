//! `replay` and `verify`: run a stored plan again, and say whether its defect is still there.

mod attempts;
pub(crate) mod before;
mod obstacle;
mod widen;

use ordeal_core::config::ConfigError;
use ordeal_core::generator::Random;
use ordeal_core::{
    Config, FaultKind, Finding, Owed, OwedKind, Plan, Replay, RunResult, Signature, Step, Trial, Verdict,
    Verification,
};
use ordeal_oracle::coverage::{Coverage, unless_excluded};
use ordeal_trace::Regression;

use self::attempts::{Aim, Tally};
use self::obstacle::obstacle;
use self::widen::{Widened, out_of_reach, scenario_of, widen};
use super::Run;
use crate::Engine;
use crate::error::{Fallible, Trouble};
use crate::pool::Pool;
use crate::search::{Recorder, Survey, unrecorded};

/// Attempts whose fault did not fire do not count, and are made up for this often.
const SPARE_ATTEMPTS: u32 = 2;

impl Engine {
    /// Runs a plan `attempts` times, each on a fresh app, and counts the failures that `sought`
    /// describes. Without it, any failure counts, and a pass takes every invariant to have been judged.
    ///
    /// # Errors
    ///
    /// A table or an invariant turned out to be faulty.
    pub async fn replay(
        &self,
        plan: &Plan,
        sought: Option<&Signature>,
        attempts: u32,
    ) -> Result<RunResult, ConfigError> {
        self.until_adjusted(|| self.with_verifier(Task::Replay { plan, sought, attempts })).await
    }

    /// Runs each regression until it is known to be red or green.
    ///
    /// # Errors
    ///
    /// A table or an invariant turned out to be faulty.
    pub async fn verify(&self, regressions: &[Regression]) -> Result<RunResult, ConfigError> {
        self.until_adjusted(|| self.with_verifier(Task::Verify(regressions))).await
    }

    async fn with_verifier(&self, task: Task<'_>) -> Result<RunResult, ConfigError> {
        let (run, mut result) = (Run::new(self)?, RunResult::default());
        let ended = match run.start().await {
            Ok(pool) => {
                Verifier { pool, result: &mut result, coverage: Coverage::default(), surveys: Vec::new() }
                    .run(task)
                    .await
            }
            Err(trouble) => Err(trouble),
        };
        run.close(result, ended)
    }
}

enum Task<'a> {
    Replay { plan: &'a Plan, sought: Option<&'a Signature>, attempts: u32 },
    Verify(&'a [Regression]),
}

struct Verifier<'r, 'a> {
    pool: Pool<'a>,
    result: &'r mut RunResult,
    coverage: Coverage,
    /// The scenarios that have been recorded so far.
    surveys: Vec<Survey>,
}

impl Verifier<'_, '_> {
    async fn run(mut self, task: Task<'_>) -> Fallible {
        let ended = match task {
            Task::Replay { plan, sought, attempts } => self.replay(plan, sought, attempts).await,
            Task::Verify(regressions) => self.verify_all(regressions).await,
        };
        self.coverage.report(self.result);
        self.pool.stop(ended).await
    }

    async fn replay(&mut self, plan: &Plan, sought: Option<&Signature>, attempts: u32) -> Fallible {
        let (context, config) = (self.pool.context, self.pool.context.config());
        let is_empty = plan.trials().iter().all(|trial| trial.steps().is_empty()) || attempts == 0;
        let empty =
            is_empty.then(|| "no attempt was made, since the plan has no steps or no attempts".to_owned());
        if let Some(obstacle) =
            empty.or_else(|| lacking_operation(config, plan)).or_else(|| obstacle(context, plan, attempts))
        {
            return Err(Trouble::Workload(obstacle));
        }
        let mut tally = Tally::default();
        for attempt in 1..=attempts {
            context.stage(format!("attempt {attempt} of {attempts}"));
            let (void, aim) = (tally.void.len(), Aim { sought, partly_is_enough: false });
            tally.attempt(&mut self.pool, (plan, aim), attempt == attempts, &mut self.coverage).await?;
            self.result.replay = Some(tally.replay);
            let owed = Owed::new(OwedKind::Trial, format!("attempt {attempt}"));
            self.result.owed.push(owed.done_unless(tally.void.get(void).cloned()));
        }
        for invariant in config.invariants().iter().filter(|_| sought.is_none()) {
            let reason = tally
                .invariants
                .get(&*invariant.name)
                .cloned()
                .unwrap_or(Some("no trial judged it".to_owned()));
            let owed = Owed::new(OwedKind::Invariant, format!("invariant {}", *invariant.name));
            self.result.owed.push(unless_excluded(config, owed.done_unless(reason)));
        }
        let finding = self.finding(sought, &mut tally);
        self.result.findings.extend(finding);
        Ok(())
    }

    async fn verify_all(&mut self, regressions: &[Regression]) -> Fallible {
        if regressions.is_empty() {
            self.result.reasons.push("there is no regression to verify".to_owned());
        }
        for regression in regressions {
            self.pool.context.stage(format!("verifying {}", regression.id));
            let mut tally = Tally::default();
            let (verdict, detail) = self.verify(regression, &mut tally).await?;
            self.result.regressions.push(Verification::new(
                regression.id.clone(),
                verdict,
                detail,
                tally.replay,
            ));
        }
        Ok(())
    }

    async fn verify(&mut self, regression: &Regression, tally: &mut Tally) -> Fallible<(Verdict, String)> {
        let (workload, config) = (self.pool.context.workload, self.pool.context.config());
        let (signature, plan) = (&regression.signature, with_present_retries(config, &regression.plan));
        let definition = workload.definition(&signature.property);
        let removed =
            definition.is_none().then(|| format!("the property {} has been removed", signature.property));
        if let Some(obstacle) = removed.or(lacking_operation(config, &plan)) {
            let detail =
                format!("{obstacle}; restore it, or delete this regression and its line in the manifest");
            return Ok((Verdict::Inconclusive, detail));
        }
        if let Some(obstacle) = obstacle(self.pool.context, &plan, regression.replay.attempts_to_clear()) {
            return Ok((Verdict::Inconclusive, obstacle));
        }
        let (verdict, detail) = self.give_it_its_chance(regression, plan, tally).await?;
        let edited = match regression.requests() {
            _ if definition.as_deref() != Some(regression.definition()) => Some(signature.property.as_str()),
            Some(saved) if *saved != workload.requests(&regression.plan) => Some("one of its requests"),
            _ => None,
        };
        Ok(match edited.filter(|_| verdict == Verdict::Pass) {
            None => (verdict, detail),
            Some(edited) => (
                Verdict::Inconclusive,
                format!(
                    "{edited} has been edited since this was saved, so a clean run proves nothing; \
                     verifying it with the version `before` the fix shows that it still catches the defect, and accepts the edit; \
                     so does finding and saving it again on that version"
                ),
            ),
        })
    }

    async fn give_it_its_chance(
        &mut self,
        regression: &Regression,
        saved: Plan,
        tally: &mut Tally,
    ) -> Fallible<(Verdict, String)> {
        let (signature, config) = (&regression.signature, self.pool.context.config());
        let (aim, needed) = (
            Aim { sought: Some(signature), partly_is_enough: regression.partly_fired() },
            regression.replay.attempts_to_clear(),
        );
        tally.attempt(&mut self.pool, (&saved, aim), false, &mut self.coverage).await?;
        let (mut plan, mut is_gone, has_fired) = (saved.clone(), false, tally.missed == 0);
        let can_be_injected =
            saved.faults().all(|(_, it)| self.pool.first().obstacles()(&it.fault).is_none());
        if let Some(base) = scenario_of(config, &saved).filter(|_| tally.witness.is_none() && can_be_injected)
        {
            let survey = match self.survey(base).await? {
                Ok(survey) => survey,
                Err(verdict) => return Ok(verdict),
            };
            if let Some(detail) = out_of_reach(config, &survey).filter(|_| !has_fired) {
                return Ok((Verdict::Inconclusive, detail));
            }
            match widen(
                &self.pool.context.workload.rules,
                &saved,
                &survey,
                &self.pool.first().instances(),
                has_fired,
            ) {
                Some(Widened { plan: wider, is_gone: gone }) if wider != saved => {
                    (plan, is_gone, tally.clean, tally.void) = (wider, gone, 0, Vec::new());
                }
                _ => {}
            }
        }
        // A failure other than the saved one has to come back, as in `explore`.
        let is_decided = |tally: &Tally| match &tally.witness {
            Some((witness, count, _)) if *count > 1 || signature.describes(&witness.failure) => {
                tally.replay.attempted >= Replay::USUAL_ATTEMPTS
            }
            Some(_) => tally.replay.attempted >= needed + SPARE_ATTEMPTS,
            None => tally.clean >= needed || tally.void.len() as u32 > SPARE_ATTEMPTS,
        };
        while !is_decided(tally) {
            let decides = tally.clean + 1 == needed;
            // What showed only in the long watch needs it again.
            let again = tally.witness.as_ref().map_or(&plan, |(.., plan)| plan).clone();
            tally.attempt(&mut self.pool, (&again, aim), decides, &mut self.coverage).await?;
        }

        let (faults, was_seen_once) =
            (plan.faults().count(), tally.witness.as_ref().is_some_and(|it| it.1 == 1));
        let Some(finding) = self.finding(Some(signature), tally) else {
            let (target, kind) = (&signature.fault.target, &signature.fault.kind);
            let detail = match (tally.void.last(), saved.faults().count()) {
                _ if tally.clean >= needed && is_gone => {
                    format!(
                        "{target} is gone, so {kind} was tried at {faults} of {}'s calls, and all held, {needed} times",
                        signature.operation
                    )
                }
                _ if tally.clean >= needed && *kind == FaultKind::Race => {
                    format!("the race was run at each of {faults} calls, and all held, {needed} times")
                }
                _ if tally.clean >= needed && plan != saved => {
                    format!(
                        "its fault fired at each of {faults} calls of that name, and all held, {needed} times"
                    )
                }
                _ if tally.clean >= needed => format!("its fault fired and all held, {needed} times"),
                (Some(void), 2..) if tally.missed > 0 => format!(
                    "{void}, and single faults cannot stand in for several; if a sweep with a long `max_time` finds nothing, delete it"
                ),
                (void, _) => void.cloned().unwrap_or_default(),
            };
            return Ok((if tally.clean >= needed { Verdict::Pass } else { Verdict::Inconclusive }, detail));
        };
        let verdict = match (&finding.accepted, signature.describes(&finding.failure)) {
            (Some(reason), _) => (Verdict::Pass, format!("it still fails, and is accepted: {reason}")),
            (None, true) => (Verdict::Fail, format!("{} still breaks", signature.property)),
            (None, false) if was_seen_once => {
                let detail = format!("{} broke once and not again", finding.failure.property);
                self.result.unconfirmed.push(finding);
                return Ok((Verdict::Inconclusive, detail));
            }
            (None, false) => (Verdict::Fail, format!("a different failure is no fix: {}", finding.headline)),
        };
        self.result.findings.push(finding);
        Ok(verdict)
    }

    /// The calls that a scenario makes now, or the verdict if it does not work.
    async fn survey(&mut self, base: Trial) -> Fallible<Result<Survey, (Verdict, String)>> {
        if let Some(known) = self.surveys.iter().find(|survey| survey.base == base) {
            return Ok(Ok(known.clone()));
        }
        let context = self.pool.context;
        let mut recorder = Recorder::new(
            &context.workload.rules,
            vec![base],
            &mut Random::new(0, "verify"),
            self.surveys.is_empty(),
        );
        recorder = recorder.on_a_fresh_app();
        self.pool.run(&mut recorder).await?;
        let surveys =
            recorder.surveys(&context.workload.rules, &context.background(), &self.pool.first().instances());
        let stopped_at = recorder.stopped_at.map(|record| record.judged);
        Ok(
            match (
                surveys.and_then(|mut all| all.pop()),
                stopped_at.as_ref().and_then(|it| it.failures().next()),
            ) {
                (Some(survey), _) => {
                    let survey = self.with_late_writes(survey).await?;
                    Ok(self.surveys.push_mut(survey).clone())
                }
                (None, Some(failure)) => {
                    Err((Verdict::Fail, format!("{} now breaks without any fault", failure.property)))
                }
                (None, None) => Err((
                    Verdict::Inconclusive,
                    stopped_at.and_then(|it| it.unreadable()).unwrap_or_default(),
                )),
            },
        )
    }

    /// A change may have moved the saved call to a timer. If the passes fail, so will the attempts.
    async fn with_late_writes(&mut self, mut survey: Survey) -> Fallible<Survey> {
        let (context, base) = (self.pool.context, survey.base.clone());
        let job = unrecorded::job(&context.workload.rules, &base, Some(4), &mut Random::new(0, "late"));
        let records = self.pool.run_alone(job).await?;
        let late = unrecorded::found(
            context.config(),
            (&base, &records),
            std::slice::from_ref(&survey),
            &context.background(),
        );
        survey.calls.extend(late.into_iter().flatten());
        Ok(survey)
    }

    fn finding(&self, sought: Option<&Signature>, tally: &mut Tally) -> Option<Finding> {
        let (witness, count, plan) = tally.witness.take()?;
        let is_other = sought.is_some_and(|sought| !sought.describes(&witness.failure));
        let replay = if is_other { Replay { reproduced: count, ..tally.replay } } else { tally.replay };
        Some(self.pool.context.finding(witness, plan, replay, None))
    }
}

fn lacking_operation(config: &Config, plan: &Plan) -> Option<String> {
    let lacking =
        plan.operations().into_iter().find(|name| config.operation(name).is_none_or(|it| !it.is_step()))?;
    Some(format!("the operation {lacking} is no longer in {}", config.source().name))
}

/// Taking a retry out of the configuration must not pass for a fix, and adding one should be tried.
fn with_present_retries(config: &Config, plan: &Plan) -> Plan {
    let present = |step: &Step| {
        let retry = config.operation(&step.operation).map_or(0, |operation| operation.retry);
        Step { retry: step.retry.max(retry), ..step.clone() }
    };
    plan.with_trials(plan.trials().iter().map(|it| it.clone().with_steps(it.steps().iter().map(present))))
}
