//! What a property means, as text. Regressions keep a digest of it, so a change here would make them read as edited.

use ordeal_core::{RECOVERS, SERIAL_ORDER};
use serde_json::json;

use super::Rules;

impl Rules {
    /// All that a property's verdict depends on, as text.
    pub fn meaning(&self, property: &str) -> Option<String> {
        let Self { config, oracle, .. } = self;
        let meaning = if property == RECOVERS {
            let checks = config.operations().iter().map(|it| (&it.name, &it.checks, it.within));
            json!([config.app().recover_within, checks.collect::<Vec<_>>()])
        } else if property == SERIAL_ORDER {
            json!(config.tables())
        } else if let Some(invariant) = config.invariant(property) {
            let read = oracle.tables(property);
            let is_read = |name: &str| read.contains(name) || read.contains(&format!("{name}_before"));
            let tables: Vec<_> = config.tables().iter().filter(|table| is_read(&table.name)).collect();
            json!([invariant.rule, invariant.within, tables])
        } else {
            config.operations().iter().find_map(|operation| {
                let index = operation.all_properties().iter().position(|name| name == property)?;
                Some(match index.checked_sub(operation.checks.len()) {
                    None => json!([operation.checks[index], operation.within]),
                    Some(capture) => json!([operation.captures[capture], operation.within]),
                })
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
