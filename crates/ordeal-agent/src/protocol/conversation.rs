//! Runs a framer's script over the bytes of one connection.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};

use super::detect::Detector;
use super::framer::{Framer, Input, Stop, TOO_MANY_WAITING};
use super::opaque::Opaque;
use super::script::{Action, Script};
use super::{CallId, CannotTamper, Event, Samples, Side, Tamper};

/// How long a side may be silent, while [`Conversation::is_waiting`], before [`Conversation::idle`] is due.
pub const PATIENCE: Duration = Duration::from_millis(100);

/// Both directions of one connection.
///
/// After each [`receive`](Self::receive), [`idle`](Self::idle) or [`close`](Self::close), take events
/// until there are none. Used so, it keeps at most its framer's look-ahead of each direction.
pub struct Conversation {
    framer: Box<dyn Framer>,
    script: Script,
    inboxes: [Inbox; 2],
    /// The call whose `Begin` was the last event given out.
    just_begun: Option<CallId>,
    tampered: bool,
    tls: Tls,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tls {
    /// A handshake makes the connection opaque.
    Closed,
    /// A handshake is handed to the relay.
    Expected,
    Begun,
}

#[derive(Default)]
struct Inbox {
    bytes: BytesMut,
    /// How many of `bytes` were forwarded before they were understood.
    released: usize,
    /// Bytes have come since the last pause.
    active: bool,
    pausing: bool,
    closed: bool,
}

impl Conversation {
    /// Starts at the first byte of a connection. Connections to one server should share `samples`.
    pub fn new(samples: Samples) -> Self {
        Self {
            framer: Box::new(Detector::default()),
            script: Script::new(samples),
            inboxes: Default::default(),
            just_begun: None,
            tampered: false,
            tls: Tls::Closed,
        }
    }

    /// Has the first TLS handshake give [`Event::Tls`].
    #[must_use]
    pub fn opening_tls(self) -> Self {
        Self { tls: Tls::Expected, ..self }
    }

    /// After [`Event::Tls`], takes what has come of the handshake. What is received from now on is plain text,
    /// unless [`leave_closed`](Self::leave_closed) follows.
    pub fn take_hello(&mut self) -> Bytes {
        self.tls = Tls::Closed;
        std::mem::take(&mut self.inboxes[Side::Client as usize]).bytes.freeze()
    }

    /// Makes the rest opaque for this reason, from the handshake on.
    pub fn leave_closed(&mut self, reason: &'static str, hello: &[u8]) {
        self.turn_opaque(reason);
        self.receive(Side::Client, hello);
    }

    /// Takes bytes that were read from one side.
    pub fn receive(&mut self, from: Side, bytes: &[u8]) {
        let inbox = &mut self.inboxes[from as usize];
        inbox.bytes.extend_from_slice(bytes);
        inbox.active = true;
    }

    /// Whether [`idle`](Self::idle) must be called if this side sends nothing for [`PATIENCE`].
    pub fn is_waiting(&self, from: Side) -> bool {
        let inbox = &self.inboxes[from as usize];
        inbox.active && (self.script.opaque_reason.is_some() || inbox.bytes.len() > inbox.released)
    }

    /// Stops waiting for more from a silent side and gives out what was kept for look-ahead, so that
    /// a peer which pauses in the middle of a message is not stalled. Also ends an opaque turn.
    pub fn idle(&mut self, from: Side) {
        self.inboxes[from as usize].pausing = true;
    }

    /// Notes that a side will send no more. What was kept of it is given out, and once the server
    /// has closed, every open call ends. Close both sides when a connection breaks.
    pub fn close(&mut self, from: Side) {
        self.inboxes[from as usize].closed = true;
        self.idle(from);
    }

    /// The next event, or `None` until something more is received.
    pub fn next_event(&mut self) -> Option<Event> {
        self.run();
        let mut event = self.script.events.pop_front();
        if let Some(Event::Bytes { from, call, bytes }) = &mut event {
            // Joined, so that a reply of many small rows is not written row by row.
            while let Some(more) = self.more_bytes(*from, *call) {
                let mut joined = BytesMut::from(std::mem::take(bytes));
                joined.extend_from_slice(&more);
                *bytes = joined.freeze();
            }
        }
        self.just_begun = match &event {
            Some(Event::Begin(call)) if call.has_request => Some(call.id),
            _ => None,
        };
        event
    }

    /// Tampers with a call, directly after its [`Event::Begin`] and before the next event is taken.
    ///
    /// Later events carry the changed bytes, so the relay goes on as usual. The change is complete at
    /// the call's [`Event::End`].
    ///
    /// # Errors
    /// If the protocol has no way to do this to this call.
    pub fn tamper(&mut self, call: CallId, how: Tamper) -> Result<(), CannotTamper> {
        if self.just_begun != Some(call) {
            return Err(CannotTamper("the call has no request that is still to be sent"));
        }
        if self.inboxes.iter().any(|inbox| inbox.released > 0) {
            return Err(CannotTamper("part of a message had already been forwarded"));
        }
        let planned = self.script.actions(Side::Client).iter().fold(0u64, |sum, action| match action {
            Action::Pass { len, .. } => sum.saturating_add(*len),
            _ => sum,
        });
        let request = usize::try_from(planned)
            .ok()
            .filter(|&len| len <= self.framer.look_ahead())
            .and_then(|len| self.inboxes[Side::Client as usize].bytes.get(..len));
        self.framer.tamper(how, request, &mut self.script)?;
        self.just_begun = None;
        self.tampered = true;
        Ok(())
    }

