//! Puts a socket of the gateway's in the place of each one that a service makes in a shared volume.
//!
//! The service's own loses its name, and is reached through a descriptor that was opened before.

mod target;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::fs::{Mode, OFlags};
use tokio::net::unix::pipe::Receiver;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::OnceCell;

pub(crate) use self::target::UnixTarget;
use self::target::{RealSocket, as_tcp};
use crate::relay::Callee;
use crate::side::watcher::UNWATCHED;
use crate::witness::SocketId;
use crate::{Member, Relay, SocketFolder, shared, socket};

/// Sockets lie near the top of their volumes. One that lies deeper is reported as a side channel.
const DEEPEST: usize = 3;
const MOST_FOLDERS: usize = 1000;
/// A server that starts again may connect to the old name, to see whether it is free.
const LOOK_EVERY: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Sockets {
    /// The low half of the inode of each socket file of the gateway's, and that of the one behind it.
    real: Mutex<HashMap<u32, u32>>,
    /// How many connections to each had an end that was guessed.
    guesses: Mutex<HashMap<PathBuf, u64>>,
}

#[derive(Clone)]
struct Folder {
    path: PathBuf,
    depth: usize,
    members: Arc<[Member]>,
}

struct Watch {
    sockets: Arc<Sockets>,
    relay: Relay,
    inotify: Arc<Receiver>,
    folders: HashMap<i32, Folder>,
}

impl Sockets {
    pub(super) fn real_behind(&self, inode: u32) -> Option<u32> {
        self.real.lock().get(&inode).copied()
    }

    pub(super) fn take_guesses(&self) -> HashMap<PathBuf, u64> {
        std::mem::take(&mut self.guesses.lock())
    }

    pub(super) fn watch(self: &Arc<Self>, folders: Vec<SocketFolder>, relay: Relay) -> io::Result<()> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let events = Arc::new(Receiver::from_owned_fd_unchecked(inotify)?);
        let mut watch =
            Watch { sockets: self.clone(), relay, inotify: events.clone(), folders: HashMap::new() };
        for SocketFolder { path, members } in folders {
            watch.consider(Folder { path, depth: 0, members: members.into() });
        }
        tokio::spawn(async move {
            while events.readable().await.is_ok() {
                let _ = events.try_io(|| {
                    watch.catch_up();
                    Err::<(), _>(io::ErrorKind::WouldBlock.into())
                });
            }
        });
        Ok(())
    }
}

impl Watch {
    fn catch_up(&mut self) {
        let (inotify, mut buffer) = (self.inotify.clone(), [MaybeUninit::uninit(); 1 << 14]);
        let mut events = inotify::Reader::new(&*inotify, &mut buffer);
        while let Ok(event) = events.next() {
            match (self.folders.get(&event.wd()), event.file_name()) {
                (Some(folder), Some(name)) => self.consider(folder.below(OsStr::from_bytes(name.to_bytes()))),
                // The folder has gone.
                _ => drop(self.folders.remove(&event.wd())),
            }
        }
    }

    /// Watches a folder, or relays a socket.
    fn consider(&mut self, it: Folder) {
        let Ok(found) = it.path.symlink_metadata() else { return };
        if found.file_type().is_socket() && self.sockets.real_behind(found.ino() as u32).is_none() {
            // A socket that stays as it is gets reported as a side channel.
            if let Ok((listener, inode, real)) = replace(&it.path) {
                self.sockets.real.lock().insert(inode, real.inode);
                tokio::spawn(serve(
                    self.sockets.clone(),
                    self.relay.clone(),
                    it.clone(),
                    (listener, inode),
                    real.into(),
                ));
            }
        }
        let is_wanted = it.depth <= DEEPEST && !UNWATCHED.iter().any(|name| it.path.ends_with(name));
        let appearing = WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::ONLYDIR;
        if found.is_dir()
            && is_wanted
            && self.folders.len() < MOST_FOLDERS
            && let Ok(watch) = inotify::add_watch(&*self.inotify, &it.path, appearing)
        {
            self.folders.insert(watch, it.clone());
            let entries = std::fs::read_dir(&it.path).into_iter().flatten().flatten();
            for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_file())) {
                self.consider(it.below(&entry.file_name()));
            }
        }
    }
}

