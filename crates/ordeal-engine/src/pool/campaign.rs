//! Runs strategies on a pool, keeps their coverage, and has each new failure looked into.

use std::time::Duration;

use ordeal_core::{Failure, Finding, Replay, Trial};
use ordeal_oracle::coverage::Coverage;
use ordeal_oracle::findings::{Findings, acceptance, is_akin, point};
use ordeal_trace::Purpose;

use super::Pool;
use super::confirm::{Confirmation, SHORT_WATCH, confirm};
use super::early::EarlyReplays;
use crate::Progress;
use crate::error::{Fallible, Trouble};
use crate::execute::{CopyState, RunContext, TrialRecord};
use crate::search::{Next, Position, Strategy};

/// Looking into a failure that never comes back is slow, so it is done only so often.
const MOST_UNCONFIRMED: usize = 3;
/// After so many trials in a row with unreadable evidence, more of them would show nothing.
const MOST_UNREADABLE: usize = 6;

pub(crate) struct Campaign<'a> {
    context: &'a RunContext<'a>,
    pub(crate) coverage: Coverage,
    pub(crate) findings: Findings,
    /// How often a finding is replayed.
    attempts: u32,
    fail_fast: bool,
    /// How many findings an earlier run has brought along, which do not stop this one.
    pub(crate) inherited: usize,
    /// The failures that have been told of as they were first seen, each with its trace.
    seen: Vec<(Failure, Option<String>)>,
    /// Failures that have yet to be looked into. While there is one, no trial begins.
    pending: Vec<TrialRecord>,
    /// The failures of findings whose damage comes late.
    late: Vec<Failure>,
    /// Why the last trials could not be judged, as long as they are the last.
    unreadable: Vec<String>,
    early: EarlyReplays,
}

impl<'a> Campaign<'a> {
    pub(crate) fn new(context: &'a RunContext<'a>, attempts: u32, fail_fast: bool) -> Self {
        let (coverage, findings, inherited, seen, pending, late, unreadable, early) = Default::default();
        Self {
            context,
            coverage,
            findings,
            attempts,
            fail_fast,
            inherited,
            seen,
            pending,
            late,
            unreadable,
            early,
        }
    }

    pub(crate) fn is_over(&self) -> bool {
        self.fail_fast && self.findings.count_unaccepted() > self.inherited
            || self.unreadable.len() >= MOST_UNREADABLE
    }

    /// Why it has ended early without a finding, if it has.
    pub(crate) fn why_it_gave_up(&self) -> Option<String> {
        let last = self.unreadable.last().filter(|_| self.unreadable.len() >= MOST_UNREADABLE)?;
        Some(format!("{MOST_UNREADABLE} trials in a row could not be judged: {last}"))
    }

    /// Runs a strategy to its end. Failures are looked into while no trial runs, so that what failed under
    /// contention has to fail again on a quiet machine.
    pub(crate) async fn run(&mut self, pool: &mut Pool<'_>, strategy: &mut dyn Strategy) -> Fallible {
        self.early.is_lone = pool.planned_size() == 1 && pool.wanted_at_work == 0;
        loop {
            let mut ended = pool.run(&mut Supervised { campaign: self, strategy }).await;
            let mut pending = std::mem::take(&mut self.pending);
            if pending.is_empty() {
                return ended;
            }
            pending.sort_by_key(|record| record.judged.number);
            pool.until_started().await;
            for record in pending {
                if ended.is_ok() && !self.is_over() {
                    ended = self.look_into(pool, &record, strategy).await;
                    if ended.is_ok() {
                        continue;
                    }
                }
                if matches!(ended, Err(Trouble::OwnDoing(_))) {
                    strategy.retry(record.judged.number);
                } else if !self.file(&record, strategy) && ended.is_err() {
                    self.leave_unconfirmed(&record);
                }
            }
            self.drop_first_sights();
            if ended.is_err() || self.is_over() {
                return ended;
            }
        }
    }

