//! Lets a command reach the copy on this machine's loopback, and keeps what passes. No byte is changed.

use std::cell::{Cell, RefCell};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Instant;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use ordeal_faults::compose::ServiceDetails;
use ordeal_oracle::collect::Access;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::exchange::{self, Exchange};
use crate::names::identifier;
use crate::services::Web;

const MOST_KEPT: usize = 512 << 20;

pub(super) struct Recorder {
    listeners: Vec<(TcpListener, Port)>,
    /// The address of each service that answers HTTP.
    pub(super) variables: Vec<(String, String)>,
    /// For the user, about each published port that is taken.
    pub(super) warnings: Vec<String>,
    connections: RefCell<Vec<Connection>>,
    kept: Cell<usize>,
}

/// A service, and its own port.
type Port = (String, u16);

struct Connection {
    origin: String,
    /// What the client and the service sent.
    bytes: [Vec<u8>; 2],
    /// How much the client had sent by each moment.
    progress: Vec<(usize, Instant)>,
}

impl Recorder {
    /// `webs` are those that answer HTTP, the front one first.
    pub(super) async fn listen(services: &[ServiceDetails], webs: &[&Web]) -> io::Result<Self> {
        let (mut listeners, mut variables, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
        let mut taken = Vec::new();
        for service in services {
            for (&published, &own) in &service.published {
                let port = (service.name.clone(), own);
                // Some clients take `localhost` for the one, and some for the other.
                let six = TcpListener::bind((Ipv6Addr::LOCALHOST, published)).await;
                let is_taken = six.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse);
                match TcpListener::bind((Ipv4Addr::LOCALHOST, published)).await.ok().filter(|_| !is_taken) {
                    Some(four) => {
                        listeners.extend([four].into_iter().chain(six).map(|it| (it, port.clone())))
                    }
                    None => taken.push((published, &service.name)),
                }
            }
        }
        for web in webs {
            let port = (web.name.clone(), web.port);
            let at = listeners.iter().position(|(_, own)| *own == port).unwrap_or(listeners.len());
            if at == listeners.len() {
                listeners.push((TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?, port));
            }
            let url = format!("http://{}", listeners[at].0.local_addr()?);
            variables.extend(variables.is_empty().then(|| ("ORDEAL_URL".to_owned(), url.clone())));
            variables.push((variable(&web.name), url));
        }
        for (port, service) in taken {
            let other = variables.iter().find(|(name, _)| *name == variable(service));
            let other = other.map(|(name, url)| format!(" The copy's is at ${name}, which is {url}."));
            let other = other.unwrap_or_default();
            warnings.push(format!(
                "port {port} of {service} is taken, perhaps by your own stack, so calls to it do not reach the copy.{other}"
            ));
        }
        Ok(Self { listeners, variables, warnings, connections: RefCell::default(), kept: Cell::new(0) })
    }

    /// It never ends.
    pub(super) async fn serve(&self, access: &dyn Access) {
        let serve = async |(listener, port): &(TcpListener, Port)| {
            let mut open = FuturesUnordered::new();
            loop {
                tokio::select! {
                    Ok((client, _)) = listener.accept() => open.push(self.carry(client, port, access)),
                    Some(_) = open.next() => {}
                    else => return,
                }
            }
        };
        join_all(self.listeners.iter().map(serve)).await;
        std::future::pending().await
    }

    async fn carry(
        &self,
        mut client: TcpStream,
        (service, port): &Port,
        access: &dyn Access,
    ) -> io::Result<()> {
        let server = access.connect(service, *port).await.map_err(io::Error::other)?;
        client.set_nodelay(true)?;
        let (origin, index) = (format!("http://{service}:{port}"), self.connections.borrow().len());
        self.connections.borrow_mut().push(Connection {
            origin,
            bytes: Default::default(),
            progress: Vec::new(),
        });
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), tokio::io::split(server));
        tokio::try_join!(
            self.copy(from_client, to_server, (index, 0)),
            self.copy(from_server, to_client, (index, 1))
        )
        .map(drop)
    }

    async fn copy(
        &self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
        (index, side): (usize, usize),
    ) -> io::Result<()> {
        let mut buffer = vec![0; 64 << 10];
        while let len @ 1.. = from.read(&mut buffer).await? {
            self.kept.set(self.kept.get().saturating_add(len));
            if !self.is_full() {
                let Connection { bytes, progress, .. } = &mut self.connections.borrow_mut()[index];
                bytes[side].extend(&buffer[..len]);
                progress.extend((side == 0).then(|| (bytes[0].len(), Instant::now())));
            }
            to.write_all(&buffer[..len]).await?;
            to.flush().await?;
        }
        to.shutdown().await
    }

    pub(super) fn is_full(&self) -> bool {
        self.kept.get() > MOST_KEPT
    }

    /// In the order in which their requests began.
    pub(super) fn into_exchanges(self) -> Vec<Exchange> {
        let mut all = Vec::new();
        for Connection { origin, bytes: [sent, received], progress } in self.connections.into_inner() {
            let began =
                |at: usize| progress.get(progress.partition_point(|(len, _)| *len <= at)).map(|it| it.1);
            all.extend(
                exchange::parse(&origin, &sent, &received).into_iter().map(|(at, it)| (began(at), it)),
            );
        }
        all.sort_by_key(|(began, _)| *began);
        all.into_iter().map(|(_, exchange)| exchange).collect()
    }
}

fn variable(service: &str) -> String {
    format!("ORDEAL_URL_{}", identifier(service).trim_start_matches('_').to_uppercase())
}
