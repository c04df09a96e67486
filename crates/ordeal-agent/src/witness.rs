//! The role that looks into a service for the runner. It reads a question on each line, and prints the answer.

use serde::{Deserialize, Serialize};

/// A socket, as an agent outside its process can name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SocketId {
    /// By its inode.
    Inode(u64),
    /// The TCP listener at this port of the service's network, or a connection that it took before it closed.
    AtPort(u16),
    /// The other end of the Unix connection with this inode.
    PeerOf(u32),
    /// The Unix socket that is bound to the file with this low half of an inode.
    BoundTo(u32),
}

/// What a witness is asked, in JSON.
#[derive(Serialize, Deserialize)]
pub enum Question {
    /// `bool`: whether one of the service's processes has it.
    Has(SocketId),
    /// `Option<Vec<u8>>`: the private key of this certificate.
    Key(Vec<u8>),
}

#[cfg(target_os = "linux")]
pub(crate) use linux::run;

#[cfg(target_os = "linux")]
mod linux {
    use std::io::{self, Write};
    use std::path::{Path, PathBuf};

    use socket2::Socket;

    use super::{Question, SocketId};
    use crate::keys;
    use crate::packets::sockets;
    use crate::side::unix::{self, Address, Role};

    /// Searched before the rest of the container.
    const USUAL: [&str; 6] = ["run/secrets", "etc", "certs", "var/lib/mysql", "var/lib/postgresql", "data"];

    pub(crate) fn run() -> io::Result<()> {
        for line in io::stdin().lines() {
            let answer = match serde_json::from_str(&line?)? {
                Question::Has(socket) => serde_json::json!(has(socket)),
                Question::Key(certificate) => serde_json::json!(key(&certificate)),
            };
            writeln!(io::stdout(), "{answer}")?;
        }
        Ok(())
    }

    fn processes() -> impl Iterator<Item = i32> {
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        entries
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .filter(|id| *id as u32 != std::process::id())
    }

    fn has(wanted: SocketId) -> bool {
        let named = || unix::list(Socket::new).unwrap_or_default().into_iter();
        let inodes: Vec<u64> = match wanted {
            SocketId::Inode(inode) => vec![inode],
            SocketId::AtPort(port) => return has_port(port),
            SocketId::PeerOf(end) => {
                named().filter(|it| it.inode == end).filter_map(|it| it.peer).map(u64::from).collect()
            }
            SocketId::BoundTo(file) => named()
                .filter(|it| {
                    it.role == Role::Listener && matches!(it.address, Address::File(own, _) if own == file)
                })
                .map(|it| it.inode.into())
                .collect(),
        };
        holds(&inodes)
    }

    fn has_port(port: u16) -> bool {
        let at_port = || -> Vec<u64> {
            let open = sockets::list(std::process::id(), &sockets::TCP).into_iter();
            open.filter(|it| it.port == port).map(|it| it.inode).collect()
        };
        let before = at_port();
        if holds(&before) {
            return true;
        }
        // Meanwhile a process may have accepted the connection, which gives it an inode, and closed its listener.
        let after = at_port();
        after != before && holds(&after)
    }

    fn holds(inodes: &[u64]) -> bool {
        !inodes.is_empty() && processes().flat_map(sockets::held_by).any(|inode| inodes.contains(&inode))
    }

    fn key(certificate: &[u8]) -> Option<Vec<u8>> {
        let root = Path::new("/proc/1/root");
        let mut named: Vec<PathBuf> = Vec::new();
        for process in processes().map(|id| Path::new("/proc").join(id.to_string())) {
            let texts = ["cmdline", "environ"]
                .map(|file| std::fs::read(process.join(file)).unwrap_or_default())
                .concat();
            let texts = String::from_utf8_lossy(&texts);
            // A key can be the value of a variable, with its line breaks spelt out or not.
            let values = texts.split('\0').filter_map(|it| Some(it.split_once('=')?.1.replace("\\n", "\n")));
            let mut given = values.flat_map(|value| keys::in_text(value.as_bytes()));
            if let Some(key) = given.find(|key| keys::fits(key, certificate)) {
                return Some(key);
            }
            let place = |path: &str| {
                path.strip_prefix('/').map_or(process.join("cwd").join(path), |it| root.join(it))
            };
            named.extend(keys::paths_in(&texts).map(place).filter(|path| path.is_file()));
        }
        keys::find(named.into_iter().chain(USUAL.map(|it| root.join(it))).chain([root.join("")]), certificate)
    }
}
