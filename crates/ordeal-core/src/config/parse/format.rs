//! How each kind of value is written.

use std::fmt;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::{JsonSchema, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::convert::{mistake, read_with, schema, written_as};
use crate::config::{
    Column, ColumnType, Destination, JsonPath, Located, OutputFormat, Pattern, Route, Runner, Selector,
};
use crate::generator::Generator;
use crate::template::{JsonTemplate, Template, is_name};
use crate::{FaultKind, Placement};

/// Longer than anyone waits, and short enough that sums of durations cannot overflow.
const LONGEST_DURATION: Duration = Duration::from_secs(30 * 24 * 3600);
/// Each is a column of a view, and SQLite allows no more.
const MOST_VALUES: usize = 2_000;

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

// Defaults, for `#[serde(default = "...")]`.

pub(in crate::config) fn seconds<const COUNT: u64>() -> Duration {
    Duration::from_secs(COUNT)
}

pub(in crate::config) fn milliseconds<const COUNT: u64>() -> Duration {
    Duration::from_millis(COUNT)
}

pub(in crate::config) fn yes() -> bool {
    true
}

schema!(Template, |_| json_schema!({ "type": ["string", "number", "boolean"] }));
schema!(JsonTemplate, |_| json_schema!({}));
schema!(Placement, |_| json_schema!({ "type": "string", "enum": ["before", "in_flight", "after"] }));
schema!(OutputFormat, |_| json_schema!({ "type": "string", "enum": ["json", "jsonl", "ndjson", "csv"] }));
schema!(ColumnType, |_| json_schema!({ "type": "string", "enum": ["text", "number", "boolean"] }));
// Which kinds an adapter adds is known only later, so any name passes for now.
schema!(FaultKind, |_| {
    let names: Vec<&str> = FaultKind::BUILT_IN.iter().map(FaultKind::name).collect();
    json_schema!({ "type": "string", "anyOf": [{ "enum": names }, { "type": "string" }] })
});

read_with!(Runner, |name: String| name.parse::<Runner>().map_err(|error| error.to_string()));
read_with!(Destination, |text: String| text.parse::<Destination>().map_err(|error| error.to_string()));
read_with!(Route, |text: String| {
    Route::parse(&text).ok_or_else(|| {
    mistake(
        "a stub's request is a method and a path, without the host or a query",
        "for example \"POST /v1/charges/{id}/refunds\"; a `{name}` is a whole segment, and `*` may be the last",
    )
})
});
read_with!(JsonPath, |text: String| json_path(&text));

read_with!(Selector, |text: String| selector(&text));

fn selector(text: &str) -> Result<Selector, String> {
    // A JSONPath may have these words inside its quotes.
    let patterned = text.split_once(" matching ").filter(|_| JsonPath::parse(text).is_err());
    if let Some((part, pattern)) = patterned {
        return Ok(Selector::Matching(selector(part)?.into(), Pattern::parse(pattern)?));
    }
    match text.split_once([' ', ':']).map(|(kind, name)| (kind, name.trim())) {
        Some(("header", name)) => Ok(Selector::Header(name.to_ascii_lowercase())),
        Some(("cookie", name)) => Ok(Selector::Cookie(name.to_owned())),
        Some(("field", name)) => Ok(Selector::Field(name.to_owned())),
        None if text == "text" => Ok(Selector::Text),
        _ if !text.starts_with('$') => Err(mistake(
            format!("`{text}` names no part of a message"),
            format!(
                "write a JSONPath such as \"$.{text}\", or \"header {text}\"; an answer also has \"cookie NAME\", \"field NAME\" and \"text\""
            ),
        )),
        _ => json_path(text).map(Selector::Json),
    }
}

read_with!(Column, |text: String| match text.split_once('.').map(|it| (it.0.trim(), it.1.trim())) {
    Some((table, column)) if !table.is_empty() && !column.is_empty() => {
        Ok(Column { table: table.to_owned(), column: column.to_owned() })
    }
    _ => Err(mistake("expected a table and a column", "for example \"charges.order_id\"")),
});

fn json_path(text: &str) -> Result<JsonPath, String> {
    JsonPath::parse(text).map_err(|message| match text.starts_with('$') {
        _ if JsonPath::limit_passed(text).is_some() => message,
        true => mistake(message, "a key with punctuation is written $['like-this']"),
        false => mistake(message, format!("a path starts with `$`, as in \"$.{text}\"")),
    })
}

pub(super) fn template(text: &str) -> Result<Template, String> {
    Template::parse(text).map_err(|error| error.to_string())
}

/// Text or a number, as it was written.
#[derive(Deserialize, JsonSchema)]
#[schemars(description = "", extend("type" = ["string", "number"]))]
pub(super) struct Quantity(pub(super) String);

written_as!(WaitOrZero(Duration), |text: Quantity| parse_duration(&text.0));

written_as!(Wait(Duration), |wait: WaitOrZero| match wait.0.is_zero() {
    true => Err("this duration must be longer than zero".to_owned()),
    false => Ok(wait.0),
});

written_as!(Probability(f64), |number: Quantity| {
    let probability = number.0.parse().ok().filter(|it| (0.0..=1.0).contains(it));
    probability.ok_or_else(|| "expected a number from 0 to 1".to_owned())
});

written_as!(Name(Located<String>), |name: Located<String>| {
    match is_name(&name.replace('-', "_")) && !name.starts_with('-') {
        true => Ok(name),
        false => Err(mistake(
            format!("`{}` cannot be a name", *name),
            "use ASCII letters, digits, `_` and `-`, and start with a letter",
        )),
    }
});

written_as!(Reason(String), |reason: String| match reason.trim().is_empty() {
    true => Err("give a reason".to_owned()),
    false => Ok(reason),
});

written_as!(Url(Located<Template>), |url: Located<String>| {
    template(url.trim()).map(|value| Located { value, span: url.span })
});
written_as!(Urls(Vec<Located<Template>>), |urls: Vec<Url>| Ok(urls.into_iter().map(|url| url.0).collect()));

written_as!(Host(String), |host: String| match host.is_empty() || host.contains(['/', '*', ' ']) {
    true => Err("expected `host` or `host:port`, with no scheme, path or wildcard".to_owned()),
    false => Ok(host.to_ascii_lowercase()),
});
written_as!(Hosts(Vec<String>), |hosts: Vec<Host>| Ok(hosts.into_iter().map(|host| host.0).collect()));

written_as!(Link(Located<(String, String)>), |link: Located<String>| match link.split_once("->") {
    Some((caller, callee)) => {
        Ok(Located { value: (caller.trim().to_owned(), callee.trim().to_owned()), span: link.span.clone() })
    }
    None => Err(mistake("expected a caller and its callee", "for example \"orders -> payments\"")),
});
written_as!(Links(Vec<Located<(String, String)>>), |links: Vec<Link>| {
    Ok(links.into_iter().map(|link| link.0).collect())
});

written_as!(DataPath(String), |path: String| match path.trim_end_matches('/') {
    path if path.starts_with('/') => Ok(path.to_owned()),
    _ => Err(mistake(
        "expected an absolute path, such as \"/data\"",
        "this is only the name by which tables find the folder that Ordeal makes",
    )),
});

written_as!(Delimiter(char), |text: String| {
    text.parse().ok().filter(|c| !['"', '\r', '\n'].contains(c)).ok_or_else(|| {
        mistake(
            "`delimiter` must be one character, and no quote or line break",
            r#"for example ";", or "\t" in double quotes for a tab"#,
        )
    })
});

written_as!(
    #[derive(PartialEq, Eq, Hash)]
    HeaderName(String),
    |name: String| {
        match !name.is_empty()
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c))
        {
            true => Ok(name),
            false => Err(format!("`{name}` cannot be the name of a header")),
        }
    }
);
written_as!(Headers(IndexMap<String, Template>), |headers: IndexMap<HeaderName, Template>| {
    Ok(headers.into_iter().map(|(name, value)| (name.0, value)).collect())
});

