//! PostgreSQL: every query in one read-only, repeatable-read transaction.

mod types;

use std::error::Error as _;
use std::pin::pin;
use std::time::Duration;

use futures_util::TryStreamExt;
use ordeal_core::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Error, NoTls, SimpleQueryMessage};

use super::failure::{Failure, Stop};
use super::rows::{Rows, Snapshot};
use super::server::{Server, Urls, drive};
use super::{Access, Stream};

pub(super) const URLS: Urls = Urls {
    schemes: &["postgres", "postgresql"],
    port: 5432,
    example: "postgres://user:password@db/name",
    normalise: str::to_owned,
};

/// Fixes how values are printed. With `row_security` off, a policy that would hide rows is an
/// error instead. The `select` takes the snapshot, after which nothing can make it writable.
const BEGIN: &str = "begin isolation level repeatable read, read only;
    set local timezone = 'UTC'; set local datestyle = 'ISO'; set local intervalstyle = 'iso_8601';
    set local bytea_output = 'hex'; set local extra_float_digits = 3; set local lc_monetary = 'C';
    set local row_security = off; select 1";

pub(super) async fn read(
    server: &Server,
    queries: &[&str],
    access: &dyn Access,
    limit: Duration,
) -> Snapshot {
    let mut config = tokio_postgres::Config::new();
    config.application_name("ordeal").user(if server.user.is_empty() { "postgres" } else { &server.user });
    config.password(&server.password).dbname(&server.database);
    if let Some(options) = server.parameters.get("options") {
        config.options(options);
    }
    let mut connected = config.connect_raw(open(server, server.demands_tls, access).await?, NoTls).await;
    // As libpq does with `sslmode=allow`, for a server that has only `hostssl` lines.
    if !server.demands_tls
        && connected
            .as_ref()
            .is_err_and(|error| error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION))
        && let Ok(stream) = open(server, true, access).await
    {
        connected = config.connect_raw(stream, NoTls).await;
    }
    let (client, connection) = connected.map_err(|error| failure(&error))?;
    let schema =
        ["search_path", "currentSchema", "schema"].iter().find_map(|key| server.parameters.get(*key));
    drive(
        async { connection.await.map_err(|error| failure(&error)) },
        snapshot(client, schema, queries, limit),
    )
    .await
}

async fn open(server: &Server, with_tls: bool, access: &dyn Access) -> Result<Box<dyn Stream>, Failure> {
    const TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];
    let mut stream = server.connect(access).await?;
    if !with_tls {
        return Ok(Box::new(stream));
    }
    let asked = async {
        stream.write_all(&TLS_REQUEST).await?;
        stream.flush().await?;
        stream.read_u8().await
    };
    match asked.await {
        Ok(b'S') => super::tls::secure(stream, server, access).await,
        Ok(_) => Err(Failure::misconfigured("the URL asks for TLS, and PostgreSQL has it turned off")),
        Err(cause) => Err(Failure::new(format!("the connection to PostgreSQL failed: {cause}"))),
    }
}

async fn snapshot(client: Client, schema: Option<&String>, queries: &[&str], limit: Duration) -> Snapshot {
    let run = async |sql: &str| client.batch_execute(sql).await.map_err(|error| failure(&error));
    // The server would otherwise go on with a query that nobody waits for.
    let milliseconds = limit.as_millis().min(i32::MAX as u128);
    run(&format!("{BEGIN}; set local statement_timeout = {milliseconds}")).await?;
    if let Some(schema) = schema {
        let set = client.execute("select set_config('search_path', $1, true)", &[schema]).await;
        set.map_err(|error| failure(&error))?;
    }
    run("savepoint clean").await?;
    let mut tables = Vec::new();
    for query in queries {
        tables.push(Stop::sort(table(&client, query).await)?);
        // One faulty query must not spoil the rest.
        run("rollback to clean").await?;
    }
    run("rollback").await?;
    Ok(tables)
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        if error.as_db_error().is_some() {
            Self::Table(failure(&error))
        } else {
            Self::Store(failure(&error))
        }
    }
}

async fn table(client: &Client, query: &str) -> Result<Rows, Stop> {
    // Preparing proves that it is one statement, so it cannot end the transaction and then write.
    let statement = client.prepare(query).await?;
    let columns = statement.columns();
    if columns.is_empty() {
        return Err(Stop::Table(Failure::not_a_query()));
    }
    let mut rows = Rows::new(columns.iter().map(|column| column.name())).map_err(Stop::Table)?;
    // Only a simple query gives text, which every type has, those of extensions included.
    let mut messages = pin!(client.simple_query_raw(query).await?);
    while let Some(message) = messages.try_next().await? {
        if let SimpleQueryMessage::Row(row) = message {
            let cells = columns.iter().enumerate().map(|(place, column)| {
                Ok(row.try_get(place)?.map_or(Value::Null, |text| types::cell(text, column.type_())))
            });
            rows.push(cells.collect::<Result<_, Error>>()?)
                .map_err(|failure| Stop::Store(failure.at(query)))?;
        }
    }
    Ok(rows)
}

fn failure(error: &Error) -> Failure {
    let Some(refusal) = error.as_db_error() else {
        let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
        return Failure::new(format!("the connection to PostgreSQL failed: {error}{cause}"));
    };
    let hint = refusal.hint().map(|hint| format!(" ({hint})")).unwrap_or_default();
    let said = format!("PostgreSQL says: {}{hint}", refusal.message());
    match refusal.code().code() {
        // No such table, database or schema.
        "42P01" | "3D000" | "3F000" => Failure::absent(said),
        "25006" => Failure::not_a_query().at(said),
        // Syntax and access rules, authorisation, and unsupported features.
        code if ["42", "28", "0A"].iter().any(|class| code.starts_with(class)) => {
            Failure::misconfigured(said)
        }
        _ => Failure::new(said),
    }
}
