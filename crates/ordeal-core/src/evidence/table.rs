//! Rows read from the application's stores.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One cell.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Value {
    /// SQL NULL, JSON null, or a field that is absent.
    Null,
    /// A boolean; 1 or 0 in queries.
    Bool(bool),
    /// A whole number.
    Integer(i64),
    /// A binary floating-point number.
    Real(f64),
    /// An exact decimal, in plain notation such as `-12.50`.
    Decimal(String),
    /// Text. UUIDs are lower-case with hyphens. Instants are UTC, `2024-05-01T12:00:00.000000Z`,
    /// so that they sort and compare across stores.
    Text(String),
    /// A JSON object or array, as text that SQLite's JSON functions accept.
    Json(String),
    /// Binary data.
    Bytes(#[serde(with = "serde_bytes")] Vec<u8>),
}

impl From<&serde_json::Value> for Value {
    fn from(json: &serde_json::Value) -> Self {
        use serde_json::Value as Json;
        match json {
            Json::Null => Self::Null,
            Json::Bool(flag) => Self::Bool(*flag),
            // JSON numbers are written in decimal, so 0.1 + 0.2 should be 0.3.
            Json::Number(number) => match (number.as_i64(), number.as_u64(), number.as_f64()) {
                (Some(whole), ..) => Self::Integer(whole),
                (_, None, Some(fraction)) => Self::Decimal(fraction.to_string()),
                _ => Self::Decimal(number.to_string()),
            },
            Json::String(text) => Self::Text(text.clone()),
            Json::Array(_) | Json::Object(_) => Self::Json(json.to_string()),
        }
    }
}

impl From<&Value> for serde_json::Value {
    fn from(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(flag) => (*flag).into(),
            Value::Integer(whole) => (*whole).into(),
            Value::Real(real) => (*real).into(),
            Value::Json(text) => serde_json::from_str(text).unwrap_or_else(|_| text.as_str().into()),
            Value::Decimal(_) | Value::Text(_) | Value::Bytes(_) => value.to_string().into(),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Bool(flag) => flag.fmt(f),
            Self::Integer(whole) => whole.fmt(f),
            Self::Real(real) => real.fmt(f),
            Self::Decimal(text) | Self::Text(text) | Self::Json(text) => f.write_str(text),
            Self::Bytes(bytes) => write!(f, "x'{}'", hex::encode(bytes)),
        }
    }
}

/// A complete read of one table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Table {
    /// The name that queries use.
    pub name: String,
    /// Column names. Empty only when the source has no schema and returned no rows.
    pub columns: Vec<String>,
    /// Rows, each as long as `columns`.
    pub rows: Vec<Vec<Value>>,
}

impl Table {
    /// A table whose rows each have a value for every column.
    pub fn new(name: impl Into<String>, columns: Vec<String>, rows: Vec<Vec<Value>>) -> Self {
        Self { name: name.into(), columns, rows }
    }
}

/// A table that could not be read whole. It is never treated as empty.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("table {table} could not be read: {reason}")]
#[non_exhaustive]
pub struct Unreadable {
    /// The table's name.
    pub table: String,
    /// The cause, and the fix where one is known.
    pub reason: String,
    /// The store was reached and rejected the table's definition, so reading again cannot help.
    pub misconfigured: bool,
    /// It passed a limit, so waiting is of no use. That matters only while the app runs, and is not stored.
    #[serde(skip)]
    pub too_large: bool,
}

impl Unreadable {
    /// A failure that a later read may not meet.
    pub fn new(table: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { table: table.into(), reason: reason.into(), misconfigured: false, too_large: false }
    }

    /// A failure that lasts until the configuration changes.
    pub fn misconfigured(table: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { misconfigured: true, ..Self::new(table, reason) }
    }
}
