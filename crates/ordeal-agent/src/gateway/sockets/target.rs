//! Reaches a service's Unix socket that no longer has a name.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Gid, Uid};
use rustix::thread::{capabilities, set_capabilities, set_thread_res_gid, set_thread_res_uid};
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::net::TcpStream;

/// A server binds first, and listens a little later.
const LISTENS_WITHIN: Duration = Duration::from_secs(2);

pub(super) struct RealSocket {
    file: File,
    pub(super) inode: u32,
}

impl RealSocket {
    /// Fails unless a stream socket is bound to the file.
    pub(super) fn new(file: File) -> io::Result<Self> {
        let real = Self { inode: file.metadata()?.ino() as u32, file };
        match real.is_open() && real.is_open_but_no(Type::SEQPACKET) {
            true => Ok(real),
            false => Err(ErrorKind::Unsupported.into()),
        }
    }

    pub(super) fn describe(&self) -> io::Result<Metadata> {
        self.file.metadata()
    }

    pub(super) fn is_open(&self) -> bool {
        self.is_open_but_no(Type::DGRAM)
    }

    /// A connection of the wrong type fails in a way of its own, and the server never hears of it.
    fn is_open_but_no(&self, kind: Type) -> bool {
        self.connect(kind).is_err_and(|error| error.raw_os_error() == Some(libc::EPROTOTYPE))
    }

    fn connect(&self, kind: Type) -> io::Result<Socket> {
        let socket = Socket::new(Domain::UNIX, kind, None)?;
        socket.set_nonblocking(kind != Type::STREAM)?;
        socket.connect(&SockAddr::unix(format!("/proc/self/fd/{}", self.file.as_raw_fd()))?)?;
        Ok(socket)
    }
}

/// A socket, and the user who connects to it. Servers such as PostgreSQL log in by that.
#[derive(Clone)]
pub(crate) struct UnixTarget {
    real: Arc<RealSocket>,
    user: Uid,
    group: Gid,
}

impl UnixTarget {
    pub(super) fn new(real: Arc<RealSocket>, user: u32, group: u32) -> Self {
        Self { real, user: Uid::from_raw(user), group: Gid::from_raw(group) }
    }

    pub(crate) async fn dial(&self) -> io::Result<TcpStream> {
        let (target, (done, dialled)) = (self.clone(), tokio::sync::oneshot::channel());
        // A thread of its own, whose identity ends with it.
        std::thread::Builder::new().spawn(move || done.send(target.connect_as_user()))?;
        as_tcp(dialled.await.map_err(io::Error::other)??.into())
    }

    fn connect_as_user(&self) -> io::Result<Socket> {
        // The caller has passed the checks on the file already, perhaps through a group that is not known here.
        let powers = capabilities(None)?;
        set_thread_res_gid(None, self.group, None)?;
        set_thread_res_uid(None, self.user, None)?;
        set_capabilities(None, powers)?;
        let began = Instant::now();
        loop {
            match self.real.connect(Type::STREAM) {
                Err(_) if self.real.is_open() && began.elapsed() < LISTENS_WITHIN => {
                    std::thread::sleep(Duration::from_millis(2))
                }
                connected => return connected,
            }
        }
    }
}

/// The relay only reads, writes, waits and shuts down, which is the same for both kinds of stream.
pub(super) fn as_tcp(socket: OwnedFd) -> io::Result<TcpStream> {
    let stream = std::net::TcpStream::from(socket);
    stream.set_nonblocking(true)?;
    TcpStream::from_std(stream)
}
