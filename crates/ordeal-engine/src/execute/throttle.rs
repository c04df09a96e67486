//! Waits when a rate limit says so, since Ordeal sends more than a user would.

use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use ordeal_core::{PlannedFault, Target};
use ordeal_trace::{Answer, Event, Position};

use super::AppCopy;
use super::trial_run::TrialRun;
use crate::error::{Fallible, Trouble};

const SHORTEST_WAIT: Duration = Duration::from_millis(500);
/// Long enough for a limit that counts by the minute.
const LONGEST_WAIT: Duration = Duration::from_secs(75);
/// So that the trial that is run again gets one, although other copies take some.
const RESTS: usize = 4;

/// Waits if an unexpected answer is that of a rate limit. Gives how long its operation has waited, if it is to ask again.
pub(super) async fn wait(
    copy: &AppCopy<'_>,
    position: &Position,
    answer: &Answer,
) -> Fallible<Option<Duration>> {
    let operation = &position.operation;
    let is_disturbed = copy.journal().judge.is_disturbed();
    let earlier = copy.life.throttled.lock().remove(operation).unwrap_or_default();
    if !is_limit(copy, answer, is_disturbed) {
        return Ok(None);
    }
    let wait = retry_after(answer).unwrap_or(earlier).max(SHORTEST_WAIT);
    let total = earlier.saturating_add(wait);
    copy.life.throttled.lock().insert(operation.clone(), total);
    match (total > LONGEST_WAIT, is_disturbed) {
        // After a fault, an app that never stops saying so has not recovered.
        (true, true) => return Ok(None),
        (true, false) => {
            return Err(Trouble::Workload(format!(
                "{operation} is answered {} and would have to wait over {LONGEST_WAIT:?}, since Ordeal sends more \
                 than a user would; lift the app's rate limit for the test",
                answer.status
            )));
        }
        (false, _) => {}
    }
    let how = format!("got {}, and waited {wait:?}", answer.status);
    copy.record(Event::Coped { position: position.clone(), how });
    copy.clock.excuse(wait).await;
    Ok(Some(total))
}

/// An operation has got through.
pub(super) fn end(copy: &AppCopy<'_>, operation: &str) {
    copy.life.throttled.lock().remove(operation);
}

/// Lets a limit fill again before a fault whose request it has lately turned away.
pub(super) async fn rest(run: &TrialRun<'_>, operation: &str) {
    let time = run.copy.context.profile().rests.get_mut(operation).and_then(Vec::pop);
    if let Some(time) = time {
        run.copy.clock.excuse(time).await;
    }
}

/// After a fault a 503 may mean that half the work was done, so it counts only in the words that it had without one.
fn is_limit(copy: &AppCopy<'_>, answer: &Answer, is_disturbed: bool) -> bool {
    if answer.status == 429 || answer.status < 400 || retry_after(answer).is_none() {
        return answer.status == 429;
    }
    let words = (answer.status, answer.body.replace(|c: char| c.is_ascii_digit(), ""));
    let known = &mut copy.context.profile().limit_answers;
    // A cold app may give the answer that it gives to any trouble.
    known.extend((!is_disturbed && copy.life.first_pass.is_some()).then(|| words.clone()));
    !is_disturbed || known.contains(&words)
}

fn retry_after(answer: &Answer) -> Option<Duration> {
    let (_, value) = answer.headers.iter().find(|(name, _)| name == "retry-after")?;
    match httpdate::parse_http_date(value) {
        Ok(date) => Some(date.duration_since(SystemTime::now()).unwrap_or_default()),
        Err(_) => Duration::try_from_secs_f64(value.trim().parse().ok()?).ok(),
    }
}

/// A 429 under a fault may be the app's answer to that fault. Elsewhere it is a limit, which makes a fault miss the
/// request that it was timed for.
pub(super) fn note(
    run: &TrialRun<'_>,
    operation: &str,
    waited: Duration,
    (is_struck, was_calm): (bool, bool),
) {
    let mut profile = run.copy.context.profile();
    profile.has_rate_limit |= was_calm;
    let is_timed = |fault: &PlannedFault| !matches!(fault.fault.target, Target::Call(_) | Target::Client);
    if profile.has_rate_limit && is_struck && !was_calm && run.trial.faults().iter().any(is_timed) {
        run.was_throttled.store(true, Ordering::Relaxed);
        profile.rests.insert(operation.to_owned(), vec![(2 * waited).min(LONGEST_WAIT); RESTS]);
    }
}
