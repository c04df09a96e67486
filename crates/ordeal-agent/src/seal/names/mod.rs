//! Which names are the copy's own, which are allowed, and what each address was looked up as.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::Seal;
use crate::launch::MAIL_PORTS;

/// Of names and of addresses. Beyond it, blocked names share one placeholder.
const MOST_REMEMBERED: usize = 16_384;
const FIRST_PLACEHOLDER: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

#[derive(Default)]
pub(crate) struct Names {
    pub(crate) seal: Seal,
    /// The names of the copy's services that its name server knows.
    own: HashSet<String>,
    /// Those of instances that were replaced.
    former: HashSet<String>,
    /// The addresses of the copy's services.
    pub(crate) peers: Vec<IpAddr>,
    pub(super) servers: Vec<IpAddr>,
    search: Vec<String>,
    /// A name with fewer dots is tried with the search domains first.
    ndots: usize,
    /// In a pod, the cluster's domain with a dot in front.
    cluster: Option<String>,
    hosts: Vec<(IpAddr, String)>,
    /// Names as the service meant them, which tells `a.example` with a search domain from a longer name.
    meant: HashSet<String>,
    learnt: HashMap<IpAddr, BTreeSet<String>>,
    placeholders: HashMap<String, Ipv4Addr>,
}

/// What a query asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wanted {
    Ipv4,
    Ipv6,
    Other,
}

/// What to do with a query.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Lookup {
    /// Ask the name server, and remember the addresses as this host's.
    Forward(String),
    /// Answer with these addresses, which may be none.
    Answer(Vec<IpAddr>),
    NoSuchName,
    /// Count it. The placeholder makes the call that follows show its host and port.
    Block {
        host: String,
        placeholder: Option<IpAddr>,
    },
}

impl Names {
    /// Reads this process's `resolv.conf` and `hosts`, which the service shares.
    pub(crate) fn of_this_machine(is_in_pod: bool) -> Self {
        let read = |path| String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned();
        Self::new(&read("/etc/resolv.conf"), &read("/etc/hosts"), is_in_pod)
    }

    fn new(resolv_conf: &str, hosts: &str, is_in_pod: bool) -> Self {
        let (settings, _) = resolv_conf::Config::parse_with_errors(resolv_conf.as_bytes());
        let search: Vec<String> = settings.get_last_search_or_domain().map(|domain| plain(domain)).collect();
        let mut servers: Vec<IpAddr> = settings.nameservers.iter().map(IpAddr::from).collect();
        if servers.is_empty() {
            servers.push(Ipv4Addr::LOCALHOST.into());
        }
        let entries = |line: &str| {
            let mut words = line.split('#').next()?.split_whitespace();
            let address: IpAddr = words.next()?.parse().ok()?;
            Some(words.map(|name| (address, plain(name))).collect::<Vec<_>>())
        };
        let cluster = search.iter().find_map(|domain| domain.strip_prefix("svc.")).filter(|_| is_in_pod);
        Self {
            servers,
            cluster: cluster.map(|domain| format!(".{domain}")),
            search,
            ndots: settings.ndots as usize,
            hosts: hosts.lines().filter_map(entries).flatten().collect(),
            ..Self::default()
        }
    }

    /// Says that a name stands for loopback, unless the hosts file knows better. Returns its addresses.
    pub(crate) fn add_hostname(&mut self, name: &str) -> Vec<IpAddr> {
        let name = plain(name);
        if self.in_hosts(&name).is_empty() {
            self.hosts.push((Ipv4Addr::LOCALHOST.into(), name.clone()));
        }
        self.in_hosts(&name)
    }

    pub(crate) fn set_own(&mut self, own: HashSet<String>) {
        self.former.extend(std::mem::replace(&mut self.own, own));
    }

    pub(super) fn is_own(&self, host: &str) -> bool {
        self.own.contains(host)
    }

