//! What a stub knows of a request.

use hyper::http::request::Parts;
use ordeal_core::config::Selector;
use ordeal_core::template::text_of;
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
        Err(_) if let Some(parts) = ordeal_core::multipart::parts(kind, body) => {
            add_pairs(&mut fields, parts.into_iter().map(|part| (part.field.clone(), part.into_value())));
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

fn add_form(fields: &mut Fields, form: &[u8]) {
    add_pairs(fields, form_urlencoded::parse(form).into_owned());
}

/// The rows that a request leaves: one, or one for each object of a list.
pub(super) fn rows(mut fields: Fields) -> Vec<Json> {
    let is_a_batch = |body: &&Vec<Json>| !body.is_empty() && body.iter().all(Json::is_object);
    let batch = fields.get("body").and_then(Json::as_array).filter(is_a_batch).cloned();
    fields.retain(|name, _| batch.is_none() || name != "body");
    let row = |item: &Json| {
        let mut all = fields.clone();
        item.as_object()
            .into_iter()
            .flatten()
            .for_each(|(name, value)| add(&mut all, name.clone(), value, 0));
        // SQL cannot tell names apart by their case.
        let mut row = Fields::new();
        for (mut name, value) in all {
            while row.keys().any(|known| known.eq_ignore_ascii_case(&name)) {
                name.push('_');
            }
            row.insert(name, value);
        }
        row.into()
    };
    batch.as_deref().unwrap_or(&[Json::Null]).iter().map(row).collect()
}

/// `metadata[order]` becomes `metadata_order`, as it does from JSON. A name that comes again makes a list.
fn add_pairs(fields: &mut Fields, pairs: impl Iterator<Item = (String, String)>) {
    let mut own = Fields::new();
    for (name, value) in pairs {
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_of_body_gives_columns() {
        let multipart = "--b\r\nContent-Disposition: form-data; name=\"ref\"\r\n\r\né\r\n--b\r\n\
                         Content-Disposition: form-data; name=\"scan\"; filename=\"a.pdf\"\r\n\r\n%PDF\r\n--b--\r\n";
        for (kind, body, expected) in [
            ("multipart/form-data; boundary=b", multipart, json!([{ "ref": "é", "scan": "a.pdf" }])),
            ("application/x-www-form-urlencoded", "a[b]=1&c=2&c=3", json!([{ "a_b": "1", "c": ["2", "3"] }])),
            ("application/json", r#"[{"a": 1}, {"a": 2, "A": 3}]"#, json!([{ "a": 1 }, { "a": 2, "A_": 3 }])),
            ("text/xml", "<a/>", json!([{ "body": "<a/>" }])),
        ] {
            let (head, ()) =
                hyper::Request::builder().header("content-type", kind).body(()).unwrap().into_parts();
            assert_eq!(Json::from(rows(fields(&head, body.as_bytes(), &[]))), expected);
        }
    }
}
