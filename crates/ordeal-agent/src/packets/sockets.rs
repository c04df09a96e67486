//! The sockets of a namespace and of a process, as `/proc` shows them.

use std::net::{IpAddr, SocketAddr};

pub(crate) struct Entry {
    pub(crate) port: u16,
    /// Its port is 0 if the socket is not connected.
    peer: SocketAddr,
    pub(crate) inode: u64,
    /// It takes connections, or datagrams from anyone.
    pub(crate) is_listening: bool,
}

impl Entry {
    /// The port alone does not tell, since connections to different places can have the same one.
    pub(crate) fn sends(&self, from: SocketAddr, to: SocketAddr) -> bool {
        let is_peer = (self.peer.ip(), self.peer.port()) == (to.ip().to_canonical(), to.port());
        self.port == from.port() && (is_peer || self.peer.port() == 0)
    }
}

/// A file of `/proc/net`, and the state that a listening socket has in it.
type Table = (&'static str, &'static str);

pub(crate) const TCP: [Table; 2] = [("tcp", "0A"), ("tcp6", "0A")];
pub(crate) const UDP: [Table; 2] = [("udp", "07"), ("udp6", "07")];

/// The sockets in the namespace of a process.
pub(crate) fn list(process: u32, tables: &[Table]) -> Vec<Entry> {
    let mut entries = Vec::new();
    for &(table, listening) in tables {
        let entry = |line: &str| {
            let fields: Vec<&str> = line.split_whitespace().collect();
            let (port, peer) = (address(fields.get(1)?)?.port(), address(fields.get(2)?)?);
            Some(Entry {
                port,
                peer,
                inode: fields.get(9)?.parse().ok()?,
                is_listening: fields[3] == listening,
            })
        };
        let text = std::fs::read_to_string(format!("/proc/{process}/net/{table}")).unwrap_or_default();
        entries.extend(text.lines().filter_map(entry));
    }
    entries
}

/// The kernel prints an address as 32-bit words in the machine's byte order.
fn address(text: &str) -> Option<SocketAddr> {
    let (words, port) = text.split_once(':')?;
    let word = |at: usize| Some(u32::from_str_radix(words.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    let bytes = (0..words.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let ip = match <[u8; 4]>::try_from(bytes) {
        Ok(four) => IpAddr::from(four),
        Err(more) => IpAddr::from(<[u8; 16]>::try_from(more).ok()?),
    };
    Some(SocketAddr::new(ip.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

/// The inodes of the sockets that a process has open.
pub(crate) fn held_by(process: i32) -> impl Iterator<Item = u64> {
    let open = std::fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
    let targets = open.filter_map(|entry| std::fs::read_link(entry.path()).ok());
    targets.filter_map(|target| target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok())
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use socket2::{Domain, Socket, Type};

    use super::*;

    #[test]
    fn connections_from_one_port_are_told_apart() {
        let listeners = ["127.0.0.1:0"; 2].map(|at| TcpListener::bind(at).unwrap());
        let mut from = SocketAddr::from(([127, 0, 0, 1], 0));
        let open = listeners.each_ref().map(|listener| {
            let (socket, to) =
                (Socket::new(Domain::IPV4, Type::STREAM, None).unwrap(), listener.local_addr().unwrap());
            socket.set_reuse_address(true).unwrap();
            socket.bind(&from.into()).unwrap();
            socket.connect(&to.into()).unwrap();
            from = socket.local_addr().unwrap().as_socket().unwrap();
            (socket, to)
        });

        let all = list(std::process::id(), &TCP);
        for (_, to) in &open {
            let peers: Vec<_> = all.iter().filter(|it| it.sends(from, *to)).map(|it| it.peer).collect();
            assert_eq!(peers, [*to]);
        }
    }

    #[test]
    #[cfg(target_endian = "little")]
    fn an_ipv6_socket_that_speaks_ipv4_has_an_ipv4_peer() {
        assert_eq!(address("0000000000000000FFFF00000100007F:1F90"), "127.0.0.1:8080".parse().ok());
        assert_eq!(address("00000000000000000000000001000000:0050"), "[::1]:80".parse().ok());
    }
}
