//! Checks a value against its schema, and gives it the one form that serde reads.
//!
//! Serde would find most of these mistakes too, but names Rust's types and suggests nothing.

use serde_json::Value as Json;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::section::Read;
use crate::config::Problem;

/// A lone item becomes a list, and a number that stands for text becomes that text, so `1.10` keeps its zero.
/// `title` is what messages call the value if it is a table.
pub(super) fn conform(key: &str, title: &str, value: &mut Spanned<DeValue<'_>>, schema: &Json) -> Read<()> {
    let span = value.span();
    let problem = |message: String| Problem::new(&span, message);
    let types = &schema["type"];
    let names = |name: &str| *types == name || list(types).any(|it| it == name);
    let allows = |name: &str| types.is_null() || names(name);

    if *types == "array" && !value.get_ref().is_array() {
        *value.get_mut() = DeValue::Array([value.clone()].into_iter().collect());
    }
    let text = match value.get_ref() {
        DeValue::Integer(whole) => i64::from_str_radix(whole.as_str(), whole.radix())
            .map_err(|_| problem("this number is too large".to_owned()))?
            .to_string(),
        DeValue::Float(float) => float.as_str().to_owned(),
        DeValue::Boolean(flag) => flag.to_string(),
        DeValue::Datetime(time) => time.to_string(),
        _ => String::new(),
    };
    let is_text = names("string") && names("number") || types.is_null() && value.get_ref().is_datetime();
    let out_of_range = || outside(text.parse().unwrap_or(f64::NAN), &schema["minimum"], &schema["maximum"]);
    let range = || out_of_range().map_or(Ok(()), |range| Err(problem(format!("`{key}` must be {range}"))));

    match value.get_mut() {
        scalar if is_text && !text.is_empty() => *scalar = DeValue::String(text.clone().into()),
        DeValue::String(word) if schema["enum"].is_array() => {
            let Some(known) = list(&schema["enum"]).find(|known| known.eq_ignore_ascii_case(word)) else {
                return Err(
                    problem(format!("`{key}` cannot be `{word}`")).suggest(word, list(&schema["enum"]))
                );
            };
            *word = known.to_owned().into();
        }
        DeValue::String(_) if allows("string") => {}
        DeValue::Boolean(_) if allows("boolean") => {}
        DeValue::Integer(_) if allows("integer") => range()?,
        DeValue::Integer(_) | DeValue::Float(_) if allows("number") => range()?,
        DeValue::Array(items) if allows("array") => {
            if let Some(range) = outside(items.len() as f64, &schema["minItems"], &schema["maxItems"]) {
                let help = schema["description"].as_str().map(str::to_owned);
                return Err(Problem {
                    help,
                    ..problem(format!("the number of items in `{key}` must be {range}"))
                });
            }
            items.iter_mut().try_for_each(|item| conform(key, title, item, &schema["items"]))?;
        }
        DeValue::Table(table) if allows("object") => {
            known_keys(title, table, schema)?;
            if let Some(missing) = list(&schema["required"]).find(|key| !table.contains_key(*key)) {
                return Err(problem(format!("this {title} needs `{missing}`")));
            }
            for (key, value) in table.iter_mut() {
                let key: &str = key.get_ref();
                let schema = schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]);
                conform(key, &format!("`{key}`"), value, schema)?;
            }
        }
        other => {
            let wanted = match types.as_str().or(types[0].as_str()) {
                Some("string") => "a string",
                Some("integer") => "a whole number",
                Some("number") => "a number",
                Some("boolean") => "true or false",
                _ => "a table",
            };
            return Err(problem(format!(
                "`{key}` must be {wanted}, but this is of type {}",
                other.type_str()
            )));
        }
    }
    Ok(())
}

/// Refuses a key that the schema does not list, if it lists any.
pub(super) fn known_keys(title: &str, table: &DeTable<'_>, schema: &Json) -> Read<()> {
    let Some(known) = schema["properties"].as_object() else { return Ok(()) };
    match table.keys().find(|key| !known.contains_key::<str>(key.get_ref())) {
        Some(key) => Err(Problem::new(&key.span(), format!("unknown key `{}` in {title}", key.get_ref()))
            .suggest(key.get_ref(), known.keys().map(String::as_str))),
        None => Ok(()),
    }
}

fn list(words: &Json) -> impl Iterator<Item = &str> {
    words.as_array().into_iter().flatten().filter_map(Json::as_str)
}

/// The range in words, if the number is not in it.
fn outside(number: f64, low: &Json, high: &Json) -> Option<String> {
    let is_inside =
        low.as_f64().is_none_or(|low| number >= low) && high.as_f64().is_none_or(|high| number <= high);
    (!is_inside).then(|| match (low, high) {
        (_, Json::Null) => format!("at least {low}"),
        (Json::Null, _) => format!("at most {high}"),
        _ if low == high => low.to_string(),
        _ => format!("from {low} to {high}"),
    })
}
