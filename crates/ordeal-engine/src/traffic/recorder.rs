//! Lets a command reach the copy on this machine's loopback, and keeps what passes. No byte is changed.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use ordeal_oracle::collect::Access;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::{Port, Traffic};

/// Listens on ports of this machine, and passes each connection on to a service while it records it.
#[derive(Default)]
pub struct Recorder {
    listeners: Vec<(TcpListener, Port)>,
    /// The address of each service that answers HTTP.
    pub variables: Vec<(String, String)>,
    /// A sentence on each published port that it could not have.
    pub taken: Vec<String>,
    connections: AtomicU64,
    pub(crate) traffic: Mutex<Traffic>,
}

impl Recorder {
    /// `published` are ports of this machine, and where each leads. `webs` answer HTTP, the front one first.
    pub async fn listen(published: Vec<(u16, Port)>, webs: Vec<Port>) -> io::Result<Self> {
        let (mut listeners, mut urls, mut taken) = (Vec::new(), Vec::new(), Vec::new());
        for (outer, port) in published {
            // BSD would let this listen beside another program that has the port on all addresses.
            let four = match is_taken(outer).await {
                true => Err(io::ErrorKind::AddrInUse.into()),
                false => TcpListener::bind((Ipv4Addr::LOCALHOST, outer)).await,
            };
            match four {
                Ok(four) => {
                    // Some clients take `localhost` for the one, and some for the other.
                    let six = TcpListener::bind((Ipv6Addr::LOCALHOST, outer)).await;
                    listeners.extend([four].into_iter().chain(six).map(|it| (it, port.clone())));
                }
                Err(error) => taken.push((outer, port.0, error)),
            }
        }
        for port in webs {
            let at = listeners.iter().position(|(_, own)| *own == port).unwrap_or(listeners.len());
            if at == listeners.len() {
                listeners.push((TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?, port.clone()));
            }
            urls.push((port.0, format!("http://{}", listeners[at].0.local_addr()?)));
        }
        let variables = addresses(urls);
        let describe = |(port, service, error): (u16, String, io::Error)| {
            let other = variables.iter().find(|(name, _)| *name == variable(&service));
            let other =
                other.map(|(name, _)| format!(" The copy's address is in ${name}.")).unwrap_or_default();
            let problem = match error.kind() {
                io::ErrorKind::AddrInUse => "is taken, perhaps by your own stack".to_owned(),
                _ => format!("cannot be opened ({error})"),
            };
            format!("port {port} of {service} {problem}, so calls to it do not reach the copy.{other}")
        };
        Ok(Self { taken: taken.into_iter().map(describe).collect(), listeners, variables, ..Self::default() })
    }

    /// Carries the connections that come while some work lasts.
    pub async fn during<T>(&self, access: &dyn Access, work: impl Future<Output = T>) -> T {
        let serve = async {
            join_all(self.listeners.iter().map(|(listener, port)| self.serve(listener, port, access))).await;
            std::future::pending().await
        };
        tokio::select! {
            done = work => done,
            never = serve => never,
        }
    }

    /// What has passed since the last time.
    pub fn take(&self) -> Traffic {
        std::mem::take(&mut self.traffic.lock())
    }

    async fn serve(&self, listener: &TcpListener, port: &Port, access: &dyn Access) {
        let mut open = FuturesUnordered::new();
        loop {
            tokio::select! {
                Ok((client, _)) = listener.accept() => open.push(self.carry(client, port, access)),
                Some(_) = open.next() => {}
                else => return,
            }
        }
    }

    async fn carry(&self, mut client: TcpStream, to: &Port, access: &dyn Access) -> io::Result<()> {
        client.set_nodelay(true)?;
        // An answer that breaks off must not look as if it had ended.
        socket2::SockRef::from(&client).set_linger(Some(std::time::Duration::ZERO))?;
        let server = access.connect(&to.0, to.1).await.map_err(io::Error::other)?;
        let number = self.connections.fetch_add(1, Ordering::Relaxed);
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), tokio::io::split(server));
        tokio::try_join!(
            self.copy(from_client, to_server, (number, to), true),
            self.copy(from_server, to_client, (number, to), false)
        )?;
        socket2::SockRef::from(&client).set_linger(None)
    }

    async fn copy(
        &self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
        (number, port): (u64, &Port),
        is_request: bool,
    ) -> io::Result<()> {
        let mut buffer = vec![0; 64 << 10];
        while let len @ 1.. = from.read(&mut buffer).await? {
            self.traffic.lock().add(
                (String::new(), number),
                port,
                is_request,
                &buffer[..len],
                SystemTime::now().into(),
            );
            to.write_all(&buffer[..len]).await?;
            to.flush().await?;
        }
        to.shutdown().await
    }
}

/// Whether something on this machine listens on a port.
pub(crate) async fn is_taken(port: u16) -> bool {
    let loopbacks = [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
    TcpStream::connect(&loopbacks as &[std::net::SocketAddr]).await.is_ok()
}

/// The variables for some services and their URLs. The first is the front one.
pub fn addresses(urls: Vec<(String, String)>) -> Vec<(String, String)> {
    let mut variables = indexmap::IndexMap::new();
    for (service, url) in urls {
        for name in ["ORDEAL_URL".to_owned(), variable(&service)] {
            variables.entry(name).or_insert_with(|| url.clone());
        }
    }
    variables.into_iter().collect()
}

fn variable(service: &str) -> String {
    format!("ORDEAL_URL_{}", service.replace(|it: char| !it.is_ascii_alphanumeric(), "_").to_uppercase())
}
