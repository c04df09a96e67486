//! Typed reads of TOML values that remember their places.

use std::ops::Range;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde_json::Value as Json;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::config::{JsonPath, Located, Problem, file};
use crate::template::is_name;
use crate::{JsonTemplate, Template};

pub(super) type Read<T> = Result<T, Problem>;

/// Longer than anyone waits, and short enough that sums of durations cannot overflow.
const LONGEST_DURATION: Duration = Duration::from_secs(30 * 24 * 3600);

/// Reads `500ms`, `1m30s`, `1.5s` or bare seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    let duration = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    match duration {
        Some(duration) if duration <= LONGEST_DURATION => Ok(duration),
        Some(_) => Err(format!("`{text}` is longer than the limit of 30 days")),
        None => Err(format!("`{text}` is not a duration such as \"500ms\", \"10s\" or \"1m30s\"")),
    }
}

/// One value and the key it stands under.
#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    key: &'a str,
    value: &'a Spanned<DeValue<'a>>,
}

/// A table whose keys are all known.
pub(super) struct Section<'a> {
    title: &'a str,
    span: Range<usize>,
    table: &'a DeTable<'a>,
}

impl<'a> Section<'a> {
    /// `Shape` has a field for each key that is allowed.
    pub(super) fn new<Shape: JsonSchema>(
        title: &'a str,
        span: Range<usize>,
        table: &'a DeTable<'a>,
    ) -> Read<Self> {
        let keys = file::keys::<Shape>();
        match table.keys().find(|key| keys.iter().all(|known| known != key.get_ref())) {
            Some(key) => {
                Err(Problem::new(&key.span(), format!("unknown key `{}` in {title}", key.get_ref()))
                    .suggest(key.get_ref(), keys.iter().map(String::as_str)))
            }
            None => Ok(Self { title, span, table }),
        }
    }

    pub(super) fn node(&self, key: &str) -> Option<Node<'a>> {
        self.table.get_key_value(key).map(|(key, value)| Node { key: key.get_ref(), value })
    }

    pub(super) fn optional<T>(&self, key: &str, read: impl FnOnce(Node<'a>) -> Read<T>) -> Read<Option<T>> {
        self.node(key).map(read).transpose()
    }

    pub(super) fn or_default<T: Default>(
        &self,
        key: &str,
        read: impl FnOnce(Node<'a>) -> Read<T>,
    ) -> Read<T> {
        self.optional(key, read).map(Option::unwrap_or_default)
    }

    pub(super) fn required<T>(&self, key: &str, read: impl FnOnce(Node<'a>) -> Read<T>) -> Read<T> {
        self.optional(key, read)?.ok_or_else(|| self.problem(format!("this {} needs `{key}`", self.title)))
    }

    /// The one of these keys that is present, if any is.
    pub(super) fn at_most_one(&self, keys: &[&str]) -> Read<Option<Node<'a>>> {
        let mut present = keys.iter().filter_map(|key| self.node(key));
        match (present.next(), present.next()) {
            (Some(first), Some(second)) => Err(second
                .problem(format!("`{}` and `{}` cannot be used together", first.key, second.key))
                .help("keep one of them")),
            (first, _) => Ok(first),
        }
    }

    pub(super) fn exactly_one(&self, keys: &[&str]) -> Read<Node<'a>> {
        self.at_most_one(keys)?
            .ok_or_else(|| self.problem(format!("this {} needs one of: {}", self.title, keys.join(", "))))
    }

    /// Refuses keys that mean nothing beside `chosen`.
    pub(super) fn refuse(&self, keys: &[&str], chosen: &str) -> Read<()> {
        match keys.iter().find_map(|key| self.node(key)) {
            Some(node) => Err(node
                .problem(format!("`{}` has no meaning beside `{chosen}`", node.key))
                .help("remove it")),
            None => Ok(()),
        }
    }

    pub(super) fn problem(&self, message: impl Into<String>) -> Problem {
        Problem::new(&self.span, message)
    }
}

