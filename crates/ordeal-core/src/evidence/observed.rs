//! What the application did of its own accord.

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
    /// `http`, `http2`, `grpc`, `postgres`, `mysql`, `redis`, `amqp`, or `opaque`.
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

/// One line of output or one OpenTelemetry log record: a row of `logs`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LogLine {
    /// The service that wrote it.
    pub service: String,
    /// `stdout`, `stderr` or `otlp`.
    pub stream: String,
    /// When it was written.
    pub at: Timestamp,
    /// The line without its ending. An OpenTelemetry record is one line of JSON, with `level`,
    /// `message`, `trace_id`, `span_id` and its attributes.
    pub line: String,
}

impl LogLine {
    /// A line that a service wrote to a stream.
    pub fn new(
        service: impl Into<String>,
        stream: impl Into<String>,
        at: Timestamp,
        line: impl Into<String>,
    ) -> Self {
        Self { service: service.into(), stream: stream.into(), at, line: line.into() }
    }
}

/// One OpenTelemetry span: a row of `spans`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// The resource's `service.name`.
    pub service: String,
    /// The span's name.
    pub name: String,
    /// `server`, `client`, `producer`, `consumer` or `internal`.
    pub kind: String,
    /// In lower-case hex.
    pub trace_id: String,
    /// In lower-case hex.
    pub span_id: String,
    /// In lower-case hex; `None` for a root.
    pub parent_id: Option<String>,
    /// `ok`, `error` or `unset`.
    pub status: String,
    /// When it began, by the service's own clock.
    pub started: Timestamp,
    /// When it ended, by the service's own clock.
    pub ended: Timestamp,
    /// Its attributes.
    pub attributes: serde_json::Map<String, serde_json::Value>,
}

/// What a command did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CommandOutput {
    /// Its exit code; `None` if the service died under it or its output passed the size limit.
    pub exit_code: Option<i64>,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: Vec<u8>,
}

impl CommandOutput {
    /// What a command printed, and how it ended.
    pub fn new(exit_code: Option<i64>, stdout: Vec<u8>, stderr: Vec<u8>) -> Self {
        Self { exit_code, stdout, stderr }
    }
}
