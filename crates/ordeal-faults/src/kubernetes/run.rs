//! What every copy of one run in a cluster shares.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use ordeal_agent::Seal;
use ordeal_core::FaultKind;
use parking_lot::Mutex;
use serde_json::Value as Json;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use super::api::Cluster;
use super::kubeconfig::Pinned;
use super::layout::Layout;
use super::namespace;
use super::namespace::Namespaces;
use crate::RuntimeError;
use crate::damage::Outstanding;
use crate::links::Links;

/// What every copy is made from.
pub(super) struct Run {
    pub(super) id: String,
    pub(super) source: Source,
    pub(super) layout: Layout,
    pub(super) context: Option<String>,
    pub(super) agent_image: Option<String>,
    /// `None` if the namespace is the user's own, or the configuration does without.
    pub(super) seal: Option<Seal>,
    /// TLS and the stand-ins.
    pub(super) seen_links: Arc<Links>,
    /// Set once the seal has been seen to hold.
    pub(super) probed: OnceCell<()>,
    pub(super) chaos_mesh: bool,
    /// The labels that give a throwaway namespace the user's Pod Security level.
    pub(super) pod_security: serde_json::Map<String, Json>,
    /// Whether a `[[fault]]` runs its commands on this machine.
    pub(super) heals_here: bool,
    pub(super) kubeconfigs: Mutex<Option<Pinned>>,
    pub(super) links: Vec<(String, String)>,
    pub(super) start_within: Duration,
    pub(super) opentelemetry: bool,
    pub(super) notes: Mutex<Vec<String>>,
    pub(super) cluster: OnceCell<Cluster>,
    pub(super) namespaces: Namespaces,
    /// Numbers the namespaces and the Chaos Mesh objects.
    pub(super) made: AtomicU32,
    pub(super) chaos: Outstanding,
    /// Kinds of fault that Chaos Mesh failed to inject, each with its reason.
    pub(super) beyond_chaos_mesh: Mutex<Vec<(FaultKind, String)>>,
    pub(super) ended: CancellationToken,
}

pub(super) enum Source {
    /// To apply into a throwaway namespace.
    Manifests(Vec<Json>),
    Attached(String),
}

impl Run {
    pub(super) async fn cluster(&self) -> Result<&Cluster, RuntimeError> {
        let connect = async || {
            let cluster = Cluster::connect(self.context.clone()).await?;
            // Failing to remove what other runs left is not this run's failure.
            let _ = namespace::remove_dead(&cluster).await;
            Ok(cluster)
        };
        self.cluster.get_or_try_init(connect).await
    }

    /// Writes a kubeconfig that leads to this namespace alone.
    pub(super) fn pin(&self, cluster: &Cluster, namespace: &str) -> Result<PathBuf, RuntimeError> {
        let mut kept = self.kubeconfigs.lock();
        let pinned = kept.take().map_or_else(|| Pinned::new(self.heals_here), Ok)?;
        kept.insert(pinned).write(&cluster.access, namespace)
    }

    pub(super) fn new_name(&self) -> String {
        format!("ordeal-{}-{}", self.id, self.made.fetch_add(1, std::sync::atomic::Ordering::Relaxed) + 1)
    }
}
