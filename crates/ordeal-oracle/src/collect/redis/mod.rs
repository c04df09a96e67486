//! Redis: the matching keys and their contents, from one transaction.

mod table;

use std::collections::{BTreeMap, BTreeSet};

use ordeal_core::config::{TableSource, TableSpec};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ErrorKind, Pipeline, RedisConnectionInfo, RedisError, Value as Reply};

use super::failure::Failure;
use super::rows::{Snapshot, over_limit};
use super::server::{Server, Urls, drive};
use super::{Access, Listed};

pub(super) const URLS: Urls = Urls {
    schemes: &["redis", "rediss", "valkey", "valkeys"],
    port: 6379,
    example: "redis://:password@cache/0",
    normalise: str::to_owned,
};

/// One `SCAN` covers a database of up to this many keys.
const MAX_KEYS: usize = 10_000_000;
const ATTEMPTS: usize = 20;
/// The most that one command or transaction takes on in a server that others use, since they wait meanwhile.
const SHARED_KEYS: usize = 10_000;
const SHARED_ITEMS: usize = 100_000;
const KEYS_IN_A_STEP: usize = 1_000;
const NEVER_EXPIRES: i64 = -1;

type Key = Vec<u8>;

pub(super) async fn read(server: &Server, tables: &[&TableSpec], access: &dyn Access) -> Snapshot {
    using(server, access, |connection| snapshot(connection, tables, !server.is_private(access))).await
}

pub(super) async fn list(server: &Server, access: &dyn Access) -> Result<Vec<Listed>, Failure> {
    using(server, access, |mut connection| async move {
        let info: String = redis::cmd("INFO").query_async(&mut connection).await?;
        let databases = info.lines().filter_map(|line| line.strip_prefix("db")?.split_once(":keys="));
        // A user may be denied this command, and the keys are worth having without it.
        let clients: String =
            redis::cmd("CLIENT").arg("LIST").query_async(&mut connection).await.unwrap_or_default();
        let clients = clients.lines().filter(|it| !it.contains(" cmd=client"));
        let selected: BTreeSet<&str> =
            clients.flat_map(|it| it.split(' ')).filter_map(|it| it.strip_prefix("db=")).collect();
        let in_use = |database: &str| Listed {
            database: database.to_owned(),
            kind: Listed::DATABASE.to_owned(),
            ..Listed::default()
        };
        let mut listed: Vec<Listed> = selected.into_iter().map(in_use).collect();
        for (database, _) in databases {
            redis::cmd("SELECT").arg(database).exec_async(&mut connection).await?;
            let mut keys = BTreeSet::new();
            list_in_steps(&mut connection, "*", &mut keys).await.map_err(|failure| {
                match failure.too_large {
                    true => {
                        Failure::too_large(format!("database {database} has more than {SHARED_KEYS} keys"))
                    }
                    false => failure,
                }
            })?;
            let names: Vec<String> = keys.into_iter().filter_map(|key| String::from_utf8(key).ok()).collect();
            for name in names {
                let (kind, life): (String, i64) = redis::pipe()
                    .cmd("TYPE")
                    .arg(&name)
                    .cmd("PTTL")
                    .arg(&name)
                    .query_async(&mut connection)
                    .await?;
                let (database, is_in_memory) = (database.to_owned(), !info.contains("aof_enabled:1"));
                listed.push(Listed { database, name, kind, expires: life != NEVER_EXPIRES, is_in_memory });
            }
        }
        Ok(listed)
    })
    .await
}

async fn using<T, F: Future<Output = Result<T, Failure>>>(
    server: &Server,
    access: &dyn Access,
    work: impl FnOnce(MultiplexedConnection) -> F,
) -> Result<T, Failure> {
    let database = server.parameters.get("db").unwrap_or(&server.database);
    let database = if database.is_empty() { Ok(0) } else { database.parse() };
    let database =
        database.map_err(|_| Failure::misconfigured("the URL's path must be a database number"))?;
    let mut info = RedisConnectionInfo::default().set_db(database).set_skip_set_lib_name();
    if !server.user.is_empty() {
        info = info.set_username(&server.user);
    }
    if !server.password.is_empty() {
        info = info.set_password(&server.password);
    }
    let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let stream = server.connect_as_asked(access).await?;
    let (connection, driver) = MultiplexedConnection::new_with_config(&info, stream, config).await?;
    drive(futures_util::FutureExt::map(driver, Ok), work(connection)).await
}

