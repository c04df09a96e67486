//! Columns, and the formats in which a command prints them.

use serde::{Deserialize, Serialize};

/// `table.column`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Column {
    /// A configured table, a built-in one, or an operation's view.
    pub table: String,
    /// One of its columns.
    pub column: String,
}

/// What a column of CSV holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnType {
    /// Text, also where it looks like a number.
    Text,
    /// Numbers.
    Number,
    /// True or false.
    Boolean,
}

/// What a command prints.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutputFormat {
    /// One JSON value.
    Json,
    /// One JSON value on each line.
    #[serde(alias = "ndjson")]
    Jsonl,
    /// Delimited values under a header line.
    Csv,
}
