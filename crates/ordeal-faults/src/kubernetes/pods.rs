//! The pods of a namespace as they change, and which instance each is.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use serde_json::Value as Json;
use tokio::sync::watch;
use tokio_util::codec::{FramedRead, LinesCodec};

use super::api;
use super::api::{Cluster, Refusal, items, text};
use super::pod::Pod;
use super::run::Run;
use crate::RuntimeError;

const MOST_FAILED_LISTS: u32 = 5;

/// What is known of the pods now.
#[derive(Clone, Default)]
pub(super) struct Pods {
    /// By uid.
    pub(super) all: BTreeMap<String, Pod>,
    /// The uid of each instance's pod. A new pod takes the place that is free.
    places: BTreeMap<String, String>,
    pub(super) listed: bool,
    /// Why they are no longer known.
    pub(super) lost: Option<RuntimeError>,
}

impl Pods {
    pub(super) fn of(&self, instance: &str) -> Option<&Pod> {
        self.all.get(self.places.get(instance)?)
    }

    pub(super) fn placed(&self) -> impl Iterator<Item = (&String, &Pod)> {
        self.places.iter().filter_map(|(instance, uid)| Some((instance, self.all.get(uid)?)))
    }

    /// The pods of a service, or the one of an instance.
    pub(super) fn named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Pod> {
        self.placed()
            .filter(move |(it, _)| *it == name || ordeal_core::service_of(it) == name)
            .map(|(_, pod)| pod)
    }

    fn place(&mut self, run: &Run) {
        let is_usable = |pod: &Pod| {
            pod.is_present() && (!pod.has_ended() || pod.has_succeeded() || pod.owner().0 == "Pod")
        };
        self.places.retain(|_, uid| self.all.get(uid).is_some_and(is_usable));
        let mut pods: Vec<&Pod> = self.all.values().filter(|pod| is_usable(pod)).collect();
        pods.sort_by_key(|pod| pod.name());
        for pod in pods {
            let instances =
                run.layout.workload(pod.owner().1).map(|workload| workload.instances()).unwrap_or_default();
            let free = instances.into_iter().find(|instance| !self.places.contains_key(instance));
            if let Some(free) = free.filter(|_| self.places.values().all(|uid| uid != pod.uid())) {
                self.places.insert(free, pod.uid().to_owned());
            }
        }
    }
}

/// Keeps `pods` up to date for as long as it is polled.
pub(super) async fn follow(run: Arc<Run>, cluster: Cluster, namespace: String, pods: watch::Sender<Pods>) {
    let mut failures = 0;
    loop {
        match follow_once(&run, &cluster, &api::path("v1", &namespace, "pods"), &pods).await {
            Ok(()) => failures = 0,
            Err(refusal) if failures >= MOST_FAILED_LISTS || refusal.code == Some(403) => {
                return pods.send_modify(|pods| pods.lost = Some(refusal.during("watch the pods")));
            }
            Err(_) => failures += 1,
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

/// The server ends a watch whenever it likes.
async fn follow_once(
    run: &Run,
    cluster: &Cluster,
    path: &str,
    pods: &watch::Sender<Pods>,
) -> Result<(), Refusal> {
    let list = cluster.get(path).await?;
    pods.send_modify(|pods| {
        pods.all =
            items(&list["items"]).iter().cloned().map(Pod).map(|pod| (pod.uid().to_owned(), pod)).collect();
        pods.listed = true;
        pods.place(run);
    });
    let since = text(&list["metadata"]["resourceVersion"]);
    let request = format!("{path}?watch=true&resourceVersion={since}&timeoutSeconds=240");
    let mut events = Box::pin(FramedRead::new(cluster.stream(&request).await?, LinesCodec::new()));
    while let Ok(Some(event)) = events.try_next().await {
        let mut event: Json = serde_json::from_str(&event).unwrap_or_default();
        let exists = match text(&event["type"]) {
            "ADDED" | "MODIFIED" => true,
            "DELETED" => false,
            _ => break,
        };
        let pod = Pod(event["object"].take());
        pods.send_modify(|pods| {
            if exists {
                pods.all.insert(pod.uid().to_owned(), pod)
            } else {
                pods.all.remove(pod.uid())
            };
            pods.place(run);
        });
    }
    Ok(())
}
