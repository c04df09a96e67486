//! Tells which tables changed between two moments, without keeping their rows.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use ordeal_core::{Evidence, Table, Unreadable, Value};

/// A digest of each table, by its name in SQL. Digests are not fit to be stored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    /// Those that could be read.
    configured: BTreeMap<String, u64>,
    /// The rows of each built-in table and each operation. They only grow.
    recorded: BTreeMap<String, usize>,
}

impl Snapshot {
    /// The latest read, and all that was recorded so far. This takes one pass over the rows.
    pub fn of(evidence: &Evidence) -> Self {
        let built_in = [
            ("history", evidence.history.len()),
            ("faults", evidence.faults.len()),
            ("calls", evidence.calls.len()),
            ("logs", evidence.logs.len()),
            ("spans", evidence.spans.len()),
        ];
        let mut recorded: BTreeMap<String, usize> =
            built_in.map(|(name, rows)| (name.to_owned(), rows)).into();
        for row in &evidence.history {
            *recorded.entry(row.operation.clone()).or_default() += 1;
        }
        Self { recorded, ..Self::of_tables(&evidence.tables) }
    }

    /// One read of the configured tables, such as [`Evidence::before`], with nothing recorded yet.
    pub fn of_tables(reads: &[Result<Table, Unreadable>]) -> Self {
        let configured = reads.iter().flatten().map(|table| (table.name.clone(), digest(table))).collect();
        Self { configured, recorded: BTreeMap::new() }
    }

    /// The tables that are known to differ. One that was unreadable either time is not, and `<table>_before`
    /// never is.
    pub fn changed_since(&self, earlier: &Self) -> BTreeSet<String> {
        let configured = self
            .configured
            .iter()
            .filter(|(name, now)| earlier.configured.get(*name).is_some_and(|then| then != *now));
        let recorded =
            self.recorded.iter().filter(|(name, now)| earlier.recorded.get(*name).unwrap_or(&0) != *now);
        configured.map(|(name, _)| name).chain(recorded.map(|(name, _)| name)).cloned().collect()
    }
}

/// Stores give rows in any order, and a source without a schema its columns too.
fn digest(table: &Table) -> u64 {
    let row = |row: &Vec<Value>| {
        let cells = table.columns.iter().zip(row).filter(|(_, value)| **value != Value::Null);
        hash(cells.map(|(column, value)| cell(column, value)).fold(0, u64::wrapping_add))
    };
    table.rows.iter().map(row).fold(0, u64::wrapping_add)
}

fn cell(column: &str, value: &Value) -> u64 {
    let content = match value {
        Value::Null => 0,
        Value::Bool(flag) => u64::from(*flag),
        Value::Integer(whole) => whole.cast_unsigned(),
        Value::Real(real) => real.to_bits(),
        Value::Decimal(text) | Value::Text(text) | Value::Json(text) => hash(text),
        Value::Bytes(bytes) => hash(bytes),
    };
    hash((column, std::mem::discriminant(value), content))
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
