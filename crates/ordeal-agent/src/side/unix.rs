//! The named Unix sockets of a network namespace, as `sock_diag(7)` lists them.

use std::io;

use serde::{Deserialize, Serialize};
use socket2::{Domain, Protocol, Socket, Type};

use crate::packets::netlink::{self, Attributes};

const BY_FAMILY: u16 = 20;
const DUMP: u16 = 0x300;
const ESTABLISHED: u8 = 1;
const LISTENING: u8 = 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Address {
    /// Each service may have it at another path, so it goes by the low half of its inode and its last name.
    File(u32, String),
    Abstract(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Role {
    Listener,
    /// The server's end of a connection. The kernel keeps it in the client's namespace.
    Connection,
    Datagrams,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct NamedSocket {
    pub(crate) address: Address,
    pub(crate) role: Role,
    pub(crate) inode: u32,
    /// The inode of a connection's other end.
    pub(crate) peer: Option<u32>,
}

/// `make` makes a socket in the namespace.
pub(crate) fn list(
    make: impl FnOnce(Domain, Type, Option<Protocol>) -> io::Result<Socket>,
) -> io::Result<Vec<NamedSocket>> {
    const NAME_FILE_AND_PEER: u32 = 0b111;
    let socket = make(Domain::from(libc::AF_NETLINK), Type::RAW, Some(libc::NETLINK_SOCK_DIAG.into()))?;
    let (family, all_states) = ([libc::AF_UNIX as u8, 0, 0, 0], [0xff; 4]);
    let request = [family, all_states, [0; 4], NAME_FILE_AND_PEER.to_ne_bytes(), [0; 4], [0; 4]];
    let request = netlink::with_header(BY_FAMILY, DUMP, request.as_flattened(), Attributes::new());
    let answers = netlink::exchange(&netlink::prepare(socket)?, &request)?;
    Ok(netlink::split(&answers)
        .filter(|(kind, _)| *kind == BY_FAMILY)
        .filter_map(|(_, it)| read(it))
        .collect())
}

fn read(message: &[u8]) -> Option<NamedSocket> {
    let (name, file, peer) = (0, 1, 2);
    let (&[_, kind, state, _, a, b, c, d, ..], attributes) = message.split_first_chunk::<16>()?;
    let number =
        |which| netlink::attribute(attributes, which)?.first_chunk().copied().map(u32::from_ne_bytes);
    let name = String::from_utf8_lossy(netlink::attribute(attributes, name)?);
    let address = match number(file) {
        Some(inode) => Address::File(inode, name.rsplit('/').next()?.trim_end_matches('\0').to_owned()),
        None => Address::Abstract(name.trim_matches('\0').to_owned()),
    };
    let role = match state {
        _ if i32::from(kind) == libc::SOCK_DGRAM => Role::Datagrams,
        LISTENING => Role::Listener,
        ESTABLISHED => Role::Connection,
        _ => return None,
    };
    Some(NamedSocket { address, role, inode: u32::from_ne_bytes([a, b, c, d]), peer: number(peer) })
}
