//! MongoDB: a row for each document. On a replica set, all collections are read as they were at one time.

mod connection;

use bson::spec::BinarySubtype;
use bson::{Bson, Document, doc};
use ordeal_core::Value;
use ordeal_core::config::{TableSource, TableSpec};
use serde_json::Value as Json;

use self::connection::{Connection, broken};
use super::failure::Failure;
use super::rows::{Rows, Snapshot};
use super::server::{Server, Urls};
use super::{Access, Listed, cell};

pub(super) const URLS: Urls = Urls {
    schemes: &["mongodb"],
    port: 27017,
    example: "mongodb://user:password@db/name",
    normalise: first_host,
};

/// That of MongoDB 5.0, the first to read a snapshot outside a transaction.
const WIRE_VERSION_WITH_SNAPSHOTS: i32 = 13;
const OWN_DATABASES: [&str; 3] = ["admin", "config", "local"];

/// The members of a replica set know each other.
fn first_host(url: &str) -> String {
    let hosts = url.rfind('@').or(url.find("://").map(|at| at + 2)).map_or(0, |at| at + 1);
    let end = url[hosts..].find(['/', '?']).map_or(url.len(), |len| hosts + len);
    url[hosts..end].find(',').map_or(url.to_owned(), |len| [&url[..hosts + len], &url[end..]].concat())
}

/// A connection to the primary, and what the first host said of itself.
async fn primary(server: &Server, access: &dyn Access) -> Result<(Connection, Document), Failure> {
    let mut connection = Connection::open(server, access).await?;
    let hello = connection.run("admin", doc! { "hello": 1 }).await?;
    // A secondary may lag behind.
    if hello.get_bool("isWritablePrimary").is_ok_and(|is_primary| !is_primary) {
        let primary = hello.get_str("primary").ok().and_then(|primary| primary.rsplit_once(':'));
        let (host, port) = primary.ok_or_else(|| Failure::new("the replica set has no primary"))?;
        let primary = Server { host: host.to_owned(), port: port.parse().map_err(broken)?, ..server.clone() };
        connection = Connection::open(&primary, access).await?;
    }
    Ok((connection, hello))
}

pub(super) async fn list(server: &Server, access: &dyn Access) -> Result<Vec<Listed>, Failure> {
    let (mut connection, _) = primary(server, access).await?;
    let mut databases = vec![server.database.clone()];
    if server.database.is_empty() {
        let reply = connection.run("admin", doc! { "listDatabases": 1, "nameOnly": true }).await?;
        let all = reply.get_array("databases").map_err(broken)?.iter().filter_map(Bson::as_document);
        let names = all.filter_map(|it| it.get_str("name").ok());
        databases = names.filter(|name| !OWN_DATABASES.contains(name)).map(str::to_owned).collect();
    }
    let mut listed = Vec::new();
    for database in databases {
        let command = doc! { "listCollections": 1, "filter": { "type": "collection" } };
        let reply = connection.run(&database, command).await?;
        let batch = reply.get_document("cursor").and_then(|it| it.get_array("firstBatch")).map_err(broken)?;
        for collection in batch.iter().filter_map(Bson::as_document) {
            listed.push(Listed {
                database: database.clone(),
                name: collection.get_str("name").map_err(broken)?.to_owned(),
                kind: "collection".to_owned(),
                expires: collection
                    .get_document("options")
                    .and_then(|it| it.get_bool("capped"))
                    .unwrap_or(false),
                is_in_memory: false,
            });
        }
    }
    listed.retain(|it| !it.name.starts_with("system."));
    Ok(listed)
}

pub(super) async fn read(server: &Server, tables: &[&TableSpec], access: &dyn Access) -> Snapshot {
    if server.database.is_empty() {
        return Err(Failure::misconfigured(format!(
            "the URL names no database; write it as {}",
            URLS.example
        )));
    }
    let (mut connection, hello) = primary(server, access).await?;
    let has_snapshots = hello.contains_key("setName")
        && hello.get_i32("maxWireVersion").is_ok_and(|it| it >= WIRE_VERSION_WITH_SNAPSHOTS);
    let mut concern = if has_snapshots {
        doc! { "level": "snapshot" }
    } else {
        doc! { "level": "local" }
    };
    let mut results = Vec::new();
    for table in tables {
        results.push(collection(&mut connection, &server.database, table, &mut concern).await);
    }
    Ok(results)
}

/// The first read puts its time into `concern`.
async fn collection(
    connection: &mut Connection,
    database: &str,
    table: &TableSpec,
    concern: &mut Document,
) -> Result<Rows, Failure> {
    let TableSource::Mongodb { collection, .. } = &table.source else { return Ok(Rows::default()) };
    let (mut rows, mut command) =
        (Rows::default(), doc! { "find": collection, "readConcern": concern.clone() });
    loop {
        let reply = connection.run(database, command).await?;
        let cursor = reply.get_document("cursor").map_err(broken)?;
        concern.extend(cursor.get("atClusterTime").map(|time| ("atClusterTime".to_owned(), time.clone())));
        let batch = cursor.get_array("firstBatch").or(cursor.get_array("nextBatch")).map_err(broken)?;
        for document in batch.iter().filter_map(Bson::as_document) {
            rows.push_named(document.iter().map(|(name, value)| (name, convert(value))))?;
        }
        match cursor.get_i64("id").map_err(broken)? {
            0 => return rows.declare(&table.columns).map(|()| rows),
            id => command = doc! { "getMore": id, "collection": collection },
        }
    }
}

fn convert(value: &Bson) -> Value {
    match value {
        Bson::Double(real) => Value::Real(*real),
        Bson::Decimal128(number) => {
            cell::decimal(&number.to_string()).unwrap_or(Value::Text(number.to_string()))
        }
        Bson::Binary(binary) if binary.subtype != BinarySubtype::Uuid => Value::Bytes(binary.bytes.clone()),
        other => cell::json(&json(other).to_string()),
    }
}

/// Ids and times are the texts that an API would show.
fn json(value: &Bson) -> Json {
    match value {
        Bson::Null | Bson::Undefined => Json::Null,
        Bson::Boolean(flag) => (*flag).into(),
        Bson::Int32(whole) => (*whole).into(),
        Bson::Int64(whole) => (*whole).into(),
        Bson::Double(real) => (*real).into(),
        Bson::Decimal128(number) => {
            serde_json::from_str(&number.to_string()).unwrap_or_else(|_| number.to_string().into())
        }
        Bson::String(text) => text.as_str().into(),
        Bson::Array(items) => items.iter().map(json).collect(),
        Bson::Document(fields) => fields.iter().map(|(name, value)| (name.clone(), json(value))).collect(),
        Bson::ObjectId(id) => id.to_hex().into(),
        Bson::DateTime(time) => jiff::Timestamp::from_millisecond(time.timestamp_millis())
            .map_or(time.to_string(), |it| format!("{it:.6}"))
            .into(),
        Bson::Binary(binary) => {
            binary.to_uuid().map_or_else(|_| hex::encode(&binary.bytes), |it| it.to_string()).into()
        }
        other => other.to_string().into(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_first_of_several_hosts_is_kept() {
        assert_eq!(super::first_host("mongodb://u:p,w@a:1,b:2/shop?w=a,b"), "mongodb://u:p,w@a:1/shop?w=a,b");
        assert_eq!(super::first_host("mongodb://a,b"), "mongodb://a");
        assert_eq!(super::first_host("mongodb://a/shop"), "mongodb://a/shop");
    }
}
