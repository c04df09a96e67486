//! What the application did of its own accord.

use serde::{Deserialize, Serialize};

use crate::Timestamp;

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