    pub(super) fn decide(&mut self, name: &str, wanted: Wanted) -> Lookup {
        if name.ends_with(".in-addr.arpa") || name.ends_with(".ip6.arpa") {
            // A cluster's name server asks further about most pods. Docker's knows each container.
            let is_known = self.cluster.is_none() && self.peers.iter().any(|peer| reversed(*peer) == name);
            return if is_known { Lookup::Forward(name.to_owned()) } else { Lookup::NoSuchName };
        }
        // `_mongodb._tcp.db.example` asks about `db.example`.
        let mut host = name;
        while let Some((_, rest)) = host.split_once('.').filter(|_| host.starts_with('_')) {
            host = rest;
        }
        let stems = self.search.iter().filter_map(|domain| host.strip_suffix(domain)?.strip_suffix('.'));
        let stems: Vec<&str> = stems.collect();
        if let Some(cluster) = self.cluster.as_ref().filter(|cluster| host.ends_with(*cluster)) {
            let alias = self.seal.aliases.iter().find(|(alias, _)| format!("{alias}{cluster}") == host);
            if let Some((_, target)) = alias.filter(|(_, target)| !plain(target).ends_with(cluster)) {
                return self.outside(&plain(target), wanted);
            }
            stems.first().inspect(|stem| self.note_meant(stem));
            return Lookup::Forward(host.to_owned());
        }
        if let Some(known) = self.inside(host, wanted) {
            return if host == name { known } else { Lookup::NoSuchName };
        }
        let is_on_the_way = self.ndots > 0 || wanted != Wanted::Ipv4;
        if is_on_the_way
            && stems.iter().any(|stem| self.inside(stem, wanted).is_some())
            && !self.allows(host, None)
        {
            return Lookup::NoSuchName;
        }
        let is_searched = |stem: &str| (1..self.ndots).contains(&stem.matches('.').count());
        let meant =
            stems.into_iter().find(|it| self.meant.contains(*it) || self.allows(it, None) || is_searched(it));
        let meant = meant.filter(|_| !self.meant.contains(host) && !self.allows(host, None)).unwrap_or(host);
        self.outside(meant, wanted)
    }

    /// The answer for a name that is the copy's own.
    fn inside(&self, host: &str, wanted: Wanted) -> Option<Lookup> {
        let mut listed = self.in_hosts(host);
        if listed.is_empty() && (host == "localhost" || host.ends_with(".localhost")) {
            listed = vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        }
        let is_wanted =
            |address: &IpAddr| wanted == if address.is_ipv4() { Wanted::Ipv4 } else { Wanted::Ipv6 };
        if !listed.is_empty() {
            return Some(Lookup::Answer(listed.into_iter().filter(is_wanted).collect()));
        }
        if host.is_empty() {
            return Some(Lookup::Answer(Vec::new()));
        }
        match &self.cluster {
            Some(cluster) => self.is_short_cluster_name(host, cluster).then_some(Lookup::NoSuchName),
            None if !self.own.contains(host) => self.former.contains(host).then_some(Lookup::NoSuchName),
            None if self.peers.iter().any(is_wanted) => Some(Lookup::Forward(host.to_owned())),
            // Docker would pass such a query on.
            None => Some(Lookup::Answer(Vec::new())),
        }
    }

    /// A resolver tries these as they are, once a Service without a ready pod has given no address.
    fn is_short_cluster_name(&self, host: &str, cluster: &str) -> bool {
        let namespace = self.search.first().and_then(|domain| domain.split('.').next()).unwrap_or_default();
        let is_pod_of = |(pod, service): (&str, &str)| {
            self.own.contains(service)
                && pod.rsplit_once('-').is_some_and(|(_, it)| it.parse::<u32>().is_ok())
        };
        self.own.contains(host)
            || host.split_once('.').is_some_and(is_pod_of)
            || [".svc", cluster, &format!(".{namespace}")].iter().any(|ending| host.ends_with(ending))
    }

    fn outside(&mut self, host: &str, wanted: Wanted) -> Lookup {
        self.note_meant(host);
        let has_stub = is_listed(&self.seal.stubs, host, None);
        if self.allows(host, None) && !has_stub {
            return Lookup::Forward(host.to_owned());
        }
        let mut placeholder = || {
            let next = Ipv4Addr::from_bits(FIRST_PLACEHOLDER.to_bits() + self.placeholders.len() as u32);
            if self.placeholders.len() >= MOST_REMEMBERED {
                return self.placeholders.get(host).copied().unwrap_or(next).into();
            }
            IpAddr::from(*self.placeholders.entry(host.to_owned()).or_insert(next))
        };
        let placeholder = (wanted == Wanted::Ipv4).then(&mut placeholder);
        if has_stub {
            Lookup::Answer(Vec::from_iter(placeholder))
        } else {
            Lookup::Block { host: host.to_owned(), placeholder }
        }
    }

    /// The outside host behind a placeholder, if the runner stands in for it at this port.
    pub(crate) fn stand_in(&self, to: SocketAddr) -> Option<String> {
        let (host, port) = (self.placeholder_for(to.ip())?, Some(to.port()));
        let is_mail = MAIL_PORTS.contains(&to.port()) && !is_listed(&self.seal.ignore, host, port);
        (is_mail || is_listed(&self.seal.stubs, host, port)).then(|| host.to_owned())
    }