/// A transaction cannot choose its commands by what it reads. So each attempt reads the keys that
/// earlier ones found and lists the keys again, and it counts only if it has read all it listed.
async fn snapshot(mut connection: MultiplexedConnection, tables: &[&TableSpec], is_shared: bool) -> Snapshot {
    let (patterns, by_key): (Vec<&str>, Vec<bool>) = tables
        .iter()
        .filter_map(|table| match &table.source {
            TableSource::Redis { keys, by_key, .. } => Some((keys.as_str(), *by_key)),
            _ => None,
        })
        .unzip();
    let patterns = &patterns[..];
    let cluster = redis::cmd("INFO").arg("cluster").query_async::<String>(&mut connection).await;
    if cluster.is_ok_and(|info| info.contains("cluster_enabled:1")) {
        return Err(Failure::misconfigured(
            "one node of a Redis cluster has only some of the keys; use `run`",
        ));
    }
    let mut types: BTreeMap<Key, String> = BTreeMap::new();
    // A `SCAN` walks the whole database, however few keys match.
    let lists_in_steps = is_shared
        && !redis::cmd("DBSIZE")
            .query_async(&mut connection)
            .await
            .is_ok_and(|keys: usize| keys <= SHARED_KEYS);
    let at_once = if lists_in_steps { &[] } else { patterns };
    let mut listed = vec![BTreeSet::new(); patterns.len()];
    for _ in 0..ATTEMPTS {
        let mut replies =
            executed(transaction(at_once, &types).query_async(&mut connection).await?)?.into_iter();
        for (listed, scan) in listed.iter_mut().zip(replies.by_ref().take(at_once.len())) {
            *listed = keys(scan)?;
        }
        let mut contents = BTreeMap::new();
        for (key, expected) in &types {
            let (actual, content) = replies.next().zip(replies.next()).ok_or_else(unexpected)?;
            if matches!(actual, Reply::SimpleString(actual) if actual == *expected && actual != "none") {
                contents.insert(key, (expected.as_str(), content));
            }
        }
        for (listed, pattern) in listed.iter_mut().zip(patterns).filter(|_| lists_in_steps) {
            // What was read counts even if it is gone by now.
            listed.retain(|key| contents.contains_key(key));
            list_in_steps(&mut connection, pattern, listed).await?;
        }
        let unread: BTreeSet<&Key> =
            listed.iter().flatten().filter(|key| !contents.contains_key(key)).collect();
        if unread.is_empty() {
            let rows = |at: usize| match by_key[at] {
                true => table::of_keys(&listed[at], &contents, patterns[at], &tables[at].columns),
                false => table::of_items(&listed[at], &contents),
            };
            return Ok((0..listed.len()).map(rows).collect());
        }
        let mut ask = redis::pipe();
        for key in &unread {
            ask.cmd("TYPE").arg(key);
        }
        let answers: Vec<String> = ask.query_async(&mut connection).await?;
        types.extend(unread.into_iter().cloned().zip(answers));
        if is_shared {
            check_size(&mut connection, &types).await?;
        }
    }
    Err(Failure::new(format!(
        "new keys appeared during each of {ATTEMPTS} reads; narrow `keys` to those that matter"
    )))
}

async fn list_in_steps(
    connection: &mut MultiplexedConnection,
    pattern: &str,
    listed: &mut BTreeSet<Key>,
) -> Result<(), Failure> {
    let mut cursor = 0;
    loop {
        let mut scan = redis::cmd("SCAN");
        scan.arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(KEYS_IN_A_STEP);
        let (next, keys): (u64, Vec<Key>) = scan.query_async(connection).await?;
        listed.extend(keys);
        match next {
            _ if listed.len() > SHARED_KEYS => return Err(would_block()),
            0 => return Ok(()),
            _ => cursor = next,
        }
    }
}

