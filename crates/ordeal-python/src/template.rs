//! From Python's format strings and dotted paths to Ordeal's templates and JSONPaths.

use indexmap::{IndexMap, IndexSet};
use ordeal_core::template::Template;
use serde_json::Value as Json;
use toml::Value as Toml;

use crate::settings::Settings;
use crate::{Result, refuse};

/// A long value that is used often would make a huge configuration of a small file.
const MOST_FILLED_IN: usize = 4 << 20;

/// Whether `${NAME}` is read from the environment where a text stands.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Variables {
    Read,
    Literal,
}

/// Translates the texts of one request, and notes which values they use.
pub(crate) struct Translator<'a> {
    settings: &'a Settings,
    /// The bytes of initial state that have been written out, in all requests.
    filled_in: &'a mut usize,
    /// By their names in the file.
    pub(crate) used: IndexSet<String>,
    /// For each part of a value that is used, as `{order[id]}` uses one: the value, and the keys into it.
    pub(crate) parts: IndexMap<String, (String, Vec<String>)>,
}

impl<'a> Translator<'a> {
    pub(crate) fn new(settings: &'a Settings, filled_in: &'a mut usize) -> Self {
        Self { settings, filled_in, used: IndexSet::new(), parts: IndexMap::new() }
    }

    pub(crate) fn text(&mut self, source: &str, variables: Variables) -> Result<String> {
        let (mut native, mut rest) = (String::new(), source);
        while let Some(start) = rest.find(['{', '}']) {
            let (before, from) = rest.split_at(start);
            native.push_str(before);
            if from.starts_with("{{") || from.starts_with("}}") {
                native.push_str(&from[..2]);
                rest = &from[2..];
                continue;
            }
            let Some((field, after)) = from.strip_prefix('{').and_then(|from| from.split_once('}')) else {
                return refuse(format!("`{source}` has a lone brace; write {{{{ or }}}} for a literal one"));
            };
            native.push_str(&match (before.ends_with('$'), variables) {
                (true, Variables::Read) => format!("{{{field}}}"),
                (true, Variables::Literal) => format!("${{{field}}}}}"),
                (false, _) => self.field(field)?,
            });
            rest = after;
        }
        Ok(native + rest)
    }

    fn field(&mut self, field: &str) -> Result<String> {
        let (place, format) = field.split_once(':').unwrap_or((field, ""));
        let mut keys =
            place.trim_end_matches("!s").split('[').map(|key| key.trim_end_matches(']').to_owned());
        let (name, keys): (String, Vec<String>) = (keys.next().unwrap_or_default(), keys.collect());
        if !self.settings.is_captured(&name) {
            let Some(value) = self.settings.initial_state.get(&name).and_then(|value| part_of(value, &keys))
            else {
                return refuse(format!(
                    "`{{{field}}}` has no value; give it one in initial_state, or capture it"
                ));
            };
            let text = formatted(value, format).map_or_else(|| unsupported(field), Ok)?;
            *self.filled_in += text.len();
            if *self.filled_in > MOST_FILLED_IN {
                return refuse(format!(
                    "the uses of initial_state pass the limit of {} MiB",
                    MOST_FILLED_IN >> 20
                ));
            }
            return Ok(Template::escape(&text));
        }
        if !["", "s", "d"].contains(&format) {
            return unsupported(field);
        }
        let native =
            value_name(&[&name].into_iter().chain(&keys).map(String::as_str).collect::<Vec<_>>().join("_"));
        self.used.insert(name.clone());
        if !keys.is_empty() {
            self.parts.insert(native.clone(), (name, keys));
        }
        Ok(format!("{{text {native}}}"))
    }

    pub(crate) fn json(&mut self, value: &Json, variables: Variables) -> Result<Toml> {
        to_toml(value, &mut |text| self.text(text, variables))
    }
}

fn unsupported<T>(field: &str) -> Result<T> {
    refuse(format!("the format in `{{{field}}}` is not supported; write the value as it should be sent"))
}

fn formatted(value: &Json, format: &str) -> Option<String> {
    if ["", "s", "d"].contains(&format) {
        return Some(python_text(value));
    }
    let width = |digits: &str| digits.parse::<u8>().ok().map(usize::from);
    match format.strip_prefix('.') {
        Some(places) => Some(format!("{:.*}", width(places.strip_suffix('f')?)?, value.as_f64()?)),
        None => {
            Some(format!("{:01$}", value.as_i64()?, width(format.strip_prefix('0')?.trim_end_matches('d'))?))
        }
    }
}

pub(crate) fn part_of<'a>(value: &'a Json, keys: &[String]) -> Option<&'a Json> {
    keys.iter().try_fold(value, |value, key| value.get(key).or_else(|| value.get(key.parse::<usize>().ok()?)))
}

pub(crate) fn python_text(value: &Json) -> String {
    match value {
        Json::Null => "None".to_owned(),
        Json::Bool(true) => "True".to_owned(),
        Json::Bool(false) => "False".to_owned(),
        other => ordeal_core::template::text_of(other),
    }
}

pub(crate) fn to_toml(value: &Json, text: &mut dyn FnMut(&str) -> Result<String>) -> Result<Toml> {
    Ok(match value {
        Json::Null => "{null}".into(),
        Json::Bool(flag) => (*flag).into(),
        Json::Number(number) => {
            number.as_i64().map_or_else(|| number.as_f64().unwrap_or_default().into(), Toml::from)
        }
        Json::String(string) => text(string)?.into(),
        Json::Array(items) => {
            Toml::Array(items.iter().map(|item| to_toml(item, text)).collect::<Result<_>>()?)
        }
        Json::Object(fields) => Toml::Table(
            fields.iter().map(|(key, it)| Ok((key.clone(), to_toml(it, text)?))).collect::<Result<_>>()?,
        ),
    })
}

/// A name that Ordeal takes for a value.
pub(crate) fn value_name(name: &str) -> String {
    let name = name.replace(|c: char| !c.is_alphanumeric(), "_");
    let is_fit = name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && !["uuid", "null"].contains(&name.as_str());
    if is_fit { name } else { format!("_{name}") }
}

pub(crate) fn json_path(dotted: &str) -> String {
    let dotted = dotted.strip_prefix("json.").unwrap_or(dotted);
    let parts = dotted.split('.').filter(|part| !part.is_empty() && dotted != "json");
    parts.fold("$".to_owned(), |path, part| path + &selector(part))
}

pub(crate) fn selector(key: &str) -> String {
    let is_plain = key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !key.starts_with(|c: char| c.is_ascii_digit());
    match key.parse::<u32>() {
        // It is an index in a list, and a key in an object.
        Ok(index) => format!("[{index},'{key}']"),
        Err(_) if is_plain => format!(".{key}"),
        Err(_) => format!("[{}]", Json::from(key)),
    }
}
