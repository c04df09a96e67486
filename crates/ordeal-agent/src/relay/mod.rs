//! Carries connections between services, records their calls and injects faults into them.

mod callee;
mod connection;
mod edge;
mod end;
mod ledger;
mod outbox;
mod resend;
mod serve;
mod state;
mod strike;
mod tls;

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;

use self::state::{Armed, State};
use self::tls::Memory;
use crate::control::inquiry::Inquirer;
use crate::control::pool::Pool;
use crate::proof::Proof;
use crate::{Action, Error, Fault, FaultId, Firing, Hit, Observed, Release, Token};
pub(crate) use callee::Callee;
pub use edge::Edge;
pub(crate) use tls::signer;

/// Longer than any step of a fault, each of which has its own limit.
const FINISH_WITHIN: Duration = Duration::from_secs(20);

/// The proxy that a holder runs, usable in any process. Clones share their faults and records.
///
/// Without a holder's packet rules, a partition stalls bytes instead of dropping packets.
#[derive(Clone, Default)]
pub struct Relay(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    /// Rung whenever a fault changes.
    bell: watch::Sender<()>,
    /// The firewall mark for connections that the relay opens itself.
    mark: Option<u32>,
    /// Without it, TLS is left closed.
    runner: OnceLock<Inquirer>,
    tls: Memory,
}

impl Relay {
    /// A relay with no faults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Says where [`inquiry::serve`](crate::inquiry::serve) listens. From then on TLS is opened.
    pub fn inquire_at(&self, runner: SocketAddr, token: &Token) {
        self.0.runner.get_or_init(|| Inquirer::new(runner, token.clone()));
    }

    pub(crate) fn runner(&self) -> Option<&Inquirer> {
        self.0.runner.get()
    }

    /// Takes what has been seen since the last time.
    pub fn observe(&self) -> Observed {
        self.state().observe()
    }

    /// Arms a fault. A fault on a link is in force when this returns.
    pub async fn arm(&self, fault: Fault) -> Result<FaultId, Error> {
        fault.check()?;
        let id = self.state().next_fault_id();
        self.arm_as(id, fault, None).await;
        Ok(id)
    }

    /// Waits until the fault has taken effect, which may be never.
    pub async fn fired(&self, id: FaultId) -> Hit {
        self.wait_for(|state| state.faults.get(&id)?.hit.clone()).await
    }

    /// Lets go of the reply that a [`HoldReply`](crate::CallAction::HoldReply) fault holds.
    pub async fn release(&self, id: FaultId, release: Release) -> Result<(), Error> {
        self.change(id, |armed| armed.release = Some(release)).ok_or_else(|| id.unknown())?;
        self.finished(id).await
    }

    /// Lifts the fault and says whether it took effect. A delayed request has been delivered when
    /// this returns.
    pub async fn heal(&self, id: FaultId) -> Result<Firing, Error> {
        let (proof, fault) = self.lift(id).await?;
        Ok(proof.outcome(&fault))
    }

    /// Cuts every connection, discards what is held, lifts every fault and forgets every call.
    pub async fn forget(&self) {
        self.state().faults.clear();
        self.cut(|_| true, None).await;
        self.state().forget_calls();
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn with_mark(mark: u32) -> Self {
        Self(Arc::new(Shared { mark: Some(mark), ..Shared::default() }))
    }

    /// `gateway` numbers the calls, so that replicas count as one caller.
    pub(crate) async fn arm_as(&self, id: FaultId, fault: Fault, gateway: Option<Arc<Pool>>) {
        let (relay, expires) = (self.clone(), fault.expires);
        let expiry = tokio::spawn(async move {
            tokio::time::sleep(expires).await;
            relay.change(id, |armed| armed.lifted = true);
        });
        self.state().insert(id, Armed::new(fault.clone(), gateway, expiry.abort_handle()));
        self.ring();
        if fault.action == Action::Reset {
            let cut = self.cut(|edge| edge.suffers(&fault), Some(&fault.label)).await;
            self.change(id, |armed| {
                armed.proof.count = cut.len() as u64;
                armed.hit = cut.into_iter().next();
            });
        }
    }

    pub(crate) async fn lift(&self, id: FaultId) -> Result<(Proof, Fault), Error> {
        self.change(id, |armed| armed.lifted = true);
        self.finished(id).await?;
        let state = self.state();
        state
            .faults
            .get(&id)
            .map(|armed| (armed.proof.clone(), armed.fault.clone()))
            .ok_or_else(|| id.unknown())
    }

    /// Resets the chosen connections and says whose they were.
    async fn cut(&self, chosen: impl Fn(&Edge) -> bool, label: Option<&str>) -> Vec<Hit> {
        let mut doomed = Vec::new();
        for open in self.state().connections.values_mut().filter(|open| chosen(&open.edge)) {
            open.cut = true;
            open.cut_by = label.map(str::to_owned);
            doomed.push(open.edge.instances.clone());
        }
        self.ring();
        self.wait_for(|state| state.connections.values().all(|open| !open.cut).then_some(())).await;
        doomed
    }

    async fn finished(&self, id: FaultId) -> Result<(), Error> {
        let idle = self.wait_for(|state| state.faults.get(&id).is_none_or(|armed| !armed.busy).then_some(()));
        tokio::time::timeout(FINISH_WITHIN, idle)
            .await
            .map_err(|_| Error::failed("finish a fault", "its connection is stuck"))
    }

    async fn wait_for<T>(&self, found: impl Fn(&State) -> Option<T>) -> T {
        let mut bell = self.0.bell.subscribe();
        loop {
            if let Some(found) = found(&self.state()) {
                return found;
            }
            // The sender lives as long as `self`.
            let _ = bell.changed().await;
        }
    }

    fn change<T>(&self, id: FaultId, change: impl FnOnce(&mut Armed) -> T) -> Option<T> {
        let result = self.state().faults.get_mut(&id).map(change);
        self.ring();
        result
    }

    fn ring(&self) {
        self.0.bell.send_replace(());
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock()
    }
}
