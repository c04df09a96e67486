//! The sandbox's network, and which service each connection in it belongs to.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use socket2::{Domain, Protocol, Socket, Type};
use tokio::net::TcpStream;

use super::channels::DirectCalls;
use super::helper::Helper;
use crate::packets::queue::{Kind, Packet};
use crate::packets::sockets;
use crate::seal::Namespace;

/// Finding a socket or its process reads much of `/proc`, so a flood of calls shares one search.
const SEARCH_HOLDS_FOR: Duration = Duration::from_millis(250);
pub(super) const UNKNOWN_CALLER: &str = "a process";

/// Lists the processes of each service.
pub type Census = Box<dyn Fn() -> Vec<(String, Vec<i32>)> + Send + Sync>;

/// Takes a service's connection to a port of an outside host for which the runner stands in.
pub type StandIn = Box<dyn Fn(TcpStream, crate::inquiry::Link) + Send + Sync>;

pub(super) struct Inside {
    pub(super) helper: Helper,
    pub(super) census: Census,
    pub(super) stand_in: StandIn,
    /// The addresses of this machine's name, which stand for the namespace itself.
    pub(super) local: Vec<IpAddr>,
    /// Ports that are the copy's own, also while their process is down.
    pub(super) ports: Mutex<HashSet<u16>>,
    /// When a listener for datagrams was last looked for at each port.
    pub(super) searched: Mutex<HashMap<u16, Instant>>,
    pub(super) callers: Mutex<HashMap<String, (Instant, String)>>,
    /// The ports at which Ordeal itself listens.
    pub(super) proxies: Mutex<HashSet<u16>>,
    pub(super) direct_calls: Mutex<DirectCalls>,
}

impl Inside {
    /// On loopback, a port at which no process of the copy has ever listened is one of this machine's.
    pub(super) fn keeps(&self, packet: &Packet) -> bool {
        let (address, port) = (packet.to.ip(), packet.to.port());
        if !self.is_local(address) {
            return false;
        }
        let tables = match packet.kind {
            Kind::Segment | Kind::Other => return true,
            _ if self.ports.lock().contains(&port) => return true,
            Kind::Syn => sockets::TCP,
            Kind::Datagram(_) => {
                let mut searched = self.searched.lock();
                if searched.get(&port).is_some_and(|at| at.elapsed() < SEARCH_HOLDS_FOR) {
                    return false;
                }
                searched.insert(port, Instant::now());
                sockets::UDP
            }
        };
        let listens =
            sockets::list(self.helper.id(), &tables).iter().any(|it| it.is_listening && it.port == port);
        self.ports.lock().extend(listens.then_some(port));
        listens
    }

    pub(super) fn is_local(&self, address: IpAddr) -> bool {
        address.is_loopback() || self.local.contains(&address)
    }

    pub(super) fn service_at(&self, address: SocketAddr) -> Option<String> {
        let sockets =
            sockets::list(self.helper.id(), [sockets::TCP, sockets::UDP].as_flattened()).into_iter();
        let inodes: Vec<u64> = sockets.filter(|it| it.port == address.port()).map(|it| it.inode).collect();
        self.service(|id| sockets::held_by(id).any(|inode| inodes.contains(&inode)))
    }

    /// The service of the first process that `is_it` picks.
    pub(super) fn service(&self, is_it: impl Fn(i32) -> bool) -> Option<String> {
        let mut services = (self.census)().into_iter();
        services.find(|(_, processes)| processes.iter().any(|id| is_it(*id))).map(|(service, _)| service)
    }
}

impl Namespace for Inside {
    const MARK: Option<u32> = None;

    fn socket(&self, domain: Domain, kind: Type, protocol: Option<Protocol>) -> io::Result<Socket> {
        self.helper.socket(domain, kind, protocol)
    }

    fn caller(&self, from: SocketAddr, host: &str) -> String {
        let mut callers = self.callers.lock();
        let last = callers.remove(host);
        let (found, service) =
            last.clone().filter(|(found, _)| found.elapsed() < SEARCH_HOLDS_FOR).unwrap_or_else(|| {
                // A socket that sent one datagram may be closed by now.
                let service = self.service_at(from).or(last.map(|(_, service)| service));
                (Instant::now(), service.unwrap_or_else(|| UNKNOWN_CALLER.to_owned()))
            });
        if callers.len() < 1000 {
            callers.insert(host.to_owned(), (found, service.clone()));
        }
        service
    }
}
