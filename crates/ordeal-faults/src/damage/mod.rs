//! The life of a fault, in any runtime. Each is one task that does the damage, waits for the heal or its
//! expiry, and undoes it, so that none depends on anyone awaiting it.

mod service;
mod start_up;
#[cfg(feature = "agent")]
mod traffic;

use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, join_all};
use ordeal_core::{Fault, Firing};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

#[cfg(feature = "kubernetes")]
pub(crate) use self::service::UNTOLD;
pub(crate) use self::service::{KILLED, ServiceFault, Stop, Unit, not_running};
pub(crate) use self::start_up::StartUp;
#[cfg(feature = "agent")]
pub(crate) use self::traffic::Traffic;
use crate::{ActiveFault, RuntimeError};

pub(crate) type Outcome = Result<Firing, RuntimeError>;

/// How a fault's task and its owner signal each other. Each token is cancelled when its name comes true.
#[derive(Clone, Default)]
pub(crate) struct Cues {
    in_place: CancellationToken,
    pub(crate) fired: CancellationToken,
    pub(crate) healed: CancellationToken,
    /// Nothing of it is left, though its task may still wait for the service to return.
    pub(crate) undone: CancellationToken,
}

impl Cues {
    /// Says that the fault is in place, and waits until it is to be lifted.
    pub(crate) async fn until_lifted(&self, expires: Duration) {
        self.in_place.cancel();
        let _ = tokio::time::timeout(expires, self.healed.cancelled()).await;
    }

    /// Does a fault's work, unless the copy that it is done to goes first.
    pub(crate) async fn unless_retired(
        &self,
        retired: &CancellationToken,
        work: impl Future<Output = Outcome>,
    ) -> Outcome {
        tokio::select! {
            biased;
            () = retired.cancelled() => {
                let reason = "the application was reset before the heal".to_owned();
                Ok(if self.fired.is_cancelled() { Firing::Partly(reason) } else { Firing::Missed(reason) })
            }
            firing = work => firing,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Injected {
    cues: Cues,
    outcome: Shared<BoxFuture<'static, Outcome>>,
}

impl Injected {
    pub(crate) fn spawn<F>(work: impl FnOnce(Cues) -> F) -> Self
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        let cues = Cues::default();
        let task = tokio::spawn(work(cues.clone()));
        let outcome =
            task.map(|ended| ended.unwrap_or_else(|cause| Err(RuntimeError::failed("run a fault", cause))));
        Self { cues, outcome: outcome.boxed().shared() }
    }

    /// Waits until it is in place, or has turned out not to fire.
    pub(crate) async fn in_place(self) -> Result<Box<dyn ActiveFault>, RuntimeError> {
        // If the caller gives up now, nobody is left to heal it.
        let heal_if_dropped = self.cues.healed.clone().drop_guard();
        tokio::select! {
            biased;
            () = self.cues.in_place.cancelled() => {}
            ended = self.outcome.clone() => drop(ended?),
        }
        heal_if_dropped.disarm();
        Ok(Box::new(self))
    }
}

#[async_trait]
impl ActiveFault for Injected {
    async fn fired(&self) {
        self.cues.fired.cancelled().await;
    }

    async fn heal(&self) -> Outcome {
        self.cues.healed.cancel();
        self.outcome.clone().await
    }
}

/// Faults that removing the copy would not undo.
#[derive(Default)]
pub(crate) struct Outstanding(Mutex<Vec<Injected>>);

impl Outstanding {
    pub(crate) fn keep(&self, fault: Injected) -> Injected {
        let mut faults = self.0.lock();
        faults.retain(|fault| fault.outcome.peek().is_none());
        faults.push(fault.clone());
        fault
    }

    pub(crate) async fn heal_all(&self) -> Result<(), RuntimeError> {
        let unseen = |fault: &&Injected| fault.outcome.peek().is_none();
        let faults: Vec<Injected> = self.0.lock().iter().filter(unseen).cloned().collect();
        let healed =
            join_all(faults.iter().map(|fault| fault.cues.undone.run_until_cancelled(fault.heal()))).await;
        healed.into_iter().flatten().try_for_each(|healed| healed.map(drop))
    }
}

/// The error for a fault that `cannot_inject` would have refused.
pub(crate) fn refused(fault: &Fault, reason: &str) -> RuntimeError {
    RuntimeError::Invalid(format!("{} cannot be injected: {reason}", fault.kind))
}
