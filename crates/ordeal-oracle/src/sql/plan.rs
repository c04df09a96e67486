//! A query made ready for one read of the evidence.

use std::collections::BTreeSet;

use super::catalog::{Catalog, ColumnName};
use super::database::{Database, TIME_LIMIT};
use super::error::{Cause, Part, Place, SqlError};
use super::functions::PREFIX;
use super::parse::Statement;
use super::quote_text;
use super::rewrite::{Notes, Rewriter};

/// How SQLite's complaints read when they could be due to a wrong guess at a table's columns.
const ABOUT_SHAPE: [&str; 7] = [
    "ambiguous column",
    "number of result columns",
    "values for",
    "sub-select returns",
    "out of range",
    "does not match any column",
    "row value misused",
];

/// Guarded SQL, and what it needs of the database.
#[derive(Clone, Debug, Default)]
pub(crate) struct Plan {
    /// For an invariant, the last column is the value of `must`.
    pub(crate) sql: String,
    /// The names of the query's own columns.
    pub(crate) columns: Vec<String>,
    /// For each of those, the column that it is a copy of, and whether `must` names it.
    pub(crate) origins: Vec<(Option<ColumnName>, bool)>,
    pub(crate) tables: BTreeSet<String>,
    pub(crate) reads: BTreeSet<ColumnName>,
    pub(super) join_keys: BTreeSet<ColumnName>,
    /// Columns that are taken to exist in tables whose columns are not known.
    pub(crate) guessed: BTreeSet<ColumnName>,
    /// One of the guesses looks like a slip for a column of another table.
    pub(crate) doubtful: bool,
    /// Texts that have to be the names of services, and where each is.
    services: Vec<(String, Part)>,
    must_reads: bool,
    /// Why it cannot be run until its tables' columns are known.
    blocked: Option<SqlError>,
}

impl Plan {
    /// Fails only on what is wrong whatever the unknown columns turn out to be.
    pub(crate) fn new(statement: &Statement, catalog: &Catalog<'_>) -> Result<Self, SqlError> {
        let Statement { mut each, mut must } = statement.clone();
        let mut rewriter = Rewriter::new(catalog);
        let subjects = rewriter.query(&mut each)?;
        let origins = match &mut must {
            Some(must) => rewriter.condition(subjects, must).map_err(SqlError::in_must)?,
            None => Vec::new(),
        };
        let notes = rewriter.finish();
        let mut plan = Self {
            sql: match &must {
                // The offset keeps SQLite from working out a subject's columns a second time.
                Some(must) => format!("select *, ({must}) from (select * from ({each}) limit -1 offset 0)"),
                None => each.to_string(),
            },
            origins,
            tables: notes.tables.clone(),
            reads: notes.using.clone(),
            join_keys: notes.join_keys.clone(),
            guessed: notes.guessed.clone(),
            doubtful: notes.doubtful,
            services: notes.services.clone(),
            must_reads: notes.must_reads,
            ..Self::default()
        };

        let empty = Database::open(TIME_LIMIT)?;
        empty.declare(catalog, &plan)?;
        // In a `where`, SQLite refuses an aggregate, which would turn no subjects into one.
        let condition = must.map(|must| (Part::Must, format!("select 1 from ({each}) where ({must})")));
        for (part, sql) in [(Part::Each, each.to_string())].into_iter().chain(condition) {
            match empty.examine(&sql) {
                Ok((columns, reads)) => {
                    let is_evidence =
                        |(table, column): &ColumnName| !column.is_empty() && notes.tables.contains(table);
                    plan.reads.extend(reads.into_iter().filter(is_evidence));
                    if part == Part::Each {
                        plan.columns = columns;
                    }
                }
                Err(error) => {
                    let open =
                        notes.tables.iter().find(|table| catalog.get(table).is_some_and(|table| table.open));
                    match open.filter(|_| ABOUT_SHAPE.iter().any(|words| error.message.contains(words))) {
                        Some(table) => plan.blocked = Some(unknown_columns(table)),
                        None => {
                            return Err(SqlError { part, ..explain(&error.message, part, &notes, catalog) });
                        }
                    }
                    break;
                }
            }
        }
        Ok(plan)
    }

