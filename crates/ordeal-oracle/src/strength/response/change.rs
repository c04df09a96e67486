//! The ways in which an answer is made wrong.

use ordeal_core::config::Selector;
use ordeal_trace::Answer;
use serde_json::Value as Json;

use crate::judge::answer::Document;

/// A way to make an answer wrong.
#[derive(Clone, Debug)]
pub enum Change {
    /// It has this status or exit code.
    Status(i64),
    /// A part has another value.
    Wrong(Selector),
    /// A part is left out.
    Missing(Selector),
    /// A text no longer occurs in the body.
    Without(String),
    /// It is replaced by an earlier answer.
    Stale(Answer),
    /// Every value is another.
    AllWrong,
}

impl Change {
    /// The answer with this change.
    pub fn apply(&self, answer: &Answer) -> Answer {
        let mut changed = answer.clone();
        let json = Document::new(answer).json().cloned();
        match (self, json) {
            (Self::Status(status), _) => changed.status = *status,
            (Self::Stale(earlier), _) => changed = earlier.clone(),
            (Self::Without(text), _) => changed.body = answer.body.replace(text, ""),
            (Self::Wrong(Selector::Header(name)), _) => {
                let headers = changed.headers.iter_mut().filter(|(it, _)| it == name);
                headers.for_each(|(_, value)| *value = other_text(value));
            }
            (Self::Missing(Selector::Header(name)), _) => changed.headers.retain(|(it, _)| it != name),
            (Self::Wrong(Selector::Json(path)), Some(mut json)) => {
                for pointer in path.pointers(&json) {
                    json.pointer_mut(&pointer).into_iter().for_each(|value| *value = other_value(value));
                }
                changed.body = json.to_string();
            }
            (Self::Missing(Selector::Json(path)), Some(mut json)) => {
                path.pointers(&json).iter().rev().for_each(|pointer| remove(&mut json, pointer));
                changed.body = json.to_string();
            }
            (Self::AllWrong, Some(json)) => changed.body = other_value(&json).to_string(),
            (Self::Missing(_), _) => changed.body.clear(),
            (Self::Wrong(_) | Self::AllWrong, _) => changed.body = other_text(&answer.body),
        }
        changed
    }
}

/// A value of the same shape in which every part differs.
fn other_value(value: &Json) -> Json {
    match value {
        Json::Null => 0.into(),
        Json::Bool(flag) => (!flag).into(),
        Json::Number(number) => match number.as_i64() {
            Some(whole) => whole.wrapping_add(1).into(),
            None => (number.as_f64().unwrap_or_default() * 2.0 + 1.5).into(),
        },
        Json::String(text) => other_text(text).into(),
        Json::Array(items) if items.is_empty() => serde_json::json!([0]),
        Json::Array(items) => items.iter().map(other_value).collect(),
        Json::Object(fields) => fields.iter().map(|(name, it)| (name.clone(), other_value(it))).collect(),
    }
}

/// Every letter and digit moves on by one, so an id still looks like an id and no word survives.
pub(in crate::strength) fn other_text(text: &str) -> String {
    let next = |c: char| match c {
        '9' => '0',
        'f' => 'a',
        'F' => 'A',
        'z' => 'g',
        'Z' => 'G',
        _ if c.is_ascii_alphanumeric() => char::from(c as u8 + 1),
        _ => c,
    };
    let other: String = text.chars().map(next).collect();
    if other == text { other + "x" } else { other }
}

fn remove(json: &mut Json, pointer: &str) {
    let Some((parent, last)) = pointer.rsplit_once('/') else { return *json = Json::Null };
    match json.pointer_mut(parent) {
        Some(Json::Object(fields)) => drop(fields.shift_remove(&last.replace("~1", "/").replace("~0", "~"))),
        Some(Json::Array(items)) => {
            if let Some(index) = last.parse().ok().filter(|index| *index < items.len()) {
                items.remove(index);
            }
        }
        _ => {}
    }
}
