//! Wrong rows, judged on the evidence of the recorded passes.

use std::collections::{BTreeSet, HashSet};

use ordeal_core::config::TableSource;
use ordeal_core::evidence::{Chunk, Evidence, PackedTable};
use ordeal_core::{Mutant, MutantStatus, Value};

use super::control::Control;
use super::response::other_text;
use super::suggest::{Adviser, Wrong};
use super::tally::Tally;
use crate::{Edit, Judgement, Loaded};

/// A check may cover only some rows, so each change is made to several, and must be caught in all.
const ROWS_TRIED: usize = 3;

pub(super) fn measure(control: &Control, under_faults: &Evidence, tally: &mut Tally) {
    let (config, evidence) = (control.config(), &control.evidence);
    let mut loaded = control.rules.oracle.load(evidence);
    if let Some(checked) = loaded.check().iter().find(|checked| checked.judgement.breach().is_some()) {
        tally.reasons.push(format!("the control does not pass offline: {} breaks", checked.invariant));
        return;
    }
    let read: BTreeSet<(String, String)> =
        config.invariants().iter().flat_map(|it| loaded.reads(&it.name)).collect();
    let adviser = Adviser::new(control, under_faults);
    for (index, (spec, table)) in config.tables().iter().zip(&evidence.tables).enumerate() {
        let name = &spec.name.value;
        let table = match table {
            Ok(table) if !table.rows.is_empty() => table,
            Ok(_) => {
                tally.outside_scope.push(format!("{name} has no rows to make wrong"));
                continue;
            }
            Err(unreadable) => {
                tally.reasons.push(unreadable.to_string());
                continue;
            }
        };
        let rows = sample(table, evidence.before.get(index).and_then(|before| before.as_ref().ok()));
        let mut judge = |mutant, edits: &[Edit]| judge(&mut loaded, name, mutant, edits);

        let is_document = table.rows.len() == 1
            && matches!(&spec.source, TableSource::Http { rows: Some(path), .. } | TableSource::Command { rows: Some(path), .. }
                if path.source() == "$");
        for (id, wrong, fate) in
            [("row_lost", Wrong::Lost, "vanish"), ("row_duplicated", Wrong::Duplicated, "be stored twice")]
        {
            let mutant = Mutant::survivor(
                format!("state:{name}:{id}"),
                format!("a row of {name} could {fate} and no promise would break"),
            );
            let edit = |&row: &usize| {
                if wrong == Wrong::Lost { Edit::Remove { row } } else { Edit::Duplicate { row } }
            };
            let edits: Vec<Edit> = rows.iter().map(edit).collect();
            tally.mutants.push(match is_document {
                true => mutant.settled(MutantStatus::Equivalent, "the table is one whole document"),
                false => adviser.advise(judge(mutant, &edits), table, wrong, &edits),
            });
        }

        let mut unread = Vec::new();
        for (position, column) in table.columns.iter().enumerate() {
            let cell =
                |row: usize| table.rows.get(row).map_or(Value::Null, |mut it| it.swap_remove(position));
            let edit =
                |&row: &usize| Some(Edit::Set { row, column: column.clone(), value: other(&cell(row))? });
            let first = cell(0);
            let edits: Vec<Edit> = rows.iter().filter_map(edit).collect();
            let (id, fate) = match is_number(&cell(rows[0])) {
                true => ("off_by_one", "be off by one"),
                false => ("changed", "hold a wrong value"),
            };
            let mutant = Mutant::survivor(
                format!("state:{name}.{column}:{id}"),
                format!("{name}.{column} could {fate} and no promise would break"),
            );
            if edits.is_empty() {
                tally.outside_scope.push(format!("{name}.{column} holds only NULL"));
            } else if read
                .iter()
                .any(|(it, own)| it.eq_ignore_ascii_case(name) && own.eq_ignore_ascii_case(column))
            {
                tally.mutants.push(adviser.advise(
                    judge(mutant, &edits),
                    table,
                    Wrong::Value(column),
                    &edits,
                ));
            } else if table.rows.iter().any(|row| row[position] != first)
                && let Some(suggestion) = adviser.relation(table, column, &edits)
            {
                // It mirrors a value elsewhere, so a wrong one is plainly wrong.
                tally.mutants.push(mutant.advised(Some(suggestion), None));
            } else {
                unread.push(column.as_str());
            }
        }
        if !unread.is_empty() {
            tally.outside_scope.push(format!("in {name}, nothing checks {}", unread.join(", ")));
        }
    }
}

