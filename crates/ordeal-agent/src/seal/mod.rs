//! Keeps a network namespace from reaching anything outside its copy of the application.
//!
//! The first packet of each flow that is not known to stay inside waits in a queue for the [`Guard`], and every
//! DNS query comes to it. What is not allowed is refused, and counted.

mod dns;
mod names;
mod rules;

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use socket2::{Domain, Protocol, Socket, Type};
use tokio::task::JoinSet;

use crate::Blocked;
use crate::packets::queue::{Answer, Kind, Packet, Queue};
pub(crate) use names::{Names, is_placeholder};
pub(crate) use rules::Rules;

/// A scan of a network would otherwise fill the memory.
const MOST_DESTINATIONS: usize = 1000;

/// A service, a host and a port.
type Call = (String, String, Option<u16>);

/// The namespace that is sealed.
pub(crate) trait Namespace: Send + Sync + 'static {
    /// The mark for the guard's own sockets, if they are in this namespace too.
    const MARK: Option<u32>;

    /// Makes a socket in it.
    fn socket(&self, domain: Domain, kind: Type, protocol: Option<Protocol>) -> io::Result<Socket>;

    /// The service that has a socket at this address, and calls this host.
    fn caller(&self, from: SocketAddr, host: &str) -> String;

    /// Makes a socket in it that listens at an address, or takes datagrams there.
    fn bind(&self, address: SocketAddr, kind: Type) -> io::Result<Socket> {
        let socket = self.socket(Domain::for_address(address), kind, None)?;
        socket.set_nonblocking(true)?;
        socket.set_reuse_address(kind == Type::STREAM)?;
        socket.bind(&address.into())?;
        if kind == Type::STREAM {
            socket.listen(4096)?;
        }
        Ok(socket)
    }
}

pub(crate) struct Guard<N> {
    pub(crate) namespace: N,
    pub(crate) names: Mutex<Names>,
    pub(crate) queue: Queue,
    pub(crate) rules: Mutex<Rules>,
    /// The allowed names that a name server is being asked for.
    asking: Mutex<Vec<String>>,
    blocked: Mutex<BTreeMap<Call, u32>>,
}

impl<N: Namespace> Guard<N> {
    /// Seals the namespace, and answers its DNS queries for as long as `tasks` lives. The caller reads the queue.
    pub(crate) fn install(namespace: N, names: Names, tasks: &mut JoinSet<()>) -> io::Result<Arc<Self>> {
        let (rules, queue) = Rules::install(&namespace, &names.servers)?;
        let (asking, blocked) = Default::default();
        let guard = Self { namespace, names: names.into(), queue, rules: rules.into(), asking, blocked };
        let guard = Arc::new(guard);
        dns::serve(&guard, tasks)?;
        Ok(guard)
    }

    /// Lets a packet for the outside pass, or counts and refuses it.
    pub(crate) fn judge(&self, packet: &Packet) -> Answer {
        let port = (packet.kind != Kind::Other).then_some(packet.to.port());
        if self.stand_in(packet).is_some()
            || self.names.lock().allows_address(packet.to.ip(), port)
            || self.is_forwarded_query(packet)
        {
            return Answer::Pass;
        }
        // The rest of a connection that the kernel has forgotten is no new call.
        if packet.kind != Kind::Segment && !self.names.lock().is_of_own_service(packet.to.ip()) {
            let host = self.names.lock().host_at(packet.to.ip());
            self.count(self.namespace.caller(packet.from, &host), host, port);
        }
        if matches!(packet.kind, Kind::Syn) { Answer::Refused } else { Answer::Unreachable }
    }

    /// The host that the runner stands in for, if the packet is for one.
    pub(crate) fn stand_in(&self, packet: &Packet) -> Option<String> {
        self.names.lock().stand_in(packet.to).filter(|_| packet.kind == Kind::Syn)
    }

    /// Docker's name server passes a query on from inside the namespace, like a call of the service's own.
    fn is_forwarded_query(&self, packet: &Packet) -> bool {
        let asking = self.asking.lock();
        N::MARK.is_some()
            && packet.to.port() == dns::PORT
            && match &packet.kind {
                Kind::Datagram(query) => dns::name_in(query).is_some_and(|name| asking.contains(&name)),
                _ => !asking.is_empty(),
            }
    }

    pub(crate) fn count(&self, service: String, host: String, port: Option<u16>) {
        let (mut blocked, key) = (self.blocked.lock(), (service, host, port));
        if blocked.len() < MOST_DESTINATIONS || blocked.contains_key(&key) {
            let count = blocked.entry(key).or_default();
            *count = count.saturating_add(1);
        }
    }

    /// What was refused since the last time.
    pub(crate) fn take_blocked(&self) -> Vec<Blocked> {
        let blocked = std::mem::take(&mut *self.blocked.lock()).into_iter();
        blocked.map(|((service, host, port), count)| Blocked { service, host, port, count }).collect()
    }
}
