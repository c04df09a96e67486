//! Text with `{name}`, `{uuid}` and `${ENV}` placeholders.

mod script;
mod shell;

use std::fmt;
use std::ops::Range;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::generator::Generator;
use crate::limit::{MIB, size_text, weight};

/// The most that a template is filled in to. Values that repeat each other would otherwise double at each step.
const LARGEST_VALUE: u64 = 64 * MIB;
const DEEPEST_VALUE: usize = 256;

/// The values that `let` and `capture` have bound so far.
pub type Bindings = IndexMap<String, Json>;

/// Text with placeholders. `{{` and `}}` are literal braces, and `$${` is a literal `${`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Template {
    source: String,
    parts: Vec<Part>,
    /// Where each value stands, if this word of a command is a script.
    places: Vec<shell::Place>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Part {
    Literal(String),
    Variable(String),
    /// `{text name}`: a string even where it stands alone.
    Text(String),
    Environment(String),
    Generated(Generator),
}

/// Where a template's placeholders get their values.
pub trait Scope {
    /// The value of a `let` or `capture`.
    fn variable(&mut self, name: &str) -> Option<Json>;
    /// The value of an environment variable.
    fn environment(&mut self, name: &str) -> Option<String>;
    /// A new value.
    fn generate(&mut self, generator: &Generator) -> Json;
}

/// A template that cannot be read or filled in.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TemplateError {
    /// The text is not a template.
    #[error("{0}")]
    Syntax(String),
    /// No earlier step bound the name.
    #[error("`{0}` has no value")]
    Unbound(String),
    /// The environment lacks the variable.
    #[error("the environment variable {0} is not set")]
    Unset(String),
    /// A value cannot be put in its place. The message names the fix.
    #[error("{0}")]
    Refused(String),
}

impl Template {
    /// Reads a template.
    pub fn parse(source: &str) -> Result<Self, TemplateError> {
        let mut parts = Vec::new();
        let mut literal = String::new();
        let mut rest = source;
        let after_last_brace = source.rsplit('}').next().unwrap_or_default().len();
        while let Some(next) = rest.chars().next() {
            let escapes = [("{{", "{"), ("}}", "}"), ("$${", "${")];
            if let Some((escape, text)) = escapes.iter().find(|(escape, _)| rest.starts_with(escape)) {
                literal.push_str(text);
                rest = &rest[escape.len()..];
            } else if let Some((part, after)) = placeholder(rest, rest.len() > after_last_brace)? {
                if !literal.is_empty() {
                    parts.push(Part::Literal(std::mem::take(&mut literal)));
                }
                parts.push(part);
                rest = after;
            } else {
                literal.push(next);
                rest = &rest[next.len_utf8()..];
            }
        }
        if !literal.is_empty() {
            parts.push(Part::Literal(literal));
        }
        Ok(Self { source: source.to_owned(), parts, places: Vec::new() })
    }

    /// The source of the template that gives exactly this text.
    pub fn escape(text: &str) -> String {
        text.replace('}', "}}").replace('{', "{{").replace("${{", "$${")
    }

