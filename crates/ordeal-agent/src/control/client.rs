//! The runner's side of the control protocol.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncReadExt;

use super::message::ToGateway;
use super::pool::Pool;
use super::{Instance, Seal, SocketFolder, Tunnel};
use crate::{Error, Fault, FaultId, Firing, Hit, Observed, Release, Sighting, Signal, Survey, Token};

const ANSWER_WITHIN: Duration = Duration::from_secs(90);
const COPY_WITHIN: Duration = Duration::from_secs(600);
const MAX_FILE: u64 = 1 << 30;

/// Controls one copy of an application through its gateway. Clones share their connections, and
/// methods may be called concurrently.
#[derive(Clone, Debug)]
pub struct Gateway {
    pool: Arc<Pool>,
}

impl Gateway {
    /// A client for the gateway whose [`GATEWAY_PORT`](crate::launch::GATEWAY_PORT) is published at
    /// `address`. It connects on first use.
    pub fn new(address: SocketAddr, token: Token) -> Self {
        Self { pool: Arc::new(Pool::new("the gateway", address, token)) }
    }

    /// Waits until a gateway that was just started answers.
    pub async fn wait_until_up(&self, within: Duration) -> Result<(), Error> {
        self.pool.ask_until_up(&ToGateway::Ping, within).await.map(|((), _)| ())
    }

    /// Has the next [`Self::set_instances`] seal the instances, or fail with [`Error::CannotSeal`]. So do all
    /// later ones.
    pub async fn set_seal(&self, seal: Seal) -> Result<(), Error> {
        self.pool.ask(&ToGateway::SetSeal(seal), ANSWER_WITHIN).await
    }

    /// Says which instances exist, and waits until every holder is up and intercepts connections to
    /// the others. Call it before the services start. To replace a holder, call it without that
    /// instance, replace the container, and call it again with the new addresses.
    ///
    /// Returns sentences for the report about what this kernel cannot preserve; usually none.
    pub async fn set_instances(&self, instances: Vec<Instance>) -> Result<Vec<String>, Error> {
        self.pool.ask(&ToGateway::SetInstances(instances), ANSWER_WITHIN).await
    }

    /// Connects to a host by a name that the services use. No fault applies and nothing is recorded.
    /// [`Error::is_unreachable`] tells the application's failures from the agent's.
    pub async fn connect(&self, host: &str, port: u16) -> Result<Tunnel, Error> {
        let ((), stream) = self.pool.take_over(&ToGateway::Connect { host: host.to_owned(), port }).await?;
        Ok(Tunnel::new(stream))
    }

    /// Waits for a service's next connection to either OTLP port of the gateway.
    pub async fn accept_telemetry(&self) -> Result<Tunnel, Error> {
        let ((), stream) = self.pool.take_over(&ToGateway::AcceptTelemetry).await?;
        Ok(Tunnel::new(stream))
    }

    /// Waits for an agent's next connection to the runner, which [`inquiry::serve`](super::inquiry::serve) answers.
    pub async fn accept_inquiries(&self) -> Result<Tunnel, Error> {
        let ((), stream) = self.pool.take_over(&ToGateway::AcceptInquiries).await?;
        Ok(Tunnel::new(stream))
    }

    /// Has the calls to every Unix socket that appears in these folders relayed. Call it once, before the services start.
    pub async fn relay_sockets(&self, folders: Vec<SocketFolder>) -> Result<(), Error> {
        self.pool.ask(&ToGateway::RelaySockets(folders), ANSWER_WITHIN).await
    }

    /// Takes what all holders have seen since the last time. Dropping the future can lose calls.
    pub async fn observe(&self) -> Result<Observed, Error> {
        self.pool.ask(&ToGateway::Observe, ANSWER_WITHIN).await
    }

    /// Takes what has passed by side channels since the last time. Dropping the future can lose some.
    pub async fn survey(&self, survey: Survey) -> Result<Vec<Sighting>, Error> {
        self.pool.ask(&ToGateway::Survey(survey), ANSWER_WITHIN).await
    }

    /// Arms a fault on every instance of its caller. A fault on a link is in force when this returns.
    pub async fn arm(&self, fault: Fault) -> Result<FaultId, Error> {
        self.pool.ask(&ToGateway::Arm(fault), ANSWER_WITHIN).await
    }

    /// Waits until the fault has taken effect, which may be never. Dropping the future loses nothing.
    pub async fn fired(&self, id: FaultId) -> Result<Hit, Error> {
        self.pool.wait(&ToGateway::Fired(id)).await
    }

    /// Lets go of the reply that a [`HoldReply`](crate::CallAction::HoldReply) fault holds.
    pub async fn release(&self, id: FaultId, release: Release) -> Result<(), Error> {
        self.pool.ask(&ToGateway::Release(id, release), ANSWER_WITHIN).await
    }

    /// Lifts the fault and says whether it took effect. A delayed request has been delivered when
    /// this returns. Healing again gives the same answer.
    pub async fn heal(&self, id: FaultId) -> Result<Firing, Error> {
        self.pool.ask(&ToGateway::Heal(id), ANSWER_WITHIN).await
    }

    /// Has the sidecar of an instance signal its service, and says how many processes that reached.
    /// Those that it ends are gone when this returns.
    pub async fn signal(&self, instance: &str, signal: Signal) -> Result<u32, Error> {
        self.pool.ask(&ToGateway::Signal(instance.to_owned(), signal), COPY_WITHIN).await
    }

    /// Cuts every relayed connection, discards what is held, lifts every fault and forgets every call.
    /// Call it while the services are down.
    pub async fn forget(&self) -> Result<(), Error> {
        self.pool.ask(&ToGateway::Forget, ANSWER_WITHIN).await
    }

    /// Reads a file of at most 1 GiB below [`VOLUMES`](crate::launch::VOLUMES), given by its path in
    /// the gateway. `None` if it does not exist.
    pub async fn read_file(&self, path: &str) -> Result<Option<Vec<u8>>, Error> {
        let (exists, stream): (bool, _) = self.pool.take_over(&ToGateway::ReadFile(path.to_owned())).await?;
        if !exists {
            return Ok(None);
        }
        let mut content = Vec::new();
        let read = Tunnel::new(stream).take(MAX_FILE + 1).read_to_end(&mut content).await;
        match read {
            Ok(length) if length as u64 <= MAX_FILE => Ok(Some(content)),
            Ok(_) => Err(Error::failed(format!("read {path}"), "it is larger than 1 GiB")),
            Err(cause) => Err(Error::failed(format!("read {path}"), cause)),
        }
    }

    /// Remembers a directory at or below [`VOLUMES`](crate::launch::VOLUMES), with owners, modes, times
    /// and links. Nothing may be writing to it.
    pub async fn snapshot(&self, directory: &str) -> Result<(), Error> {
        self.pool.ask(&ToGateway::Snapshot(directory.to_owned()), COPY_WITHIN).await
    }

    /// Makes the directory what it was at its last snapshot, copying only what changed.
    pub async fn restore(&self, directory: &str) -> Result<(), Error> {
        self.pool.ask(&ToGateway::Restore(directory.to_owned()), COPY_WITHIN).await
    }
}
