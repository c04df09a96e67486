//! `[compose]`, from a configuration or from the copy of it in a trace.

use std::collections::HashSet;

use ordeal_core::FaultKind;
use ordeal_core::config::{BUILT_IN_TABLES, closest, has_table};
use serde_json::{Map, Value as Json};

use crate::{ImportError, Result, refuse};

const MOST_REQUESTS: usize = 1000;
const KEYS: [&str; 19] = [
    "base_url",
    "health_path",
    "project_name",
    "file",
    "trace_dir",
    "services",
    "initial_state",
    "keep_running",
    "faults",
    "steps",
    "max_time",
    "seed",
    "fault_probability",
    "delay_seconds",
    "request_timeout",
    "startup_timeout",
    "replay_attempts",
    "workload_mutations",
    "requests",
];
const REQUEST_KEYS: [&str; 11] = [
    "name",
    "method",
    "path",
    "headers",
    "json",
    "json_body",
    "expect_status",
    "expect_json",
    "capture",
    "requires",
    "faultable",
];
const FAULTS: [FaultKind; 4] =
    [FaultKind::Kill, FaultKind::Restart, FaultKind::DelayResponse, FaultKind::CorruptResponse];

/// What a `[compose]` table says, with its defaults filled in.
#[derive(Clone, Debug)]
pub struct Settings {
    pub(crate) base_url: String,
    pub(crate) health_path: String,
    /// The configuration's own `[outside]`. A trace has none, since it may come from anyone.
    pub(crate) outside: Option<toml::Table>,
    pub(crate) file: String,
    pub(crate) services: Vec<String>,
    pub(crate) initial_state: Map<String, Json>,
    pub(crate) faults: Vec<FaultKind>,
    pub(crate) steps: i64,
    pub(crate) max_time: f64,
    pub(crate) seed: i64,
    pub(crate) fault_probability: f64,
    pub(crate) request_timeout: f64,
    pub(crate) startup_timeout: f64,
    pub(crate) replay_attempts: i64,
    pub(crate) requests: Vec<Request>,
    /// The keys that are set and have no effect here.
    pub(crate) ignored: Vec<&'static str>,
}

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) name: String,
    /// The name of the operation that it becomes.
    pub(crate) operation: String,
    pub(crate) method: String,
    pub(crate) path: String,
    pub(crate) headers: Map<String, Json>,
    pub(crate) json: Option<Json>,
    pub(crate) expect_status: Vec<i64>,
    pub(crate) expect_json: Map<String, Json>,
    pub(crate) capture: Vec<(String, String)>,
    pub(crate) requires: Vec<String>,
    pub(crate) faultable: bool,
}

impl Request {
    pub(crate) fn is_safe(&self) -> bool {
        ["GET", "HEAD", "OPTIONS"].contains(&self.method.as_str())
    }
}

impl Settings {
    /// The settings in a configuration. `None` if it is not TOML with a `[compose]` table.
    pub fn parse(text: &str) -> Option<Result<Self>> {
        let document: Json = has_table(text, "compose").then(|| toml::from_str(text).ok())??;
        let outside = document.get("outside").map(toml::Table::try_from).transpose();
        Some(match document.get("operation") {
            Some(_) => {
                refuse("it has both [compose] and [[operation]]; keep one, as `ordeal convert` prints it")
            }
            None => match outside {
                Ok(outside) => Self::read(&document["compose"]).map(|settings| Self { outside, ..settings }),
                Err(_) => refuse("`outside` must be a table, as in [outside]"),
            },
        })
    }

    /// Whether a configuration is only for that tool's runners of Python code.
    pub fn is_for_other_runners(text: &str) -> bool {
        let own = ["compose", "operation", "app"];
        let document = toml::de::DeTable::parse(text).map(toml::Spanned::into_inner);
        document.is_ok_and(|it| !it.is_empty() && own.iter().all(|key| !it.contains_key(*key)))
    }

    /// The Compose file.
    pub fn file(&self) -> &str {
        &self.file
    }

    /// A sentence on what is set and has no effect, if anything is.
    pub fn note(&self) -> Option<String> {
        (!self.ignored.is_empty())
            .then(|| format!("These keys of [compose] have no effect here: {}.", self.ignored.join(", ")))
    }

