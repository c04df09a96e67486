//! Watches the files, sockets and pipes in shared folders, with inotify.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ffi::OsStr;
use std::fs::{FileType, Metadata};
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::fs::{AtFlags, CWD, StatVfsMountFlags, Timespec, Timestamps, UTIME_OMIT};
use tokio::net::unix::pipe::Receiver;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::handovers::{Event, Handovers, Known};
use super::unix::Address;
use super::{Medium, SharedFolder, Sighting};

const MOST_FOLDERS: usize = 10_000;
const MOST_LIKELY_FOLDERS: usize = 200;
/// Long enough for a worker that polls once a second.
const TAKEN_WITHIN: Duration = Duration::from_millis(1500);
/// Until then a read may be the rest of the step's own work.
const IDLE_AFTER: Duration = Duration::from_millis(100);
const LOOK_EVERY: Duration = Duration::from_millis(10);
const MOST_WAITS: u32 = 4;
pub(crate) const UNWATCHED: [&str; 8] =
    [".git", ".ordeal", ".venv", "node_modules", "site-packages", "__pycache__", ".cache", "cache"];
/// A folder with one of these is the data directory of PostgreSQL, MySQL, MariaDB, MongoDB, Redis or RocksDB.
const DATABASE_MARKERS: [&str; 6] =
    ["PG_VERSION", "ibdata1", "aria_log_control", "WiredTiger", "appendonlydir", "CURRENT"];

/// Where to find the folders.
pub(crate) struct Tree {
    /// The folder at which their paths start.
    pub(crate) root: PathBuf,
    /// Each folder at which watching begins, and its upper layer if it is an overlay. Only the folders that
    /// appear in that layer have been written to, so the others need no watch.
    pub(crate) tops: Vec<(PathBuf, Option<PathBuf>)>,
    /// Folders of an overlay that are watched before they are written to, so that no first file slips by.
    pub(crate) likely: Vec<PathBuf>,
    pub(crate) left_out: Vec<PathBuf>,
}

/// A socket or a pipe.
pub(crate) struct Endpoint {
    pub(crate) sighting: Sighting,
    pub(crate) address: Address,
}

/// It lasts as long as a copy, and watches from [`Self::begin`] to [`Self::forget`].
#[derive(Default)]
pub(crate) struct Watcher(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    session: Option<Session>,
    handovers: Handovers,
    muted: Vec<PathBuf>,
    waits: u32,
}

struct Session {
    /// It is read like a pipe, which is all that the wrapper asks of it.
    inotify: Arc<Receiver>,
    tree: Tree,
    shared: Vec<SharedFolder>,
    watches: HashMap<i32, Watch>,
    /// Sockets and pipes, and how often each was connected to.
    endpoints: BTreeMap<PathBuf, u64>,
    /// The inode and the age of each socket whose time of access has been set back.
    armed: HashMap<PathBuf, (u64, (i64, i64))>,
    _reader: JoinSet<()>,
}

#[derive(Default)]
struct Watch {
    folder: PathBuf,
    /// Where its subfolders appear, if this watch sees them.
    listed_at: Option<PathBuf>,
    /// It sees what the services do, which an upper layer does not.
    sees_services: bool,
    /// It has been opened, and its next read begins a listing.
    is_opened: bool,
    /// The next listing is the watcher's own.
    is_being_scanned: bool,
}

impl Watcher {
    /// Does nothing if it is watching already.
    pub(crate) fn begin(&self, shared: &[SharedFolder], tree: impl FnOnce() -> Tree) -> io::Result<()> {
        let mut state = self.0.lock();
        if state.session.is_some() || shared.is_empty() {
            return Ok(());
        }
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let inotify = Arc::new(Receiver::from_owned_fd_unchecked(inotify)?);
        let (events, watched, mut reader) = (inotify.clone(), Arc::downgrade(&self.0), JoinSet::new());
        reader.spawn(async move {
            while let (Ok(()), Some(state)) = (events.readable().await, watched.upgrade()) {
                let _ = events.try_io(|| {
                    state.lock().catch_up();
                    Err::<(), _>(io::ErrorKind::WouldBlock.into())
                });
            }
        });
        let (tree, shared, (watches, endpoints, armed)) = (tree(), shared.to_vec(), Default::default());
        state.handovers = Handovers::new(shared.clone(), std::mem::take::<Known>(&mut state.handovers.known));
        let tops = tree.tops.clone();
        let mut session = Session { inotify, tree, shared, watches, endpoints, armed, _reader: reader };
        session.tree.likely.clone().into_iter().for_each(|folder| session.anticipate(folder));
        for (folder, layer) in tops {
            let listed_at = layer.unwrap_or_else(|| session.tree.find(&folder));
            session.scan(folder, listed_at, Event::Found, &mut state.handovers);
        }
        session.count_connections(&[PathBuf::from("/")]);
        state.session = Some(session);
        Ok(())
    }

