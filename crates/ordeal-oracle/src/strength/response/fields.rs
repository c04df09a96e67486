//! What the answers to one step have in common, and so what a check could say of them.

use ordeal_core::config::{Check, Operation, Selector};
use ordeal_trace::{Answer, Exchange};
use serde_json::Value as Json;

use crate::judge::answer::{Document, same};

/// One value in a JSON body.
#[derive(Clone, Debug)]
pub(super) struct Field {
    pub(super) path: String,
    pointer: String,
    value: Json,
    /// What it was in every answer, as an expected value: `"{qty}"`, or a constant.
    pub(super) expected: Option<Json>,
    /// It repeats a value of its own pass.
    pub(super) is_tied: bool,
}

/// The fields of `subject`'s body. `samples` are the same step in every pass.
pub(super) fn fields(subject: &Exchange, samples: &[&Exchange]) -> Vec<Field> {
    let body = |exchange: &Exchange| Document::new(exchange.reply.answer()?).json().cloned();
    let bodies: Vec<(&Exchange, Option<Json>)> =
        samples.iter().map(|sample| (*sample, body(sample))).collect();
    let mut found = Vec::new();
    body(subject).iter().for_each(|json| leaves(json, "$", "", &mut found));
    for field in &mut found {
        let always = |expected: &dyn Fn(&Exchange) -> Option<Json>| {
            bodies.iter().all(|(sample, json)| {
                let value = json.as_ref().and_then(|json| json.pointer(&field.pointer));
                value.zip(expected(sample)).is_some_and(|(value, expected)| same(value, &expected))
            })
        };
        let variable = subject.values.keys().find(|name| always(&|sample| sample.values.get(*name).cloned()));
        let constant = always(&|_| Some(field.value.clone())).then(|| match &field.value {
            Json::String(text) => text.replace('{', "{{").replace('}', "}}").into(),
            Json::Null => "{null}".into(),
            other => other.clone(),
        });
        field.is_tied = variable.is_some();
        field.expected = variable.map(|name| format!("{{{name}}}").into()).or(constant);
    }
    found
}

impl Field {
    pub(super) fn differs_in(&self, answer: &Answer) -> bool {
        let document = Document::new(answer);
        document
            .json()
            .and_then(|json| json.pointer(&self.pointer))
            .is_none_or(|other| !same(other, &self.value))
    }

    /// Whether a check or a capture looks at it.
    pub(super) fn is_used(&self, operation: &Operation, answer: &Answer) -> bool {
        let checked = operation.checks.iter().filter_map(|check| match check {
            Check::Equals(selector, _) => Some(selector),
            _ => None,
        });
        let document = Document::new(answer);
        let covers =
            |pointer: &String| self.pointer == *pointer || self.pointer.starts_with(&format!("{pointer}/"));
        checked.chain(operation.captures.values()).any(|selector| match selector {
            Selector::Json(path) => {
                document.json().is_some_and(|json| path.pointers(json).iter().any(covers))
            }
            Selector::Text => true,
            _ => false,
        })
    }
}

/// Only the first item of each array is followed, since the others have the same fields.
fn leaves(json: &Json, path: &str, pointer: &str, found: &mut Vec<Field>) {
    match json {
        Json::Object(fields) => {
            for (name, value) in fields {
                let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
                    && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
                let step =
                    if is_plain { format!(".{name}") } else { format!("[{}]", Json::from(name.as_str())) };
                let escaped = name.replace('~', "~0").replace('/', "~1");
                leaves(value, &format!("{path}{step}"), &format!("{pointer}/{escaped}"), found);
            }
        }
        Json::Array(items) if !items.is_empty() => {
            leaves(&items[0], &format!("{path}[0]"), &format!("{pointer}/0"), found)
        }
        value => found.push(Field {
            path: path.to_owned(),
            pointer: pointer.to_owned(),
            value: value.clone(),
            expected: None,
            is_tied: false,
        }),
    }
}
