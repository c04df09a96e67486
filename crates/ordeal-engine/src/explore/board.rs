//! What the copies of a run share while they try trials side by side, and the work of each.

use std::sync::Mutex;

use ordeal_core::{Failure, Placement, Signature, Trial};
use ordeal_trace::Purpose;

use super::agenda::{Agenda, Job};
use super::findings::{Findings, Setback};
use crate::coverage::Coverage;
use crate::error::Fallible;
use crate::finding::point;
use crate::judge::Judged;
use crate::session::{Manner, Session};
use crate::sweep::{self, Survey};
use crate::{Progress, lock};

/// The evidence grows with every trial, and with it the cost of each check.
const MOST_TRIALS_PER_APP: usize = 200;
const MOST_OPERATIONS_PER_APP: usize = 5000;
/// After so many trials in a row with unreadable evidence, more of them would show nothing.
const MOST_UNREADABLE: usize = 3;

pub(super) struct Board<'a> {
    pub(super) agenda: Agenda<'a>,
    pub(super) coverage: Coverage,
    pub(super) findings: Findings,
    pub(super) surveys: Vec<Survey>,
    pub(super) reasons: Vec<String>,
    pub(super) notes: Vec<String>,
    /// Failures that have yet to be looked into. While there is one, no trial begins.
    pub(super) setbacks: Vec<Setback>,
    /// Jobs that were taken and not run.
    pub(super) postponed: Vec<Job>,
    pub(super) unreadable_in_a_row: usize,
    pub(super) in_trouble: bool,
}

impl Board<'_> {
    fn take(&mut self) -> Option<Job> {
        let goes_on =
            self.setbacks.is_empty() && !self.in_trouble && self.unreadable_in_a_row < MOST_UNREADABLE;
        goes_on.then(|| self.postponed.pop().or_else(|| self.agenda.next())).flatten()
    }
}

/// Runs trials on one copy until there are none, or some copy has a failure to look into.
pub(super) async fn work(board: &Mutex<Board<'_>>, session: &mut Session<'_>) -> Fallible {
    loop {
        let Some(job) = lock(board).take() else { return Ok(()) };
        do_job(board, session, job).await.inspect_err(|_| lock(board).in_trouble = true)?;
    }
}

async fn do_job(board: &Mutex<Board<'_>>, session: &mut Session<'_>, job: Job) -> Fallible {
    let is_worn = session.history().len() >= MOST_TRIALS_PER_APP
        || session.journal().judge.evidence().history.len() >= MOST_OPERATIONS_PER_APP;
    if is_worn || session.prefers_reset(&job.trial) {
        watch_for_late_damage(board, session).await?;
        session.refresh().await?;
        let mut board = lock(board);
        if !board.setbacks.is_empty() {
            board.postponed.push(job);
            return Ok(());
        }
    }
    announce(board, session, &job);
    let mut judged = run(board, session, &job.trial).await?;
    let is_void = judged.unreadable().is_some() || job.should_fire && judged.missed().is_some();
    if job.is_single && is_void && !judged.failed() {
        let note =
            judged.unreadable().map(|reason| format!("a trial was run again on a fresh app, since {reason}"));
        // An earlier fault may have left a service down or on another path.
        session.refresh().await?;
        let seed = {
            let mut board = lock(board);
            add_new(&mut board.notes, note);
            board.agenda.random.seed()
        };
        judged = run(board, session, &Trial { seed, ..job.trial.clone() }).await?;
    }
    if judged.failed() {
        lock(board).agenda.put_off_neighbours(&job.trial);
    } else if job.is_single && judged.missed().is_none() {
        suggest_pairs(&mut lock(board), session, &judged.trial);
    }
    report(board, session, &judged).await
}

fn announce(board: &Mutex<Board<'_>>, session: &Session<'_>, job: &Job) {
    let (board, place) = (lock(board), point(std::slice::from_ref(&job.trial), &Failure::default()));
    let description = match job.trial.faults.len() {
        0..=2 => format!("{}: {}", place.operation, place.description),
        faults => format!("{} operations with {faults} faults", job.trial.steps.len()),
    };
    session.engine.tell(&Progress::Trial {
        number: job.number,
        planned: board.agenda.effort.planned,
        description,
        findings: board.findings.count(),
        time_left: board.agenda.time_left(),
    });
}

async fn run(board: &Mutex<Board<'_>>, session: &mut Session<'_>, trial: &Trial) -> Fallible<Judged> {
    let config = session.config();
    // An accepted failure must not keep the other promises from being judged.
    let enough = |failure: &Failure| {
        let place = point(std::slice::from_ref(trial), failure);
        !lock(board).findings.tolerates(
            config,
            failure,
            &Signature::new(failure, &place.operation, &place.fault),
        )
    };
    session.run(trial, Manner::new(Purpose::Test, &enough)).await
}

fn suggest_pairs(board: &mut Board<'_>, session: &Session<'_>, trial: &Trial) {
    let survey = board.surveys.iter().find(|survey| survey.base.scenario == trial.scenario);
    let Some(survey) = survey.filter(|_| board.agenda.wants_pairs()) else { return };
    let known = (&session.background, &session.instances()[..]);
    let pairs = sweep::pairs(session.config(), survey, trial, session.journal().latest_trial(), known);
    for pair in pairs {
        let second = pair.faults.iter().find(|fault| fault.placement == Placement::InRecovery);
        if second.is_some_and(|second| session.cannot_inject(&second.fault).is_none()) {
            board.agenda.add_pair(pair);
        }
    }
}

/// The last trials have no successor that would notice what they left to happen later.
pub(super) async fn watch_for_late_damage(board: &Mutex<Board<'_>>, session: &mut Session<'_>) -> Fallible {
    let config = session.config();
    let last = session.history().last().filter(|_| !session.is_spoilt() && !config.invariants.is_empty());
    let Some(last) = last.filter(|last| !last.faults.is_empty()) else { return Ok(()) };
    let (steps, seed) = (ordeal_core::steps_of(config, &last.recovery), lock(board).agenda.random.seed());
    let trial = Trial { seed, steps, faults: Vec::new(), ..last.clone() };
    let manner = Manner { watch: config.faults.hold, ..Manner::new(Purpose::Test, &|_| true) };
    let judged = session.run(&trial, manner).await?;
    report(board, session, &judged).await
}

/// Takes in what a trial on this copy showed. A failure that is new becomes a setback.
pub(super) async fn report(board: &Mutex<Board<'_>>, session: &Session<'_>, judged: &Judged) -> Fallible {
    let novel: Vec<&Failure> = {
        let (mut board, unreadable) = (lock(board), judged.unreadable());
        board.unreadable_in_a_row =
            if unreadable.is_some() && !judged.failed() { board.unreadable_in_a_row + 1 } else { 0 };
        add_new(&mut board.reasons, unreadable);
        judged
            .failures()
            .filter(|failure| !board.findings.add_point(session.config(), judged, failure))
            .collect()
    };
    if novel.is_empty() {
        lock(board).coverage.add_run(session, judged);
    } else {
        let setback = Setback::take(session, judged, novel).await?;
        lock(board).setbacks.push(setback);
    }
    Ok(())
}

fn add_new(list: &mut Vec<String>, text: Option<String>) {
    list.extend(text.filter(|text| !list.contains(text)));
}