written_as!(
    #[derive(PartialEq, Eq, Hash)]
    ValueName(String),
    |name: String| {
        match is_name(&name) && matches!(Generator::parse(&name), Ok(None)) {
            true => Ok(name),
            false => Err(mistake(
                format!("`{name}` cannot name a value"),
                "use ASCII letters, digits and `_`, start with a letter, and avoid `uuid` and `null`",
            )),
        }
    }
);
written_as!(Values(IndexMap<String, JsonTemplate>), |values: IndexMap<ValueName, JsonTemplate>| named(
    values
));
written_as!(Captures(IndexMap<String, Selector>), |values: IndexMap<ValueName, Selector>| named(values));

fn named<T>(values: IndexMap<ValueName, T>) -> Result<IndexMap<String, T>, String> {
    if values.len() > MOST_VALUES {
        return Err(format!("this is over the limit of {MOST_VALUES} values"));
    }
    Ok(values.into_iter().map(|(name, value)| (name.0, value)).collect())
}

written_as!(Equalities(Vec<(JsonPath, JsonTemplate)>), |pairs: IndexMap<JsonPath, JsonTemplate>| {
    Ok(pairs.into_iter().collect())
});

#[derive(Deserialize)]
#[serde(untagged)]
enum CommandLine {
    Line(String),
    Words(Vec<String>),
}