    pub(crate) fn read(compose: &Json) -> Result<Self> {
        let table = Table::new("compose".to_owned(), compose, &KEYS)?;
        let services = table.texts("services")?;
        let faults = match table.get("faults") {
            None => FAULTS[if services.is_empty() { 2 } else { 0 }..].to_vec(),
            Some(_) => table.texts("faults")?.into_iter().map(FaultKind::from).collect(),
        };
        if let Some(unknown) = faults.iter().find(|kind| !FAULTS.contains(kind)) {
            return refuse(format!(
                "compose.faults has `{unknown}`, but takes only kill, restart, delay_response and corrupt_response; \
                 `ordeal convert` prints a file that can have the others"
            ));
        }
        if services.is_empty() && faults.iter().any(|kind| FAULTS[..2].contains(kind)) {
            return refuse("compose.faults has kill or restart, so compose.services must name what to stop");
        }
        let listed = table.list("requests")?;
        if listed.len() > MOST_REQUESTS {
            return refuse(format!("compose.requests passes the limit of {MOST_REQUESTS} requests"));
        }
        let mut requests =
            listed.iter().zip(1..).map(|(it, number)| request(it, number)).collect::<Result<Vec<_>>>()?;
        if requests.is_empty() {
            requests.push(request(&serde_json::json!({ "name": "root" }), 1)?);
        }
        if let Some(twice) =
            requests.iter().find(|it| requests.iter().filter(|other| other.name == it.name).count() > 1)
        {
            return refuse(format!("two of compose.requests are named `{}`; rename one", twice.name));
        }
        name_operations(&mut requests);
        let set = [
            ("project_name", table.text("project_name")?.is_some_and(|name| !name.is_empty())),
            ("trace_dir", table.text("trace_dir")?.is_some_and(|folder| folder != ".ordeal/traces")),
            ("keep_running", table.typed("keep_running", "true or false", Json::as_bool)? == Some(true)),
            ("delay_seconds", table.number("delay_seconds", 0.5, 0.0..=1e6)? != 0.5),
            ("workload_mutations", table.number("workload_mutations", 0.0, 0.0..=1e8)? >= 1.0),
        ];
        let base_url =
            table.text("base_url")?.ok_or_else(|| ImportError("[compose] needs `base_url`".to_owned()))?;
        Ok(Self {
            outside: None,
            base_url: base_url.trim_end_matches('/').to_owned(),
            health_path: table.text("health_path")?.unwrap_or_else(|| "/".to_owned()),
            file: table.text("file")?.unwrap_or_else(|| "compose.yaml".to_owned()),
            initial_state: table.map("initial_state")?,
            steps: table.number("steps", 50.0, 1.0..=1e8)? as i64,
            max_time: table.number("max_time", 60.0, 0.001..=2e6)?,
            seed: table
                .get("seed")
                .and_then(Json::as_i64)
                .map_or_else(|| table.number("seed", 42.0, -9e18..=9e18).map(|it| it as i64), Ok)?,
            fault_probability: table.number("fault_probability", 0.3, 0.0..=1.0)?,
            request_timeout: table.number("request_timeout", 5.0, 0.001..=1e6)?,
            startup_timeout: table.number("startup_timeout", 30.0, 0.001..=1e6)?,
            replay_attempts: table.number("replay_attempts", 3.0, 1.0..=1000.0)? as i64,
            ignored: set.into_iter().filter_map(|(key, is_set)| is_set.then_some(key)).collect(),
            services,
            faults,
            requests,
        })
    }
}

fn name_operations(requests: &mut [Request]) {
    let mut taken: HashSet<String> = BUILT_IN_TABLES.map(str::to_owned).into();
    for request in requests {
        let mut name = request.name.replace(|c: char| !c.is_alphanumeric() && c != '-', "_");
        if !name.starts_with(|c: char| c.is_alphabetic() || c == '_') {
            name.insert(0, '_');
        }
        while !taken.insert(name.to_lowercase()) {
            name.push('_');
        }
        request.operation = name;
    }
}