/// Refuses keys that hold too much to be read at once.
async fn check_size(
    connection: &mut MultiplexedConnection,
    types: &BTreeMap<Key, String>,
) -> Result<(), Failure> {
    let mut ask = redis::pipe();
    ask.ignore_errors();
    for (key, kind) in types {
        let commands = [
            ("string", "STRLEN"),
            ("hash", "HLEN"),
            ("list", "LLEN"),
            ("set", "SCARD"),
            ("zset", "ZCARD"),
            ("stream", "XLEN"),
        ];
        ask.cmd(commands.iter().find(|(known, _)| known == kind).map_or("EXISTS", |it| it.1)).arg(key);
    }
    let lengths: Vec<Reply> = ask.query_async(connection).await?;
    let items = lengths.iter().zip(types.values()).map(|(length, kind)| match length {
        // A kibibyte of a string counts as an item.
        Reply::Int(length) => (*length as usize).div_ceil(if kind == "string" { 1024 } else { 1 }),
        _ => 0,
    });
    if types.len() > SHARED_KEYS || items.sum::<usize>() > SHARED_ITEMS { Err(would_block()) } else { Ok(()) }
}

fn would_block() -> Failure {
    Failure::too_large(format!(
        "more than the limit of {SHARED_KEYS} keys or {SHARED_ITEMS} items in a Redis that is no private copy; \
         narrow `keys`"
    ))
}

fn transaction(patterns: &[&str], types: &BTreeMap<Key, String>) -> Pipeline {
    let mut commands = redis::pipe();
    // A key whose type has changed fails its own command, and is read again.
    // `Pipeline::atomic` is not used because the driver panics if the server refuses MULTI.
    commands.ignore_errors().cmd("MULTI");
    for pattern in patterns {
        commands.cmd("SCAN").arg(0).arg("MATCH").arg(pattern).arg("COUNT").arg(MAX_KEYS);
    }
    for (key, kind) in types {
        let (command, arguments): (&str, &[&str]) = match kind.as_str() {
            "string" => ("GET", &[]),
            "hash" => ("HGETALL", &[]),
            "list" => ("LRANGE", &["0", "-1"]),
            "set" => ("SMEMBERS", &[]),
            "zset" => ("ZRANGE", &["0", "-1", "WITHSCORES"]),
            "stream" => ("XRANGE", &["-", "+"]),
            _ => ("TYPE", &[]),
        };
        commands.cmd("TYPE").arg(key).cmd(command).arg(key).arg(arguments);
    }
    commands.cmd("EXEC");
    commands
}

/// The replies that EXEC holds, or else the first refusal, which is the cause of the later ones.
fn executed(mut replies: Vec<Reply>) -> Result<Vec<Reply>, Failure> {
    if let Some(refused) = replies.iter().find(|reply| matches!(reply, Reply::ServerError(_))) {
        return Err(refusal(refused));
    }
    match replies.pop() {
        Some(Reply::Array(results)) => Ok(results),
        _ => Err(unexpected()),
    }
}

fn keys(scan: Reply) -> Result<BTreeSet<Key>, Failure> {
    match items(&scan)? {
        [cursor, keys] if bytes(cursor)? == b"0" => {
            items(keys)?.iter().map(|key| bytes(key).cloned()).collect()
        }
        _ => Err(over_limit(format!("{MAX_KEYS} keys in one database"))),
    }
}

fn items(reply: &Reply) -> Result<&[Reply], Failure> {
    match reply {
        Reply::Array(items) => Ok(items),
        other => Err(refusal(other)),
    }
}

fn bytes(reply: &Reply) -> Result<&Vec<u8>, Failure> {
    match reply {
        Reply::BulkString(bytes) => Ok(bytes),
        other => Err(refusal(other)),
    }
}

fn refusal(reply: &Reply) -> Failure {
    match reply {
        Reply::ServerError(error) => RedisError::from(error.clone()).into(),
        _ => unexpected(),
    }
}

fn unexpected() -> Failure {
    Failure::new("Redis gave a reply of an unexpected shape")
}

impl From<RedisError> for Failure {
    fn from(error: RedisError) -> Self {
        if error.is_io_error() {
            return Self::new(format!("the connection to Redis failed: {error}"));
        }
        let reason = format!("Redis says: {error}");
        let refusals = ["NOAUTH", "NOPERM", "NoPerm", "WRONGPASS", "DB index is out of range"];
        let lasting = error.kind() == ErrorKind::AuthenticationFailed
            || refusals.iter().any(|code| reason.contains(code));
        Self { misconfigured: lasting, ..Self::new(reason) }
    }
}
