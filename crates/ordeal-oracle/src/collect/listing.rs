//! What there is to read in a server that has no catalogue to query.

use std::time::Duration;

use ordeal_core::config::TableSpec;

use super::failure::Failure;
use super::store::Store;
use super::{Access, AccessError, secrets};

const TIME_LIMIT: Duration = Duration::from_secs(10);

/// A collection of MongoDB, a topic of Kafka or a key of Redis.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listed {
    /// Empty for a topic.
    pub database: String,
    /// Its name there.
    pub name: String,
    /// `collection`, `topic`, or the type of the key.
    pub kind: String,
    /// The server removes it or its rows by itself: a key with a time to live, or a capped collection.
    pub expires: bool,
    /// A write is lost if the server is killed, as in a Redis without an append-only file.
    pub is_in_memory: bool,
}

/// Lists the database that a table's URL names, or else all the databases of its server.
///
/// # Errors
///
/// Says why the server could not be asked.
pub async fn list(table: &TableSpec, access: &dyn Access) -> Result<Vec<Listed>, AccessError> {
    let listing = async {
        match Store::of(table, access) {
            #[cfg(feature = "redis")]
            Store::Redis(server) => super::redis::list(&server, access).await,
            #[cfg(feature = "mongodb")]
            Store::Mongodb(server) => super::mongodb::list(&server, access).await,
            #[cfg(feature = "kafka")]
            Store::Kafka(server) => super::kafka::list(&server, access).await,
            Store::Unusable(failure) => Err(failure),
            _ => Err(Failure::misconfigured("only Redis, MongoDB and Kafka can be listed")),
        }
    };
    let listed =
        tokio::time::timeout(TIME_LIMIT, listing).await.unwrap_or(Err(Failure::too_slow(TIME_LIMIT)));
    listed.map_err(|failure| AccessError::new(secrets::hide(failure.reason, &[table], access)))
}
