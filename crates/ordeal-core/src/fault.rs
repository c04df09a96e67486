//! What can be done to an application, and whether it really happened.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Direction;
use crate::fault_name::StoredFault;

/// A kind of damage. `docs/faults.md` gives the exact meaning of each.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
#[non_exhaustive]
pub enum FaultKind {
    /// No fault: the control that every other result is compared with.
    None,
    /// The callee acts; the caller sees a reset.
    LoseReply,
    /// The callee never sees the request; the caller sees a reset.
    LoseRequest,
    /// SIGKILL, then start. The service's files stay.
    Kill,
    /// The caller is killed while the reply is held.
    CrashCaller,
    /// The callee is killed just after replying; the reply is delivered.
    CrashCallee,
    /// Packets are dropped, one way or both.
    Partition,
    /// The request is delivered after the caller gave up.
    Delay,
    /// Open connections are cut.
    Reset,
    /// A graceful stop, then start.
    Restart,
    /// A new container at a new address.
    Replace,
    /// Frozen, then thawed.
    Pause,
    /// Every message is slowed.
    Latency,
    /// The client closes its connection while a call is held.
    GiveUp,
    /// A call is held while a second client runs.
    Race,
    /// The caller gets a protocol-level failure and the callee sees nothing. Opt-in.
    Error,
    /// The request is delivered twice. Opt-in.
    Duplicate,
    /// SIGKILL, and the service's files lose what it has not synced. At a call it strikes the callee, just after
    /// its reply. Opt-in.
    PowerCut,
    /// The answer reaches the client too late to be used, and it asks again. Opt-in.
    DelayResponse,
    /// The answer reaches the client garbled, and it asks again. Opt-in.
    CorruptResponse,
    /// The caller is told that a write succeeded, and the callee never applies it.
    /// No application can survive this, so only strength measurement uses it.
    Swallow,
    /// A kind that a custom adapter provides.
    Custom(String),
}

impl FaultKind {
    /// Every kind that `explore` can inject, in the order that finds defects soonest.
    pub const BUILT_IN: &[Self] = &[
        Self::LoseReply,
        Self::LoseRequest,
        Self::Kill,
        Self::CrashCaller,
        Self::CrashCallee,
        Self::Partition,
        Self::Delay,
        Self::Reset,
        Self::Restart,
        Self::Replace,
        Self::Pause,
        Self::Latency,
        Self::GiveUp,
        Self::Error,
        Self::Duplicate,
        Self::PowerCut,
        Self::DelayResponse,
        Self::CorruptResponse,
        Self::Race,
    ];

    /// The name users type.
    pub fn name(&self) -> &str {
        match self {
            Self::None => "none",
            Self::LoseReply => "lose_reply",
            Self::LoseRequest => "lose_request",
            Self::Kill => "kill",
            Self::CrashCaller => "crash_caller",
            Self::CrashCallee => "crash_callee",
            Self::Partition => "partition",
            Self::Delay => "delay",
            Self::Reset => "reset",
            Self::Restart => "restart",
            Self::Replace => "replace",
            Self::Pause => "pause",
            Self::Latency => "latency",
            Self::GiveUp => "give_up",
            Self::Race => "race",
            Self::Error => "error",
            Self::Duplicate => "duplicate",
            Self::PowerCut => "power_cut",
            Self::DelayResponse => "delay_response",
            Self::CorruptResponse => "corrupt_response",
            Self::Swallow => "swallow",
            Self::Custom(name) => name,
        }
    }

    /// Whether the kind is injected only when `[faults] kinds` names it.
    pub fn is_opt_in(&self) -> bool {
        matches!(
            self,
            Self::Error | Self::Duplicate | Self::PowerCut | Self::DelayResponse | Self::CorruptResponse
        )
    }
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A kind of damage and what it is aimed at.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "StoredFault", into = "StoredFault")]
#[non_exhaustive]
pub struct Fault {
    /// What is done.
    pub kind: FaultKind,
    /// What it is done to.
    pub target: Target,
}

impl Fault {
    /// The absence of a fault.
    pub const NONE: Self = Self::new(FaultKind::None, Target::Nothing);

