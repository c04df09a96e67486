//! What is on its way to one side of a connection, in order.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes};
use tokio::time::Instant;

use crate::FaultId;
use crate::protocol::CallId;

/// Reading from the other side stops at this much, which is what passes back-pressure on.
const FULL: usize = 64 * 1024;
/// The same while a fault holds bytes back, so that it can see the end of a large message.
const FULL_WHEN_HELD: usize = 1 << 20;
const MAX_ITEMS: usize = 8192;

#[derive(Default)]
pub(super) struct Outbox {
    queue: VecDeque<Entry>,
    bytes: usize,
    barriers: usize,
    slowed: usize,
}

pub(super) struct Entry {
    pub(super) item: Item,
    /// When it came, if latency applied to it then.
    pub(super) slowed_since: Option<Instant>,
}

pub(super) enum Item {
    Bytes(Bytes, Option<CallId>),
    /// Nothing behind it is written until its fault removes it.
    Barrier(FaultId),
    /// The other side ended its TLS, which a peer can tell from a connection that merely closes.
    Goodbye,
    /// The other side ended cleanly.
    End,
    /// The other side broke the connection.
    Reset,
}

impl Entry {
    fn is_of(&self, call: CallId) -> bool {
        matches!(self.item, Item::Bytes(_, id) if id == Some(call))
    }
}

impl Outbox {
    pub(super) fn push(&mut self, item: Item, slowed_since: Option<Instant>) {
        self.insert(self.queue.len(), Entry { item, slowed_since });
    }

    pub(super) fn block(&mut self, fault: FaultId) {
        self.push(Item::Barrier(fault), None);
    }

    /// Holds back what is already waiting, too.
    pub(super) fn block_all(&mut self, fault: FaultId) {
        if self.barrier(fault).is_none() {
            self.insert(0, Entry { item: Item::Barrier(fault), slowed_since: None });
        }
    }

    pub(super) fn unblock(&mut self, fault: FaultId) {
        if let Some(at) = self.barrier(fault) {
            self.remove(at);
        }
    }

    /// Moves a barrier to just behind the last bytes of a call.
    pub(super) fn let_through(&mut self, fault: FaultId, call: CallId) {
        self.unblock(fault);
        let behind = self.queue.iter().rposition(|entry| entry.is_of(call)).map_or(0, |last| last + 1);
        self.insert(behind, Entry { item: Item::Barrier(fault), slowed_since: None });
    }

    pub(super) fn discard_behind(&mut self, fault: FaultId) {
        let Some(at) = self.barrier(fault) else { return };
        while self.queue.len() > at + 1 {
            self.remove(self.queue.len() - 1);
        }
    }

    /// Whether bytes of a call are still to be written.
    pub(super) fn holds(&self, call: CallId) -> bool {
        self.queue.iter().any(|entry| entry.is_of(call))
    }

    /// The bytes of a call that are still to be written.
    pub(super) fn bytes_of(&self, call: CallId) -> Bytes {
        let parts = self.queue.iter().filter_map(|entry| match &entry.item {
            Item::Bytes(bytes, id) if *id == Some(call) => Some(&bytes[..]),
            _ => None,
        });
        parts.collect::<Vec<_>>().concat().into()
    }

    pub(super) fn is_blocked(&self) -> bool {
        self.barriers > 0
    }

    pub(super) fn is_full(&self) -> bool {
        let limit = if self.barriers + self.slowed > 0 { FULL_WHEN_HELD } else { FULL };
        self.bytes >= limit || self.queue.len() >= MAX_ITEMS
    }

    pub(super) fn len(&self) -> usize {
        self.queue.len() - self.barriers
    }

    pub(super) fn front(&self) -> Option<&Entry> {
        self.queue.front()
    }

    pub(super) fn pop(&mut self) {
        self.remove(0);
    }

    /// Fills `slices` with the leading bytes that are due, and says how many it used.
    pub(super) fn gather<'a>(&'a self, slices: &mut [IoSlice<'a>], due: impl Fn(&Entry) -> bool) -> usize {
        let ready = self.queue.iter().map_while(|entry| match &entry.item {
            Item::Bytes(bytes, _) if due(entry) => Some(bytes),
            _ => None,
        });
        slices.iter_mut().zip(ready).map(|(slice, bytes)| *slice = IoSlice::new(bytes)).count()
    }

    /// Drops bytes that have been written.
    pub(super) fn advance(&mut self, mut written: usize) {
        while let Some(Entry { item: Item::Bytes(bytes, _), .. }) = self.queue.front_mut() {
            if written < bytes.len() {
                bytes.advance(written);
                self.bytes -= written;
                return;
            }
            written -= bytes.len();
            self.pop();
        }
    }

    fn barrier(&self, fault: FaultId) -> Option<usize> {
        self.queue.iter().position(|entry| matches!(entry.item, Item::Barrier(id) if id == fault))
    }

    fn insert(&mut self, at: usize, entry: Entry) {
        match &entry.item {
            Item::Bytes(bytes, _) => self.bytes += bytes.len(),
            Item::Barrier(_) => self.barriers += 1,
            Item::Goodbye | Item::End | Item::Reset => {}
        }
        self.slowed += usize::from(entry.slowed_since.is_some());
        self.queue.insert(at, entry);
    }

    fn remove(&mut self, at: usize) {
        let Some(entry) = self.queue.remove(at) else { return };
        match &entry.item {
            Item::Bytes(bytes, _) => self.bytes -= bytes.len(),
            Item::Barrier(_) => self.barriers -= 1,
            Item::Goodbye | Item::End | Item::Reset => {}
        }
        self.slowed -= usize::from(entry.slowed_since.is_some());
    }
}
