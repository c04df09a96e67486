//! One namespace that the app runs in, from a reset to the next.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value as Json;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::agents::Agents;
use super::api::Cluster;
use super::exec::{FileServer, PodApi};
use super::pod::Pod;
use super::pods::Pods;
use super::run::{Run, Source};
use super::streams::Streams;
use super::{api, logs, namespace, pods};
use crate::damage::Outstanding;
use crate::logs::Logs;
use crate::{RuntimeError, Unready};

pub(super) struct Life {
    pub(super) run: Arc<Run>,
    pub(super) cluster: Cluster,
    pub(super) api: PodApi,
    pub(super) streams: Streams,
    pub(super) namespace: String,
    /// For the user's commands.
    pub(super) kubeconfig: PathBuf,
    pub(super) pods: watch::Sender<Pods>,
    /// The Service objects, with their addresses.
    pub(super) fronts: Mutex<Vec<Json>>,
    /// The names that stand for another host, and that host.
    pub(super) aliases: Mutex<Vec<(String, String)>>,
    pub(super) logs: Arc<Logs>,
    pub(super) log_doubts: logs::Doubts,
    pub(super) agents: Option<Agents>,
    /// Those that are idle, by container.
    pub(super) file_servers: Mutex<HashMap<String, FileServer>>,
    pub(super) chaos: Outstanding,
    pub(super) retired: CancellationToken,
}

impl Life {
    pub(super) async fn open(run: &Arc<Run>) -> Result<Arc<Self>, RuntimeError> {
        let cluster = run.cluster().await?.clone();
        let (namespace, is_attached) = match &run.source {
            Source::Attached(namespace) => (namespace.clone(), true),
            Source::Manifests(_) => (namespace::create(run, &cluster).await?, false),
        };
        let pods = watch::Sender::default();
        let life = Arc::new(Self {
            run: run.clone(),
            api: PodApi::namespaced(cluster.client.clone(), &namespace),
            kubeconfig: run.pin(&cluster, &namespace)?,
            streams: Streams::new(pods.subscribe()),
            pods,
            fronts: Mutex::default(),
            aliases: Mutex::default(),
            logs: Arc::default(),
            log_doubts: logs::Doubts::default(),
            agents: run.agent_image.as_ref().map(|_| Agents::new(run.seen_links.clone())).transpose()?,
            file_servers: Mutex::default(),
            chaos: Outstanding::default(),
            retired: run.ended.child_token(),
            cluster: cluster.clone(),
            namespace: namespace.clone(),
        });
        life.spawn(pods::follow(run.clone(), cluster.clone(), namespace.clone(), life.pods.clone()));
        if run.layout.unknown_secrets.is_empty() {
            let (pods, logs) = (life.pods.subscribe(), (life.logs.clone(), life.log_doubts.clone()));
            life.spawn(logs::follow(cluster.clone(), namespace.clone(), pods, logs, is_attached));
        }
        if !is_attached {
            life.spawn(namespace::keep_alive(run.clone(), cluster, namespace));
        }
        Ok(life)
    }

    pub(super) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.retired.clone().run_until_cancelled_owned(work));
    }

    pub(super) fn unready_in(&self, pods: &Pods) -> Vec<Unready> {
        let instances = self.run.layout.workloads.iter().flat_map(|workload| workload.instances());
        let unready = |service: String| {
            let problem = pods.of(&service).map_or(Some("has no pod".to_owned()), Pod::problem)?;
            Some(Unready::new(service, problem))
        };
        instances.filter_map(unready).collect()
    }

    /// The pods, unless Ordeal has lost track of them.
    pub(super) fn known<T>(&self, read: impl FnOnce(&Pods) -> T) -> Result<T, RuntimeError> {
        let pods = self.pods.borrow();
        pods.lost.clone().map_or_else(|| Ok(read(&pods)), Err)
    }

    /// Waits until something is found in the pods; `None` if time runs out first.
    pub(super) async fn until<T>(
        &self,
        within: Duration,
        find: impl Fn(&Pods) -> Option<T>,
    ) -> Result<Option<T>, RuntimeError> {
        let mut changes = self.pods.subscribe();
        let found = async {
            loop {
                if let Some(found) = self.known(&find)? {
                    return Ok(found);
                }
                // The sender is in `self`, so this cannot fail.
                let _ = changes.changed().await;
            }
        };
        tokio::time::timeout(within, found).await.ok().transpose()
    }

    /// Waits until a pod of Ordeal's own runs.
    pub(super) async fn addresses_of(&self, name: &str) -> Result<Vec<IpAddr>, RuntimeError> {
        let running = |pods: &Pods| {
            pods.all.values().find(|pod| pod.name() == name && pod.is_running()).map(Pod::addresses)
        };
        let found = self.until(self.run.start_within, running).await?;
        found.ok_or_else(|| RuntimeError::failed(format!("start the pod {name}"), "it is still not running"))
    }

    pub(super) fn path(&self, resource: &str) -> String {
        api::path("v1", &self.namespace, resource)
    }

    /// Lifts its faults, and begins to remove it if it is Ordeal's own.
    pub(super) async fn end(&self) -> Result<(), RuntimeError> {
        let healed = self.chaos.heal_all().await;
        self.retired.cancel();
        self.file_servers.lock().clear();
        match self.run.source {
            Source::Manifests(_) => healed.and(namespace::discard(&self.cluster, &self.namespace).await),
            Source::Attached(_) => healed,
        }
    }
}
