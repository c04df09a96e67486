//! The texts and whole numbers inside a document's objects, as further columns. Each is named by the SQL that reads it.

use indexmap::IndexSet;
use ordeal_core::{Table, Value};
use ordeal_oracle::sql_name;
use serde_json::Value as Json;

use super::json::leaves;

pub(super) const ARROW: &str = " ->> ";
const DEEPEST: usize = 2;
const MOST_COLUMNS: usize = 100;

pub(super) fn spread(mut table: Table) -> Table {
    let is_name = |key: &String| {
        key.starts_with(char::is_alphabetic) && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let (mut added, width) = (IndexSet::new(), table.columns.len());
    for row in &mut table.rows {
        for (at, column) in table.columns.iter().enumerate() {
            let Value::Json(text) = &row[at] else { continue };
            let json: Json = serde_json::from_str(text).unwrap_or_default();
            for (keys, value) in leaves(&json) {
                let name = format!("{column}{ARROW}'$.{}'", keys.join("."));
                let has_room = added.len() < MOST_COLUMNS || added.contains(&name);
                if has_room
                    && (value.is_string() || value.is_i64())
                    && keys.len() <= DEEPEST
                    && keys.iter().all(is_name)
                {
                    let place = width + added.insert_full(name).0;
                    row.resize(row.len().max(place + 1), Value::Null);
                    row[place] = value.into();
                }
            }
        }
    }
    table.columns.extend(added);
    table.rows.iter_mut().for_each(|row| row.resize(table.columns.len(), Value::Null));
    table
}

/// How a query reads a column, nested or not.
pub(super) fn sql(table: &str, column: &str) -> String {
    match column.split_once(ARROW) {
        Some((own, path)) => format!("{table}.{}{ARROW}{path}", sql_name(own)),
        None => format!("{table}.{}", sql_name(column)),
    }
}

/// How a sentence names it.
pub(super) fn spoken(column: &str) -> String {
    column
        .split_once(ARROW)
        .map_or(column.to_owned(), |(own, path)| format!("{own}{}", path.trim_matches(['\'', '$'])))
}
