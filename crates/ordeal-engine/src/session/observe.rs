//! Watches what the app does by itself.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ordeal_core::{Call, Effect, Timestamp, Unreadable};
use ordeal_faults::App;
use ordeal_oracle::otlp::Receiver;
use ordeal_trace::Event;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::{POLL, Session};
use crate::error::Fallible;

const IDLE_WINDOW: Duration = Duration::from_secs(3);
const LONGEST_POLL_INTERVAL: Duration = Duration::from_millis(1500);
/// An app that is never quiet is taken as it is after this long.
pub(super) const LONGEST_BUSTLE: Duration = Duration::from_secs(2);
const LONGEST_SPAN_DELAY: Duration = Duration::from_millis(1500);
/// How many calls, log lines and spans are kept from one reset to the next, of each.
const MOST_RECORDS: usize = 200_000;

/// What tells one kind of call from another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub(crate) caller: String,
    pub(crate) callee: String,
    pub(crate) name: String,
    pub(crate) empty: bool,
}

impl From<&Call> for Shape {
    fn from(call: &Call) -> Self {
        let Call { caller, callee, name, empty, .. } = call;
        Self { caller: caller.clone(), callee: callee.clone(), name: name.clone(), empty: *empty }
    }
}

/// What one look at the app showed.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Activity {
    /// It made a call that belongs to some work.
    pub(super) worked: bool,
    pub(super) in_flight: bool,
    /// A fault still holds a message back.
    pub(super) holding: bool,
}

pub(super) async fn serve_telemetry(app: Arc<dyn App>, receiver: Receiver) {
    let mut connections = JoinSet::new();
    while let Some(stream) = app.accept_telemetry().await {
        let receiver = receiver.clone();
        connections.spawn(async move { receiver.serve(stream).await });
        while connections.try_join_next().is_some() {}
    }
    connections.join_all().await;
}

/// Drops the records for which a table has no room, and says so.
fn cut_to_fit<T>(table: &str, new: &mut Vec<T>, kept: usize) -> Option<Unreadable> {
    let room = MOST_RECORDS.saturating_sub(kept);
    (new.len() > room).then(|| {
        new.truncate(room);
        let reason = format!("the app made over {MOST_RECORDS} of them since it was fresh");
        Unreadable::new(table, reason)
    })
}

impl Session<'_> {
    /// Records what has happened since the last look.
    pub(super) async fn observe(&self) -> Fallible<Activity> {
        let mut seen = self.app.observe().await?;
        self.note_blocked(std::mem::take(&mut seen.blocked));
        let telemetry = self.receiver.drain();
        seen.logs.extend(telemetry.logs);
        seen.dropped.extend(telemetry.dropped);
        let is_work = |call: &Call| {
            call.effect != Effect::Handshake
                && (!call.empty || call.effect == Effect::Write && !call.blocking)
                && !self.background.contains(&call.into())
        };
        let activity = Activity {
            worked: seen.calls.iter().any(is_work),
            in_flight: seen.in_flight > 0,
            holding: seen.held > 0,
        };
        let (mut calls, mut logs, mut spans, mut dropped) =
            (seen.calls, seen.logs, telemetry.spans, seen.dropped);
        {
            let journal = self.journal();
            let kept = journal.judge.evidence();
            let cuts = [
                cut_to_fit("calls", &mut calls, kept.calls.len()),
                cut_to_fit("logs", &mut logs, kept.logs.len()),
                cut_to_fit("spans", &mut spans, kept.spans.len()),
            ];
            dropped.extend(cuts.into_iter().flatten());
            dropped.retain(|new| kept.incomplete.iter().all(|known| known.table != new.table));
        }
        if !(calls.is_empty() && logs.is_empty() && spans.is_empty() && dropped.is_empty()) {
            self.record(Event::Observed { calls, logs, spans, dropped })?;
        }
        Ok(activity)
    }

    /// Waits until the app has done no work for `period`, or has shown that it never rests.
    pub(super) async fn await_quiet(&self, period: Duration) -> Fallible {
        let began = Instant::now();
        let mut quiet_since = began;
        loop {
            let activity = self.observe().await?;
            if activity.worked {
                quiet_since = Instant::now();
            }
            if quiet_since.elapsed() >= period && !activity.in_flight
                || began.elapsed() >= period + LONGEST_BUSTLE
            {
                return Ok(());
            }
            sleep(POLL).await;
        }
    }

    /// Learns the background traffic from a time in which no client asks for anything.
    pub(crate) async fn learn_background(&mut self) -> Fallible {
        if self.instances().len() < 2 {
            return Ok(());
        }
        // The work of the last pass is no background, so it gets time to end.
        self.await_quiet(self.config().app.settle).await?;
        let known = self.journal().judge.evidence().calls.len();
        sleep(IDLE_WINDOW).await;
        self.observe().await?;
        let mut times: HashMap<Shape, Vec<Timestamp>> = HashMap::new();
        let mut polls = Vec::new();
        for call in &self.journal().judge.evidence().calls[known..] {
            times.entry(call.into()).or_default().push(call.started);
            polls.extend((!call.blocking && call.effect != Effect::Handshake).then(|| Shape::from(call)));
        }
        let interval = |shape: &Shape| {
            let gaps = times.get(shape)?.windows(2).map(|pair| pair[1].since(pair[0]));
            Some(gaps.max().unwrap_or(LONGEST_POLL_INTERVAL).min(LONGEST_POLL_INTERVAL))
        };
        self.poll_interval = polls.iter().filter_map(interval).max().unwrap_or_default();
        // A write that came only once may be late work of the last pass, which must stay a target.
        let calls = self.journal().judge.evidence().calls[known..].to_vec();
        let is_habit = |call: &&Call| {
            call.effect != Effect::Write
                || call.empty
                || times.get(&(*call).into()).is_some_and(|it| it.len() > 1)
        };
        // Live calls have their true names, and recordings the masked ones.
        let masked =
            |shape: &Shape| Shape { name: self.journal().redactor().mask(&shape.name), ..shape.clone() };
        let habits = calls.iter().filter(is_habit).map(Shape::from);
        self.background = habits.flat_map(|shape| [masked(&shape), shape]).collect();
        Ok(())
    }

    /// Gives the spans of the last operation time to arrive, since they are exported in batches.
    pub(crate) async fn await_spans(&self) -> Fallible {
        let deadline = Instant::now() + LONGEST_SPAN_DELAY;
        while self.config().app.opentelemetry && Instant::now() < deadline {
            self.observe().await?;
            let journal = || self.journal();
            let last = journal().judge.evidence().history.last().map(|row| row.trace_id.clone());
            if journal().judge.evidence().spans.iter().any(|span| Some(&span.trace_id) == last.as_ref()) {
                break;
            }
            sleep(POLL).await;
        }
        Ok(())
    }
}
