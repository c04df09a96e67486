//! A sealed network and a private view of the files for plain processes, which need no root.
//!
//! A program with threads cannot enter a user namespace. So a helper process makes the namespaces, and hands
//! out sockets in them. The namespace has only loopback, and what is allowed is carried out by this process.

mod channels;
mod forward;
pub(crate) mod helper;
mod inside;
mod overlay;
mod unix;

use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags, ResolveFlags};
use socket2::{Domain, Type};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;

use self::forward::Forwarder;
use self::helper::Helper;
use self::inside::Inside;
use self::overlay::Plan;
use crate::packets::OWN_MARK;
use crate::packets::queue::Answer;
use crate::seal::{Guard, Names, Namespace};
use crate::side::watcher::{Tree, Watcher};
use crate::{Blocked, Seal, SharedFolder, Sighting};
pub use inside::{Census, StandIn};

const SCRATCH: &str = ".layers";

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
        inside.proxies.lock().clear();
        inside.direct_calls.lock().forget()?;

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
        *self.view.lock() = View { real, directories, _covers };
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
        let directories = self.view.lock().directories.clone();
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
            let view = self.view.lock();
            let real = view.real.iter().map(|folder| (folder.clone(), None));
            let likely =
                view.directories.iter().cloned().chain(std::env::temp_dir().canonicalize()).collect();
            Tree { root: self.root(), tops: layers.chain(real).collect(), likely, left_out: private }
        })?;
        self.watcher.await_readers().await;
        let (mut sightings, endpoints) = self.watcher.take();
        sightings.extend(channels::unix_sockets(inside, endpoints));
        sightings.extend(inside.direct_calls.lock().take()?);
        Ok(sightings)
    }

    /// Keeps a command of Ordeal's from counting as a service that reads a file or connects to a socket.
    pub fn mute(&self) -> Muted<'_> {
        self.count_commands(1);
        Muted(self)
    }

    fn count_commands(&self, change: isize) {
        let mut commands = self.commands.lock();
        *commands = commands.saturating_add_signed(change);
        self.watcher.mute(Vec::from_iter((*commands > 0).then(|| "/".into())));
    }

    /// Makes a command run inside. Set its directory first.
    pub fn confine(&self, command: &mut std::process::Command) {
        self.guard.namespace.helper.confine(command);
    }

    /// Says that a port on loopback is one of the copy's own.
    pub fn claim(&self, port: u16) {
        self.guard.namespace.ports.lock().insert(port);
    }

    /// Listens inside, on a free port of 127.0.0.1.
    pub fn listen(&self) -> io::Result<TcpListener> {
        let listener = self.guard.namespace.bind((Ipv4Addr::LOCALHOST, 0).into(), Type::STREAM)?;
        let listener = TcpListener::from_std(listener.into())?;
        let port = listener.local_addr()?.port();
        self.claim(port);
        self.guard.namespace.proxies.lock().insert(port);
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
                && call.port.is_some_and(|port| inside.ports.lock().contains(&port))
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
            if !packet.is_own && !inside.proxies.lock().contains(&packet.to.port()) {
                inside.direct_calls.lock().note(&packet, inside);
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
