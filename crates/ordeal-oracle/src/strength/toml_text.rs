//! Checks written out as TOML, for a user to paste.

use std::fmt;

use ordeal_core::config::{Check, Operation, Selector};
use ordeal_core::template::{JsonTemplate, Template};
use serde_json::Value as Json;
use toml::{Table, Value};

/// An operation's `expect`.
pub(super) struct Expect(Table);

impl Expect {
    pub(super) fn of(operation: &Operation) -> Self {
        let mut expect = Self(Table::new());
        for check in &operation.checks {
            let codes = |codes: &[i64]| match codes {
                [one] => Value::from(*one),
                several => Value::from(several.to_vec()),
            };
            match check {
                Check::Status(any) if any.is_empty() => {}
                Check::Status(list) => drop(expect.0.insert("status".into(), codes(list))),
                Check::Exit(list) => drop(expect.0.insert("exit".into(), codes(list))),
                Check::Equals(Selector::Json(path), value) => {
                    expect.put("json", path.source(), of_template(value))
                }
                Check::Equals(Selector::Header(name), value) => {
                    expect.put("headers", name, of_template(value))
                }
                Check::Equals(_, value) => drop(expect.0.insert("text".into(), of_template(value))),
                Check::Contains(text) => {
                    let texts = expect.0.entry("contains").or_insert(Value::Array(Vec::new()));
                    texts.as_array_mut().into_iter().for_each(|texts| texts.push(text.source().into()));
                }
            }
        }
        expect.0.extend(operation.within.map(|within| ("within".to_owned(), duration(within))));
        expect
    }

    fn put(&mut self, section: &str, key: &str, value: Value) {
        if let Value::Table(section) = self.0.entry(section).or_insert(Table::new().into()) {
            section.insert(key.to_owned(), value);
        }
    }

    pub(super) fn require_status(&mut self, status: i64) {
        let key = if self.0.contains_key("exit") { "exit" } else { "status" };
        self.0.insert(key.to_owned(), status.into());
    }

    pub(super) fn require_json(&mut self, path: &str, expected: &Json) {
        Value::try_from(expected).into_iter().for_each(|value| self.put("json", path, value));
    }

    pub(super) fn require_text(&mut self, text: &str) {
        self.0.insert("text".to_owned(), Template::escape(text).into());
    }
}

/// An `expect`, with a comment that says where it goes.
pub(super) struct Placed<'a>(pub(super) &'a Operation, pub(super) Expect);

impl fmt::Display for Placed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "# in place of the `expect` of {}\nexpect = {}",
            *self.0.name,
            Value::Table(self.1.0.clone())
        )
    }
}

pub(super) fn duration(time: std::time::Duration) -> Value {
    match time.subsec_millis() {
        0 => format!("{}s", time.as_secs()).into(),
        _ => format!("{}ms", time.as_millis()).into(),
    }
}

fn of_template(template: &JsonTemplate) -> Value {
    let text = |template: &Template| Value::from(template.source());
    match template {
        JsonTemplate::Text(template) => text(template),
        JsonTemplate::Array(items) => Value::Array(items.iter().map(of_template).collect()),
        JsonTemplate::Object(fields) => {
            Value::Table(fields.iter().map(|(name, it)| (name.clone(), of_template(it))).collect())
        }
        JsonTemplate::Constant(json) => Value::try_from(json).unwrap_or_else(|_| "{null}".into()),
    }
}
