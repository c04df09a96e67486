//! The holder's nftables table.
//!
//! A relayed connection has two legs: from the service to the relay over loopback, and from the relay
//! to the callee. A partition drops packets on both, so that each end's own TCP feels it.

use std::io;
use std::net::IpAddr;

use socket2::Socket;

use super::netlink::{self, APPEND, Attributes, CREATE};
use super::rule::Test::{Is, IsNot};
use super::rule::{ACK, COUNTER_OBJECT, FIN, PSH, RST, Rule, SYN, Way};
use crate::launch::RELAY_PORT;
use crate::{Direction, FaultId};

/// Marks the relay's own connections, which are not intercepted again.
pub(super) const OWN_MARK: u32 = 0x0dea_1001;
/// Marks a queued SYN that the callee refused.
pub(super) const REFUSED_MARK: u32 = 0x0dea_1002;
/// Marks a queued SYN whose callee has no route.
pub(super) const UNREACHABLE_MARK: u32 = 0x0dea_1003;
pub(super) const SYN_QUEUE: u16 = 61;

const TABLE: &str = "ordeal";
const SUBSYSTEM: u16 = 10;
const NEW_TABLE: u16 = 0;
const NEW_CHAIN: u16 = 3;
const NEW_RULE: u16 = 6;
const DELETE_RULE: u16 = 8;
const NEW_OBJECT: u16 = 18;
const GET_OBJECT: u16 = 19;
const DELETE_OBJECT: u16 = 20;

/// Name, type, hook and priority. SYNs are queued ahead of connection tracking (-200), so that one
/// that waits leaves no trace.
const CHAINS: [(&str, &str, i32, i32); 5] = [
    ("ask", "filter", libc::NF_INET_LOCAL_OUT, -320),
    ("refuse", "filter", libc::NF_INET_LOCAL_OUT, -310),
    ("intercept", "nat", libc::NF_INET_LOCAL_OUT, -110),
    ("cut_out", "filter", libc::NF_INET_LOCAL_OUT, 0),
    ("cut_in", "filter", libc::NF_INET_LOCAL_IN, 0),
];

pub(super) struct Firewall {
    socket: Socket,
    /// How this kernel queues a packet, once that has been found out.
    queue: Option<fn(Rule, u16) -> Rule>,
}

pub(super) struct Partition {
    pub(super) id: FaultId,
    pub(super) direction: Direction,
    pub(super) addresses: Vec<IpAddr>,
}

impl Firewall {
    /// Makes the table and its chains. They stay for good, since removing a chain drops queued packets.
    pub(super) fn install() -> io::Result<Self> {
        let mut batch = Batch::default();
        batch.add(NEW_TABLE, CREATE, in_table());
        for (chain, chain_type, hook_number, hook_priority) in CHAINS {
            let (name, hook, kind, number, priority) = (3, 4, 7, 1, 2);
            let place =
                Attributes::new().number(number, hook_number as u32).number(priority, hook_priority as u32);
            batch.add(
                NEW_CHAIN,
                CREATE,
                in_table().text(name, chain).nested(hook, place).text(kind, chain_type),
            );
        }
        let firewall = Self { socket: netlink::open()?, queue: None };
        firewall.commit(batch)?;
        Ok(firewall)
    }

    /// Has SYNs to peers queued from now on, if this kernel can.
    pub(super) fn queue_syns(&mut self) -> io::Result<()> {
        let attempt = |queue: fn(Rule, u16) -> Rule| {
            let mut batch = Batch::default();
            batch.replace("ask", [queue(Rule::new().to(IpAddr::from([0; 4])), SYN_QUEUE)]);
            batch.replace(
                "refuse",
                [
                    Rule::new().mark(Is, REFUSED_MARK).tcp(Is).reject_with_reset(),
                    Rule::new().mark(Is, UNREACHABLE_MARK).reject_as_unreachable(),
                ],
            );
            self.commit(batch).map(|()| queue)
        };
        self.queue = Some(attempt(Rule::queue).or_else(|_| attempt(Rule::queue_by_target))?);
        Ok(())
    }

