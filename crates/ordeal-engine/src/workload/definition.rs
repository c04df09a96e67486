//! What a property means, as a digest that a regression keeps. Changing how it is computed would make every saved
//! regression read as edited.

use ordeal_core::RECOVERS;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::Workload;
use crate::judge::Rules;

impl Workload {
    /// A digest of what a property means, or `None` if there is no such property. It does not change
    /// with layout, comments, addresses or credentials.
    #[doc(hidden)]
    pub fn definition(&self, property: &str) -> Option<String> {
        Some(hex::encode(&Sha256::digest(self.rules.meaning(property)?)[..8]))
    }
}

impl Rules {
    /// All that a property's verdict depends on, as text.
    pub(crate) fn meaning(&self, property: &str) -> Option<String> {
        let Self { config, oracle, .. } = self;
        let meaning = if property == RECOVERS {
            let checks = config.operations.iter().map(|it| (&it.name, &it.checks, it.within));
            json!([config.app.recover_within, checks.collect::<Vec<_>>()])
        } else if let Some(invariant) = config.invariant(property) {
            let read = oracle.tables(property);
            let is_read = |name: &str| read.contains(name) || read.contains(&format!("{name}_before"));
            let tables: Vec<_> = config.tables.iter().filter(|table| is_read(&table.name)).collect();
            json!([invariant.rule, invariant.within, tables])
        } else {
            config.operations.iter().find_map(|operation| {
                let index = operation.properties().iter().position(|name| name == property)?;
                Some(json!([operation.checks[index], operation.within]))
            })?
        };
        Some(without_layout(meaning).to_string())
    }
}

fn without_layout(meaning: serde_json::Value) -> serde_json::Value {
    use serde_json::Value as Json;
    match meaning {
        Json::String(text) => text.split_whitespace().collect::<Vec<_>>().join(" ").into(),
        Json::Array(items) => items.into_iter().map(without_layout).collect(),
        Json::Object(fields) => fields.into_iter().map(|(name, it)| (name, without_layout(it))).collect(),
        other => other,
    }
}
