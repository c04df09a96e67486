//! Finds sockets that are waiting to send something again.
//!
//! After a partition, TCP delivers what was dropped only at its next attempt, which can be seconds
//! away. Until then the application has not settled.

use std::io;
use std::net::IpAddr;

use crate::launch::RELAY_PORT;

/// Counts those on either leg of a connection to one of `peers`.
pub(super) fn count(peers: &[IpAddr]) -> io::Result<usize> {
    let ipv4 = std::fs::read_to_string("/proc/self/net/tcp")?;
    let ipv6 = std::fs::read_to_string("/proc/self/net/tcp6").unwrap_or_default();
    Ok(ipv4.lines().chain(ipv6.lines()).filter(|line| is_resending(line, peers) == Some(true)).count())
}

fn is_resending(line: &str, peers: &[IpAddr]) -> Option<bool> {
    let mut fields = line.split_whitespace().skip(1);
    let (local, remote, _state, queues) = (fields.next()?, fields.next()?, fields.next()?, fields.next()?);
    let local_port = u16::from_str_radix(local.split_once(':')?.1, 16).ok()?;
    let unacknowledged = u32::from_str_radix(queues.split_once(':')?.0, 16).ok()?;
    let ours = local_port == RELAY_PORT || peers.contains(&address(remote.split_once(':')?.0)?);
    Some(ours && unacknowledged > 0)
}

/// The kernel prints an address as 32-bit words in its own byte order.
fn address(hex: &str) -> Option<IpAddr> {
    let mut octets = Vec::new();
    for at in (0..hex.len()).step_by(8) {
        octets.extend(u32::from_str_radix(hex.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    }
    let ipv4 = <[u8; 4]>::try_from(&octets[..]).map(IpAddr::from);
    ipv4.or_else(|_| <[u8; 16]>::try_from(&octets[..]).map(|ipv6| IpAddr::from(ipv6).to_canonical())).ok()
}
