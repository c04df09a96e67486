//! SQL on evidence, for a person who is looking into a run.

use ordeal_core::evidence::Evidence;
use ordeal_core::{Config, Table, Value};

use crate::sql::{Catalog, Cause, Database, Plan, SqlError, Statement, TIME_LIMIT, from_sqlite};

const MOST_BYTES: usize = 256 << 20;

/// Runs one query, with the tables and the guards that invariants have.
///
/// A table that is only incomplete can be queried; [`Evidence::incomplete`] says which those are.
///
/// # Errors
///
/// The query is wrong, reads a table that could not be read, or exceeds a limit.
pub fn query(config: &Config, evidence: &Evidence, sql: &str) -> Result<Table, QueryError> {
    run(config, evidence, sql).map_err(|error| match error.cause {
        Cause::Query => QueryError::Invalid(error.to_string()),
        Cause::Evidence => QueryError::Unanswered(error.to_string()),
    })
}

/// Why [`query`] gave no rows. Each holds the cause, and the fix where one is known.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum QueryError {
    /// The query is wrong.
    #[error("{0}")]
    Invalid(String),
    /// The evidence is lacking, or too much for the limits.
    #[error("{0}")]
    Unanswered(String),
}

fn run(config: &Config, evidence: &Evidence, sql: &str) -> Result<Table, SqlError> {
    let catalog = Catalog::new(config, evidence);
    let plan = Plan::new(&Statement::query(sql)?, &catalog)?;
    plan.runnable(&catalog)?;
    let mut database = Database::open(TIME_LIMIT)?;
    database.load(&catalog, &[&plan])?;

    let (mut rows, mut bytes) = (Vec::new(), 0);
    database.each_row(&plan.sql, |row| {
        let mut cells = Vec::with_capacity(plan.columns.len());
        for index in 0..plan.columns.len() {
            let cell = row.get_ref(index)?;
            bytes += size_of::<Value>() + cell.as_bytes().map_or(0, <[u8]>::len);
            cells.push(from_sqlite(cell));
        }
        if bytes > MOST_BYTES {
            return Err(SqlError::evidence(format!("the result is over {} MiB", MOST_BYTES >> 20))
                .help("add a `limit`"));
        }
        rows.push(cells);
        Ok(std::ops::ControlFlow::Continue(()))
    })?;
    Ok(Table::new("query", plan.columns, rows))
}
