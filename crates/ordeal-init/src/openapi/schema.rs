//! Values that fit a schema.

use std::cell::Cell;
use std::collections::HashSet;

use ordeal_core::limit::weight;
use ordeal_core::template::Template;
use serde_json::Value as Json;
use toml::Value as Toml;

/// Schemas can refer to themselves.
const DEEPEST: usize = 4;
const MOST_FIELDS: usize = 24;
const SECRETS: [&str; 6] = ["pass", "secret", "token", "key", "auth", "credential"];

#[derive(Clone, Copy)]
pub(super) struct Document<'a> {
    pub(super) root: &'a Json,
    /// How many more bytes of schemas may be copied. References let a small document stand for a huge one.
    pub(super) room: &'a Cell<u64>,
}

impl<'a> Document<'a> {
    /// Takes room for a copy of a value, if there is enough.
    fn affords(self, value: &Json) -> bool {
        let cost = || weight(value, usize::MAX).unwrap_or(u64::MAX);
        if self.room.get() > 0 {
            self.room.set(self.room.get().saturating_sub(cost()));
        }
        self.room.get() > 0
    }

    /// Follows references within the document. Any other leads to null.
    pub(super) fn resolve(self, mut node: &'a Json) -> &'a Json {
        for _ in 0..16 {
            let Some(reference) = node["$ref"].as_str() else { return node };
            node = reference
                .strip_prefix('#')
                .and_then(|pointer| self.root.pointer(pointer))
                .unwrap_or(&Json::Null);
        }
        &Json::Null
    }

    /// The schema of the JSON or form that a request body or a response holds, and whether it is a form.
    pub(super) fn content(self, message: &'a Json) -> Option<(Json, bool)> {
        let content = self.resolve(message)["content"].as_object()?;
        let (kind, media) = ["json", "x-www-form-urlencoded"]
            .iter()
            .find_map(|it| content.iter().find(|(kind, _)| kind.contains(it)))?;
        Some((self.flat(&media["schema"]), !kind.contains("json")))
    }

    /// One schema that says what `allOf` and the first choice of `oneOf` or `anyOf` say.
    pub(super) fn flat(self, schema: &Json) -> Json {
        let (mut flat, mut merged) = (Json::Object(Default::default()), HashSet::new());
        let mut waiting = vec![(schema, 0)];
        while let Some((schema, depth)) = waiting.pop() {
            let schema = Document { ..self }.resolve(schema);
            if !merged.insert(std::ptr::from_ref(schema)) || !self.affords(schema) {
                continue;
            }
            for (key, value) in schema.as_object().into_iter().flatten() {
                match (flat.get_mut(key), value) {
                    (None, _) => flat[key] = value.clone(),
                    (Some(Json::Object(all)), Json::Object(more)) => all.extend(more.clone()),
                    (Some(Json::Array(all)), Json::Array(more)) if all != more => all.extend(more.clone()),
                    _ => {}
                }
            }
            let mut choices = ["oneOf", "anyOf"].iter().filter_map(|key| schema[key].as_array()).flatten();
            let parts = schema["allOf"].as_array().into_iter().flatten().take(8);
            let parts = parts.chain(choices.find(|it| it["type"] != "null")).filter(|_| depth < DEEPEST);
            let next = waiting.len();
            waiting.extend(parts.map(|part| (part, depth + 1)));
            waiting[next..].reverse();
        }
        flat
    }

    /// What a client has to send: the required fields, or all if none is.
    pub(super) fn fields(self, schema: &Json) -> Vec<(String, Json)> {
        let required: HashSet<&str> =
            schema["required"].as_array().into_iter().flatten().filter_map(Json::as_str).collect();
        let all = schema["properties"].as_object().into_iter().flatten();
        let wanted =
            all.filter(
                |(name, _)| {
                    if required.is_empty() { *name != "id" } else { required.contains(name.as_str()) }
                },
            );
        wanted
            .map(|(name, field)| (name.clone(), self.named(name, field)))
            .filter(|(_, field)| field["readOnly"] != true)
            .take(MOST_FIELDS)
            .collect()
    }

    /// The flat schema of a field or parameter. A sample of a credential may be a real one, and is dropped.
    pub(super) fn named(self, name: &str, schema: &Json) -> Json {
        let (mut flat, name) = (self.flat(schema), name.to_lowercase());
        let is_secret = flat["format"] == "password" || SECRETS.iter().any(|word| name.contains(word));
        if let Some(keys) = flat.as_object_mut().filter(|_| is_secret) {
            keys.retain(|key, _| !["example", "examples", "default"].contains(&key.as_str()));
        }
        flat
    }

    /// A value or a template for a flat schema.
    pub(super) fn example(self, schema: &Json, depth: usize) -> Toml {
        let given = [&schema["example"], &schema["examples"][0], &schema["default"]]
            .into_iter()
            .find(|it| !it.is_null());
        let choices = schema["enum"].as_array().into_iter().flatten();
        let fixed = [&schema["const"]].into_iter().chain(choices).find(|it| !it.is_null());
        let kind = schema["type"]
            .as_str()
            .or_else(|| schema["type"].as_array()?.iter().filter_map(Json::as_str).find(|it| *it != "null"));
        let bound = |key: &str| schema[key].as_f64().map(|it| it.clamp(-1e15, 1e15));
        if let Some(value) = fixed.or(given.filter(|_| schema["pattern"].is_string())) {
            return constant(value);
        }
        match (kind, schema["format"].as_str()) {
            (Some("boolean"), _) => given.map_or(true.into(), constant),
            (Some("integer" | "number"), _) => {
                // In 3.0 an exclusive bound is a flag, and in 3.1 a number.
                let step = |key: &str| f64::from(u8::from(schema[key] == true));
                let least = bound("exclusiveMinimum")
                    .map(|it| it.floor() + 1.0)
                    .or(bound("minimum").map(|it| it.ceil() + step("exclusiveMinimum")));
                let most = bound("exclusiveMaximum")
                    .map(|it| it.ceil() - 1.0)
                    .or(bound("maximum").map(|it| it.floor() - step("exclusiveMaximum")));
                if let Some((least, most)) = least.zip(most).filter(|(least, most)| least > most) {
                    // No whole number lies between the bounds.
                    let lower = bound("exclusiveMinimum").or(bound("minimum")).unwrap_or(least);
                    let upper = bound("exclusiveMaximum").or(bound("maximum")).unwrap_or(most);
                    return lower.midpoint(upper).into();
                }
                let low = least.unwrap_or(1.0).max(1.0).min(most.unwrap_or(f64::MAX));
                format!("{{int {low}..{}}}", most.unwrap_or(f64::MAX).min(low + 4.0)).into()
            }
            (Some("array"), _) if depth >= DEEPEST => Toml::Array(Vec::new()),
            (Some("array"), _) => {
                let count = bound("minItems").unwrap_or(1.0).clamp(1.0, 4.0) as usize;
                Toml::Array(
                    (0..count).map(|_| self.example(&self.flat(&schema["items"]), depth + 1)).collect(),
                )
            }
            (Some("object") | None, _) if kind.is_some() || schema["properties"].is_object() => {
                let fields = self.fields(schema).into_iter().take(MOST_FIELDS >> (2 * depth).min(8));
                Toml::Table(fields.map(|(name, field)| (name, self.example(&field, depth + 1))).collect())
            }
            (_, Some("uuid")) => "{uuid}".into(),
            (_, Some("email")) => "{string 12}@example.com".into(),
            (_, Some("date")) => "2040-01-01".into(),
            (_, Some("date-time")) => "2040-01-01T12:00:00Z".into(),
            (_, Some("uri" | "url")) => "https://example.com/{string 12}".into(),
            _ => {
                let length =
                    bound("minLength").unwrap_or(0.0).max(12.0).min(bound("maxLength").unwrap_or(1024.0));
                format!("{{string {}}}", length.clamp(1.0, 1024.0)).into()
            }
        }
    }
}

fn constant(value: &Json) -> Toml {
    match value {
        Json::String(text) => Template::escape(text).into(),
        Json::Bool(_) | Json::Number(_) => Toml::try_from(value).unwrap_or_else(|_| value.to_string().into()),
        _ => "{null}".into(),
    }
}

/// The key around all that a message says, as in `{"article": {...}}`, if it has one, and the schema within.
pub(super) fn unwrapped(document: Document<'_>, schema: Json) -> (Vec<String>, Json) {
    let fields = schema["properties"].as_object().into_iter().flatten();
    let mut wrappers = fields.clone().filter(|(name, _)| fields.clone().nth(1).is_none() || *name == "data");
    let inner = wrappers.next().map(|(name, inner)| (vec![name.clone()], document.flat(inner)));
    inner.filter(|(_, inner)| inner["properties"].is_object()).unwrap_or((Vec::new(), schema))
}
