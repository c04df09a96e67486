//! The tables that a query can name, and what is known of their columns.

use std::collections::HashMap;

use ordeal_core::config::{Operation, TableSpec};
use ordeal_core::evidence::{Chunk, Evidence, PackedTable};
use ordeal_core::{Config, Unreadable};

use super::built_in;
use super::built_in::BuiltIn;
use super::domain::Domain;
use super::error::SqlError;
use super::kinds::Kinds;

/// Every table of one read of the evidence.
#[derive(Clone, Debug)]
pub(crate) struct Catalog<'a> {
    config: &'a Config,
    evidence: &'a Evidence,
    schemas: Vec<Schema<'a>>,
}

/// One table.
#[derive(Clone, Debug)]
pub(crate) struct Schema<'a> {
    pub(crate) name: String,
    pub(super) columns: Vec<(String, Kinds)>,
    /// It may have further columns: it has not been read, or has no schema and no rows.
    pub(super) open: bool,
    /// Why its rows are not there.
    pub(crate) unreadable: Option<Unreadable>,
    /// Why some of its rows are not there.
    pub(crate) incomplete: Option<&'a str>,
    rows: Rows<'a>,
}

#[derive(Clone, Copy, Debug)]
enum Rows<'a> {
    BuiltIn(BuiltIn),
    View(&'a Operation),
    Configured(Option<&'a PackedTable>),
}

/// All that planning a query takes from a table.
pub(crate) type Outline = (Vec<(String, Kinds)>, bool, Option<Unreadable>, Option<String>);

/// The kinds of value in each column of the chunks that were last seen.
#[derive(Default)]
pub(crate) struct KindCache {
    earlier: HashMap<Chunk, Vec<Kinds>>,
    latest: HashMap<Chunk, Vec<Kinds>>,
}

impl KindCache {
    fn of(&mut self, chunk: &Chunk, width: usize) -> &[Kinds] {
        let scan = || {
            let mut kinds = vec![Kinds::NONE; width];
            for row in chunk.rows() {
                kinds.iter_mut().zip(&row).for_each(|(kinds, cell)| *kinds |= Kinds::of(cell));
            }
            kinds
        };
        self.latest.entry(chunk.clone()).or_insert_with(|| self.earlier.remove(chunk).unwrap_or_else(scan))
    }
}

impl<'a> Catalog<'a> {
    pub(crate) fn new(config: &'a Config, evidence: &'a Evidence) -> Self {
        Self::with_cache(config, evidence, &mut KindCache::default())
    }

    pub(crate) fn with_cache(config: &'a Config, evidence: &'a Evidence, kinds: &mut KindCache) -> Self {
        kinds.earlier = std::mem::take(&mut kinds.latest);
        let closed = |name: &str, columns, rows| Schema {
            name: name.to_owned(),
            columns,
            open: false,
            unreadable: None,
            incomplete: None,
            rows,
        };
        let mut schemas: Vec<_> = BuiltIn::ALL
            .into_iter()
            .map(|(name, table)| closed(name, table.columns(), Rows::BuiltIn(table)))
            .collect();
        let mut earlier = Vec::new();
        for spec in config.tables() {
            let now = find(&evidence.tables, &spec.name, "it has not been read");
            let before = find(&evidence.before, &spec.name, "it was not read before the first pass");
            let (now_table, before_table) = (now.as_ref().ok().copied(), before.as_ref().ok().copied());
            schemas.push(configured(spec, spec.name.value.clone(), now, before_table, kinds));
            earlier.push(configured(spec, format!("{}_before", *spec.name), before, now_table, kinds));
        }
        schemas.extend(config.operations().iter().map(|operation| {
            closed(
                &operation.name,
                built_in::view_columns(operation, &evidence.history),
                Rows::View(operation),
            )
        }));
        schemas.extend(earlier);
        for schema in &mut schemas {
            let source = if matches!(schema.rows, Rows::View(_)) { "history" } else { &schema.name };
            let lack = evidence.incomplete.iter().find(|lack| lack.table == source);
            schema.incomplete = lack.map(|lack| lack.reason.as_str());
            schema.refuse_repeated_columns();
        }
        Self { config, evidence, schemas }
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Schema<'a>> {
        self.schemas.iter().find(|schema| schema.name.eq_ignore_ascii_case(name))
    }

    pub(super) fn require(&self, name: &str) -> Result<&Schema<'a>, SqlError> {
        self.get(name).ok_or_else(|| {
            let known = self.schemas.iter().map(|schema| schema.name.as_str());
            SqlError::new(format!("there is no table `{name}`")).suggest(name, known).at(name)
        })
    }

    /// The texts that a column can hold, if Ordeal fills it.
    pub(super) fn domain(&self, table: &str, column: &str) -> Option<Domain<'a>> {
        match self.get(table)?.rows {
            Rows::BuiltIn(_) => Domain::of(table, column, self.config),
            Rows::View(operation) => {
                let shared = column.trim_start_matches("history_");
                Domain::of("history", shared, self.config)
                    .filter(|_| built_in::history_column(operation, shared) == column)
            }
            Rows::Configured(_) => None,
        }
    }

    /// The rows of a table, under those of its columns that the rows have.
    pub(super) fn rows(&self, schema: &Schema<'a>, is_read: impl Fn(&String) -> bool) -> PackedTable {
        let read: Vec<bool> = schema.columns.iter().map(|(name, _)| is_read(name)).collect();
        match schema.rows {
            _ if schema.unreadable.is_some() => PackedTable::default(),
            Rows::BuiltIn(table) => table.table(self.evidence, &read).into(),
            Rows::View(operation) => built_in::view(operation, &self.evidence.history, &read).into(),
            Rows::Configured(table) => table.cloned().unwrap_or_default(),
        }
    }

    /// The catalog as it is once a column holds these kinds too; `None` if it does already.
    pub(crate) fn widened(&self, table: &str, column: &str, kinds: Kinds) -> Option<Self> {
        let table = self.schemas.iter().position(|schema| schema.name == table)?;
        let column = self.schemas[table].position(column)?;
        if self.schemas[table].columns[column].1.contains(kinds) {
            return None;
        }
        let mut widened = self.clone();
        widened.schemas[table].columns[column].1 |= kinds;
        Some(widened)
    }
}

