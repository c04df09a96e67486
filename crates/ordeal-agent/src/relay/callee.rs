//! Where a connection leads, so that another can be made to the same place.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use tokio::net::TcpStream;

use super::Relay;
use crate::control::inquiry::Link;
use crate::socket;

#[derive(Clone)]
pub(crate) enum Callee {
    Tcp(SocketAddr),
    #[cfg(target_os = "linux")]
    Unix(crate::gateway::UnixTarget),
    StandIn(Link),
    Gone,
}

impl Callee {
    pub(crate) async fn dial(&self, relay: &Relay) -> io::Result<TcpStream> {
        match (self, relay.runner()) {
            (Self::Tcp(address), _) => socket::dial(*address, relay.0.mark).await,
            #[cfg(target_os = "linux")]
            (Self::Unix(target), _) => target.dial().await,
            (Self::StandIn(link), Some(runner)) => runner.stand_in(link).await,
            _ => Err(io::Error::new(ErrorKind::NotConnected, "the callee had gone")),
        }
    }

    pub(super) fn port(&self) -> u16 {
        match self {
            Self::Tcp(address) => address.port(),
            Self::StandIn(link) => link.port,
            _ => 0,
        }
    }
}
