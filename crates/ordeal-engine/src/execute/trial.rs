//! One trial: the main pass with its faults, the recovery, and the checks.

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::try_join_all;
use ordeal_core::evidence::Phase;
use ordeal_core::text::excerpt;
use ordeal_core::{Moment, Step, Trial};
use ordeal_oracle::findings::summary;
use ordeal_oracle::judge::{Assessment, Judged};
use ordeal_trace::{Entry, Event, Exchange, Position};
use tokio::time::{Instant, sleep};

use super::client::Reread;
use super::clock::{Mark, POLL};
use super::copy::Unwatched;
use super::pass::{Kind, Pass, PassResult};
use super::record::Obstacle;
use super::settle::Until;
use super::trial_run::TrialRun;
use super::{
    AppCopy, TrialPolicy, TrialRecord, background, clock, external, faults, pass, race, recovery, settle,
    watch,
};
use crate::error::{Fallible, Trouble};

/// Spans are exported in batches.
const LONGEST_SPAN_DELAY: Duration = Duration::from_millis(1500);

/// The errors of an app that is cold for no longer are not worth a word.
const BRIEF_COLD: Duration = Duration::from_secs(3);

/// What the parts of a trial leave for its record.
#[derive(Default)]
struct Parts {
    marks: Vec<Mark>,
    obstacle: Option<(Position, String)>,
    lasting: Vec<Reread>,
    /// The invariants were judged on the app at rest.
    is_settled: bool,
}

/// Runs one trial on an app that is ready. `plan` are the trials that it belongs to.
pub(super) async fn run(
    copy: &mut AppCopy<'_>,
    planned: &Trial,
    policy: &TrialPolicy,
    plan: &[Trial],
) -> Fallible<TrialRecord> {
    let number = copy.journal().next_trial();
    let trial = planned.clone().with_seed(copy.seed_for(planned.seed(), number));
    copy.had_faults |= !trial.faults().is_empty();
    copy.life.history.extend(policy.watch.is_zero().then(|| planned.clone()));
    copy.life.timeline.lock().begin_trial(&trial, &copy.context.workload.http.hosts.services);
    copy.record(Event::TrialBegan { number, purpose: policy.purpose, trial: trial.clone() });

    let run = TrialRun::new(copy, &trial, number, policy, plan);
    let mut parts = Parts { marks: vec![copy.clock.now()], ..Parts::default() };
    if policy.watch.is_zero() || watch::wait(&run).await? {
        run_parts(&run, &mut parts).await?;
    }
    let is_final = run.has_final_failure();
    if is_final {
        settle::read_for_the_record(copy).await?;
    }
    copy.observe().await?;
    parts.marks.push(copy.clock.now());
    if trial.faults().is_empty()
        && parts.is_settled
        && policy.watch.is_zero()
        && copy.life.first_pass.is_some()
    {
        let (took, mut profile) = (parts.marks[0].at.elapsed(), copy.context.profile());
        profile.trial = Some(profile.trial.map_or(took, |fastest| fastest.min(took)));
    }
    let (healed, was_throttled) = (run.healing().healed, run.was_throttled.load(Ordering::Relaxed));
    let judged = end(copy).await?;
    let watched = note_unwatched(
        copy,
        &judged,
        healed.map_or_else(Instant::now, |it| it.at),
        (is_final, parts.is_settled),
    );
    keep_reads(copy, &judged, parts.lasting, !policy.watch.is_zero() && parts.is_settled);
    copy.life.needs_reset |= judged.failed() || judged.unreadable().is_some();

    let blocked = copy.life.timeline.lock().end_trial();
    let journal = copy.journal();
    let entries = journal.latest_trial().to_vec();
    let obstacle =
        |(position, text)| Obstacle { text, exchange: last_exchange(&entries, &position).cloned() };
    let record = TrialRecord {
        summary: summary(&entries, &judged),
        planned: planned.clone(),
        evidence: if judged.failed() || policy.keeps_evidence { journal.entries.as_slice() } else { &[] }
            .into(),
        history: if judged.failed() { copy.life.history.clone() } else { Vec::new() },
        passes: copy.life.passes.load(Ordering::Relaxed),
        obstacle: parts.obstacle.map(obstacle),
        load: clock::load(&parts.marks, is_slow(copy)),
        judged,
        entries,
        is_final,
        was_throttled,
        watched,
        blocked,
    };
    drop(journal);
    if policy.tamper.is_none() {
        weigh_failure(copy, &record)?;
    }
    Ok(record)
}

