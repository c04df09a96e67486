//! The contents of keys as rows.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use ordeal_core::Value;
use redis::Value as Reply;
use serde_json::value::RawValue;

use super::{Key, bytes, items, unexpected};
use crate::collect::cell;
use crate::collect::failure::Failure;
use crate::collect::rows::Rows;

const COLUMNS: [&str; 7] = ["key", "type", "field", "value", "score", "position", "id"];
const WILDCARDS: [char; 4] = ['*', '?', '[', ']'];

/// Each key's type, and what was read of it.
type Contents<'a> = BTreeMap<&'a Key, (&'a str, Reply)>;

pub(super) fn of_items(keys: &BTreeSet<Key>, contents: &Contents<'_>) -> Result<Rows, Failure> {
    let mut rows = Rows::new(COLUMNS)?;
    for key in keys {
        let (kind, elements) = content(key, contents)?;
        for Element { field, value, score, position, id } in elements {
            let score = score.map_or(Value::Null, Value::Real);
            let position = position.map_or(Value::Null, Value::Integer);
            let kind = Value::Text(kind.to_owned());
            rows.push(vec![text(Some(key)), kind, text(field), text(value), score, position, text(id)])?;
        }
    }
    Ok(rows)
}

/// A column for each field of a hash, or of a string that is a JSON object.
pub(super) fn of_keys(
    keys: &BTreeSet<Key>,
    contents: &Contents<'_>,
    pattern: &str,
    declared: &[String],
) -> Result<Rows, Failure> {
    let start = pattern.split(WILDCARDS).next().unwrap_or_default().as_bytes();
    let end = pattern.rsplit(WILDCARDS).next().unwrap_or_default().as_bytes();
    let mut rows = Rows::new(["_key", "_id", "_value"])?;
    for key in keys {
        let id = key.strip_prefix(start).and_then(|rest| rest.strip_suffix(end)).map(<[u8]>::to_vec);
        let mut cells = Vec::new();
        match content(key, contents)? {
            ("hash", fields) => cells.extend(
                fields
                    .iter()
                    .filter_map(|it| Some((String::from_utf8_lossy(it.field?).into_owned(), text(it.value)))),
            ),
            ("string", values) => {
                for value in values.iter().filter_map(|it| it.value) {
                    let fields: IndexMap<String, &RawValue> =
                        serde_json::from_slice(value).unwrap_or_default();
                    cells.extend(fields.into_iter().map(|(name, field)| (name, cell::json(field.get()))));
                    cells.push(("_value".to_owned(), text(Some(value))));
                }
            }
            _ => {}
        }
        cells.extend([("_key".to_owned(), text(Some(key))), ("_id".to_owned(), text(id.as_ref()))]);
        rows.push_named(cells)?;
    }
    rows.declare(declared).map(|()| rows)
}

fn text(bytes: Option<&Vec<u8>>) -> Value {
    bytes.cloned().map_or(Value::Null, cell::text_or_bytes)
}

fn content<'a>(key: &Key, contents: &'a Contents<'_>) -> Result<(&'a str, Vec<Element<'a>>), Failure> {
    let (kind, content) = contents.get(key).ok_or_else(unexpected)?;
    let elements = elements(kind, content).map_err(|failure| failure.at(String::from_utf8_lossy(key)))?;
    Ok((kind, elements))
}

#[derive(Default)]
struct Element<'a> {
    position: Option<i64>,
    field: Option<&'a Vec<u8>>,
    value: Option<&'a Vec<u8>>,
    score: Option<f64>,
    id: Option<&'a Vec<u8>>,
}

fn elements<'a>(kind: &str, content: &'a Reply) -> Result<Vec<Element<'a>>, Failure> {
    let plain = |value| Ok::<_, Failure>(Element { value: Some(bytes(value)?), ..Element::default() });
    let mut elements = Vec::new();
    match kind {
        "string" => elements.push(plain(content)?),
        "set" => elements = items(content)?.iter().map(plain).collect::<Result<_, _>>()?,
        "hash" => {
            for [field, value] in items(content)?.as_chunks().0 {
                elements.push(Element { field: Some(bytes(field)?), ..plain(value)? });
            }
        }
        "list" => {
            for (position, value) in (0..).zip(items(content)?) {
                elements.push(Element { position: Some(position), ..plain(value)? });
            }
        }
        "zset" => {
            for (position, [member, score]) in (0..).zip(items(content)?.as_chunks().0) {
                let score = String::from_utf8_lossy(bytes(score)?).parse().map_err(|_| unexpected())?;
                elements.push(Element { position: Some(position), score: Some(score), ..plain(member)? });
            }
        }
        "stream" => {
            for (position, entry) in (0..).zip(items(content)?) {
                let [id, fields] = items(entry)? else { return Err(unexpected()) };
                for [field, value] in items(fields)?.as_chunks().0 {
                    let (id, field) = (Some(bytes(id)?), Some(bytes(field)?));
                    elements.push(Element { position: Some(position), id, field, ..plain(value)? });
                }
            }
        }
        _ => {
            return Err(Failure::new(format!("the type {kind} cannot be read; narrow `keys`, or use `run`")));
        }
    }
    // Hashes and sets come in any order, and equal contents should give equal tables.
    elements.sort_by_key(|element| (element.position, element.field, element.value));
    Ok(elements)
}
