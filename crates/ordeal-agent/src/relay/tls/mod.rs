//! TLS as a layer below the framers: the relay is the server to the caller, and a client to the callee.
//!
//! The callee is asked first, since the caller must be offered the same protocol and, if its key can be found, the very
//! same certificate. No client can tell that from the callee. Otherwise the run's authority issues one.

mod config;
mod memory;
mod session;

use std::io;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::server::Accepted;
use rustls::sign::CertifiedKey;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::Instant;

use self::config::Shown;
use self::memory::{Known, remember};
use super::edge::Edge;
use super::end::End;
use super::{Callee, Relay};
use crate::control::inquiry::{Inquirer, Link, Refusal};
use crate::protocol::Upgrade;
pub(super) use config::Offer;
pub(crate) use config::signer;
pub(super) use memory::Memory;
pub(super) use session::Session;

/// A client that leaves after a search of this length may have timed out.
const SLOW_SEARCH: Duration = Duration::from_millis(200);
const POSTGRES_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];

pub(super) enum Opened {
    /// Both ends have their sessions.
    Plain {
        /// What another connection to the callee offers, unless that speaks plain text.
        offer: Option<Offer>,
        /// The caller was shown a certificate of the run's authority.
        is_issued: bool,
    },
    /// Nothing has been sent to either end. Holds why, and all that the caller has sent.
    Untouched(&'static str, Vec<u8>),
}

/// Why a connection is lost. `None` if the relay has no part in that.
pub(super) struct Lost(pub(super) Option<Refusal>);

impl<E: std::error::Error> From<E> for Lost {
    fn from(_: E) -> Self {
        Self(None)
    }
}

pub(super) struct Opening<'a> {
    pub(super) relay: &'a Relay,
    pub(super) runner: &'a Inquirer,
    pub(super) edge: &'a Edge,
    pub(super) callee: &'a Callee,
    pub(super) upgrade: Upgrade,
}

