//! The calls that are open on one connection.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::time::Instant;

use super::Edge;
use crate::Call;
use crate::protocol::{self, CallId, Protocol};

/// An opaque turn may expect no answer, so it counts as in flight for only this long.
const OPAQUE_FLIGHT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Ledger {
    open: BTreeMap<CallId, Entry>,
    in_flight: usize,
    opaque_turn: Option<(CallId, Instant)>,
}

struct Entry {
    call: protocol::Call,
    started: i64,
    in_flight: bool,
    fault: Option<String>,
}

impl Ledger {
    pub(super) fn begin(&mut self, call: protocol::Call) {
        let in_flight = call.has_request && call.has_reply && !call.blocking;
        if in_flight && call.protocol == Protocol::Opaque {
            self.opaque_turn = Some((call.id, Instant::now() + OPAQUE_FLIGHT));
        }
        self.in_flight += usize::from(in_flight);
        self.open.insert(call.id, Entry { call, started: now(), in_flight, fault: None });
    }

    pub(super) fn get(&self, id: CallId) -> Option<&protocol::Call> {
        self.open.get(&id).map(|entry| &entry.call)
    }

    pub(super) fn blame(&mut self, id: CallId, label: String) {
        if let Some(entry) = self.open.get_mut(&id) {
            entry.fault = Some(label);
        }
    }

    /// Notes that a call no longer awaits its reply.
    pub(super) fn land(&mut self, id: CallId) {
        if let Some(entry) = self.open.get_mut(&id) {
            self.in_flight -= usize::from(std::mem::take(&mut entry.in_flight));
        }
        self.opaque_turn.take_if(|(turn, _)| *turn == id);
    }

    /// How many calls are in flight, and when that changes by itself.
    pub(super) fn in_flight(&mut self, now: Instant) -> (usize, Option<Instant>) {
        if let Some((id, _)) = self.opaque_turn.filter(|&(_, until)| until <= now) {
            self.land(id);
        }
        (self.in_flight, self.opaque_turn.map(|(_, until)| until))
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
        Call {
            caller: edge.caller.clone(),
            callee: edge.callee.clone(),
            protocol: call.protocol.name().to_owned(),
            name: call.name,
            detail: call.detail,
            effect: call.effect,
            has_request: call.has_request,
            has_reply: call.has_reply,
            blocking: call.blocking,
            empty: call.empty,
            status: call.status,
            fault: fault.or_else(|| link_fault.map(str::to_owned)),
            trace_id: call.trace_id,
            started,
            ended: now(),
        }
    }
}

fn now() -> i64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_micros()
        .try_into()
        .unwrap_or(i64::MAX)
}