schema!(CommandLine, |generator| {
    json_schema!({ "type": ["string", "array"], "items": Template::json_schema(generator) })
});

written_as!(Command(Vec<Template>), |line: CommandLine| command(line));
written_as!(LocatedCommand(Located<Vec<Template>>), |command: Located<Command>| {
    Ok(Located { value: command.value.0, span: command.span })
});

/// A line is split before values are filled in, so a value is always one argument.
fn command(line: CommandLine) -> Result<Vec<Template>, String> {
    let words = match line {
        CommandLine::Words(words) => words,
        CommandLine::Line(line) => {
            let words = shlex::split(&line).ok_or("a quote is never closed")?;
            let is_operator =
                |word: &&String| ["|", "&&", "||", ";", ">", "<", ">>"].contains(&word.as_str());
            if let Some(word) = words.iter().find(is_operator) {
                let message = format!("no shell reads this command, so `{word}` would be an argument");
                return Err(mistake(message, r#"write it as ["sh", "-c", "..."]"#));
            }
            rejoin_generators(words)
        }
    };
    if words.is_empty() {
        return Err("the command is empty".to_owned());
    }
    words.iter().map(|word| template(word)).collect::<Result<_, _>>().map(Template::command)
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

/// Not derived, since an untagged enum loses the place and the message of a mistake inside it.
impl<'de> Deserialize<'de> for JsonTemplate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(JsonVisitor)
    }
}

struct JsonVisitor;

impl<'de> Visitor<'de> for JsonVisitor {
    type Value = JsonTemplate;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<JsonTemplate, E> {
        template(text).map(JsonTemplate::Text).map_err(E::custom)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<JsonTemplate, E> {
        Ok(JsonTemplate::Constant(flag.into()))
    }

    fn visit_i64<E>(self, whole: i64) -> Result<JsonTemplate, E> {
        Ok(JsonTemplate::Constant(whole.into()))
    }

    fn visit_f64<E: Error>(self, float: f64) -> Result<JsonTemplate, E> {
        let number =
            serde_json::Number::from_f64(float).ok_or_else(|| E::custom("JSON has no such number"))?;
        Ok(JsonTemplate::Constant(number.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<JsonTemplate, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items)).map(JsonTemplate::Array)
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<JsonTemplate, A::Error> {
        IndexMap::deserialize(MapAccessDeserializer::new(fields)).map(JsonTemplate::Object)
    }
}
