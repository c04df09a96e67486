//! A fault at work on the call that it has hit.
//!
//! The connection reports the call's progress as it frames it, and then lets the strike
//! [`advance`](Strike::advance) before anything is written.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::end::End;
use crate::protocol::{Call, CallId, Protocol};
use crate::{CallAction, FaultId, Firing, Release};

/// How long a reply may take to finish before it is taken for a stream.
const STREAM_AFTER: Duration = Duration::from_secs(2);
/// The callee's time to act on a message when no reply will say that it has.
const TIME_TO_ACT: Duration = Duration::from_millis(50);
/// Lets the retry or clean-up of a caller that gave up go ahead of the delayed request.
const HEAD_START: Duration = Duration::from_millis(250);
const LATE_REPLY_WITHIN: Duration = Duration::from_secs(5);

pub(super) struct Strike {
    pub(super) fault: FaultId,
    pub(super) call: CallId,
    /// A duplicate that needs a connection of its own.
    pub(super) resend: Option<Bytes>,
    /// The call was picked by its data, which is what must not arrive.
    pub(super) is_for_data: bool,
    action: CallAction,
    shape: Shape,
    protocol: Protocol,
    /// The request is a whole one of HTTP/1, which means the same on any connection.
    is_portable: bool,
    phase: Phase,
    began: Instant,
    replied: bool,
    ended: bool,
    status: Option<String>,
    cancelled: bool,
    deadline: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    RequestAndReply,
    /// Such as an unconfirmed publish.
    RequestOnly,
    Pushed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Starting,
    Holding,
    /// The caller has given up on a delayed request.
    Abandoned,
    Delivering {
        gave_up: bool,
    },
}

/// What the runner has said.
#[derive(Clone, Copy)]
pub(super) struct Orders {
    pub(super) lifted: bool,
    pub(super) release: Option<Release>,
}

pub(super) enum Step {
    Wait,
    /// It has taken effect and holds a message.
    Hold(Firing),
    /// The caller no longer waits for the message that it holds.
    Abandoned,
    /// It is over. Without an outcome, the one it gave earlier stands.
    Done(Option<Firing>),
    /// It is over, and so is the connection.
    Cut(Option<Firing>),
    Resend(Bytes),
    /// The connection is over, and the request needs a new one.
    Redirect(Bytes),
}