    /// Fails if no evidence could change what an invariant says of a subject.
    pub(crate) fn check_not_constant(&self) -> Result<(), SqlError> {
        if !self.must_reads {
            let help = "have `each` select every subject, and `must` test its columns, as \"n = 1\" does";
            return Err(SqlError::new("`must` reads no column, so it is the same for every row")
                .help(help)
                .in_must());
        }
        if self.tables.is_empty() {
            return Err(SqlError::new("this reads no table, so nothing that the app does can change it")
                .help("select from a [[table]], an operation or a built-in table"));
        }
        Ok(())
    }

    /// Fails if it names a service that is not among these.
    pub(crate) fn check_services(&self, known: &[&str]) -> Result<(), SqlError> {
        let Some((name, part)) = self.services.iter().find(|(name, _)| !known.contains(&name.as_str()))
        else {
            return Ok(());
        };
        let error = SqlError::new(format!("there is no service `{name}`"));
        Err(SqlError { part: *part, ..error.suggest(name, known.iter().copied()).at(quote_text(name)) })
    }

    /// Fails if a table could not be read, or has to have rows first.
    pub(crate) fn runnable(&self, catalog: &Catalog<'_>) -> Result<(), SqlError> {
        let unreadable = self.tables.iter().filter_map(|table| catalog.get(table)?.unreadable.as_ref());
        if let Some(unreadable) = unreadable.max_by_key(|unreadable| unreadable.misconfigured) {
            let cause = if unreadable.misconfigured { Cause::Query } else { Cause::Evidence };
            return Err(SqlError { cause, ..SqlError::new(unreadable.to_string()) });
        }
        self.blocked.clone().map_or(Ok(()), Err)
    }

    /// Fails if it names a column that has never been seen.
    pub(crate) fn verified(&self) -> Result<(), SqlError> {
        self.guessed.first().map_or(Ok(()), |(table, _)| Err(unknown_columns(table)))
    }
}

fn unknown_columns(table: &str) -> SqlError {
    SqlError::evidence(format!("table {table} has no rows, so its columns are not known"))
        .help("list them under `columns` in its [[table]] or [[stub]]")
}

fn explain(complaint: &str, part: Part, notes: &Notes, catalog: &Catalog<'_>) -> SqlError {
    if let Some(name) = complaint.strip_prefix("ambiguous column name: ") {
        return SqlError::new(format!("more than one table has a column `{name}`"))
            .help("put the table's name or alias in front")
            .at(name);
    }
    if part == Part::Must && complaint.starts_with("misuse of") {
        return SqlError::new("`must` is judged on one row at a time, so it cannot aggregate")
            .help("aggregate in `each`, and name the result with `as`");
    }
    let Some(missing) = complaint.strip_prefix("no such column: ") else {
        return SqlError::new(complaint.replace(PREFIX, ""));
    };
    let missing = missing.split(" - should this").next().unwrap_or(missing).trim_matches('"');
    let error = SqlError::new(format!("there is no column `{missing}`")).at(missing);
    let Some(unresolved) = notes.unresolved.iter().find(|unresolved| unresolved.written == missing) else {
        return error;
    };
    let mut error = error.suggest(&unresolved.column, unresolved.known.iter().map(String::as_str));
    let mut help: Vec<String> = error.help.take().into_iter().collect();
    let is_slip = help.iter().any(|help| help.ends_with('?'));
    let configured = |table: &&String| catalog.get(table).is_some_and(|table| table.is_configured());
    if unresolved.double_quoted {
        help.insert(0, format!("text goes in single quotes, as in '{missing}'"));
        error.place = Place::Words(format!("\"{missing}\""));
    } else if part == Part::Must && !is_slip {
        help.push("`must` sees the columns that `each` selects, without a table in front".to_owned());
    } else if !is_slip && unresolved.tables.iter().any(|table| configured(&table)) {
        help.push(
            "a field that not every read has goes under `columns` in its [[table]] or [[stub]]".to_owned(),
        );
    }
    SqlError { help: (!help.is_empty()).then(|| help.join("; ")), ..error }
}
