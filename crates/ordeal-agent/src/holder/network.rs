//! Who the peers are and which are cut off, kept in step with the packet rules.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::{Duration, Instant};

use super::firewall::{Firewall, Partition};
use super::retransmits;
use crate::{Direction, Error, FaultId, Hit, Instance};

const MAX_PARTITIONS_REMEMBERED: usize = 256;
/// TCP doubles its pause, so it tries again within as long as the partition lasted, plus this.
const RESEND_MARGIN: Duration = Duration::from_secs(2);

pub(super) struct Network {
    firewall: Firewall,
    own: Option<Instance>,
    peers: Vec<Instance>,
    cuts: BTreeMap<FaultId, Cut>,
}

struct Cut {
    callee: String,
    direction: Direction,
    since: Instant,
    healed: bool,
    /// Packets that the kernel's counter does not hold: queued SYNs, and after the heal all of them.
    dropped: u64,
    /// After the heal, until when TCP may still be making up for it.
    resending_until: Option<Instant>,
}

impl Network {
    pub(super) fn new(firewall: Firewall) -> Self {
        Self { firewall, own: None, peers: Vec::new(), cuts: BTreeMap::new() }
    }

    pub(super) fn set_peers(
        &mut self,
        own: Instance,
        mut peers: Vec<Instance>,
        is_sealed: bool,
    ) -> Result<(), Error> {
        for peer in &mut peers {
            peer.addresses.retain(|address| !own.addresses.contains(address));
        }
        let is_shared = !own.guests.is_empty();
        (self.own, self.peers) = (Some(own), peers);
        let of_peers = self.peers.iter().flat_map(|peer| peer.addresses.iter().copied());
        let addresses: Vec<_> = of_peers.chain(self.shared_addresses()).collect();
        self.firewall
            .intercept(&addresses, is_sealed, is_shared)
            .and_then(|()| self.apply(None))
            .map_err(rules_failed)
    }

    /// Where the services that share this network reach each other.
    fn shared_addresses(&self) -> impl Iterator<Item = IpAddr> {
        let shared = self.own.iter().filter(|own| !own.guests.is_empty());
        shared.flat_map(|own| {
            own.addresses.iter().copied().chain([Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()])
        })
    }

    /// Whether a connection to this address stays inside a network that services share.
    pub(super) fn is_shared_at(&self, address: IpAddr) -> bool {
        self.shared_addresses().any(|shared| shared == address)
    }

    pub(super) fn own(&self) -> Option<&Instance> {
        self.own.as_ref()
    }

    /// Whether a partition stops a new connection. If so, its SYN counts as dropped.
    pub(super) fn drops_syn_to(&mut self, address: IpAddr) -> bool {
        let Some(peer) = self.peers.iter().find(|peer| peer.addresses.contains(&address)) else {
            return false;
        };
        let cuts = self.cuts.values_mut().filter(|cut| !cut.healed && peer.hosts(&cut.callee));
        cuts.map(|cut| cut.dropped += 1).count() > 0
    }

    pub(super) fn partition(
        &mut self,
        id: FaultId,
        callee: String,
        direction: Direction,
    ) -> Result<(), Error> {
        if self.cuts.len() >= MAX_PARTITIONS_REMEMBERED {
            let oldest = self.cuts.iter().find(|(_, cut)| cut.healed).map(|(&id, _)| id);
            self.cuts.retain(|&id, _| Some(id) != oldest);
        }
        let cut = Cut {
            callee,
            direction,
            since: Instant::now(),
            healed: false,
            dropped: 0,
            resending_until: None,
        };
        self.cuts.insert(id, cut);
        self.apply(None).map_err(|cause| {
            self.cuts.remove(&id);
            rules_failed(cause)
        })
    }

    pub(super) fn knows(&self, id: FaultId) -> bool {
        self.cuts.contains_key(&id)
    }

    pub(super) fn hit(&self, id: FaultId) -> Result<Option<Hit>, Error> {
        let (Some(own), Some(cut)) = (&self.own, self.cuts.get(&id)) else { return Ok(None) };
        let counted = if cut.healed { 0 } else { self.firewall.dropped(id).map_err(rules_failed)? };
        Ok((cut.dropped + counted > 0).then(|| Hit { caller: own.name.clone(), callee: cut.callee.clone() }))
    }

    /// Ends a partition and says how many packets it dropped. `None` if the fault is no partition.
    pub(super) fn heal(&mut self, id: FaultId) -> Result<Option<u64>, Error> {
        if self.cuts.get(&id).is_some_and(|cut| !cut.healed) {
            let counted =
                self.apply(Some(id)).and_then(|()| self.firewall.dropped(id)).map_err(rules_failed)?;
            self.cuts.entry(id).and_modify(|cut| {
                cut.healed = true;
                cut.dropped += counted;
                cut.resending_until = Some(Instant::now() + cut.since.elapsed() + RESEND_MARGIN);
            });
            self.firewall.remove_counter(id).map_err(rules_failed)?;
        }
        Ok(self.cuts.get(&id).map(|cut| cut.dropped))
    }

    /// How many sockets have yet to send again what a healed partition dropped.
    pub(super) fn still_resending(&mut self) -> Result<usize, Error> {
        let now = Instant::now();
        let recovering =
            self.cuts.values().filter(|cut| cut.resending_until.is_some_and(|until| until > now));
        let addresses: Vec<_> = recovering.flat_map(|cut| self.addresses_of(&cut.callee)).collect();
        if addresses.is_empty() {
            return Ok(0);
        }
        let count =
            retransmits::count(&addresses).map_err(|cause| Error::failed("list TCP sockets", cause))?;
        if count == 0 {
            self.cuts.values_mut().for_each(|cut| cut.resending_until = None);
        }
        Ok(count)
    }

    pub(super) fn forget(&mut self) -> Result<(), Error> {
        for id in self.cuts.keys().copied().collect::<Vec<_>>() {
            self.heal(id)?;
        }
        self.cuts.clear();
        Ok(())
    }

    fn apply(&self, except: Option<FaultId>) -> io::Result<()> {
        let in_force = self.cuts.iter().filter(|&(&id, cut)| !cut.healed && Some(id) != except);
        let partition = |(&id, cut): (&FaultId, &Cut)| Partition {
            id,
            direction: cut.direction,
            addresses: self.addresses_of(&cut.callee),
        };
        self.firewall.partition(&in_force.map(partition).collect::<Vec<_>>())
    }

    pub(super) fn peer_at(&self, address: IpAddr) -> Option<&Instance> {
        self.peers.iter().find(|peer| peer.addresses.contains(&address))
    }

    fn addresses_of(&self, service: &str) -> Vec<IpAddr> {
        self.peers.iter().filter(|peer| peer.hosts(service)).flat_map(|peer| peer.addresses.clone()).collect()
    }
}

fn rules_failed(cause: io::Error) -> Error {
    Error::failed("apply packet rules", cause)
}
