//! Turns the service's attempts to connect into relayed connections.
//!
//! The service's SYN waits in the kernel while the callee is dialled, and then meets the same fate as
//! the dial. So `connect` succeeds, is refused or times out as it would have without the relay.

use std::io;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};

use super::Holder;
use crate::packets::queue::{Answer, Packet, Queue};
use crate::packets::{OWN_MARK, sockets};
use crate::seal::is_placeholder;
use crate::witness::SocketId;
use crate::{Edge, Instance, Member, shared, socket};

/// Long enough for an address that nobody has to be reported as unreachable, which takes three seconds.
/// After it the service's next SYN, if it still sends one, starts a new dial.
const DIAL_WITHIN: Duration = Duration::from_secs(5);
const CLAIM_WITHIN: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct Interceptor {
    holder: Arc<Holder>,
    dials: Arc<Mutex<Vec<Dial>>>,
}

/// The caller and the callee, where they could be told.
type Ends = (Option<Member>, Option<Member>);

struct Dial {
    serial: u64,
    from: SocketAddr,
    to: SocketAddr,
    /// `None` while it is under way.
    opened: Option<Opened>,
    dialled: Instant,
}

/// What was done while a SYN waited.
#[derive(Default)]
struct Opened {
    /// `None` for a placeholder, which the seal has yet to judge.
    upstream: Option<io::Result<TcpStream>>,
    /// Looked up this early, since a service may close its sockets as soon as it is connected.
    ends: Ends,
}

impl Interceptor {
    pub(super) fn new(holder: Arc<Holder>) -> Self {
        Self { holder, dials: Arc::default() }
    }

    pub(super) async fn answer_syns(self, queue: Queue) -> io::Error {
        let queue = Arc::new(queue);
        tokio::spawn(self.clone().close_unclaimed());
        let mut serial = 0;
        loop {
            let syn = match queue.next().await {
                Ok(syn) => syn,
                Err(error) => return error,
            };
            if self.holder.network.lock().drops_syn_to(syn.to.ip()) {
                queue.answer(syn, Answer::Silence);
                continue;
            }
            let mut dials = self.dials.lock();
            match dials.iter().find(|dial| (dial.from, dial.to) == (syn.from, syn.to)) {
                Some(Dial { opened: None, .. }) => queue.answer(syn, Answer::Silence),
                Some(_) => queue.answer(syn, Answer::Pass),
                None => {
                    serial += 1;
                    dials.push(Dial {
                        serial,
                        from: syn.from,
                        to: syn.to,
                        opened: None,
                        dialled: Instant::now(),
                    });
                    tokio::spawn(self.clone().dial(queue.clone(), syn, serial));
                }
            }
        }
    }

    async fn dial(self, queue: Arc<Queue>, syn: Packet, serial: u64) {
        let (own, is_local, is_peer) = {
            let (network, to) = (self.holder.network.lock(), syn.to.ip());
            (network.own().cloned(), network.is_shared_at(to), network.peer_at(to).is_some())
        };
        let upstream = if is_placeholder(syn.to.ip()) && !is_local && !is_peer {
            None
        } else {
            let result = tokio::time::timeout(DIAL_WITHIN, socket::dial(syn.to, Some(OWN_MARK))).await;
            Some(result.unwrap_or_else(|elapsed| Err(elapsed.into())))
        };
        let answer = match upstream.as_ref().and_then(|it| it.as_ref().err()).map(io::Error::kind) {
            // The callee accepted and hung up at once, which `relay` passes on.
            None | Some(ErrorKind::ConnectionReset | ErrorKind::BrokenPipe) => Answer::Pass,
            Some(ErrorKind::ConnectionRefused) => Answer::Refused,
            Some(ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable) => Answer::Unreachable,
            Some(_) => Answer::Silence,
        };
        let ends = match own.as_ref().filter(|_| answer == Answer::Pass) {
            // A callee in another network does not wait for the caller, so it is looked up after the `connect`.
            Some(own) => self.ends((None, None), (syn.from, own), (syn.to, is_local.then_some(own))).await,
            None => (None, None),
        };
        let mut dials = self.dials.lock();
        if answer != Answer::Pass {
            dials.retain(|dial| dial.serial != serial);
        } else if let Some(dial) = dials.iter_mut().find(|dial| dial.serial == serial) {
            (dial.opened, dial.dialled) = (Some(Opened { upstream, ends }), Instant::now());
        }
        queue.answer(syn, answer);
    }

    /// Looks for each end that is not known yet, in the network where it is.
    async fn ends(
        &self,
        (caller, callee): Ends,
        (from, own): (SocketAddr, &Instance),
        (to, other): (SocketAddr, Option<&Instance>),
    ) -> Ends {
        let relay = &self.holder.relay;
        let caller = async {
            if caller.is_some() { caller } else { shared::end(relay, || connected(from, to), own).await }
        };
        let callee = async {
            if callee.is_some() {
                callee
            } else {
                shared::end(relay, || Some(SocketId::AtPort(to.port())), other?).await
            }
        };
        tokio::join!(caller, callee)
    }

