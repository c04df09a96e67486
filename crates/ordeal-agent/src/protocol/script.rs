//! What is to be done with each side's bytes, and the calls that are open.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use super::framer::MAX_WAITING;
use super::{Call, CallId, Event, Samples, Side, excerpt};

const MAX_NAME: usize = 200;

/// One instruction for one direction.
pub(super) enum Action {
    Pass { len: u64, call: Option<CallId> },
    Discard { len: u64 },
    Inject { bytes: Bytes, call: Option<CallId> },
    Reply { call: CallId, empty: bool },
    Emit(Box<Event>),
    End(CallId),
}

struct Open {
    call: Call,
    replied: bool,
}

/// A queue of actions for each direction. Since framers plan whole messages, whatever is injected
/// lands between two messages.
pub(super) struct Script {
    actions: [VecDeque<Action>; 2],
    open: BTreeMap<CallId, Open>,
    begun: u64,
    /// Calls that were ended because no reply can come. Their framer still remembers them.
    abandoned: usize,
    pub(super) events: VecDeque<Event>,
    pub(super) samples: Samples,
    pub(super) opaque_reason: Option<&'static str>,
}

/// For framers.
impl Script {
    pub(super) fn begin(&mut self, mut call: Call) -> CallId {
        self.begun += 1;
        let id = CallId(self.begun);
        call.id = id;
        call.opaque_reason = self.opaque_reason;
        for text in std::iter::once(&mut call.name).chain(&mut call.variant) {
            text.truncate(text.floor_char_boundary(MAX_NAME));
        }
        self.events.push_back(Event::Begin(call.clone()));
        self.open.insert(id, Open { call, replied: false });
        id
    }

    pub(super) fn call(&mut self, id: CallId) -> Option<&mut Call> {
        self.open.get_mut(&id).map(|open| &mut open.call)
    }

    /// Forwards the next `len` bytes as they come.
    pub(super) fn pass(&mut self, from: Side, len: usize, call: Option<CallId>) {
        self.actions(from).push_back(Action::Pass { len: len as u64, call });
    }

    /// Drops the next `len` bytes as they come.
    pub(super) fn discard(&mut self, from: Side, len: usize) {
        self.actions(from).push_back(Action::Discard { len: len as u64 });
    }

    /// Sends bytes as if `from` had.
    pub(super) fn inject(&mut self, from: Side, bytes: impl Into<Bytes>, call: Option<CallId>) {
        self.actions(from).push_back(Action::Inject { bytes: bytes.into(), call });
    }

    /// Forwards a reply of `len` bytes, or sends its substitute.
    pub(super) fn answer(&mut self, call: CallId, len: usize, substitute: Option<Vec<u8>>) {
        let Some(bytes) = substitute else { return self.pass(Side::Server, len, Some(call)) };
        self.discard(Side::Server, len);
        self.inject(Side::Server, bytes, Some(call));
    }

    /// Sends bytes to the server ahead of the request that was just planned.
    pub(super) fn inject_first(&mut self, bytes: impl Into<Bytes>, call: CallId) {
        self.actions(Side::Client).push_front(Action::Inject { bytes: bytes.into(), call: Some(call) });
    }

    /// Drops the request that was just planned.
    pub(super) fn discard_request(&mut self) {
        self.actions(Side::Client).retain_mut(|action| {
            if let Action::Pass { len, .. } = *action {
                *action = Action::Discard { len };
            }
            !matches!(action, Action::Inject { .. })
        });
    }

    /// Has the relay send `bytes` on a second connection, ahead of whatever the server says next.
    pub(super) fn resend(&mut self, call: CallId, bytes: impl Into<Bytes>) {
        self.emit(Side::Server, Event::Resend { call, bytes: bytes.into() });
    }

    /// Gives out an event once everything planned so far for `after` has been done.
    pub(super) fn emit(&mut self, after: Side, event: Event) {
        self.actions(after).push_back(Action::Emit(Box::new(event)));
    }

    /// Counts messages of a stream.
    pub(super) fn messages(&mut self, from: Side, call: CallId, count: usize) {
        if count > 0 {
            self.emit(from, Event::Messages { call, count });
        }
    }

    /// Announces a reply, unless that has been done.
    pub(super) fn reply(&mut self, call: CallId, empty: bool) {
        self.actions(Side::Server).push_back(Action::Reply { call, empty });
    }

    /// Records what the reply said.
    pub(super) fn outcome(&mut self, id: CallId, status: impl Into<String>, empty: bool) {
        if let Some(call) = self.call(id) {
            call.status = Some(status.into());
            call.empty = empty;
        }
    }

    /// Adds to a call's detail.
    pub(super) fn add_body(&mut self, id: CallId, separator: &str, body: &[u8]) {
        if let Some(call) = self.call(id) {
            excerpt::add_body(&mut call.detail, separator, body);
        }
    }

    /// Ends a call once everything planned so far for `after` has been done.
    pub(super) fn end(&mut self, after: Side, call: CallId) {
        self.actions(after).push_back(Action::End(call));
    }

    /// Plans a message of `len` bytes that the server sends unasked.
    pub(super) fn push(&mut self, call: Call, len: usize) {
        let id = self.begin(call);
        self.pass(Side::Server, len, Some(id));
        self.end(Side::Server, id);
    }
}

/// For the conversation.
impl Script {
    pub(super) fn new(samples: Samples) -> Self {
        Self {
            actions: Default::default(),
            open: BTreeMap::new(),
            begun: 0,
            abandoned: 0,
            events: VecDeque::new(),
            samples,
            opaque_reason: None,
        }
    }

    pub(super) fn actions(&mut self, from: Side) -> &mut VecDeque<Action> {
        &mut self.actions[from as usize]
    }

    /// Whether too much is waiting for the server: calls, or made-up messages behind one that has stalled.
    pub(super) fn is_overloaded(&self) -> bool {
        self.open.len() + self.abandoned >= MAX_WAITING
            || self.actions[Side::Server as usize].len() >= 4 * MAX_WAITING
    }

    pub(super) fn emit_bytes(&mut self, from: Side, call: Option<CallId>, bytes: Bytes) {
        if bytes.is_empty() {
            return;
        }
        let call = call.filter(|id| self.open.contains_key(id));
        if let (Side::Server, Some(id)) = (from, call) {
            self.emit_reply(id, false);
        }
        self.events.push_back(Event::Bytes { from, call, bytes });
    }

    pub(super) fn emit_reply(&mut self, call: CallId, empty: bool) {
        if let Some(open) = self.open.get_mut(&call).filter(|open| !open.replied) {
            open.replied = true;
            self.events.push_back(Event::Reply { call, empty });
        }
    }

    pub(super) fn emit_end(&mut self, call: CallId) {
        self.events.extend(self.open.remove(&call).map(|open| Event::End(open.call)));
    }

    pub(super) fn end_all(&mut self) {
        self.abandoned += self.open.len();
        self.events.extend(std::mem::take(&mut self.open).into_values().map(|open| Event::End(open.call)));
    }
}
