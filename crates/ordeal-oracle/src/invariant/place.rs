//! Finds where in the configuration an error in an invariant's SQL was made.

use std::ops::Range;

use ordeal_core::config::{Column, Located, Problem, Rule, Source};

use crate::sql::{Part, Place, SqlError};

pub(super) fn problem(source: &Source, rule: &Rule, error: &SqlError) -> Problem {
    let (columns, keys): (&[Located<Column>], &[Located<String>]) = match rule {
        Rule::Each { each, must } => {
            let sql = if error.part == Part::Must { must } else { each };
            let span = within(source, sql, error).unwrap_or_else(|| sql.span.clone());
            return Problem { message: error.message.clone(), span, help: error.help.clone() };
        }
        Rule::Unique(columns) | Rule::Conserved { columns, .. } => (columns, &[]),
        Rule::Agree { columns, by } => (columns, by),
        Rule::Included(columns) | Rule::Acknowledged(columns) => (columns, &[]),
    };
    let named = columns.iter().map(|column| (&column.table, &column.column, &column.span));
    let named =
        named.chain(columns.iter().zip(keys).map(|(column, key)| (&column.table, &key.value, &key.span)));
    let blamed = named.clone().find(|(table, column, _)| match &error.place {
        Place::Words(words) => words == *table || *words == format!("{table}.{column}"),
        _ => false,
    });
    let span = blamed.or_else(|| named.clone().next()).map(|(.., span)| span.clone()).unwrap_or_default();
    let error = in_template(error.clone());
    Problem { message: error.message, span, help: error.help }
}

/// An error as it reads for someone who wrote no SQL.
pub(super) fn in_template(mut error: SqlError) -> SqlError {
    if let Some((message, _)) = error.message.split_once("; convert") {
        error.message = message.to_owned();
    } else if !error.help.as_ref().is_some_and(|help| help.starts_with("convert")) {
        return error;
    }
    error.help("convert the column in its table's `query` or `types`, or write `each` and `must` with a cast")
}

fn within(source: &Source, sql: &Located<String>, error: &SqlError) -> Option<Range<usize>> {
    let written = source.text.get(sql.span.clone())?;
    // Where the file spells the SQL with escapes, only the words can be found again.
    let (start, found) = match written.find(&sql.value) {
        Some(start) => (start, error.locate(sql)?),
        None if matches!(error.place, Place::Words(_)) => (0, error.locate(written)?),
        None => return None,
    };
    Some(sql.span.start + start + found.start..sql.span.start + start + found.end)
}
