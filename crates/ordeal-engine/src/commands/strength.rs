//! `strength`, and its wrong behaviour in the running app: a write that is acknowledged and never delivered, or applied twice.

use std::collections::HashSet;

use ordeal_core::config::ConfigError;
use ordeal_core::evidence::{Evidence, PackedTable};
use ordeal_core::{
    CallTarget, Effect, Fault, FaultKind, Mutant, MutantStatus, Owed, Placement, PlannedFault, RunResult,
    Strength, StrengthVerdict, Target, Trial, Verdict,
};
use ordeal_oracle::coverage::Coverage;
use ordeal_oracle::judge::Judged;
use ordeal_oracle::strength::{Adviser, Control, Doubtful, NOT_LIVE, Tally, conclude, exclusion};
use ordeal_trace::{Entry, Purpose, accumulate};

use crate::error::Fallible;
use crate::execute::{Job, Stop, TrialPolicy};
use crate::pool::Pool;
use crate::search::{Seen, Survey};
use crate::{Engine, Exploration};

/// Which kinds of wrong answer are measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Depth {
    /// Responses and state.
    Offline,
    /// Also writes that are swallowed or repeated in the running app.
    Live,
}

impl Engine {
    /// Explores up to the first finding, and then makes answers wrong on purpose, in the live app too. It passes
    /// only if the checks notice every one.
    ///
    /// # Errors
    ///
    /// As for [`Engine::explore`].
    pub async fn strength(&self, options: &Exploration) -> Result<RunResult, ConfigError> {
        let options = Exploration { fail_fast: true, ..options.clone() };
        let mut result = self.explore_and_measure(&options, Depth::Live, None).await?;
        let strength = result.strength.take().unwrap_or_else(|| unmeasured(&result, self.runtime.is_fresh()));
        // The run's question is the strength, which can only take a pass away.
        let worse = match result.strength.insert(strength).verdict {
            StrengthVerdict::ProtectiveWithinMeasuredScope => None,
            StrengthVerdict::Weak => Some((Verdict::Fail, "the checks are weak")),
            StrengthVerdict::Inconclusive => {
                Some((Verdict::Inconclusive, "the strength of the checks is not known"))
            }
        };
        if let Some((verdict, reason)) = worse {
            result.reasons.extend((result.verdict < Verdict::Inconclusive).then(|| reason.to_owned()));
            result.verdict = result.verdict.max(verdict);
        }
        Ok(result)
    }
}

/// The strength of a run that gave no control to measure against.
fn unmeasured(result: &RunResult, is_fresh: bool) -> Strength {
    let (verdict, reason) = match result.verdict {
        Verdict::Fail => (StrengthVerdict::Weak, "a promise breaks in the unchanged app; mend that first"),
        _ if !is_fresh => {
            (StrengthVerdict::Inconclusive, "writes are not falsified in an app that cannot be reset")
        }
        _ => (StrengthVerdict::Inconclusive, "the unchanged app was not seen to pass"),
    };
    Strength::new(verdict, vec![reason.to_owned()], Vec::new())
}

pub(super) async fn measure(
    pool: &mut Pool<'_>,
    control: &Control,
    surveys: &[Survey],
    run: (&Coverage, &[Owed]),
    depth: Depth,
) -> Fallible<Strength> {
    pool.context.stage("testing the test with wrong answers");
    // Evidence from trials that passed, which a suggested check must not break.
    let under_faults = pool.first().journal().stored_evidence();
    let mut tally = Tally::default();
    for doubtful in tally.add_responses(control) {
        tally.mutants.push(retry(pool, doubtful).await?);
    }
    tally.add_rows(control, &under_faults);
    match depth {
        Depth::Offline => tally.outside_scope.push(NOT_LIVE.to_owned()),
        Depth::Live => measure_live(pool, surveys, (control, &under_faults), &mut tally).await?,
    }
    Ok(conclude(pool.context.config(), tally, run))
}