    /// Tells of a new failure and stores it, so that nothing is lost if the run goes no further.
    fn show_first_sight(&mut self, record: &TrialRecord) {
        let is_new = |failure: &&Failure| !self.seen.iter().any(|(known, _)| is_akin(known, failure));
        let Some(failure) = record.judged.failures().next().filter(is_new) else { return };
        let witness = record.witness(failure);
        let origin = witness.origin().filter(|_| !record.may_have_lost_data()).map(|it| it.0);
        let plan = origin.or(record.history.last()).unwrap_or(&record.planned).clone().into();
        let finding = self.context.finding(witness, plan, Replay::default(), None);
        self.context.tell(&Progress::Seen(finding.headline));
        self.seen.push((failure.clone(), finding.trace));
    }

    /// Removes the traces of first sights that came to nothing, or to a finding with another id.
    fn drop_first_sights(&mut self) {
        for path in
            self.seen.drain(..).filter_map(|(_, trace)| trace).filter(|it| !self.findings.has_trace(it))
        {
            // One that stays is only clutter.
            let _ = std::fs::remove_file(path);
        }
    }

    /// Keeps a failure in sight although trouble has kept it from being looked into.
    fn leave_unconfirmed(&mut self, record: &TrialRecord) {
        if let Some(failure) = record.judged.failures().next() {
            let plan = record.planned.clone().into();
            let finding = self.context.finding(record.witness(failure), plan, Replay::default(), None);
            self.findings.add_unconfirmed(finding, "broke once, and could not be replayed");
        }
        self.add_cells(record);
    }

    fn add_cells(&mut self, record: &TrialRecord) {
        self.coverage.add(self.context.config(), &record.judged, Some(&record.summary));
    }

    /// Takes in a record, unless it has a failure that no finding accounts for.
    fn file(&mut self, record: &TrialRecord, strategy: &mut dyn Strategy) -> bool {
        let config = self.context.config();
        let is_late = |failure: &&Failure| self.late.iter().any(|late| is_akin(late, failure));
        let witness = record.judged.failures().find(is_late).map(|failure| record.witness(failure));
        let origin = witness.as_ref().and_then(|witness| witness.origin()).map(|(trial, _)| trial);
        let is_known = |failure: &Failure| match origin {
            None if record.judged.purpose == Purpose::Watch => self.findings.explain(failure),
            _ => self.findings.add_point(config, origin.unwrap_or(&record.planned), failure),
        };
        if record.judged.failures().map(is_known).filter(|is_known| !is_known).count() > 0 {
            return false;
        }
        match origin.zip(witness.as_ref()) {
            Some((origin, witness)) => {
                self.blame(std::slice::from_ref(origin), &witness.failure, record, strategy)
            }
            None => self.add_cells(record),
        }
        true
    }

    /// The trial that saw a failure only came after those that caused it.
    fn blame(
        &mut self,
        causes: &[Trial],
        failure: &Failure,
        seen_in: &TrialRecord,
        strategy: &mut dyn Strategy,
    ) {
        let place = point(causes, failure);
        self.coverage.fail(&place.operation, &place.fault, &failure.property);
        causes.iter().for_each(|cause| strategy.blame(cause));
        strategy.retry(seen_in.judged.number);
    }

    async fn look_into(
        &mut self,
        pool: &mut Pool<'_>,
        record: &TrialRecord,
        strategy: &mut dyn Strategy,
    ) -> Fallible {
        if self.file(record, strategy) {
            return Ok(());
        }
        let (config, mut is_its_own) = (self.context.config(), true);
        for failure in record.judged.failures() {
            let is_accepted = acceptance(config, std::slice::from_ref(&record.planned), failure).is_some();
            let is_explained = !is_accepted && record.judged.failures().any(|it| self.findings.explain(it))
                || is_accepted && self.findings.add_point(config, &record.planned, failure);
            if is_explained || self.findings.unconfirmed_like(failure) >= MOST_UNCONFIRMED {
                continue;
            }
            let (mut ended, early) = (Ok(()), self.early.take(&record.planned));
            match Box::pin(confirm(pool, record, failure, self.attempts, early)).await? {
                Confirmation::Unconfirmed(finding, reason) => self.findings.add_unconfirmed(finding, reason),
                Confirmation::NotTheApps => {
                    strategy.retry(record.judged.number);
                    return Ok(());
                }
                Confirmation::Found(finding, failures, shrinking) => {
                    ended = shrinking;
                    let has_its_fault =
                        |trial: &Trial| trial.faults().iter().any(|it| record.planned.faults().contains(it));
                    if finding.plan.faults().next().is_some()
                        && !finding.plan.trials().iter().any(has_its_fault)
                    {
                        self.blame(finding.plan.trials(), &finding.failure, record, strategy);
                        is_its_own = false;
                    }
                    self.add_finding(finding, failures);
                }
            }
            ended?;
        }
        if is_its_own {
            self.add_cells(record);
        }
        Ok(())
    }

