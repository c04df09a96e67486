//! One nftables rule, as a list of the kernel's expressions.
//!
//! Attribute numbers are those of `linux/netfilter/nf_tables.h`; each is named where it is used.

use std::net::IpAddr;

use super::netlink::Attributes;

pub(crate) const FIN: u8 = 0x01;
pub(crate) const SYN: u8 = 0x02;
pub(crate) const RST: u8 = 0x04;
pub(crate) const PSH: u8 = 0x08;
pub(crate) const ACK: u8 = 0x10;
pub(crate) const COUNTER_OBJECT: u32 = 1;

const REGISTER: u32 = 1;
const MARK: u32 = 3;
const CONNECTION_MARK: u32 = 3;
const NETWORK_HEADER: u32 = 1;
const TRANSPORT_HEADER: u32 = 2;

#[derive(Clone, Copy)]
pub(crate) enum Test {
    Is = 0,
    IsNot = 1,
}

/// Which way a packet goes along its connection.
#[derive(Clone, Copy)]
pub(crate) enum Way {
    FromOpener = 0,
    ToOpener = 1,
}

#[derive(Clone, Default)]
pub(crate) struct Rule(pub(crate) Attributes);

impl Rule {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    pub(crate) fn tcp(self, test: Test) -> Self {
        self.protocol(test, libc::IPPROTO_TCP)
    }

    pub(crate) fn at_port(self, protocol: i32, port: u16) -> Self {
        self.protocol(Test::Is, protocol)
            .payload(TRANSPORT_HEADER, 2, 2)
            .compare(Test::Is, &port.to_be_bytes())
    }

    pub(crate) fn sent_from_tcp_port(self, port: u16) -> Self {
        self.tcp(Test::Is).payload(TRANSPORT_HEADER, 0, 2).compare(Test::Is, &port.to_be_bytes())
    }

    pub(crate) fn arp(self) -> Self {
        const LINK_HEADER: u32 = 0;
        self.payload(LINK_HEADER, 12, 2).compare(Test::Is, &(libc::ETH_P_ARP as u16).to_be_bytes())
    }

    pub(crate) fn over_loopback(self) -> Self {
        const OIF: u32 = 5;
        self.meta(OIF).compare(Test::Is, &1_u32.to_ne_bytes())
    }

    /// The packet's flow has had an answer.
    pub(crate) fn established(self) -> Self {
        const STATE: u32 = 0;
        const ESTABLISHED: u32 = 2;
        self.then("ct", tracked(STATE)).compare(Test::Is, &ESTABLISHED.to_ne_bytes())
    }

    /// The packet answers a flow that came in.
    pub(crate) fn answering(self) -> Self {
        self.going(Way::ToOpener)
    }

    /// What the kernel sends to find its neighbours and to join multicast groups.
    pub(crate) fn link_upkeep() -> impl Iterator<Item = Self> {
        let icmpv6 = |kind| {
            Self::new()
                .protocol(Test::Is, libc::IPPROTO_ICMPV6)
                .payload(TRANSPORT_HEADER, 0, 1)
                .compare(Test::Is, &[kind])
        };
        (131..=136).chain([143]).map(icmpv6).chain([Self::new().protocol(Test::Is, libc::IPPROTO_IGMP)])
    }

    pub(crate) fn mark(self, test: Test, mark: u32) -> Self {
        self.meta(MARK).compare(test, &mark.to_ne_bytes())
    }

    pub(crate) fn connection_mark(self, mark: u32) -> Self {
        self.then("ct", tracked(CONNECTION_MARK)).compare(Test::Is, &mark.to_ne_bytes())
    }

    pub(crate) fn tcp_flags(self, mask: u8, test: Test, flags: u8) -> Self {
        let (source, destination, length, and, xor) = (1, 2, 3, 4, 5);
        let masked = Attributes::new()
            .number(source, REGISTER)
            .number(destination, REGISTER)
            .number(length, 1)
            .nested(and, value(&[mask]))
            .nested(xor, value(&[0]));
        self.payload(TRANSPORT_HEADER, 13, 1).then("bitwise", masked).compare(test, &[flags])
    }

    /// The packet is addressed to `address`, after any redirection so far.
    pub(crate) fn to(self, address: IpAddr) -> Self {
        let (offset, octets) = (if address.is_ipv4() { 16 } else { 24 }, octets(address));
        self.family_of(address)
            .payload(NETWORK_HEADER, offset, octets.len() as u32)
            .compare(Test::Is, &octets)
    }

    /// The packet is addressed to one of the IPv4 addresses that start with these bytes.
    pub(crate) fn within(self, start: &[u8]) -> Self {
        self.family_of(IpAddr::from([0; 4]))
            .payload(NETWORK_HEADER, 16, start.len() as u32)
            .compare(Test::Is, start)
    }

    /// The packet belongs to a connection that was opened to `address`, redirected or not.
    pub(crate) fn opened_to(self, address: IpAddr, way: Way) -> Self {
        const DST_IP: u32 = 20;
        const DST_IP6: u32 = 22;
        let tuple = 3;
        let target = tracked(if address.is_ipv4() { DST_IP } else { DST_IP6 });
        self.family_of(address)
            .going(way)
            .then("ct", target.bytes(tuple, &[Way::FromOpener as u8]))
            .compare(Test::Is, &octets(address))
    }

