//! Puts an offending row into words. What a template's columns hold is said in
//! [`template`](super::template).

use ordeal_core::Value;
use ordeal_core::config::{Column, Located, Rule};

use super::judgement::Mismatch;
use crate::key;
use crate::sql::Plan;
use crate::words::{literal, one_line};

const LONGEST_SUMMARY: usize = 300;
const MOST_KEYS: usize = 4;

/// One subject that breaks an invariant.
pub(super) struct Offence {
    pub(super) kind: Mismatch,
    pub(super) summary: String,
    /// The columns to show, with their values.
    pub(super) cells: Vec<(String, Value)>,
    /// What tells this subject from the others, whatever else about it changes.
    pub(super) identity: Vec<Value>,
    pub(super) keys: Vec<String>,
}

/// `row` is a row of `each`, and `verdict` is what `must` made of it.
pub(super) fn offence(rule: &Rule, plan: &Plan, row: &[Value], verdict: &Value) -> Offence {
    let mut offence = match (rule, row) {
        (Rule::Unique(columns), [key @ .., rows]) => unique(columns, key, rows),
        (Rule::Agree { columns, by }, [key_a, key_b, a, b, _]) => agree(columns, by, [key_a, key_b], [a, b]),
        (Rule::Conserved { columns, total }, [found, expected, nulls]) => {
            conserved(columns, total.is_some(), [found, expected, nulls])
        }
        (Rule::Included(columns), [value, _]) => included(columns, value),
        (Rule::Acknowledged(columns), [value, rows, ok, unknown, failed]) => {
            acknowledged(columns, value, [rows, ok, unknown, failed].map(count))
        }
        (Rule::Each { must, .. }, _) => condition(must, plan, row, verdict),
        _ => condition("the rule", plan, row, verdict),
    };
    offence.summary = one_line(&offence.summary, LONGEST_SUMMARY);
    offence
}

fn condition(must: &str, plan: &Plan, row: &[Value], verdict: &Value) -> Offence {
    let cells: Vec<(String, Value)> = plan.columns.iter().cloned().zip(row.iter().cloned()).collect();
    let origin = |index: usize| plan.origins.get(index).and_then(|(origin, _)| origin.as_ref());
    let is_key = |index: &usize| {
        key::is_key_name(&cells[*index].0)
            || origin(*index).is_some_and(|(_, column)| key::is_key_name(column))
    };
    let is_judged = |index: &usize| plan.origins.get(*index).is_none_or(|(_, judged)| *judged);
    let mut naming: Vec<usize> = (0..cells.len()).filter(is_key).collect();
    if naming.is_empty() {
        naming.extend((0..cells.len()).find(|index| !is_judged(index)));
    }
    let keys = naming.iter().filter_map(|index| match origin(*index) {
        Some((table, column)) => spell(Some(table), column, &cells[*index].1),
        None => spell(None, &cells[*index].0, &cells[*index].1),
    });
    let mut keys: Vec<String> = keys.take(MOST_KEYS).collect();
    keys.dedup();

    let (kind, result) = match verdict {
        Value::Null => (Mismatch::Null, "NULL".to_owned()),
        Value::Integer(0) => (Mismatch::False, "false".to_owned()),
        other => (Mismatch::False, format!("{}, not true,", literal(other))),
    };
    // A long row is cut short, so what names the subject and what was judged come first.
    let mut order: Vec<usize> = (0..cells.len()).collect();
    order.sort_by_key(|index| (!naming.contains(index), !is_judged(index)));
    let summary = format!(
        "`{}` is {result} for {}",
        one_line(must, 100),
        list(order.iter().map(|index| &cells[*index]))
    );
    let identity = naming.iter().map(|index| &cells[*index].1).find(|value| **value != Value::Null);
    Offence { kind, summary, identity: identity.into_iter().cloned().collect(), keys, cells }
}

fn unique(columns: &[Located<Column>], key: &[Value], rows: &Value) -> Offence {
    let table = columns.first().map_or("", |column| &column.table);
    let mut cells: Vec<_> =
        columns.iter().map(|column| column.column.clone()).zip(key.iter().cloned()).collect();
    let keys = cells.iter().filter_map(|(column, value)| spell(Some(table), column, value)).collect();
    let (kind, summary) = match cells.iter().find(|(_, value)| *value == Value::Null) {
        Some((column, _)) => {
            (Mismatch::Null, format!("{column} is NULL in {} of {table}", rows_in_words(count(rows))))
        }
        None if table.ends_with('s') => (Mismatch::Duplicate, format!("{rows} {table} for {}", list(&cells))),
        None => (Mismatch::Duplicate, format!("{rows} rows of {table} for {}", list(&cells))),
    };
    cells.push(("rows".to_owned(), rows.clone()));
    Offence { kind, summary, cells, identity: key.to_vec(), keys }
}