    /// From now on, reads and connections at or below these paths are Ordeal's own.
    pub(crate) fn mute(&self, paths: Vec<PathBuf>) {
        let mut state = self.0.lock();
        state.catch_up();
        let before = std::mem::replace(&mut state.muted, paths);
        state.session.iter_mut().for_each(|session| session.count_connections(&before));
    }

    /// Gives a worker the time to take what was written, the first time that a folder or a file is.
    pub(crate) async fn await_readers(&self) {
        let awaited = {
            let mut state = self.0.lock();
            state.catch_up();
            let awaited =
                if state.waits < MOST_WAITS { state.handovers.begin_to_await() } else { Vec::new() };
            state.waits += u32::from(!awaited.is_empty());
            awaited
        };
        let (began, _idle) = (Instant::now(), Idle(self));
        let is_undecided = || {
            let mut state = self.0.lock();
            state.catch_up();
            state.handovers.is_idle = began.elapsed() >= IDLE_AFTER;
            awaited.iter().any(|path| state.handovers.is_undecided(path))
        };
        while is_undecided() && began.elapsed() < TAKEN_WITHIN {
            sleep(LOOK_EVERY).await;
        }
    }

    /// The folders through which something was handed over since the last time, and every socket and pipe.
    pub(crate) fn take(&self) -> (Vec<Sighting>, Vec<Endpoint>) {
        let state = &mut *self.0.lock();
        state.catch_up();
        let Some(session) = &mut state.session else { return Default::default() };
        session.count_connections(&state.muted);
        let folders = state.handovers.take().into_iter();
        let folders = folders.map(|(folder, uses)| Sighting::counted(Medium::Folder(folder), uses));
        (folders.collect(), session.take_endpoints())
    }

    /// Stops watching. What it has learnt of the folders stays.
    pub(crate) fn forget(&self) {
        let mut state = self.0.lock();
        state.session = None;
        state.muted.clear();
    }
}

/// Ends the idle time, also if the wait is dropped.
struct Idle<'a>(&'a Watcher);

impl Drop for Idle<'_> {
    fn drop(&mut self) {
        self.0.0.lock().handovers.is_idle = false;
    }
}

impl State {
    fn catch_up(&mut self) {
        let Some(session) = &mut self.session else { return };
        let (inotify, mut buffer) = (session.inotify.clone(), [MaybeUninit::uninit(); 1 << 14]);
        let mut events = inotify::Reader::new(&*inotify, &mut buffer);
        while let Ok(event) = events.next() {
            let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
            let Some((path, event)) =
                session.translate(event.wd(), event.events(), name, &mut self.handovers)
            else {
                continue;
            };
            let is_reading = matches!(event, Event::Opened | Event::Read);
            if !(is_reading && self.muted.iter().any(|muted| path.starts_with(muted))) {
                self.handovers.note(&path, event);
            }
        }
    }
}

impl Tree {
    fn find(&self, path: &Path) -> PathBuf {
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    fn describe(&self, path: &Path) -> Option<Metadata> {
        self.find(path).symlink_metadata().ok()
    }
}

impl Session {
    /// Watches a folder and those below it, and reports each file in them as `event`.
    fn scan(&mut self, folder: PathBuf, listed_at: PathBuf, event: Event, handovers: &mut Handovers) {
        let mut folders = VecDeque::from([(folder, listed_at)]);
        while let Some((folder, listed_at)) = folders.pop_front() {
            if !self.is_wanted(&folder) || !self.watch(&folder, Some(&listed_at)) {
                continue;
            }
            let entries = std::fs::read_dir(&listed_at).into_iter().flatten().flatten();
            let entries: Vec<_> =
                entries.filter_map(|it| Some((it.file_name(), it.file_type().ok()?))).collect();
            if entries.iter().any(|(name, _)| DATABASE_MARKERS.iter().any(|marker| name == marker)) {
                self.tree.left_out.push(folder.clone());
            }
            for (name, kind) in entries {
                let path = folder.join(&name);
                if is_endpoint(kind) {
                    self.endpoints.entry(path).or_default();
                } else if kind.is_dir() && !self.tree.left_out.contains(&folder) {
                    folders.push_back((path, listed_at.join(name)));
                } else if kind.is_file() && !self.tree.left_out.contains(&folder) {
                    handovers.note(&path, event);
                }
            }
        }
    }

