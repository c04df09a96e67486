//! A sealed network namespace for plain processes, which needs no root.
//!
//! A program with threads cannot enter a user namespace. So a helper process makes the namespaces, and hands
//! out sockets in them. The namespace has only loopback, and what is allowed is carried out by this process.

mod forward;
pub(crate) mod helper;
mod sockets;
mod unix;

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use socket2::{Domain, Protocol, Socket, Type};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;

use self::forward::Forwarder;
use self::helper::Helper;
use crate::packets::queue::{Answer, Kind, Packet};
use crate::seal::{Guard, Names, Namespace};
use crate::{Blocked, Seal, lock};

/// Finding a socket or its process reads much of `/proc`, so a flood of calls shares one search.
const SEARCH_HOLDS_FOR: Duration = Duration::from_millis(250);
const UNKNOWN_CALLER: &str = "a process";

/// Lists the processes of each service.
pub type Census = Box<dyn Fn() -> Vec<(String, Vec<i32>)> + Send + Sync>;

/// The namespaces of one copy. They end with it and the last process in them.
pub struct Sandbox {
    guard: Arc<Guard<Inside>>,
    _tasks: JoinSet<()>,
}

struct Inside {
    helper: Helper,
    census: Census,
    /// The addresses of this machine's name, which stand for the namespace itself.
    local: Vec<IpAddr>,
    /// Ports that are the copy's own, also while their process is down.
    ports: Mutex<HashSet<u16>>,
    /// When a listener for datagrams was last looked for at each port.
    searched: Mutex<HashMap<u16, Instant>>,
    callers: Mutex<HashMap<String, (Instant, String)>>,
}

impl Sandbox {
    /// Starts `agent` as the helper. Processes reach only the hosts of `seal`, and of this machine's Unix
    /// sockets only those at or below `sockets`. `folder` is an empty private one, which may go once this returns.
    pub fn start(
        agent: &Path,
        seal: Seal,
        sockets: &[PathBuf],
        folder: &Path,
        census: Census,
    ) -> io::Result<Self> {
        let covers = unix::cover(sockets, folder)?;
        let helper = Helper::start(agent, covers.iter().map(|cover| (&*cover.own, &*cover.real)))?;
        let mut names = Names::of_this_machine(false);
        names.seal = seal;
        let local = names.add_hostname(&rustix::system::uname().nodename().to_string_lossy());
        let (ports, searched, callers) = Default::default();
        let mut tasks = JoinSet::new();
        let guard =
            Guard::install(Inside { helper, census, local, ports, searched, callers }, names, &mut tasks)?;
        tasks.spawn(read_queue(guard.clone()));
        for cover in covers {
            tasks.spawn(cover.refuse(guard.clone()));
        }
        Ok(Self { guard, _tasks: tasks })
    }

    /// Makes a command run inside. Set its directory first.
    pub fn confine(&self, command: &mut std::process::Command) {
        self.guard.namespace.helper.confine(command);
    }

    /// Says that a port on loopback is one of the copy's own.
    pub fn claim(&self, port: u16) {
        lock(&self.guard.namespace.ports).insert(port);
    }

    /// Listens inside, on a free port of 127.0.0.1.
    pub fn listen(&self) -> io::Result<TcpListener> {
        let listener = self.guard.namespace.bind((Ipv4Addr::LOCALHOST, 0).into(), Type::STREAM)?;
        let listener = TcpListener::from_std(listener.into())?;
        self.claim(listener.local_addr()?.port());
        Ok(listener)
    }

    /// Connects to a [claimed](Self::claim) port inside.
    pub async fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let socket = self.guard.namespace.socket(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        TcpSocket::from_std_stream(socket.into()).connect(address).await
    }

    /// What was refused since the last time.
    pub fn take_blocked(&self) -> Vec<Blocked> {
        let (inside, mut blocked) = (&self.guard.namespace, self.guard.take_blocked());
        // A process may have called another before that one listened.
        let is_own = |call: &Blocked| {
            call.host.parse().is_ok_and(|host| inside.is_local(host))
                && call.port.is_some_and(|port| lock(&inside.ports).contains(&port))
        };
        blocked.retain(|call| !is_own(call));
        blocked
    }
}

async fn read_queue(guard: Arc<Guard<Inside>>) {
    let mut forwarder = Forwarder::new(guard.clone());
    while let Ok(packet) = guard.queue.next().await {
        if !forwarder.serves(packet.to) && guard.namespace.keeps(&packet) {
            guard.queue.answer(packet, Answer::Pass);
            continue;
        }
        match guard.judge(&packet) {
            Answer::Pass => forwarder.carry(packet),
            refusal => guard.queue.answer(packet, refusal),
        }
    }
}

impl Inside {
    /// On loopback, a port at which no process of the copy has ever listened is one of this machine's.
    fn keeps(&self, packet: &Packet) -> bool {
        let (address, port) = (packet.to.ip(), packet.to.port());
        if !self.is_local(address) {
            return false;
        }
        let tables = match packet.kind {
            Kind::Segment | Kind::Other => return true,
            _ if lock(&self.ports).contains(&port) => return true,
            Kind::Syn => sockets::TCP,
            Kind::Datagram(_) => {
                let mut searched = lock(&self.searched);
                if searched.get(&port).is_some_and(|at| at.elapsed() < SEARCH_HOLDS_FOR) {
                    return false;
                }
                searched.insert(port, Instant::now());
                sockets::UDP
            }
        };
        let listens =
            sockets::list(self.helper.id(), &tables).iter().any(|it| it.is_listening && it.port == port);
        lock(&self.ports).extend(listens.then_some(port));
        listens
    }

    fn is_local(&self, address: IpAddr) -> bool {
        address.is_loopback() || self.local.contains(&address)
    }

    /// The service of the first process that `is_it` picks.
    fn service(&self, is_it: impl Fn(i32) -> bool) -> Option<String> {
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
        let mut callers = lock(&self.callers);
        let last = callers.remove(host);
        let (found, service) =
            last.clone().filter(|(found, _)| found.elapsed() < SEARCH_HOLDS_FOR).unwrap_or_else(|| {
                let sockets = sockets::list(self.helper.id(), [sockets::TCP, sockets::UDP].as_flattened())
                    .into_iter()
                    .filter(|it| it.port == from.port());
                let inodes: Vec<u64> = sockets.map(|socket| socket.inode).collect();
                // A socket that sent one datagram may be closed by now.
                let service =
                    self.service(|id| sockets::holds(id, &inodes)).or(last.map(|(_, service)| service));
                (Instant::now(), service.unwrap_or_else(|| UNKNOWN_CALLER.to_owned()))
            });
        if callers.len() < 1000 {
            callers.insert(host.to_owned(), (found, service.clone()));
        }
        service
    }
}
