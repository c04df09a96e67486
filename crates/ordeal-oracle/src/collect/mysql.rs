//! MySQL and MariaDB: every query in one read-only transaction with a consistent snapshot.

use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use mysql_async::consts::ColumnType;
use mysql_async::prelude::Queryable;
use mysql_async::{Column, Conn, Error, OptsBuilder, SslOpts};
use ordeal_core::Value;
use tokio::net::TcpListener;

use super::failure::{Failure, Stop};
use super::rows::{MAX_BYTES, Rows, Snapshot};
use super::server::{Metered, Server, Urls, drive};
use super::{Access, cell};

pub(super) const URLS: Urls = Urls {
    schemes: &["mysql", "mariadb", "mysql2"],
    port: 3306,
    example: "mysql://user:password@db/name",
    normalise: str::to_owned,
};

/// The whole session is read-only, because DDL commits the transaction before it runs. The two
/// limits would each shorten a result without an error.
const BEGIN: &str = "set session transaction isolation level repeatable read, read only;
    set names utf8mb4;
    set time_zone = '+00:00', sql_select_limit = 18446744073709551615, group_concat_max_len = 1073741824;
    start transaction with consistent snapshot";

const BINARY_CHARACTER_SET: u16 = 63;

pub(super) async fn read(
    server: &Server,
    queries: &[&str],
    access: &dyn Access,
    limit: Duration,
) -> Snapshot {
    match read_once(server, server.demands_tls, queries, access, limit).await {
        Err(failure) if !server.demands_tls && failure.reason.contains("insecure transport") => {
            read_once(server, true, queries, access, limit).await
        }
        snapshot => snapshot,
    }
}

async fn read_once(
    server: &Server,
    with_tls: bool,
    queries: &[&str],
    access: &dyn Access,
    limit: Duration,
) -> Snapshot {
    let tls = with_tls.then(|| {
        let (options, authorities) = (SslOpts::default(), super::tls::authorities(server, access));
        let options = options.with_danger_accept_invalid_certs(authorities.is_none());
        let options = options.with_danger_tls_hostname_override(Some(server.host.clone()));
        options.with_root_certs(authorities.into_iter().flatten().map(Into::into).collect())
    });
    let upstream = server.connect(access).await?;
    // The driver takes no stream. A Unix socket will not do: over one it sends the password in
    // the clear, which MySQL 8, seeing plain TCP, refuses.
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(broken)?;
    let options = OptsBuilder::default()
        .ip_or_hostname(Ipv4Addr::LOCALHOST.to_string())
        .tcp_port(listener.local_addr().map_err(broken)?.port())
        .prefer_socket(false)
        .ssl_opts(tls)
        .max_allowed_packet(Some(MAX_BYTES))
        .user(Some(if server.user.is_empty() { "root" } else { &server.user }))
        .pass(Some(&server.password))
        .db_name(Some(&server.database).filter(|name| !name.is_empty()));
    drive(async { relay(listener, upstream).await.map_err(broken) }, snapshot(options, queries, limit)).await
}

/// Serves one connection. Should another program get in first, the driver is refused, and its
/// failure ends the relay.
async fn relay(listener: TcpListener, mut upstream: Metered) -> io::Result<()> {
    let (mut driver, _) = listener.accept().await?;
    drop(listener);
    driver.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut driver, &mut upstream).await.map(drop)
}

async fn snapshot(options: OptsBuilder, queries: &[&str], limit: Duration) -> Snapshot {
    let mut connection = Conn::new(options).await.map_err(failure)?;
    // The server would otherwise go on with a query that nobody waits for. MySQL knows the first
    // setting and MariaDB the second.
    if connection.query_drop(format!("set max_execution_time = {}", limit.as_millis())).await.is_err() {
        let _ = connection.query_drop(format!("set max_statement_time = {}", limit.as_secs_f64())).await;
    }
    for statement in BEGIN.split(';') {
        connection.query_drop(statement).await.map_err(failure)?;
    }
    let mut tables = Vec::new();
    for query in queries {
        tables.push(Stop::sort(table(&mut connection, query).await)?);
    }
    connection.query_drop("rollback").await.map_err(failure)?;
    let _ = connection.disconnect().await;
    Ok(tables)
}

