//! The rows that one operation leaves behind, and how they are tied to a value of its pass.

use std::collections::HashSet;

use ordeal_core::{Table, Value};

use super::catalogue::Catalogue;
use super::rehearsal::{Run, Snapshot};
use crate::names::{ends_with_word, has_word, identifier, is_among, singular};
use crate::probe::Form;

/// The columns that say how far a row has come.
const STATES: &str = "status state phase stage";
const FLAGS: &str =
    "sent done processed published delivered paid completed confirmed held shipped finished handled";

/// An operation in one pass.
pub(super) struct Sample<'a> {
    pub(super) catalogue: &'a Catalogue,
    pub(super) run: &'a Run,
    /// The tables from then until the end of the pass, and at the very end.
    pub(super) later: Vec<&'a Snapshot>,
}

#[derive(Debug)]
pub(super) struct Effect {
    pub(super) table: String,
    pub(super) form: Form,
    pub(super) column: String,
    /// `column` holds as text what is a number elsewhere.
    pub(super) is_cast: bool,
    /// The effect and the column that `column` equals. Without one, it equals the key.
    pub(super) parent: Option<(usize, String)>,
    pub(super) rows: usize,
    /// The columns that say how far it has come, each as it ends up.
    pub(super) state: Vec<(String, Value)>,
    /// Its row was there before.
    pub(super) is_changed: bool,
    /// What `column` holds in each sample.
    values: Vec<Value>,
}

