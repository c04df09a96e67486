//! The role through which the runner reaches one copy of the application.

mod files;
mod fleet;
mod own_relay;
mod sockets;
mod splice;
mod survey;

use std::io;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio::sync::{Mutex, mpsc};

use self::files::Files;
use self::fleet::Fleet;
use self::sockets::Sockets;
pub(crate) use self::sockets::UnixTarget;
use crate::control::message::ToGateway;
use crate::control::server::{self, unless_withdrawn};
use crate::control::wire::{self, answer};
use crate::launch::{GATEWAY_PORT, INQUIRY_PORT, OTLP_GRPC_PORT, OTLP_HTTP_PORT, SNAPSHOTS, VOLUMES};
use crate::side::watcher::Watcher;
use crate::{Error, SocketFolder, Token, socket};

/// More connections than this wait in the kernel's backlog.
const MAX_WAITING: usize = 256;

struct Server {
    fleet: Fleet,
    files: Arc<Files>,
    watcher: Watcher,
    token: Token,
    sockets: Arc<Sockets>,
    exporters: Arrivals,
    inquirers: Arrivals,
}

/// Connections that wait for the runner to take them.
struct Arrivals(Mutex<mpsc::Receiver<TcpStream>>);

impl Arrivals {
    fn at(ports: &[u16]) -> Result<Self, Error> {
        let (arrivals, waiting) = mpsc::channel(MAX_WAITING);
        for port in ports {
            let (listener, arrivals) = (server::listen(*port)?, arrivals.clone());
            tokio::spawn(
                async move { while arrivals.send(socket::accept(&listener).await.0).await.is_ok() {} },
            );
        }
        Ok(Self(waiting.into()))
    }

    async fn hand_over(&self, runner: TcpStream) -> io::Result<()> {
        let next = unless_withdrawn(&runner, async { self.0.lock().await.recv().await }).await?;
        splice::serve(runner, next.ok_or_else(|| Error::failed("accept a connection", "the port is closed")))
            .await
    }
}

pub(crate) async fn run(token: Token) -> Result<(), Error> {
    let gateway = Arc::new(Server {
        fleet: Fleet::new(token.clone()),
        files: Arc::new(Files::new(VOLUMES.into(), SNAPSHOTS.into())),
        watcher: Watcher::default(),
        token: token.clone(),
        sockets: Arc::default(),
        exporters: Arrivals::at(&[OTLP_GRPC_PORT, OTLP_HTTP_PORT])?,
        inquirers: Arrivals::at(&[INQUIRY_PORT])?,
    });
    server::serve(server::listen(GATEWAY_PORT)?, token, move |stream| gateway.clone().obey(stream)).await;
    Ok(())
}

impl Server {
    fn relay_sockets(&self, folders: Vec<SocketFolder>) -> Result<(), Error> {
        let (relay, address) = own_relay::start(&self.token)?;
        self.fleet.add_own_relay(address, folders.iter().flat_map(|it| it.members.clone()).collect());
        self.sockets.watch(folders, relay).map_err(|cause| Error::failed("watch for Unix sockets", cause))
    }

    async fn obey(self: Arc<Self>, mut stream: TcpStream) -> io::Result<()> {
        let Self { fleet, files, watcher, .. } = &*self;
        loop {
            let client = &mut stream;
            match wire::receive(client).await? {
                ToGateway::Ping => answer(client, Ok(())).await?,
                ToGateway::Connect { host, port } => {
                    let service = unless_withdrawn(client, splice::connect(&host, port)).await?;
                    return splice::serve(stream, service).await;
                }
                ToGateway::AcceptTelemetry => return self.exporters.hand_over(stream).await,
                ToGateway::AcceptInquiries => return self.inquirers.hand_over(stream).await,
                ToGateway::RelaySockets(folders) => answer(client, self.relay_sockets(folders)).await?,
                ToGateway::SetSeal(seal) => {
                    fleet.set_seal(seal);
                    answer(client, Ok(())).await?
                }
                ToGateway::SetInstances(instances) => {
                    answer(client, fleet.set_instances(instances).await).await?
                }
                ToGateway::Observe => answer(client, fleet.observe().await).await?,
                ToGateway::Survey(asked) => {
                    answer(client, survey::run(asked, watcher, fleet, &self.sockets).await).await?
                }
                ToGateway::Arm(fault) => answer(client, fleet.arm(fault).await).await?,
                ToGateway::Fired(id) => {
                    let hit = unless_withdrawn(client, fleet.fired(id)).await?;
                    answer(client, hit).await?;
                }
                ToGateway::Release(id, release) => answer(client, fleet.release(id, release).await).await?,
                ToGateway::Heal(id) => answer(client, fleet.heal(id).await).await?,
                ToGateway::Signal(instance, signal) => {
                    answer(client, fleet.signal(&instance, signal).await).await?
                }
                ToGateway::Count(id) => answer(client, fleet.count(id)).await?,
                ToGateway::Forget => {
                    // If the queue is locked, someone is waiting on it, so it is empty.
                    if let Ok(mut exporters) = self.exporters.0.try_lock() {
                        while exporters.try_recv().is_ok() {}
                    }
                    watcher.forget();
                    answer(client, fleet.forget().await).await?;
                }
                ToGateway::ReadFile(path) => return files.send(&path, stream).await,
                ToGateway::Snapshot(path) => answer(client, files.apart(path, Files::snapshot).await).await?,
                ToGateway::Restore(path) => answer(client, files.apart(path, Files::restore).await).await?,
            }
        }
    }
}
