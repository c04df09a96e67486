//! A table under construction, kept within the limits.

use std::collections::HashMap;

use ordeal_core::Value;
use ordeal_core::evidence::{PackedTable, Packer};

use super::failure::Failure;

const MAX_ROWS: usize = 5_000_000;
/// SQLite's own limit, which every table has to fit.
pub(super) const MAX_COLUMNS: usize = 2_000;
/// The memory that one table, or what one store sends, may take.
pub(super) const MAX_BYTES: usize = 1 << 30;

/// One result for each table of a store, or the failure that they share.
pub(super) type Snapshot = Result<Vec<Result<Rows, Failure>>, Failure>;

#[derive(Default)]
pub(super) struct Rows {
    columns: Vec<String>,
    /// Each column's place by its name in lower case, since queries ignore case.
    places: HashMap<String, usize>,
    /// A row is short if columns were added after it.
    rows: Packer,
    count: usize,
    content_bytes: usize,
}

impl Rows {
    pub(super) fn new(columns: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Failure> {
        let mut rows = Self::default();
        for (expected, name) in columns.into_iter().enumerate() {
            if rows.column(name.as_ref())? != expected {
                let name = name.as_ref();
                return Err(Failure::misconfigured(format!("two columns are named `{name}`; rename one")));
            }
        }
        Ok(rows)
    }

    /// The place of a column, which is added if it is new.
    pub(super) fn column(&mut self, name: &str) -> Result<usize, Failure> {
        let place = *self.places.entry(name.to_ascii_lowercase()).or_insert(self.columns.len());
        match self.columns.get(place) {
            Some(known) if known == name => Ok(place),
            Some(known) => Err(Failure::misconfigured(format!(
                "the columns `{known}` and `{name}` differ only in case, which queries ignore; rename one"
            ))),
            None if place >= MAX_COLUMNS => Err(over_limit(format!("{MAX_COLUMNS} columns"))),
            None => {
                self.columns.push(name.to_owned());
                self.check_size().map(|()| place)
            }
        }
    }

    /// Adds those of the configured `columns` that no row has.
    pub(super) fn declare(&mut self, columns: &[String]) -> Result<(), Failure> {
        for name in columns {
            if !self.places.contains_key(&name.to_ascii_lowercase()) {
                self.column(name)?;
            }
        }
        Ok(())
    }

    pub(super) fn width(&self) -> usize {
        self.columns.len()
    }

    pub(super) fn push(&mut self, row: Vec<Value>) -> Result<(), Failure> {
        if row.len() != self.width() {
            let (cells, columns) = (row.len(), self.width());
            return Err(Failure::new(format!("a row has {cells} cells, but there are {columns} columns")));
        }
        self.content_bytes += row.iter().map(content_size).sum::<usize>();
        self.rows.push(&row);
        self.count += 1;
        self.check_size()
    }

    /// Adds a row by the names of its cells, with a column for each that is new.
    pub(super) fn push_named(
        &mut self,
        cells: impl IntoIterator<Item = (impl AsRef<str>, Value)>,
    ) -> Result<(), Failure> {
        let mut row = vec![Value::Null; self.width()];
        for (name, cell) in cells {
            let place = self.column(name.as_ref())?;
            row.resize(self.width(), Value::Null);
            row[place] = cell;
        }
        self.push(row)
    }

    fn check_size(&self) -> Result<(), Failure> {
        if self.count > MAX_ROWS {
            return Err(over_limit(format!("{MAX_ROWS} rows")));
        }
        let cells = self.count.saturating_mul(self.width());
        if cells.saturating_mul(size_of::<Value>()).saturating_add(self.content_bytes) > MAX_BYTES {
            return Err(over_limit(format!("{} MiB", MAX_BYTES >> 20)));
        }
        Ok(())
    }

    pub(super) fn into_table(mut self, name: &str) -> PackedTable {
        if self.columns.is_empty() && self.count > 0 {
            // Rows without fields still count, and a table needs a column to hold them.
            self.columns.push("value".to_owned());
        }
        let (mut rows, width) = (self.rows.finish(), self.columns.len());
        if !rows.have_width(width) {
            rows = rows.map(|row| row.resize(width, Value::Null));
        }
        PackedTable { name: name.to_owned(), columns: self.columns, rows }
    }
}

pub(super) fn over_limit(limit: String) -> Failure {
    Failure::too_large(format!("more than the limit of {limit}; read only what the invariants need"))
}

fn content_size(value: &Value) -> usize {
    match value {
        Value::Null | Value::Bool(_) | Value::Integer(_) | Value::Real(_) => 0,
        Value::Decimal(text) | Value::Text(text) | Value::Json(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
    }
}
