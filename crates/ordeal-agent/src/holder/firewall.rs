//! The holder's nftables table.
//!
//! A relayed connection has two legs: from the service to the relay over loopback, and from the relay
//! to the callee. A partition drops packets on both, so that each end's own TCP feels it.

use std::io;
use std::net::IpAddr;

use crate::launch::RELAY_PORT;
use crate::packets::queue::Queue;
use crate::packets::rule::Test::{Is, IsNot};
use crate::packets::rule::{ACK, FIN, PSH, RST, Rule, SYN, Way};
use crate::packets::table::{Chain, Enqueue, Table};
use crate::packets::{OWN_MARK, netlink};
use crate::{Direction, FaultId};

const SYN_QUEUE: u16 = 61;

/// SYNs are queued ahead of connection tracking (-200), so that one that waits leaves no trace.
const CHAINS: [Chain; 5] = [
    ("ask", "filter", libc::NF_INET_LOCAL_OUT, -320),
    ("refuse", "filter", libc::NF_INET_LOCAL_OUT, -310),
    ("intercept", "nat", libc::NF_INET_LOCAL_OUT, -110),
    ("cut_out", "filter", libc::NF_INET_LOCAL_OUT, 0),
    ("cut_in", "filter", libc::NF_INET_LOCAL_IN, 0),
];

pub(super) struct Firewall {
    table: Table,
    /// How this kernel queues a packet, once that has been found out.
    queue: Option<Enqueue>,
}

pub(super) struct Partition {
    pub(super) id: FaultId,
    pub(super) direction: Direction,
    pub(super) addresses: Vec<IpAddr>,
}

impl Firewall {
    pub(super) fn install() -> io::Result<Self> {
        Ok(Self { table: Table::install(netlink::open()?, "ordeal", &CHAINS)?, queue: None })
    }

    /// Has SYNs to peers queued from now on, if this kernel can.
    pub(super) fn queue_syns(&mut self) -> io::Result<Queue> {
        let queue = Queue::bind(netlink::open()?, SYN_QUEUE)?;
        let rules = |enqueue: Enqueue| vec![enqueue(Rule::new().to(IpAddr::from([0; 4])), SYN_QUEUE)];
        self.queue = Some(self.table.queue(("ask", "refuse"), rules)?);
        Ok(queue)
    }

    /// In a namespace that `is_sealed`, a connection that the seal lets go to a placeholder is intercepted too.
    /// Its SYN waits only if services share the namespace, so that the caller can be looked up.
    pub(super) fn intercept(&self, peers: &[IpAddr], is_sealed: bool, is_shared: bool) -> io::Result<()> {
        let others =
            || [Rule::new().mark(Is, OWN_MARK).accept(), Rule::new().tcp(IsNot).accept()].into_iter();
        let to_peers = || peers.iter().map(|&peer| Rule::new().to(peer));
        let to_placeholders = || is_sealed.then(|| Rule::new().within(&[198, 18]));
        let mut batch = self.table.batch();
        let intercepted = to_peers().chain(to_placeholders());
        batch.replace("intercept", others().chain(intercepted.map(|rule| rule.redirect(RELAY_PORT))));
        if let Some(queue) = self.queue {
            let not_opening = Rule::new().tcp_flags(SYN | ACK, IsNot, SYN).accept();
            let waiting = to_peers().chain(to_placeholders().filter(|_| is_shared));
            let queued = waiting.map(|rule| queue(rule, SYN_QUEUE));
            batch.replace("ask", others().chain([not_opening]).chain(queued));
        }
        batch.commit()
    }

    /// Makes these the only partitions.
    pub(super) fn partition(&self, partitions: &[Partition]) -> io::Result<()> {
        let (mut batch, mut incoming, mut outgoing) = (self.table.batch(), Vec::new(), Vec::new());
        for Partition { id, direction, addresses } in partitions {
            batch.add_counter(&counter_name(*id));
            for &address in addresses {
                let going = |way| Rule::new().tcp(Is).opened_to(address, way);
                // The service's packets are dropped as they come in from loopback: a drop on the
                // way out would be reported to the sender.
                if *direction != Direction::Replies {
                    incoming.push((id, going(Way::FromOpener)));
                    outgoing.push((id, going(Way::FromOpener).to(address)));
                }
                if *direction != Direction::Requests {
                    incoming.push((id, going(Way::ToOpener)));
                }
            }
        }
        for (chain, rules) in [("cut_in", incoming), ("cut_out", outgoing)] {
            // A bare acknowledgement of earlier traffic is dropped too, but proves nothing. All
            // counting comes first, so that partitions that overlap each get their proof.
            let counted = rules.iter().map(|(id, rule)| {
                rule.clone().tcp_flags(SYN | PSH | FIN | RST, IsNot, 0).count(&counter_name(**id))
            });
            batch.replace(chain, counted.chain(rules.iter().map(|(_, rule)| rule.clone().discard())));
        }
        batch.commit()
    }

    /// How many packets a partition has dropped.
    pub(super) fn dropped(&self, id: FaultId) -> io::Result<u64> {
        self.table.count(&counter_name(id))
    }

    /// Removes the counter of a partition that is over.
    pub(super) fn remove_counter(&self, id: FaultId) -> io::Result<()> {
        let mut batch = self.table.batch();
        batch.remove_counter(&counter_name(id));
        batch.commit()
    }
}

fn counter_name(id: FaultId) -> String {
    format!("fault{}", id.0)
}
