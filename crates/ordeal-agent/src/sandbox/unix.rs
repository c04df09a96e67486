//! Covers this machine's Unix sockets, which a network namespace does not hide.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::net::UnixListener;

use super::{Inside, UNKNOWN_CALLER};
use crate::seal::Guard;

/// The system's own, for logging and for the names of users.
const KEPT: [&str; 4] =
    ["/run/systemd/journal", "/run/systemd/userdb", "/var/lib/sss/pipes/nss", "/run/nslcd"];
/// The C library asks these about hosts, and turns to DNS if they do not answer.
const RESOLVERS: [&str; 5] =
    ["/run/nscd", "/run/systemd/resolve", "/run/systemd/machine", "/run/dbus", "/run/avahi-daemon"];

/// A socket of Ordeal's, which the processes find in place of a real one.
pub(super) struct Cover {
    pub(super) real: PathBuf,
    pub(super) own: PathBuf,
    listener: UnixListener,
}

/// Makes a cover in `folder` for each socket that takes connections, and is not at or below `allowed`.
pub(super) fn cover(allowed: &[PathBuf], folder: &Path) -> io::Result<Vec<Cover>> {
    const ACCEPTS_CONNECTIONS: &str = "00010000";
    let table = std::fs::read("/proc/self/net/unix")?;
    let path_in = |line: &str| {
        line.split_whitespace().nth(3).filter(|flags| *flags == ACCEPTS_CONNECTIONS)?;
        Path::new(&line[line.find(" /")? + 1..]).canonicalize().ok()
    };
    let mut paths: BTreeSet<PathBuf> = String::from_utf8_lossy(&table).lines().filter_map(path_in).collect();
    let spared = allowed.iter().map(PathBuf::as_path).chain(KEPT.map(Path::new));
    let spared: Vec<PathBuf> = spared.filter_map(|path| path.canonicalize().ok()).collect();
    paths.retain(|path| {
        path.metadata().is_ok_and(|found| found.file_type().is_socket())
            && !spared.iter().any(|spared| path.starts_with(spared))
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
