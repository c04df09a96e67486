//! One request and its reply.

use serde::{Deserialize, Serialize};

use crate::Timestamp;

/// What a call can change, which decides how early faults are tried on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Effect {
    /// It can make a lasting change, or nothing is known about it.
    Write,
    /// It only reads. Includes the commit of a transaction that changed nothing.
    Read,
    /// A statement whose change lasts only if a later commit does.
    InTransaction,
    /// Connection set-up, authentication, keep-alives and the like.
    Handshake,
}

impl Effect {
    /// Its name in the table `calls`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Write => "write",
            Self::Read => "read",
            Self::InTransaction => "in_transaction",
            Self::Handshake => "handshake",
        }
    }
}

/// One request and its reply between two services: a row of `calls`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Call {
    /// The service that opened the connection.
    pub caller: String,
    /// The service that accepted it.
    pub callee: String,
    /// Its protocol, such as `http`, `grpc` or `postgres`, or `opaque`.
    pub protocol: String,
    /// The shape without ids or values: `POST /orders/{id}`, `COMMIT[INSERT orders]`.
    pub name: String,
    /// What tells calls of one name apart: an RPC method, a GraphQL operation, a hash of a statement.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variant: Option<String>,
    /// Why its connection could not be understood, if it could not: "MySQL turned on TLS".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opaque_reason: Option<String>,
    /// A network or a driver could deliver it twice, so `duplicate` fits it. False for a transaction's commit.
    #[serde(default = "yes", skip_serializing_if = "Clone::clone")]
    pub can_duplicate: bool,
    /// A short excerpt with the values left in, so that a business key can be found in it.
    pub detail: String,
    /// What it can change.
    pub effect: Effect,
    /// The caller sent something. False for a message that a broker pushed.
    pub has_request: bool,
    /// The protocol answers this call. False for an unconfirmed publish or an acknowledgement.
    pub has_reply: bool,
    /// The request waits for work to arrive, so it was sent before the work existed.
    pub blocking: bool,
    /// The reply said that there was nothing: no rows, nil, an empty list.
    pub empty: bool,
    /// The reply in a word (`201`, `INSERT 0 1`), or `None` if none came.
    pub status: Option<String>,
    /// The fault that hit it, by name.
    pub fault: Option<String>,
    /// The W3C trace id it carried, in lower-case hex.
    pub trace_id: Option<String>,
    /// When the request was seen, by the engine host's clock.
    pub started: Timestamp,
    /// When the reply was seen or the connection ended.
    pub ended: Timestamp,
}

impl Call {
    /// A request that was answered at once. Set the other fields afterwards.
    pub fn new(
        caller: impl Into<String>,
        callee: impl Into<String>,
        protocol: impl Into<String>,
        name: impl Into<String>,
        effect: Effect,
        at: Timestamp,
    ) -> Self {
        Self {
            caller: caller.into(),
            callee: callee.into(),
            protocol: protocol.into(),
            name: name.into(),
            variant: None,
            opaque_reason: None,
            can_duplicate: true,
            detail: String::new(),
            effect,
            has_request: true,
            has_reply: true,
            blocking: false,
            empty: false,
            status: None,
            fault: None,
            trace_id: None,
            started: at,
            ended: at,
        }
    }
}

fn yes() -> bool {
    true
}
