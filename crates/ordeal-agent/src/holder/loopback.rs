//! What passes inside a holder's namespace, between the services that share it.

use std::collections::BTreeMap;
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
    /// How many connections since then had an end that was guessed, by the instance in whose network it is.
    pub(crate) guesses: BTreeMap<String, u64>,
}

#[derive(Default)]
pub(super) struct Loopback {
    counter: Option<PortCounter>,
    guesses: BTreeMap<String, u64>,
}

impl Loopback {
    pub(super) fn count_guess(&mut self, network: &str) {
        *self.guesses.entry(network.to_owned()).or_default() += 1;
    }

    /// If the namespace `is_shared`, each port that is listened on now is counted from now on.
    pub(super) fn survey(&mut self, is_shared: bool) -> io::Result<LocalTraffic> {
        // A kernel without the module lists none, and a new connection still shows on the socket's file.
        let sockets = unix::list(Socket::new).unwrap_or_default();
        let guesses = std::mem::take(&mut self.guesses);
        if !is_shared {
            return Ok(LocalTraffic { ports: Vec::new(), sockets, guesses });
        }
        let counter = match &mut self.counter {
            Some(counter) => counter,
            none => none.insert(PortCounter::install(netlink::open()?)?),
        };
        let open = sockets::list(std::process::id(), [sockets::TCP, sockets::UDP].as_flattened());
        let listening = open.into_iter().filter(|it| it.is_listening).map(|it| it.port);
        counter.add(listening.filter(|port| !(GATEWAY_PORT..=DNS_PORT).contains(port)))?;
        Ok(LocalTraffic { ports: counter.take()?, sockets, guesses })
    }

    pub(super) fn forget(&mut self) -> io::Result<()> {
        self.guesses.clear();
        self.counter.as_mut().map_or(Ok(()), PortCounter::clear)
    }
}
