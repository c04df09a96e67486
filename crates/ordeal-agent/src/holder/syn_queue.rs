//! The kernel queue in which a service's SYN waits while the callee is dialled.

use std::io;
use std::net::{IpAddr, SocketAddr};

use socket2::SockRef;
use tokio::net::UdpSocket;

use super::firewall::{REFUSED_MARK, SYN_QUEUE, UNREACHABLE_MARK};
use super::netlink::{self, Attributes};

const PACKET: u16 = 3 << 8;
const VERDICT: u16 = PACKET | 1;
const CONFIG: u16 = PACKET | 2;

/// A netlink socket is a datagram socket, which is all that the wrapper asks of it.
pub(super) struct SynQueue(UdpSocket);

#[derive(Clone, Copy)]
pub(super) struct Syn {
    id: [u8; 4],
    pub(super) from: SocketAddr,
    pub(super) to: SocketAddr,
}

/// What the service's `connect` comes to.
#[derive(Clone, Copy)]
pub(super) enum Answer {
    Connected,
    Refused,
    Unreachable,
    /// Nothing, so its TCP sends the SYN again.
    Silence,
}

impl SynQueue {
    pub(super) fn bind() -> io::Result<Self> {
        const BIND: [u8; 4] = [1, 0, 0, 0];
        const COPY_128_BYTES: [u8; 5] = [0, 0, 0, 128, 2];
        let (command, parameters) = (1, 2);
        let settings = Attributes::new().bytes(command, &BIND).bytes(parameters, &COPY_128_BYTES);
        let socket = netlink::open()?;
        netlink::exchange(&socket, &netlink::message(CONFIG, 0, 0, SYN_QUEUE, settings))?;
        UdpSocket::from_std(socket.into()).map(Self)
    }

    pub(super) async fn next(&self) -> io::Result<Syn> {
        let mut buffer = [0; 1024];
        loop {
            let length = match self.0.recv(&mut buffer).await {
                // SYNs came faster than they were read. The kernel dropped some, which TCP sends again.
                Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => continue,
                result => result?,
            };
            let (header, payload) = (1, 10);
            let Some(body) = netlink::bodies(&buffer[..length], PACKET).next() else { continue };
            let Some(&id) = netlink::attribute(body, header).and_then(<[u8]>::first_chunk) else { continue };
            match netlink::attribute(body, payload).and_then(endpoints) {
                Some((from, to)) => return Ok(Syn { id, from, to }),
                None => self.send_verdict(id, Answer::Connected),
            }
        }
    }

    pub(super) fn answer(&self, syn: Syn, answer: Answer) {
        self.send_verdict(syn.id, answer);
    }

    fn send_verdict(&self, id: [u8; 4], answer: Answer) {
        let (header, mark) = (2, 3);
        let verdict = |code: i32| Attributes::new().bytes(header, &[code.to_be_bytes(), id].concat());
        let body = match answer {
            Answer::Connected => verdict(libc::NF_ACCEPT),
            Answer::Refused => verdict(libc::NF_ACCEPT).number(mark, REFUSED_MARK),
            Answer::Unreachable => verdict(libc::NF_ACCEPT).number(mark, UNREACHABLE_MARK),
            Answer::Silence => verdict(libc::NF_DROP),
        };
        // A verdict that is lost is a SYN that is lost, which TCP sends again.
        let _ = SockRef::from(&self.0).send(&netlink::message(VERDICT, 0, 0, SYN_QUEUE, body));
    }
}

fn endpoints(packet: &[u8]) -> Option<(SocketAddr, SocketAddr)> {
    fn address<const N: usize>(packet: &[u8], at: usize) -> Option<IpAddr>
    where
        IpAddr: From<[u8; N]>,
    {
        packet.get(at..)?.first_chunk().copied().map(IpAddr::from)
    }
    let first = packet.first()?;
    let (from, to, tcp) = match first >> 4 {
        4 => (address::<4>(packet, 12)?, address::<4>(packet, 16)?, usize::from(first & 0xf) * 4),
        6 if packet.get(6) == Some(&(libc::IPPROTO_TCP as u8)) => {
            (address::<16>(packet, 8)?, address::<16>(packet, 24)?, 40)
        }
        _ => return None,
    };
    let &[a, b, c, d] = packet.get(tcp..)?.first_chunk()?;
    Some((SocketAddr::new(from, u16::from_be_bytes([a, b])), SocketAddr::new(to, u16::from_be_bytes([c, d]))))
}
