//! TLS to a store. One in a private copy is not checked, since Ordeal has started it and nothing lies between them.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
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
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds without CMake")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let unchecked = Unchecked(provider.signature_verification_algorithms.supported_schemes());
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|it| failed(&it))?;
    let builder = match authorities(server, access) {
        Some(authorities) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(authorities.into_iter().map(CertificateDer::from));
            builder.with_root_certificates(roots)
        }
        None => builder.dangerous().with_custom_certificate_verifier(Arc::new(unchecked)),
    };
    let name = ServerName::try_from(server.host.clone()).map_err(|it| failed(&it))?;
    let connector = TlsConnector::from(Arc::new(builder.with_no_client_auth()));
    Ok(Box::new(connector.connect(name, stream).await.map_err(|it| failed(&it))?))
}

#[derive(Debug)]
struct Unchecked(Vec<SignatureScheme>);

impl ServerCertVerifier for Unchecked {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.clone()
    }
}
