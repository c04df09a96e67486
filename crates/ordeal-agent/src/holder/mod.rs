//! The role that owns a service's network namespace.

mod firewall;
mod intercept;
mod loopback;
mod network;
mod processes;
mod raw_frames;
mod retransmits;
mod sealed;

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::task::AbortHandle;

use self::firewall::Firewall;
use self::intercept::Interceptor;
pub(crate) use self::loopback::LocalTraffic;
use self::loopback::Loopback;
use self::network::Network;
use self::sealed::Sealed;
use crate::control::message::{Peers, ToHolder};
use crate::control::pool::Pool;
use crate::control::{server, wire};
use crate::launch::{HOLDER_PORT, INQUIRY_PORT, RELAY_PORT, SIDECAR_READY_PORT};
use crate::packets::OWN_MARK;
use crate::proof::Proof;
use crate::{Action, Blocked, Error, Fault, FaultId, Hit, Observed, Relay, Token, socket};

/// The kernel only counts dropped packets, so whoever waits for the first has to look.
const LOOK_EVERY: Duration = Duration::from_millis(5);

/// Where a holder serves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Post {
    Holder,
    HolderWithoutQueue,
    Sidecar,
}

struct Holder {
    post: Post,
    /// Open once a sidecar knows its peers.
    ready: Mutex<Option<AbortHandle>>,
    token: Token,
    relay: Relay,
    network: Mutex<Network>,
    sealed: Mutex<Option<Sealed>>,
    loopback: Mutex<Loopback>,
    notes: Vec<String>,
}

pub(crate) async fn run(token: Token, post: Post) -> Result<(), Error> {
    let mut firewall = Firewall::install().map_err(|cause| {
        let needs = "the holder needs the NET_ADMIN capability and Linux 5.2 or later with nftables";
        Error::failed("install packet rules", format_args!("{cause}; {needs}"))
    })?;
    let queue = (post != Post::HolderWithoutQueue).then(|| firewall.queue_syns());
    let queue = queue.and_then(Result::ok);
    let notes = queue.is_none().then(|| {
        "The engine's kernel does not queue packets (NFQUEUE), so a connection to a service that is down \
         opens and is then reset, instead of being refused."
            .to_owned()
    });
    let holder = Arc::new(Holder {
        post,
        ready: Mutex::default(),
        token: token.clone(),
        relay: Relay::with_mark(OWN_MARK),
        network: Mutex::new(Network::new(firewall)),
        sealed: Mutex::default(),
        loopback: Mutex::default(),
        notes: notes.into_iter().collect(),
    });

    let interceptor = Interceptor::new(holder.clone());
    let listen = |address: IpAddr| socket::listen(SocketAddr::new(address, RELAY_PORT));
    let listener =
        listen(Ipv4Addr::LOCALHOST.into()).map_err(|cause| Error::failed("open the relay", cause))?;
    tokio::spawn(interceptor.clone().accept(listener));
    // Without IPv6 there is no such address, and nothing to redirect to it either.
    if let Ok(listener) = listen(Ipv6Addr::LOCALHOST.into()) {
        tokio::spawn(interceptor.clone().accept(listener));
    }
    let control =
        server::serve(server::listen(HOLDER_PORT)?, token, move |stream| holder.clone().obey(stream));
    match queue {
        Some(queue) => {
            tokio::spawn(control);
            Err(Error::failed("read the queue of new connections", interceptor.answer_syns(queue).await))
        }
        None => {
            control.await;
            Ok(())
        }
    }
}

impl Holder {
    async fn obey(self: Arc<Self>, mut stream: TcpStream) -> io::Result<()> {
        loop {
            let stream = &mut stream;
            match wire::receive(stream).await? {
                ToHolder::SetPeers(peers) => {
                    let result = self.set_peers(*peers, stream.peer_addr()?.ip().to_canonical());
                    wire::answer(stream, result.map(|()| &self.notes)).await?;
                }
                ToHolder::Observe => wire::answer(stream, self.observe()).await?,
                ToHolder::Survey { is_shared } => {
                    let traffic = self.loopback.lock().survey(is_shared).map_err(cannot_count);
                    wire::answer(stream, traffic).await?
                }
                ToHolder::Arm { id, fault, gateway } => {
                    wire::answer(stream, self.arm(id, fault, gateway).await).await?
                }
                ToHolder::Fired(id) => {
                    let hit = server::unless_withdrawn(stream, self.fired(id)).await?;
                    wire::answer(stream, hit).await?;
                }
                ToHolder::Release(id, release) => {
                    wire::answer(stream, self.relay.release(id, release).await).await?
                }
                ToHolder::Heal(id) => wire::answer(stream, self.heal(id).await).await?,
                ToHolder::Signal(signal) if self.post == Post::Sidecar => {
                    wire::answer(stream, processes::signal(signal).await).await?
                }
                ToHolder::Signal(_) => {
                    let refusal = Error::Invalid("only a sidecar can signal its service".to_owned());
                    wire::answer(stream, Err::<(), _>(refusal)).await?
                }
                ToHolder::Forget => wire::answer(stream, self.forget().await).await?,
            }
        }
    }

