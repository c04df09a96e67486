//! What the app does when no client asks for anything.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use ordeal_core::{Call, CallTarget, Effect, Timestamp};
use ordeal_faults::OpenCall;
use ordeal_trace::{Entry, Event};
use tokio::time::{Instant, sleep};

use super::AppCopy;
use super::clock::POLL;
use super::idle_traffic::{Background, Shape, wording};
use crate::error::Fallible;

const IDLE_WINDOW: Duration = Duration::from_secs(3);
const LOOKS: u32 = 12;
const LONGEST_POLL_INTERVAL: Duration = Duration::from_millis(1500);
/// An app that is never quiet is taken as it is after this long.
pub(super) const SETTLE_TIMEOUT: Duration = Duration::from_secs(2);

/// How long an app has to do no work to be at rest, since some may wait for a poller.
pub(super) fn time_to_rest(copy: &AppCopy<'_>) -> Duration {
    copy.config().app().settle + copy.context.background().poll_interval
}

/// Waits until the app has done no work for `period`, or has shown that it never rests.
pub(super) async fn await_quiet(copy: &AppCopy<'_>, period: Duration) -> Fallible {
    let began = Instant::now();
    let mut quiet_since = began;
    loop {
        let activity = copy.observe().await?;
        if !activity.work.is_empty() {
            quiet_since = Instant::now();
        }
        if quiet_since.elapsed() >= period && !activity.in_flight
            || began.elapsed() >= period + SETTLE_TIMEOUT
        {
            return Ok(());
        }
        sleep(POLL).await;
    }
}

/// Waits for what an app does once after its start, such as migrations in the background, so that it is taken for
/// no step's work. That is over when no new kind of write has come for a while.
pub(super) async fn await_start_up_work(copy: &AppCopy<'_>, patience: Duration) -> Fallible {
    let (began, mut known) = (Instant::now(), HashSet::new());
    let (mut last_news, mut looked_at) = (began, copy.journal().judge.evidence().calls.len());
    while last_news.elapsed() < patience && began.elapsed() < copy.config().app().start_within {
        sleep(4 * POLL).await;
        copy.observe().await?;
        let journal = copy.journal();
        let calls = &journal.judge.evidence().calls;
        let writes = calls[std::mem::replace(&mut looked_at, calls.len())..]
            .iter()
            .filter(|it| it.effect == Effect::Write);
        if writes.filter(|call| known.insert(Shape::from(*call))).count() > 0 {
            last_news = Instant::now();
        }
    }
    Ok(())
}

/// Looks at the app, and records how often its side channels and streams have been used.
pub(super) async fn observe_channels(copy: &AppCopy<'_>) -> Fallible<(Vec<OpenCall>, BTreeMap<String, u64>)> {
    let open = copy.observe().await?.open;
    let mut uses: BTreeMap<String, u64> = BTreeMap::new();
    for channel in copy.app.side_channels().await? {
        let spared = channel.services.iter().filter(|it| copy.config().faults().spares(it)).count();
        // An unknown end in a shared network may be any of its services.
        if spared == 0 || channel.name.starts_with("network of ") && spared < channel.services.len() {
            *uses.entry(channel.name).or_default() += channel.uses;
        }
    }
    for OpenCall { call, messages, .. } in open.iter().filter(|open| open.messages > 0) {
        if ![&call.caller, &call.callee].iter().any(|service| copy.config().faults().spares(service)) {
            *uses.entry(format!("stream {} -> {} {}", call.caller, call.callee, call.name)).or_default() +=
                messages;
        }
    }
    if !uses.is_empty() {
        copy.record(Event::Channels(uses.clone()));
    }
    Ok((open, uses))
}

/// A time without steps.
struct Window {
    /// How many calls and entries there were at its start.
    known: usize,
    stored: usize,
    before: (Vec<OpenCall>, BTreeMap<String, u64>),
    after: (Vec<OpenCall>, BTreeMap<String, u64>),
}

async fn idle(copy: &AppCopy<'_>) -> Fallible<Window> {
    let before = observe_channels(copy).await?;
    let known = copy.journal().judge.evidence().calls.len();
    let stored = copy.journal().entries.len();
    for _ in 0..LOOKS {
        sleep(IDLE_WINDOW / LOOKS).await;
        copy.observe().await?;
    }
    Ok(Window { known, stored, before, after: observe_channels(copy).await? })
}

/// Each kind of write in some entries, as they are stored, with when it was seen.
fn writes_in(entries: &[Entry]) -> HashMap<Shape, Vec<(Timestamp, &Call)>> {
    let mut writes: HashMap<Shape, Vec<_>> = HashMap::new();
    for Entry { at, event } in entries {
        let Event::Observed { calls, .. } = event else { continue };
        for call in calls.iter().filter(|call| call.effect == Effect::Write) {
            writes.entry(call.into()).or_default().push((*at, call));
        }
    }
    writes
}