impl Folder {
    fn below(&self, name: &OsStr) -> Self {
        Self { path: self.path.join(name), depth: self.depth + 1, members: self.members.clone() }
    }
}

/// Gives the new listener, the low half of its file's inode, and the socket that had the name.
fn replace(path: &Path) -> io::Result<(UnixListener, u32, RealSocket)> {
    let open = |path: &Path| {
        rustix::fs::open(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
            .map(File::from)
    };
    let real = RealSocket::new(open(path)?)?;
    // A socket's path may have only 107 bytes.
    let folder = open(path.parent().unwrap_or(path))?;
    let spare = PathBuf::from(format!("/proc/self/fd/{}/.ordeal-{}", folder.as_raw_fd(), real.inode));
    let listener = UnixListener::bind(&spare)?;
    let rights = |it: &Metadata| (it.uid(), it.gid(), it.mode());
    let copy_rights = |from: &Metadata, to: &Path| {
        std::os::unix::fs::lchown(to, Some(from.uid()), Some(from.gid()))?;
        std::fs::set_permissions(to, from.permissions())
    };
    let swap = || {
        let (before, inode) = (real.describe()?, spare.symlink_metadata()?.ino() as u32);
        copy_rights(&before, &spare)?;
        std::fs::rename(&spare, path)?;
        // The server sets them right after it binds.
        let after = real.describe()?;
        if rights(&after) != rights(&before) {
            copy_rights(&after, path)?;
        }
        Ok(inode)
    };
    swap().map(|inode| (listener, inode, real)).inspect_err(|_| drop(std::fs::remove_file(&spare)))
}

/// Listens for as long as the real socket is open.
async fn serve(
    sockets: Arc<Sockets>,
    relay: Relay,
    place: Folder,
    (listener, inode): (UnixListener, u32),
    real: Arc<RealSocket>,
) {
    let server = Arc::new(OnceCell::new());
    while real.is_open() {
        if let Ok(Ok((accepted, _))) = tokio::time::timeout(LOOK_EVERY, listener.accept()).await {
            tokio::spawn(carry(
                sockets.clone(),
                relay.clone(),
                place.clone(),
                server.clone(),
                real.clone(),
                accepted,
            ));
        }
    }
    sockets.real.lock().remove(&inode);
}

async fn carry(
    sockets: Arc<Sockets>,
    relay: Relay,
    Folder { path, members, .. }: Folder,
    server: Arc<OnceCell<Member>>,
    real: Arc<RealSocket>,
    accepted: UnixStream,
) -> io::Result<()> {
    let (user, end) = (accepted.peer_cred()?, rustix::fs::fstat(&accepted)?.st_ino as u32);
    let find_server = || async {
        shared::owner(&relay, Some(SocketId::BoundTo(real.inode)), &members).await.cloned().ok_or(())
    };
    let (caller, callee) = tokio::join!(
        shared::owner(&relay, Some(SocketId::PeerOf(end)), &members),
        server.get_or_try_init(find_server)
    );
    let (accepted, target) =
        (as_tcp(accepted.into_std()?.into())?, UnixTarget::new(real.clone(), user.uid(), user.gid()));
    if shared::is_a_guess(caller, callee.ok(), &members) {
        *sockets.guesses.lock().entry(path).or_default() += 1;
    }
    match shared::edge(caller, callee.ok(), &members) {
        Some(edge) => relay.serve_by_dialling(accepted, edge, Callee::Unix(target)).await,
        None => socket::join(accepted, target.dial().await?).await,
    }
    Ok(())
}
