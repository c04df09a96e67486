//! Promises about whole tables: sums that move together or not at all, and queues that drain.

use std::collections::HashSet;
use std::sync::Arc;

use ordeal_core::{Table, Value};

use super::catalogue::Catalogue;
use super::nested;
use super::promises::{Promise, literal};
use super::rehearsal::{Run, Snapshot};
use super::stores::commands;
use crate::names::{ends_with_word, has_word};

/// Sums of fractions are not exact here.
const TOLERANCE: f64 = 1e-6;
const NO_AMOUNTS: &str =
    "id ref key number version at time unix date index seq position order status state type";

/// A column of numbers.
struct Sum<'a> {
    table: &'a Table,
    column: &'a str,
    /// How much each run added.
    changes: Vec<f64>,
    /// Its values change in place, as a balance does.
    is_balance: bool,
    /// They are texts, as in Redis.
    is_text: bool,
}

impl<'a> Sum<'a> {
    fn of(table: &'a Table, column: &'a str, runs: &[&Run], is_text: bool) -> Option<Self> {
        let numbers = |tables: &Snapshot| {
            let own = tables.get(&table.name)?;
            let at = own.columns.iter().position(|it| it == column)?;
            let number = |row: &Vec<Value>| match &row[at] {
                Value::Integer(_) | Value::Decimal(_) => row[at].to_string().parse::<f64>().ok(),
                Value::Text(text) if is_text => text.parse::<i64>().ok().map(|it| it as f64),
                _ => None,
            };
            own.rows.iter().map(number).collect::<Option<Vec<f64>>>()
        };
        let pairs: Vec<_> =
            runs.iter().map(|run| numbers(&run.before).zip(numbers(&run.after))).collect::<Option<_>>()?;
        let is_balance = pairs.iter().all(|(before, after)| before.len() == after.len());
        let changes =
            pairs.iter().map(|(before, after)| after.iter().sum::<f64>() - before.iter().sum::<f64>());
        let sorted = |numbers: &[f64]| {
            let mut numbers = numbers.to_vec();
            numbers.sort_by(f64::total_cmp);
            numbers
        };
        let moves = pairs.iter().any(|(before, after)| sorted(before) != sorted(after));
        moves.then(|| Self { table, column, changes: changes.collect(), is_balance, is_text })
    }

    fn name(&self) -> String {
        format!("{}.{}", self.table.name, nested::spoken(self.column))
    }

    /// By how much it has grown, in the rows that meet a condition if there is one.
    fn change(&self, condition: &str) -> String {
        let column = nested::sql("t", self.column);
        let column = if self.is_text { format!("cast({column} as numeric)") } else { column };
        let sum = |ending| {
            format!("(select coalesce(sum({column}), 0) from {}{ending} t{condition})", self.table.name)
        };
        format!("{} - {}", sum(""), sum("_before"))
    }

    /// The columns that say how far its rows have come.
    fn states(&self) -> impl Iterator<Item = &'a String> {
        self.table.columns.iter().filter(|it| ends_with_word("status state", it))
    }

    /// The condition that its rows meet once they have finished, if all that were added end alike.
    fn finished(&self, first: &Snapshot) -> Option<String> {
        let ends = |state: &String| {
            let cells = |table: &'_ Table| {
                let at = table.columns.iter().position(|it| it == state);
                table.rows.iter().filter_map(|row| row.get(at?).cloned()).collect::<Vec<_>>()
            };
            let (before, after) = (cells(first.get(&self.table.name)?), cells(self.table));
            let count = |cells: &[Value], end: &Value| cells.iter().filter(|it| *it == end).count();
            let is_it = |end: &&Value| count(&after, end) + before.len() == count(&before, end) + after.len();
            let end = [after.last(), after.first()].into_iter().flatten().find(is_it)?;
            matches!(end, Value::Text(_) | Value::Integer(_) | Value::Bool(_))
                .then(|| format!("{} = {}", nested::sql("t", state), literal(end)))
        };
        Some(format!(" where {}", self.states().map(ends).collect::<Option<Vec<_>>>()?.join(" and ")))
    }

    /// Whether it changes by as much as another, times `sign`. With equal steps that could be chance.
    fn follows(&self, other: &Self, sign: f64) -> bool {
        let steps: HashSet<u64> =
            self.changes.iter().filter(|it| it.abs() > TOLERANCE).map(|it| it.to_bits()).collect();
        steps.len() > 1
            && self
                .changes
                .iter()
                .zip(&other.changes)
                .all(|(own, theirs)| (own - sign * theirs).abs() < TOLERANCE)
    }
}

