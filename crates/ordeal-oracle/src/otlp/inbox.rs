//! What has been received and not yet drained.
#![cfg_attr(not(feature = "otlp"), expect(dead_code))]

use ordeal_core::evidence::Span;
use ordeal_core::{LogLine, Unreadable};
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value as Json;
use tokio::sync::{Semaphore, SemaphorePermit};

/// The memory for each signal between drains, and again for all connections together.
const MAX_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Signal {
    Spans,
    Logs,
}

#[derive(Debug)]
pub(super) struct Inbox {
    held: Mutex<Held>,
    in_transit: Semaphore,
}

#[derive(Debug, Default)]
struct Held {
    telemetry: Telemetry,
    span_bytes: usize,
    log_bytes: usize,
}

impl Default for Inbox {
    fn default() -> Self {
        Self { held: Mutex::default(), in_transit: Semaphore::new(MAX_BYTES) }
    }
}

impl Inbox {
    /// Sets memory aside for a connection or a request that is still arriving.
    pub(super) fn reserve(&self, bytes: usize) -> Option<SemaphorePermit<'_>> {
        self.in_transit.try_acquire_many(bytes.try_into().ok()?).ok()
    }

    pub(super) fn add_spans(&self, spans: impl Iterator<Item = Span>) {
        let held = &mut *self.held();
        if !fill(&mut held.telemetry.spans, &mut held.span_bytes, spans, span_size) {
            held.lose(Signal::Spans, &flood());
        }
    }

    pub(super) fn add_logs(&self, logs: impl Iterator<Item = LogLine>) {
        let held = &mut *self.held();
        if !fill(&mut held.telemetry.logs, &mut held.log_bytes, logs, |log| {
            log.service.len() + log.line.len()
        }) {
            held.lose(Signal::Logs, &flood());
        }
    }

    pub(super) fn lose(&self, signal: Signal, reason: &str) {
        self.held().lose(signal, reason);
    }

    pub(super) fn lose_both(&self, reason: &str) {
        self.lose(Signal::Spans, reason);
        self.lose(Signal::Logs, reason);
    }

    pub(super) fn drain(&self) -> Telemetry {
        std::mem::take(&mut *self.held()).telemetry
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        self.held.lock()
    }
}

impl Held {
    fn lose(&mut self, signal: Signal, reason: &str) {
        let table = match signal {
            Signal::Spans => "spans",
            Signal::Logs => "logs",
        };
        let dropped = &mut self.telemetry.dropped;
        if !dropped.iter().any(|known| known.table == table) {
            let reason = format!("OpenTelemetry records were dropped: {reason}");
            dropped.push(Unreadable::new(table, reason));
        }
    }
}

/// Keeps records while there is room, and says whether all of them fitted.
fn fill<T>(
    kept: &mut Vec<T>,
    used: &mut usize,
    records: impl Iterator<Item = T>,
    size: fn(&T) -> usize,
) -> bool {
    for record in records {
        *used = used.saturating_add(size_of::<T>() + size(&record));
        if *used > MAX_BYTES {
            return false;
        }
        kept.push(record);
    }
    true
}

fn flood() -> String {
    format!("more than {} MiB arrived between two looks; export less", MAX_BYTES >> 20)
}

fn span_size(span: &Span) -> usize {
    let ids = span.trace_id.len() + span.span_id.len() + span.parent_id.as_ref().map_or(0, String::len);
    span.service.len() + span.name.len() + ids + fields_size(&span.attributes)
}

fn fields_size(fields: &serde_json::Map<String, Json>) -> usize {
    fields.iter().map(|(name, value)| size_of::<String>() + name.len() + json_size(value)).sum()
}

fn json_size(json: &Json) -> usize {
    size_of::<Json>()
        + match json {
            Json::String(text) => text.len(),
            Json::Array(items) => items.iter().map(json_size).sum(),
            Json::Object(fields) => fields_size(fields),
            _ => 0,
        }
}

/// What has arrived since the last [`Receiver::drain`](super::Receiver::drain).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Telemetry {
    /// Spans, in the order they arrived.
    pub spans: Vec<Span>,
    /// Log records, in the order they arrived.
    pub logs: Vec<LogLine>,
    /// The tables (`spans`, `logs`) that lack records which were sent, each with the first cause.
    pub dropped: Vec<Unreadable>,
}