/// All that can be reached from a key, whose value in each sample is given. Those that hold the key come first.
pub(super) fn reached_from(name: &str, key: &[Value], samples: &[Sample<'_>]) -> Vec<Effect> {
    let Some(first) = samples.first() else { return Vec::new() };
    let written = |name: &&String| {
        !first.catalogue.is_incidental(name)
            && samples.iter().all(|it| it.run.before.get(*name) != it.run.after.get(*name))
    };
    let tables: Vec<&Table> =
        first.run.after.keys().filter(written).map(|name| &*first.run.after[name]).collect();
    let mut effects = Vec::new();
    for table in &tables {
        let fits = |column: &&String| {
            is_unmistakable(&key[0]) || refers(name, (&table.name, column)) || identifier(column) == name
        };
        let found = table
            .columns
            .iter()
            .filter(fits)
            .filter_map(|column| effect(&table.name, column, key.to_vec(), samples));
        // A key against repeats may happen to be the same value.
        effects.extend(
            found.min_by_key(|it| (identifier(&it.column) != name, it.column.contains("idempotency"))),
        );
    }
    let mut next = 0;
    while let Some(parent) = effects.get(next) {
        let mut found: Vec<Effect> = Vec::new();
        // A join would count a row once for each delivery of a record.
        let is_single = parent.rows == 1 && !parent.form.is_log();
        for table in
            tables.iter().filter(|table| is_single && effects.iter().all(|it| it.table != table.name))
        {
            let pairs = first.run.after[&parent.table]
                .columns
                .iter()
                .flat_map(|own| table.columns.iter().map(move |other| (own, other)));
            // Redis has no secondary index but a set of ids, such as `orders:by_user:7`.
            let noun = singular(parent.table.rsplit('_').next().unwrap_or_default());
            let is_an_index =
                first.catalogue.form(&table.name) == Form::Items && has_word(&noun, &table.name);
            let is_meant = |own: &String, other: &String| {
                is_an_index && identifier(own) == "id" && is_among("value field", other)
                    || own == other
                        && ends_with_word("id ref number key", own)
                        && identifier(own).contains('_')
                    || refers(other, (&parent.table, own))
                    || refers(own, (&table.name, other))
            };
            let mut pairs: Vec<_> = pairs.collect();
            pairs.sort_by_cached_key(|(own, other)| !is_meant(own, other));
            found.extend(pairs.into_iter().find_map(|(own, other)| {
                let values: Vec<Value> = samples
                    .iter()
                    .zip(&parent.values)
                    .map(|(it, value)| {
                        let table = &it.run.after[&parent.table];
                        cells(table, (&parent.column, value), own).next().cloned().unwrap_or(Value::Null)
                    })
                    .collect();
                let effect = (is_meant(own, other) || is_unmistakable(&values[0]))
                    .then(|| effect(&table.name, other, values, samples))??;
                Some(Effect { parent: Some((next, own.clone())), ..effect })
            }));
        }
        effects.extend(found);
        next += 1;
    }
    effects
}

/// Whether a value is no small number or time, which two rows may share by chance.
fn is_unmistakable(value: &Value) -> bool {
    matches!(value, Value::Text(text) if super::request::is_distinctive(text) || text.len() >= 12 && !text.contains(':'))
}

/// Whether a column's name says that it holds the id of a table's row.
pub(super) fn refers(column: &str, (table, key): (&str, &str)) -> bool {
    let (column, table) = (identifier(column), singular(&identifier(table)).replace('_', ""));
    let stem = column.strip_suffix(&format!("_{}", identifier(key))).map(|stem| stem.replace('_', ""));
    stem.is_some_and(|stem| table.ends_with(&stem))
}

/// What one column holds in the rows that have a value in another.
fn cells<'a>(
    table: &'a Table,
    (by, value): (&str, &'a Value),
    column: &str,
) -> impl Iterator<Item = &'a Value> + use<'a> {
    let place = |name: &str| table.columns.iter().position(|it| it == name);
    let places = place(by).zip(place(column));
    table
        .rows
        .iter()
        .filter_map(move |row| places.filter(|(by, _)| row[*by] == *value).map(|(_, at)| &row[at]))
}

/// The rows that have these values, if each sample has its own, all as many, and they stay.
fn effect(table: &str, column: &str, mut values: Vec<Value>, samples: &[Sample<'_>]) -> Option<Effect> {
    let form = samples[0].catalogue.form(table);
    let holds_text = || {
        let table = samples[0].run.after.get(table)?;
        let at = table.columns.iter().position(|it| it == column)?;
        Some(table.rows.iter().all(|row| matches!(row[at], Value::Text(_) | Value::Null)))
    };
    let is_cast = form.is_redis() && matches!(values[0], Value::Integer(_)) && holds_text()?;
    for value in values.iter_mut().filter(|it| is_cast && **it != Value::Null) {
        *value = Value::Text(value.to_string());
    }
    let distinct: HashSet<String> =
        values.iter().filter(|it| **it != Value::Null).map(ToString::to_string).collect();
    (distinct.len() == samples.len()).then_some(())?;
    let count = |tables: &Snapshot, value: &Value| {
        tables.get(table).map(|it| cells(it, (column, value), column).count())
    };
    let each = || samples.iter().zip(&values);
    let later = || each().flat_map(|(sample, value)| sample.later.iter().map(move |tables| (*tables, value)));
    let (rows, before) =
        (count(&samples[0].run.after, &values[0])?, count(&samples[0].run.before, &values[0])?);
    let is_steady = later().all(|(tables, value)| count(tables, value) == Some(rows))
        && each().all(|(sample, value)| count(&sample.run.before, value) == Some(before));

    let first = &samples[0].run.after[table];
    let has_status = first.columns.iter().any(|name| ends_with_word(STATES, name));
    let is_state = |name: &&String| match has_status {
        true => ends_with_word(STATES, name),
        // As in a hash that gives each job's state.
        false if form.is_redis() && ["value", "_value"].contains(&name.as_str()) => {
            cells(first, (column, &values[0]), name).all(|it| it.to_string().chars().all(char::is_alphabetic))
        }
        false => is_among(FLAGS, identifier(name).trim_start_matches("is_")),
    };
    let settled = |name: &String| {
        let end = cells(first, (column, &values[0]), name).next()?;
        let is_kept = later().all(|(tables, value)| {
            tables.get(table).is_some_and(|it| cells(it, (column, value), name).all(|it| it == end))
        });
        let is_telling = matches!(end, Value::Bool(_) | Value::Integer(_))
            || matches!(end, Value::Text(text) if !text.is_empty());
        (is_kept && is_telling).then(|| (name.clone(), end.clone()))
    };
    let state: Vec<(String, Value)> = first.columns.iter().filter(is_state).filter_map(settled).collect();
    let was_otherwise = |(name, end): &(String, Value)| {
        each().all(|(sample, value)| {
            cells(&sample.run.before[table], (column, value), name).all(|it| it != end)
        })
    };
    let is_an_effect =
        rows > 0 && is_steady && (before == 0 || before == rows && state.iter().any(was_otherwise));
    let (table, column) = (table.to_owned(), column.to_owned());
    is_an_effect.then_some(Effect {
        table,
        form,
        column,
        is_cast,
        parent: None,
        rows,
        state,
        is_changed: before > 0,
        values,
    })
}
