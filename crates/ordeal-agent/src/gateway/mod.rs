//! The role through which the runner reaches one copy of the application.

mod files;
mod fleet;
mod splice;
mod survey;

use std::io;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio::sync::{Mutex, mpsc};

use self::files::Files;
use self::fleet::Fleet;
use crate::control::message::ToGateway;
use crate::control::server::{self, unless_withdrawn};
use crate::control::wire::{self, answer};
use crate::launch::{GATEWAY_PORT, OTLP_GRPC_PORT, OTLP_HTTP_PORT, SNAPSHOTS, VOLUMES};
use crate::side::watcher::Watcher;
use crate::{Error, Token, socket};

/// More connections than this wait in the kernel's backlog.
const MAX_WAITING_EXPORTERS: usize = 256;

struct Server {
    fleet: Fleet,
    files: Arc<Files>,
    watcher: Watcher,
    exporters: Mutex<mpsc::Receiver<TcpStream>>,
}

pub(crate) async fn run(token: Token) -> Result<(), Error> {
    let (arrivals, exporters) = mpsc::channel(MAX_WAITING_EXPORTERS);
    for port in [OTLP_GRPC_PORT, OTLP_HTTP_PORT] {
        let (listener, arrivals) = (server::listen(port)?, arrivals.clone());
        tokio::spawn(async move { while arrivals.send(socket::accept(&listener).await.0).await.is_ok() {} });
    }
    let gateway = Arc::new(Server {
        fleet: Fleet::new(token.clone()),
        files: Arc::new(Files::new(VOLUMES.into(), SNAPSHOTS.into())),
        watcher: Watcher::default(),
        exporters: Mutex::new(exporters),
    });
    server::serve(server::listen(GATEWAY_PORT)?, token, move |stream| gateway.clone().obey(stream)).await;
    Ok(())
}

impl Server {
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
                ToGateway::AcceptTelemetry => {
                    let next = async { self.exporters.lock().await.recv().await };
                    let exporter = unless_withdrawn(client, next).await?;
                    let exporter =
                        exporter.ok_or_else(|| Error::failed("accept telemetry", "the ports are closed"));
                    return splice::serve(stream, exporter).await;
                }
                ToGateway::SetSeal(seal) => {
                    fleet.set_seal(seal);
                    answer(client, Ok(())).await?
                }
                ToGateway::SetInstances(instances) => {
                    answer(client, fleet.set_instances(instances).await).await?
                }
                ToGateway::Observe => answer(client, fleet.observe().await).await?,
                ToGateway::Survey(asked) => answer(client, survey::run(asked, watcher, fleet).await).await?,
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
                    if let Ok(mut exporters) = self.exporters.try_lock() {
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
