//! Text with `{name}`, `{uuid}` and `${ENV}` placeholders.

use std::fmt;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::Generator;

/// The values that `let` and `capture` have bound so far.
pub type Bindings = IndexMap<String, Json>;

/// Text with placeholders. `{{` and `}}` are literal braces, and `$${` is a literal `${`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Template {
    source: String,
    parts: Vec<Part>,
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
}

impl Template {
    /// Reads a template.
    pub fn parse(source: &str) -> Result<Self, TemplateError> {
        let mut parts = Vec::new();
        let mut literal = String::new();
        let mut rest = source;
        while let Some(next) = rest.chars().next() {
            let escapes = [("{{", "{"), ("}}", "}"), ("$${", "${")];
            if let Some((escape, text)) = escapes.iter().find(|(escape, _)| rest.starts_with(escape)) {
                literal.push_str(text);
                rest = &rest[escape.len()..];
            } else if let Some((part, after)) = placeholder(rest)? {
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
        Ok(Self { source: source.to_owned(), parts })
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

    /// Fills it in as text.
    pub fn render(&self, scope: &mut dyn Scope) -> Result<String, TemplateError> {
        self.parts.iter().map(|part| part.value(scope).map(|value| text_of(&value))).collect()
    }

    /// Fills it in as a URL. Values are percent-encoded, so that they stay data, unless the value
    /// opens the URL (a captured link) or opens its path (a captured `Location`).
    pub fn render_url(&self, scope: &mut dyn Scope) -> Result<String, TemplateError> {
        const KEPT: &percent_encoding::AsciiSet =
            &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
        let mut url = String::new();
        for part in &self.parts {
            let text = text_of(&part.value(scope)?);
            let before_path = url.split_once("://").is_some_and(|(_, rest)| !rest.contains(['/', '?']));
            let opens_path = before_path && !url.ends_with([':', '/']) && text.starts_with('/');
            if matches!(part, Part::Literal(_)) || url.is_empty() || opens_path {
                url.push_str(&text);
            } else {
                url.extend(percent_encoding::utf8_percent_encode(&text, KEPT));
            }
        }
        Ok(url)
    }

    /// Fills it in as JSON: a lone placeholder keeps its type, and anything else is a string.
    pub fn render_json(&self, scope: &mut dyn Scope) -> Result<Json, TemplateError> {
        match self.parts.as_slice() {
            [lone] => lone.value(scope),
            _ => self.render(scope).map(Json::String),
        }
    }
}

/// Reads the placeholder that `text` starts with, if it starts with one. Braces around anything
/// that could not be a name, such as JSON or a GraphQL selection, are ordinary text.
fn placeholder(text: &str) -> Result<Option<(Part, &str)>, TemplateError> {
    if let Some(rest) = text.strip_prefix("${") {
        return match rest.split_once('}') {
            Some((name, after)) if is_variable(name) => Ok(Some((Part::Environment(name.to_owned()), after))),
            _ => Err(TemplateError::Syntax(
                "expected `${NAME}`; defaults are not supported, and `$${` gives a literal `${`".into(),
            )),
        };
    }
    let Some(rest) = text.strip_prefix('{') else { return Ok(None) };
    let Some((inner, after)) = rest.split_once('}') else {
        return match rest.split(['/', '?', '&']).next().filter(|name| is_name(name)) {
            Some(name) => Err(TemplateError::Syntax(format!(
                "`{{{name}` is never closed; add `}}`, or write `{{{{` for a literal brace"
            ))),
            None => Ok(None),
        };
    };
    Ok(match Generator::parse(inner).map_err(TemplateError::Syntax)? {
        Some(generator) => Some((Part::Generated(generator), after)),
        None if is_name(inner) => Some((Part::Variable(inner.to_owned()), after)),
        None => {
            let name = inner.strip_prefix("text ").filter(|name| is_name(name));
            name.map(|name| (Part::Text(name.to_owned()), after))
        }
    })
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
        match self {
            Self::Text(template) => template.render_json(scope),
            Self::Array(items) => items.iter().map(|item| item.render(scope)).collect(),
            Self::Object(fields) => {
                fields.iter().map(|(key, field)| Ok((key.clone(), field.render(scope)?))).collect()
            }
            Self::Constant(value) => Ok(value.clone()),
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
