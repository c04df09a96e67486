//! Compares one answer with one operation's checks, knowing nothing of faults.

use std::cell::OnceCell;

use bigdecimal::BigDecimal;
use ordeal_core::config::{Check, Operation, Selector};
use ordeal_core::template::{Bindings, text_of};
use ordeal_core::text::excerpt;
use ordeal_trace::{Answer, Reply};
use serde_json::Value as Json;

use crate::values::{Environment, Values};

const LONGEST_EXCERPT: usize = 160;

/// How an answer differs from a check.
#[derive(Clone, Debug, PartialEq)]
pub struct Mismatch {
    /// For signatures: `error`, `absent`, `status`, `missing` or `differs`.
    pub kind: &'static str,
    /// What the check wants, in words.
    pub expected: String,
    /// What the answer had.
    pub actual: String,
    /// The value that was found in place of the expected one.
    pub found: Option<Json>,
}

/// An answer whose body is parsed at most once.
pub struct Document<'a> {
    pub(super) answer: &'a Answer,
    json: OnceCell<serde_json::Result<Json>>,
}

impl<'a> Document<'a> {
    /// Prepares an answer for selectors.
    pub fn new(answer: &'a Answer) -> Self {
        Self { answer, json: OnceCell::new() }
    }

    /// Its body, if that is JSON.
    pub fn json(&self) -> Option<&Json> {
        self.parsed().as_ref().ok()
    }

    /// Whether it may well be JSON, with more levels than are read.
    pub(crate) fn is_too_deep(&self) -> bool {
        self.parsed().as_ref().is_err_and(|error| error.to_string().starts_with("recursion limit"))
    }

    fn parsed(&self) -> &serde_json::Result<Json> {
        self.json.get_or_init(|| serde_json::from_str(self.answer.body.trim_start_matches('\u{feff}')))
    }

    /// Everything that a selector matches.
    pub fn select(&self, selector: &Selector) -> Vec<Json> {
        match selector {
            Selector::Json(path) => {
                self.json().into_iter().flat_map(|json| path.matches(json)).cloned().collect()
            }
            Selector::Header(wanted) => {
                let headers = self.answer.headers.iter().filter(|(name, _)| name == wanted);
                headers.map(|(_, value)| value.as_str().into()).collect()
            }
            Selector::Text => vec![self.answer.body.trim().into()],
            Selector::Cookie(wanted) => {
                let last = self.cookies().filter(|(name, _)| name == wanted).last();
                last.map(|(_, value)| value.into()).into_iter().collect()
            }
            Selector::Field(wanted) => {
                self.fields().filter(|(name, _)| name == wanted).map(|(_, value)| value.into()).collect()
            }
            Selector::Matching(part, pattern) => {
                let parts = self.select(part);
                parts.iter().filter_map(|part| Some(pattern.find(&text_of(part))?.into())).collect()
            }
        }
    }

    /// The name and the value of each cookie that it sets.
    pub fn cookies(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let set = self.answer.headers.iter().filter(|(name, _)| name == "set-cookie");
        let pairs = set.filter_map(|(_, cookie)| cookie.split(';').next()?.split_once('='));
        pairs.map(|(name, value)| (name.trim(), value.trim().trim_matches('"')))
    }

    /// The name and the value of each `input` and `meta` element.
    pub fn fields(&self) -> impl Iterator<Item = (String, String)> {
        let mut emitter = html5gum::DefaultEmitter::default();
        emitter.naively_switch_states(true);
        html5gum::Tokenizer::new_with_emitter(self.answer.body.as_str(), emitter).filter_map(|token| {
            let Ok(html5gum::Token::StartTag(tag)) = token else { return None };
            let text = |name: &[u8]| Some(String::from_utf8_lossy(tag.attributes.get(name)?).into_owned());
            match &tag.name[..] {
                b"input" => text(b"name").zip(text(b"value")),
                b"meta" => text(b"name").zip(text(b"content")),
                _ => None,
            }
        })
    }

    /// How the answer differs from a check, if it does.
    pub fn compare(&self, check: &Check, values: &Bindings, environment: &Environment) -> Option<Mismatch> {
        let mut scope = Values::fixed(values, environment);
        let unknown = |error| format!("a value that is not known ({error})");
        match check {
            Check::Status(_) | Check::Exit(_) => {
                (!allows(check, self.answer.status)).then(|| self.wrong_status(check))
            }
            Check::Contains(text) => {
                let text = text.render(&mut scope).unwrap_or_else(unknown);
                let expected = format!("a body that contains {}", shown(&text.as_str().into()));
                (!self.answer.body.contains(&text)).then(|| Mismatch {
                    kind: "missing",
                    expected,
                    actual: shown(&self.answer.body.as_str().into()),
                    found: None,
                })
            }
            Check::Equals(selector, template) => {
                let expected = template.render(&mut scope).unwrap_or_else(|error| unknown(error).into());
                self.differs(selector, expected)
            }
        }
    }