impl<'a> Schema<'a> {
    pub(crate) fn position(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|(name, _)| name.eq_ignore_ascii_case(column))
    }

    /// What was read, if this is a configured table and it could be read.
    pub(crate) fn read(&self) -> Option<&'a PackedTable> {
        match self.rows {
            Rows::Configured(table) if self.unreadable.is_none() => table,
            _ => None,
        }
    }

    /// The name by which SQLite gives a row's position, from 1.
    pub(crate) fn row_number(&self) -> &'static str {
        ["_rowid_", "rowid"].into_iter().find(|name| self.position(name).is_none()).unwrap_or("oid")
    }

    pub(crate) fn outline(&self) -> Outline {
        (self.columns.clone(), self.open, self.unreadable.clone(), self.incomplete.map(str::to_owned))
    }

    pub(super) fn is_configured(&self) -> bool {
        matches!(self.rows, Rows::Configured(_))
    }

    fn refuse_repeated_columns(&mut self) {
        let repeated =
            self.columns.iter().enumerate().find(|(index, (name, _))| self.position(name) != Some(*index));
        if let Some((_, (name, _))) = repeated {
            let reason = format!("it has two columns called `{name}`, and SQL ignores case; rename one");
            self.unreadable = Some(Unreadable::misconfigured(self.name.clone(), reason));
            self.columns.clear();
            self.open = true;
        }
    }
}

fn find<'a>(
    reads: &'a [Result<PackedTable, Unreadable>],
    name: &str,
    absent: &str,
) -> Result<&'a PackedTable, Unreadable> {
    let unreadable = |reason: &str| Unreadable::new(name, reason);
    let read = reads
        .iter()
        .find(|read| read.as_ref().map_or_else(|error| &error.table, |table| &table.name) == name);
    match read.ok_or_else(|| unreadable(absent))? {
        Ok(table) if table.rows.have_width(table.columns.len()) => Ok(table),
        Ok(_) => Err(unreadable("a row does not have one value for each column")),
        Err(error) => Err(error.clone()),
    }
}

/// `other` is the same table at another time. A source without a schema shows only the columns
/// that its rows have just then.
fn configured<'a>(
    spec: &TableSpec,
    name: String,
    read: Result<&'a PackedTable, Unreadable>,
    other: Option<&PackedTable>,
    cache: &mut KindCache,
) -> Schema<'a> {
    let table = read.as_ref().ok().copied();
    let mut columns: Vec<_> =
        table.iter().flat_map(|table| &table.columns).map(|name| (name.clone(), Kinds::NONE)).collect();
    for chunk in table.iter().flat_map(|table| table.rows.chunks()) {
        let found = cache.of(chunk, columns.len());
        columns.iter_mut().zip(found).for_each(|((_, kinds), more)| *kinds |= *more);
    }
    for name in other.iter().flat_map(|other| &other.columns).chain(&spec.columns) {
        if !columns.iter().any(|(known, _)| known.eq_ignore_ascii_case(name)) {
            columns.push((name.clone(), Kinds::NONE));
        }
    }
    let has_schema = |table: &PackedTable| table.columns.iter().any(|name| !spec.columns.contains(name));
    // Rows at another time need not have had every column, so they leave this table open.
    let open = !table.is_some_and(|table| !table.rows.is_empty() || has_schema(table));
    let unreadable = read.err().map(|mut error| {
        error.table.clone_from(&name);
        error
    });
    Schema { name, columns, open, unreadable, incomplete: None, rows: Rows::Configured(table) }
}

/// A table and one of its columns.
pub(crate) type ColumnName = (String, String);
