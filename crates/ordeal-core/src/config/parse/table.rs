//! The keys of `[[table]]` that make its source.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::convert::{mistake, written_as};
use super::format::{Command, Headers, Url};
use super::section::{Read, Section, keys};
use crate::config::{JsonPath, Located, OutputFormat, Paging, TableSource, TableSpec};
use crate::template::Template;

const SOURCES: [(&str, &[&str]); 9] = [
    ("postgres", &["query"]),
    ("mysql", &["query"]),
    ("sqlite", &["query"]),
    ("redis", &["keys", "row"]),
    ("mongodb", &["collection"]),
    ("kafka", &["topic"]),
    ("http", &["headers", "rows", "paging"]),
    ("run", &["service", "format", "rows"]),
    ("collector", &[]),
];

#[derive(Deserialize, JsonSchema)]
pub(in crate::config) struct SourceKeys {
    /// A connection string.
    postgres: Option<Url>,
    /// A connection string, also for MariaDB.
    mysql: Option<Url>,
    /// A service and a path in it, such as "orders:/data/orders.db".
    sqlite: Option<ServiceFile>,
    /// A connection string.
    redis: Option<Url>,
    /// A connection string.
    mongodb: Option<Url>,
    /// A broker, such as "broker:9092".
    kafka: Option<Url>,
    /// A URL that gives JSON.
    http: Option<Url>,
    /// A program and its arguments. No shell reads them.
    run: Option<Command>,
    /// The name of a collector that your harness registers.
    collector: Option<String>,
    /// By default, all of the table that has the same name.
    query: Option<Located<String>>,
    /// A glob of Redis keys.
    keys: Option<String>,
    /// What a row of Redis stands for; by default, an item.
    row: Option<RedisRow>,
    /// By default, the collection that has the same name.
    collection: Option<String>,
    /// By default, the topic that has the same name.
    topic: Option<String>,
    /// Request headers.
    #[serde(default, with = "Headers")]
    headers: IndexMap<String, Template>,
    /// A JSONPath; each match is a row.
    rows: Option<JsonPath>,
    paging: Option<PagingKeys>,
    /// The service that `run` runs in.
    service: Option<Located<String>>,
    /// What `run` prints.
    format: Option<OutputFormat>,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum RedisRow {
    Item,
    Key,
}

/// How an HTTP table continues.
#[derive(Deserialize, JsonSchema)]
struct PagingKeys {
    /// The JSONPath of the next URL, or of a cursor.
    next: Option<JsonPath>,
    /// The query parameter that takes the cursor.
    param: Option<String>,
    /// The query parameter that counts pages.
    page: Option<String>,
    /// The query parameter that counts rows.
    offset: Option<String>,
}

written_as!(ServiceFile((Located<String>, String)), |text: Located<String>| match text.split_once(":/") {
    Some((service, path)) if !service.is_empty() => {
        Ok((Located { value: service.to_owned(), span: text.span.clone() }, format!("/{path}")))
    }
    _ => Err(mistake(
        "expected a service and the file's absolute path in it",
        "for example \"orders:/data/orders.db\"",
    )),
});

/// Holds the place of the source until [`table`] has read it.
pub(in crate::config) fn unread_source() -> TableSource {
    TableSource::Custom { collector: String::new() }
}

pub(super) fn table(section: &Section<'_>) -> Read<TableSpec> {
    let plain: TableSpec = keys(section)?;
    let source = source(section, &plain.name)?;
    let is_csv = matches!(source, TableSource::Command { format: OutputFormat::Csv, .. });
    if let Some(key) = ["delimiter", "types"].into_iter().find(|key| !is_csv && section.get(key).is_some()) {
        return Err(section
            .problem_at(key, format!("`{key}` is only for a command that prints CSV"))
            .help("remove it, or use `run` with `format = \"csv\"`"));
    }
    Ok(TableSpec { source, ..plain })
}

fn source(section: &Section<'_>, name: &Located<String>) -> Read<TableSource> {
    let it: SourceKeys = keys(section)?;
    section.one_form(&SOURCES)?;
    if let Some(paging) = section.get("paging") {
        paging.one_form(&[("next", &["param"]), ("page", &[]), ("offset", &[])])?;
    }
    let whole_table = || Located { value: format!("select * from {}", name.value), span: name.span.clone() };
    let query = it.query.unwrap_or_else(whole_table);
    Ok(if let Some(Url(url)) = it.postgres {
        TableSource::Postgres { url, query }
    } else if let Some(Url(url)) = it.mysql {
        TableSource::Mysql { url, query }
    } else if let Some(ServiceFile((service, path))) = it.sqlite {
        TableSource::Sqlite { service, path, query }
    } else if let Some(Url(url)) = it.redis {
        let keys = it.keys.unwrap_or_else(|| "*".to_owned());
        TableSource::Redis { url, keys, by_key: it.row == Some(RedisRow::Key) }
    } else if let Some(Url(url)) = it.mongodb {
        TableSource::Mongodb { url, collection: it.collection.unwrap_or_else(|| name.value.clone()) }
    } else if let Some(Url(url)) = it.kafka {
        TableSource::Kafka { url, topic: it.topic.unwrap_or_else(|| name.value.clone()) }
    } else if let Some(Url(url)) = it.http {
        TableSource::Http { url, headers: it.headers, rows: it.rows, paging: it.paging.and_then(paging) }
    } else if let Some(Command(run)) = it.run {
        let service = it.service.ok_or_else(|| section.needs("service"))?;
        TableSource::Command { service, run, format: it.format.unwrap_or(OutputFormat::Json), rows: it.rows }
    } else {
        TableSource::Custom { collector: it.collector.ok_or_else(|| section.needs("collector"))? }
    })
}

fn paging(PagingKeys { next, param, page, offset }: PagingKeys) -> Option<Paging> {
    match (next, param) {
        (Some(next), Some(param)) => Some(Paging::Cursor { next, param }),
        (Some(next), None) => Some(Paging::NextUrl(next)),
        (None, _) => page.map(Paging::Page).or(offset.map(Paging::Offset)),
    }
}
