//! Follows the output of every container as it starts.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::TryStreamExt;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::io::ReaderStream;

use super::api::{self, Cluster, Refusal, text};
use super::pods::Pods;
use super::sidecar;
use crate::logs::{Channel, Logs};

/// In a namespace that was running already, what was printed before is left out.
pub(super) async fn follow(
    cluster: Cluster,
    namespace: String,
    mut pods: watch::Receiver<Pods>,
    logs: Arc<Logs>,
    mut is_old: bool,
) {
    let (mut followed, mut readers) = (HashSet::new(), JoinSet::new());
    loop {
        {
            let now = pods.borrow_and_update();
            for (instance, pod) in now.placed() {
                for status in pod.all_statuses().filter(|status| status["name"] != sidecar::CONTAINER) {
                    let current =
                        Some(&status["containerID"]).filter(|_| status["state"]["waiting"].is_null());
                    // One may have started and ended between two looks at the pod.
                    let previous = Some(&status["lastState"]["terminated"]["containerID"]);
                    for (id, which) in [(previous, "previous"), (current, "follow")] {
                        let is_new =
                            id.is_some_and(|id| id.is_string() && followed.insert(text(id).to_owned()));
                        if !is_new || is_old && which == "previous" {
                            continue;
                        }
                        let resource = format!(
                            "pods/{}/log?{which}=true&container={}",
                            pod.name(),
                            text(&status["name"])
                        );
                        let path =
                            api::path("v1", &namespace, &resource) + if is_old { "&tailLines=0" } else { "" };
                        let (cluster, logs, service) =
                            (cluster.clone(), logs.clone(), ordeal_core::service_of(instance).to_owned());
                        readers.spawn(async move {
                            read(&cluster, &path, &service, &logs).await.map_err(|_| logs.miss(&service))
                        });
                    }
                }
            }
            is_old &= !now.listed;
        }
        while readers.try_join_next().is_some() {}
        if pods.changed().await.is_err() {
            return;
        }
    }
}

async fn read(cluster: &Cluster, path: &str, service: &str, logs: &Logs) -> Result<(), Refusal> {
    // Kubernetes does not tell the two streams apart.
    logs.follow(
        service,
        ReaderStream::new(cluster.stream(path).await?).map_ok(|chunk| (Channel::Stdout, chunk)),
    )
    .await;
    Ok(())
}
