//! Covers this machine's Unix sockets, which a network namespace does not hide.

use std::collections::BTreeSet;
use std::io;
use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use tokio::io::Interest;
use tokio::net::UnixListener;

use super::inside::{Inside, UNKNOWN_CALLER};
use crate::seal::Guard;

/// The system's own, for logging and for the names of users.
pub(super) const KEPT: [&str; 5] =
    ["/dev/log", "/run/systemd/journal", "/run/systemd/userdb", "/var/lib/sss/pipes/nss", "/run/nslcd"];
/// The C library asks these about hosts, and turns to DNS if they do not answer.
const RESOLVERS: [&str; 5] =
    ["/run/nscd", "/run/systemd/resolve", "/run/systemd/machine", "/run/dbus", "/run/avahi-daemon"];

/// The covers of other copies need none, and would multiply with each reset.
const COVER_ENDING: &str = ".ordeal";

/// A socket of Ordeal's, which the processes find in place of a real one.
pub(super) struct Cover {
    pub(super) real: PathBuf,
    pub(super) own: PathBuf,
    socket: Receiver,
}

enum Receiver {
    Connections(UnixListener),
    Datagrams(tokio::net::UnixDatagram),
}

/// Makes a cover in `folder` for each socket that is not at or below `allowed`.
pub(super) fn cover(allowed: &[PathBuf], folder: &Path) -> io::Result<Vec<Cover>> {
    let table = std::fs::read("/proc/self/net/unix")?;
    let table = String::from_utf8_lossy(&table);
    let listed: BTreeSet<&str> =
        table.lines().filter_map(|line| Some(&line[line.find(" /")? + 1..])).collect();
    // The table lacks those whose server is in another network namespace, as an engine's is for a CI job.
    let usual = [("/run", 2), ("/var/run", 2), ("/tmp", 1)].into_iter();
    let usual: BTreeSet<(PathBuf, u32)> =
        usual.filter_map(|(folder, depth)| Some((Path::new(folder).canonicalize().ok()?, depth))).collect();
    let usual = usual.iter().flat_map(|(folder, depth)| sockets_in(folder, *depth));
    let found = listed.into_iter().map(PathBuf::from).chain(usual);
    let found = found.filter(|path| !path.to_string_lossy().ends_with(COVER_ENDING));
    let mut paths: BTreeSet<PathBuf> = found.filter_map(|path| path.canonicalize().ok()).collect();
    let spared = allowed.iter().map(PathBuf::as_path).chain(KEPT.map(Path::new));
    let spared: Vec<PathBuf> = spared.filter_map(|path| path.canonicalize().ok()).collect();
    paths.retain(|path| {
        path.metadata().is_ok_and(|found| found.file_type().is_socket())
            && !spared.iter().any(|spared| path.starts_with(spared))
    });
    let served = paths.into_iter().filter_map(|path| Some((takes_datagrams(&path)?, path)));
    let cover = |(number, (takes_datagrams, real))| {
        let own = folder.join(format!("{number}{COVER_ENDING}"));
        let socket = if takes_datagrams {
            let socket = tokio::net::UnixDatagram::bind(&own)?;
            rustix::net::sockopt::set_socket_passcred(&socket, true)?;
            Receiver::Datagrams(socket)
        } else {
            Receiver::Connections(UnixListener::bind(&own)?)
        };
        // A service may run as another user. Nobody else can enter the folder.
        std::fs::set_permissions(&own, PermissionsExt::from_mode(0o777))?;
        Ok(Cover { real, own, socket })
    };
    served.enumerate().map(cover).collect()
}

/// `None` if it has no server, since a process must be able to replace a file that its last run left.
/// Aiming a datagram socket reaches no server.
fn takes_datagrams(path: &Path) -> Option<bool> {
    match UnixDatagram::unbound().and_then(|socket| socket.connect(path)) {
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => None,
        aimed => Some(aimed.is_ok()),
    }
}

fn sockets_in(folder: &Path, depth: u32) -> Vec<PathBuf> {
    let found = |entry: std::fs::DirEntry| match entry.file_type() {
        Ok(kind) if kind.is_socket() => vec![entry.path()],
        Ok(kind) if kind.is_dir() && depth > 1 => sockets_in(&entry.path(), depth - 1),
        _ => Vec::new(),
    };
    std::fs::read_dir(folder).into_iter().flatten().flatten().flat_map(found).collect()
}

impl Cover {
    /// Counts each connection or datagram, and discards it.
    pub(super) async fn refuse(self, guard: Arc<Guard<Inside>>) {
        let is_resolver = RESOLVERS.iter().any(|folder| self.real.starts_with(folder));
        if is_resolver {
            return;
        }
        while let Ok(process) = self.socket.next_caller().await {
            let service = guard.namespace.service(|id| Some(id) == process);
            guard.count(
                service.unwrap_or_else(|| UNKNOWN_CALLER.to_owned()),
                self.real.display().to_string(),
                None,
            );
        }
    }
}

impl Receiver {
    /// The id of the process that calls next, if that can be had.
    async fn next_caller(&self) -> io::Result<Option<i32>> {
        let socket = match self {
            Self::Connections(listener) => {
                return Ok(listener.accept().await?.0.peer_cred().ok().and_then(|peer| peer.pid()));
            }
            Self::Datagrams(socket) => socket,
        };
        let receive = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmCredentials(1))];
            let mut attached = RecvAncillaryBuffer::new(&mut space);
            rustix::net::recvmsg(
                socket,
                &mut [IoSliceMut::new(&mut [0])],
                &mut attached,
                RecvFlags::CMSG_CLOEXEC,
            )?;
            let sender = attached.drain().find_map(|message| match message {
                RecvAncillaryMessage::ScmCredentials(sender) => Some(sender.pid.as_raw_nonzero().get()),
                _ => None,
            });
            Ok(sender)
        };
        socket.async_io(Interest::READABLE, receive).await
    }
}
