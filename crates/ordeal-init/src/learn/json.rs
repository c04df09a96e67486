//! The values in a JSON document.

use serde_json::Value as Json;

/// How far into a JSON document values are looked for.
const DEEPEST: usize = 6;
const MOST_ITEMS: usize = 100;

/// Each string, number and boolean of a document, with the keys that lead to it.
pub(super) fn leaves(json: &Json) -> Vec<(Vec<String>, &Json)> {
    let (mut found, mut waiting) = (Vec::new(), std::collections::VecDeque::from([(Vec::new(), json)]));
    while let Some((keys, value)) = waiting.pop_front() {
        let below = |key: String, value| ([&keys[..], &[key]].concat(), value);
        match value {
            Json::Object(_) | Json::Array(_) if keys.len() >= DEEPEST => {}
            Json::Object(fields) => waiting.extend(fields.iter().map(|(key, it)| below(key.clone(), it))),
            Json::Array(items) => {
                waiting.extend(
                    items.iter().take(MOST_ITEMS).enumerate().map(|(at, it)| below(at.to_string(), it)),
                );
            }
            Json::Null => {}
            _ => found.push((keys, value)),
        }
    }
    found
}
