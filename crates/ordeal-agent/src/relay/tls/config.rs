//! The settings of the relay's two sessions. Neither checks its peer: that is for the caller and the callee to do, and
//! both are inside the copy.

use std::io;
use std::net::Ipv4Addr;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ResolvesClientCert, Resumption};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, NoServerSessionStorage};
use rustls::sign::{CertifiedKey, SigningKey, SingleCertAndKey};
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, DistinguishedName, Error, ServerConfig,
    SignatureScheme,
};
use tokio::net::TcpStream;

use super::Session;

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds without CMake")]
static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| rustls::crypto::ring::default_provider().into());

/// `None` for a key of a kind or size that is not supported.
pub(crate) fn signer(key: &[u8]) -> Option<Arc<dyn SigningKey>> {
    PROVIDER.key_provider.load_private_key(PrivateKeyDer::try_from(key).ok()?.clone_key()).ok()
}

/// What the caller offered, which the relay offers the callee.
#[derive(Clone, Debug)]
pub(in crate::relay) struct Offer {
    pub(super) host: Option<String>,
    protocols: Vec<Vec<u8>>,
    pub(super) identity: Option<Arc<CertifiedKey>>,
}

/// What the callee showed, which the relay shows the caller.
#[derive(Clone, Debug, Default)]
pub(super) struct Shown {
    pub(super) chain: Vec<CertificateDer<'static>>,
    protocol: Option<Vec<u8>>,
    /// The authorities that it names, if it asks for a client's certificate.
    pub(super) wants_client: Option<Vec<DistinguishedName>>,
}

impl Offer {
    pub(super) fn like(hello: &ClientHello<'_>) -> Self {
        let protocols = hello.alpn().into_iter().flatten().map(<[u8]>::to_vec).collect();
        Self { host: hello.server_name().map(str::to_owned), protocols, identity: None }
    }

    pub(in crate::relay) async fn shake(&self, stream: &TcpStream) -> io::Result<Session> {
        self.connect(stream).await.0
    }

    /// Makes the handshake with the callee. What that showed is known even if it then failed.
    pub(super) async fn connect(&self, stream: &TcpStream) -> (io::Result<Session>, Shown) {
        let listener = Arc::new(Listener { identity: self.identity.clone(), shown: Mutex::default() });
        let session = match self.connection(listener.clone()) {
            Ok(connection) => Session::shake(connection.into(), stream).await,
            Err(error) => Err(io::Error::other(error)),
        };
        let protocol = session.as_ref().ok().and_then(Session::protocol);
        let shown = Shown { protocol, ..listener.shown.lock().clone() };
        (session, shown)
    }

    fn connection(&self, listener: Arc<Listener>) -> Result<ClientConnection, Error> {
        let builder =
            ClientConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions()?;
        let builder = builder.dangerous().with_custom_certificate_verifier(listener.clone());
        let mut config = builder.with_client_cert_resolver(listener);
        (config.alpn_protocols, config.resumption) = (self.protocols.clone(), Resumption::disabled());
        // An address is not sent.
        let name = self.host.clone().and_then(|host| ServerName::try_from(host).ok());
        ClientConnection::new(config.into(), name.unwrap_or(Ipv4Addr::UNSPECIFIED.into()))
    }
}

impl Shown {
    pub(super) fn by_stand_in(offer: &Offer) -> Self {
        let mut spoken = [&b"http/1.1"[..], b"h2"].into_iter().map(<[u8]>::to_vec);
        Self { protocol: spoken.find(|it| offer.protocols.contains(it)), ..Self::default() }
    }

    pub(super) fn imitation(&self, identity: Arc<CertifiedKey>) -> Result<Arc<ServerConfig>, Error> {
        let builder =
            ServerConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions()?;
        let builder = builder.with_client_cert_verifier(Arc::new(self.clone()));
        let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        config.alpn_protocols.extend(self.protocol.clone());
        // A session that is resumed shows no certificates.
        (config.send_tls13_tickets, config.session_storage) = (0, Arc::new(NoServerSessionStorage {}));
        Ok(config.into())
    }
}

/// Notes what the callee shows.
#[derive(Debug)]
struct Listener {
    identity: Option<Arc<CertifiedKey>>,
    shown: Mutex<Shown>,
}

macro_rules! take_any_signature {
    ($($method:ident),*) => {
        $(fn $method(&self, _: &[u8], _: &CertificateDer<'_>, _: &DigitallySignedStruct) -> Result<HandshakeSignatureValid, Error> {
            Ok(HandshakeSignatureValid::assertion())
        })*

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            let more = [SignatureScheme::ECDSA_NISTP521_SHA512, SignatureScheme::ED448];
            [&PROVIDER.signature_verification_algorithms.supported_schemes()[..], &more].concat()
        }
    };
}

impl ServerCertVerifier for Listener {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.shown.lock().chain = [own].into_iter().chain(others).map(|it| it.clone().into_owned()).collect();
        Ok(ServerCertVerified::assertion())
    }

    take_any_signature!(verify_tls12_signature, verify_tls13_signature);
}

impl ResolvesClientCert for Listener {
    fn resolve(&self, authorities: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.shown.lock().wants_client = Some(authorities.iter().map(|name| name.to_vec().into()).collect());
        self.identity.clone()
    }

    fn has_certs(&self) -> bool {
        true
    }
}

impl ClientCertVerifier for Shown {
    fn offer_client_auth(&self) -> bool {
        self.wants_client.is_some()
    }

    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.wants_client.as_deref().unwrap_or_default()
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    take_any_signature!(verify_tls12_signature, verify_tls13_signature);
}
