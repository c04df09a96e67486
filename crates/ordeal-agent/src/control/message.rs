//! What is said on a control connection.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Fault, FaultId, Release, Signal, Survey, Token};

/// Raised whenever a message changes, since an image may be older than the runner.
pub(crate) const VERSION: u32 = 8;

/// One running instance of a service, which has a holder.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance {
    /// `worker`, or `worker#2` when the service has replicas.
    pub name: String,
    /// The service.
    pub service: String,
    /// Its address on each of its networks. The gateway reaches the holder at the first.
    pub addresses: Vec<IpAddr>,
    /// The other instances that use its network.
    pub guests: Vec<Member>,
    /// The services whose calls to other instances are reported with their bytes.
    pub recorded: Vec<String>,
}

#[cfg(target_os = "linux")]
impl Instance {
    /// Itself, without its guests.
    pub(crate) fn member(&self) -> Member {
        Member { instance: self.name.clone(), service: self.service.clone() }
    }

    /// All who use its network, itself first.
    pub(crate) fn members(&self) -> Vec<Member> {
        [self.member()].into_iter().chain(self.guests.iter().cloned()).collect()
    }

    /// Whether a service uses its network.
    pub(crate) fn hosts(&self, service: &str) -> bool {
        self.service == service || self.guests.iter().any(|guest| guest.service == service)
    }
}

/// One of several instances that share something.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// As in [`Instance::name`].
    pub instance: String,
    /// Its service.
    pub service: String,
}

/// A folder in which one service may make a Unix socket for another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SocketFolder {
    /// Where the gateway has it.
    pub path: PathBuf,
    /// Those that mount it.
    pub members: Vec<Member>,
}

/// What the instances may reach beside each other.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seal {
    /// Outside hosts, each at one port or at all: an address, a name in lower case, or `*.` and a domain.
    pub allow: Vec<(String, Option<u16>)>,
    /// Outside hosts for which the runner has stubs, written alike. They are never reached, even if allowed.
    pub stubs: Vec<(String, Option<u16>)>,
    /// Outside hosts that stay blocked, where the runner would otherwise take their mail.
    pub ignore: Vec<(String, Option<u16>)>,
    /// Addresses that belong to the copy, and to no instance.
    pub inside: Vec<IpAddr>,
    /// For each instance, the names of the copy's services. Docker's name server must know every one, since
    /// it passes on what it does not. In a pod they are the names of the Services.
    pub names: BTreeMap<String, Vec<String>>,
    /// Names such as `bank.NAMESPACE.svc` that the cluster resolves as another host, and that host.
    pub aliases: Vec<(String, String)>,
    /// Only the copy is on its networks, so the multicast by which its services find each other stays inside.
    pub has_private_networks: bool,
}

/// What a holder is told of its copy.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Peers {
    pub(crate) own: Instance,
    pub(crate) peers: Vec<Instance>,
    /// Addresses that some instance has had.
    pub(crate) former: Vec<IpAddr>,
    /// With this holder's names alone.
    pub(crate) seal: Option<Seal>,
}

/// The first message of every connection.
#[derive(Serialize, Deserialize)]
pub(crate) struct Hello {
    pub(crate) version: u32,
    pub(crate) token: Token,
}

/// A request to the gateway. Each is answered with a `Result` of the type noted.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ToGateway {
    /// `()`
    Ping,
    /// `()`, after which the connection is a tunnel.
    Connect { host: String, port: u16 },
    /// `()`, after which the connection is a tunnel.
    AcceptTelemetry,
    /// `()`, after which the connection is a tunnel.
    AcceptInquiries,
    /// `()`
    RelaySockets(Vec<SocketFolder>),
    /// `()`
    SetSeal(Seal),
    /// `Vec<String>`
    SetInstances(Vec<Instance>),
    /// `Observed`
    Observe,
    /// `FaultId`
    Arm(Fault),
    /// `Hit`
    Fired(FaultId),
    /// `()`
    Release(FaultId, Release),
    /// `Firing`
    Heal(FaultId),
    /// `()`
    Forget,
    /// `u64`: a holder has seen a call that the fault aims at, and asks which one it is.
    Count(FaultId),
    /// `bool`: whether it exists. If so, the connection becomes a tunnel that carries it.
    ReadFile(String),
    /// `()`
    Snapshot(String),
    /// `()`
    Restore(String),
    /// `u32`: how many processes of this instance it reached.
    Signal(String, Signal),
    /// `Vec<Sighting>`
    Survey(Survey),
}

/// A request to a holder. Each is answered with a `Result` of the type noted.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ToHolder {
    /// `Vec<String>`: what this kernel cannot preserve.
    SetPeers(Box<Peers>),
    /// `Observed`
    Observe,
    /// `()`
    Arm { id: FaultId, fault: Fault, gateway: SocketAddr },
    /// `Hit`
    Fired(FaultId),
    /// `()`
    Release(FaultId, Release),
    /// `u32`
    Signal(Signal),
    /// `LocalTraffic`
    Survey { is_shared: bool },
    /// `Proof`
    Heal(FaultId),
    /// `()`
    Forget,
}
