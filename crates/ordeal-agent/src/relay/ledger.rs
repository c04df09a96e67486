//! The calls that are open on one connection.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::edge::Edge;
use crate::protocol::{CallId, Protocol};
use crate::{Call, FaultId, OpenCall, Timestamp, protocol};

/// An opaque turn may expect no answer, so it counts as in flight for only this long.
const OPAQUE_FLIGHT: Duration = Duration::from_secs(1);
/// A NATS request whose taker has died is never answered, while its connection lives on.
const NATS_FLIGHT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Ledger {
    open: BTreeMap<CallId, Entry>,
    in_flight: usize,
    /// Its TLS is being opened, and a request will follow.
    pub(super) is_opening: bool,
    /// The call that opened a WebSocket. It has ended, and stands for the stream.
    websocket: Option<Entry>,
}

#[derive(Clone)]
struct Entry {
    call: protocol::Call,
    started: Timestamp,
    in_flight: bool,
    lands_by: Option<Instant>,
    fault: Option<String>,
    messages: u64,
    /// The faults that have counted it.
    counted_by: Vec<FaultId>,
}

impl Ledger {
    pub(super) fn begin(&mut self, call: protocol::Call) {
        let in_flight = call.has_request && call.has_reply && !call.blocking;
        let lands_by = match call.protocol {
            Protocol::Opaque => Some(Instant::now() + OPAQUE_FLIGHT),
            Protocol::Nats => Some(Instant::now() + NATS_FLIGHT),
            _ => None,
        };
        self.in_flight += usize::from(in_flight);
        let entry = Entry {
            call,
            started: now(),
            in_flight,
            lands_by,
            fault: None,
            messages: 0,
            counted_by: Vec::new(),
        };
        self.open.insert(entry.call.id, entry);
    }

    pub(super) fn get(&self, id: CallId) -> Option<&protocol::Call> {
        self.open.get(&id).map(|entry| &entry.call)
    }

    pub(super) fn blame(&mut self, id: CallId, label: String) {
        if let Some(entry) = self.open.get_mut(&id) {
            entry.fault = Some(label);
        }
    }

    /// Whether a fault has yet to count this call. From now on it has.
    pub(super) fn count(&mut self, id: CallId, fault: FaultId) -> bool {
        let uncounted = self.open.get_mut(&id).filter(|entry| !entry.counted_by.contains(&fault));
        uncounted.map(|entry| entry.counted_by.push(fault)).is_some()
    }

    pub(super) fn add_messages(&mut self, id: CallId, count: usize) {
        if let Some(entry) = self.open.get_mut(&id).or(self.websocket.as_mut()) {
            entry.messages += count as u64;
        }
    }

    pub(super) fn keep_as_websocket(&mut self, id: CallId) {
        self.websocket = self.open.get(&id).cloned();
    }

    pub(super) fn open_calls(&self, edge: &Edge) -> impl Iterator<Item = OpenCall> {
        self.websocket.iter().chain(self.open.values()).map(|entry| {
            let mut call = entry.clone().into_record(edge, None);
            call.status = None;
            OpenCall { call, in_flight: entry.in_flight, messages: entry.messages }
        })
    }

    /// Notes that a call no longer awaits its reply.
    pub(super) fn land(&mut self, id: CallId) {
        if let Some(entry) = self.open.get_mut(&id) {
            self.in_flight -= usize::from(std::mem::take(&mut entry.in_flight));
        }
    }

    /// How many calls are in flight.
    pub(super) fn in_flight(&mut self, now: Instant) -> usize {
        for entry in self.open.values_mut().filter(|entry| entry.lands_by.is_some_and(|by| by <= now)) {
            self.in_flight -= usize::from(std::mem::take(&mut entry.in_flight));
        }
        self.in_flight + usize::from(self.is_opening)
    }

    pub(super) fn end(
        &mut self,
        call: protocol::Call,
        edge: &Edge,
        link_fault: Option<&str>,
    ) -> Option<Call> {
        self.land(call.id);
        let entry = self.open.remove(&call.id)?;
        Some(Entry { call, ..entry }.into_record(edge, link_fault))
    }

    pub(super) fn end_all(&mut self, edge: &Edge, link_fault: Option<&str>) -> Vec<Call> {
        std::mem::take(self).open.into_values().map(|entry| entry.into_record(edge, link_fault)).collect()
    }
}

impl Entry {
    fn into_record(self, edge: &Edge, link_fault: Option<&str>) -> Call {
        let Self { call, started, fault, .. } = self;
        let mut record =
            Call::new(&edge.caller, &edge.callee, call.protocol.name(), call.name, call.effect, started);
        (record.variant, record.opaque_reason) = (call.variant, call.opaque_reason.map(str::to_owned));
        (record.has_request, record.has_reply) = (call.has_request, call.has_reply);
        (record.can_duplicate, record.blocking) = (call.cannot_duplicate.is_none(), call.blocking);
        (record.detail, record.trace_id) = (call.detail, call.trace_id);
        (record.status, record.empty, record.ended) = (call.status, call.empty, now());
        record.fault = fault.or_else(|| link_fault.map(str::to_owned));
        record
    }
}

pub(super) fn now() -> Timestamp {
    SystemTime::now().into()
}