    pub(crate) fn count(self, counter: &str) -> Self {
        let (kind, name) = (1, 2);
        self.then("objref", Attributes::new().number(kind, COUNTER_OBJECT).text(name, counter))
    }

    pub(crate) fn set_mark(self, mark: u32) -> Self {
        let (key, source) = (2, 3);
        self.immediate(REGISTER, value(&mark.to_ne_bytes()))
            .then("meta", Attributes::new().number(key, MARK).number(source, REGISTER))
    }

    pub(crate) fn set_connection_mark(self, mark: u32) -> Self {
        let (key, source) = (2, 4);
        self.immediate(REGISTER, value(&mark.to_ne_bytes()))
            .then("ct", Attributes::new().number(key, CONNECTION_MARK).number(source, REGISTER))
    }

    pub(crate) fn accept(self) -> Self {
        self.verdict(libc::NF_ACCEPT)
    }

    pub(crate) fn discard(self) -> Self {
        self.verdict(libc::NF_DROP)
    }

    pub(crate) fn redirect(self, port: u16) -> Self {
        let port_register = 1;
        self.immediate(REGISTER, value(&port.to_be_bytes()))
            .then("redir", Attributes::new().number(port_register, REGISTER))
    }

    pub(crate) fn reject_with_reset(self) -> Self {
        const TCP_RST: u32 = 1;
        let kind = 1;
        self.then("reject", Attributes::new().number(kind, TCP_RST))
    }

    pub(crate) fn reject_as_unreachable(self) -> Self {
        const ICMPX_UNREACH: u32 = 2;
        const HOST_UNREACH: u8 = 2;
        let (kind, code) = (1, 2);
        self.then("reject", Attributes::new().number(kind, ICMPX_UNREACH).bytes(code, &[HOST_UNREACH]))
    }

    pub(crate) fn queue(self, queue: u16) -> Self {
        let number = 1;
        self.then("queue", Attributes::new().bytes(number, &queue.to_be_bytes()))
    }

    /// The same through the iptables target, for kernels built without the native expression.
    pub(crate) fn queue_by_target(self, queue: u16) -> Self {
        let (name, revision, info) = (1, 2, 3);
        let (queues, flags, padding) = (1_u16, 0_u16, 0_u16);
        let settings = [queue, queues, flags, padding].map(u16::to_ne_bytes).concat();
        self.then(
            "target",
            Attributes::new().text(name, "NFQUEUE").number(revision, 3).bytes(info, &settings),
        )
    }

    fn protocol(self, test: Test, protocol: i32) -> Self {
        const L4PROTO: u32 = 16;
        self.meta(L4PROTO).compare(test, &[protocol as u8])
    }

    fn going(self, way: Way) -> Self {
        const DIRECTION: u32 = 1;
        self.then("ct", tracked(DIRECTION)).compare(Test::Is, &[way as u8])
    }

    fn family_of(self, address: IpAddr) -> Self {
        const NFPROTO: u32 = 15;
        let family = if address.is_ipv4() { libc::NFPROTO_IPV4 } else { libc::NFPROTO_IPV6 };
        self.meta(NFPROTO).compare(Test::Is, &[family as u8])
    }

    fn meta(self, what: u32) -> Self {
        let (destination, key) = (1, 2);
        self.then("meta", Attributes::new().number(destination, REGISTER).number(key, what))
    }

    fn payload(self, header: u32, at: u32, bytes: u32) -> Self {
        let (destination, base, offset, length) = (1, 2, 3, 4);
        let load = Attributes::new().number(destination, REGISTER).number(base, header);
        self.then("payload", load.number(offset, at).number(length, bytes))
    }

    fn compare(self, test: Test, with: &[u8]) -> Self {
        let (source, operator, data) = (1, 2, 3);
        let comparison = Attributes::new().number(source, REGISTER).number(operator, test as u32);
        self.then("cmp", comparison.nested(data, value(with)))
    }

    fn verdict(self, decision: i32) -> Self {
        const VERDICT_REGISTER: u32 = 0;
        let (verdict, code) = (2, 1);
        let data = Attributes::new().nested(verdict, Attributes::new().number(code, decision as u32));
        self.immediate(VERDICT_REGISTER, data)
    }

    fn immediate(self, register: u32, content: Attributes) -> Self {
        let (destination, data) = (1, 2);
        self.then("immediate", Attributes::new().number(destination, register).nested(data, content))
    }

    fn then(self, expression: &str, settings: Attributes) -> Self {
        let (element, name, data) = (1, 1, 2);
        Self(self.0.nested(element, Attributes::new().text(name, expression).nested(data, settings)))
    }
}

/// Loads something that connection tracking knows.
fn tracked(what: u32) -> Attributes {
    let (destination, key) = (1, 2);
    Attributes::new().number(destination, REGISTER).number(key, what)
}

fn value(bytes: &[u8]) -> Attributes {
    Attributes::new().bytes(1, bytes)
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    }
}
