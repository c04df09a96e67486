//! The seal on a holder's own namespace.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use parking_lot::Mutex;
use socket2::{Domain, Protocol, Socket, Type};
use tokio::task::JoinSet;

use super::raw_frames::{self, RawFrames};
use crate::packets::OWN_MARK;
use crate::packets::queue::Answer;
use crate::packets::rule::Rule;
use crate::seal::{Guard, Names, Namespace};
use crate::{Blocked, Instance, Seal};

pub(super) struct Sealed {
    guard: Arc<Guard<Own>>,
    frames: Option<RawFrames>,
    _tasks: JoinSet<()>,
}

struct Own {
    service: String,
    /// Addresses that instances had once. A call to one is a stale address, and no call to the outside.
    former: Mutex<Vec<IpAddr>>,
}

impl Namespace for Own {
    const MARK: Option<u32> = Some(OWN_MARK);

    fn socket(&self, domain: Domain, kind: Type, protocol: Option<Protocol>) -> io::Result<Socket> {
        Socket::new(domain, kind, protocol)
    }

    fn caller(&self, _: SocketAddr, _: &str) -> String {
        self.service.clone()
    }
}

impl Sealed {
    pub(super) fn install(service: &str, seal: &Seal, is_in_pod: bool) -> io::Result<Self> {
        // Only programs that forge frames use a packet socket, so an older kernel is not refused over it.
        // A pod does without the capability instead.
        let may_forge = is_in_pod || seal.allow.iter().any(|(host, _)| host == raw_frames::DESTINATION);
        let frames = if may_forge { None } else { RawFrames::drop_all().ok() };
        let (own, mut tasks) =
            (Own { service: service.to_owned(), former: Mutex::default() }, JoinSet::new());
        let guard = Guard::install(own, Names::of_this_machine(is_in_pod), &mut tasks)?;
        let reader = guard.clone();
        tasks.spawn(async move {
            while let Ok(packet) = reader.queue.next().await {
                let to = packet.to.ip();
                let answer = if reader.namespace.former.lock().contains(&to) {
                    Answer::Unreachable
                } else if is_own_group(to) && reader.names.lock().seal.has_private_networks {
                    Answer::Pass
                } else {
                    reader.judge(&packet)
                };
                reader.queue.answer(packet, answer);
            }
        });
        Ok(Self { guard, frames, _tasks: tasks })
    }

    pub(super) fn update(&self, mut seal: Seal, peers: &[Instance], former: Vec<IpAddr>) -> io::Result<()> {
        let addresses: Vec<IpAddr> = peers.iter().flat_map(|peer| peer.addresses.iter().copied()).collect();
        let inside = addresses.iter().chain(&seal.inside).map(|address| Rule::new().to(*address));
        let inside: Vec<Rule> = inside.chain([Rule::new().over_loopback()]).collect();
        let mut names = self.guard.names.lock();
        let own = std::mem::take(&mut seal.names).into_values().flatten();
        names.set_own(own.map(|name| name.to_ascii_lowercase()).collect());
        (names.seal, names.peers) = (seal, addresses);
        *self.guard.namespace.former.lock() = former;
        self.guard.rules.lock().pass(&inside)
    }

    pub(super) fn stand_in(&self, to: SocketAddr) -> Option<String> {
        self.guard.names.lock().stand_in(to)
    }

    pub(super) fn take_blocked(&self) -> Vec<Blocked> {
        let count = self.frames.as_ref().map_or(0, RawFrames::take_dropped);
        let (service, host) = (self.guard.namespace.service.clone(), raw_frames::DESTINATION.to_owned());
        let mut blocked = self.guard.take_blocked();
        blocked.extend((count > 0).then_some(Blocked { service, host, port: None, count }));
        blocked
    }
}

/// A multicast group that the engine's machine has not joined. It may be in the local ones, such as that of
/// mDNS, and in SSDP's.
fn is_own_group(address: IpAddr) -> bool {
    let IpAddr::V4(group) = address else { return false };
    group.is_multicast() && !matches!(group.octets(), [224, 0, 0, _] | [239, 255, 255, 250])
}
