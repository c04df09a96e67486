//! Which tables are read together, and by what.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ordeal_core::config::{TableSource, TableSpec};
use ordeal_core::{Table, Unreadable};

use super::failure::Failure;
use super::rows::{Rows, Snapshot};
#[cfg(feature = "servers")]
use super::server::Server;
use super::{Access, Collector, command, http, json, sqlite};

/// A place that holds tables. Tables whose stores are equal are read in one snapshot.
#[derive(PartialEq)]
pub(super) enum Store<'a> {
    #[cfg(feature = "postgres")]
    Postgres(Server),
    #[cfg(feature = "mysql")]
    Mysql(Server),
    #[cfg(feature = "redis")]
    Redis(Server),
    #[cfg(feature = "mongodb")]
    Mongodb(Server),
    #[cfg(feature = "kafka")]
    Kafka(Server),
    /// The stand-ins for outside hosts.
    Received,
    Sqlite {
        service: &'a str,
        path: &'a str,
    },
    Http(&'a TableSpec),
    Command(&'a TableSpec),
    Custom(&'a str),
    /// The table's definition leads nowhere.
    Unusable(Failure),
}

impl<'a> Store<'a> {
    #[cfg_attr(not(feature = "servers"), expect(unused_variables))]
    pub(super) fn of(table: &'a TableSpec, access: &dyn Access) -> Self {
        match &table.source {
            #[cfg(feature = "postgres")]
            TableSource::Postgres { url, .. } => {
                Server::at(url, &super::postgres::URLS, access).map_or_else(Self::Unusable, Self::Postgres)
            }
            #[cfg(not(feature = "postgres"))]
            TableSource::Postgres { .. } => Self::left_out("postgres"),
            #[cfg(feature = "mysql")]
            TableSource::Mysql { url, .. } => {
                Server::at(url, &super::mysql::URLS, access).map_or_else(Self::Unusable, Self::Mysql)
            }
            #[cfg(not(feature = "mysql"))]
            TableSource::Mysql { .. } => Self::left_out("mysql"),
            #[cfg(feature = "redis")]
            TableSource::Redis { url, .. } => {
                Server::at(url, &super::redis::URLS, access).map_or_else(Self::Unusable, Self::Redis)
            }
            #[cfg(not(feature = "redis"))]
            TableSource::Redis { .. } => Self::left_out("redis"),
            #[cfg(feature = "mongodb")]
            TableSource::Mongodb { url, .. } => {
                Server::at(url, &super::mongodb::URLS, access).map_or_else(Self::Unusable, Self::Mongodb)
            }
            #[cfg(not(feature = "mongodb"))]
            TableSource::Mongodb { .. } => Self::left_out("mongodb"),
            #[cfg(feature = "kafka")]
            TableSource::Kafka { url, .. } => {
                Server::at(url, &super::kafka::URLS, access).map_or_else(Self::Unusable, Self::Kafka)
            }
            #[cfg(not(feature = "kafka"))]
            TableSource::Kafka { .. } => Self::left_out("kafka"),
            TableSource::Stub(_) | TableSource::Mail => Self::Received,
            TableSource::Sqlite { service, path, .. } => Self::Sqlite { service, path },
            TableSource::Http { .. } => Self::Http(table),
            TableSource::Command { .. } => Self::Command(table),
            TableSource::Custom { collector } => Self::Custom(collector),
        }
    }

    #[cfg(not(all(
        feature = "kafka",
        feature = "mongodb",
        feature = "mysql",
        feature = "postgres",
        feature = "redis"
    )))]
    fn left_out(feature: &str) -> Self {
        Self::Unusable(Failure::misconfigured(format!(
            "this build of Ordeal lacks the `{feature}` feature; build it with that feature, or use `run`"
        )))
    }

    pub(super) async fn read(
        &self,
        tables: &[&TableSpec],
        access: &dyn Access,
        custom: &HashMap<String, Arc<dyn Collector>>,
        limit: Duration,
    ) -> Snapshot {
        let queries: Vec<String> = tables.iter().filter_map(|table| table.sql()).collect();
        let queries: Vec<&str> = queries.iter().map(String::as_str).collect();
        match self {
            #[cfg(feature = "postgres")]
            Self::Postgres(server) => super::postgres::read(server, &queries, access, limit).await,
            #[cfg(feature = "mysql")]
            Self::Mysql(server) => super::mysql::read(server, &queries, access, limit).await,
            #[cfg(feature = "redis")]
            Self::Redis(server) => super::redis::read(server, tables, access).await,
            #[cfg(feature = "mongodb")]
            Self::Mongodb(server) => super::mongodb::read(server, tables, access).await,
            #[cfg(feature = "kafka")]
            Self::Kafka(server) => super::kafka::read(server, tables, access).await,
            Self::Received => Ok(tables.iter().map(|table| received(table, access)).collect()),
            Self::Sqlite { service, path } => sqlite::read(service, path, &queries, access, limit).await,
            Self::Http(table) => Ok(vec![http::read(table, access).await]),
            Self::Command(table) => Ok(vec![command::read(table, access).await]),
            Self::Custom(name) => match custom.get(*name) {
                Some(collector) => {
                    let names: Vec<&str> = tables.iter().map(|table| table.name.as_str()).collect();
                    checked(name, tables, collector.read(&names, access).await)
                }
                None => Err(Failure::misconfigured(format!(
                    "no collector named `{name}` is registered; a program that embeds Ordeal adds one \
                     with `Workload::register_collector`"
                ))),
            },
            Self::Unusable(failure) => Err(failure.clone()),
        }
    }
}

fn received(table: &TableSpec, access: &dyn Access) -> Result<Rows, Failure> {
    let name = Some(table.name.as_str()).filter(|_| table.source != TableSource::Mail);
    let documents = access.received(name).ok_or_else(|| {
        Failure::misconfigured("nothing stands in for outside hosts here, since the app is not a sealed copy")
    })?;
    let mut rows = Rows::default();
    documents.iter().try_for_each(|document| json::push_value(&mut rows, document))?;
    rows.declare(&table.columns).map(|()| rows)
}

/// Holds an embedder's results to the rules that the built-in collectors follow.
fn checked(collector: &str, specs: &[&TableSpec], results: Vec<Result<Table, Unreadable>>) -> Snapshot {
    let names = results.iter().map(|result| result.as_ref().map_or_else(|e| &e.table, |table| &table.name));
    if !names.eq(specs.iter().map(|spec| &spec.name.value)) {
        return Err(Failure::new(format!(
            "the collector `{collector}` did not give one result for each table, named and in order"
        )));
    }
    let tables = specs.iter().zip(results).map(|(spec, result)| {
        let table =
            result.map_err(|e| Failure { misconfigured: e.misconfigured, ..Failure::new(e.reason) })?;
        let mut rows = Rows::new(table.columns)?;
        table.rows.into_iter().try_for_each(|row| rows.push(row))?;
        rows.declare(&spec.columns)?;
        Ok(rows)
    });
    Ok(tables.collect())
}