    fn differs(&self, selector: &Selector, expected: Json) -> Option<Mismatch> {
        let (expected, is_json) = match selector {
            Selector::Json(_) => (expected, true),
            Selector::Header(_) => (text_of(&expected).into(), false),
            _ => (text_of(&expected).trim().into(), false),
        };
        let mut matches = self.select(selector);
        let equal = matches.iter().filter(|found| same(found, &expected)).count();
        // A repeated header need hold the value once; a path must find it at every match.
        let holds = equal > 0 && (!is_json || equal == matches.len());
        let found = if matches.len() > 1 { Some(Json::Array(matches)) } else { matches.pop() };
        if holds || found.as_ref().is_some_and(|found| same(found, &expected)) {
            return None;
        }
        let (kind, actual) = match &found {
            Some(found) => ("differs", shown(found)),
            None if is_json && self.json().is_none() => {
                ("missing", format!("a body that is not JSON: {}", shown(&self.answer.body.as_str().into())))
            }
            None => ("missing", "nothing".to_owned()),
        };
        Some(Mismatch { kind, expected: shown(&expected), actual, found })
    }

    fn wrong_status(&self, check: &Check) -> Mismatch {
        let Answer { status, body, headers, .. } = self.answer;
        let kind = match (check, status) {
            (Check::Status(_), 404 | 410) => "absent",
            (Check::Status(_), ..300) => "status",
            _ => "error",
        };
        let explains = |name: &str| ["failure", "stderr"].contains(&name) && matches!(check, Check::Exit(_));
        let stderr = headers.iter().find(|(name, _)| explains(name));
        let actual = self.in_short(stderr.map_or(body, |(_, text)| text));
        Mismatch { kind, expected: expected_status(check), actual, found: Some((*status).into()) }
    }

    /// The mismatch of an answer that reports an error with a status that does not say so.
    pub(super) fn no_success(&self, expected: String) -> Mismatch {
        let actual = self.in_short(&self.answer.body);
        Mismatch { kind: "error", expected, actual, found: Some(self.answer.status.into()) }
    }

    fn in_short(&self, text: &str) -> String {
        let Answer { status, headers, .. } = self.answer;
        let location = headers.iter().find(|(name, _)| name == "location" && (300..400).contains(status));
        let said = location.map_or_else(|| text.to_owned(), |(_, location)| format!("to {location}"));
        format!("{status} {}", excerpt(&said, LONGEST_EXCERPT)).trim_end().to_owned()
    }

    /// Whether a selector finds a number that lost digits when it was read, so that others would equal it.
    pub(super) fn finds_rounded_number(&self, selector: &Selector) -> bool {
        let is_long = |text: &&str| text.len() > 15;
        let is_rounded = |text: &str, read: f64| {
            let exact = |text: &str| text.parse::<BigDecimal>().ok();
            text.parse::<f64>() == Ok(read) && exact(text) != exact(&read.to_string())
        };
        let numbers =
            || self.answer.body.split(|c: char| !c.is_ascii_digit() && !"-.".contains(c)).filter(is_long);
        let found = self.select(selector);
        let mut doubles = found.iter().filter(|value| value.is_f64()).filter_map(Json::as_f64);
        // Many programs print a double with 17 digits, of which the last means nothing.
        let has_more_digits = |text: &str| text.trim_matches(['-', '0', '.']).replace('.', "").len() > 17;
        doubles.any(|read| numbers().any(|text| has_more_digits(text) && is_rounded(text, read)))
    }
}

/// The mismatch of a request that got no answer at all.
pub fn unanswered(operation: &Operation, reply: &Reply) -> Mismatch {
    let expected = operation.checks.first().map(expected_status).unwrap_or_default();
    Mismatch { kind: "error", expected, actual: reply.to_string(), found: None }
}

/// Whether the status or the exit code is one that the operation expects.
pub fn has_expected_status(operation: &Operation, answer: &Answer) -> bool {
    operation.checks.first().is_some_and(|check| allows(check, answer.status))
}

fn allows(check: &Check, status: i64) -> bool {
    match check {
        Check::Status(codes) if codes.is_empty() => (200..300).contains(&status),
        Check::Status(codes) | Check::Exit(codes) => codes.contains(&status),
        _ => false,
    }
}

fn expected_status(check: &Check) -> String {
    match check {
        Check::Status(codes) | Check::Exit(codes) if !codes.is_empty() => {
            codes.iter().map(i64::to_string).collect::<Vec<_>>().join(" or ")
        }
        _ => "2xx".to_owned(),
    }
}

/// JSON equality in which 2 and 2.0 are one number, and 2 and "2" are not.
pub fn same(first: &Json, second: &Json) -> bool {
    match (first, second) {
        (Json::Number(a), Json::Number(b)) if a.is_f64() || b.is_f64() => {
            a.to_string().parse::<BigDecimal>().ok() == b.to_string().parse().ok()
        }
        (Json::Array(a), Json::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b)),
        (Json::Object(a), Json::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| same(a, b)))
        }
        _ => first == second,
    }
}

fn shown(value: &Json) -> String {
    excerpt(&value.to_string(), LONGEST_EXCERPT)
}