    fn add_finding(&mut self, finding: Finding, failures: Vec<Failure>) {
        self.coverage.fail(&finding.operation, &finding.fault, &finding.failure.property);
        let short = SHORT_WATCH.max(2 * self.context.background().poll_interval);
        self.late.extend((finding.plan.watch() > short).then(|| finding.failure.clone()));
        if self.findings.add(finding.clone(), failures) {
            self.context.hand_over(&finding);
        }
    }
}

/// A strategy whose trials stop while a failure waits to be looked into.
struct Supervised<'s, 'a> {
    campaign: &'s mut Campaign<'a>,
    strategy: &'s mut dyn Strategy,
}

impl Strategy for Supervised<'_, '_> {
    fn next(&mut self, copy: &CopyState) -> Next {
        if !self.campaign.pending.is_empty() || self.campaign.is_over() {
            return Next::Done;
        }
        let (early, context) = (&mut self.campaign.early, self.campaign.context);
        if early.has_a_suspect() {
            return early.job_for(context, copy.id).map_or(Next::Wait, |job| Next::Run(job.into()));
        }
        let next = self.strategy.next(copy);
        self.strategy.news().into_iter().for_each(|news| context.stage(news));
        let Next::Run(job) = &next else { return next };
        early.note_job(copy.id, job);
        match (job.plan.trials().first(), self.strategy.progress(copy.elapsed)) {
            (None, _) => context
                .stage(format!("watching {} s for late damage", job.plan.watch().as_millis().div_ceil(1000))),
            (Some(trial), Some(Position { begun, done, planned, time_left })) => {
                let place = point(job.plan.trials(), &Failure::default());
                let description = match trial.faults().len() {
                    0..=2 => format!("{}: {}", place.operation, place.description),
                    faults => format!("{} operations with {faults} faults", trial.steps().len()),
                };
                let findings = self.campaign.findings.count();
                context.tell(&Progress::Trial {
                    number: begun,
                    done,
                    planned,
                    description,
                    findings,
                    time_left,
                });
            }
            (Some(_), None) => {}
        }
        next
    }

    fn learn(&mut self, copy: usize, records: &[TrialRecord]) {
        let records = if self.campaign.early.learn(copy, records) {
            &[]
        } else {
            self.strategy.learn(copy, records);
            records
        };
        let of_replays = self.campaign.early.end_job(copy, records.iter().any(|it| it.is_final));
        for record in records.iter().chain(&of_replays).filter(|it| it.judged.purpose.tests_the_app()) {
            match record.judged.unreadable().filter(|_| !record.judged.failed()) {
                Some(reason) => self.campaign.unreadable.push(reason),
                None if !record.planned.faults().is_empty() => self.campaign.unreadable.clear(),
                None => {}
            }
            if !self.campaign.file(record, self.strategy) {
                self.campaign.show_first_sight(record);
                self.campaign.pending.push(record.clone());
                self.campaign.context.cut_watches(true);
            }
        }
    }

    /// A failure that is not accepted most likely decides the run, so it waits for no other trial. Those run again.
    fn calls_off(&mut self, copy: usize) -> bool {
        let Campaign { context, early, findings, pending, attempts, .. } = self.campaign;
        // After a finding, most doubts are of the same defect.
        if findings.count() == 0 && pending.is_empty() {
            early.look(context, *attempts);
        }
        let config = context.config();
        let costs_the_pass = |record: &TrialRecord| {
            record
                .judged
                .failures()
                .any(|it| acceptance(config, std::slice::from_ref(&record.planned), it).is_none())
        };
        early.calls_off(copy).unwrap_or_else(|| pending.iter().any(costs_the_pass))
    }

    fn backlog(&self) -> Duration {
        let goes_on = self.campaign.pending.is_empty() && !self.campaign.is_over();
        if goes_on { self.strategy.backlog() } else { Duration::ZERO }
    }
}