    /// Goes on until there is an event, and no further: a call that has begun may yet be tampered with.
    fn run(&mut self) {
        while self.script.events.is_empty() && (self.advance(Side::Client) || self.advance(Side::Server)) {}
        if self.script.events.is_empty() && self.inboxes[Side::Server as usize].closed {
            self.script.end_all();
        }
    }

    /// Takes the next event if it is more bytes of the same kind.
    fn more_bytes(&mut self, side: Side, owner: Option<CallId>) -> Option<Bytes> {
        self.run();
        match self.script.events.pop_front()? {
            Event::Bytes { from, call, bytes } if (from, call) == (side, owner) => Some(bytes),
            other => {
                self.script.events.push_front(other);
                None
            }
        }
    }

    /// Does one thing for one direction. False if there is nothing to do.
    fn advance(&mut self, from: Side) -> bool {
        if self.tls == Tls::Begun {
            return false;
        }
        let advanced = match self.script.actions(from).pop_front() {
            Some(action) => self.perform(from, action),
            None => self.plan(from),
        };
        advanced || self.pause(from)
    }

    fn perform(&mut self, from: Side, mut action: Action) -> bool {
        let inbox = &mut self.inboxes[from as usize];
        let (len, owner) = match action {
            Action::Pass { ref mut len, call } => (len, Some(call)),
            Action::Discard { ref mut len } => (len, None),
            Action::Inject { bytes, call } => {
                self.script.emit_bytes(from, call, bytes);
                return true;
            }
            Action::Reply { call, empty } => {
                self.script.emit_reply(call, empty);
                return true;
            }
            Action::Emit(event) => {
                self.script.events.push_back(*event);
                return true;
            }
            Action::End(call) => {
                self.script.emit_end(call);
                return true;
            }
        };
        let count = inbox.bytes.len().min(usize::try_from(*len).unwrap_or(usize::MAX));
        *len -= count as u64;
        let finished = *len == 0;
        let mut bytes = inbox.bytes.split_to(count).freeze();
        let released = inbox.released.min(count);
        inbox.released -= released;
        bytes.advance(released);
        if let Some(call) = owner {
            self.script.emit_bytes(from, call, bytes);
        }
        if !finished {
            self.script.actions(from).push_front(action);
        }
        finished || count > 0
    }

    fn plan(&mut self, from: Side) -> bool {
        let inbox = &self.inboxes[from as usize];
        if inbox.bytes.is_empty() {
            return false;
        }
        let (limit, is_unsent) = (self.framer.look_ahead(), inbox.released == 0);
        let full = inbox.bytes.len() >= limit;
        let bytes = &inbox.bytes[..inbox.bytes.len().min(limit)];
        let input = Input { bytes, hurried: full || inbox.pausing, limit };
        let step = if self.script.opaque_reason.is_none() && self.script.is_overloaded() {
            Err(TOO_MANY_WAITING)
        } else {
            self.framer.step(from, input, &mut self.script)
        };
        match step {
            Ok(()) => {}
            Err(Stop::More) if full => self.turn_opaque("the head of a message was longer than 64 KiB"),
            Err(Stop::More) => return false,
            Err(Stop::Tls(upgrade)) if self.tls == Tls::Expected && is_unsent => {
                self.tls = Tls::Begun;
                self.script.events.push_back(Event::Tls(upgrade));
            }
            Err(Stop::Tls(upgrade)) => self.turn_opaque(upgrade.reason()),
            Err(Stop::Opaque(reason)) => self.turn_opaque(reason),
            Err(Stop::Tunnel(reason, framer)) => {
                self.turn_opaque(reason);
                self.framer = framer;
            }
            Err(Stop::Switch(framer)) => self.framer = framer,
        }
        true
    }

    fn turn_opaque(&mut self, reason: &'static str) {
        self.script.end_all();
        self.script.events.push_back(Event::Opaque { reason });
        self.framer = Box::new(Opaque::default());
        self.script.opaque_reason = Some(reason);
    }

    /// Forwards the unfinished message of a silent side. The framer still gets to see all of it.
    fn pause(&mut self, from: Side) -> bool {
        let inbox = &mut self.inboxes[from as usize];
        if !std::mem::take(&mut inbox.pausing) {
            return false;
        }
        inbox.active = false;
        // After tampering, the message may be one that has to be dropped or rewritten.
        if !self.tampered || inbox.closed {
            let kept = inbox.bytes[inbox.released..].to_vec();
            inbox.released = inbox.bytes.len();
            self.script.emit_bytes(from, None, kept.into());
        }
        self.framer.pause(from, &mut self.script);
        true
    }
}
