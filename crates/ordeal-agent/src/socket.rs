//! Socket operations that several parts share.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket, TcpStream, UdpSocket};

/// Makes closing the socket send a reset.
pub(crate) fn reset_on_close(stream: &TcpStream) {
    // This fails only on a socket that is already dead.
    let _ = SockRef::from(stream).set_linger(Some(Duration::ZERO));
}

/// Carries bytes between two connections, unseen, until both end.
pub(crate) async fn join(mut one: TcpStream, mut other: TcpStream) {
    // A socket that refuses this is dead or a Unix one.
    let _ = (one.set_nodelay(true), other.set_nodelay(true));
    if tokio::io::copy_bidirectional(&mut one, &mut other).await.is_err() {
        reset_on_close(&one);
        reset_on_close(&other);
    }
}

/// Connects, with a firewall mark on every packet if one is given.
pub(crate) async fn dial(address: SocketAddr, mark: Option<u32>) -> io::Result<TcpStream> {
    let socket = open_for(address)?;
    if let Some(mark) = mark {
        #[cfg(target_os = "linux")]
        SockRef::from(&socket).set_mark(mark)?;
        #[cfg(not(target_os = "linux"))]
        return Err(io::Error::other(format!("the firewall mark {mark} needs Linux")));
    }
    socket.set_nodelay(true)?;
    socket.connect(address).await
}

/// A UDP socket that can be connected to `address`.
pub(crate) async fn datagrams_for(address: SocketAddr) -> io::Result<UdpSocket> {
    let any: IpAddr =
        if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    UdpSocket::bind((any, 0)).await
}

pub(crate) fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = open_for(address)?;
    socket.set_reuseaddr(true)?;
    if address.is_ipv6() && address.ip().is_unspecified() {
        SockRef::from(&socket).set_only_v6(false)?;
    }
    socket.bind(address)?;
    socket.listen(4096)
}

/// Waits for a connection. Failures, such as running out of descriptors, pass with time.
pub(crate) async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
}

fn open_for(address: SocketAddr) -> io::Result<TcpSocket> {
    if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }
}
