//! An in-memory SQLite database in which a query can do nothing but read.

use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ordeal_core::evidence::Chunk;
use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::{Connection, ErrorCode, Row};

use super::catalog::ColumnName;
use super::error::SqlError;
use super::functions::Sites;
use super::{functions, rewrite};

/// How long one query may run.
pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(10);
const LONGEST_VALUE: i32 = 256 << 20;
const STEPS_BETWEEN_CLOCK_READS: i32 = 1000;

pub(crate) struct Database {
    pub(super) connection: Connection,
    /// What each table holds.
    pub(super) tables: HashMap<String, Contents>,
    guard: Arc<Mutex<Guard>>,
    sites: Sites,
    time_limit: Duration,
}

#[derive(Default)]
struct Guard {
    /// Set while a user's query is compiled or run.
    deadline: Option<Instant>,
    reads: BTreeSet<ColumnName>,
}

impl Database {
    pub(crate) fn open(time_limit: Duration) -> Result<Self, SqlError> {
        let mut connection = Connection::open_in_memory()?;
        // Large pages make shallow trees, which keeps a look-up cheap as a table grows.
        connection.execute_batch("pragma page_size = 32768")?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DDL, false)?;
        connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, LONGEST_VALUE)?;
        connection.set_prepared_statement_cache_capacity(256);
        // The first use of a table-valued function declares it, which counts as a write.
        connection.prepare("select 1 from json_each('0'), json_tree('0')")?;
        let sites = Sites::default();
        functions::register(&connection, sites.clone())?;

        let guard = Arc::new(Mutex::new(Guard::default()));
        let (for_reads, for_time) = (guard.clone(), guard.clone());
        connection
            .authorizer(Some(move |context: AuthContext<'_>| for_reads.lock().authorize(context.action)))?;
        let overdue = move || for_time.lock().deadline.is_some_and(|deadline| Instant::now() > deadline);
        connection.progress_handler(STEPS_BETWEEN_CLOCK_READS, Some(overdue))?;
        Ok(Self { connection, tables: HashMap::new(), guard, sites, time_limit })
    }

    /// Keeps the trees that later stages recurse over shallow.
    pub(super) fn limit_depth(&self, depth: i32) -> Result<(), SqlError> {
        self.connection.set_limit(Limit::SQLITE_LIMIT_EXPR_DEPTH, depth)?;
        self.connection.set_limit(Limit::SQLITE_LIMIT_COMPOUND_SELECT, depth)?;
        Ok(())
    }

    /// Compiles a query without running it: its column names, and the columns that it reads.
    pub(super) fn examine(&self, sql: &str) -> Result<(Vec<String>, BTreeSet<ColumnName>), SqlError> {
        let names =
            self.guarded(|| Ok(self.connection.prepare(sql)?.column_names().map(str::to_owned).collect()))?;
        Ok((names, std::mem::take(&mut self.guard.lock().reads)))
    }

    /// Runs a query and passes on each row.
    pub(crate) fn each_row(
        &self,
        sql: &str,
        mut visit: impl FnMut(&Row<'_>) -> Result<ControlFlow<()>, SqlError>,
    ) -> Result<(), SqlError> {
        self.sites.lock().clear();
        self.guarded(|| {
            let mut statement = self.connection.prepare_cached(sql)?;
            let mut rows = statement.raw_query();
            while let Some(row) = rows.next().map_err(|error| self.explain(error))? {
                if visit(row)?.is_break() {
                    break;
                }
            }
            Ok(())
        })
    }

    /// Makes one change, lets `look` see it, and takes it back.
    pub(crate) fn suppose<T>(
        &self,
        change: &str,
        parameters: impl rusqlite::Params,
        look: impl FnOnce() -> T,
    ) -> Result<T, SqlError> {
        self.connection.execute_batch("begin")?;
        let changed =
            self.connection.prepare_cached(change).and_then(|mut change| change.execute(parameters));
        let seen = changed.map(|_| look());
        self.connection.execute_batch("rollback")?;
        Ok(seen?)
    }

    fn guarded<T>(&self, run: impl FnOnce() -> Result<T, SqlError>) -> Result<T, SqlError> {
        const FOREVER: Duration = Duration::from_secs(1 << 30);
        *self.guard.lock() =
            Guard { deadline: Some(Instant::now() + self.time_limit.min(FOREVER)), ..Guard::default() };
        let result = run();
        self.guard.lock().deadline = None;
        result
    }

    fn explain(&self, error: rusqlite::Error) -> SqlError {
        if error.sqlite_error_code() != Some(ErrorCode::OperationInterrupted) {
            return error.into();
        }
        SqlError::evidence(format!("the query ran for more than {:?}", self.time_limit))
            .help("join on plain columns with `=`, which are indexed, or read fewer rows")
    }
}

impl Guard {
    fn authorize(&mut self, action: AuthAction<'_>) -> Authorization {
        match action {
            _ if self.deadline.is_none() => Authorization::Allow,
            AuthAction::Select | AuthAction::Recursive => Authorization::Allow,
            AuthAction::Read { table_name, column_name } => {
                self.reads.insert((table_name.to_owned(), column_name.to_owned()));
                Authorization::Allow
            }
            AuthAction::Function { function_name } if rewrite::is_allowed(function_name) => {
                Authorization::Allow
            }
            _ => Authorization::Deny,
        }
    }
}

/// One table in the database.
pub(super) struct Contents {
    pub(super) definition: Definition,
    /// Each chunk with the number of its first row, in order.
    pub(super) chunks: Vec<(i64, Chunk)>,
}

/// The statements that make a table.
#[derive(PartialEq)]
pub(super) struct Definition {
    pub(super) create: String,
    pub(super) indexes: Vec<String>,
    /// Its parameters are the row's number, and its cells at `wanted`.
    pub(super) insert: String,
    pub(super) wanted: Vec<usize>,
    pub(super) delete: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_database_refuses_by_itself_what_the_rewriter_would() {
        let database = Database::open(TIME_LIMIT).unwrap();
        database.connection.execute_batch("create table t(a)").unwrap();
        assert!(database.examine("select lower(a) from t").is_ok());
        for sql in [
            "delete from t",
            "insert into t values (1)",
            "drop table t",
            "pragma query_only = 0",
            "attach ':memory:' as other",
            "select random()",
            "select current_timestamp",
            "select \"staet\" from t",
        ] {
            assert!(database.examine(sql).is_err(), "{sql}");
        }
    }
}
