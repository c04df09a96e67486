//! What the connections of one relay share.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::edge::Edge;
use super::ledger::Ledger;
use crate::control::inquiry::Link;
use crate::control::pool::Pool;
use crate::proof::{Proof, plural};
use crate::protocol::{Samples, Side};
use crate::{Action, Call, Direction, Fault, FaultId, Firing, Hit, Observed, Release, Segment};

/// About 10,000 calls.
const MAX_RECORDED_BYTES: usize = 3 << 20;
const MAX_SEGMENT_BYTES: usize = 32 << 20;
const MAX_FAULTS_REMEMBERED: usize = 256;

#[derive(Default)]
pub(super) struct State {
    pub(super) faults: BTreeMap<FaultId, Armed>,
    pub(super) connections: HashMap<u64, Open>,
    samples: HashMap<String, Samples>,
    common: Samples,
    calls: Vec<Call>,
    recorded_bytes: usize,
    segments: Vec<Segment>,
    segment_bytes: usize,
    dropped: u64,
    last_id: u64,
}

pub(super) struct Armed {
    pub(super) fault: Fault,
    pub(super) gateway: Option<Arc<Pool>>,
    /// Its call has come, here or at another replica.
    pub(super) spent: bool,
    /// A connection is still working on it.
    pub(super) busy: bool,
    pub(super) holding: bool,
    pub(super) lifted: bool,
    pub(super) release: Option<Release>,
    pub(super) hit: Option<Hit>,
    pub(super) proof: Proof,
    expiry: AbortHandle,
}

/// A connection, as the rest of the relay sees it.
pub(super) struct Open {
    pub(super) edge: Edge,
    pub(super) cut: bool,
    pub(super) cut_by: Option<String>,
    /// How many messages a fault on the link holds back.
    pub(super) held: usize,
    /// Whoever needs both locks takes the state's first.
    ledger: Arc<Mutex<Ledger>>,
    /// By which another connection can cancel its request.
    pub(super) cancel_key: Option<Bytes>,
    /// That has happened, and the connection has yet to learn of it.
    cancelled: bool,
}

/// What the armed faults mean for one connection.
#[derive(Default)]
pub(super) struct Conditions {
    pub(super) cut: bool,
    /// The caller has just cancelled its request through another connection.
    pub(super) cancelled: bool,
    /// Some fault is waiting for a call on this edge.
    pub(super) aimed_at: bool,
    pub(super) latency: Duration,
    /// By the side that sends.
    pub(super) stalled: [bool; 2],
    /// The label of a fault on the link.
    pub(super) label: Option<String>,
}

impl Armed {
    pub(super) fn new(fault: Fault, gateway: Option<Arc<Pool>>, expiry: AbortHandle) -> Self {
        Self {
            fault,
            gateway,
            spent: false,
            busy: false,
            holding: false,
            lifted: false,
            release: None,
            hit: None,
            proof: Proof::default(),
            expiry,
        }
    }
}

impl Drop for Armed {
    fn drop(&mut self) {
        self.expiry.abort();
    }
}

impl State {
    pub(super) fn next_fault_id(&mut self) -> FaultId {
        self.last_id += 1;
        FaultId(self.last_id)
    }

    pub(super) fn insert(&mut self, id: FaultId, armed: Armed) {
        if self.faults.len() >= MAX_FAULTS_REMEMBERED {
            let oldest = self.faults.iter().find(|(_, old)| old.lifted && !old.busy).map(|(&id, _)| id);
            self.faults.retain(|&id, _| Some(id) != oldest);
        }
        self.faults.insert(id, armed);
    }

    pub(super) fn register(&mut self, edge: Edge, ledger: Arc<Mutex<Ledger>>) -> (u64, Samples) {
        self.last_id += 1;
        let samples = self.samples.entry(edge.callee.clone()).or_insert_with(|| self.common.beside()).clone();
        let open =
            Open { edge, cut: false, cut_by: None, held: 0, ledger, cancel_key: None, cancelled: false };
        self.connections.insert(self.last_id, open);
        (self.last_id, samples)
    }

    pub(super) fn cancel(&mut self, callee: &str, key: &Bytes) {
        for open in self.connections.values_mut().filter(|open| open.edge.callee == callee) {
            open.cancelled |= open.cancel_key.as_ref() == Some(key);
        }
    }