    pub(super) fn intercept(&self, peers: &[IpAddr]) -> io::Result<()> {
        let others =
            || [Rule::new().mark(Is, OWN_MARK).accept(), Rule::new().tcp(IsNot).accept()].into_iter();
        let to_peers = || peers.iter().map(|&peer| Rule::new().to(peer));
        let mut batch = Batch::default();
        batch.replace("intercept", others().chain(to_peers().map(|rule| rule.redirect(RELAY_PORT))));
        if let Some(queue) = self.queue {
            let not_opening = Rule::new().tcp_flags(SYN | ACK, IsNot, SYN).accept();
            let queued = to_peers().map(|rule| queue(rule, SYN_QUEUE));
            batch.replace("ask", others().chain([not_opening]).chain(queued));
        }
        self.commit(batch)
    }

    /// Makes these the only partitions.
    pub(super) fn partition(&self, partitions: &[Partition]) -> io::Result<()> {
        let (mut batch, mut incoming, mut outgoing) = (Batch::default(), Vec::new(), Vec::new());
        for Partition { id, direction, addresses } in partitions {
            let data = 4;
            batch.add(NEW_OBJECT, CREATE, counter(*id).nested(data, Attributes::new()));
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
        self.commit(batch)
    }

    /// How many packets a partition has dropped.
    pub(super) fn dropped(&self, id: FaultId) -> io::Result<u64> {
        let (data, packets) = (4, 2);
        let answer = netlink::exchange(&self.socket, &request(GET_OBJECT, 0, counter(id)))?;
        let count = netlink::bodies(&answer, SUBSYSTEM << 8 | NEW_OBJECT)
            .find_map(|body| netlink::attribute(netlink::attribute(body, data)?, packets)?.first_chunk());
        count.copied().map(u64::from_be_bytes).ok_or_else(|| io::Error::other("the kernel sent no count"))
    }

    /// Removes the counter of a partition that is over.
    pub(super) fn remove_counter(&self, id: FaultId) -> io::Result<()> {
        let mut batch = Batch::default();
        batch.add(DELETE_OBJECT, 0, counter(id));
        self.commit(batch)
    }

    fn commit(&self, batch: Batch) -> io::Result<()> {
        const BEGIN: u16 = 16;
        const END: u16 = 17;
        let bracket = |kind| netlink::message(kind, 0, 0, SUBSYSTEM, Attributes::new());
        netlink::exchange(&self.socket, &[bracket(BEGIN), batch.0, bracket(END)].concat()).map(drop)
    }
}

/// Changes that the kernel applies all at once or not at all.
#[derive(Default)]
struct Batch(Vec<u8>);

impl Batch {
    fn add(&mut self, kind: u16, flags: u16, body: Attributes) {
        self.0.extend(request(kind, flags, body));
    }

    fn replace(&mut self, chain: &str, rules: impl IntoIterator<Item = Rule>) {
        let (chain_name, expressions) = (2, 4);
        let in_chain = in_table().text(chain_name, chain);
        self.add(DELETE_RULE, 0, in_chain.clone());
        for rule in rules {
            self.add(NEW_RULE, CREATE | APPEND, in_chain.clone().nested(expressions, rule.0));
        }
    }
}

fn request(kind: u16, flags: u16, body: Attributes) -> Vec<u8> {
    netlink::message(SUBSYSTEM << 8 | kind, flags, libc::NFPROTO_INET as u8, 0, body)
}

fn in_table() -> Attributes {
    Attributes::new().text(1, TABLE)
}

fn counter(id: FaultId) -> Attributes {
    let (name, kind) = (2, 3);
    in_table().text(name, &counter_name(id)).number(kind, COUNTER_OBJECT)
}

fn counter_name(id: FaultId) -> String {
    format!("fault{}", id.0)
}
