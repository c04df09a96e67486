//! Results to render.

use ordeal_core::RunResult;
use serde_json::{Value as Json, json};

pub(crate) const HOSTILE: &str = "</style></pre></title>\"'><script>alert(1)</script><img src=x onerror=alert(1)>\
                                  ]]>&x;\u{1b}[2J\0\u{ffff}```\n# [link](http://example.com) | @team";

fn stored() -> Json {
    serde_json::from_str(include_str!("shop.json")).unwrap()
}

/// A run that found the shop's double charge, with fewer cells, and a survivor added.
pub(crate) fn shop() -> RunResult {
    serde_json::from_value(stored()).unwrap()
}

/// That run with every optional part, and with `text` after each string that can hold any text.
pub(crate) fn shop_with(text: &str) -> RunResult {
    let mut result = stored();
    let finding = &mut result["findings"][0];
    finding["request"] = json!({ "operation": "place_order", "line": "POST /", "phase": "main", "step": 1 });
    finding["rows"] = json!([{ format!("column{text}"): "value" }]);
    (finding["also_broke"], finding["regression"]) = (json!(["recovers"]), json!("saved.json"));
    result["unconfirmed"] = json!([result["findings"][0]]);
    result["unconfirmed"][0]["accepted"] = json!("known");
    result["reasons"] = json!(["a reason"]);
    result["regressions"] = json!([
        { "id": "old", "verdict": "fail", "detail": "it is back", "replay": { "attempted": 3, "reproduced": 3 } }
    ]);
    for pointer in strings(&result, "") {
        let mut changed = result.clone();
        let string = changed.pointer_mut(&pointer).unwrap();
        *string = format!("{}{text}", string.as_str().unwrap()).into();
        if serde_json::from_value::<RunResult>(changed.clone()).is_ok() {
            result = changed;
        }
    }
    serde_json::from_value(result).unwrap()
}

fn strings(value: &Json, pointer: &str) -> Vec<String> {
    let below = |key: &str, it| strings(it, &format!("{pointer}/{}", key.replace('/', "~1")));
    match value {
        Json::String(_) => vec![pointer.to_owned()],
        Json::Array(items) => items.iter().zip(0..).flat_map(|(it, at)| below(&at.to_string(), it)).collect(),
        Json::Object(fields) => fields.iter().flat_map(|(key, it)| below(key, it)).collect(),
        _ => Vec::new(),
    }
}