impl Opening<'_> {
    /// `hello` is what has come of the caller's first message.
    pub(super) async fn run(
        &self,
        [client, server]: &mut [End; 2],
        mut hello: Vec<u8>,
    ) -> Result<Opened, Lost> {
        let link = self.edge.link(self.callee.port());
        if let Some(refusal) = self.untouched(&link).await? {
            return Ok(Opened::Untouched(refusal.reason(), hello));
        }
        let Some(accepted) = session::read_hello(&mut client.stream, &mut hello).await? else {
            return match self.callee {
                Callee::StandIn(_) => Err(Lost(Some(Refusal::Unsupported))),
                _ => Ok(Opened::Untouched(Refusal::Unsupported.reason(), hello)),
            };
        };
        let mut offer = Offer::like(&accepted.client_hello());
        if let Callee::StandIn(_) = self.callee {
            let (identity, shown) = (self.issued(&offer).await?, Shown::by_stand_in(&offer));
            client.tls = Some(
                self.accept(accepted, &client.stream, identity, &shown, Some(Refusal::Certificate)).await?,
            );
            return Ok(Opened::Plain { offer: None, is_issued: true });
        }

        offer.identity = self.known().clients.get(&link).cloned();
        let (mut upstream, shown) = offer.connect(&server.stream).await;
        if shown.chain.is_empty() || upstream.is_err() && shown.wants_client.is_none() {
            return Err(Lost(upstream.err().filter(is_of_tls).map(|_| Refusal::Unsupported)));
        }
        let began = Instant::now();
        let real = self.real(&self.edge.instances.callee, &shown.chain).await?;
        let (is_issued, is_slow) = (real.is_none(), began.elapsed() >= SLOW_SEARCH);
        let (identity, blame) = match real {
            Some(real) => (real, is_slow.then_some(Refusal::Impatient)),
            None => (self.issued(&offer).await?, Some(Refusal::Certificate)),
        };
        let session = self.accept(accepted, &client.stream, identity, &shown, blame).await?;

        let presented = session.peer_chain();
        if presented != offer.identity.as_ref().map_or(&[][..], |identity| &identity.cert)
            && shown.wants_client.is_some()
        {
            offer.identity = match presented {
                [] => None,
                chain => Some(
                    self.real(&self.edge.instances.caller, chain)
                        .await?
                        .ok_or(Lost(Some(Refusal::ClientKey)))?,
                ),
            };
            self.known().clients.remove(&link);
            self.known().clients.extend(offer.identity.clone().map(|identity| (link, identity)));
            *server = End::new(self.dial_again().await?);
            upstream = offer.connect(&server.stream).await.0;
        }
        (client.tls, server.tls) = (Some(session), Some(upstream?));
        Ok(Opened::Plain { offer: Some(offer), is_issued })
    }

    fn known(&self) -> parking_lot::MutexGuard<'_, Known> {
        self.relay.0.tls.0.lock()
    }

    async fn untouched(&self, link: &Link) -> Result<Option<Refusal>, Lost> {
        if let Some(known) = self.known().untouched.get(link) {
            return Ok(*known);
        }
        let answer = self.runner.untouched(link).await?;
        remember(&mut self.known().untouched, link.clone(), answer);
        Ok(answer)
    }

    /// The chain that an instance has shown, with its key.
    async fn real(
        &self,
        instance: &str,
        chain: &[CertificateDer<'static>],
    ) -> Result<Option<Arc<CertifiedKey>>, Lost> {
        if let Some(known) = self.known().real.get(&chain[0]) {
            return Ok(known.clone());
        }
        let key = self.runner.key(instance, &chain[0]).await?.and_then(|key| signer(&key));
        let identity = key.map(|key| Arc::new(CertifiedKey::new(chain.to_vec(), key)));
        remember(&mut self.known().real, chain[0].clone(), identity.clone());
        Ok(identity)
    }

    async fn issued(&self, offer: &Offer) -> Result<Arc<CertifiedKey>, Lost> {
        let host = match (&offer.host, self.callee) {
            (Some(host), _) => host.clone(),
            // A client that names no host may check the address, or the name that it looked up.
            (None, Callee::Tcp(address)) => format!("{} {}", self.edge.callee, address.ip()),
            (None, _) => self.edge.callee.clone(),
        };
        if let Some(known) = self.known().issued.get(&host) {
            return Ok(known.clone());
        }
        let (certificate, key) = self.runner.issue(&host).await?;
        let identity = Arc::new(CertifiedKey::new(vec![certificate.into()], signer(&key).ok_or(Lost(None))?));
        remember(&mut self.known().issued, host, identity.clone());
        Ok(identity)
    }

    /// `blame` is what it means if the caller then leaves.
    async fn accept(
        &self,
        accepted: Accepted,
        stream: &TcpStream,
        identity: Arc<CertifiedKey>,
        shown: &Shown,
        blame: Option<Refusal>,
    ) -> Result<Session, Lost> {
        let connection = accepted
            .into_connection(shown.imitation(identity)?)
            .map_err(|_| Lost(Some(Refusal::Unsupported)))?;
        Session::shake(connection.into(), stream).await.map_err(|_| Lost(blame))
    }

    /// A connection to the callee that is due for its handshake.
    async fn dial_again(&self) -> Result<TcpStream, Lost> {
        if matches!(self.upgrade, Upgrade::Mysql | Upgrade::Smtp) {
            return Err(Lost(Some(Refusal::ClientCertificate)));
        }
        let mut stream = self.callee.dial(self.relay).await?;
        if self.upgrade == Upgrade::Postgres {
            stream.write_all(&POSTGRES_REQUEST).await?;
            stream.read_u8().await?;
        }
        while self.upgrade == Upgrade::Nats && stream.read_u8().await? != b'\n' {}
        Ok(stream)
    }
}

/// Whether the peer objected, as opposed to having died.
fn is_of_tls(error: &io::Error) -> bool {
    error.kind() == ErrorKind::InvalidData
}