fn judge(loaded: &mut Loaded<'_>, table: &str, mutant: Mutant, edits: &[Edit]) -> Mutant {
    let mut killed_by: Vec<String> = Vec::new();
    // Only the first edit is judged in full. The others stop at their offender, so they are the earlier rows.
    for edit in edits.iter().rev() {
        if killed_by.iter().any(|invariant| loaded.breaks_with(invariant, table, edit) == Ok(true)) {
            continue;
        }
        let checked = match loaded.check_with(table, edit) {
            Ok(checked) => checked,
            Err(error) => return mutant.settled(MutantStatus::Inconclusive, error.to_string()),
        };
        let mut broken = checked.iter().filter(|it| it.judgement.breach().is_some()).peekable();
        if broken.peek().is_none() {
            let detail = checked.iter().find_map(|it| match &it.judgement {
                Judgement::Unjudged { reason, .. } => Some((MutantStatus::Inconclusive, reason.clone())),
                Judgement::NoSubjects => Some((
                    MutantStatus::Survived,
                    format!("it only leaves {} without subjects", it.invariant),
                )),
                _ => None,
            });
            return match detail {
                Some((status, detail)) => mutant.settled(status, detail),
                None => mutant,
            };
        }
        killed_by.extend(broken.map(|it| it.invariant.clone()));
    }
    mutant.killed(killed_by)
}

/// Rows that the passes wrote, spread over the table; or any rows, if they wrote none.
fn sample(table: &PackedTable, before: Option<&PackedTable>) -> Vec<usize> {
    let shared: HashSet<&Chunk> = table.rows.chunks().iter().collect();
    let (same, other): (HashSet<&Chunk>, HashSet<&Chunk>) =
        before.iter().flat_map(|it| it.rows.chunks()).partition(|chunk| shared.contains(chunk));
    let old: HashSet<&[u8]> =
        other.iter().flat_map(|it| (0..it.count()).map(|row| it.encoded(row))).collect();
    let mut rows = Vec::new();
    for (start, chunk) in table.rows.placed_chunks().filter(|(_, chunk)| !same.contains(chunk)) {
        rows.extend(
            (0..chunk.count()).filter(|row| !old.contains(chunk.encoded(*row))).map(|row| start + row),
        );
    }
    if rows.is_empty() {
        rows.extend(0..table.rows.len());
    }
    let mut picked: Vec<usize> =
        (0..ROWS_TRIED).map(|nth| rows[nth * (rows.len() - 1) / (ROWS_TRIED - 1)]).collect();
    picked.dedup();
    picked
}

pub(super) fn is_number(value: &Value) -> bool {
    matches!(value, Value::Integer(_) | Value::Real(_) | Value::Decimal(_))
}

/// A wrong value of the same kind, or `None` for NULL, whose kind is not known.
fn other(value: &Value) -> Option<Value> {
    Some(match value {
        Value::Null => return None,
        Value::Bool(flag) => Value::Bool(!flag),
        Value::Integer(whole) => Value::Integer(whole.wrapping_add(1)),
        Value::Real(real) => Value::Real(real + 1.0),
        Value::Decimal(text) => {
            let (whole, fraction) = text.split_at(text.find('.').unwrap_or(text.len()));
            let step = if whole.starts_with('-') { -1 } else { 1 };
            Value::Decimal(format!(
                "{}{fraction}",
                whole.parse::<i128>().unwrap_or_default().saturating_add(step)
            ))
        }
        Value::Text(text) => Value::Text(other_text(text)),
        Value::Json(text) => {
            let answer = ordeal_trace::Answer { body: text.clone(), ..Default::default() };
            Value::Json(super::response::Change::AllWrong.apply(&answer).body)
        }
        Value::Bytes(bytes) => {
            Value::Bytes(bytes.iter().map(|byte| !byte).chain(bytes.is_empty().then_some(0)).collect())
        }
    })
}
