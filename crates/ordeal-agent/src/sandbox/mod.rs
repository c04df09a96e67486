//! A sealed network and a private view of the files for plain processes, which need no root.
//!
//! A program with threads cannot enter a user namespace. So a helper process makes the namespaces, and hands
//! out sockets in them. The namespace has only loopback, and what is allowed is carried out by this process.

mod channels;
mod forward;
pub(crate) mod helper;
mod overlay;
mod unix;

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags, ResolveFlags};
use socket2::{Domain, Protocol, Socket, Type};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;

use self::channels::DirectCalls;
use self::forward::Forwarder;
use self::helper::Helper;
use self::overlay::Plan;
use crate::packets::queue::{Answer, Kind, Packet};
use crate::packets::{OWN_MARK, sockets};
use crate::seal::{Guard, Names, Namespace};
use crate::side::watcher::{Tree, Watcher};
use crate::{Blocked, Seal, SharedFolder, Sighting, lock};

/// Finding a socket or its process reads much of `/proc`, so a flood of calls shares one search.
const SEARCH_HOLDS_FOR: Duration = Duration::from_millis(250);
const SCRATCH: &str = ".layers";
const UNKNOWN_CALLER: &str = "a process";

/// Lists the processes of each service.
pub type Census = Box<dyn Fn() -> Vec<(String, Vec<i32>)> + Send + Sync>;

/// Takes a service's connection to a port of an outside host for which the runner stands in.
pub type StandIn = Box<dyn Fn(TcpStream, crate::inquiry::Link) + Send + Sync>;

/// The namespaces of one copy. They end with it and the last process in them.
pub struct Sandbox {
    guard: Arc<Guard<Inside>>,
    watcher: Watcher,
    /// How many commands of Ordeal's are running inside.
    commands: Mutex<usize>,
    view: Mutex<View>,
    _tasks: JoinSet<()>,
}

/// What belongs to the present view of the files.
#[derive(Default)]
struct View {
    /// The folders in it that are the real ones.
    real: Vec<PathBuf>,
    directories: Vec<PathBuf>,
    _covers: JoinSet<()>,
}

/// While it lives, what is read inside is Ordeal's own doing.
pub struct Muted<'a>(&'a Sandbox);

struct Inside {
    helper: Helper,
    census: Census,
    stand_in: StandIn,
    /// The addresses of this machine's name, which stand for the namespace itself.
    local: Vec<IpAddr>,
    /// Ports that are the copy's own, also while their process is down.
    ports: Mutex<HashSet<u16>>,
    /// When a listener for datagrams was last looked for at each port.
    searched: Mutex<HashMap<u16, Instant>>,
    callers: Mutex<HashMap<String, (Instant, String)>>,
    /// The ports at which Ordeal itself listens.
    proxies: Mutex<HashSet<u16>>,
    direct_calls: Mutex<DirectCalls>,
}

impl Sandbox {
    /// Starts `agent` as the helper. Processes reach only the hosts of `seal`. Call [`Self::renew`] next.
    pub fn start(agent: &Path, seal: Seal, census: Census, stand_in: StandIn) -> io::Result<Self> {
        let helper = Helper::start(agent)?;
        let mut names = Names::of_this_machine(false);
        names.seal = seal;
        let local = names.add_hostname(&rustix::system::uname().nodename().to_string_lossy());
        let (ports, searched, callers, proxies, direct_calls) = Default::default();
        let inside =
            Inside { helper, census, stand_in, local, ports, searched, callers, proxies, direct_calls };
        let mut tasks = JoinSet::new();
        let guard = Guard::install(inside, names, &mut tasks)?;
        tasks.spawn(read_queue(guard.clone()));
        let (watcher, commands, view) = Default::default();
        Ok(Self { guard, watcher, commands, view, _tasks: tasks })
    }

    /// Gives the processes that start from now on a fresh view of the files, in which they work in `directories`.
    /// Only `own`, a private folder, and what is at or below `allowed` are real in it, sockets included.
    pub fn renew(&self, own: &Path, directories: &[PathBuf], allowed: &[PathBuf]) -> io::Result<()> {
        let inside = &self.guard.namespace;
        self.watcher.forget();
        lock(&inside.proxies).clear();
        lock(&inside.direct_calls).forget()?;

        let existing =
            |paths: &[PathBuf]| paths.iter().filter_map(|it| it.canonicalize().ok()).collect::<Vec<_>>();
        let (own, allowed) = (own.canonicalize()?, existing(allowed));
        let mut directories = existing(directories);
        directories.sort();
        directories.dedup();
        let homes = ["HOME", "XDG_RUNTIME_DIR"].into_iter().filter_map(std::env::var_os).map(PathBuf::from);
        let homes: Vec<PathBuf> = homes.chain([std::env::temp_dir()]).collect();
        let scratch = own.join(SCRATCH);
        std::fs::create_dir(&scratch)?;
        let covers = unix::cover(&allowed, &own)?;
        let real =
            allowed.iter().filter(|it| it.is_dir() && it.parent().is_some()).chain([&own]).cloned().collect();
        inside.helper.make_view(Plan {
            scratch,
            directories: directories.clone(),
            homes: existing(&homes),
            own,
            allowed,
            kept: existing(&unix::KEPT.map(PathBuf::from)),
            covers: covers.iter().map(|cover| (cover.own.clone(), cover.real.clone())).collect(),
        })?;
        let _covers = covers.into_iter().map(|cover| cover.refuse(self.guard.clone())).collect();
        *lock(&self.view) = View { real, directories, _covers };
        Ok(())
    }

