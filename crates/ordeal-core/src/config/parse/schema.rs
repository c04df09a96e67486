//! The JSON Schema of `ordeal.toml`. It is derived from [`Config`], and serves both editors and the parser.

use std::sync::LazyLock;
use std::time::Duration;

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::transform_subschemas;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::Config;

/// Has no references and no alternatives, so a value's schema is found by its keys alone.
pub(super) static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    // Editors' TOML support reads draft 7.
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<Config>();
    for_toml(&mut schema);
    schema.insert("required".to_owned(), json!(["operation"]));
    schema
});

/// A JSON Schema of `ordeal.toml`, for editors.
pub fn json_schema() -> Json {
    let mut schema = SCHEMA.clone();
    allow_lone_items(&mut schema);
    schema.to_value()
}

/// TOML has no null, no section takes unknown keys, and a default is shown as it would be written.
fn for_toml(schema: &mut Schema) {
    transform_subschemas(&mut for_toml, schema);
    let Some(schema) = schema.as_object_mut() else { return };
    for keyword in ["type", "enum"] {
        if let Some(Json::Array(choices)) = schema.get_mut(keyword) {
            choices.retain(|choice| !choice.is_null() && *choice != "null");
        }
    }
    if let Some([only]) = schema.get("type").and_then(Json::as_array).map(Vec::as_slice) {
        schema["type"] = only.clone();
    }
    if schema.contains_key("properties") {
        schema.insert("additionalProperties".to_owned(), false.into());
    }
    let empty = [Json::Null, json!([]), json!({})];
    if let Some(default) = schema.shift_remove("default").filter(|default| !empty.contains(default)) {
        let duration = Duration::deserialize(&default).map(|it| humantime::format_duration(it).to_string());
        schema.insert("default".to_owned(), duration.map_or(default, Json::String));
    }
}

fn allow_lone_items(schema: &mut Schema) {
    transform_subschemas(&mut allow_lone_items, schema);
    let list = schema.as_value();
    let (items, least) = (list["items"].clone(), list["minItems"].as_u64());
    if list["type"] == "array" && items["type"] != "object" && least.is_none_or(|least| least <= 1) {
        schema.remove("type");
        schema.insert("anyOf".to_owned(), json!([items, { "type": "array" }]));
    }
}
