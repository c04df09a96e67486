//! TLS to a store. One in a private copy is not checked, since Ordeal has started it and nothing lies between them.

use std::sync::Arc;

use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;

use super::failure::Failure;
use super::server::Server;
use super::{Access, Stream};

/// Whom a server's certificate must come from, in DER. `None` if it is not checked.
pub(super) fn authorities(server: &Server, access: &dyn Access) -> Option<Vec<Vec<u8>>> {
    if server.is_private(access) { None } else { access.authorities() }
}

pub(super) async fn secure(
    stream: impl Stream + 'static,
    server: &Server,
    access: &dyn Access,
) -> Result<Box<dyn Stream>, Failure> {
    let failed = |cause: &dyn std::fmt::Display| {
        Failure::new(format!("TLS with {}:{} failed: {cause}", server.host, server.port))
    };
    let config = crate::tls::client_config(authorities(server, access)).map_err(|it| failed(&it))?;
    let name = ServerName::try_from(server.host.clone()).map_err(|it| failed(&it))?;
    let connector = TlsConnector::from(Arc::new(config));
    Ok(Box::new(connector.connect(name, stream).await.map_err(|it| failed(&it))?))
}
