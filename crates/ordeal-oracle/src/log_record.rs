//! The parts of a log line, whichever logging library wrote it.

use serde_json::{Map, Value as Json};

const LEVEL: [&str; 7] = ["level", "severity", "severity_text", "levelname", "lvl", "log.level", "LogLevel"];
const MESSAGE: [&str; 5] = ["message", "msg", "body", "event", "Message"];
const TRACE_ID: [&str; 6] = ["trace_id", "traceId", "traceID", "TraceId", "trace.id", "otelTraceID"];
const SPAN_ID: [&str; 6] = ["span_id", "spanId", "spanID", "SpanId", "span.id", "otelSpanID"];

/// A line taken apart. One that is no JSON object is all message.
pub(crate) struct LogRecord {
    /// In lower case, with `warn` for `warning` and `info` for `information`.
    pub(crate) level: Option<String>,
    pub(crate) message: String,
    pub(crate) trace_id: Option<String>,
    pub(crate) span_id: Option<String>,
    pub(crate) fields: Option<Map<String, Json>>,
}

impl LogRecord {
    pub(crate) fn parse(line: &str) -> Self {
        let fields: Option<Map<String, Json>> = serde_json::from_str(line).ok();
        let find = |names: &[&str]| {
            let top = fields.as_ref()?;
            // Rust's `tracing` puts the message one level down.
            let nested = top.get("fields").and_then(Json::as_object);
            [top].into_iter().chain(nested).find_map(|object| names.iter().find_map(|name| object.get(*name)))
        };
        let id = |names: &[&str]| {
            find(names)?
                .as_str()
                .filter(|id| id.bytes().any(|digit| digit != b'0'))
                .map(str::to_ascii_lowercase)
        };
        Self {
            level: find(&LEVEL).and_then(level),
            message: find(&MESSAGE).and_then(Json::as_str).unwrap_or(line).to_owned(),
            trace_id: id(&TRACE_ID),
            span_id: id(&SPAN_ID),
            fields,
        }
    }
}

fn level(written: &Json) -> Option<String> {
    // pino and bunyan count levels in tens.
    let numbered = |level: u64| {
        let names = ["trace", "debug", "info", "warn", "error", "fatal"];
        names.get(usize::try_from(level / 10).ok()?.checked_sub(1)?).copied()
    };
    let name = written.as_str().or_else(|| numbered(written.as_u64()?))?.to_ascii_lowercase();
    Some(match name.as_str() {
        "warning" => "warn".to_owned(),
        "information" => "info".to_owned(),
        _ => name,
    })
}
