//! A kernel queue, in which packets wait for the agent's verdict. With nobody to read it, they are dropped.

use std::io;
use std::net::{IpAddr, SocketAddr};

use socket2::{SockRef, Socket};
use tokio::net::UdpSocket;

use super::netlink::{self, Attributes};
use super::rule::{ACK, SYN};
use super::{OWN_MARK, REFUSED_MARK, UNREACHABLE_MARK};

const PACKET: u16 = 3 << 8;
const VERDICT: u16 = PACKET | 1;
const CONFIG: u16 = PACKET | 2;

pub(crate) struct Queue {
    /// A netlink socket is a datagram socket, which is all that the wrapper asks of it.
    socket: UdpSocket,
    number: u16,
}

pub(crate) struct Packet {
    id: [u8; 4],
    pub(crate) kind: Kind,
    /// The ports are 0 for a protocol that has none.
    pub(crate) from: SocketAddr,
    pub(crate) to: SocketAddr,
    /// It comes from a socket of the agent's.
    pub(crate) is_own: bool,
}

#[derive(PartialEq, Eq)]
pub(crate) enum Kind {
    Syn,
    /// A later segment of a TCP connection.
    Segment,
    /// UDP, with the start of its content.
    Datagram(Vec<u8>),
    Other,
}

/// What the sender comes to see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    Pass,
    /// For TCP only.
    Refused,
    Unreachable,
    /// Nothing, so its TCP sends the packet again.
    Silence,
}

impl Queue {
    /// `socket` is one of netfilter's.
    pub(crate) fn bind(socket: Socket, number: u16) -> io::Result<Self> {
        const BIND: [u8; 4] = [1, 0, 0, 0];
        const COPY_512_BYTES: [u8; 5] = [0, 0, 2, 0, 2];
        let (command, parameters) = (1, 2);
        let settings = Attributes::new().bytes(command, &BIND).bytes(parameters, &COPY_512_BYTES);
        netlink::exchange(&socket, &netlink::message(CONFIG, 0, 0, number, settings))?;
        Ok(Self { socket: UdpSocket::from_std(socket.into())?, number })
    }

    pub(crate) async fn next(&self) -> io::Result<Packet> {
        let mut buffer = [0; 1024];
        loop {
            let length = match self.socket.recv(&mut buffer).await {
                // Packets came faster than they were read. The kernel dropped some, which TCP sends again.
                Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => continue,
                result => result?,
            };
            let (header, mark, payload) = (1, 3, 10);
            let Some(body) = netlink::bodies(&buffer[..length], PACKET).next() else { continue };
            let Some(&id) = netlink::attribute(body, header).and_then(<[u8]>::first_chunk) else { continue };
            let is_own = netlink::attribute(body, mark) == Some(&OWN_MARK.to_be_bytes());
            match netlink::attribute(body, payload).and_then(|bytes| read(id, bytes, is_own)) {
                Some(packet) => return Ok(packet),
                None => self.send_verdict(id, Answer::Silence),
            }
        }
    }

    pub(crate) fn answer(&self, packet: Packet, answer: Answer) {
        self.send_verdict(packet.id, answer);
    }

    fn send_verdict(&self, id: [u8; 4], answer: Answer) {
        let (header, mark) = (2, 3);
        let verdict = |code: i32| Attributes::new().bytes(header, &[code.to_be_bytes(), id].concat());
        let body = match answer {
            Answer::Pass => verdict(libc::NF_ACCEPT),
            Answer::Refused => verdict(libc::NF_ACCEPT).number(mark, REFUSED_MARK),
            Answer::Unreachable => verdict(libc::NF_ACCEPT).number(mark, UNREACHABLE_MARK),
            Answer::Silence => verdict(libc::NF_DROP),
        };
        // A verdict that is lost is a packet that is lost.
        let _ = SockRef::from(&self.socket).send(&netlink::message(VERDICT, 0, 0, self.number, body));
    }
}

fn read(id: [u8; 4], packet: &[u8], is_own: bool) -> Option<Packet> {
    fn address<const N: usize>(packet: &[u8], at: usize) -> Option<IpAddr>
    where
        IpAddr: From<[u8; N]>,
    {
        packet.get(at..)?.first_chunk().copied().map(IpAddr::from)
    }
    let first = packet.first()?;
    let (from, to, protocol, header) = match first >> 4 {
        4 => (address::<4>(packet, 12)?, address::<4>(packet, 16)?, packet[9], usize::from(first & 0xf) * 4),
        6 => (address::<16>(packet, 8)?, address::<16>(packet, 24)?, packet[6], 40),
        _ => return None,
    };
    let content = packet.get(header..)?;
    let kind = match protocol.into() {
        libc::IPPROTO_TCP if content.get(13)? & (SYN | ACK) == SYN => Kind::Syn,
        libc::IPPROTO_TCP => Kind::Segment,
        libc::IPPROTO_UDP => Kind::Datagram(content.get(8..)?.to_vec()),
        _ => Kind::Other,
    };
    let [a, b, c, d] = if kind == Kind::Other { [0; 4] } else { *content.first_chunk()? };
    let (from, to) = ((from, u16::from_be_bytes([a, b])).into(), (to, u16::from_be_bytes([c, d])).into());
    Some(Packet { id, kind, from, to, is_own })
}