    /// The text as the user wrote it. It holds no secret that came from the environment.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The `let` and `capture` names it uses.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| match part {
            Part::Variable(name) | Part::Text(name) => Some(name.as_str()),
            _ => None,
        })
    }

    /// The environment variables it reads.
    pub fn environment(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| match part {
            Part::Environment(name) => Some(name.as_str()),
            _ => None,
        })
    }

    /// Whether it makes up a value each time it is filled in.
    pub fn generates(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, Part::Generated(_)))
    }

    /// Fills it in as text. In a [script](Self::command), each value stays text for the shell too.
    pub fn render(&self, scope: &mut dyn Scope) -> Result<String, TemplateError> {
        if self.places.is_empty() {
            return self.render_shown(scope);
        }
        self.script(&self.texts(scope)?)
    }

    /// Fills it in with each value as it is spelt, even in a script. That is for showing, and never for running.
    pub fn render_shown(&self, scope: &mut dyn Scope) -> Result<String, TemplateError> {
        self.texts(scope).map(|texts| texts.concat())
    }

    /// What [`Self::render`] and [`Self::render_shown`] give, for the same values.
    pub fn render_both(&self, scope: &mut dyn Scope) -> Result<(String, String), TemplateError> {
        let texts = self.texts(scope)?;
        Ok((self.script(&texts)?, texts.concat()))
    }

    /// The text of each part.
    fn texts(&self, scope: &mut dyn Scope) -> Result<Vec<String>, TemplateError> {
        let mut room = LARGEST_VALUE;
        let text = |part: &Part| {
            let text = text_of(&part.value(scope)?);
            room = room.checked_sub(text.len() as u64).ok_or_else(too_large)?;
            Ok(text)
        };
        self.parts.iter().map(text).collect()
    }

    /// Fills it in as a URL. Values are percent-encoded, so that they stay data, unless the value
    /// opens the URL (a captured link) or opens its path (a captured `Location`).
    pub fn render_url(&self, scope: &mut dyn Scope) -> Result<String, TemplateError> {
        const KEPT: &percent_encoding::AsciiSet =
            &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
        let (mut url, mut encoded) = (String::new(), Vec::new());
        for (part, text) in self.parts.iter().zip(self.texts(scope)?) {
            let before_path = || url.split_once("://").is_some_and(|(_, rest)| !rest.contains(['/', '?']));
            let opens_path = text.starts_with('/') && !url.ends_with([':', '/']) && before_path();
            if matches!(part, Part::Literal(_)) || url.is_empty() || opens_path {
                url.push_str(&text);
            } else {
                encoded.push((url.len(), part));
                url.extend(percent_encoding::utf8_percent_encode(&text, KEPT));
            }
        }
        let within = |dots: Range<usize>| {
            let first = encoded.partition_point(|(start, _)| *start < dots.start);
            encoded.get(first).filter(|(start, _)| *start <= dots.end)
        };
        // No spelling helps, since clients and servers take `%2E` for a dot too.
        let climbing = dot_segments(&url).find_map(within);
        match climbing {
            Some((_, part)) => Err(TemplateError::Refused(format!(
                "`{part}` makes a part of the URL's path `.` or `..`, which leads to another path; \
                 send such a value in the query or the body"
            ))),
            None => Ok(url),
        }
    }

    /// Fills it in as JSON: a lone placeholder keeps its type, and anything else is a string.
    pub fn render_json(&self, scope: &mut dyn Scope) -> Result<Json, TemplateError> {
        match self.parts.as_slice() {
            [lone] => lone.value(scope),
            _ => self.render(scope).map(Json::String),
        }
    }
}

/// Where a URL's path has `.` or `..` between slashes.
fn dot_segments(url: &str) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    let up_to_query = url.split(['?', '#']).next().unwrap_or_default();
    up_to_query.split(['/', '\\']).filter_map(move |segment| {
        let place = start..start + segment.len();
        start = place.end + 1;
        let dots = segment.trim().to_ascii_lowercase().replace("%2e", ".");
        // Some servers drop what follows a semicolon before they look at the dots.
        [".", ".."].contains(&dots.split(';').next()?).then_some(place)
    })
}

fn too_large() -> TemplateError {
    TemplateError::Refused(format!(
        "the filled-in value is over the limit of {}, or of {DEEPEST_VALUE} levels of nesting",
        size_text(LARGEST_VALUE)
    ))
}

/// Reads the placeholder that `text` starts with, if it starts with one. Braces around anything
/// that could not be a name, such as JSON or a GraphQL selection, are ordinary text.
fn placeholder(text: &str, has_closing_brace: bool) -> Result<Option<(Part, &str)>, TemplateError> {
    if let Some(rest) = text.strip_prefix("${") {
        return match rest.split_once('}') {
            Some((name, after)) if is_variable(name) => Ok(Some((Part::Environment(name.to_owned()), after))),
            _ => Err(TemplateError::Syntax(
                "expected `${NAME}`; defaults are not supported, and `$${` gives a literal `${`".into(),
            )),
        };
    }
    let Some(rest) = text.strip_prefix('{') else { return Ok(None) };
    // The first word decides, so that a text full of braces is not searched once for each.
    let (word, after) = first_word(rest);
    if !has_closing_brace {
        return match is_name(word) && (after.is_empty() || after.starts_with(['/', '?', '&'])) {
            true => Err(TemplateError::Syntax(format!(
                "`{{{word}` is never closed; add `}}`, or write `{{{{` for a literal brace"
            ))),
            false => Ok(None),
        };
    }
    if let Some((name, after)) = rest.strip_prefix("text ").map(first_word) {
        return Ok(after
            .strip_prefix('}')
            .filter(|_| is_name(name))
            .map(|after| (Part::Text(name.into()), after)));
    }
    let is_whole =
        after.starts_with('}') || after.starts_with(' ') && ["int", "string", "choice"].contains(&word);
    let Some((inner, after)) = is_whole.then(|| rest.split_once('}')).flatten() else { return Ok(None) };
    Ok(match Generator::parse(inner).map_err(TemplateError::Syntax)? {
        Some(generator) => Some((Part::Generated(generator), after)),
        None => is_name(inner).then(|| (Part::Variable(inner.to_owned()), after)),
    })
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len()))
}

