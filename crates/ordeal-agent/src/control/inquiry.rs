//! What an agent asks the runner, which alone has the run's authority, the stubs and a view into the containers.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;

use super::pool::Pool;
use super::server::admit;
pub use super::wire::Wire;
use super::wire::{answer, receive};
use crate::witness::SocketId;
use crate::{Error, Token};

const ANSWER_WITHIN: Duration = Duration::from_secs(60);

/// The connections from one service to one port of another.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Link {
    /// The service that opens them.
    pub caller: String,
    /// The service or the outside host that accepts them.
    pub callee: String,
    /// 0 for a Unix socket.
    pub port: u16,
}

/// Why a client's TLS could not be opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refusal {
    /// The client did not take a certificate of the run's authority.
    Certificate,
    /// The client of a stand-in did not get through the handshake.
    StandIn,
    /// The client tied its login to such a certificate.
    ChannelBinding,
    /// The key of the client's own certificate was not found.
    ClientKey,
    /// The client has a certificate of its own, and the connection to the server cannot be made again with it.
    ClientCertificate,
    /// One end wants a version or a cipher that the agent lacks.
    Unsupported,
    /// The client left while a key was looked for.
    Impatient,
}

impl Refusal {
    /// Why the link's calls are opaque.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Certificate | Self::StandIn | Self::Impatient => {
                "its TLS client refuses Ordeal's certificate, and the server's key was not found; name that in \
                 `tls_keys` under [app]"
            }
            Self::ChannelBinding => {
                "its login is bound to the server's TLS certificate, whose key was not found; name that in \
                 `tls_keys` under [app]"
            }
            Self::ClientKey => {
                "the key of its client's TLS certificate was not found; name it in `tls_keys` under [app]"
            }
            Self::ClientCertificate => {
                "it has a client certificate, which Ordeal cannot pass on to MySQL or after STARTTLS"
            }
            Self::Unsupported => "its TLS is older than 1.2, or has no cipher in common with Ordeal's",
        }
    }
}

/// A certificate and its private key, in DER.
pub type Identity = (Vec<u8>, Vec<u8>);

/// Each is answered with a `Result` of what the [`Runner`]'s method of that name gives.
#[derive(Serialize, Deserialize)]
enum Inquiry {
    Untouched(Link),
    Key {
        instance: String,
        certificate: Vec<u8>,
    },
    Issue(String),
    Refused(Link, Refusal),
    Owner(SocketId, Vec<String>),
    /// `()`, after which the connection belongs to the stub.
    StandIn(Link),
}

/// Answers the agents of one copy.
pub trait Runner: Send + Sync {
    /// Why the TLS of a link is to be passed on as it is, if it is.
    fn untouched(&self, link: &Link) -> Option<Refusal>;

    /// The private key of a certificate that an instance has shown, in DER.
    fn key(&self, instance: &str, certificate: &[u8]) -> impl Future<Output = Option<Vec<u8>>> + Send;

    /// A certificate of the run's authority for some hosts, with spaces between them.
    fn issue(&self, hosts: &str) -> Result<Identity, Error>;

    /// Notes that a connection has failed because the agent tried to open it.
    fn refused(&self, link: Link, refusal: Refusal);

    /// The one of these instances that has a socket.
    fn owner(&self, socket: SocketId, among: &[String]) -> impl Future<Output = Option<String>> + Send;

    /// Serves a connection to an outside host, in plain text.
    fn stand_in(&self, link: Link, stream: impl Wire + 'static) -> impl Future<Output = ()> + Send;
}

/// Answers what comes over one connection, until it ends.
pub async fn serve(mut stream: impl Wire + 'static, token: &Token, runner: &impl Runner) -> io::Result<()> {
    admit(&mut stream, token).await?;
    loop {
        let agent = &mut stream;
        match receive(agent).await? {
            Inquiry::Untouched(link) => answer(agent, Ok(runner.untouched(&link))).await?,
            Inquiry::Key { instance, certificate } => {
                answer(agent, Ok(runner.key(&instance, &certificate).await)).await?
            }
            Inquiry::Issue(host) => answer(agent, runner.issue(&host)).await?,
            Inquiry::Refused(link, refusal) => {
                runner.refused(link, refusal);
                answer(agent, Ok(())).await?;
            }
            Inquiry::Owner(socket, among) => answer(agent, Ok(runner.owner(socket, &among).await)).await?,
            Inquiry::StandIn(link) => {
                answer(agent, Ok(())).await?;
                runner.stand_in(link, stream).await;
                return Ok(());
            }
        }
    }
}

/// The agent's side.
pub(crate) struct Inquirer(Pool);

impl Inquirer {
    pub(crate) fn new(address: SocketAddr, token: Token) -> Self {
        Self(Pool::new("the runner", address, token))
    }

    pub(crate) async fn untouched(&self, link: &Link) -> Result<Option<Refusal>, Error> {
        self.0.ask(&Inquiry::Untouched(link.clone()), ANSWER_WITHIN).await
    }

    pub(crate) async fn key(&self, instance: &str, certificate: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let inquiry = Inquiry::Key { instance: instance.to_owned(), certificate: certificate.to_vec() };
        self.0.ask(&inquiry, ANSWER_WITHIN).await
    }

    pub(crate) async fn issue(&self, host: &str) -> Result<Identity, Error> {
        self.0.ask(&Inquiry::Issue(host.to_owned()), ANSWER_WITHIN).await
    }

    pub(crate) async fn refused(&self, link: &Link, refusal: Refusal) {
        // A runner that cannot be told has gone.
        let _: Result<(), _> = self.0.ask(&Inquiry::Refused(link.clone(), refusal), ANSWER_WITHIN).await;
    }

    pub(crate) async fn owner(&self, socket: SocketId, among: Vec<String>) -> Option<String> {
        self.0.ask(&Inquiry::Owner(socket, among), ANSWER_WITHIN).await.ok()?
    }

    pub(crate) async fn stand_in(&self, link: &Link) -> io::Result<TcpStream> {
        self.0
            .take_over(&Inquiry::StandIn(link.clone()))
            .await
            .map(|((), stream)| stream)
            .map_err(io::Error::other)
    }
}