    fn set_peers(&self, Peers { own, peers, former, seal }: Peers, gateway: IpAddr) -> Result<(), Error> {
        self.relay.inquire_at(SocketAddr::new(gateway, INQUIRY_PORT), &self.token);
        let is_sealed = seal.is_some();
        if let Some(mut seal) = seal {
            let cannot =
                |cause: io::Error| Error::CannotSeal(format!("the kernel refused its packet rules: {cause}"));
            let mut sealed = self.sealed.lock();
            let sealed = match &mut *sealed {
                Some(sealed) => sealed,
                none => none.insert(
                    Sealed::install(&own.service, &seal, self.post == Post::Sidecar).map_err(cannot)?,
                ),
            };
            seal.inside.push(gateway);
            sealed.update(seal, &peers, former).map_err(cannot)?;
        }
        self.network.lock().set_peers(own, peers, is_sealed).and_then(|()| self.show_ready())
    }

    fn take_blocked(&self) -> Vec<Blocked> {
        self.sealed.lock().as_ref().map(Sealed::take_blocked).unwrap_or_default()
    }

    fn show_ready(&self) -> Result<(), Error> {
        let mut ready = self.ready.lock();
        if self.post == Post::Sidecar && ready.is_none() {
            let listener = server::listen(SIDECAR_READY_PORT)?;
            let answer = async move {
                loop {
                    socket::accept(&listener).await;
                }
            };
            *ready = Some(tokio::spawn(answer).abort_handle());
        }
        Ok(())
    }

    fn observe(&self) -> Result<Observed, Error> {
        let still_resending = self.network.lock().still_resending()?;
        let mut observed = self.relay.observe();
        observed.held += still_resending;
        observed.blocked = self.take_blocked();
        Ok(observed)
    }

    async fn arm(self: &Arc<Self>, id: FaultId, fault: Fault, gateway: SocketAddr) -> Result<(), Error> {
        if let Action::Partition(direction) = fault.action {
            self.network.lock().partition(id, fault.callee.clone(), direction)?;
            let (holder, expires) = (self.clone(), fault.expires);
            tokio::spawn(async move {
                tokio::time::sleep(expires).await;
                // A failure is reported by the heal, which tries again.
                let _ = holder.network.lock().heal(id);
            });
        }
        // A connection to a stub, or within the network, has no packets of its own to drop. The relay stalls it.
        let gateway = Pool::new("the gateway", gateway, self.token.clone());
        self.relay.arm_as(id, fault, Some(Arc::new(gateway))).await;
        Ok(())
    }

    async fn fired(&self, id: FaultId) -> Result<Hit, Error> {
        let in_packets = async {
            while self.network.lock().knows(id) {
                if let Some(hit) = self.network.lock().hit(id)? {
                    return Ok(hit);
                }
                tokio::time::sleep(LOOK_EVERY).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            hit = in_packets => hit,
            hit = self.relay.fired(id) => Ok(hit),
        }
    }

    async fn heal(&self, id: FaultId) -> Result<Proof, Error> {
        let count = self.network.lock().heal(id)?.unwrap_or_default();
        let (mut proof, _) = self.relay.lift(id).await?;
        proof.merge(Proof { count, outcome: None });
        Ok(proof)
    }

    async fn forget(&self) -> Result<(), Error> {
        self.network.lock().forget()?;
        self.loopback.lock().forget().map_err(cannot_count)?;
        self.take_blocked();
        self.relay.forget().await;
        Ok(())
    }
}

fn cannot_count(cause: io::Error) -> Error {
    Error::failed("count the packets on loopback", cause)
}
