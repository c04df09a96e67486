//! Puts the evidence into a database, and keeps it current at the cost of what has changed.

use std::collections::{BTreeMap, BTreeSet};

use ordeal_core::evidence::{Chunk, PackedTable};
use rusqlite::Connection;

use super::catalog::Catalog;
use super::database::{Contents, Database, Definition};
use super::error::SqlError;
use super::number::with_sqlite;
use super::plan::Plan;
use super::quote_name;

const MOST_COVERED: usize = 2;
/// Row numbers keep the table's order. Each chunk takes a block of them, with room for others in between.
const BLOCK: i64 = Chunk::MOST_ROWS as i64;
const SPACING: i64 = 64 * BLOCK;

/// The columns of one table that some plans need.
#[derive(Default)]
pub(super) struct Needs<'p> {
    read: BTreeSet<&'p String>,
    guessed: Vec<&'p String>,
    keys: BTreeSet<&'p String>,
}

fn needs<'p>(plans: &[&'p Plan]) -> BTreeMap<&'p String, Needs<'p>> {
    let mut all: BTreeMap<_, _> =
        plans.iter().flat_map(|it| &it.tables).map(|it| (it, Needs::default())).collect();
    for plan in plans {
        for (table, column) in &plan.reads {
            all.entry(table).and_modify(|it| it.read.extend([column]));
        }
        for (table, column) in &plan.guessed {
            all.entry(table).and_modify(|it| it.guessed.push(column));
        }
        for (table, column) in &plan.join_keys {
            all.entry(table).and_modify(|it| it.keys.extend([column]));
        }
    }
    all
}

pub(super) fn create(catalog: &Catalog<'_>, table: &str, needs: &Needs<'_>) -> Result<String, SqlError> {
    let known = catalog.require(table)?.columns.iter().map(|(name, _)| name);
    let mut seen = BTreeSet::new();
    // Columns have no type, so that SQLite converts nothing.
    let mut columns: Vec<String> = known
        .chain(needs.guessed.iter().copied())
        .filter(|name| seen.insert(name.to_ascii_lowercase()))
        .map(|name| quote_name(name))
        .collect();
    if columns.is_empty() {
        columns.push(quote_name("(no columns)"));
    }
    Ok(format!("create table {}({})", quote_name(table), columns.join(", ")))
}

impl Definition {
    fn new(
        catalog: &Catalog<'_>,
        table: &str,
        needs: &Needs<'_>,
        columns: &[String],
    ) -> Result<Self, SqlError> {
        let (schema, name) = (catalog.require(table)?, quote_name(table));
        let index = |key: &&String| {
            // With the other columns in the index, a join need not look each row up in the table as well.
            let is_other = |it: &&&String| *it != key && schema.columns.iter().any(|(name, _)| name == **it);
            let others: Vec<&&String> = needs.read.iter().filter(is_other).collect();
            let covered = others.iter().copied().filter(|_| others.len() <= MOST_COVERED);
            let columns: Vec<String> = [key].into_iter().chain(covered).map(|it| quote_name(it)).collect();
            format!(
                "create index {} on {name}({})",
                quote_name(&format!("{table} by {key}")),
                columns.join(", ")
            )
        };
        let wanted: Vec<usize> = (0..columns.len()).filter(|it| needs.read.contains(&columns[*it])).collect();
        let filled: String = wanted.iter().map(|it| format!(", {}", quote_name(&columns[*it]))).collect();
        let number = schema.row_number();
        Ok(Self {
            create: create(catalog, table, needs)?,
            indexes: needs.keys.iter().map(index).collect(),
            insert: format!("insert into {name}({number}{filled}) values (?{})", ", ?".repeat(wanted.len())),
            delete: format!("delete from {name} where {number} >= ? and {number} < ?"),
            wanted,
        })
    }

    fn fill(&self, connection: &Connection, (first, chunk): &(i64, Chunk)) -> Result<(), SqlError> {
        let mut insert = connection.prepare_cached(&self.insert)?;
        for (number, row) in (*first..).zip(chunk.rows()) {
            insert.raw_bind_parameter(1, number)?;
            for (parameter, index) in (2..).zip(&self.wanted) {
                with_sqlite(&row[*index], |cell| insert.raw_bind_parameter(parameter, cell))?;
            }
            insert.raw_execute()?;
        }
        Ok(())
    }
}

impl Database {
    /// Creates the tables that a plan reads, without rows.
    pub(super) fn declare(&self, catalog: &Catalog<'_>, plan: &Plan) -> Result<(), SqlError> {
        let declare = |(table, needs): (&&String, &Needs<'_>)| {
            Ok(self.connection.execute_batch(&create(catalog, table, needs)?)?)
        };
        needs(&[plan]).iter().try_for_each(declare)
    }

