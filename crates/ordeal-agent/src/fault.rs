//! The faults that the agent injects, and what it says about them.

use std::fmt;
use std::time::Duration;

use ordeal_call::Direction;
use serde::{Deserialize, Serialize};

use crate::Error;

/// A fault on the connections that one service opens to another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    /// The service that opens the connections. All its instances are armed.
    pub caller: String,
    /// The service that accepts them.
    pub callee: String,
    /// What is done.
    pub action: Action,
    /// What recorded calls that it hits carry in [`Call::fault`](crate::Call::fault).
    pub label: String,
    /// The fault lifts by itself after this long.
    pub expires: Duration,
}

/// What a [`Fault`] does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Action {
    /// Drops packets in silence, on open and new connections.
    Partition(Direction),
    /// Slows every message, in both directions, by this much.
    Latency(Duration),
    /// Cuts the connections that are open now.
    Reset,
    /// Hits one call.
    Call(Aim, CallAction),
}

/// Picks one call out of those made after a fault is armed, counted over all the caller's instances.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Aim {
    /// The call's name, as in [`Call::name`](crate::Call::name).
    pub call: String,
    /// Count only calls with this [`Call::variant`](crate::Call::variant).
    pub variant: Option<String>,
    /// Which of the calls with that name, from 1.
    pub nth: u32,
    /// Count only calls whose reply carries data, including one sent before the fault was armed.
    /// A stream counts once, at its next message.
    /// That is known only once the reply is there, so it suits only `LoseReply` and `HoldReply`.
    pub with_data: bool,
}

impl Aim {
    /// The first call with this name.
    pub fn new(call: impl Into<String>) -> Self {
        Self { call: call.into(), variant: None, nth: 1, with_data: false }
    }

    pub(crate) fn matches(&self, name: &str, variant: Option<&str>) -> bool {
        self.call == name && self.variant.as_deref().is_none_or(|wanted| variant == Some(wanted))
    }
}

impl fmt::Display for Aim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.call)?;
        self.variant.iter().try_for_each(|variant| write!(f, " ({variant})"))
    }
}

/// What is done to one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum CallAction {
    /// The callee never sees the request; both ends see a reset.
    LoseRequest,
    /// The callee replies; the caller sees a reset instead.
    LoseReply,
    /// The reply waits for a [`Release`]. Healing or expiry delivers it.
    HoldReply,
    /// The request is delivered once the caller has given up, or else at the heal.
    Delay,
    /// The caller gets a protocol-level failure; the callee sees nothing.
    Error,
    /// The request is delivered twice, as a network or a driver could do it; the caller sees one reply.
    Duplicate,
    /// Like `Duplicate`, and also repeats the writes of a transaction without the checks between them.
    Replay,
    /// The caller is told of success; the callee never applies the request.
    Swallow,
}

/// What becomes of a held reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Release {
    /// The caller gets it.
    Deliver,
    /// The caller never gets it.
    Discard,
}

/// What a sidecar does to the other processes of its pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Signal {
    /// SIGKILL.
    Kill,
    /// SIGTERM to the main process of each container, and SIGKILL after this long.
    Terminate(Duration),
    /// SIGSTOP.
    Freeze,
    /// SIGCONT.
    Thaw,
}

/// Names an armed fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FaultId(pub(crate) u64);

/// Where a fault first took effect: which replica to kill while a reply is held.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Hit {
    /// The instance that opened the connection.
    pub caller: String,
    /// The instance that accepted it. For a partition, the service.
    pub callee: String,
}

impl Fault {
    pub(crate) fn check(&self) -> Result<(), Error> {
        const LONGEST: Duration = Duration::from_secs(7 * 24 * 3600);
        let problem = match self.action {
            Action::Call(Aim { nth: 0, .. }, _) => "calls are numbered from 1",
            Action::Latency(by) if by.is_zero() || by > LONGEST => {
                "latency must be above zero and at most a week"
            }
            _ if self.expires > LONGEST => "a fault must expire within a week",
            _ => return Ok(()),
        };
        Err(Error::Invalid(problem.into()))
    }
}

impl FaultId {
    pub(crate) fn unknown(self) -> Error {
        Error::Invalid(format!("fault {} is not armed; a reset may have forgotten it", self.0))
    }
}
