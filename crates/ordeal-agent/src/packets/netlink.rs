//! Netlink messages: just enough to write and read them.

use std::io::{self, Read};

use socket2::{Domain, Protocol, Socket, Type};

pub(crate) const CREATE: u16 = 0x400;
pub(crate) const APPEND: u16 = 0x800;

const REQUEST: u16 = 1;
const ERROR_MESSAGE: u16 = 2;
const NESTED: u16 = 0x8000;
const HEADER: usize = 16;
/// The family, version and resource id that follow the header of every netfilter message.
const NETFILTER_HEADER: usize = 4;

/// Opens a socket to netfilter.
pub(crate) fn open() -> io::Result<Socket> {
    let protocol = Protocol::from(libc::NETLINK_NETFILTER);
    prepare(Socket::new(Domain::from(libc::AF_NETLINK), Type::RAW, Some(protocol))?)
}

/// Makes a socket never block. The kernel does its work inside `send`, so answers are there at once.
pub(crate) fn prepare(socket: Socket) -> io::Result<Socket> {
    socket.set_nonblocking(true)?;
    socket.set_send_buffer_size(1 << 20)?;
    socket.set_recv_buffer_size(1 << 20)?;
    Ok(socket)
}

/// Sends messages and returns what the kernel answered, or the first error that it reported.
pub(crate) fn exchange(mut socket: &Socket, messages: &[u8]) -> io::Result<Vec<u8>> {
    socket.send(messages)?;
    let (mut answers, mut buffer) = (Vec::new(), [0; 8192]);
    loop {
        match socket.read(&mut buffer) {
            Ok(length) => answers.extend_from_slice(&buffer[..length]),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
            Err(error) => return Err(error),
        }
    }
    let code = split(&answers)
        .filter(|(kind, _)| *kind == ERROR_MESSAGE)
        .filter_map(|(_, body)| body.first_chunk().copied().map(i32::from_ne_bytes))
        .find(|code| *code != 0);
    code.map_or(Ok(answers), |code| Err(io::Error::from_raw_os_error(-code)))
}

/// One message to netfilter. `resource` is a queue's number or a batch's subsystem.
pub(crate) fn message(kind: u16, flags: u16, family: u8, resource: u16, body: Attributes) -> Vec<u8> {
    with_header(kind, flags, [[family, 0], resource.to_be_bytes()].as_flattened(), body)
}

/// One message, whose attributes follow a fixed `header`.
pub(crate) fn with_header(kind: u16, flags: u16, header: &[u8], body: Attributes) -> Vec<u8> {
    let length = (HEADER + header.len() + body.0.len()) as u32;
    let sequence_and_port = [0; 8];
    [
        &length.to_ne_bytes()[..],
        &kind.to_ne_bytes(),
        &(flags | REQUEST).to_ne_bytes(),
        &sequence_and_port,
        header,
        &body.0,
    ]
    .concat()
}

/// A list of attributes under construction.
#[derive(Clone, Default)]
pub(crate) struct Attributes(Vec<u8>);

impl Attributes {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    pub(crate) fn bytes(mut self, kind: u16, value: &[u8]) -> Self {
        self.0.extend((4 + value.len() as u16).to_ne_bytes());
        self.0.extend(kind.to_ne_bytes());
        self.0.extend(value);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    pub(crate) fn number(self, kind: u16, value: u32) -> Self {
        self.bytes(kind, &value.to_be_bytes())
    }

    pub(crate) fn text(self, kind: u16, value: &str) -> Self {
        self.bytes(kind, &[value.as_bytes(), &[0]].concat())
    }

    pub(crate) fn nested(self, kind: u16, inner: Self) -> Self {
        self.bytes(kind | NESTED, &inner.0)
    }
}

/// The attributes of each message of one kind.
pub(crate) fn bodies(messages: &[u8], wanted: u16) -> impl Iterator<Item = &[u8]> {
    split(messages)
        .filter(move |(kind, _)| *kind == wanted)
        .filter_map(|(_, body)| body.get(NETFILTER_HEADER..))
}

/// The value of the first attribute of one kind.
pub(crate) fn attribute(mut attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let &[a, b, c, d] = attributes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let value = attributes.get(4..length)?;
        if u16::from_ne_bytes([c, d]) & !NESTED == wanted {
            return Some(value);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}

/// The kind and the content of each message.
pub(crate) fn split(mut messages: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let &[a, b, c, d, e, f] = messages.first_chunk()?;
        let length = u32::from_ne_bytes([a, b, c, d]) as usize;
        let body = messages.get(HEADER..length)?;
        messages = messages.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((u16::from_ne_bytes([e, f]), body))
    })
}