fn request(value: &Json, number: usize) -> Result<Request> {
    let table = Table::new(format!("compose.requests[{number}]"), value, &REQUEST_KEYS)?;
    let statuses = match table.get("expect_status") {
        Some(Json::Array(statuses)) => statuses.clone(),
        one => one.cloned().into_iter().collect(),
    };
    let status =
        |status: &Json| number_of(status).filter(|it| (100.0..600.0).contains(it)).map(|it| it as i64);
    let path_of = |(name, path): (String, Json)| Some((name, path.as_str()?.to_owned()));
    let mut request = Request {
        name: table.text("name")?.map_or_else(|| format!("request-{number}"), |name| name.trim().to_owned()),
        operation: String::new(),
        method: table
            .text("method")?
            .map_or_else(|| "GET".to_owned(), |method| method.trim().to_ascii_uppercase()),
        path: table.text("path")?.unwrap_or_else(|| "/".to_owned()),
        headers: table.map("headers")?,
        json: table.get("json").or(table.get("json_body")).cloned(),
        expect_status: statuses
            .iter()
            .map(status)
            .collect::<Option<_>>()
            .ok_or_else(|| table.wrong("expect_status", "statuses from 100 to 599"))?,
        expect_json: table.map("expect_json")?,
        capture: table
            .map("capture")?
            .into_iter()
            .map(path_of)
            .collect::<Option<_>>()
            .ok_or_else(|| table.wrong("capture", "a table of paths"))?,
        requires: table.texts("requires")?,
        faultable: false,
    };
    if request.name.is_empty() {
        return Err(table.wrong("name", "more than spaces"));
    }
    if request.method.is_empty() || !request.method.chars().all(|c| c.is_ascii_alphabetic()) {
        return Err(table.wrong("method", "letters only"));
    }
    let faultable = table.get("faultable").map_or(Some(request.is_safe()), Json::as_bool);
    request.faultable = faultable.ok_or_else(|| table.wrong("faultable", "true or false"))?;
    Ok(request)
}

/// As Python's `float` reads it.
fn number_of(value: &Json) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())
}

struct Table<'a> {
    path: String,
    fields: &'a Map<String, Json>,
}

impl<'a> Table<'a> {
    fn new(path: String, value: &'a Json, keys: &[&str]) -> Result<Self> {
        let Some(fields) = value.as_object() else { return refuse(format!("{path} must be a table")) };
        let Some(unknown) = fields.keys().find(|key| !keys.contains(&key.as_str())) else {
            return Ok(Self { path, fields });
        };
        refuse(match closest(unknown, keys.iter().copied()) {
            Some(meant) => format!("unknown key `{unknown}` in {path}; did you mean `{meant}`?"),
            None => format!("unknown key `{unknown}` in {path}; expected one of: {}", keys.join(", ")),
        })
    }

    fn get(&self, key: &str) -> Option<&'a Json> {
        self.fields.get(key).filter(|value| !value.is_null())
    }

    fn wrong(&self, key: &str, expected: &str) -> ImportError {
        ImportError(format!("{}.{key} must be {expected}", self.path))
    }

    fn typed<T>(&self, key: &str, expected: &str, read: impl Fn(&Json) -> Option<T>) -> Result<Option<T>> {
        self.get(key).map(|value| read(value).ok_or_else(|| self.wrong(key, expected))).transpose()
    }

    fn text(&self, key: &str) -> Result<Option<String>> {
        self.typed(key, "a string", |value| value.as_str().map(str::to_owned))
    }

    fn list(&self, key: &str) -> Result<Vec<Json>> {
        self.typed(key, "a list", |value| value.as_array().cloned()).map(Option::unwrap_or_default)
    }

    fn texts(&self, key: &str) -> Result<Vec<String>> {
        let texts =
            |value: &Json| value.as_array()?.iter().map(|it| it.as_str().map(str::to_owned)).collect();
        self.typed(key, "a list of strings", texts).map(Option::unwrap_or_default)
    }

    fn map(&self, key: &str) -> Result<Map<String, Json>> {
        self.typed(key, "a table", |value| value.as_object().cloned()).map(Option::unwrap_or_default)
    }

    fn number(&self, key: &str, default: f64, range: std::ops::RangeInclusive<f64>) -> Result<f64> {
        let expected = format!("a number from {} to {}", range.start(), range.end());
        Ok(self
            .typed(key, &expected, |value| number_of(value).filter(|it| range.contains(it)))?
            .unwrap_or(default))
    }
}
