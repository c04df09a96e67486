//! The agents of one copy, and the names that they go by in the cluster.

use std::sync::Arc;
use std::time::Duration;

use ordeal_agent::{Gateway, Instance, Observed, Seal, Token};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::links::{Links, Responder};
use crate::{RuntimeError, loopback, random_hex};

pub(super) const CONTAINER: &str = "ordeal-agent";
/// On the pods that are Ordeal's own.
pub(super) const ROLE_LABEL: &str = "dev.ordeal.role";
const COLLECT_EVERY: Duration = Duration::from_millis(500);

pub(super) const POD: &str = "ordeal-probe";

pub(super) struct Agents {
    pub(super) gateway: Gateway,
    pub(super) responder: Arc<Responder>,
    pub(super) token: Token,
    pub(super) listener: tokio::net::TcpListener,
    /// What the gateway was last told. It is locked while it is told.
    pub(super) introduced: Mutex<Members>,
    /// What was seen while the app started, until it is observed.
    pub(super) early: parking_lot::Mutex<Vec<Observed>>,
}

impl Agents {
    pub(super) fn new(links: Arc<Links>) -> Result<Self, RuntimeError> {
        let failed = |cause| RuntimeError::failed("listen on 127.0.0.1", cause);
        let (listener, token) = (loopback::listen().map_err(failed)?, Token::new(random_hex(64)?));
        let gateway = Gateway::new(listener.local_addr().map_err(failed)?, token.clone());
        let responder = Responder::new(links, token.clone());
        Ok(Self {
            gateway,
            responder,
            token,
            listener,
            introduced: Mutex::default(),
            early: Default::default(),
        })
    }

    /// Collects what the sidecars see while the app starts. On a busy node, a Job's sidecar can be gone before
    /// the pod's status shows that the Job has ended.
    pub(super) async fn collect_until(&self, started: &CancellationToken) {
        while started.run_until_cancelled(tokio::time::sleep(COLLECT_EVERY)).await.is_some() {
            if self.introduced.try_lock().is_ok_and(|members| !members.instances.is_empty()) {
                let seen = self.gateway.observe().await;
                self.early.lock().extend(seen);
            }
        }
    }
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct Members {
    pub(super) instances: Vec<Instance>,
    pub(super) seal: Option<Seal>,
}
