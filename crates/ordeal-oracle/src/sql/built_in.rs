//! The tables that always exist, and the view of each operation.

use ordeal_core::config::Operation;
use ordeal_core::evidence::{Evidence, FaultRecord, HistoryRow, Span};
use ordeal_core::{Call, Firing, LogLine, Table, Target, Timestamp, Value};

use super::kinds::Kinds;
use crate::log_record::LogRecord;

const TEXT: Kinds = Kinds::TEXT;
const NUMBER: Kinds = Kinds::NUMBER;

/// A column's name, its sort, and how it is got from a record.
type Column<T> = (&'static str, Kinds, fn(&T) -> Value);

const HISTORY: &[Column<HistoryRow>] = &[
    ("seq", NUMBER, |row| Value::Integer(row.seq.try_into().unwrap_or(i64::MAX))),
    ("trial", NUMBER, |row| Value::Integer(row.trial.into())),
    ("phase", TEXT, |row| text(row.phase.name())),
    ("client", NUMBER, |row| Value::Integer(row.client.into())),
    ("operation", TEXT, |row| text(&row.operation)),
    ("service", TEXT, |row| text(&row.service)),
    ("request", TEXT, |row| text(&row.request)),
    ("outcome", TEXT, |row| text(row.outcome.name())),
    ("status", NUMBER, |row| row.status.map_or(Value::Null, Value::Integer)),
    ("error", TEXT, |row| optional(&row.error)),
    ("attempts", NUMBER, |row| Value::Integer(row.attempts.into())),
    ("started", TEXT, |row| instant(row.started)),
    ("ended", TEXT, |row| instant(row.ended)),
    ("duration_ms", NUMBER, |row| duration(row.started, row.ended)),
    ("trace_id", TEXT, |row| text(&row.trace_id)),
    ("bindings", TEXT, |row| json(&row.values)),
];

const FAULTS: &[Column<FaultRecord>] = &[
    ("trial", NUMBER, |record| Value::Integer(record.trial.into())),
    ("operation", TEXT, |record| text(&record.operation)),
    ("kind", TEXT, |record| text(record.fault.kind.name())),
    ("target", TEXT, |record| match &record.fault.target {
        Target::Nothing => Value::Null,
        target => Value::Text(target.to_string()),
    }),
    ("firing", TEXT, |record| {
        text(match record.firing {
            Firing::Fired(_) => "fired",
            Firing::Partly(_) => "partly",
            Firing::Missed(_) => "missed",
        })
    }),
    ("detail", TEXT, |record| text(record.firing.detail())),
    ("started", TEXT, |record| instant(record.started)),
    ("ended", TEXT, |record| instant(record.ended)),
    ("duration_ms", NUMBER, |record| duration(record.started, record.ended)),
];

const CALLS: &[Column<Call>] = &[
    ("caller", TEXT, |call| text(&call.caller)),
    ("callee", TEXT, |call| text(&call.callee)),
    ("protocol", TEXT, |call| text(&call.protocol)),
    ("name", TEXT, |call| text(&call.name)),
    ("detail", TEXT, |call| text(&call.detail)),
    ("effect", TEXT, |call| text(call.effect.name())),
    ("status", TEXT, |call| optional(&call.status)),
    ("fault", TEXT, |call| optional(&call.fault)),
    ("trace_id", TEXT, |call| optional(&call.trace_id)),
    ("started", TEXT, |call| instant(call.started)),
    ("ended", TEXT, |call| instant(call.ended)),
    ("duration_ms", NUMBER, |call| duration(call.started, call.ended)),
];

const LOGS: &[Column<(LogLine, LogRecord)>] = &[
    ("service", TEXT, |(log, _)| text(&log.service)),
    ("stream", TEXT, |(log, _)| text(&log.stream)),
    ("at", TEXT, |(log, _)| instant(log.at)),
    ("line", TEXT, |(log, _)| text(&log.line)),
    ("level", TEXT, |(_, record)| optional(&record.level)),
    ("message", TEXT, |(_, record)| text(&record.message)),
    ("trace_id", TEXT, |(_, record)| optional(&record.trace_id)),
    ("span_id", TEXT, |(_, record)| optional(&record.span_id)),
    ("fields", TEXT, |(log, record)| {
        record.fields.as_ref().map_or(Value::Null, |_| Value::Json(log.line.clone()))
    }),
];

const SPANS: &[Column<Span>] = &[
    ("service", TEXT, |span| text(&span.service)),
    ("name", TEXT, |span| text(&span.name)),
    ("kind", TEXT, |span| text(&span.kind)),
    ("trace_id", TEXT, |span| text(&span.trace_id)),
    ("span_id", TEXT, |span| text(&span.span_id)),
    ("parent_id", TEXT, |span| optional(&span.parent_id)),
    ("status", TEXT, |span| text(&span.status)),
    ("started", TEXT, |span| instant(span.started)),
    ("ended", TEXT, |span| instant(span.ended)),
    ("duration_ms", NUMBER, |span| duration(span.started, span.ended)),
    ("attributes", TEXT, |span| json(&span.attributes)),
];

/// A table that every configuration has.
#[derive(Clone, Copy, Debug)]
pub(super) enum BuiltIn {
    History,
    Faults,
    Calls,
    Logs,
    Spans,
}

impl BuiltIn {
    pub(super) const ALL: [(&str, Self); 5] = [
        ("history", Self::History),
        ("faults", Self::Faults),
        ("calls", Self::Calls),
        ("logs", Self::Logs),
        ("spans", Self::Spans),
    ];

    pub(super) fn columns(self) -> Vec<(String, Kinds)> {
        match self {
            Self::History => schema(HISTORY),
            Self::Faults => schema(FAULTS),
            Self::Calls => schema(CALLS),
            Self::Logs => schema(LOGS),
            Self::Spans => schema(SPANS),
        }
    }

    pub(super) fn table(self, evidence: &Evidence, read: &[bool]) -> Table {
        let parsed = |log: &LogLine| cells(LOGS, read, &(log.clone(), LogRecord::parse(&log.line)));
        let rows = match self {
            Self::History => evidence.history.iter().map(|row| cells(HISTORY, read, row)).collect(),
            Self::Faults => evidence.faults.iter().map(|record| cells(FAULTS, read, record)).collect(),
            Self::Calls => evidence.calls.iter().map(|call| cells(CALLS, read, call)).collect(),
            Self::Logs => evidence.logs.iter().map(parsed).collect(),
            Self::Spans => evidence.spans.iter().map(|span| cells(SPANS, read, span)).collect(),
        };
        table(self.columns(), rows)
    }
}

/// What a column of `history` is called in an operation's view. The operation's own values keep
/// their names, so a capture called `status` moves the HTTP status to `history_status`.
pub(crate) fn history_column(operation: &Operation, column: &str) -> String {
    let values = operation.value_names();
    let mut name = column.to_owned();
    while values.iter().any(|value| value.eq_ignore_ascii_case(&name)) {
        name.insert_str(0, "history_");
    }
    name
}

pub(super) fn view_columns(operation: &Operation, history: &[HistoryRow]) -> Vec<(String, Kinds)> {
    let kinds = |name: &str| {
        let values = rows_of(operation, history).filter_map(|row| row.values.get(name));
        values.fold(Kinds::NONE, |kinds, value| kinds | Kinds::of(&value.into()))
    };
    let shared = HISTORY.iter().map(|(name, kinds, _)| (history_column(operation, name), *kinds));
    shared.chain(operation.value_names().into_iter().map(|name| (name.to_owned(), kinds(name)))).collect()
}

pub(super) fn view(operation: &Operation, history: &[HistoryRow], read: &[bool]) -> Table {
    let names = operation.value_names();
    let row = |row: &HistoryRow| {
        let mut cells = cells(HISTORY, read, row);
        cells.extend(names.iter().map(|name| row.values.get(*name).map_or(Value::Null, Value::from)));
        cells
    };
    table(view_columns(operation, &[]), rows_of(operation, history).map(row).collect())
}

fn rows_of<'a>(operation: &'a Operation, history: &'a [HistoryRow]) -> impl Iterator<Item = &'a HistoryRow> {
    history.iter().filter(|row| row.operation == *operation.name)
}

fn table(columns: Vec<(String, Kinds)>, rows: Vec<Vec<Value>>) -> Table {
    Table::new(String::new(), columns.into_iter().map(|(name, _)| name).collect(), rows)
}

fn schema<T>(columns: &[Column<T>]) -> Vec<(String, Kinds)> {
    columns.iter().map(|(name, kinds, _)| ((*name).to_owned(), *kinds)).collect()
}

/// Spelling out times and JSON is slow, so a column that nothing reads is left NULL.
fn cells<T>(columns: &[Column<T>], read: &[bool], record: &T) -> Vec<Value> {
    let mut cells = Vec::with_capacity(read.len());
    cells.extend(
        columns
            .iter()
            .zip(read)
            .map(|((.., cell), is_read)| if *is_read { cell(record) } else { Value::Null }),
    );
    cells
}

fn text(text: &str) -> Value {
    Value::Text(text.to_owned())
}

fn optional(text: &Option<String>) -> Value {
    text.clone().map_or(Value::Null, Value::Text)
}

fn json(object: &impl serde::Serialize) -> Value {
    serde_json::to_string(object).map_or(Value::Null, Value::Json)
}

/// Spelt as collectors spell instants, so that the two compare.
fn instant(at: Timestamp) -> Value {
    jiff::Timestamp::from_microsecond(at.0).map_or(Value::Null, |at| Value::Text(format!("{at:.6}")))
}

fn duration(started: Timestamp, ended: Timestamp) -> Value {
    Value::Real(ended.since(started).as_micros() as f64 / 1000.0)
}