    /// A fault on any target.
    pub const fn new(kind: FaultKind, target: Target) -> Self {
        Self { kind, target }
    }

    /// A fault on one instance of a service.
    pub fn on_service(kind: FaultKind, service: impl Into<String>) -> Self {
        Self { kind, target: Target::Service { service: service.into() } }
    }

    /// A fault on all traffic, both ways, of the connections that `caller` opens to `callee`.
    pub fn on_link(kind: FaultKind, caller: impl Into<String>, callee: impl Into<String>) -> Self {
        Self::new(kind, Target::Link(Link::new(caller, callee, Direction::Both)))
    }

    /// A fault on the first call with this name, such as `POST /charges`.
    pub fn on_call(
        kind: FaultKind,
        caller: impl Into<String>,
        callee: impl Into<String>,
        call: impl Into<String>,
    ) -> Self {
        Self::new(kind, Target::Call(CallTarget::new(caller, callee, call)))
    }
}

/// The service that an instance belongs to: `worker` for `worker#2`.
pub fn service_of(instance: &str) -> &str {
    instance.split_once('#').map_or(instance, |(service, _)| service)
}

/// What a fault is aimed at.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(tag = "target", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Target {
    /// Nothing in particular.
    Nothing,
    /// One running instance.
    Service {
        /// `worker`, or `worker#2` when the service has replicas.
        service: String,
    },
    /// The traffic between two services, on all their instances.
    Link(Link),
    /// One call between two services.
    Call(CallTarget),
    /// The reply to the operation itself, on its way back to Ordeal.
    Client,
}

impl Target {
    /// The services that it touches.
    pub fn services(&self) -> Vec<&str> {
        match self {
            Self::Nothing | Self::Client => Vec::new(),
            Self::Service { service } => vec![service_of(service)],
            Self::Link(Link { caller, callee, .. }) => vec![caller, callee],
            Self::Call(call) => call.ends().flat_map(|(caller, callee)| [caller, callee]).collect(),
        }
    }

    /// The text that finding ids and shards hash. Unlike the wording of a report, it never changes.
    pub(crate) fn spelling(&self) -> String {
        match self {
            Self::Nothing => String::new(),
            Self::Service { service } => service.clone(),
            Self::Link(Link { caller, callee, direction }) => match direction {
                Direction::Both => format!("{caller} -> {callee}"),
                Direction::Requests => format!("{caller} -> {callee} (requests only)"),
                Direction::Replies => format!("{caller} -> {callee} (replies only)"),
            },
            Self::Call(CallTarget { caller, callee, call, nth, with_data, .. }) => {
                let nth = if *nth > 1 { format!(" #{nth}") } else { String::new() };
                format!("{caller} -> {callee} {call}{}{nth}", if *with_data { " => data" } else { "" })
            }
            Self::Client => "the client".to_owned(),
        }
    }
}

/// The connections that one service opens to another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Link {
    /// The service that opens the connections.
    pub caller: String,
    /// The service that accepts them.
    pub callee: String,
    /// Which packets a partition drops.
    pub direction: Direction,
}

impl Link {
    /// The traffic of the connections that `caller` opens to `callee`.
    pub fn new(caller: impl Into<String>, callee: impl Into<String>, direction: Direction) -> Self {
        Self { caller: caller.into(), callee: callee.into(), direction }
    }
}

/// Picks one call out of those made after a fault is armed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CallTarget {
    /// The service that opened the connection.
    pub caller: String,
    /// The service that accepted it.
    pub callee: String,
    /// The call's normalised shape, as in [`Call::name`](crate::Call::name).
    pub call: String,
    /// Count only calls with this [`Call::variant`](crate::Call::variant).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variant: Option<String>,
    /// Which of the calls with that name, from 1.
    pub nth: u32,
    /// Count only calls whose reply carries data, including one sent before the fault was armed.
    /// This is how the poll that carries the work is told from the empty ones around it.
    pub with_data: bool,
    /// Other callers and callees that may get the call instead, such as the shards of a store. The first
    /// to make it is struck.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub or_between: Vec<(String, String)>,
}