fn agree(
    columns: &[Located<Column>; 2],
    by: &[Located<String>; 2],
    keys: [&Value; 2],
    values: [&Value; 2],
) -> Offence {
    let side = usize::from(*keys[0] == Value::Null);
    let (table, other, key) = (&columns[side].table, &columns[1 - side].table, keys[side]);
    let subject = format!("{} {}", *by[side], literal(key));
    let (kind, summary) = match keys.map(|key| *key == Value::Null) {
        [true, true] => {
            let [first, second] = [0, 1].map(|side| format!("{}.{}", columns[side].table, *by[side]));
            (Mismatch::Null, format!("a row has NULL for its key, {first} or {second}"))
        }
        [false, false] => {
            let kind = if values.contains(&&Value::Null) { Mismatch::Null } else { Mismatch::Differs };
            let [first, second] =
                [0, 1].map(|side| format!("{} is {}", dotted(&columns[side]), literal(values[side])));
            (kind, format!("{first} but {second} for {subject}"))
        }
        _ => (Mismatch::Missing, format!("{subject} is in {table} but not in {other}")),
    };
    let mut cells = vec![(by[0].value.clone(), key.clone())];
    cells.extend([0, 1].map(|side| (dotted(&columns[side]), values[side].clone())));
    Offence {
        kind,
        summary,
        cells,
        identity: vec![key.clone()],
        keys: Vec::from_iter(spell(Some(table), &by[side], key)),
    }
}

fn conserved(columns: &[Located<Column>], has_total: bool, [found, expected, nulls]: [&Value; 3]) -> Offence {
    let sum = columns.iter().map(|column| dotted(column)).collect::<Vec<_>>().join(" + ");
    let (kind, summary) = match count(nulls) {
        0 if has_total => (Mismatch::Differs, format!("{sum} adds up to {found}, not {expected}")),
        0 => (Mismatch::Differs, format!("{sum} adds up to {found}, but it was {expected} before")),
        nulls => (
            Mismatch::Null,
            format!("{sum} cannot be added up: it is or was NULL in {}", rows_in_words(nulls)),
        ),
    };
    let cells = [("sum", found), ("expected", expected), ("nulls", nulls)];
    let cells = cells.map(|(name, value)| (name.to_owned(), value.clone())).into();
    Offence { kind, summary, cells, identity: Vec::new(), keys: Vec::new() }
}

fn included([first, second]: &[Located<Column>; 2], value: &Value) -> Offence {
    let (kind, summary) = match value {
        Value::Null => (Mismatch::Null, format!("{} is NULL in a row", dotted(first))),
        _ => {
            (Mismatch::Missing, format!("{} {} is not in {}", dotted(first), literal(value), dotted(second)))
        }
    };
    let keys = Vec::from_iter(spell(Some(&first.table), &first.column, value));
    Offence {
        kind,
        summary,
        cells: vec![(dotted(first), value.clone())],
        identity: vec![value.clone()],
        keys,
    }
}

fn acknowledged([first, second]: &[Located<Column>; 2], value: &Value, counts: [i64; 4]) -> Offence {
    let [rows, ok, unknown, _] = counts;
    let ended = match (ok, unknown) {
        (0, 0) => "failed".to_owned(),
        (0, _) => "had an unknown outcome".to_owned(),
        (1, _) => "was acknowledged".to_owned(),
        _ => format!("was acknowledged {ok} times"),
    };
    let (operation, column, table) = (&first.table, &first.column, &second.table);
    let found = format!(
        "{operation} with {column} {} {ended}, but {table} has {} for it",
        literal(value),
        rows_in_words(rows)
    );
    let (kind, summary) = match value {
        Value::Null => (Mismatch::Null, format!("{operation} {ended} without a value for {column}")),
        _ if rows < ok => (Mismatch::Missing, found),
        _ if ok + unknown == 0 => (Mismatch::Unexpected, found),
        _ => (Mismatch::Duplicate, found),
    };
    let mut cells = vec![(column.clone(), value.clone())];
    let names = [&format!("rows in {table}"), "ok", "unknown", "fail"].map(str::to_owned);
    cells.extend(names.into_iter().zip(counts.map(Value::Integer)));
    let keys =
        Vec::from_iter(spell(Some(table), if column == "id" { &second.column } else { column }, value));
    Offence { kind, summary, cells, identity: vec![value.clone()], keys }
}

fn spell(table: Option<&str>, column: &str, value: &Value) -> Option<String> {
    (*value != Value::Null).then(|| key::spell(table, column, &value.to_string()))
}

fn dotted(column: &Column) -> String {
    format!("{}.{}", column.table, column.column)
}

fn list<'a>(cells: impl IntoIterator<Item = &'a (String, Value)>) -> String {
    cells.into_iter().map(|(name, value)| format!("{name} {}", literal(value))).collect::<Vec<_>>().join(", ")
}

fn count(value: &Value) -> i64 {
    if let Value::Integer(count) = value { *count } else { 0 }
}

fn rows_in_words(count: i64) -> String {
    match count {
        0 => "no row".to_owned(),
        1 => "1 row".to_owned(),
        _ => format!("{count} rows"),
    }
}
