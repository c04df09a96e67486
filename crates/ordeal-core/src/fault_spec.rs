//! What the planner and the executor need to know of each kind of fault. A runtime adds what it does.

use crate::{Fault, FaultKind, Placement, Target};

/// One kind of fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FaultSpec {
    /// What the sweep aims it at.
    pub aim: Aim,
    /// When the sweep tries it.
    pub placements: &'static [Placement],
    /// How long it stays in force.
    pub stay: Stay,
    /// Who loses what it has in memory.
    pub victim: Victim,
    /// It can fire wherever it is aimed, so a run owes it.
    pub always_applies: bool,
}

/// What a kind of fault is aimed at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aim {
    /// Each running instance.
    Service,
    /// Each running instance once a write has been answered, and the callee of each call that writes.
    Storage,
    /// Each link that a step uses.
    Link,
    /// The reply to a call, even one that is known only by that reply.
    Reply,
    /// A call on its way, in either direction.
    Message,
    /// The request of a call.
    Request,
    /// A request in a protocol that is understood.
    ParsedRequest,
    /// A request that is made while the client waits.
    AwaitedRequest,
    /// Each request of an operation that another may get in the way of.
    Contested,
    /// The answer to Ordeal's own request.
    Client,
    /// Nothing, unless a runtime offers it.
    Offered,
}

/// How long a fault stays in force.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stay {
    /// It is over when it has fired.
    Instant,
    /// Until its step's first attempt ends, and a second if work goes on after that.
    Brief,
    /// Until its step's first attempt ends, and all of `hold` if work goes on after that.
    Hold,
    /// Until the caller gives up, or `max_hold`.
    UntilCallerGivesUp,
    /// Until the client has left, and the service has had time to notice.
    UntilClientLeaves,
    /// Until the second client is done, or waits for the first.
    WhileRivalRuns,
}

/// Whom a fault stops and starts again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Victim {
    /// No service.
    Nobody,
    /// The service that it is aimed at, or the callee of its call.
    Service,
    /// The caller of its call.
    Caller,
    /// The callee of its call.
    Callee,
    /// Possibly any, since it is the user's own.
    Unknown,
}

impl FaultKind {
    /// How it is planned and executed.
    pub fn spec(&self) -> FaultSpec {
        use Placement::{After, Before, InFlight};
        const BEFORE: &[Placement] = &[Before];
        const BOTH: &[Placement] = &[Before, InFlight];
        let (aim, placements, stay, victim, always_applies) = match self {
            Self::LoseReply => (Aim::Reply, BEFORE, Stay::Instant, Victim::Nobody, true),
            Self::LoseRequest => (Aim::Request, BEFORE, Stay::Instant, Victim::Nobody, true),
            Self::Kill | Self::Restart => (Aim::Service, BOTH, Stay::Brief, Victim::Service, true),
            Self::CrashCaller => (Aim::Reply, BEFORE, Stay::Brief, Victim::Caller, true),
            Self::CrashCallee => (Aim::Reply, BEFORE, Stay::Brief, Victim::Callee, true),
            Self::Partition => (Aim::Link, BEFORE, Stay::Hold, Victim::Nobody, true),
            Self::Delay => (Aim::Message, BEFORE, Stay::UntilCallerGivesUp, Victim::Nobody, true),
            // A link may have no connection open to cut.
            Self::Reset => (Aim::Link, BOTH, Stay::Instant, Victim::Nobody, false),
            Self::Replace => (Aim::Service, BEFORE, Stay::Brief, Victim::Service, true),
            Self::Pause => (Aim::Service, BOTH, Stay::Hold, Victim::Nobody, true),
            Self::Latency => (Aim::Link, BEFORE, Stay::Brief, Victim::Nobody, true),
            Self::PowerCut => (Aim::Storage, &[After][..], Stay::Brief, Victim::Service, true),
            Self::GiveUp => (Aim::AwaitedRequest, BEFORE, Stay::UntilClientLeaves, Victim::Nobody, true),
            Self::Race => (Aim::Contested, BEFORE, Stay::WhileRivalRuns, Victim::Nobody, true),
            // Not every call can be failed or repeated in a way that a real peer would.
            Self::Error | Self::Duplicate => {
                (Aim::ParsedRequest, BEFORE, Stay::Instant, Victim::Nobody, false)
            }
            Self::DelayResponse | Self::CorruptResponse => {
                (Aim::Client, BEFORE, Stay::Instant, Victim::Nobody, true)
            }
            Self::None | Self::Swallow => (Aim::Offered, BEFORE, Stay::Instant, Victim::Nobody, false),
            Self::Custom(_) => (Aim::Offered, BEFORE, Stay::Hold, Victim::Unknown, true),
        };
        FaultSpec { aim, placements, stay, victim, always_applies }
    }
}

impl Fault {
    /// The services that it is known to stop and start again.
    pub fn victims(&self) -> Vec<&str> {
        match (self.kind.spec().victim, &self.target) {
            (Victim::Caller, Target::Call(call)) => call.ends().map(|(caller, _)| caller).collect(),
            (Victim::Callee | Victim::Service, Target::Call(call)) => {
                call.ends().map(|(_, callee)| callee).collect()
            }
            (Victim::Service, target) => target.services(),
            _ => Vec::new(),
        }
    }

    /// Its name in a report and for `exclude`: `kill worker`.
    pub fn point(&self) -> String {
        format!("{} {}", self.kind, self.target).trim_end().to_owned()
    }
}
