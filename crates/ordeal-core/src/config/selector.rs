//! The parts of an answer that can be captured or checked.

use std::fmt;

use serde::Serialize;

use super::JsonPath;

/// A part of an answer.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Selector {
    /// What a JSONPath matches in the body.
    Json(JsonPath),
    /// A header, by its lower-case name.
    Header(String),
    /// The whole body as text, without surrounding white space.
    Text,
    /// The value that the answer gives a cookie.
    Cookie(String),
    /// The value of an HTML form's field, or the content of a `meta` element, by its name.
    Field(String),
    /// What a pattern finds in another part.
    Matching(Box<Selector>, Pattern),
}

/// A regular expression.
#[derive(Clone, Debug, Serialize)]
#[serde(into = "String")]
pub struct Pattern(regex::Regex);

impl Pattern {
    /// The error says what is wrong with it.
    pub fn parse(source: &str) -> Result<Self, String> {
        regex::Regex::new(source).map(Self).map_err(|error| {
            let text = error.to_string();
            format!(
                "`{source}` is not a regular expression: {}",
                text.rsplit("error: ").next().unwrap_or_default()
            )
        })
    }

    /// The first group of its first match, or the whole match if it has no group.
    pub fn find<'a>(&self, text: &'a str) -> Option<&'a str> {
        let groups = self.0.captures(text)?;
        groups.get(usize::from(groups.len() > 1)).map(|found| found.as_str())
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.0.as_str().to_owned()
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Json(path) => f.write_str(path.source()),
            Self::Header(name) => write!(f, "header {name}"),
            Self::Text => f.write_str("text"),
            Self::Cookie(name) => write!(f, "cookie {name}"),
            Self::Field(name) => write!(f, "field {name}"),
            Self::Matching(part, pattern) => write!(f, "{part} matching {}", pattern.0),
        }
    }
}