    /// The faults in force on an edge.
    pub(super) fn on(&mut self, edge: &Edge) -> impl Iterator<Item = (&FaultId, &mut Armed)> {
        self.faults.iter_mut().filter(|(_, armed)| !armed.lifted && edge.suffers(&armed.fault))
    }

    pub(super) fn conditions(&mut self, connection: u64, edge: &Edge) -> Conditions {
        let mut conditions = Conditions::default();
        for (_, armed) in self.on(edge) {
            match armed.fault.action {
                Action::Call(..) => conditions.aimed_at |= !armed.spent,
                Action::Reset => {}
                Action::Latency(by) => conditions.latency = conditions.latency.saturating_add(by),
                Action::Partition(direction) => {
                    conditions.stalled[Side::Client as usize] |= stalls(direction, Side::Client);
                    conditions.stalled[Side::Server as usize] |= stalls(direction, Side::Server);
                }
            }
            if matches!(armed.fault.action, Action::Latency(_) | Action::Partition(_)) {
                conditions.label = Some(armed.fault.label.clone());
            }
        }
        let Some(open) = self.connections.get_mut(&connection) else { return conditions };
        conditions.cancelled = std::mem::take(&mut open.cancelled);
        if open.cut {
            conditions.cut = true;
            conditions.label.clone_from(&open.cut_by);
        }
        conditions
    }

    /// Counts a message toward the link faults that hinder it. True if one of them has just fired.
    pub(super) fn hinder(&mut self, edge: &Edge, from: Side) -> bool {
        let mut first = false;
        for (_, Armed { fault, proof, hit, .. }) in self.on(edge) {
            match fault.action {
                Action::Latency(_) => proof.count += 1,
                Action::Partition(direction) if stalls(direction, from) => {
                    proof.count += 1;
                    proof.outcome =
                        Some(Firing::Fired(format!("{} stalled", plural(proof.count, "message"))));
                }
                _ => continue,
            }
            first |= hit.is_none();
            hit.get_or_insert_with(|| edge.instances.clone());
        }
        first
    }

    pub(super) fn record(&mut self, call: Call) {
        let text = [&call.caller, &call.callee, &call.name, &call.detail];
        let text = text.into_iter().chain(&call.variant).chain(&call.opaque_reason);
        let size = size_of::<Call>() + text.map(String::capacity).sum::<usize>();
        if self.recorded_bytes + size > MAX_RECORDED_BYTES {
            self.dropped += 1;
        } else {
            self.recorded_bytes += size;
            self.calls.push(call);
        }
    }

    pub(super) fn record_bytes(&mut self, connection: u64, link: Link, from: Side, bytes: &[u8]) {
        self.segment_bytes += size_of::<Segment>() + bytes.len();
        if self.segment_bytes <= MAX_SEGMENT_BYTES {
            let (at, is_request) = (super::ledger::now(), from == Side::Client);
            self.segments.push(Segment { connection, link, is_request, bytes: bytes.to_vec(), at });
        }
    }

    pub(super) fn observe(&mut self) -> Observed {
        let mut held = self.faults.values().filter(|armed| armed.holding).count();
        let (mut in_flight, mut open, now) = (0, Vec::new(), Instant::now());
        for connection in self.connections.values() {
            let mut ledger = connection.ledger.lock();
            held += connection.held;
            in_flight += ledger.in_flight(now);
            open.extend(ledger.open_calls(&connection.edge));
        }
        open.sort_by_key(|open| open.call.started);
        self.recorded_bytes = 0;
        Observed {
            blocked: Vec::new(),
            segments: std::mem::take(&mut self.segments),
            lacks_segments: std::mem::take(&mut self.segment_bytes) > MAX_SEGMENT_BYTES,
            calls: std::mem::take(&mut self.calls),
            held,
            in_flight,
            open,
            dropped: std::mem::take(&mut self.dropped),
        }
    }

    pub(super) fn forget_calls(&mut self) {
        self.observe();
        (self.samples, self.common) = Default::default();
    }
}

fn stalls(direction: Direction, from: Side) -> bool {
    !matches!((direction, from), (Direction::Requests, Side::Server) | (Direction::Replies, Side::Client))
}
