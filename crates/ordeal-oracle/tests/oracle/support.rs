//! Evidence written as JSON, and judgements read as text.

use ordeal_core::evidence::{Evidence, HistoryRow, Outcome, Phase, Span};
use ordeal_core::{Config, Table, Timestamp, Unreadable, Value};
use ordeal_oracle::{Breach, Judgement, Oracle};
use serde_json::Value as Json;

const APP: &str = r#"
[[operation]]
name = "place_order"
request = "POST http://orders:8000/orders"
let = { ref = "{uuid}", qty = "{int 1..3}" }
json = { ref = "{ref}", qty = "{qty}" }
capture = { order_id = "$.id" }

[[operation]]
name = "read_order"
request = "GET http://orders:8000/orders/{order_id}"
capture = { status = "$.status" }
"#;
const TABLES: [&str; 7] = ["orders", "charges", "stock", "jobs", "outbox", "cache", "locks"];

pub(crate) fn config(invariants: &str) -> Config {
    let tables =
        TABLES.map(|name| format!("[[table]]\nname = \"{name}\"\nhttp = \"http://orders:8000/{name}\"\n"));
    Config::parse("ordeal.toml", &format!("{invariants}\n{APP}\n{}", tables.concat())).unwrap()
}

pub(crate) fn one_invariant(rule: &str) -> Config {
    config(&format!("[[invariant]]\nname = \"it\"\n{rule}"))
}

pub(crate) fn each(each: &str, must: &str) -> String {
    format!("each = '''{each} '''\nmust = '''{must} '''")
}

/// A table as a source without a schema gives it. `"#1.50"` stands for a decimal.
pub(crate) fn table(name: &str, rows: &Json) -> Table {
    let rows = rows.as_array().unwrap();
    let mut columns: Vec<String> = Vec::new();
    for column in rows.iter().flat_map(|row| row.as_object().unwrap().keys()) {
        if !columns.contains(column) {
            columns.push(column.clone());
        }
    }
    let cell = |json: &Json| match json.as_str().and_then(|text| text.strip_prefix('#')) {
        Some(decimal) => Value::Decimal(decimal.to_owned()),
        None => json.into(),
    };
    let rows = rows.iter().map(|row| columns.iter().map(|column| cell(&row[column])).collect()).collect();
    Table::new(name, columns, rows)
}

/// Tables by name. Those that end in `_before` are the earlier read, `place_order` and `read_order`
/// are history, and a text in place of rows is why the table could not be read.
pub(crate) fn evidence(tables: Json) -> Evidence {
    let mut evidence = Evidence::default();
    for (name, rows) in tables.as_object().unwrap() {
        if name.ends_with("_order") {
            for values in rows.as_array().unwrap() {
                evidence.history.push(operation(evidence.history.len() as u64 + 1, name, values));
            }
            continue;
        }
        let (reads, name) = match name.strip_suffix("_before") {
            Some(name) => (&mut evidence.before, name),
            None => (&mut evidence.tables, name.as_str()),
        };
        reads.push(match rows.as_str() {
            Some(reason) => Err(Unreadable::new(name, reason)),
            None => Ok(table(name, rows).into()),
        });
    }
    evidence
}

/// An operation that is alone in trial `seq`, and lasts 100 ms from second `seq`.
pub(crate) fn operation(seq: u64, name: &str, values: &Json) -> HistoryRow {
    let mut values = values.as_object().unwrap().clone();
    let outcome =
        values.shift_remove("outcome").map_or(Outcome::Ok, |word| serde_json::from_value(word).unwrap());
    HistoryRow {
        seq,
        trial: seq as u32,
        phase: Phase::Main,
        client: 0,
        operation: name.into(),
        service: "orders".into(),
        request: "POST http://orders:8000/orders".into(),
        outcome,
        status: (outcome == Outcome::Ok).then_some(201),
        error: None,
        attempts: 1,
        started: ms(seq as i64 * 1000),
        ended: ms(seq as i64 * 1000 + 100),
        trace_id: trace(seq),
        values: values.into_iter().collect(),
    }
}

pub(crate) fn ms(milliseconds: i64) -> Timestamp {
    Timestamp(1_714_564_800_000_000 + milliseconds * 1000)
}

pub(crate) fn trace(seq: u64) -> String {
    format!("{seq:032x}")
}

pub(crate) fn span(seq: u64, service: &str, name: &str, started: i64, ended: i64) -> Span {
    Span {
        service: service.into(),
        name: name.into(),
        kind: "server".into(),
        trace_id: trace(seq),
        span_id: format!("{started:016x}"),
        parent_id: None,
        status: "unset".into(),
        started: ms(started),
        ended: ms(ended),
        attributes: serde_json::Map::new(),
    }
}

pub(crate) fn judge(rule: &str, evidence: &Evidence) -> Judgement {
    let oracle = Oracle::new(&one_invariant(rule)).unwrap_or_else(|error| panic!("{error}"));
    oracle.check(evidence).remove(0).judgement
}

pub(crate) fn breach(rule: &str, tables: Json) -> Breach {
    judge(rule, &evidence(tables)).breach().unwrap().clone()
}

pub(crate) fn in_words(judgement: &Judgement) -> String {
    match judgement {
        Judgement::Held { subjects } => format!("held {subjects}"),
        Judgement::Broken(breach) => format!("{}: {}", breach.kind, breach.summary),
        Judgement::NoSubjects => "no subjects".to_owned(),
        Judgement::Unjudged { reason, misconfigured: true } => format!("misconfigured: {reason}"),
        Judgement::Unjudged { reason, .. } => format!("unjudged: {reason}"),
    }
}

/// The judgement in words has to begin with `expected`.
#[track_caller]
pub(crate) fn check(rule: &str, tables: Json, expected: &str) {
    check_on(rule, &evidence(tables), expected);
}

#[track_caller]
pub(crate) fn check_on(rule: &str, evidence: &Evidence, expected: &str) {
    let found = in_words(&judge(rule, evidence));
    assert!(found.starts_with(expected), "{rule}\nexpected: {expected}\n   found: {found}");
}
