//! A byte stream inside a control connection.
//!
//! Docker's port forwarding turns a reset into a clean end, so the bytes travel in chunks and a clean
//! end is an empty chunk. A connection that ends without one was reset.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;

const MAX_CHUNK: usize = 32 * 1024;

/// A connection to or from a service. A reset by the service is an error, never a clean end.
///
/// Like any buffered writer it must be flushed. Dropping it closes it as dropping a socket would.
#[derive(Debug)]
pub struct Tunnel {
    stream: TcpStream,
    received: BytesMut,
    /// Bytes of the present chunk that have not been handed out.
    remaining: usize,
    read_ended: bool,
    /// A read after the clean end waits until the other side lets go altogether, and then fails.
    reads_past_end: bool,
    unsent: BytesMut,
    write_ended: bool,
}

impl Tunnel {
    pub(crate) fn new(stream: TcpStream) -> Self {
        let (received, unsent) = (BytesMut::new(), BytesMut::new());
        Self {
            stream,
            received,
            remaining: 0,
            read_ended: false,
            reads_past_end: false,
            unsent,
            write_ended: false,
        }
    }

    /// For the gateway, which has to tell a client that half-closed from one that is gone.
    pub(crate) fn reading_past_end(stream: TcpStream) -> Self {
        let mut tunnel = Self::new(stream);
        tunnel.reads_past_end = true;
        tunnel
    }

    /// Ends it without a clean end, after all that was flushed.
    pub(crate) async fn abort(mut self) {
        self.write_ended = true;
        if self.stream.shutdown().await.is_ok() {
            // Closing over unread bytes would discard what is still on its way out.
            let mut sink = tokio::io::sink();
            let drain = tokio::io::copy(&mut self.stream, &mut sink);
            let _ = tokio::time::timeout(std::time::Duration::from_secs(10), drain).await;
        }
    }

    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            ready!(self.stream.poll_read_ready(cx))?;
            self.received.reserve(MAX_CHUNK / 2);
            return Poll::Ready(match self.stream.try_read_buf(&mut self.received) {
                Ok(0) => Err(io::Error::new(io::ErrorKind::ConnectionReset, "connection reset by peer")),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
                result => result.map(drop),
            });
        }
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            let sent = ready!(Pin::new(&mut self.stream).poll_write(cx, &self.unsent))?;
            self.unsent.advance(sent);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Tunnel {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        while !this.read_ended {
            if this.remaining == 0 && this.received.len() >= 2 {
                this.remaining = this.received.get_u16().into();
                this.read_ended = this.remaining == 0;
            } else if this.remaining > 0 && !this.received.is_empty() {
                let count = this.remaining.min(this.received.len()).min(buf.remaining());
                buf.put_slice(&this.received[..count]);
                this.received.advance(count);
                this.remaining -= count;
                break;
            } else {
                // A writer that turns to reading without a flush must not wait for ever.
                let _ = this.poll_send(cx);
                ready!(this.poll_receive(cx))?;
            }
        }
        this.read_ended &= !this.reads_past_end;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Tunnel {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        if this.write_ended {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        ready!(this.poll_send(cx))?;
        let count = buf.len().min(MAX_CHUNK);
        if count > 0 {
            this.unsent.put_u16(count as u16);
            this.unsent.put_slice(&buf[..count]);
            if let Poll::Ready(Err(error)) = this.poll_send(cx) {
                return Poll::Ready(Err(error));
            }
        }
        Poll::Ready(Ok(count))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().poll_send(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if !std::mem::replace(&mut this.write_ended, true) {
            this.unsent.put_u16(0);
        }
        this.poll_send(cx)
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        if !self.write_ended {
            self.unsent.put_u16(0);
        }
        if !self.unsent.is_empty() {
            // If this does not fit, the other side sees a reset, which is the truth: bytes were lost.
            let _ = self.stream.try_write(&self.unsent);
        }
    }
}