pub(super) fn sums(runs: &[&Run], last: &Snapshot, catalogue: &Catalogue) -> Vec<Promise> {
    let tables = last
        .values()
        .filter(|table| !catalogue.is_incidental(&table.name) && !catalogue.form(&table.name).is_log());
    let columns = tables.flat_map(|table| table.columns.iter().map(move |column| (&**table, column)));
    let columns = columns.filter(|(_, column)| !ends_with_word(NO_AMOUNTS, column));
    let sums: Vec<Sum<'_>> = columns
        .filter_map(|(table, column)| Sum::of(table, column, runs, catalogue.form(&table.name).is_redis()))
        .collect();
    let promise = |balance: &Sum<'_>| {
        let (name, own) = (
            format!("{}_{}_adds_up", balance.table.name, crate::names::identifier(balance.column)),
            balance.name(),
        );
        let conserved = |sentence: String, parts: &[&Sum<'_>]| {
            let tables = parts.iter().map(|it| it.table.name.clone()).collect();
            if parts.iter().any(|it| it.is_text || it.column.contains(nested::ARROW)) {
                let changes: Vec<String> = parts.iter().map(|it| it.change("")).collect();
                let rule = [format!("select {} as change", changes.join("\n+ ")), "change = 0".to_owned()];
                return Some(Promise::each(name.clone(), sentence, rule, tables));
            }
            let rule =
                [("conserved".to_owned(), parts.iter().map(|it| it.name()).collect::<Vec<_>>().into())];
            Some(Promise { name: name.clone(), sentence, rule: rule.into_iter().collect(), tables })
        };
        if balance.changes.iter().all(|it| it.abs() < TOLERANCE) {
            return conserved(format!("The sum of {own} never changes"), &[balance]);
        }
        let others = sums
            .iter()
            .filter(|it| !it.is_balance && (balance.follows(it, 1.0) || balance.follows(it, -1.0)));
        let other = others.min_by_key(|it| it.states().count())?;
        let tables = [balance, other].map(|it| it.table.name.clone()).into();
        // A row that a fault has kept from finishing may count or not.
        if other.states().next().is_some() {
            let (sign, way) = if balance.follows(other, 1.0) { ("", "grows") } else { ("-", "falls") };
            let finished = other.change(&other.finished(&runs.first()?.before)?);
            let each = format!(
                "select {sign}({}) as moved,\n{finished} as finished,\n{} as begun",
                balance.change(""),
                other.change("")
            );
            let must = "moved between min(finished, begun) and max(finished, begun)".to_owned();
            let sentence = format!(
                "{own} {way} by the sum of {}, in which a row that has not finished may count",
                other.name()
            );
            return Some(Promise::each(name.clone(), sentence, [each, must], tables));
        }
        if balance.follows(other, -1.0) {
            return conserved(format!("What leaves {own} is in {}", other.name()), &[balance, other]);
        }
        let each = format!("select {} as change,\n{} as booked", balance.change(""), other.change(""));
        let sentence = format!("{own} grows by the sum of {}", other.name());
        Some(Promise::each(name.clone(), sentence, [each, "change = booked".to_owned()], tables))
    };
    sums.iter().filter(|it| it.is_balance).filter_map(promise).collect()
}

/// The tables that get rows, and have none at rest. `spelling` gives a table's name in its database.
pub(super) fn queues(
    runs: &[&Run],
    last: &Snapshot,
    catalogue: &Catalogue,
    spelling: impl Fn(&str) -> String,
) -> Vec<Promise> {
    let is_queue = |table: &&Arc<Table>| {
        let inserts =
            ["INSERT", "insert", "LPUSH", "RPUSH"].map(|verb| format!("{verb} {}", spelling(&table.name)));
        let is_filled =
            |run: &&Run| run.calls.iter().flat_map(commands).any(|it| inserts.iter().any(|own| own == it));
        (!catalogue.is_incidental(&table.name) || has_word("event", &table.name))
            && runs.iter().all(|run| run.after.get(&table.name).is_some_and(|it| it.rows.is_empty()))
            && runs.iter().any(is_filled)
    };
    let promise = |table: &Arc<Table>| {
        let (name, rule) = (
            &table.name,
            [format!("select count(*) as waiting from {}", table.name), "waiting = 0".to_owned()],
        );
        Promise::each(format!("{name}_drains"), format!("No row stays in {name}"), rule, vec![name.clone()])
    };
    last.values().filter(is_queue).map(promise).collect()
}
