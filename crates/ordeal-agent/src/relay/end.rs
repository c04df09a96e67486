//! One of a connection's two sockets. Nothing here waits, except [`End::ready`].

use std::io::{self, ErrorKind, IoSlice};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncRead, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::Instant;

use super::outbox::{Entry, Item, Outbox};
use super::tls::Session;

const READ_SIZE: usize = 64 * 1024;

pub(super) struct End {
    pub(super) stream: TcpStream,
    pub(super) tls: Option<Session>,
    /// What is to be written to this socket.
    pub(super) outbox: Outbox,
    /// All that it sent has been read.
    pub(super) drained: bool,
    /// It was reset. What it sent before that can still be read.
    pub(super) broken: bool,
    /// It sent a clean end, whether or not a reset followed.
    pub(super) ended_cleanly: bool,
    /// It has been sent a clean end.
    pub(super) shut: bool,
    /// It takes no more bytes for now.
    pub(super) congested: bool,
    /// It is next to be sent a reset.
    pub(super) reset_due: bool,
}

impl End {
    pub(super) fn new(stream: TcpStream) -> Self {
        // A socket that refuses this is dead, which the first read will say.
        let _ = stream.set_nodelay(true);
        Self {
            stream,
            tls: None,
            outbox: Outbox::default(),
            drained: false,
            broken: false,
            ended_cleanly: false,
            shut: false,
            congested: false,
            reset_due: false,
        }
    }

    /// Whether its process has closed it, or at least stopped sending.
    pub(super) fn has_left(&self) -> bool {
        self.drained || self.broken
    }

    /// Reads once. True if there were bytes or the stream has just ended.
    pub(super) fn read(&mut self, receive: impl FnMut(&[u8])) -> bool {
        if self.tls.as_mut().is_some_and(|tls| std::mem::take(&mut tls.is_new)) {
            self.take(&[], receive);
            return true;
        }
        let mut space = [MaybeUninit::uninit(); READ_SIZE];
        let mut buffer = ReadBuf::uninit(&mut space);
        // Unlike `try_read`, this takes a short read to mean that the socket is empty, which saves a call.
        match Pin::new(&mut self.stream).poll_read(&mut Context::from_waker(Waker::noop()), &mut buffer) {
            Poll::Pending => return false,
            Poll::Ready(Ok(())) if !buffer.filled().is_empty() => self.take(buffer.filled(), receive),
            Poll::Ready(result) => {
                self.drained = true;
                match result {
                    // Once a write has taken the error, a reset reads like a clean end.
                    Ok(()) => self.ended_cleanly |= !self.broken,
                    Err(error) => self.fail(&error),
                }
            }
        }
        true
    }

    fn take(&mut self, bytes: &[u8], mut receive: impl FnMut(&[u8])) {
        let Some(tls) = &mut self.tls else { return receive(bytes) };
        let is_intact = tls.decrypt(bytes, receive).is_ok();
        self.ended_cleanly |= tls.is_closed;
        self.drained |= tls.is_closed || !is_intact;
        self.broken |= !is_intact;
    }

    /// Whether it said in TLS that it has ended, or has no TLS to say it in.
    pub(super) fn has_said_goodbye(&self) -> bool {
        self.tls.as_ref().is_none_or(|tls| tls.is_closed)
    }

    /// Writes what TLS has encrypted. False if some of it is left.
    fn send_encrypted(&mut self) -> bool {
        match self.tls.as_mut().filter(|_| !self.broken).map_or(Ok(true), |tls| tls.send(&self.stream)) {
            Ok(is_sent) => self.congested = !is_sent,
            Err(error) => self.fail(&error),
        }
        !self.congested
    }

    /// Writes all that may be written. Returns when the next slowed item is due.
    pub(super) fn flush(&mut self, latency: Duration, now: Instant) -> Option<Instant> {
        let due_at = |entry: &Entry| entry.slowed_since.map(|since| since + latency).filter(|&at| at > now);
        self.congested = false;
        while self.send_encrypted()
            && let Some(entry) = self.outbox.front()
        {
            if let Some(at) = due_at(entry) {
                return Some(at);
            }
            match entry.item {
                Item::Barrier(_) => break,
                Item::Reset => {
                    self.reset_due = true;
                    break;
                }
                Item::Goodbye => {
                    self.tls.iter_mut().for_each(Session::close);
                    self.outbox.pop();
                }
                Item::End => {
                    // If this fails the socket was reset, which `ready` reports.
                    let _ = SockRef::from(&self.stream).shutdown(Shutdown::Write);
                    self.shut = true;
                    self.outbox.pop();
                }
                Item::Bytes(..) if self.broken => self.outbox.pop(),
                Item::Bytes(..) => {
                    let mut slices = [IoSlice::new(&[]); 64];
                    let used = self.outbox.gather(&mut slices, |entry| due_at(entry).is_none());
                    let written = match &mut self.tls {
                        Some(tls) => tls.encrypt(&slices[..used]),
                        None => self.stream.try_write_vectored(&slices[..used]),
                    };
                    match written {
                        Ok(written) => self.outbox.advance(written),
                        Err(error) if error.kind() == ErrorKind::WouldBlock => {
                            self.congested = true;
                            break;
                        }
                        Err(error) => self.fail(&error),
                    }
                }
            }
        }
        None
    }

    /// Waits until there may be something to do.
    pub(super) async fn ready(&mut self, reading: bool) {
        let watch_for_reset = !reading && !self.broken;
        let (stream, congested) = (&self.stream, self.congested);
        let usable = std::future::poll_fn(|cx| {
            let ready = (reading && stream.poll_read_ready(cx).is_ready())
                || (congested && stream.poll_write_ready(cx).is_ready());
            if ready { Poll::Ready(()) } else { Poll::Pending }
        });
        tokio::select! {
            biased;
            () = usable => {}
            _ = stream.ready(Interest::ERROR), if watch_for_reset => {
                let error = stream.take_error().ok().flatten();
                self.fail(&error.unwrap_or_else(|| ErrorKind::ConnectionReset.into()));
            }
        }
    }

    fn fail(&mut self, error: &io::Error) {
        // Linux reports a reset that follows a clean end as a broken pipe.
        self.ended_cleanly |= !self.broken && error.kind() == ErrorKind::BrokenPipe;
        self.broken = true;
    }
}
