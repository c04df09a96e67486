//! How each row of a table differs from the read before the first pass.

use std::collections::HashMap;

use ordeal_core::evidence::Evidence;
use ordeal_core::{Config, Table, Value};

use crate::key::is_key_name;
use crate::words::literal;

/// One row, as it is now or as it was when it was last seen.
pub(super) struct Row<'a> {
    pub(super) table: &'a Table,
    pub(super) cells: &'a [Value],
    pub(super) change: Change<'a>,
    /// The column that tells it from the table's other rows, if one does.
    pub(super) identity: Option<usize>,
}

#[derive(Clone, Copy)]
pub(super) enum Change<'a> {
    Added,
    /// Holds the earlier table and row.
    Changed(&'a Table, &'a [Value]),
    Removed,
    Unchanged,
    /// There is no earlier read.
    Unknown,
}

/// Each table now and before the first pass, as far as a story can use it.
pub(super) fn excerpts(config: &Config, evidence: &Evidence) -> Vec<(Table, Option<Table>)> {
    let both = |name: &str| {
        let [now, before] = [&evidence.tables, &evidence.before]
            .map(|reads| reads.iter().flatten().find(|it| it.name == name));
        Some((now?.excerpt(before), before.map(|before| before.excerpt(now))))
    };
    config.tables().iter().filter_map(|spec| both(&spec.name)).collect()
}

pub(super) fn compare<'a>(now: &'a Table, before: Option<&'a Table>) -> Vec<Row<'a>> {
    let row = |table, cells: &'a Vec<Value>, change, identity| Row { table, cells, change, identity };
    let Some(before) = before else {
        return now.rows.iter().map(|cells| row(now, cells, Change::Unknown, None)).collect();
    };
    let name = identity(now, before);
    let column = |table: &Table| table.columns.iter().position(|column| Some(column) == name);
    let (column_now, column_before) = (column(now), column(before));
    // A table of one row, such as a counter, needs no column to say which row it is.
    let is_single = name.is_none() && now.rows.len() == 1 && before.rows.len() == 1;
    let label = |table: &Table, cells: &[Value], column: Option<usize>| match column {
        Some(column) => cells.get(column).map(Value::to_string).unwrap_or_default(),
        None if is_single => String::new(),
        None => contents(table, cells),
    };

    let mut earlier: HashMap<String, Vec<usize>> = HashMap::new();
    for (index, cells) in before.rows.iter().enumerate() {
        earlier.entry(label(before, cells, column_before)).or_default().push(index);
    }
    let mut rows = Vec::new();
    for cells in &now.rows {
        let change = match earlier.get_mut(&label(now, cells, column_now)).and_then(Vec::pop) {
            None => Change::Added,
            Some(old) if contents(before, &before.rows[old]) == contents(now, cells) => Change::Unchanged,
            Some(old) => Change::Changed(before, &before.rows[old]),
        };
        rows.push(row(now, cells, change, column_now));
    }
    let mut gone: Vec<usize> = earlier.into_values().flatten().collect();
    gone.sort_unstable();
    rows.extend(gone.into_iter().map(|old| row(before, &before.rows[old], Change::Removed, column_before)));
    rows
}

/// The first column with a key's name, or else a first column of text, that repeats no value.
fn identity<'a>(now: &Table, before: &'a Table) -> Option<&'a String> {
    let begins_with_text = matches!(before.rows.first().and_then(|row| row.first()), Some(Value::Text(_)));
    let is_unique = |table: &Table, name: &String| {
        let Some(column) = table.columns.iter().position(|column| column == name) else {
            return table.rows.is_empty();
        };
        let mut seen = std::collections::HashSet::new();
        table.rows.iter().all(|row| seen.insert(row.get(column).map(Value::to_string)))
    };
    let named = before.columns.iter().filter(|name| is_key_name(name));
    let first =
        before.columns.first().filter(|_| begins_with_text && before.rows.len().max(now.rows.len()) > 1);
    named.chain(first).find(|name| is_unique(before, name) && is_unique(now, name))
}

/// The same for equal rows, although a source without a schema may order its columns anew.
fn contents(table: &Table, cells: &[Value]) -> String {
    let mut present: Vec<_> =
        table.columns.iter().zip(cells).filter(|(_, cell)| **cell != Value::Null).collect();
    present.sort_by_key(|(name, _)| *name);
    format!("{present:?}")
}

impl Row<'_> {
    /// It was there before the first pass, so it belongs to no one pass.
    pub(super) fn is_old(&self) -> bool {
        !matches!(self.change, Change::Added | Change::Unknown)
    }

    pub(super) fn text(&self) -> String {
        let mut cells: Vec<(bool, String)> = Vec::new();
        for (name, cell) in self.table.columns.iter().zip(self.cells) {
            let was = match self.change {
                Change::Changed(before, old) => Some(
                    before
                        .columns
                        .iter()
                        .zip(old)
                        .find(|(old, _)| *old == name)
                        .map_or(&Value::Null, |(_, was)| was),
                ),
                _ => None,
            };
            cells.push(match was.filter(|was| *was != cell) {
                Some(was) => (true, format!("{name} {} -> {}", literal(was), literal(cell))),
                None => (is_key_name(name) || cells.is_empty(), format!("{name} {}", literal(cell))),
            });
        }
        // A long row is cut short.
        cells.sort_by_key(|(matters, _)| !matters);
        let cells: Vec<String> = cells.into_iter().map(|(_, text)| text).collect();
        let verb = match self.change {
            Change::Added => "added",
            Change::Changed(..) => "changed",
            Change::Removed => "removed",
            Change::Unchanged => "unchanged",
            Change::Unknown => "has",
        };
        format!("{verb} {}", cells.join(", "))
    }
}
