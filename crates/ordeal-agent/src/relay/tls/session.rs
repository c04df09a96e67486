//! One TLS session on a socket. Only the handshake waits.

use std::io::{self, BufRead, ErrorKind, IoSlice, Read, Write};

use rustls::Connection;
use rustls::pki_types::CertificateDer;
use rustls::server::{Accepted, Acceptor};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

pub(in crate::relay) struct Session {
    connection: Box<Connection>,
    /// Plain text may have come with the end of the handshake.
    pub(in crate::relay) is_new: bool,
    /// The peer has said that it will send no more.
    pub(in crate::relay) is_closed: bool,
}

/// Adds to `hello` until it is whole. `None` if it is not understood.
pub(super) async fn read_hello(stream: &mut TcpStream, hello: &mut Vec<u8>) -> io::Result<Option<Accepted>> {
    let (mut acceptor, mut taken) = (Acceptor::default(), 0);
    loop {
        if taken == hello.len() && stream.read_buf(hello).await? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let Ok(count) = acceptor.read_tls(&mut &hello[taken..]) else { return Ok(None) };
        taken += count;
        match acceptor.accept() {
            Ok(None) => {}
            accepted => return Ok(accepted.ok().flatten()),
        }
    }
}

impl Session {
    /// An error of TLS itself has the kind `InvalidData`.
    pub(super) async fn shake(connection: Connection, stream: &TcpStream) -> io::Result<Self> {
        let mut session = Self { connection: Box::new(connection), is_new: true, is_closed: false };
        loop {
            if !session.send(stream)? {
                stream.writable().await?;
                continue;
            } else if !session.connection.is_handshaking() {
                return Ok(session);
            }
            stream.readable().await?;
            match session.connection.read_tls(&mut Socket(stream)) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(_) => session.process()?,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
    }

    pub(super) fn protocol(&self) -> Option<Vec<u8>> {
        self.connection.alpn_protocol().map(<[u8]>::to_vec)
    }

    pub(super) fn peer_chain(&self) -> &[CertificateDer<'static>] {
        self.connection.peer_certificates().unwrap_or_default()
    }

    fn process(&mut self) -> io::Result<()> {
        self.connection
            .process_new_packets()
            .map(drop)
            .map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
    }

    /// Hands on the plain text that these bytes complete.
    pub(in crate::relay) fn decrypt(
        &mut self,
        mut bytes: &[u8],
        mut receive: impl FnMut(&[u8]),
    ) -> io::Result<()> {
        loop {
            // What came before an alert still counts.
            let processed = self.process();
            let mut reader = self.connection.reader();
            while let Ok(plain) = reader.fill_buf() {
                let len = plain.len();
                if len == 0 {
                    self.is_closed = true;
                    return Ok(());
                }
                receive(plain);
                reader.consume(len);
            }
            processed?;
            if bytes.is_empty() {
                return Ok(());
            }
            self.connection.read_tls(&mut bytes)?;
        }
    }

    /// Says how many bytes it took. They leave with [`Self::send`].
    pub(in crate::relay) fn encrypt(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.connection.writer().write_vectored(slices)
    }

    pub(in crate::relay) fn close(&mut self) {
        self.connection.send_close_notify();
    }

    /// Writes what is encrypted. False if the socket takes no more for now.
    pub(in crate::relay) fn send(&mut self, stream: &TcpStream) -> io::Result<bool> {
        while self.connection.wants_write() {
            match self.connection.write_tls(&mut Socket(stream)) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
                written => written?,
            };
        }
        Ok(true)
    }
}

struct Socket<'a>(&'a TcpStream);

impl Read for Socket<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.try_read(buffer)
    }
}

impl Write for Socket<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.try_write(bytes)
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.0.try_write_vectored(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
