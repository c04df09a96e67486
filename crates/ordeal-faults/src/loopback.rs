//! Listens where only this machine can connect.

use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};

pub(crate) fn listen() -> io::Result<TcpListener> {
    listen_on(0)
}

pub(crate) fn listen_on(port: u16) -> io::Result<TcpListener> {
    let socket = tokio::net::TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
    socket.listen(4096)
}

/// Failures, such as running out of descriptors, pass with time.
pub(crate) async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((accepted, _)) => return accepted,
            Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
}
