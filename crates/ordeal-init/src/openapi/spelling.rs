//! How the parts of a request are written in a configuration.

use ordeal_core::template::Template;
use toml::Value as Toml;

/// A fixed part of a path.
pub(super) fn literal(part: Option<&str>) -> String {
    Template::escape(&part.unwrap_or_default().replace(char::is_whitespace, "%20"))
}

/// A value as a header or a query carries it. One item is a whole list.
pub(super) fn parameter_text(value: &Toml) -> String {
    match value {
        Toml::String(text) => text.replace(char::is_control, " "),
        Toml::Array(items) => items.first().map(parameter_text).unwrap_or_default(),
        Toml::Table(_) => String::new(),
        other => other.to_string(),
    }
}

/// A generated value is left to its placeholder, and a constant is percent-encoded.
pub(super) fn query_text(value: &str) -> String {
    match ["{string ", "{int ", "{uuid}"].iter().any(|placeholder| value.contains(placeholder)) {
        true => value.to_owned(),
        false => url::form_urlencoded::byte_serialize(value.as_bytes()).collect(),
    }
}
