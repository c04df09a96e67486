//! `[[stub]]`: what stands in for a host outside the copy.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::parse::format::{Headers, Name};
use super::route::Route;
use super::{Config, Destination, Located, Problem, Rule, Selector, TableSource, TableSpec};
use crate::template::{JsonTemplate, Template};

/// The table of the mail that was sent to the outside, unless the file has its own of that name.
pub const MAIL_TABLE: &str = "mail";
const MAIL_COLUMNS: [&str; 6] = ["host", "sender", "recipient", "subject", "message_id", "body"];

/// Answers one kind of request to an outside host, over HTTP and HTTPS.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct Stub {
    /// "host", "host:port" or "*.domain".
    pub host: Located<Destination>,
    /// A method and a path, such as "POST /v1/charges/{id}/refunds". `*` stands for any method, or the rest of a path.
    pub request: Route,
    /// The answer's status.
    #[serde(default = "ok")]
    #[schemars(range(min = 200, max = 599))]
    pub status: u16,
    /// The answer's headers.
    #[serde(default, with = "Headers")]
    pub headers: IndexMap<String, Template>,
    /// The answer's JSON body. Each field of the request is a value.
    pub json: Option<JsonTemplate>,
    /// The answer's plain body.
    pub text: Option<Template>,
    /// "header NAME", or a JSONPath into the request's fields. A key that comes again gets the first answer.
    pub idempotency_key: Option<Selector>,
    /// The table that gets a row for each request that had an effect.
    #[serde(default, with = "Name")]
    pub table: Option<Located<String>>,
    /// Columns that its table has even while no request has filled them.
    #[serde(default)]
    pub columns: Vec<String>,
}

fn ok() -> u16 {
    200
}

impl Stub {
    /// Every template in its answer.
    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        self.headers.values().chain(&self.text).chain(self.json.iter().flat_map(JsonTemplate::templates))
    }
}

/// The tables that stubs fill, and that of mail if an invariant reads it.
pub(super) fn tables(config: &Config) -> Vec<TableSpec> {
    let table = |name: Located<String>, source, columns: &[&str]| TableSpec {
        name,
        source,
        columns: columns.iter().map(|column| (*column).to_owned()).collect(),
        delimiter: None,
        types: IndexMap::new(),
    };
    let (mut tables, mut seen) = (Vec::new(), BTreeSet::new());
    for name in
        config.stubs.iter().filter_map(|stub| stub.table.as_ref()).filter(|name| seen.insert(name.as_str()))
    {
        let own = config.stubs.iter().filter(|stub| stub.table.as_deref() == Some(&name.value));
        let columns: BTreeSet<&str> = own.clone().flat_map(|it| &it.columns).map(String::as_str).collect();
        let stubs = own.map(|it| (it.host.host.clone(), it.request.to_string(), it.idempotency_key.clone()));
        tables.push(table(name.clone(), TableSource::Stub(stubs.collect()), &Vec::from_iter(columns)));
    }
    let mut names = config
        .operations
        .iter()
        .map(|it| &it.name)
        .chain(config.tables.iter().chain(&tables).map(|it| &it.name));
    if !names.any(|name| name.eq_ignore_ascii_case(MAIL_TABLE))
        && config.invariants.iter().any(|it| reads_mail(&it.rule))
    {
        tables.push(table(MAIL_TABLE.to_owned().into(), TableSource::Mail, &MAIL_COLUMNS));
    }
    tables
}

fn reads_mail(rule: &Rule) -> bool {
    let columns = match rule {
        Rule::Each { each, must } => {
            let sql = format!("{} {}", each.value, must.value).to_ascii_lowercase();
            let words: Vec<&str> =
                sql.split(|c: char| !c.is_alphanumeric()).filter(|it| !it.is_empty()).collect();
            return words.windows(2).any(|pair| matches!(pair, ["from" | "join", MAIL_TABLE]));
        }
        Rule::Unique(columns) | Rule::Conserved { columns, .. } => &columns[..],
        Rule::Agree { columns, .. } | Rule::Included(columns) | Rule::Acknowledged(columns) => columns,
    };
    columns.iter().any(|column| column.table.eq_ignore_ascii_case(MAIL_TABLE))
}

pub(super) fn problems(config: &Config) -> Vec<Problem> {
    let problem = |(index, stub): (usize, &Stub)| {
        let Stub { host, idempotency_key, request, .. } = stub;
        let path = format!("/{}", request.segments.join("/"));
        let takes_all = |other: &&Stub| {
            let is_as_wide = !path.ends_with('*') || other.request.segments.ends_with(&["*".to_owned()]);
            other.host.covers(host) && is_as_wide && other.request.matches(&request.method, &path).is_some()
        };
        let (message, help) = if let Some(earlier) = config.stubs[..index].iter().find(takes_all) {
            (
                format!(
                    "the stub for {request} never answers, since the one for {} comes first",
                    earlier.request
                ),
                "put the narrower one first",
            )
        } else if stub.table.is_some() && stub.status >= 400 {
            (
                format!("an answer of {} leaves no row, so this stub's `table` gets none", stub.status),
                "remove `table`",
            )
        } else if matches!(
            idempotency_key,
            Some(Selector::Cookie(_) | Selector::Field(_) | Selector::Matching(..))
        ) {
            (
                "this stub's `idempotency_key` is no part of a request".to_owned(),
                "write \"header NAME\", or a JSONPath",
            )
        } else if host.is_path() || host.host == "*" || host.host.parse::<std::net::IpAddr>().is_ok() {
            (
                "a stub stands in for a host's name".to_owned(),
                "write a name such as api.example.com or *.example.com",
            )
        } else if config.outside.is_open() {
            (
                "with `allow = [\"*\"]` the calls would reach the real host, and never this stub".to_owned(),
                "name the allowed hosts one by one under [outside]",
            )
        } else if config.outside.allow.iter().any(|allowed| allowed.host == host.host) {
            (format!("{} has a stub, and is allowed under [outside]", host.host), "remove one of the two")
        } else if host.host.split('.').next_back() == Some("localhost") {
            (
                "a service takes this name for itself, and asks no name server".to_owned(),
                "give the app an outside name",
            )
        } else {
            return None;
        };
        Some(Problem::new(&host.span, message).help(help))
    };
    config.stubs.iter().enumerate().filter_map(problem).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_takes_whole_segments() {
        for (route, request, expected) in [
            ("post /v1/charges", "POST /v1/charges", Some(vec![])),
            ("POST /v1/charges", "GET /v1/charges", None),
            ("POST /v1/charges", "POST /v1/charges/7", None),
            ("POST /v1/charges/{id}/refunds", "POST /v1/charges/ch_7/refunds", Some(vec![("id", "ch_7")])),
            ("GET /v1/{id}", "GET /v1/", None),
            ("* /v1/*", "PUT /v1/a/b", Some(vec![])),
            ("GET /", "GET /", Some(vec![])),
        ] {
            let (route, (method, path)) = (Route::parse(route).unwrap(), request.split_once(' ').unwrap());
            assert_eq!(route.matches(method, path), expected, "{route} and {request}");
        }
        for wrong in [
            "/v1",
            "POST v1",
            "POST https://a.example/v1",
            "GET /a?b=c",
            "GET /*/a",
            "GET /a{id}",
            "GET /:id",
        ] {
            assert_eq!(Route::parse(wrong), None, "{wrong}");
        }
    }
}
