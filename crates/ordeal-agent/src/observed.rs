//! What the relay saw.

use serde::{Deserialize, Serialize};

use crate::inquiry::Link;

/// What a call can change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effect {
    /// It can make a lasting change, or nothing is known about it.
    Write,
    /// It only reads.
    Read,
    /// A statement whose change lasts only if a later commit does.
    InTransaction,
    /// Connection set-up, authentication, keep-alives and the like.
    Handshake,
}

/// What happened since the last look.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Observed {
    /// Calls that ended, in that order.
    pub calls: Vec<Call>,
    /// How many messages a fault is still holding back.
    pub held: usize,
    /// How many requests await a reply, leaving out those that block until there is work.
    pub in_flight: usize,
    /// Calls that have begun and not ended, streams included.
    pub open: Vec<OpenCall>,
    /// How many calls are missing from `calls` because nobody collected them in time.
    pub dropped: u64,
    /// Calls that the seal refused.
    pub blocked: Vec<Blocked>,
    /// What has passed between a recorded instance and the others.
    pub segments: Vec<Segment>,
    /// Some of that was not collected in time.
    pub lacks_segments: bool,
}

/// Some bytes of a connection, without TLS.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    /// Its number among the caller's.
    pub connection: u64,
    /// Its ends.
    pub link: Link,
    /// The caller sent them.
    pub is_request: bool,
    /// The bytes.
    pub bytes: Vec<u8>,
    /// When, in microseconds since the Unix epoch.
    pub at: i64,
}

/// A call that has begun and not ended, or the request that opened a WebSocket.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenCall {
    /// What was known of it when it began.
    pub call: Call,
    /// It counts towards [`Observed::in_flight`].
    pub in_flight: bool,
    /// How many messages have passed on it in either direction, if it is a stream.
    pub messages: u64,
}

/// Calls from one service to one destination outside the copy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blocked {
    /// The service that made them.
    pub service: String,
    /// The name that it looked up, or else the address. For a Unix socket, its path.
    pub host: String,
    /// `None` for a look-up, and for a protocol without ports.
    pub port: Option<u16>,
    /// How many there were.
    pub count: u32,
}

impl Observed {
    pub(crate) fn merge(&mut self, other: Self) {
        self.calls.extend(other.calls);
        self.held += other.held;
        self.in_flight += other.in_flight;
        self.open.extend(other.open);
        self.dropped += other.dropped;
        self.blocked.extend(other.blocked);
        self.segments.extend(other.segments);
        self.lacks_segments |= other.lacks_segments;
    }
}

/// One request and its reply.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Call {
    /// The service that opened the connection.
    pub caller: String,
    /// The service that accepted it.
    pub callee: String,
    /// The protocol's name, or `opaque`.
    pub protocol: String,
    /// The shape without ids or values.
    pub name: String,
    /// What tells calls of one name apart.
    pub variant: Option<String>,
    /// Why its connection is not understood, if it is not.
    pub opaque_reason: Option<String>,
    /// [`CallAction::Duplicate`](crate::CallAction::Duplicate) fits it.
    pub can_duplicate: bool,
    /// A short excerpt with the values left in.
    pub detail: String,
    /// What it can change.
    pub effect: Effect,
    /// The caller sent something. False for a message that a broker pushed.
    pub has_request: bool,
    /// The protocol answers this call.
    pub has_reply: bool,
    /// The request waits for work to arrive.
    pub blocking: bool,
    /// The reply said that there was nothing.
    pub empty: bool,
    /// The reply in a word, or `None` if none came.
    pub status: Option<String>,
    /// The label of the fault that hit it.
    pub fault: Option<String>,
    /// The W3C trace id it carried, in lower-case hex.
    pub trace_id: Option<String>,
    /// When the request was seen, in microseconds since the Unix epoch.
    pub started: i64,
    /// When the reply was seen or the connection ended, likewise.
    pub ended: i64,
}