    /// Watches the nearest folders at and below a real one, as the overlay shows them.
    fn anticipate(&mut self, top: PathBuf) {
        let mut folders = VecDeque::from([top]);
        for _ in 0..MOST_LIKELY_FOLDERS {
            let Some(folder) = folders.pop_front() else { break };
            if self.is_wanted(&folder) && self.watch(&folder, None) {
                let entries = std::fs::read_dir(&folder).into_iter().flatten().flatten();
                let below = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
                folders.extend(below.map(|entry| entry.path()));
            }
        }
    }

    fn is_wanted(&self, folder: &Path) -> bool {
        let is_top = self.tree.tops.iter().any(|(top, _)| top == folder);
        (is_top || !UNWATCHED.iter().any(|name| folder.ends_with(name)))
            && !self.tree.left_out.iter().any(|left_out| left_out == folder)
    }

    /// False if it has gone, or there is no room for it.
    fn watch(&mut self, folder: &Path, listed_at: Option<&Path>) -> bool {
        let appearing = WatchFlags::CREATE | WatchFlags::MOVED_TO;
        let using = WatchFlags::OPEN | WatchFlags::ACCESS | WatchFlags::MODIFY | WatchFlags::CLOSE;
        let all = appearing | using | WatchFlags::DELETE | WatchFlags::MOVED_FROM;
        let add = |path: &Path, events| {
            let flags = WatchFlags::MASK_ADD | WatchFlags::ONLYDIR | WatchFlags::EXCL_UNLINK;
            inotify::add_watch(&*self.inotify, path, events | flags).ok()
        };
        if self.watches.len() >= MOST_FOLDERS {
            return false;
        }
        let Some(seen) = add(&self.tree.find(folder), all) else { return false };
        let listed = listed_at.and_then(|listed_at| add(listed_at, appearing));
        if let Some(listed) = listed {
            let watch = self.watches.entry(listed).or_default();
            (watch.folder, watch.listed_at) = (folder.to_owned(), listed_at.map(Path::to_owned));
        }
        let watch = self.watches.entry(seen).or_default();
        (watch.folder, watch.sees_services) = (folder.to_owned(), true);
        watch.is_being_scanned = listed == Some(seen);
        true
    }

    /// Keeps the watches in step with the folders, and gives what is left to decide.
    fn translate(
        &mut self,
        watch: i32,
        flags: ReadFlags,
        name: Option<&OsStr>,
        handovers: &mut Handovers,
    ) -> Option<(PathBuf, Event)> {
        if flags.contains(ReadFlags::IGNORED) {
            self.watches.remove(&watch);
        }
        let watch = self.watches.get_mut(&watch)?;
        let Some(name) = name else {
            let was_opened = std::mem::replace(&mut watch.is_opened, flags.contains(ReadFlags::OPEN));
            let is_listed = was_opened && flags.contains(ReadFlags::ACCESS);
            return (is_listed && !std::mem::take(&mut watch.is_being_scanned))
                .then(|| (watch.folder.clone(), Event::FolderListed));
        };
        let (folder, path) = (watch.folder.clone(), watch.folder.join(name));
        let has_appeared = flags.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO);
        let has_gone = flags.intersects(ReadFlags::DELETE | ReadFlags::MOVED_FROM);
        let (sees_services, listed_at) =
            (watch.sees_services, watch.listed_at.as_ref().map(|it| it.join(name)));
        if has_appeared && self.tree.describe(&path).is_some_and(|found| is_endpoint(found.file_type())) {
            self.endpoints.entry(path).or_default();
            return None;
        }
        if has_appeared && DATABASE_MARKERS.iter().any(|marker| name == *marker) {
            self.tree.left_out.push(folder.clone());
        }
        if self.tree.left_out.iter().any(|left_out| folder.starts_with(left_out)) {
            return None;
        }
        let event = match flags {
            _ if flags.contains(ReadFlags::ISDIR) && has_appeared => {
                self.scan(path, listed_at?, Event::Created, handovers);
                return None;
            }
            _ if flags.contains(ReadFlags::ISDIR) => has_gone.then_some(Event::FolderRemoved)?,
            _ if !sees_services || self.endpoints.contains_key(&path) => return None,
            _ if has_appeared => Event::Created,
            _ if has_gone => Event::Removed,
            ReadFlags::MODIFY => Event::Written,
            ReadFlags::OPEN => Event::Opened,
            ReadFlags::ACCESS => Event::Read,
            ReadFlags::CLOSE_NOWRITE => Event::ClosedByReader,
            ReadFlags::CLOSE_WRITE => Event::ClosedByWriter,
            _ => return None,
        };
        Some((path, event))
    }

