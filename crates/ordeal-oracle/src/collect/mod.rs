//! Reads each `[[table]]` from the application's stores. `docs/evidence.md` is the manual.

mod access;
mod cell;
mod command;
mod csv;
mod encoding;
mod envelope;
mod failure;
mod http;
mod json;
#[cfg(feature = "kafka")]
mod kafka;
mod listed;
mod listing;
#[cfg(feature = "mongodb")]
mod mongodb;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "redis")]
mod redis;
mod rows;
mod secrets;
#[cfg(feature = "servers")]
#[cfg_attr(not(feature = "postgres"), allow(dead_code, reason = "each collector uses its own share"))]
mod server;
mod sqlite;
mod store;
#[cfg(feature = "servers")]
#[cfg_attr(not(feature = "postgres"), allow(dead_code, reason = "each collector uses its own share"))]
mod tls;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use access::{Access, AccessError, Response, Stream};
use async_trait::async_trait;
use failure::Failure;
use futures_util::future::join_all;
pub use listed::Listed;
pub use listing::list;
use ordeal_core::config::TableSpec;
use ordeal_core::evidence::PackedTable;
use ordeal_core::{Config, Table, Unreadable};
use store::Store;

const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(60);

/// Reads the tables that say `collector = "name"`.
#[async_trait]
pub trait Collector: Send + Sync {
    /// Reads the tables with these names, from one snapshot if the store has them, and gives one result for each
    /// in the same order. A table that cannot be read whole is an error, never a shorter table.
    async fn read(&self, tables: &[&str], access: &dyn Access) -> Vec<Result<Table, Unreadable>>;
}

/// Every configured table and the means to read it.
///
/// It keeps no connection between reads, so one value serves any number of copies of the app, and
/// nothing goes stale when a store is killed or reset.
#[derive(Clone)]
pub struct Collectors {
    tables: Vec<TableSpec>,
    custom: HashMap<String, Arc<dyn Collector>>,
    time_limit: Duration,
}

impl Collectors {
    /// The collectors for a configuration's tables.
    pub fn new(config: &Config) -> Self {
        Self { tables: config.tables().to_vec(), custom: HashMap::new(), time_limit: DEFAULT_TIME_LIMIT }
    }

    /// Makes `collector` read the tables that say `collector = "name"`.
    pub fn register(&mut self, name: impl Into<String>, collector: Arc<dyn Collector>) {
        self.custom.insert(name.into(), collector);
    }

    /// Sets how long one store may take before its tables are unreadable: 60 seconds by default.
    pub fn set_time_limit(&mut self, limit: Duration) {
        self.time_limit = limit;
    }

    /// Reads every table, all stores at once, and gives the results in the configuration's order.
    /// Dropping the future abandons the read.
    pub async fn read(&self, access: &dyn Access) -> Vec<Result<Table, Unreadable>> {
        self.read_packed(access).await.into_iter().map(|read| read.map(|table| table.unpack())).collect()
    }

    /// As [`Self::read`], in the form that a run keeps.
    pub async fn read_packed(&self, access: &dyn Access) -> Vec<Result<PackedTable, Unreadable>> {
        let mut stores: Vec<(Store<'_>, Vec<usize>)> = Vec::new();
        for (place, table) in self.tables.iter().enumerate() {
            let store = Store::of(table, access);
            match stores.iter_mut().find(|(known, _)| *known == store) {
                Some((_, places)) => places.push(place),
                None => stores.push((store, vec![place])),
            }
        }
        let reads = stores.iter().map(|(store, places)| async move {
            let tables: Vec<&TableSpec> = places.iter().map(|&place| &self.tables[place]).collect();
            places.iter().copied().zip(self.read_store(store, &tables, access).await)
        });
        let mut results: Vec<_> = join_all(reads).await.into_iter().flatten().collect();
        results.sort_by_key(|(place, _)| *place);
        results.into_iter().map(|(_, result)| result).collect()
    }

    async fn read_store(
        &self,
        store: &Store<'_>,
        tables: &[&TableSpec],
        access: &dyn Access,
    ) -> Vec<Result<PackedTable, Unreadable>> {
        let limit = self.time_limit;
        let results = tokio::time::timeout(limit, store.read(tables, access, &self.custom, limit))
            .await
            .unwrap_or_else(|_| Err(Failure::too_slow(limit)))
            .unwrap_or_else(|failure| tables.iter().map(|_| Err(failure.clone())).collect());
        let named = tables.iter().zip(results).map(|(spec, result)| {
            result.map(|rows| rows.into_table(&spec.name)).map_err(|failure| {
                let unreadable =
                    if failure.misconfigured { Unreadable::misconfigured } else { Unreadable::new };
                let mut unreadable =
                    unreadable(&spec.name.value, secrets::hide(failure.reason, tables, access));
                unreadable.too_large = failure.too_large;
                unreadable
            })
        });
        named.collect()
    }
}

impl fmt::Debug for Collectors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Definitions are left out: they can hold passwords.
        let tables: Vec<&str> = self.tables.iter().map(|table| table.name.as_str()).collect();
        f.debug_struct("Collectors").field("tables", &tables).finish_non_exhaustive()
    }
}
