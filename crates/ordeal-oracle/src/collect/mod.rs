//! Reads each `[[table]]` from the application's stores. `docs/evidence.md` is the manual.

mod access;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use ordeal_core::config::{TableSource, TableSpec};
use ordeal_core::{Config, Table, Unreadable};

pub use access::{Access, CommandOutput, Response, Stream};

/// Reads the tables that say `collector = "name"`.
#[async_trait]
pub trait Collector: Send + Sync {
    /// Reads these tables, from one snapshot if the store has them, and gives one result for each
    /// in the same order. A table that cannot be read whole is an error, never a shorter table.
    async fn read(&self, tables: &[&TableSpec], access: &dyn Access) -> Vec<Result<Table, Unreadable>>;
}

/// Every configured table and the means to read it.
///
/// It keeps no connection between reads, so one value serves any number of copies of the app.
#[derive(Clone)]
pub struct Collectors {
    tables: Vec<TableSpec>,
    custom: HashMap<String, Arc<dyn Collector>>,
}

impl Collectors {
    /// The collectors for a configuration's tables.
    pub fn new(config: &Config) -> Self {
        Self { tables: config.tables.clone(), custom: HashMap::new() }
    }

    /// Makes `collector` read the tables that say `collector = "name"`.
    pub fn register(&mut self, name: impl Into<String>, collector: Arc<dyn Collector>) {
        self.custom.insert(name.into(), collector);
    }

    /// Reads every table, and gives the results in the configuration's order.
    pub async fn read(&self, access: &dyn Access) -> Vec<Result<Table, Unreadable>> {
        let mut results = Vec::new();
        for table in &self.tables {
            let collector = match &table.source {
                TableSource::Custom { collector } => self.custom.get(collector),
                _ => None,
            };
            match collector {
                Some(collector) => results.extend(collector.read(&[table], access).await),
                None => results.push(Err(Unreadable {
                    table: table.name.value.clone(),
                    reason: "this build has no collector for it".into(),
                    misconfigured: true,
                })),
            }
        }
        results
    }
}
