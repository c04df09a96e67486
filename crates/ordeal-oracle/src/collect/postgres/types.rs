//! PostgreSQL's text output, as cells.

use ordeal_core::Value;
use tokio_postgres::types::{Kind, Type};

use crate::collect::cell;

/// A type with no better match keeps the text that PostgreSQL prints.
pub(super) fn cell(text: &str, of: &Type) -> Value {
    let value = match (of.kind(), of) {
        (Kind::Domain(base), _) => Some(cell(text, base)),
        (Kind::Array(item), _) => array(text, item).map(Value::Json),
        (_, &Type::BOOL) => Some(Value::Bool(text == "t")),
        (_, &(Type::INT2 | Type::INT4 | Type::INT8 | Type::OID)) => cell::number(text),
        // SQLite would store NaN as NULL.
        (_, &(Type::FLOAT4 | Type::FLOAT8)) if text != "NaN" => text.parse().ok().map(Value::Real),
        (_, &Type::NUMERIC) => cell::decimal(text),
        (_, &Type::MONEY) => cell::decimal(&text.replace(['$', ','], "")),
        (_, &(Type::TIMESTAMP | Type::TIMESTAMPTZ)) => Some(cell::instant(text)),
        (_, &(Type::JSON | Type::JSONB)) => Some(cell::json(text)),
        (_, &Type::BYTEA) => text.strip_prefix("\\x").and_then(|hex| hex::decode(hex).ok()).map(Value::Bytes),
        // The padding of char(n) means nothing to PostgreSQL's own comparisons.
        (_, &Type::BPCHAR) => Some(Value::Text(text.trim_end_matches(' ').to_owned())),
        _ => None,
    };
    value.unwrap_or_else(|| Value::Text(text.to_owned()))
}

/// Rewrites an array such as `{{1,NULL},{"a b",c}}` as JSON.
fn array(text: &str, item: &Type) -> Option<String> {
    // Bounds come first unless they start at 1: `[0:1]={7,8}`.
    let text = if text.starts_with('[') { text.split_once('=')?.1 } else { text };
    if !text.starts_with('{') {
        return None;
    }
    let separator = if *item == Type::BOX { ';' } else { ',' };
    let mut json = String::new();
    let mut chars = text.chars().peekable();
    while let Some(first) = chars.next() {
        let mut element = String::new();
        match first {
            '{' => json.push('['),
            '}' => json.push(']'),
            _ if first == separator => json.push(','),
            '"' => {
                loop {
                    match chars.next()? {
                        '"' => break,
                        '\\' => element.push(chars.next()?),
                        other => element.push(other),
                    }
                }
                json += &as_json(cell(&element, item));
            }
            _ => {
                element.push(first);
                element.extend(std::iter::from_fn(|| chars.next_if(|&c| c != separator && c != '}')));
                json += &as_json(if element == "NULL" { Value::Null } else { cell(&element, item) });
            }
        }
    }
    Some(json)
}

fn as_json(value: Value) -> String {
    match value {
        Value::Decimal(text) | Value::Json(text) => text,
        Value::Real(real) if real.is_infinite() => format!("\"{real}\""),
        other => serde_json::Value::from(&other).to_string(),
    }
}
