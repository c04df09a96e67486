//! What there is to read in a server that has no catalogue to query.

use std::time::Duration;

use ordeal_core::config::TableSpec;

use super::failure::Failure;
use super::store::Store;
use super::{Access, AccessError, Listed, secrets};

const TIME_LIMIT: Duration = Duration::from_secs(10);

/// Lists all the databases of a table's server, or of MongoDB only the one that its URL may name.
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