/// From the first of some calls to the last.
fn spread(calls: &[(Timestamp, &Call)]) -> Duration {
    calls.first().zip(calls.last()).map_or(Duration::ZERO, |(first, last)| last.0.since(first.0))
}

/// Learns the background from a time without steps.
pub(super) async fn learn(copy: &AppCopy<'_>) -> Fallible {
    if copy.is_alone() {
        return Ok(());
    }
    // The work of the last pass is no background, so it gets time to end.
    await_quiet(copy, copy.config().app().settle).await?;
    let mut window = idle(copy).await?;
    let began = window.stored;
    // Writes in only a part of the window may be late work of the passes so far, which the next will not have.
    if writes_in(&copy.journal().entries[began..]).values().any(|calls| spread(calls) < IDLE_WINDOW / 2) {
        window = idle(copy).await?;
    }
    let Window { known, stored, before: (open_before, uses_before), after: (open, uses) } = window;

    let journal = copy.journal();
    let evidence = journal.judge.evidence();
    let rate = |count: u64| count as f64 / IDLE_WINDOW.as_secs_f64();
    let mut background = Background::default();
    for (name, count) in uses {
        // A channel that shows only now brings the uses of earlier steps with it.
        let earlier = uses_before.get(&name).copied().unwrap_or(count);
        background.channels.insert(name, rate(count.saturating_sub(earlier)));
    }
    // Live calls have their true names, and recordings the masked ones.
    let masked = |shape: &Shape| Shape { name: journal.redactor().mask(&shape.name), ..shape.clone() };
    let spellings = |shape: Shape| [masked(&shape), shape];
    background.of_reads = copy.life.of_reads.lock().1.iter().cloned().flat_map(spellings).collect();
    let is_waiting = |call: &&OpenCall| {
        call.in_flight
            && call.messages == 0
            && open_before.iter().any(|it| it.call.started == call.call.started)
    };
    let waiting = open.iter().filter(is_waiting).map(|it| &it.call);
    // A shorter wait that ends with nothing is a long poll too.
    let timed_out =
        evidence.calls[known..].iter().filter(|it| it.empty && it.ended.since(it.started).as_secs() > 0);
    let long_polls = waiting.chain(timed_out).map(|call| Shape { empty: false, ..call.into() });
    background.long_polls = long_polls.flat_map(spellings).collect();

    let (mut by_shape, writes) = (HashMap::<Shape, Vec<&Call>>::new(), writes_in(&journal.entries[began..]));
    evidence.calls[known..].iter().for_each(|call| by_shape.entry(call.into()).or_default().push(call));
    for (shape, calls) in by_shape {
        let first = calls[0];
        if !first.blocking && !background.is_long_poll(first) && first.effect != Effect::Handshake {
            let longest = calls.windows(2).map(|pair| pair[1].started.since(pair[0].started)).max();
            let interval = longest.unwrap_or(LONGEST_POLL_INTERVAL).min(LONGEST_POLL_INTERVAL);
            background.poll_interval = background.poll_interval.max(interval);
        }
        let stored = masked(&shape);
        if first.effect == Effect::Write
            && (!first.empty || first.protocol.starts_with("http") && !first.blocking)
        {
            // It may be late work, which must stay a target.
            if writes.get(&stored).is_some_and(|calls| spread(calls) < IDLE_WINDOW / 3) {
                continue;
            }
            let mut target = CallTarget::new(&first.caller, &first.callee, &stored.name);
            target.variant.clone_from(&first.variant);
            background.writes.insert(target);
        }
        background.calls.extend([stored, shape].map(|shape| (shape, rate(calls.len() as u64))));
    }
    for (shape, calls) in writes_in(&journal.entries[stored..]) {
        // The first may hold the work of the last pass.
        let said: HashSet<String> =
            calls.iter().skip(usize::from(calls.len() > 2)).map(|it| wording(it.1)).collect();
        if said.len() == 1 && calls.len() > 1 && calls[0].1.protocol.starts_with("http") {
            background.wordings.extend(said.into_iter().map(|wording| (shape.clone(), wording)));
        }
    }
    copy.context.profile().background = Arc::new(background);
    Ok(())
}

/// Waits for the next call that the app makes by itself with this name, so that the one after it is the step's.
pub(super) async fn await_heartbeat(copy: &AppCopy<'_>, target: &CallTarget) -> Fallible {
    let is_like = |shape: &Shape| {
        (&shape.caller, &shape.callee, &shape.name) == (&target.caller, &target.callee, &target.call)
            && (target.variant.is_none() || shape.variant == target.variant)
    };
    if target.with_data || !copy.context.background().calls.keys().any(is_like) {
        return Ok(());
    }
    copy.observe().await?;
    let (began, known) = (Instant::now(), copy.journal().judge.evidence().calls.len());
    let has_come = || copy.journal().judge.evidence().calls[known..].iter().any(|call| is_like(&call.into()));
    while !has_come() && began.elapsed() < IDLE_WINDOW {
        sleep(POLL / 5).await;
        copy.observe().await?;
    }
    Ok(())
}
