//! What passes inside a holder's namespace, between the services that share it.

use std::io;

use serde::{Deserialize, Serialize};
use socket2::Socket;

use crate::launch::{DNS_PORT, GATEWAY_PORT};
use crate::packets::{netlink, sockets};
use crate::side::ports::PortCounter;
use crate::side::unix::{self, NamedSocket};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct LocalTraffic {
    /// The packets to each port since the last time.
    pub(crate) ports: Vec<(u16, u64)>,
    pub(crate) sockets: Vec<NamedSocket>,
}

#[derive(Default)]
pub(super) struct Loopback(Option<PortCounter>);

impl Loopback {
    /// If the namespace `is_shared`, each port that is listened on now is counted from now on.
    pub(super) fn survey(&mut self, is_shared: bool) -> io::Result<LocalTraffic> {
        // A kernel without the module lists none, and a new connection still shows on the socket's file.
        let sockets = unix::list(Socket::new).unwrap_or_default();
        if !is_shared {
            return Ok(LocalTraffic { ports: Vec::new(), sockets });
        }
        let counter = match &mut self.0 {
            Some(counter) => counter,
            none => none.insert(PortCounter::install(netlink::open()?)?),
        };
        let open = sockets::list(std::process::id(), [sockets::TCP, sockets::UDP].as_flattened());
        let listening = open.into_iter().filter(|it| it.is_listening).map(|it| it.port);
        counter.add(listening.filter(|port| !(GATEWAY_PORT..=DNS_PORT).contains(port)))?;
        Ok(LocalTraffic { ports: counter.take()?, sockets })
    }

    pub(super) fn forget(&mut self) -> io::Result<()> {
        self.0.as_mut().map_or(Ok(()), PortCounter::clear)
    }
}