    /// Hangs up where the service gave up while its callee was being dialled.
    async fn close_unclaimed(self) {
        loop {
            tokio::time::sleep(CLAIM_WITHIN).await;
            self.dials.lock().retain(|dial| dial.opened.is_none() || dial.dialled.elapsed() < CLAIM_WITHIN);
        }
    }

    pub(super) async fn accept(self, listener: TcpListener) {
        loop {
            let (accepted, from) = socket::accept(&listener).await;
            tokio::spawn(self.clone().relay(accepted, from));
        }
    }

    async fn relay(self, accepted: TcpStream, from: SocketAddr) {
        let socket = SockRef::from(&accepted);
        let to = if from.is_ipv4() { socket.original_dst_v4() } else { socket.original_dst_v6() };
        let to = to
            .ok()
            .and_then(|to| to.as_socket())
            .filter(|to| accepted.local_addr().is_ok_and(|own| own != *to));
        let Some(to) = to else { return socket::reset_on_close(&accepted) };
        let Holder { relay, network, sealed, .. } = &*self.holder;
        let host = sealed.lock().as_ref().and_then(|sealed| sealed.stand_in(to));
        let (own, peer, is_local) = {
            let network = network.lock();
            (network.own().cloned(), network.peer_at(to.ip()).cloned(), network.is_shared_at(to.ip()))
        };
        let Opened { upstream, ends } = self.claim(from, to).unwrap_or_default();
        if let (Some(own), Some(host)) = (&own, host) {
            let caller = self.or_guess(self.ends(ends, (from, own), (to, None)).await.0, own);
            let edge = Edge::new(caller.service, &host).between(caller.instance, &host);
            return relay.serve_stand_in(accepted, edge, to.port()).await;
        }
        // The seal has let a connection to a placeholder pass only if a real host that is allowed has that address.
        if peer.is_none() && !is_local && !is_placeholder(to.ip()) {
            return socket::reset_on_close(&accepted);
        }
        let upstream = match upstream {
            Some(dialled) => dialled,
            None => socket::dial(to, Some(OWN_MARK)).await,
        };
        let Ok(upstream) = upstream else { return socket::reset_on_close(&accepted) };
        let Some((own, other)) = own.as_ref().zip(if is_local { own.as_ref() } else { peer.as_ref() }) else {
            return socket::join(accepted, upstream).await;
        };
        let ends = self.ends(ends, (from, own), (to, Some(other))).await;
        let edge =
            if is_local { self.local_edge(own, ends) } else { Some(self.remote_edge(own, other, ends)) };
        match edge {
            Some(edge) => relay.serve(accepted, upstream, edge).await,
            None => socket::join(accepted, upstream).await,
        }
    }

    fn or_guess(&self, end: Option<Member>, network: &Instance) -> Member {
        end.unwrap_or_else(|| {
            self.holder.loopback.lock().count_guess(&network.name);
            network.member()
        })
    }

    fn local_edge(&self, own: &Instance, (caller, callee): Ends) -> Option<Edge> {
        let (caller, callee, members) = (caller.as_ref(), callee.as_ref(), own.members());
        if shared::is_a_guess(caller, callee, &members) {
            self.holder.loopback.lock().count_guess(&own.name);
        }
        shared::edge(caller, callee, &members)
    }

    fn remote_edge(&self, own: &Instance, peer: &Instance, (caller, callee): Ends) -> Edge {
        let (caller, callee) = (self.or_guess(caller, own), self.or_guess(callee, peer));
        let is_recorded = own.recorded.contains(&caller.service);
        let edge = Edge::new(caller.service, callee.service).between(caller.instance, callee.instance);
        edge.with_packet_rules().recorded(is_recorded)
    }

    fn claim(&self, from: SocketAddr, to: SocketAddr) -> Option<Opened> {
        let mut dials = self.dials.lock();
        let ready =
            |dial: &Dial| dial.opened.is_some() && (dial.to.ip(), dial.to.port()) == (to.ip(), to.port());
        if let Some(exact) = dials.iter().position(|dial| ready(dial) && dial.from == from) {
            return dials.remove(exact).opened;
        }
        // Redirection changes a source port that another connection has, and then any dial will do.
        let at = dials.iter().rposition(ready)?;
        let mut opened = dials.remove(at).opened?;
        let mut others = dials.iter().filter(|dial| ready(dial)).filter_map(|dial| dial.opened.as_ref());
        opened.ends.0.take_if(|caller| others.any(|other| other.ends.0.as_ref() != Some(caller)));
        Some(opened)
    }
}

/// The socket in this network that has opened a connection, unless its process has closed it.
fn connected(from: SocketAddr, to: SocketAddr) -> Option<SocketId> {
    let open = sockets::list(std::process::id(), &sockets::TCP);
    let found = open.iter().find(|it| it.sends(from, to) && !it.is_listening && it.inode != 0);
    found.map(|socket| SocketId::Inode(socket.inode))
}