    fn placeholder_for(&self, address: IpAddr) -> Option<&str> {
        let mut placeholders = self.placeholders.iter().filter(|_| is_placeholder(address));
        placeholders.find(|(_, placeholder)| **placeholder == address).map(|(host, _)| &**host)
    }

    fn note_meant(&mut self, host: &str) {
        if self.meant.len() >= MOST_REMEMBERED {
            self.meant.clear();
        }
        self.meant.insert(host.to_owned());
    }

    pub(super) fn learn(&mut self, host: &str, address: IpAddr) {
        if self.learnt.len() >= MOST_REMEMBERED {
            self.learnt.clear();
        }
        let hosts = self.learnt.entry(address).or_default();
        if hosts.len() >= 16 {
            hosts.pop_first();
        }
        hosts.insert(host.to_owned());
    }

    /// A look-up has no port, and is allowed if any port is.
    fn allows(&self, host: &str, port: Option<u16>) -> bool {
        self.ports_of(host).any(|allowed| allowed.zip(port).is_none_or(|(allowed, port)| allowed == port))
    }

    fn ports_of(&self, host: &str) -> impl Iterator<Item = Option<u16>> {
        // `db.team` and `db.team.svc` are the usual ways to write a Service of another namespace.
        let short = self.cluster.as_ref().and_then(|cluster| host.strip_suffix(cluster));
        let spellings = [Some(host), short, short.and_then(|short| short.strip_suffix(".svc"))];
        let matches = move |allowed: &str| spellings.iter().flatten().any(|host| covers(allowed, host));
        self.seal.allow.iter().filter(move |(allowed, _)| matches(allowed)).map(|(_, port)| *port)
    }

    /// A protocol without ports passes only to a host that is allowed as a whole.
    pub(crate) fn allows_address(&self, address: IpAddr, port: Option<u16>) -> bool {
        let (written, loopback) = (address.to_string(), address.is_loopback().then_some("localhost"));
        let hosts = self.hosts_at(address).chain([written.as_str()]).chain(loopback);
        hosts.flat_map(|host| self.ports_of(host)).any(|allowed| allowed.is_none() || allowed == port)
    }

    /// Whether the name server gave this address for one of the copy's own services. That of a new instance
    /// is handed out before the holders are told of it.
    pub(super) fn is_of_own_service(&self, address: IpAddr) -> bool {
        let namespace = self.cluster.as_ref().and(self.search.first()).map(|domain| format!(".{domain}"));
        let is_own = |host: &String| {
            self.own.contains(host) || namespace.as_ref().is_some_and(|it| host.ends_with(it))
        };
        self.learnt.get(&address).is_some_and(|hosts| hosts.iter().any(is_own))
    }

    /// The name that a user would know an address by.
    pub(super) fn host_at(&self, address: IpAddr) -> String {
        let name = self.placeholder_for(address).or_else(|| self.hosts_at(address).next());
        let name = name.filter(|_| !address.is_loopback());
        name.map_or_else(|| address.to_string(), str::to_owned)
    }

    fn hosts_at(&self, address: IpAddr) -> impl Iterator<Item = &str> {
        let listed = self.hosts.iter().filter(move |(listed, _)| *listed == address).map(|(_, name)| name);
        listed.chain(self.learnt.get(&address).into_iter().flatten()).map(String::as_str)
    }

    fn in_hosts(&self, host: &str) -> Vec<IpAddr> {
        self.hosts.iter().filter(|(_, name)| name == host).map(|(address, _)| *address).collect()
    }
}

fn covers(pattern: &str, host: &str) -> bool {
    pattern.strip_prefix('*').map_or(pattern == host, |end| host.ends_with(end))
}

fn is_listed(list: &[(String, Option<u16>)], host: &str, port: Option<u16>) -> bool {
    list.iter()
        .any(|(pattern, own)| covers(pattern, host) && own.zip(port).is_none_or(|(own, port)| own == port))
}

/// A name in lower case, and without a final dot.
pub(super) fn plain(name: &str) -> String {
    name.trim_end_matches('.').to_ascii_lowercase()
}

fn reversed(address: IpAddr) -> String {
    let labels = address.to_string();
    format!("{}.in-addr.arpa", labels.rsplit('.').collect::<Vec<_>>().join("."))
}

/// Whether an address is one that blocked names are given: 198.18.0.0/15, which no real host has.
pub(crate) fn is_placeholder(address: IpAddr) -> bool {
    matches!(address, IpAddr::V4(address) if matches!(address.octets(), [198, 18 | 19, ..]))
}

#[cfg(test)]
mod tests;