async fn run_parts(run: &TrialRun<'_>, parts: &mut Parts) -> Fallible {
    let (copy, trial, policy) = (run.copy, run.trial, run.policy);
    if !policy.watch.is_zero() {
        watch::ask_reads_again(run).await?;
    }
    let began = copy.clock.now();
    let results = match &policy.external {
        Some(external) => external::run(run, external).await?,
        None => main_passes(run).await?,
    };
    parts.marks.push(copy.clock.now());
    let mut abandoned = Vec::new();
    for result in results {
        parts.obstacle = parts.obstacle.take().or(result.obstacle);
        abandoned.extend(result.abandoned);
        parts.lasting.extend(result.lasting);
    }
    if parts.obstacle.is_none() && trial.faults().is_empty() && trial.steps().len() == trial.recovery().len()
    {
        let (took, mut profile) = (copy.clock.since(began), copy.context.profile());
        profile
            .passes
            .entry(trial.recovery().to_vec())
            .and_modify(|usual| *usual = took.min(*usual))
            .or_insert(took);
    }
    match policy.separates_steps {
        true => drop(background::observe_channels(copy).await?),
        false => drop(copy.observe().await?),
    }

    // On an app that earlier faults have left broken, a pass that merely errs must not go unjudged.
    let is_disturbed = copy.journal().judge.is_disturbed();
    let needs_recovery = !trial.faults().is_empty() || parts.obstacle.is_some() && is_disturbed;
    let (mut works, has_waited) = (!run.has_wrong_answer(), policy.external.is_none());
    if needs_recovery && policy.recovers && works {
        // The writes of a recovery pass can flush what was stuck, or mend a cache.
        if run.healing().never_ready.is_none() && !trial.faults().is_empty() {
            settle::settle(run, Until::NoDoubt, run.time_to_recover()).await?;
        }
        works = recovery::judge(run, abandoned, has_waited).await?;
    } else if !has_waited {
        abandoned.into_iter().for_each(|read| recovery::skip(run, read, "a promise had broken"));
    }
    let control = copy.journal().judge.control_wanted();
    if let Some((omitted, last)) = control.filter(|_| works && has_waited) {
        let end = trial.steps().iter().position(|step| step.id == last).map_or(0, |index| index + 1);
        let pass = Pass { phase: Phase::Control, number: 0, kind: Kind::Without(omitted) };
        pass::run(run, &pass, &mut run.new_client(), &trial.steps()[..end]).await?;
    }
    let is_cold = !policy.persists && parts.obstacle.is_some();
    parts.is_settled = works && !is_cold && !run.has_final_failure();
    if parts.is_settled {
        settle::settle(run, Until::Judged, policy.allowance + run.healing().grace).await?;
    }
    Ok(())
}

async fn main_passes(run: &TrialRun<'_>) -> Fallible<Vec<PassResult>> {
    let pass = Pass {
        phase: Phase::Main,
        number: 0,
        kind: if run.policy.persists { Kind::Struck } else { Kind::Plain },
    };
    let _prepared = faults::prepare(run).await?;
    let of_client = async |client: u32| {
        let steps: Vec<Step> =
            run.trial.steps().iter().filter(|step| step.client == client).cloned().collect();
        pass::run(run, &pass, &mut run.new_client(), &steps).await
    };
    let clients = async {
        let _ended = run.events.signal_at_last(Moment::PassEnded);
        match run.trial.race() {
            Some(steps) => Box::pin(race::main_pass(run, &pass, steps)).await,
            None => try_join_all(run.trial.clients().into_iter().map(&of_client)).await,
        }
    };
    Ok(tokio::try_join!(clients, faults::run_all(run))?.0)
}

async fn end(copy: &AppCopy<'_>) -> Fallible<Judged> {
    let judged =
        copy.journal().judge.judged().ok_or_else(|| Trouble::Workload("no trial has begun".to_owned()))?;
    let held = judged.assessments.iter().filter(|(_, it)| **it == Assessment::Held);
    let held = Some(held.map(|(property, _)| property.clone()).collect());
    copy.record(Event::TrialEnded { failures: judged.failures().cloned().collect(), held });
    // A finding's story needs the spans of the last operation.
    let has_last_span = || {
        let journal = copy.journal();
        let evidence = journal.judge.evidence();
        evidence
            .spans
            .iter()
            .any(|span| Some(&span.trace_id) == evidence.history.last().map(|row| &row.trace_id))
    };
    let began = Instant::now();
    while judged.failed()
        && copy.config().app().opentelemetry
        && !has_last_span()
        && began.elapsed() < LONGEST_SPAN_DELAY
    {
        sleep(POLL).await;
        copy.observe().await?;
    }
    Ok(judged)
}