/// Gives the app the wrong answer that survived offline, and lets the scenario go on with it.
async fn retry(pool: &mut Pool<'_>, doubtful: Doubtful) -> Fallible<Mutant> {
    let Doubtful { mutant, trial, step, change } = doubtful;
    let policy = TrialPolicy {
        tamper: Some((step, change)),
        ..TrialPolicy::new(pool.context.config(), Purpose::Mutant, Stop::Any)
    };
    let record = pool.run_alone(Job::fresh(trial.into(), policy)).await?.pop();
    Ok(decide(&mutant, record.as_ref().map(|record| &record.judged)).unwrap_or(mutant))
}

/// The fate of a mutant, unless its trial ran as planned and broke nothing.
fn decide(mutant: &Mutant, judged: Option<&Judged>) -> Option<Mutant> {
    let inconclusive = |reason: &str| Some(mutant.clone().settled(MutantStatus::Inconclusive, reason));
    let Some(judged) = judged.filter(|judged| judged.purpose == Purpose::Mutant) else {
        return inconclusive("the app broke a promise before the mutant was applied");
    };
    match (judged.shortfall(), judged.unreadable()) {
        (Some(reason), _) => inconclusive(&reason),
        _ if judged.failed() => {
            Some(mutant.clone().killed(judged.failures().map(|it| it.property.clone()).collect()))
        }
        (_, Some(reason)) => inconclusive(&reason),
        (None, None) => None,
    }
}

async fn measure_live(
    pool: &mut Pool<'_>,
    surveys: &[Survey],
    (control, under_faults): (&Control, &Evidence),
    tally: &mut Tally,
) -> Fallible {
    let adviser = Adviser::new(control, under_faults);
    let mut done = HashSet::new();
    for survey in surveys {
        let mut bench = Bench { pool, adviser: &adviser, base: survey.base.clone(), controls: Vec::new() };
        for seen in survey.calls.iter().filter(|seen| seen.effect == Effect::Write && seen.has_request) {
            let operation = survey.base.step(seen.step).map_or("", |step| &step.operation);
            if !done.insert((operation, &seen.target)) {
                continue;
            }
            let fault = Fault::new(FaultKind::Swallow, Target::Call(seen.target.clone()));
            let obstacle = match seen {
                Seen { opaque: Some(reason), .. } => Some(reason.clone()),
                Seen { steady: false, .. } => Some("it is not made in every pass".to_owned()),
                _ => bench.pool.first().obstacles()(&fault),
            };
            match obstacle {
                Some(obstacle) => {
                    tally.outside_scope.push(format!("{} cannot be made wrong: {obstacle}", seen.target))
                }
                None => bench.measure(operation, seen, tally).await?,
            }
        }
    }
    Ok(())
}

/// Runs one scenario with the same values again and again, each time on a fresh app.
struct Bench<'s, 'a> {
    pool: &'s mut Pool<'a>,
    adviser: &'s Adviser<'s>,
    base: Trial,
    /// Two unchanged runs. What differs between them, such as times and made-up ids, is not compared.
    controls: Vec<Evidence>,
}

impl Bench<'_, '_> {
    async fn measure(&mut self, operation: &str, seen: &Seen, tally: &mut Tally) -> Fallible {
        let call = &seen.target;
        let mut is_visible = false;
        let fates = [
            (FaultKind::Swallow, "swallowed", "be acknowledged but never delivered"),
            (FaultKind::Duplicate, "duplicated", "be applied twice"),
        ];
        for (kind, id, fate) in fates {
            let mutant = Mutant::survivor(
                format!("live:{operation}:{call}:{id}"),
                format!("{call} could {fate} and no promise would break"),
            );
            if kind == FaultKind::Duplicate && exclusion(self.pool.context.config(), &mutant.id).is_some() {
                tally.mutants.push(mutant);
                continue;
            }
            self.pool.context.stage(format!("{operation}: {call} is {id}"));
            let fault = Fault::new(kind.clone(), Target::Call(call.clone()));
            let faults = vec![PlannedFault {
                lingers: seen.lingers,
                ..PlannedFault::new(fault, seen.step, Placement::Before)
            }];
            let (judged, evidence) = self.run(faults).await?;
            let decided = decide(&mutant, judged.as_ref());
            if let Some(decided) = decided
                .clone()
                .filter(|it| it.status == MutantStatus::Inconclusive || kind == FaultKind::Duplicate)
            {
                tally.mutants.push(decided);
                continue;
            }
            if let Some(obstacle) = self.run_controls().await? {
                tally.mutants.push(mutant.settled(MutantStatus::Inconclusive, obstacle));
                continue;
            }
            let changed = self.changed_tables(&evidence);
            let is_mended =
                kind == FaultKind::Swallow && deliveries(&evidence, call) >= self.usual_deliveries(call);
            is_visible |= !changed.is_empty();
            tally.mutants.push(match decided {
                Some(decided) => decided,
                None if !changed.is_empty() => mutant.advised(
                    self.adviser.for_evidence(&changed, &evidence),
                    Some(format!("it changed {}", changed.join(" and "))),
                ),
                None if is_mended => {
                    mutant.settled(MutantStatus::Equivalent, "the app sent it again by itself")
                }
                None if is_visible => {
                    mutant.settled(MutantStatus::Equivalent, "the stored state is the same")
                }
                None => {
                    let detail = format!(
                        "no table shows what it does; add a [[table]] for what {} stores",
                        call.callee
                    );
                    mutant.settled(MutantStatus::Survived, detail)
                }
            });
        }
        Ok(())
    }

