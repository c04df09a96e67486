//! SQLite files: every query on one private copy.

mod copy;

use std::time::{Duration, Instant};

use ordeal_core::Value;
use rusqlite::config::DbConfig;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Error, ErrorCode};

use super::failure::Failure;
use super::rows::{Rows, Snapshot};
use super::{Access, cell};
use copy::Files;

const STEPS_BETWEEN_CLOCK_READS: i32 = 10_000;

pub(super) async fn read(
    service: &str,
    path: &str,
    queries: &[&str],
    access: &dyn Access,
    limit: Duration,
) -> Snapshot {
    let files = copy::copy(service, path, access).await?;
    let queries: Vec<String> = queries.iter().map(|&query| query.to_owned()).collect();
    tokio::task::spawn_blocking(move || snapshot(files, &queries, limit))
        .await
        .map_err(|error| Failure::new(format!("the copy could not be queried: {error}")))?
}

fn snapshot(files: Files, queries: &[String], limit: Duration) -> Snapshot {
    let unwritable = |error| Failure::new(format!("cannot keep a copy in the temporary folder: {error}"));
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let folder = builder.prefix("ordeal-").tempdir().map_err(unwritable)?;
    for (name, bytes) in [("db", files.database), ("db-wal", files.wal), ("db-journal", files.journal)] {
        if !bytes.is_empty() {
            std::fs::write(folder.path().join(name), bytes).map_err(unwritable)?;
        }
    }
    // Opened for writing, so that SQLite can roll back a commit that was cut short.
    let mut connection = Connection::open(folder.path().join("db"))?;
    connection.execute_batch("pragma synchronous = off; pragma query_only = on")?;
    // A misspelt "column" would otherwise be read as a string.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
    // Dropping the read does not stop this thread.
    let started = Instant::now();
    connection.progress_handler(STEPS_BETWEEN_CLOCK_READS, Some(move || started.elapsed() > limit))?;
    Ok(queries.iter().map(|query| table(&connection, query)).collect())
}

fn table(connection: &Connection, query: &str) -> Result<Rows, Failure> {
    let mut statement = connection.prepare(query).map_err(rejection)?;
    if !statement.readonly() || statement.column_count() == 0 || statement.parameter_count() > 0 {
        return Err(Failure::not_a_query());
    }
    let mut rows = Rows::new(statement.column_names())?;
    let declared: Vec<String> = statement
        .columns()
        .map(|column| column.decl_type().unwrap_or_default().to_ascii_lowercase())
        .collect();
    let mut results = statement.query([])?;
    while let Some(row) = results.next()? {
        let cells =
            declared.iter().enumerate().map(|(place, declared)| Ok(convert(row.get_ref(place)?, declared)));
        rows.push(cells.collect::<Result<_, Error>>()?)?;
    }
    Ok(rows)
}

/// SQLite has five kinds of value; the column's declared type says what the app meant by them.
fn convert(value: ValueRef<'_>, declared: &str) -> Value {
    let is = |names: &[&str]| names.iter().any(|name| declared.starts_with(name));
    let exact = |text: &str| is(&["decimal", "numeric", "money"]).then(|| cell::decimal(text)).flatten();
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(flag @ (0 | 1)) if is(&["bool"]) => Value::Bool(flag == 1),
        ValueRef::Integer(whole) => Value::Integer(whole),
        ValueRef::Real(real) => exact(&real.to_string()).unwrap_or(Value::Real(real)),
        ValueRef::Blob(bytes) => Value::Bytes(bytes.to_vec()),
        ValueRef::Text(bytes) => match str::from_utf8(bytes) {
            Err(_) => Value::Bytes(bytes.to_vec()),
            Ok(text) if is(&["datetime", "timestamp"]) => cell::instant(text),
            Ok(text) if is(&["uuid"]) => Value::Text(text.to_ascii_lowercase()),
            Ok(text) if is(&["json"]) && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() => {
                cell::json(text)
            }
            Ok(text) => exact(text).unwrap_or_else(|| Value::Text(text.to_owned())),
        },
    }
}

/// Why a query could not be prepared.
fn rejection(error: Error) -> Failure {
    let message = match error {
        Error::MultipleStatement => return Failure::not_a_query(),
        Error::SqlInputError { msg, .. } => msg,
        _ if error.sqlite_error_code() == Some(ErrorCode::Unknown) => error.to_string(),
        _ => return error.into(),
    };
    let said = format!("SQLite says: {message}");
    if message.starts_with("no such table") { Failure::absent(said) } else { Failure::misconfigured(said) }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::OperationInterrupted) => {
                Self::new("the query did not finish within the time limit")
            }
            _ => Self::new(format!("SQLite says: {error}")),
        }
    }
}
