//! An nftables table, and batches of changes to it.

use std::io;

use socket2::Socket;

use super::netlink::{self, APPEND, Attributes, CREATE};
use super::rule::Test::Is;
use super::rule::{COUNTER_OBJECT, Rule};
use super::{REFUSED_MARK, UNREACHABLE_MARK};

const SUBSYSTEM: u16 = 10;
const NEW_TABLE: u16 = 0;
const NEW_CHAIN: u16 = 3;
const NEW_RULE: u16 = 6;
const DELETE_RULE: u16 = 8;
const NEW_OBJECT: u16 = 18;
const GET_OBJECT: u16 = 19;
const DELETE_OBJECT: u16 = 20;

/// Name, type, hook and priority.
pub(crate) type Chain = (&'static str, &'static str, i32, i32);

/// Ends a rule by sending its packets to a queue.
pub(crate) type Enqueue = fn(Rule, u16) -> Rule;

pub(crate) struct Table {
    socket: Socket,
    family: i32,
    name: &'static str,
}

impl Table {
    /// Makes the table and its chains. They stay for good, since removing a chain drops queued packets.
    pub(crate) fn install(socket: Socket, name: &'static str, chains: &[Chain]) -> io::Result<Self> {
        Self { socket, family: libc::NFPROTO_INET, name }.create(chains, &Attributes::new())
    }

    /// Makes a table with one chain, which sees each frame that leaves by these interfaces.
    pub(crate) fn on_egress(
        socket: Socket,
        name: &'static str,
        chain: &'static str,
        interfaces: &[&str],
    ) -> io::Result<Self> {
        const EGRESS: i32 = 1;
        let (devices, device) = (4, 1);
        let listed = interfaces.iter().fold(Attributes::new(), |listed, name| listed.text(device, name));
        let table = Self { socket, family: libc::NFPROTO_NETDEV, name };
        table.create(&[(chain, "filter", EGRESS, 0)], &Attributes::new().nested(devices, listed))
    }

    fn create(self, chains: &[Chain], devices: &Attributes) -> io::Result<Self> {
        let mut batch = self.batch();
        batch.add(NEW_TABLE, CREATE, self.named());
        for &(chain, chain_type, hook_number, hook_priority) in chains {
            let (name, hook, kind, number, priority) = (3, 4, 7, 1, 2);
            let place =
                devices.clone().number(number, hook_number as u32).number(priority, hook_priority as u32);
            let body = self.named().text(name, chain).nested(hook, place).text(kind, chain_type);
            batch.add(NEW_CHAIN, CREATE, body);
        }
        batch.commit()?;
        Ok(self)
    }

    pub(crate) fn batch(&self) -> Batch<'_> {
        Batch { table: self, messages: Vec::new() }
    }

    /// Gives the chain `ask` rules that queue packets, and has the later chain `refuse` carry out the
    /// queue's refusals. Returns the way in which this kernel queues.
    pub(crate) fn queue(
        &self,
        (ask, refuse): (&str, &str),
        rules: impl Fn(Enqueue) -> Vec<Rule>,
    ) -> io::Result<Enqueue> {
        let attempt = |enqueue: Enqueue| {
            let mut batch = self.batch();
            batch.replace(ask, rules(enqueue));
            batch.replace(
                refuse,
                [
                    Rule::new().mark(Is, REFUSED_MARK).tcp(Is).reject_with_reset(),
                    Rule::new().mark(Is, UNREACHABLE_MARK).reject_as_unreachable(),
                ],
            );
            batch.commit().map(|()| enqueue)
        };
        // A refusal takes the kernel some 20 ms, and more kernels have the target.
        attempt(Rule::queue_by_target).or_else(|_| attempt(Rule::queue))
    }

    /// How many packets a counter has seen.
    pub(crate) fn count(&self, counter: &str) -> io::Result<u64> {
        let (data, packets) = (4, 2);
        let answer = netlink::exchange(&self.socket, &self.request(GET_OBJECT, 0, self.counter(counter)))?;
        let count = netlink::bodies(&answer, SUBSYSTEM << 8 | NEW_OBJECT)
            .find_map(|body| netlink::attribute(netlink::attribute(body, data)?, packets)?.first_chunk());
        count.copied().map(u64::from_be_bytes).ok_or_else(|| io::Error::other("the kernel sent no count"))
    }

    fn request(&self, kind: u16, flags: u16, body: Attributes) -> Vec<u8> {
        netlink::message(SUBSYSTEM << 8 | kind, flags, self.family as u8, 0, body)
    }

    fn named(&self) -> Attributes {
        Attributes::new().text(1, self.name)
    }

    fn counter(&self, counter: &str) -> Attributes {
        let (name, kind) = (2, 3);
        self.named().text(name, counter).number(kind, COUNTER_OBJECT)
    }
}

/// Changes that the kernel applies all at once or not at all.
pub(crate) struct Batch<'a> {
    table: &'a Table,
    messages: Vec<u8>,
}

impl Batch<'_> {
    pub(crate) fn replace(&mut self, chain: &str, rules: impl IntoIterator<Item = Rule>) {
        let (chain_name, expressions) = (2, 4);
        let in_chain = self.table.named().text(chain_name, chain);
        self.add(DELETE_RULE, 0, in_chain.clone());
        for rule in rules {
            self.add(NEW_RULE, CREATE | APPEND, in_chain.clone().nested(expressions, rule.0));
        }
    }

    pub(crate) fn add_counter(&mut self, counter: &str) {
        let data = 4;
        self.add(NEW_OBJECT, CREATE, self.table.counter(counter).nested(data, Attributes::new()));
    }

    pub(crate) fn remove_counter(&mut self, counter: &str) {
        self.add(DELETE_OBJECT, 0, self.table.counter(counter));
    }

    pub(crate) fn commit(self) -> io::Result<()> {
        const BEGIN: u16 = 16;
        const END: u16 = 17;
        let bracket = |kind| netlink::message(kind, 0, 0, SUBSYSTEM, Attributes::new());
        let messages = [bracket(BEGIN), self.messages, bracket(END)].concat();
        netlink::exchange(&self.table.socket, &messages).map(drop)
    }

    fn add(&mut self, kind: u16, flags: u16, body: Attributes) {
        self.messages.extend(self.table.request(kind, flags, body));
    }
}
