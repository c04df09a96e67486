//! The seal's nftables table.

use std::io;
use std::net::IpAddr;

use socket2::{Domain, Type};

use super::{Namespace, dns};
use crate::launch::DNS_PORT;
use crate::packets::netlink;
use crate::packets::queue::Queue;
use crate::packets::rule::Rule;
use crate::packets::rule::Test::Is;
use crate::packets::table::{Chain, Enqueue, Table};

const QUEUE: u16 = 62;

/// They come after connection tracking (-200), and see a destination before Docker's rules change it (-100).
const CHAINS: [Chain; 3] = [
    ("ask", "filter", libc::NF_INET_LOCAL_OUT, -160),
    ("refuse", "filter", libc::NF_INET_LOCAL_OUT, -150),
    ("dns", "nat", libc::NF_INET_LOCAL_OUT, -120),
];

pub(crate) struct Rules {
    table: Table,
    /// What always passes.
    settled: Vec<Rule>,
}

impl Rules {
    /// Has queries to `name_servers` come to the guard, and queues every other new flow.
    pub(super) fn install<N: Namespace>(namespace: &N, name_servers: &[IpAddr]) -> io::Result<(Self, Queue)> {
        let open = || {
            let netfilter = Some(libc::NETLINK_NETFILTER.into());
            netlink::prepare(namespace.socket(Domain::from(libc::AF_NETLINK), Type::RAW, netfilter)?)
        };
        let (queue, table) = (Queue::bind(open()?, QUEUE)?, Table::install(open()?, "ordeal_seal", &CHAINS)?);
        let own = N::MARK.map(|mark| Rule::new().mark(Is, mark));
        let queries = name_servers.iter().flat_map(|server| {
            [libc::IPPROTO_UDP, libc::IPPROTO_TCP]
                .map(|over| Rule::new().to(*server).at_port(over, dns::PORT))
        });
        let mut batch = table.batch();
        let redirected = queries.clone().map(|query| query.redirect(DNS_PORT));
        batch.replace("dns", own.clone().map(Rule::accept).into_iter().chain(redirected));
        batch.commit()?;

        let under_way = [Rule::new().established(), Rule::new().answering()];
        let settled = under_way.into_iter().chain(own).chain(queries).chain(Rule::link_upkeep()).collect();
        let rules = Self { table, settled };
        rules.pass(&[])?;
        Ok((rules, queue))
    }

    /// Lets these pass without being queued, in place of those of the last time.
    pub(crate) fn pass(&self, inside: &[Rule]) -> io::Result<()> {
        let rules = |enqueue: Enqueue| {
            let passed = self.settled.iter().chain(inside).cloned().map(Rule::accept);
            passed.chain([enqueue(Rule::new(), QUEUE)]).collect()
        };
        self.table.queue(("ask", "refuse"), rules).map(drop)
    }
}
