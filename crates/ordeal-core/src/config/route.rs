//! The requests that a stub answers.

use std::fmt;

use crate::template::is_name;

/// The requests that a stub takes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub(super) method: String,
    pub(super) segments: Vec<String>,
}

impl Route {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (method, path) = text.trim().split_once(char::is_whitespace)?;
        let segments: Vec<String> = path.trim().strip_prefix('/')?.split('/').map(str::to_owned).collect();
        let is_plain = |(index, segment): (usize, &String)| {
            capture(segment).is_some()
                || *segment == "*" && index + 1 == segments.len()
                || !segment.contains(['{', '*', '?', ' ']) && !segment.starts_with(':')
        };
        let is_valid = (method == "*" || method.chars().all(|c| c.is_ascii_alphabetic()))
            && segments.iter().enumerate().all(is_plain);
        is_valid.then(|| Self { method: method.to_ascii_uppercase(), segments })
    }

    /// What its `{names}` stand for in a request, if it takes that.
    pub fn matches<'a>(&self, method: &str, path: &'a str) -> Option<Vec<(&str, &'a str)>> {
        let (mut rest, mut captures) = (path.strip_prefix('/')?.split('/'), Vec::new());
        (self.method == "*" || self.method == method).then_some(())?;
        for wanted in &self.segments {
            match (capture(wanted), rest.next()?) {
                _ if wanted == "*" => return Some(captures),
                (Some(name), segment) if !segment.is_empty() => captures.push((name, segment)),
                (_, segment) => (segment == wanted).then_some(())?,
            }
        }
        rest.next().is_none().then_some(captures)
    }
}

fn capture(segment: &str) -> Option<&str> {
    segment.strip_prefix('{')?.strip_suffix('}').filter(|name| is_name(name))
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} /{}", self.method, self.segments.join("/"))
    }
}