    /// The folder that shows from outside what the processes have as `/`.
    pub fn root(&self) -> PathBuf {
        format!("/proc/{}/root", self.guard.namespace.helper.id()).into()
    }

    /// Opens a file for reading as the processes would find it. It does not wait for the writer of a pipe.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        let (root, flags) = (File::open(self.root())?, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC);
        Ok(rustix::fs::openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT)?.into())
    }

    /// Each place that has an overlay, and the folder that holds its changes.
    fn layers(&self) -> impl Iterator<Item = (PathBuf, PathBuf)> {
        let layers = std::fs::read_dir(format!("/proc/{}/cwd", self.guard.namespace.helper.id()));
        layers.into_iter().flatten().flatten().map(|layer| layer.path()).filter_map(|layer| {
            Some((std::fs::read_link(layer.join(overlay::PLACE)).ok()?, layer.join(overlay::UPPER)))
        })
    }

    /// The folders that hold what the processes have changed in their directories, if they have.
    pub fn changes(&self) -> Vec<PathBuf> {
        let directories = lock(&self.view).directories.clone();
        let of_layer = |(place, changes): (PathBuf, PathBuf)| {
            let within = directories.iter().filter_map(|directory| match directory.strip_prefix(&place) {
                Ok(inside) => Some(changes.join(inside)),
                Err(_) => place.starts_with(directory).then(|| changes.clone()),
            });
            within.filter(|folder| folder.exists()).collect::<Vec<_>>()
        };
        self.layers().flat_map(of_layer).collect()
    }

    /// What has passed by side channels since the last time, among so many `services`, whose `private` folders
    /// are left out. Files are watched from the first call after [`Self::renew`].
    pub async fn survey(&self, services: usize, private: Vec<PathBuf>) -> io::Result<Vec<Sighting>> {
        let inside = &self.guard.namespace;
        let everything =
            SharedFolder { path: "/".into(), services, is_for_data: false, hides_connections: false };
        self.watcher.begin(&[everything], || {
            let layers = self.layers().map(|(place, changes)| (place, Some(changes)));
            let view = lock(&self.view);
            let real = view.real.iter().map(|folder| (folder.clone(), None));
            let likely =
                view.directories.iter().cloned().chain(std::env::temp_dir().canonicalize()).collect();
            Tree { root: self.root(), tops: layers.chain(real).collect(), likely, left_out: private }
        })?;
        self.watcher.await_readers().await;
        let (mut sightings, endpoints) = self.watcher.take();
        sightings.extend(channels::unix_sockets(inside, endpoints));
        sightings.extend(lock(&inside.direct_calls).take()?);
        Ok(sightings)
    }

    /// Keeps a command of Ordeal's from counting as a service that reads a file or connects to a socket.
    pub fn mute(&self) -> Muted<'_> {
        self.count_commands(1);
        Muted(self)
    }

    fn count_commands(&self, change: isize) {
        let mut commands = lock(&self.commands);
        *commands = commands.saturating_add_signed(change);
        self.watcher.mute(Vec::from_iter((*commands > 0).then(|| "/".into())));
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
        let port = listener.local_addr()?.port();
        self.claim(port);
        lock(&self.guard.namespace.proxies).insert(port);
        Ok(listener)
    }

    /// Connects to a [claimed](Self::claim) port inside.
    pub async fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let socket = self.guard.namespace.socket(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        socket.set_mark(OWN_MARK)?;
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

impl Drop for Muted<'_> {
    fn drop(&mut self) {
        self.0.count_commands(-1);
    }
}

async fn read_queue(guard: Arc<Guard<Inside>>) {
    let mut forwarder = Forwarder::new(guard.clone());
    while let Ok(packet) = guard.queue.next().await {
        let inside = &guard.namespace;
        if !forwarder.serves(packet.to) && inside.keeps(&packet) {
            if !packet.is_own && !lock(&inside.proxies).contains(&packet.to.port()) {
                lock(&inside.direct_calls).note(&packet, inside);
            }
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

    fn service_at(&self, address: SocketAddr) -> Option<String> {
        let sockets =
            sockets::list(self.helper.id(), [sockets::TCP, sockets::UDP].as_flattened()).into_iter();
        let inodes: Vec<u64> = sockets.filter(|it| it.port == address.port()).map(|it| it.inode).collect();
        self.service(|id| sockets::held_by(id).any(|inode| inodes.contains(&inode)))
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
