//! Ports on loopback that stay a process's own while it is down.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};

/// Below the ports that systems give to outgoing connections, and below those of Kubernetes.
const FIRST: u16 = 12_000;
const PAIRS: u32 = 9_000;

/// An even port. Holding the odd UDP port above it tells every other run of Ordeal that it is taken.
pub(super) struct Port {
    pub(super) number: u16,
    _claim: UdpSocket,
}

impl Port {
    pub(super) fn reserve() -> io::Result<Self> {
        let start = getrandom::u32().map_err(|cause| io::Error::other(cause.to_string()))? % PAIRS;
        let reserve = |number: u16| {
            let _claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number + 1)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok().map(|_| Self { number, _claim })
        };
        let mut numbers = (0..PAIRS).map(|offset| FIRST + 2 * ((start + offset) % PAIRS) as u16);
        numbers.find_map(reserve).ok_or_else(|| io::Error::other("no port on 127.0.0.1 is free"))
    }

    pub(super) fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.number).into()
    }
}
