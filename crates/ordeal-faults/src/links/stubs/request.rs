//! What a stub knows of a request.

use hyper::http::request::Parts;
use ordeal_core::config::Selector;
use ordeal_core::text_of;
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value as Json};

pub(super) type Fields = Map<String, Json>;

/// Nested objects are spelt out down to this depth.
const DEEPEST: usize = 3;

/// The values of the query, then those of a JSON or form body, then the parts of the path. A later one wins.
pub(super) fn fields(head: &Parts, body: &[u8], captures: &[(&str, &str)]) -> Fields {
    let mut fields = Fields::new();
    add_form(&mut fields, head.uri.query().unwrap_or_default().as_bytes());
    let kind = head.headers.get("content-type").and_then(|kind| kind.to_str().ok()).unwrap_or_default();
    // Many clients send JSON under the type of a form.
    match serde_json::from_slice(body) {
        Ok(Json::Object(object)) => {
            object.iter().for_each(|(name, value)| add(&mut fields, name.clone(), value, 0))
        }
        Ok(other) => drop(fields.insert("body".to_owned(), other)),
        Err(_) if kind.to_ascii_lowercase().starts_with("application/x-www-form-urlencoded") => {
            add_form(&mut fields, body)
        }
        Err(_) if body.is_empty() => {}
        Err(_) => drop(fields.insert("body".to_owned(), String::from_utf8_lossy(body).into())),
    }
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into();
    fields.extend(captures.iter().map(|(name, text)| ((*name).to_owned(), decoded(text))));
    fields
}

/// Adds a value, and each field of an object as `name_field`.
pub(super) fn add(fields: &mut Fields, name: String, value: &Json, depth: usize) {
    for (inner, value) in value.as_object().filter(|_| depth < DEEPEST).into_iter().flatten() {
        add(fields, format!("{name}_{inner}"), value, depth + 1);
    }
    fields.insert(name, value.clone());
}

/// `metadata[order]` becomes `metadata_order`, as it does from JSON. A name that comes again makes a list.
fn add_form(fields: &mut Fields, form: &[u8]) {
    let mut own = Fields::new();
    for (name, value) in form_urlencoded::parse(form) {
        match own.entry(name.trim_end_matches("[]").replace('[', "_").replace(']', "")).or_insert(Json::Null)
        {
            Json::Array(values) => values.push(value.into()),
            first @ Json::String(_) => *first = Json::Array(vec![first.take(), value.into()]),
            none => *none = value.into(),
        }
    }
    fields.extend(own);
}

pub(super) fn select(selector: &Selector, head: &Parts, body: &[u8], fields: &Fields) -> Option<String> {
    let found = match selector {
        Selector::Header(name) => String::from_utf8_lossy(head.headers.get(name)?.as_bytes()).into_owned(),
        Selector::Json(path) => {
            text_of(path.matches(&Json::Object(fields.clone())).first().filter(|it| !it.is_null())?)
        }
        _ => String::from_utf8_lossy(body).into_owned(),
    };
    Some(found).filter(|key| !key.is_empty())
}