impl Strike {
    /// Starts at the call's beginning, or for a call that is picked by its data, at its reply.
    pub(super) fn new(fault: FaultId, action: CallAction, call: &Call, server: &mut End) -> Self {
        let shape = match (call.has_request, call.has_reply) {
            (false, _) => Shape::Pushed,
            (true, false) => Shape::RequestOnly,
            (true, true) => Shape::RequestAndReply,
        };
        let action = match action {
            CallAction::LoseRequest if shape == Shape::Pushed => CallAction::LoseReply,
            action => action,
        };
        if shape != Shape::Pushed && matches!(action, CallAction::LoseRequest | CallAction::Delay) {
            server.outbox.block(fault);
        }
        Self {
            fault,
            call: call.id,
            resend: None,
            action,
            shape,
            is_for_data: false,
            protocol: call.protocol,
            is_portable: call.protocol == Protocol::Http && call.cannot_duplicate.is_none(),
            phase: Phase::Starting,
            began: Instant::now(),
            replied: false,
            ended: false,
            status: None,
            cancelled: false,
            deadline: None,
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub(super) fn on_reply(&mut self, client: &mut End) {
        if std::mem::replace(&mut self.replied, true) {
            return;
        }
        let delays_it = self.action == CallAction::Delay && self.shape == Shape::Pushed;
        if delays_it || self.takes_reply() {
            client.outbox.block(self.fault);
        }
    }

    pub(super) fn on_end(&mut self, call: &Call, [client, server]: &mut [End; 2]) {
        self.ended = true;
        self.status.clone_from(&call.status);
        if self.shape == Shape::RequestOnly && self.takes_reply() {
            client.outbox.block(self.fault);
            if self.action == CallAction::LoseReply {
                server.outbox.block(self.fault);
            }
        }
        // The caller can give up on a stream and keep the connection.
        self.cancelled |= self.is_http2() && !self.replied && !server.has_left();
    }

    pub(super) fn on_cancel(&mut self) {
        self.cancelled = true;
    }

    pub(super) fn advance(&mut self, ends: &mut [End; 2], orders: Orders, now: Instant) -> Step {
        let step = match self.action {
            CallAction::LoseRequest => Step::Cut(fired("the request was dropped and the connection reset")),
            CallAction::LoseReply | CallAction::HoldReply if self.phase == Phase::Starting => {
                self.catch_reply(ends, orders, now)
            }
            CallAction::LoseReply | CallAction::HoldReply => match orders.release {
                Some(Release::Discard) if self.shape != Shape::RequestOnly => Step::Cut(None),
                None if !orders.lifted => Step::Wait,
                _ => Step::Done(None),
            },
            CallAction::Delay => self.delay(ends, orders, now),
            CallAction::Error | CallAction::Swallow | CallAction::Duplicate | CallAction::Replay => {
                self.see_through(ends, orders, now)
            }
        };
        if matches!(step, Step::Done(_)) {
            ends.iter_mut().for_each(|end| end.outbox.unblock(self.fault));
        }
        step
    }

    /// What to say if the connection ends first.
    pub(super) fn interrupted(&self) -> Option<Firing> {
        match (self.action, self.phase) {
            (CallAction::HoldReply, Phase::Holding) => None,
            (CallAction::LoseReply | CallAction::HoldReply, _) if !self.replied => {
                missed("the call ended without a reply")
            }
            _ => partly("the connection ended before the fault was complete"),
        }
    }

    fn is_http2(&self) -> bool {
        matches!(self.protocol, Protocol::Http2 | Protocol::Grpc)
    }

    fn takes_reply(&self) -> bool {
        matches!(self.action, CallAction::LoseReply | CallAction::HoldReply)
    }

    /// Waits until the callee has surely acted.
    fn catch_reply(&mut self, [client, server]: &mut [End; 2], orders: Orders, now: Instant) -> Step {
        let losing = self.action == CallAction::LoseReply;
        let verb = if losing { "dropped" } else { "held" };
        let outcome = if self.shape == Shape::RequestOnly {
            if !self.ended || server.outbox.holds(self.call) {
                return if orders.lifted {
                    Step::Done(missed("the message was not through by the heal"))
                } else {
                    Step::Wait
                };
            }
            if !self.has_waited(TIME_TO_ACT, now) {
                return Step::Wait;
            }
            let sequel = if losing { ", then the connection was reset" } else { "" };
            fired(format!("the message, which has no reply, was delivered{sequel}"))
        } else if !self.replied {
            return match (self.ended, orders.lifted) {
                (true, _) => Step::Done(self.interrupted()),
                (false, true) => Step::Done(missed("no reply had come by the heal")),
                (false, false) => Step::Wait,
            };
        } else if self.ended {
            match (self.shape, &self.status) {
                (Shape::Pushed, _) => fired(format!("the pushed message was {verb}")),
                (_, Some(status)) => fired(format!("the reply ({status}) was {verb}")),
                (_, None) => fired(format!("the reply was {verb}")),
            }
        } else {
            if losing {
                client.outbox.discard_behind(self.fault);
            }
            if !client.outbox.is_full() && !self.has_waited(STREAM_AFTER, now) {
                return Step::Wait;
            }
            if self.is_for_data {
                fired(format!("the data of a reply that was still open was {verb}"))
            } else {
                partly(format!("the reply was {verb} before the callee had finished it"))
            }
        };
        (self.phase, self.deadline) = (Phase::Holding, None);
        match outcome {
            Some(outcome) if !losing => Step::Hold(outcome),
            outcome => Step::Cut(outcome),
        }
    }

    fn delay(&mut self, [client, server]: &mut [End; 2], orders: Orders, now: Instant) -> Step {
        let held_for = now.saturating_duration_since(self.began).as_millis();
        match self.phase {
            Phase::Starting
                if self.shape == Shape::Pushed && !self.replied && !self.ended && !orders.lifted =>
            {
                Step::Wait
            }
            Phase::Starting => {
                self.phase = Phase::Holding;
                Step::Hold(Firing::Partly("the message was held".into()))
            }
            Phase::Holding if self.shape == Shape::Pushed => match (client.has_left(), orders.lifted) {
                (true, _) => Step::Done(fired(format!(
                    "the receiver left after the pushed message was held for {held_for} ms"
                ))),
                (false, true) => Step::Done(fired(format!("the pushed message was held for {held_for} ms"))),
                (false, false) => Step::Wait,
            },
            Phase::Holding if client.has_left() || self.cancelled => {
                (self.phase, self.deadline) = (Phase::Abandoned, Some(now + HEAD_START));
                Step::Abandoned
            }
            // Servers close a connection that seems idle, often sooner than their callers time out.
            Phase::Holding if server.has_left() && self.shape == Shape::RequestAndReply && !orders.lifted => {
                client.outbox.block_all(self.fault);
                Step::Wait
            }
            Phase::Abandoned if self.deadline > Some(now) => Step::Wait,
            Phase::Abandoned if server.has_left() && self.is_portable => {
                Step::Redirect(server.outbox.bytes_of(self.call))
            }
            Phase::Holding | Phase::Abandoned if server.has_left() => Step::Cut(fired(format!(
                "the callee closed the connection after the request was held for {held_for} ms"
            ))),
            Phase::Holding if !orders.lifted => Step::Wait,
            Phase::Holding => self.start_delivery(server, false, now),
            Phase::Abandoned => self.start_delivery(server, true, now),
            Phase::Delivering { gave_up } => {
                let answered = self.replied && self.ended;
                if !answered && !server.has_left() && !self.has_waited(Duration::ZERO, now) {
                    return Step::Wait;
                }
                let sequel = self
                    .status
                    .as_ref()
                    .filter(|_| answered)
                    .map(|status| format!(" and answered with {status}"));
                let sequel = sequel.unwrap_or_default();
                Step::Done(if server.outbox.holds(self.call) {
                    partly("the callee did not take the late request")
                } else if self.shape == Shape::RequestOnly {
                    fired("the message, which has no reply, was delivered late")
                } else if gave_up {
                    fired(format!("the request was delivered after the caller gave up{sequel}"))
                } else {
                    partly(format!("the caller never gave up; the request was delivered at the heal{sequel}"))
                })
            }
        }
    }

    fn start_delivery(&mut self, server: &mut End, gave_up: bool, now: Instant) -> Step {
        self.phase = Phase::Delivering { gave_up };
        // What follows the request of a caller that gave up would call it off.
        if gave_up {
            server.outbox.let_through(self.fault, self.call);
        } else {
            server.outbox.unblock(self.fault);
        }
        let answer_shows = self.shape == Shape::RequestAndReply && !self.ended;
        self.deadline = Some(now + if answer_shows { LATE_REPLY_WITHIN } else { HEAD_START });
        Step::Wait
    }

    /// Waits for the end of a call that the framer is tampering with.
    fn see_through(&mut self, [_, server]: &mut [End; 2], orders: Orders, now: Instant) -> Step {
        if !self.ended {
            let overdue = orders.lifted && self.has_waited(LATE_REPLY_WITHIN, now);
            return if overdue {
                Step::Done(partly("the call had not ended by the heal"))
            } else {
                Step::Wait
            };
        }
        if let Some(request) = self.resend.take() {
            return Step::Resend(request);
        }
        let answer =
            self.status.as_ref().map(|status| format!(", and the caller got {status}")).unwrap_or_default();
        Step::Done(match self.action {
            _ if server.has_left() && !self.replied => self.interrupted(),
            CallAction::Duplicate | CallAction::Replay
                if self.is_http2() || self.protocol == Protocol::Http =>
            {
                missed("the request was cancelled, too long, or unfinished when its reply came")
            }
            CallAction::Duplicate | CallAction::Replay => {
                fired(format!("the request was delivered twice{answer}"))
            }
            _ => fired(format!("the callee never applied the request{answer}")),
        })
    }

    /// Starts a wait the first time, and says whether it is over.
    fn has_waited(&mut self, time: Duration, now: Instant) -> bool {
        *self.deadline.get_or_insert(now + time) <= now
    }
}

fn fired(proof: impl Into<String>) -> Option<Firing> {
    Some(Firing::Fired(proof.into()))
}

fn partly(how: impl Into<String>) -> Option<Firing> {
    Some(Firing::Partly(how.into()))
}

fn missed(reason: &str) -> Option<Firing> {
    Some(Firing::Missed(reason.into()))
}