    /// Makes the tables that the plans read hold the catalog's rows, and gives those that had to change. After an
    /// error the database is of no more use.
    pub(crate) fn load(
        &mut self,
        catalog: &Catalog<'_>,
        plans: &[&Plan],
    ) -> Result<BTreeSet<String>, SqlError> {
        self.connection.execute_batch("pragma cache_size = -65536; pragma analysis_limit = 1000; begin")?;
        let mut changed = BTreeSet::new();
        for (name, needs) in needs(plans) {
            let table = catalog.rows(catalog.require(name)?, |column| needs.read.contains(column));
            let definition = Definition::new(catalog, name, &needs, &table.columns)?;
            let old =
                self.tables.remove(name).filter(|old| old.definition == definition).map(|old| old.chunks);
            let chunks = match old.as_ref().and_then(|old| Some((old, place(old, &table)?))) {
                Some((old, new)) if *old == new => new,
                Some((old, new)) => {
                    self.replace(&definition, old, &new)?;
                    changed.insert(name.clone());
                    new
                }
                None => {
                    changed.insert(name.clone());
                    self.build(name, &definition, &table)?
                }
            };
            self.tables.insert(name.clone(), Contents { definition, chunks });
        }
        // Without statistics, a join on both an id and a state may go by the state.
        for name in &changed {
            self.connection.execute_batch(&format!("analyze main.{}", quote_name(name)))?;
        }
        self.connection.execute_batch("commit")?;
        Ok(changed)
    }

    fn build(
        &self,
        name: &str,
        definition: &Definition,
        table: &PackedTable,
    ) -> Result<Vec<(i64, Chunk)>, SqlError> {
        self.connection.execute_batch(&format!(
            "drop table if exists {}; {}",
            quote_name(name),
            definition.create
        ))?;
        let chunks = place(&[], table).unwrap_or_default();
        chunks.iter().try_for_each(|chunk| definition.fill(&self.connection, chunk))?;
        definition.indexes.iter().try_for_each(|index| self.connection.execute_batch(index))?;
        Ok(chunks)
    }

    fn replace(
        &self,
        definition: &Definition,
        old: &[(i64, Chunk)],
        new: &[(i64, Chunk)],
    ) -> Result<(), SqlError> {
        let lacks = |all: &[(i64, Chunk)], (first, chunk): &(i64, Chunk)| {
            !all.binary_search_by_key(first, |it| it.0).is_ok_and(|index| all[index].1 == *chunk)
        };
        for (first, _) in old.iter().filter(|it| lacks(new, it)) {
            self.connection.prepare_cached(&definition.delete)?.execute((first, first + BLOCK))?;
        }
        new.iter().filter(|it| lacks(old, it)).try_for_each(|chunk| definition.fill(&self.connection, chunk))
    }

    /// The number that SQLite has for the row at a position of a table.
    pub(crate) fn row_number(&self, table: &str, mut position: usize) -> Option<i64> {
        for (first, chunk) in &self.tables.get(table)?.chunks {
            match position.checked_sub(chunk.count()) {
                Some(rest) => position = rest,
                None => return Some(first + i64::try_from(position).ok()?),
            }
        }
        None
    }
}

/// Numbers a table's chunks so that those which are there already can stay. `None` if the others do not fit between them.
fn place(old: &[(i64, Chunk)], table: &PackedTable) -> Option<Vec<(i64, Chunk)>> {
    let mut known: std::collections::HashMap<&Chunk, Vec<i64>> = Default::default();
    old.iter().for_each(|(first, chunk)| known.entry(chunk).or_default().push(*first));
    let (mut placed, mut waiting) = (Vec::<(i64, Chunk)>::new(), Vec::<&Chunk>::new());
    for chunk in table.rows.chunks().iter().map(Some).chain([None]) {
        let last = placed.last().map_or(0, |it| it.0);
        let own =
            chunk.and_then(|it| known.get(it)).and_then(|all| all.get(all.partition_point(|it| *it <= last)));
        if let (Some(chunk), None) = (chunk, own) {
            waiting.push(chunk);
            continue;
        }
        let step = own.map_or(SPACING, |own| (own - last) / (waiting.len() as i64 + 1));
        if step < BLOCK {
            return None;
        }
        placed.extend((1..).map(|nth| last + nth * step).zip(waiting.drain(..).cloned()));
        placed.extend(own.copied().zip(chunk.cloned()));
    }
    Some(placed)
}