    async fn run(&mut self, faults: Vec<PlannedFault>) -> Fallible<(Option<Judged>, Evidence)> {
        // After a wrong answer the tables are still read, to learn whether they show the write.
        let policy = TrialPolicy::new(self.pool.context.config(), Purpose::Mutant, Stop::Invariant);
        let job = Job::fresh(self.base.clone().with_faults(faults).into(), policy);
        let Some(record) = self.pool.run_alone(job).await?.pop() else {
            return Ok((None, Evidence::default()));
        };
        let evidence = |entries: &[Entry]| {
            let mut evidence = Evidence::default();
            entries.iter().for_each(|entry| accumulate(&mut evidence, entry));
            evidence
        };
        // The warm-up can take more passes one time than another, so its calls are not compared.
        let evidence = Evidence { calls: evidence(&record.entries).calls, ..evidence(&record.evidence) };
        Ok((Some(record.judged), evidence))
    }

    /// Says why there is no control, if there is none.
    async fn run_controls(&mut self) -> Fallible<Option<&'static str>> {
        while self.controls.len() < 2 {
            match self.run(Vec::new()).await? {
                (Some(judged), evidence) if !judged.failed() && judged.unreadable().is_none() => {
                    self.controls.push(evidence)
                }
                _ => return Ok(Some("the unchanged control did not pass")),
            }
        }
        Ok(None)
    }

    fn usual_deliveries(&self, call: &CallTarget) -> usize {
        self.controls.iter().map(|control| deliveries(control, call)).max().unwrap_or(usize::MAX)
    }

    fn changed_tables(&self, mutated: &Evidence) -> Vec<String> {
        let [first, second] = &self.controls[..] else { return Vec::new() };
        let tables = mutated.tables.iter().zip(first.tables.iter().zip(&second.tables));
        let changed = tables.filter_map(|(mutated, (first, second))| {
            let (mutated, first, second) =
                (mutated.as_ref().ok()?, first.as_ref().ok()?, second.as_ref().ok()?);
            let is_stable = |column: &&String| project(first, &[column]) == project(second, &[column]);
            let stable: Vec<&String> = first.columns.iter().filter(is_stable).collect();
            (project(mutated, &stable) != project(first, &stable)).then(|| mutated.name.clone())
        });
        changed.collect()
    }
}

/// How often such a call reached its callee.
fn deliveries(evidence: &Evidence, target: &CallTarget) -> usize {
    let calls = evidence.calls.iter().filter(|call| call.fault.is_none());
    calls
        .filter(|call| {
            (&call.caller, &call.callee, &call.name) == (&target.caller, &target.callee, &target.call)
        })
        .count()
}

/// These columns of every row, in no particular order.
fn project(table: &PackedTable, columns: &[&String]) -> Vec<String> {
    let positions: Vec<Option<usize>> =
        columns.iter().map(|name| table.columns.iter().position(|it| it == *name)).collect();
    let row = |row: Vec<ordeal_core::Value>| {
        format!("{:?}", positions.iter().map(|at| row.get((*at)?)).collect::<Vec<_>>())
    };
    let mut rows: Vec<String> = table.rows.iter().map(row).collect();
    rows.sort();
    rows
}