async fn table(connection: &mut Conn, query: &str) -> Result<Rows, Stop> {
    // Preparing proves that it is one statement. Having no columns rules out `set global`,
    // `select into outfile` and the like, which a read-only transaction allows.
    let statement = connection.prep(query).await?;
    if statement.columns().is_empty() || statement.num_params() > 0 {
        return Err(Stop::Table(Failure::not_a_query()));
    }
    let mut rows = Rows::new(statement.columns().iter().map(Column::name_str)).map_err(Stop::Table)?;
    let mut result = connection.exec_iter(&statement, ()).await?;
    while let Some(row) = result.next().await? {
        let columns = row.columns();
        let cells = row.unwrap_raw().into_iter().zip(columns.iter());
        let cells = cells.map(|(value, column)| value.map_or(Value::Null, |value| convert(value, column)));
        rows.push(cells.collect()).map_err(|failure| Stop::Store(failure.at(query)))?;
    }
    Ok(rows)
}

fn convert(value: mysql_async::Value, column: &Column) -> Value {
    use mysql_async::Value as Sent;
    match value {
        Sent::NULL => Value::Null,
        Sent::Int(whole) => Value::Integer(whole),
        Sent::UInt(whole) => unsigned(whole),
        // Through text, so that 0.1 does not become 0.10000000149.
        Sent::Float(real) => Value::Real(real.to_string().parse().unwrap_or(real.into())),
        Sent::Double(real) => Value::Real(real),
        Sent::Date(year, month, day, ..) if column.column_type() == ColumnType::MYSQL_TYPE_DATE => {
            Value::Text(format!("{year:04}-{month:02}-{day:02}"))
        }
        Sent::Date(year, month, day, hour, minute, second, micros) => Value::Text(format!(
            "{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{micros:06}Z"
        )),
        Sent::Time(negative, days, hours, minutes, seconds, micros) => {
            let (sign, hours) = (if negative { "-" } else { "" }, u64::from(days) * 24 + u64::from(hours));
            let fraction = format!(".{micros:06}");
            let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
            Value::Text(format!("{sign}{hours:02}:{minutes:02}:{seconds:02}{fraction}"))
        }
        Sent::Bytes(bytes) => match column.column_type() {
            ColumnType::MYSQL_TYPE_DECIMAL | ColumnType::MYSQL_TYPE_NEWDECIMAL => {
                cell::decimal(&String::from_utf8_lossy(&bytes)).unwrap_or_else(|| cell::text_or_bytes(bytes))
            }
            ColumnType::MYSQL_TYPE_JSON => cell::json(&String::from_utf8_lossy(&bytes)),
            ColumnType::MYSQL_TYPE_BIT => {
                unsigned(bytes.iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
            }
            _ if column.character_set() == BINARY_CHARACTER_SET => Value::Bytes(bytes),
            _ => cell::text_or_bytes(bytes),
        },
    }
}

fn unsigned(whole: u64) -> Value {
    whole.try_into().map_or_else(|_| Value::Decimal(whole.to_string()), Value::Integer)
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        if error.is_fatal() { Self::Store(failure(error)) } else { Self::Table(failure(error)) }
    }
}

fn failure(error: Error) -> Failure {
    let Error::Server(refusal) = error else { return broken(error) };
    let said = format!("MySQL says: {}", refusal.message.trim_end_matches('.'));
    match refusal.code {
        // No such table or database.
        1146 | 1049 => Failure::absent(said),
        1792 => Failure::not_a_query().at(said),
        // Too many connections for this user, which shares its state with syntax errors.
        1203 | 1226 => Failure::new(said),
        // No database chosen, and an ambiguous column.
        1046 | 1052 => Failure::misconfigured(said),
        // Syntax and access rules, and authorisation.
        _ if refusal.state.starts_with("42") || refusal.state.starts_with("28") => {
            Failure::misconfigured(said)
        }
        _ => Failure::new(said),
    }
}

fn broken(error: impl std::fmt::Display) -> Failure {
    Failure::new(format!("the connection to MySQL failed: {error}"))
}