/// Notes that this trial's damage may come late, and gives the trials whose damage no longer can.
fn note_unwatched(
    copy: &mut AppCopy<'_>,
    judged: &Judged,
    healed: Instant,
    (is_final, is_settled): (bool, bool),
) -> Vec<u32> {
    let (watch, unwatched) = (copy.config().faults().watch, &mut copy.life.unwatched);
    // A promise that has broken would hide the same damage from any other trial.
    if judged.failed() || judged.unreadable().is_some() {
        unwatched.clear();
    }
    let faults: Vec<_> =
        judged.faults.iter().filter(|it| it.firing.took_effect()).map(|it| it.fault.clone()).collect();
    if !faults.is_empty() && !is_final && judged.unreadable().is_none() {
        unwatched.push_back(Unwatched { number: judged.number, faults, healed });
    }
    let is_over = |it: &mut Unwatched| is_settled && it.healed.elapsed() >= watch;
    std::iter::from_fn(|| unwatched.pop_front_if(is_over)).map(|it| it.number).collect()
}

fn keep_reads(copy: &mut AppCopy<'_>, judged: &Judged, lasting: Vec<Reread>, were_asked_again: bool) {
    let life = &mut copy.life;
    if were_asked_again {
        life.reads.clear();
    }
    let is_new =
        |read: &Reread| life.control_reads.iter().all(|known| known.ask.position != read.ask.position);
    match judged.trial.faults().is_empty() {
        true => {
            let new: Vec<Reread> = lasting.into_iter().filter(is_new).collect();
            life.control_reads.extend(new);
        }
        false => life.reads.extend(lasting),
    }
}

/// Whether the app takes much of its shortest deadline even without a fault.
fn is_slow(copy: &AppCopy<'_>) -> bool {
    let config = copy.config();
    let of_operations = config.operations().iter().flat_map(|it| it.within.into_iter().chain([it.timeout]));
    let deadlines = config.invariants().iter().filter_map(|it| it.within).chain(of_operations);
    let shortest = deadlines.fold(config.app().recover_within, Duration::min);
    copy.life.first_pass.is_none_or(|took| took.saturating_sub(2 * config.app().settle) > shortest / 3)
}

/// Tells of a failure without any fault at once, and ends the run if a blocked call may be why.
fn weigh_failure(copy: &AppCopy<'_>, record: &TrialRecord) -> Fallible {
    let (has_failed, is_disturbed) = (record.judged.failed(), copy.journal().judge.is_disturbed());
    let mut blocked = copy.context.blocked.lock();
    record
        .blocked
        .keys()
        .filter(|_| has_failed)
        .for_each(|destination| blocked.of(destination).in_failure = true);
    // The app may well refuse a second client.
    if is_disturbed || !record.judged.purpose.tests_the_app() || record.planned.race().is_some() {
        return Ok(());
    }
    blocked.app_works = record.obstacle.is_none();
    let Some(Obstacle { text, exchange }) = &record.obstacle else { return Ok(()) };
    let is_due = has_failed || !record.may_be_starting() || copy.life.time_since_ready() > BRIEF_COLD;
    exchange.iter().filter(|_| is_due).for_each(|it| tell_failure(copy, it, text));
    match has_failed && blocked.could_explain_failure(copy.config().outside()) {
        true => Err(Trouble::Workload(format!("a pass without faults did not finish: {text}"))),
        false => Ok(()),
    }
}

pub(super) fn last_exchange<'e>(entries: &'e [Entry], position: &Position) -> Option<&'e Exchange> {
    entries.iter().rev().find_map(|entry| match &entry.event {
        Event::Exchanged(exchange) if exchange.position == *position => Some(exchange),
        _ => None,
    })
}

pub(super) fn tell_failure(copy: &AppCopy<'_>, exchange: &Exchange, obstacle: &str) {
    if copy.life.is_on_probe {
        return;
    }
    copy.context.tell_failure(|| {
        let (journal, mut event) = (copy.journal(), Event::Exchanged(exchange.clone()));
        journal.redactor().event(&mut event);
        let Event::Exchanged(Exchange { position, request, reply, .. }) = event else { return String::new() };
        let body = reply.answer().map(|answer| answer.body.as_str()).unwrap_or_default();
        // The rest of the obstacle quotes a start of the answer, which may end within a secret.
        let expected =
            journal.redactor().mask(obstacle.split([',', ':']).next().unwrap_or(&position.operation));
        let (sent, got) = (excerpt(&request.body, 300), excerpt(body, 300));
        format!("without any fault, {expected}\n  sent {} {sent}\n  got  {reply} {got}", request.line)
    });
}
