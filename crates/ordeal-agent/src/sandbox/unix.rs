//! Covers this machine's Unix sockets, which a network namespace does not hide.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::net::UnixListener;

use super::{Inside, UNKNOWN_CALLER};
use crate::seal::Guard;

/// The system's own, for logging and for the names of users.
const KEPT: [&str; 5] =
    ["/dev/log", "/run/systemd/journal", "/run/systemd/userdb", "/var/lib/sss/pipes/nss", "/run/nslcd"];
/// The C library asks these about hosts, and turns to DNS if they do not answer.
const RESOLVERS: [&str; 5] =
    ["/run/nscd", "/run/systemd/resolve", "/run/systemd/machine", "/run/dbus", "/run/avahi-daemon"];

/// A socket of Ordeal's, which the processes find in place of a real one.
pub(super) struct Cover {
    pub(super) real: PathBuf,
    pub(super) own: PathBuf,
    listener: UnixListener,
}

/// Makes a cover in `folder` for each socket that is not at or below `allowed`.
pub(super) fn cover(allowed: &[PathBuf], folder: &Path) -> io::Result<Vec<Cover>> {
    let table = std::fs::read("/proc/self/net/unix")?;
    let table = String::from_utf8_lossy(&table);
    let listed: BTreeSet<&str> =
        table.lines().filter_map(|line| Some(&line[line.find(" /")? + 1..])).collect();
    // The table lacks those whose server is in another network namespace, as an engine's is for a CI job.
    let usual = [("/run", 2), ("/var/run", 2), ("/tmp", 1)]
        .into_iter()
        .flat_map(|(folder, depth)| sockets_in(folder.as_ref(), depth));
    let found = listed.into_iter().map(PathBuf::from).chain(usual);
    let mut paths: BTreeSet<PathBuf> = found.filter_map(|path| path.canonicalize().ok()).collect();
    let spared = allowed.iter().map(PathBuf::as_path).chain(KEPT.map(Path::new));
    let spared: Vec<PathBuf> = spared.filter_map(|path| path.canonicalize().ok()).collect();
    paths.retain(|path| {
        path.metadata().is_ok_and(|found| found.file_type().is_socket())
            && !spared.iter().any(|spared| path.starts_with(spared))
            && has_server(path)
    });
    let cover = |(number, real)| {
        let own = folder.join(format!("{number}"));
        let listener = UnixListener::bind(&own)?;
        // A service may run as another user. Nobody else can enter the folder.
        std::fs::set_permissions(&own, PermissionsExt::from_mode(0o777))?;
        Ok(Cover { real, own, listener })
    };
    paths.into_iter().enumerate().map(cover).collect()
}

/// A process must be able to replace a file that its last run left. Aiming a datagram socket reaches no server.
fn has_server(path: &Path) -> bool {
    let aimed = UnixDatagram::unbound().and_then(|socket| socket.connect(path));
    !aimed.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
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
    /// Counts each connection, and closes it.
    pub(super) async fn refuse(self, guard: Arc<Guard<Inside>>) {
        let is_resolver = RESOLVERS.iter().any(|folder| self.real.starts_with(folder));
        if is_resolver {
            return;
        }
        while let Ok((stream, _)) = self.listener.accept().await {
            let process = stream.peer_cred().ok().and_then(|peer| peer.pid());
            let service = guard.namespace.service(|id| Some(id) == process);
            guard.count(
                service.unwrap_or_else(|| UNKNOWN_CALLER.to_owned()),
                self.real.display().to_string(),
                None,
            );
        }
    }
}