impl CallTarget {
    /// The first call with this name.
    pub fn new(caller: impl Into<String>, callee: impl Into<String>, call: impl Into<String>) -> Self {
        let (caller, callee, call) = (caller.into(), callee.into(), call.into());
        Self { caller, callee, call, variant: None, nth: 1, with_data: false, or_between: Vec::new() }
    }

    /// Each caller and callee between which it may be made.
    pub fn ends(&self) -> impl Iterator<Item = (&str, &str)> {
        let others = self.or_between.iter().map(|(caller, callee)| (caller.as_str(), callee.as_str()));
        [(self.caller.as_str(), self.callee.as_str())].into_iter().chain(others)
    }

    /// Another call of the same name, counted from 1.
    #[must_use]
    pub fn with_nth(self, nth: u32) -> Self {
        Self { nth, ..self }
    }
}

impl fmt::Display for CallTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} -> {} {}", self.caller, self.callee, self.call)?;
        if let Some(variant) = &self.variant {
            write!(f, " ({variant})")?;
        }
        if self.with_data {
            f.write_str(" => data")?;
        }
        if self.nth > 1 {
            write!(f, " #{}", self.nth)?;
        }
        Ok(())
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} -> {}", self.caller, self.callee)?;
        match self.direction {
            Direction::Both => Ok(()),
            Direction::Requests => f.write_str(" (requests only)"),
            Direction::Replies => f.write_str(" (replies only)"),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nothing => Ok(()),
            Self::Service { service } => f.write_str(service),
            Self::Link(link) => link.fmt(f),
            Self::Call(call) => call.fmt(f),
            Self::Client => f.write_str("the client"),
        }
    }
}

/// A clause in the past tense: "the reply to orders -> payments POST /charges was lost".
impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = &self.target;
        match (&self.kind, target) {
            (FaultKind::None, _) => f.write_str("no fault was injected"),
            (FaultKind::Kill, _) => write!(f, "{target} was killed and started again"),
            (FaultKind::Restart, _) => write!(f, "{target} was restarted"),
            (FaultKind::Pause, _) => write!(f, "{target} was paused"),
            (FaultKind::Replace, _) => write!(f, "{target} was replaced at a new address"),
            (FaultKind::Partition, _) => write!(f, "{target} was partitioned"),
            (FaultKind::Latency, _) => write!(f, "{target} was slowed"),
            (FaultKind::Reset, _) => write!(f, "the connections of {target} were cut"),
            (FaultKind::LoseRequest, _) => write!(f, "the request {target} was lost"),
            (FaultKind::LoseReply, _) => write!(f, "the reply to {target} was lost"),
            (FaultKind::CrashCaller, Target::Call(call)) => {
                write!(f, "{} was killed while the reply to {call} was held", call.caller)
            }
            (FaultKind::CrashCallee, Target::Call(call)) => {
                write!(f, "{} was killed just after replying to {call}", call.callee)
            }
            (FaultKind::PowerCut, Target::Call(call)) => {
                write!(f, "{} lost its power just after replying to {call}", call.callee)
            }
            (FaultKind::PowerCut, _) => write!(f, "{target} lost its power"),
            (FaultKind::Delay, _) => write!(f, "{target} was delivered late"),
            (FaultKind::GiveUp, _) => write!(f, "the client gave up while {target} was under way"),
            (FaultKind::Race, _) => write!(f, "a second client ran while {target} was held"),
            (FaultKind::Error, _) => write!(f, "{target} was answered with an error"),
            (FaultKind::Duplicate, _) => write!(f, "{target} was delivered twice"),
            (FaultKind::DelayResponse, _) => write!(f, "the answer reached {target} too late"),
            (FaultKind::CorruptResponse, _) => write!(f, "the answer reached {target} garbled"),
            (FaultKind::Swallow, _) => write!(f, "{target} was acknowledged but never delivered"),
            (kind, Target::Nothing) => write!(f, "{kind} was injected"),
            (kind, _) => write!(f, "{kind} was injected into {target}"),
        }
    }
}