    /// A connection raises no event. It sets the socket's time of access, if that is not after its last change.
    fn count_connections(&mut self, muted: &[PathBuf]) {
        let long_ago = Timestamps {
            last_access: Timespec { tv_sec: 0, tv_nsec: 0 },
            last_modification: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
        };
        for (path, connections) in &mut self.endpoints {
            let Some(found) = self.tree.describe(path).filter(|it| it.file_type().is_socket()) else {
                continue;
            };
            // File times move in ticks of milliseconds, so a connection may get the very time of the socket's making.
            let (accessed, made) = ((found.atime(), found.atime_nsec()), (found.mtime(), found.mtime_nsec()));
            let is_armed = accessed != (0, 0)
                && rustix::fs::utimensat(CWD, self.tree.find(path), &long_ago, AtFlags::SYMLINK_NOFOLLOW)
                    .is_ok();
            let was_armed =
                is_armed && self.armed.insert(path.clone(), (found.ino(), made)) == Some((found.ino(), made));
            let was_reached = was_armed || is_armed && accessed > made;
            *connections += u64::from(was_reached && !muted.iter().any(|muted| path.starts_with(muted)));
        }
    }

    fn take_endpoints(&mut self) -> Vec<Endpoint> {
        let mut endpoints = Vec::new();
        self.endpoints.retain(|path, connections| {
            let Some(found) = self.tree.describe(path).filter(|it| is_endpoint(it.file_type())) else {
                self.armed.remove(path);
                return false;
            };
            let keeps_no_times = rustix::fs::statvfs(self.tree.find(path))
                .is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::NOATIME));
            let is_hidden = self.shared.iter().any(|it| it.hides_connections && path.starts_with(&it.path))
                && !self.tree.left_out.iter().any(|it| path.starts_with(it));
            let sighting = if found.file_type().is_fifo() {
                Sighting::uncounted(Medium::Pipe(path.clone()))
            } else {
                let counted = Sighting::counted(Medium::Socket(path.clone()), std::mem::take(connections));
                Sighting { is_uncounted: keeps_no_times || is_hidden, ..counted }
            };
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            endpoints.push(Endpoint { sighting, address: Address::File(found.ino() as u32, name) });
            true
        });
        endpoints
    }
}

fn is_endpoint(kind: FileType) -> bool {
    kind.is_socket() || kind.is_fifo()
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::{UnixListener, UnixStream};

    use super::*;

    #[tokio::test]
    async fn a_connection_counts_although_the_clock_has_not_moved_since_its_socket_was_made() {
        let (folder, watcher) = (tempfile::tempdir().expect("a folder"), Watcher::default());
        let (path, socket) = (folder.path().to_owned(), folder.path().join("pay.sock"));
        let _listener = UnixListener::bind(&socket).expect("a socket");
        let later = Timespec { tv_sec: socket.metadata().expect("its file").mtime() + 3600, tv_nsec: 0 };
        let times = Timestamps { last_access: later, last_modification: later };
        rustix::fs::utimensat(CWD, &socket, &times, AtFlags::empty()).expect("its times");
        let shared =
            SharedFolder { path: path.clone(), services: 2, is_for_data: true, hides_connections: false };
        let tree =
            || Tree { root: "/".into(), tops: vec![(path, None)], likely: Vec::new(), left_out: Vec::new() };
        watcher.begin(&[shared], tree).expect("a watch");
        let is_used = || watcher.take().1.iter().any(|it| it.sighting.uses > 0 || it.sighting.is_uncounted);
        watcher.take();
        UnixStream::connect(&socket).expect("a connection");
        assert!(is_used());
        assert_eq!(watcher.take().1[0].sighting.uses, 0);
    }
}
