//! Counts the packets with data that pass some ports on loopback, other than on the agent's own connections.

use std::collections::BTreeMap;
use std::io;

use socket2::Socket;

use crate::packets::OWN_MARK;
use crate::packets::rule::Test::Is;
use crate::packets::rule::{PSH, Rule};
use crate::packets::table::Table;

/// A UDP socket from here up is taken for a client's, whose port the kernel picked.
const FIRST_EPHEMERAL_PORT: u16 = 32_768;

pub(crate) struct PortCounter {
    table: Table,
    /// Each port, and its count when that was last taken.
    ports: BTreeMap<u16, u64>,
}

impl PortCounter {
    /// `socket` is one of netfilter's.
    pub(crate) fn install(socket: Socket) -> io::Result<Self> {
        // After the redirection to the relay, so that a relayed call is not taken for one to a local port.
        let chain = ("count", "filter", libc::NF_INET_LOCAL_OUT, 10);
        Ok(Self { table: Table::install(socket, "ordeal_loopback", &[chain])?, ports: BTreeMap::new() })
    }

    /// Counts at these ports too.
    pub(crate) fn add(&mut self, ports: impl IntoIterator<Item = u16>) -> io::Result<()> {
        let new: Vec<u16> = ports.into_iter().filter(|port| !self.ports.contains_key(port)).collect();
        if new.is_empty() {
            return Ok(());
        }
        let mut batch = self.table.batch();
        new.iter().for_each(|port| batch.add_counter(&counter_name(*port)));
        let counting = self.ports.keys().chain(&new).flat_map(|&port| {
            let local = || Rule::new().over_loopback();
            // A bare acknowledgement may come long after its data.
            let segments = [local().at_port(libc::IPPROTO_TCP, port), local().sent_from_tcp_port(port)]
                .map(|rule| rule.tcp_flags(PSH, Is, PSH));
            let datagrams = (port < FIRST_EPHEMERAL_PORT).then(|| local().at_port(libc::IPPROTO_UDP, port));
            segments.into_iter().chain(datagrams).map(move |rule| rule.count(&counter_name(port)))
        });
        let own = [
            Rule::new().mark(Is, OWN_MARK).set_connection_mark(OWN_MARK),
            Rule::new().connection_mark(OWN_MARK).accept(),
        ];
        batch.replace("count", own.into_iter().chain(counting));
        batch.commit()?;
        self.ports.extend(new.into_iter().map(|port| (port, 0)));
        Ok(())
    }

    /// The ports that have had packets since the last time, and how many.
    pub(crate) fn take(&mut self) -> io::Result<Vec<(u16, u64)>> {
        let mut used = Vec::new();
        for (&port, taken) in &mut self.ports {
            let count = self.table.count(&counter_name(port))?;
            let more = count.saturating_sub(std::mem::replace(taken, count));
            used.extend((more > 0).then_some((port, more)));
        }
        Ok(used)
    }

    /// Stops counting.
    pub(crate) fn clear(&mut self) -> io::Result<()> {
        if self.ports.is_empty() {
            return Ok(());
        }
        let mut batch = self.table.batch();
        batch.replace("count", []);
        std::mem::take(&mut self.ports)
            .into_keys()
            .for_each(|port| batch.remove_counter(&counter_name(port)));
        batch.commit()
    }
}

fn counter_name(port: u16) -> String {
    format!("port{port}")
}
