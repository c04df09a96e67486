//! What the relay saw.

use ordeal_call::{Call, Timestamp};
use serde::{Deserialize, Serialize};

use crate::inquiry::Link;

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
    /// When.
    pub at: Timestamp,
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