/// `NAME` of Ordeal's own environment, or `service.NAME` of a service's.
fn is_variable(text: &str) -> bool {
    let is_service = |service: &str| is_name(&format!("_{}", service.replace(['-', '.'], "_")));
    text.rsplit_once('.').map_or(is_name(text), |(service, name)| is_service(service) && is_name(name))
}

/// Whether `text` can name a value, an operation, a table or a column without quoting.
pub(crate) fn is_name(text: &str) -> bool {
    text.chars().next().is_some_and(|first| first.is_alphabetic() || first == '_')
        && text.chars().all(|c| c.is_alphanumeric() || c == '_')
}

/// A value as it reads inside text: strings lose their quotes.
pub fn text_of(value: &Json) -> String {
    match value {
        Json::String(text) => text.clone(),
        other => other.to_string(),
    }
}

impl Part {
    fn literal(&self) -> Option<&str> {
        if let Self::Literal(text) = self { Some(text) } else { None }
    }

    fn value(&self, scope: &mut dyn Scope) -> Result<Json, TemplateError> {
        match self {
            Self::Literal(text) => Ok(text.as_str().into()),
            Self::Variable(name) => scope.variable(name).ok_or_else(|| TemplateError::Unbound(name.clone())),
            Self::Text(name) => Self::Variable(name.clone()).value(scope).map(|value| text_of(&value).into()),
            Self::Environment(name) => {
                scope.environment(name).map(Json::String).ok_or_else(|| TemplateError::Unset(name.clone()))
            }
            Self::Generated(generator) => Ok(scope.generate(generator)),
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Literal(text) => f.write_str(&Template::escape(text)),
            Self::Variable(name) | Self::Text(name) => write!(f, "{{{name}}}"),
            Self::Environment(name) => write!(f, "${{{name}}}"),
            Self::Generated(Generator::Choice(words)) => write!(f, "{{choice {}}}", words.join("|")),
            Self::Generated(Generator::Int(low, high)) => write!(f, "{{int {low}..{high}}}"),
            Self::Generated(Generator::String(length)) => write!(f, "{{string {length}}}"),
            Self::Generated(Generator::Uuid) => f.write_str("{uuid}"),
            Self::Generated(Generator::Null) => f.write_str("{null}"),
        }
    }
}

impl TryFrom<String> for Template {
    type Error = TemplateError;

    fn try_from(source: String) -> Result<Self, TemplateError> {
        Self::parse(&source)
    }
}

impl From<Template> for String {
    fn from(template: Template) -> Self {
        template.source
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)
    }
}

/// JSON whose strings, at any depth, are templates.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum JsonTemplate {
    /// A string.
    Text(Template),
    /// An array.
    Array(Vec<JsonTemplate>),
    /// An object. Its keys are literal.
    Object(IndexMap<String, JsonTemplate>),
    /// A number, a boolean or null.
    Constant(Json),
}

impl JsonTemplate {
    /// Fills in every string.
    pub fn render(&self, scope: &mut dyn Scope) -> Result<Json, TemplateError> {
        self.render_within(scope, &mut { LARGEST_VALUE }, DEEPEST_VALUE)
    }

    fn render_within(
        &self,
        scope: &mut dyn Scope,
        room: &mut u64,
        levels: usize,
    ) -> Result<Json, TemplateError> {
        let mut inner = |template: &Self| template.render_within(scope, room, levels.saturating_sub(1));
        match self {
            Self::Array(items) => items.iter().map(inner).collect(),
            Self::Object(fields) => {
                fields.iter().map(|(key, field)| Ok((key.clone(), inner(field)?))).collect()
            }
            Self::Constant(value) => Ok(value.clone()),
            Self::Text(template) => {
                let value = template.render_json(scope)?;
                *room = weight(&value, levels).and_then(|it| room.checked_sub(it)).ok_or_else(too_large)?;
                Ok(value)
            }
        }
    }

    /// Every string in it.
    pub fn templates(&self) -> Vec<&Template> {
        match self {
            Self::Text(template) => vec![template],
            Self::Array(items) => items.iter().flat_map(Self::templates).collect(),
            Self::Object(fields) => fields.values().flat_map(Self::templates).collect(),
            Self::Constant(_) => Vec::new(),
        }
    }
}