impl<'a> Node<'a> {
    pub(super) fn key(self) -> &'a str {
        self.key
    }

    pub(super) fn problem(self, message: impl Into<String>) -> Problem {
        Problem::new(&self.value.span(), message)
    }

    pub(super) fn locate<T>(self, value: T) -> Located<T> {
        Located { value, span: self.value.span() }
    }

    fn expected(self, what: &str) -> Problem {
        self.problem(format!(
            "`{}` must be {what}, but this is of type {}",
            self.key,
            self.value.get_ref().type_str()
        ))
    }

    pub(super) fn is_list(self) -> bool {
        self.value.get_ref().is_array()
    }

    pub(super) fn text(self) -> Read<String> {
        self.value.get_ref().as_str().map(str::to_owned).ok_or_else(|| self.expected("a string"))
    }

    pub(super) fn located_text(self) -> Read<Located<String>> {
        self.text().map(|text| self.locate(text))
    }

    /// A string, or a number or boolean as it would be written.
    pub(super) fn scalar_text(self) -> Read<String> {
        match self.value.get_ref() {
            DeValue::Integer(_) => self.integer().map(|whole| whole.to_string()),
            DeValue::Float(float) => Ok(float.as_str().to_owned()),
            DeValue::Boolean(flag) => Ok(flag.to_string()),
            DeValue::Datetime(time) => Ok(time.to_string()),
            _ => self.text(),
        }
    }

    /// The name of an operation, a table, an invariant or a scenario.
    pub(super) fn name(self) -> Read<Located<String>> {
        let name = self.located_text()?;
        if is_name(&name.replace('-', "_")) && !name.starts_with('-') {
            return Ok(name);
        }
        Err(self
            .problem(format!("`{}` cannot be a name", *name))
            .help("use ASCII letters, digits, `_` and `-`, and start with a letter"))
    }

    pub(super) fn flag(self) -> Read<bool> {
        self.value.get_ref().as_bool().ok_or_else(|| self.expected("true or false"))
    }

    fn integer(self) -> Read<i64> {
        let integer = self.value.get_ref().as_integer().ok_or_else(|| self.expected("a whole number"))?;
        i64::from_str_radix(integer.as_str(), integer.radix())
            .map_err(|_| self.problem("this number is too large"))
    }

    pub(super) fn integer_in(self, low: i64, high: i64) -> Read<i64> {
        let value = self.integer()?;
        if (low..=high).contains(&value) {
            return Ok(value);
        }
        Err(self.problem(format!("`{}` must be from {low} to {high}", self.key)))
    }

    pub(super) fn fraction(self) -> Read<f64> {
        let number = self.scalar_text()?.parse().ok().filter(|number| (0.0..=1.0).contains(number));
        number.ok_or_else(|| self.problem(format!("`{}` must be a number from 0 to 1", self.key)))
    }

    pub(super) fn duration_or_zero(self) -> Read<Duration> {
        parse_duration(&self.scalar_text()?).map_err(|message| self.problem(message))
    }

    pub(super) fn duration(self) -> Read<Duration> {
        let duration = self.duration_or_zero()?;
        if duration.is_zero() {
            return Err(self.problem(format!("`{}` must be longer than zero", self.key)));
        }
        Ok(duration)
    }

    pub(super) fn template_of(self, text: &str) -> Read<Template> {
        Template::parse(text).map_err(|error| self.problem(error.to_string()))
    }

    pub(super) fn template(self) -> Read<Template> {
        self.template_of(&self.scalar_text()?)
    }

    pub(super) fn located_template(self) -> Read<Located<Template>> {
        self.template_of(self.text()?.trim()).map(|template| self.locate(template))
    }

    pub(super) fn json_template(self) -> Read<JsonTemplate> {
        Ok(match self.value.get_ref() {
            DeValue::String(_) | DeValue::Datetime(_) => JsonTemplate::Text(self.template()?),
            DeValue::Integer(_) => JsonTemplate::Constant(self.integer()?.into()),
            DeValue::Boolean(flag) => JsonTemplate::Constant((*flag).into()),
            DeValue::Float(float) => {
                let number = float.as_str().parse().ok().and_then(serde_json::Number::from_f64);
                JsonTemplate::Constant(Json::Number(
                    number.ok_or_else(|| self.problem("JSON has no such number"))?,
                ))
            }
            DeValue::Array(_) => JsonTemplate::Array(self.list(Node::json_template)?),
            DeValue::Table(_) => JsonTemplate::Object(self.map(Node::json_template)?),
        })
    }

    pub(super) fn json_path_of(self, text: &str) -> Read<JsonPath> {
        JsonPath::parse(text).map_err(|message| match text.starts_with('$') {
            _ if JsonPath::limit_passed(text).is_some() => self.problem(message),
            true => self.problem(message).help("a key with punctuation is written $['like-this']"),
            false => self.problem(message).help(format!("a path starts with `$`, as in \"$.{text}\"")),
        })
    }

    pub(super) fn json_path(self) -> Read<JsonPath> {
        self.json_path_of(&self.text()?)
    }

    /// A command line. It is split before values are filled in, so a value is always one argument.
    pub(super) fn command(self) -> Read<Vec<Template>> {
        let words = if self.is_list() {
            self.list(Node::template)?
        } else {
            let words = shlex::split(&self.text()?).ok_or_else(|| self.problem("a quote is never closed"))?;
            if let Some(word) =
                words.iter().find(|word| ["|", "&&", "||", ";", ">", "<", ">>"].contains(&word.as_str()))
            {
                return Err(self
                    .problem(format!("no shell reads this command, so `{word}` would be an argument"))
                    .help(format!("write {} = [\"sh\", \"-c\", \"...\"]", self.key)));
            }
            rejoin_generators(words).iter().map(|word| self.template_of(word)).collect::<Read<_>>()?
        };
        if words.is_empty() {
            Err(self.problem("the command is empty"))
        } else {
            Ok(Template::command(words))
        }
    }

    /// The items of an array; any other value counts as an array of one.
    pub(super) fn items(self) -> Vec<Self> {
        match self.value.get_ref().as_array() {
            Some(items) => items.iter().map(|value| Node { key: self.key, value }).collect(),
            None => vec![self],
        }
    }

    pub(super) fn list<T>(self, read: impl Fn(Self) -> Read<T>) -> Read<Vec<T>> {
        self.items().into_iter().map(read).collect()
    }

    pub(super) fn entries(self) -> Read<Vec<Self>> {
        let table = self.value.get_ref().as_table().ok_or_else(|| self.expected("a table"))?;
        Ok(table.iter().map(|(key, value)| Node { key: key.get_ref(), value }).collect())
    }

    pub(super) fn map<T>(self, read: impl Fn(Self) -> Read<T>) -> Read<IndexMap<String, T>> {
        self.entries()?.into_iter().map(|entry| Ok((entry.key.to_owned(), read(entry)?))).collect()
    }

    pub(super) fn headers(self) -> Read<IndexMap<String, Template>> {
        let is_token = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c);
        self.map(|header| match !header.key.is_empty() && header.key.chars().all(is_token) {
            true => header.template(),
            false => Err(header.problem(format!("`{}` cannot be the name of a header", header.key))),
        })
    }

    pub(super) fn section<Shape: JsonSchema>(self, title: &'a str) -> Read<Section<'a>> {
        let table = self.value.get_ref().as_table().ok_or_else(|| self.expected("a table"))?;
        Section::new::<Shape>(title, self.value.span(), table)
    }
}

/// Undoes the split inside `{int 1..3}`, whose space does not end an argument.
fn rejoin_generators(words: Vec<String>) -> Vec<String> {
    let mut joined: Vec<String> = Vec::new();
    for word in words {
        match joined.last_mut() {
            Some(last) if ["{int", "{string", "{choice", "{text"].iter().any(|open| last.ends_with(open)) => {
                last.push(' ');
                last.push_str(&word);
            }
            _ => joined.push(word),
        }
    }
    joined
}
