//! The side channels between plain processes. Here the owner of a socket can be looked up.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;

use socket2::{Domain, Type};

use super::inside::Inside;
use crate::packets::queue::{Kind, Packet};
use crate::packets::{netlink, sockets};
use crate::seal::Namespace;
use crate::side::ports::PortCounter;
use crate::side::unix;
use crate::side::unix::{Address, NamedSocket, Role};
use crate::side::watcher::Endpoint;
use crate::{Medium, Sighting};

/// A search reads much of `/proc`, and a service may call itself all the time.
const MOST_SEARCHES_OF_A_PORT: u32 = 32;

/// The ports at which one service has called another directly.
#[derive(Default)]
pub(super) struct DirectCalls {
    counter: Option<PortCounter>,
    ends: BTreeMap<u16, Vec<String>>,
    /// Since the last survey.
    searches: HashMap<u16, u32>,
    /// Why a port could not be counted.
    failure: Option<io::Error>,
}

impl DirectCalls {
    /// `packet` begins a call that stays inside, and is still waiting.
    pub(super) fn note(&mut self, packet: &Packet, inside: &Inside) {
        let port = packet.to.port();
        let tables = match packet.kind {
            Kind::Syn => sockets::TCP,
            Kind::Datagram(_) => sockets::UDP,
            Kind::Segment | Kind::Other => return,
        };
        let searches = self.searches.entry(port).or_default();
        if self.ends.contains_key(&port) || *searches >= MOST_SEARCHES_OF_A_PORT {
            return;
        }
        *searches += 1;
        let (open, owners) = (sockets::list(inside.helper.id(), &tables), Owners::of(inside));
        let owner = |is_it: &dyn Fn(&sockets::Entry) -> bool| {
            open.iter().filter(|it| is_it(it)).find_map(|it| owners.get(it.inode))
        };
        let caller = owner(&|it| it.sends(packet.from, packet.to));
        let callee = owner(&|it| it.port == port && it.is_listening);
        if let Some((caller, callee)) = caller.zip(callee).filter(|(caller, callee)| caller != callee) {
            self.ends.insert(port, vec![caller.clone(), callee.clone()]);
            self.failure = self.count(port, inside).err().or(self.failure.take());
        }
    }

    fn count(&mut self, port: u16, inside: &Inside) -> io::Result<()> {
        let netfilter = Some(libc::NETLINK_NETFILTER.into());
        match &mut self.counter {
            Some(counter) => counter,
            none => none.insert(PortCounter::install(netlink::prepare(inside.socket(
                Domain::from(libc::AF_NETLINK),
                Type::RAW,
                netfilter,
            )?)?)?),
        }
        .add([port])
    }

    pub(super) fn take(&mut self) -> io::Result<Vec<Sighting>> {
        self.searches.clear();
        self.failure.take().map_or(Ok(()), Err)?;
        let used = self.counter.as_mut().map(PortCounter::take).transpose()?.into_iter().flatten();
        let sighting = |(port, uses)| Sighting {
            services: self.ends.get(&port).cloned().unwrap_or_default(),
            ..Sighting::counted(Medium::Port(port), uses)
        };
        Ok(used.map(sighting).collect())
    }

    pub(super) fn forget(&mut self) -> io::Result<()> {
        self.ends.clear();
        self.searches.clear();
        self.counter.as_mut().map_or(Ok(()), PortCounter::clear)
    }
}

/// The service that has each socket open.
struct Owners(HashMap<u64, String>);

impl Owners {
    fn of(inside: &Inside) -> Self {
        let mut owners = HashMap::new();
        for (service, processes) in (inside.census)() {
            owners.extend(processes.into_iter().flat_map(sockets::held_by).map(|it| (it, service.clone())));
        }
        Self(owners)
    }

    fn get(&self, inode: impl Into<u64>) -> Option<&String> {
        self.0.get(&inode.into())
    }
}

/// The pipes, and the Unix sockets that are not seen to be one service's own.
pub(super) fn unix_sockets(inside: &Inside, endpoints: Vec<Endpoint>) -> Vec<Sighting> {
    // A kernel without the module lists none, and a new connection still shows on the socket's file.
    let open = unix::list(|domain, kind, protocol| inside.socket(domain, kind, protocol)).unwrap_or_default();
    let owners = if open.is_empty() { Owners(HashMap::new()) } else { Owners::of(inside) };
    let nameless = open.iter().filter(|it| it.role != Role::Connection).filter_map(|it| match &it.address {
        Address::Abstract(name) => Some(Endpoint {
            sighting: Sighting::uncounted(Medium::Abstract(name.clone())),
            address: it.address.clone(),
        }),
        Address::File(..) => None,
    });
    let judge = |Endpoint { mut sighting, address }| {
        let its: Vec<&NamedSocket> = open.iter().filter(|it| it.address == address).collect();
        let server = its.iter().find_map(|it| owners.get(it.inode));
        let clients: BTreeSet<&String> = its.iter().filter_map(|it| owners.get(it.peer?)).collect();
        if clients.iter().any(|client| Some(*client) != server) {
            sighting.services = clients.into_iter().chain(server).cloned().collect();
            sighting.is_uncounted = true;
        } else if !clients.is_empty() {
            return None;
        }
        sighting.is_uncounted |= its.iter().any(|it| it.role == Role::Datagrams);
        Some(sighting)
    };
    endpoints.into_iter().chain(nameless).filter_map(judge).collect()
}
