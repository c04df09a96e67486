//! Every sort of evidence as one sort of thing.

use ordeal_core::evidence::{Evidence, FaultRecord, HistoryRow, Outcome, Span, StoryKind};
use ordeal_core::template::text_of;
use ordeal_core::{Call, Effect, Firing, LogLine, Table, Target, Timestamp, Value};
use serde_json::Value as Json;

use super::rows::{self, Row};
use super::term::Term;
use crate::key::is_key_name;
use crate::log_record::LogRecord;
use crate::words::{literal, one_line};

const LONGEST_TEXT: usize = 200;
/// Who sends operations and injects faults.
const ORDEAL: &str = "ordeal";

pub(super) enum Event<'a> {
    Operation(&'a HistoryRow),
    Fault(&'a FaultRecord),
    Call(&'a Call),
    Span(&'a Span),
    Log(&'a LogLine, Box<LogRecord>),
    Row(Row<'a>),
}

pub(super) fn gather<'a>(evidence: &'a Evidence, tables: &'a [(Table, Option<Table>)]) -> Vec<Event<'a>> {
    let mut events: Vec<Event<'a>> = evidence.history.iter().map(Event::Operation).collect();
    events.extend(evidence.faults.iter().map(Event::Fault));
    let matters = |call: &&Call| call.effect != Effect::Handshake || call.fault.is_some();
    events.extend(evidence.calls.iter().filter(matters).map(Event::Call));
    events.extend(evidence.spans.iter().map(Event::Span));
    events.extend(evidence.logs.iter().map(|log| Event::Log(log, Box::new(LogRecord::parse(&log.line)))));
    for (now, before) in tables {
        events.extend(rows::compare(now, before.as_ref()).into_iter().map(Event::Row));
    }
    events
}

impl Event<'_> {
    pub(super) fn kind(&self) -> StoryKind {
        match self {
            Self::Operation(_) => StoryKind::Operation,
            Self::Fault(_) => StoryKind::Fault,
            Self::Call(_) => StoryKind::Call,
            Self::Span(_) => StoryKind::Span,
            Self::Log(..) => StoryKind::Log,
            Self::Row(_) => StoryKind::Row,
        }
    }

    pub(super) fn source(&self) -> &str {
        match self {
            Self::Operation(_) => ORDEAL,
            Self::Fault(record) => match &record.fault.target {
                Target::Service { service } => service,
                Target::Link(link) => &link.caller,
                Target::Call(call) => &call.caller,
                _ => ORDEAL,
            },
            Self::Call(call) => &call.caller,
            Self::Span(span) => &span.service,
            Self::Log(log, _) => &log.service,
            Self::Row(row) => &row.table.name,
        }
    }

    pub(super) fn peer(&self) -> Option<&str> {
        match self {
            Self::Operation(row) => Some(&row.service),
            Self::Call(call) => Some(&call.callee),
            _ => None,
        }
    }

    /// When it began and ended, by [`Self::own_clock`].
    pub(super) fn period(&self) -> Option<(Timestamp, Timestamp)> {
        match self {
            Self::Operation(row) => Some((row.started, row.ended)),
            Self::Fault(record) => Some((record.started, record.ended)),
            Self::Call(call) => Some((call.started, call.ended)),
            Self::Span(span) => Some((span.started, span.ended)),
            Self::Log(log, _) => Some((log.at, log.at)),
            Self::Row(_) => None,
        }
    }

    /// The service whose own clock timed it. The rest is timed by Ordeal or by the engine's host.
    pub(super) fn own_clock(&self) -> Option<&str> {
        match self {
            Self::Span(span) => Some(&span.service),
            Self::Log(log, _) if log.stream == "otlp" => Some(&log.service),
            _ => None,
        }
    }

    pub(super) fn trace_id(&self) -> Option<&str> {
        let id = match self {
            Self::Operation(row) => Some(row.trace_id.as_str()),
            Self::Call(call) => call.trace_id.as_deref(),
            Self::Span(span) => Some(span.trace_id.as_str()),
            Self::Log(_, record) => record.trace_id.as_deref(),
            Self::Fault(_) | Self::Row(_) => None,
        };
        id.filter(|id| !id.is_empty())
    }

    /// Its named values.
    pub(super) fn fields(&self) -> Vec<Term> {
        let from_json = |owner: &str, (name, value): (&String, &Json)| {
            (value.is_string() || value.is_number()).then(|| Term::new(owner, name, text_of(value)))
        };
        match self {
            Self::Operation(row) => {
                let seq = Term::new("", "seq", row.seq.to_string());
                row.values.iter().filter_map(|value| from_json(&row.operation, value)).chain([seq]).collect()
            }
            Self::Span(span) => span.attributes.iter().filter_map(|value| from_json("", value)).collect(),
            Self::Log(_, record) => {
                record.fields.iter().flatten().filter_map(|value| from_json("", value)).collect()
            }
            Self::Row(row) => (row.table.columns.iter().zip(row.cells))
                .filter(|(_, cell)| {
                    matches!(cell, Value::Text(_) | Value::Integer(_) | Value::Decimal(_) | Value::Bytes(_))
                })
                .map(|(name, cell)| Term::new(&row.table.name, name, cell.to_string()))
                .collect(),
            Self::Fault(_) | Self::Call(_) => Vec::new(),
        }
    }

    /// Whether it holds a key, as a field or inside a text.
    pub(super) fn holds(&self, key: &Term) -> bool {
        // Working out the fields is the costly part, and most events lack the value altogether.
        let number: Option<i64> = key.value.parse().ok();
        let in_json = |value: &Json| match value {
            Json::String(text) => (*text == key.value, key.is_in(text)),
            other => (number.is_some() && other.as_i64() == number, false),
        };
        let in_cell = |cell: &Value| match cell {
            Value::Text(text) | Value::Json(text) | Value::Decimal(text) => {
                (*text == key.value, key.is_in(text))
            }
            Value::Integer(whole) => (Some(*whole) == number, false),
            Value::Bytes(_) => (cell.to_string() == key.value, false),
            _ => (false, false),
        };
        let either = |a: (bool, bool), b: (bool, bool)| (a.0 || b.0, a.1 || b.1);
        let (has_value, in_text) = match self {
            Self::Operation(row) => {
                let own = (
                    i64::try_from(row.seq).ok() == number,
                    key.is_in(&row.request) || row.trace_id == key.value,
                );
                row.values.values().map(in_json).fold(own, either)
            }
            Self::Call(call) => (false, key.is_in(&call.detail)),
            Self::Span(span) => {
                let own =
                    (false, key.is_in(&span.name) || span.span_id == key.value || span.trace_id == key.value);
                span.attributes.values().map(in_json).fold(own, either)
            }
            Self::Log(log, _) => (log.line.contains(&key.value), key.is_in(&log.line)),
            Self::Row(row) => row.cells.iter().map(in_cell).fold((false, false), either),
            Self::Fault(_) => (false, false),
        };
        in_text || (has_value && self.fields().iter().any(|field| key.is(field)))
    }

    /// Whether it tells of something going wrong.
    pub(super) fn is_trouble(&self) -> bool {
        match self {
            Self::Operation(row) => row.outcome != Outcome::Ok,
            Self::Fault(_) => true,
            Self::Call(call) => {
                call.fault.is_some() || (call.has_reply && !call.blocking && call.status.is_none())
            }
            Self::Span(span) => span.status == "error",
            Self::Log(_, record) => {
                let start =
                    one_line(record.level.as_ref().unwrap_or(&record.message), LONGEST_TEXT).to_lowercase();
                ["warn", "error", "fatal", "crit", "panic", "fail", "exception"]
                    .iter()
                    .any(|word| start.contains(word))
            }
            Self::Row(_) => false,
        }
    }

    /// One line. Of an operation's values it shows only keys, since others may be secret.
    pub(super) fn text(&self) -> String {
        let text = match self {
            Self::Operation(row) => operation_text(row),
            Self::Fault(record) => match &record.firing {
                Firing::Missed(why) => format!("{} did not fire: {why}", record.fault.kind),
                fired if fired.detail().is_empty() => record.fault.to_string(),
                fired => format!("{} ({})", record.fault, fired.detail()),
            },
            Self::Call(call) => {
                let request = if call.detail.is_empty() { &call.name } else { &call.detail };
                let reply = call.status.as_deref().or(call.has_reply.then_some("no reply"));
                let reply = reply.map(|reply| format!(" -> {reply}")).unwrap_or_default();
                let fault = call.fault.as_ref().map(|fault| format!(" [{fault}]")).unwrap_or_default();
                format!("{}{reply}{fault}", one_line(request, LONGEST_TEXT * 3 / 4))
            }
            Self::Span(span) => {
                let ending = if span.status == "error" { ", error" } else { "" };
                format!(
                    "{} ({}, {} ms{ending})",
                    span.name,
                    span.kind,
                    span.ended.since(span.started).as_millis()
                )
            }
            Self::Log(_, record) => match &record.level {
                Some(level) => format!("{level}: {}", record.message),
                None => record.message.clone(),
            },
            Self::Row(row) => row.text(),
        };
        one_line(&text, LONGEST_TEXT)
    }
}

fn operation_text(row: &HistoryRow) -> String {
    // An `api_key` has a key's name too.
    let shown =
        row.values.iter().filter(|(name, _)| is_key_name(name) && !name.to_lowercase().ends_with("key"));
    let keys: Vec<String> = shown.map(|(name, value)| format!("{name} {}", literal(&value.into()))).collect();
    let mut ending: Vec<String> = vec![row.outcome.name().to_owned()];
    ending.extend(
        row.error.as_ref().map(|error| one_line(error, 60)).or(row.status.map(|status| status.to_string())),
    );
    ending.extend((row.attempts > 1).then(|| format!("{} attempts", row.attempts)));
    let keys = if keys.is_empty() { String::new() } else { format!(" ({})", keys.join(", ")) };
    format!("{} -> {}{keys}", row.operation, ending.join(", "))
}
