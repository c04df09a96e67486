//! Follows the output of every container as it starts.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use serde_json::Value as Json;
use tokio::sync::{RwLock, watch};
use tokio::task::JoinSet;
use tokio_util::io::ReaderStream;

use super::agents::CONTAINER;
use super::api;
use super::api::{Cluster, text};
use super::pods::Pods;
use crate::logs::{Channel, Logs};

/// How long a pod's status may lag behind the end of a container.
const END_SHOWS_WITHIN: Duration = Duration::from_secs(10);

/// Streams that have ended while their containers still seem to run.
#[derive(Clone, Default)]
pub(super) struct Doubts(Arc<RwLock<()>>);

impl Doubts {
    /// Waits until each has turned out to be either the container's end or a miss.
    pub(super) async fn settled(&self) {
        drop(self.0.write().await);
    }
}

/// In a namespace that was running already, what was printed before is left out.
pub(super) async fn follow(
    cluster: Cluster,
    namespace: String,
    mut pods: watch::Receiver<Pods>,
    (logs, doubts): (Arc<Logs>, Doubts),
    mut is_old: bool,
) {
    let (mut followed, mut readers) = (HashSet::new(), JoinSet::new());
    let watched = pods.clone();
    loop {
        {
            let now = pods.borrow_and_update();
            for (instance, pod) in now.placed() {
                for status in pod.all_statuses().filter(|status| status["name"] != CONTAINER) {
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
                        let reader = Reader {
                            cluster: cluster.clone(),
                            path: api::path("v1", &namespace, &resource),
                            service: ordeal_core::service_of(instance).to_owned(),
                            logs: logs.clone(),
                            doubts: doubts.clone(),
                        };
                        readers.spawn(reader.run(
                            id.map(text).unwrap_or_default().to_owned(),
                            watched.clone(),
                            is_old,
                        ));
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

struct Reader {
    cluster: Cluster,
    path: String,
    service: String,
    logs: Arc<Logs>,
    doubts: Doubts,
}

impl Reader {
    async fn run(self, container: String, mut pods: watch::Receiver<Pods>, is_old: bool) {
        let is_running =
            |status: &Json| status["containerID"] == container && status["state"]["running"].is_object();
        let has_ended = |pods: &Pods| pods.placed().all(|(_, pod)| !pod.all_statuses().any(is_running));
        let ended = async { drop(pods.wait_for(has_ended).await) };
        let miss = || self.logs.miss(&self.service);
        keep_reading(|again| self.read(again || is_old), ended, miss, &self.doubts).await;
    }

    async fn read(&self, from_now: bool) {
        let path = format!("{}{}", self.path, if from_now { "&tailLines=0" } else { "" });
        let Ok(stream) = self.cluster.stream(&path).await else { return self.logs.miss(&self.service) };
        // Kubernetes does not tell the two streams apart.
        self.logs
            .follow(&self.service, ReaderStream::new(stream).map_ok(|chunk| (Channel::Stdout, chunk)))
            .await;
    }
}

/// An API server, or a proxy before it, may end a stream while its container runs. Silence would then pass for a
/// clean log.
async fn keep_reading<F: Future<Output = ()>>(
    read: impl Fn(bool) -> F,
    ended: impl Future<Output = ()>,
    miss: impl Fn(),
    doubts: &Doubts,
) {
    read(false).await;
    let reopen = async {
        // One miss spoils the logs until the next reset, so later ones need hold nothing up.
        let mut doubt = Some(doubts.0.read().await);
        loop {
            tokio::time::sleep(END_SHOWS_WITHIN).await;
            miss();
            drop(doubt.take());
            read(true).await;
        }
    };
    tokio::select! {
        () = ended => {}
        () = reopen => {}
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use super::*;

    /// The reads and the misses, if every stream ends at once and the container ends later.
    async fn with_end_after(time: Duration) -> (Vec<bool>, u32) {
        let (reads, misses) = (RefCell::new(Vec::new()), Cell::new(0));
        let read = |again| {
            reads.borrow_mut().push(again);
            async {}
        };
        let miss = || misses.set(misses.get() + 1);
        keep_reading(read, tokio::time::sleep(time), miss, &Doubts::default()).await;
        (reads.into_inner(), misses.get())
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_that_ends_before_its_container_is_reported_and_opened_again() {
        assert_eq!(with_end_after(END_SHOWS_WITHIN / 2).await, (vec![false], 0));
        assert_eq!(with_end_after(END_SHOWS_WITHIN * 5 / 2).await, (vec![false, true, true], 2));
    }

    /// Whether one who takes the logs just after a stream has ended hears of a miss, and after how long.
    async fn taken_at_once(container_ends: Duration) -> (bool, Duration) {
        let (doubts, missed, began) = (Doubts::default(), Cell::new(false), tokio::time::Instant::now());
        let reading =
            keep_reading(|_| async {}, tokio::time::sleep(container_ends), || missed.set(true), &doubts);
        let taking = async {
            tokio::task::yield_now().await;
            doubts.settled().await;
            (missed.get(), began.elapsed())
        };
        tokio::join!(reading, taking).1
    }

    #[tokio::test(start_paused = true)]
    async fn logs_are_not_taken_for_whole_while_a_stream_is_in_doubt() {
        assert_eq!(taken_at_once(END_SHOWS_WITHIN * 5).await, (true, END_SHOWS_WITHIN));
        assert_eq!(taken_at_once(Duration::from_secs(1)).await, (false, Duration::from_secs(1)));
    }
}
