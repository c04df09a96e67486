//! `[[table]]`: where evidence is read from.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::column::{ColumnType, OutputFormat};
use super::parse::format::{Delimiter, Name};
use super::parse::table::{SourceKeys, unread_source};
use super::{JsonPath, Located, Selector};
use crate::template::Template;

/// The tables that always exist.
pub const BUILT_IN_TABLES: [&str; 5] = ["history", "faults", "calls", "logs", "spans"];

/// One table of evidence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TableSpec {
    /// The name that queries use.
    #[serde(with = "Name")]
    pub name: Located<String>,
    /// Where its rows come from.
    #[serde(skip_deserializing, default = "unread_source")]
    #[schemars(!skip_deserializing, flatten, with = "SourceKeys")]
    pub source: TableSource,
    /// Columns that exist even when no row has them, for sources without a schema.
    #[serde(default)]
    pub columns: Vec<String>,
    // Saved regressions have a digest of this struct, so a key that is not used must leave no mark.
    /// What separates the fields of CSV.
    #[serde(default, with = "Delimiter", skip_serializing_if = "Option::is_none")]
    pub delimiter: Option<char>,
    /// The types that are given to columns of CSV.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub types: IndexMap<String, ColumnType>,
}

/// Where a table's rows come from. Templates may use `${ENV}` and values bound by setup.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TableSource {
    /// `postgres = "postgres://app@db/payments"`.
    Postgres {
        /// The connection string.
        #[serde(skip)]
        url: Located<Template>,
        /// The query; by default, all of the table that has the same name.
        query: Located<String>,
    },
    /// `mysql = "mysql://app@db/payments"`, which also serves MariaDB.
    Mysql {
        /// The connection string.
        #[serde(skip)]
        url: Located<Template>,
        /// The query; by default, all of the table that has the same name.
        query: Located<String>,
    },
    /// `sqlite = "orders:/data/orders.db"`.
    Sqlite {
        /// The service whose file it is.
        service: Located<String>,
        /// The file's path in that service.
        path: String,
        /// The query; by default, all of the table that has the same name.
        query: Located<String>,
    },
    /// `redis = "redis://cache/0"`.
    Redis {
        /// The connection string.
        #[serde(skip)]
        url: Located<Template>,
        /// A glob that picks the keys; `*` by default.
        keys: String,
        /// `row = "key"`: a row for each key, and not for each item.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        by_key: bool,
    },
    /// `mongodb = "mongodb://db/shop"`.
    Mongodb {
        /// The connection string.
        #[serde(skip)]
        url: Located<Template>,
        /// By default, the one that has the table's name.
        collection: String,
    },
    /// `kafka = "broker:9092"`.
    Kafka {
        /// The address of a broker.
        #[serde(skip)]
        url: Located<Template>,
        /// By default, the one that has the table's name.
        topic: String,
    },
    /// The `table` of some stubs. Holds the host, the request and the idempotency key of each.
    Stub(Vec<(String, String, Option<Selector>)>),
    /// The mail that was sent to the outside.
    Mail,
    /// `http = "http://orders:8000/orders"`.
    Http {
        /// The first page.
        url: Located<Template>,
        /// Headers for every page.
        #[serde(skip)]
        headers: IndexMap<String, Template>,
        /// Each match is a row. By default, each item of a top-level array, or else the whole body.
        rows: Option<JsonPath>,
        /// How to get the further pages. A `Link: rel="next"` header is followed in any case.
        paging: Option<Paging>,
    },
    /// `service = "db"` with `run = "..."`.
    Command {
        /// The service it runs in.
        service: Located<String>,
        /// The program and its arguments.
        run: Vec<Template>,
        /// What it prints.
        format: OutputFormat,
        /// For JSON, as for HTTP.
        rows: Option<JsonPath>,
    },
    /// `collector = "name"`: read by a collector that an embedder registers.
    Custom {
        /// The collector's name.
        collector: String,
    },
}

/// How an HTTP table continues after its first page.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Paging {
    /// `paging = { next = "$.next" }`: the body holds the next page's URL.
    NextUrl(JsonPath),
    /// `paging = { next = "$.cursor", param = "after" }`: the body holds a query parameter's value.
    Cursor {
        /// Where the cursor is.
        next: JsonPath,
        /// The query parameter that takes it.
        param: String,
    },
    /// `paging = { page = "page" }`: this query parameter counts up, from its value in the URL or
    /// from 1, until a page is empty.
    Page(String),
    /// `paging = { offset = "offset" }`: this query parameter is the number of rows read so far.
    Offset(String),
}

impl TableSpec {
    /// The SQL that reads it, if its store takes SQL. In the default query the name is quoted, since `user`
    /// or `order` would otherwise mean something else.
    pub fn sql(&self) -> Option<String> {
        let name = &self.name.value;
        let (query, quoted) = match &self.source {
            // PostgreSQL does this to a name without quotes, such as the one that the table was made with.
            TableSource::Postgres { query, .. } => (query, format!("\"{}\"", name.to_ascii_lowercase())),
            TableSource::Mysql { query, .. } => (query, format!("`{name}`")),
            TableSource::Sqlite { query, .. } => (query, format!("\"{name}\"")),
            _ => return None,
        };
        let is_default = query.span == self.name.span;
        Some(if is_default { format!("select * from {quoted}") } else { query.value.clone() })
    }

    /// The connection string of its server, if it has one.
    pub fn server(&self) -> Option<&Located<Template>> {
        match &self.source {
            TableSource::Postgres { url, .. }
            | TableSource::Mysql { url, .. }
            | TableSource::Redis { url, .. }
            | TableSource::Mongodb { url, .. }
            | TableSource::Kafka { url, .. } => Some(url),
            _ => None,
        }
    }

    /// Every template in its definition.
    pub fn templates(&self) -> Vec<&Template> {
        match &self.source {
            TableSource::Http { url, headers, .. } => headers.values().chain([&url.value]).collect(),
            TableSource::Command { run, .. } => run.iter().collect(),
            _ => self.server().map(|url| &url.value).into_iter().collect(),
        }
    }
}
