//! Opens streams to pods through the API server, and tells its trouble from a pod that is down.
//!
//! The status of a refusal does not: a container that has just died gives 500, and so does a broken
//! link to the node. Only the pod's own status counts against the app.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::api::{Refusal, in_time};
use super::pod::Pod;
use super::pods::Pods;
use crate::{ConnectError, RuntimeError};

/// How long a pod's status may lag behind its containers.
const STATUS_WITHIN: Duration = Duration::from_secs(10);
/// A caller that gives up after waiting this long for the API server has not waited for the app.
const SLOW: Duration = Duration::from_secs(5);

pub(super) struct Streams {
    pods: watch::Receiver<Pods>,
    /// Those whose callers gave up first, and may have taken that for the app's time-out.
    abandoned: Mutex<Vec<Failure>>,
}

/// A stream that did not open.
#[derive(Clone)]
struct Failure {
    pod: Pod,
    at: Instant,
    /// What it comes to unless the pod is down.
    error: RuntimeError,
}

/// Notes the failure if it is dropped before its end.
struct Attempt<'a> {
    streams: &'a Streams,
    pod: &'a Pod,
    action: &'a str,
    began: Instant,
    refused: Option<Failure>,
    has_ended: bool,
}

impl Streams {
    pub(super) fn new(pods: watch::Receiver<Pods>) -> Self {
        Self { pods, abandoned: Mutex::default() }
    }

    /// Awaits the request for a stream. `verb` goes before the pod: "port-forward to".
    pub(super) async fn open<T>(
        &self,
        pod: &Pod,
        verb: &str,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, ConnectError> {
        let action = format!("{verb} the pod {}", pod.name());
        let mut attempt = Attempt {
            streams: self,
            pod,
            action: &action,
            began: Instant::now(),
            refused: None,
            has_ended: false,
        };
        let opened = match in_time(request).await {
            Ok(stream) => Ok(stream),
            Err(refusal @ Refusal { code: Some(400 | 404 | 500), .. }) => {
                let failure =
                    Failure { pod: pod.clone(), at: Instant::now(), error: refusal.during(&action) };
                Err(match self.excuse(attempt.refused.insert(failure)).await {
                    Ok(()) => ConnectError::Unreachable(format!("{} is not running", pod.name())),
                    Err(error) => error.into(),
                })
            }
            Err(refusal) => Err(refusal.during(&action).into()),
        };
        attempt.end();
        opened
    }

    /// Fails if the cluster, and not the app, has made a caller give up.
    pub(super) async fn check(&self) -> Result<(), RuntimeError> {
        // One that is excused stays so, since a pod never returns to an earlier state.
        let abandoned = self.abandoned.lock().clone();
        for failure in &abandoned {
            self.excuse(failure).await?;
        }
        Ok(())
    }

    /// Waits for the pod's status to explain the failure.
    async fn excuse(&self, Failure { pod, at, error }: &Failure) -> Result<(), RuntimeError> {
        let went_down = |pods: &Pods| {
            let is_same =
                |now: &Pod| now.is_present() && now.is_running() && now.restarts() == pod.restarts();
            !pods.all.get(pod.uid()).is_some_and(is_same)
        };
        let mut pods = self.pods.clone();
        let shown =
            timeout_at(*at + STATUS_WITHIN, pods.wait_for(went_down)).await.is_ok_and(|it| it.is_ok());
        if shown { Ok(()) } else { Err(error.clone()) }
    }
}

impl Attempt<'_> {
    fn end(mut self) {
        self.has_ended = true;
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        let waited = self.began.elapsed();
        let unanswered = || {
            let refusal = Refusal { code: None, message: format!("no answer in {}s", waited.as_secs()) };
            Failure { pod: self.pod.clone(), at: Instant::now(), error: refusal.during(self.action) }
        };
        if !self.has_ended {
            let failure = self.refused.clone().or_else(|| (waited >= SLOW).then(unanswered));
            self.streams.abandoned.lock().extend(failure);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use kube::client::UpgradeConnectionError::ProtocolSwitch;
    use serde_json::json;
    use tokio::time::timeout;

    use super::*;

    fn pod(state: &str, restarts: u64) -> Pod {
        let status = json!({ "state": { state: {} }, "restartCount": restarts });
        Pod(
            json!({ "metadata": { "name": "api-1", "uid": "a" }, "status": { "containerStatuses": [status] } }),
        )
    }

    fn running() -> (watch::Sender<Pods>, Streams, Pod) {
        let (pods, pod) = (watch::Sender::<Pods>::default(), pod("running", 0));
        show(&pods, Some(pod.clone()));
        let streams = Streams::new(pods.subscribe());
        (pods, streams, pod)
    }

    fn show(pods: &watch::Sender<Pods>, pod: Option<Pod>) {
        pods.send_modify(|pods| pods.all = pod.map(|pod| (pod.uid().to_owned(), pod)).into_iter().collect());
    }

    fn refused() -> impl Future<Output = kube::Result<()>> {
        ready(Err(kube::Error::UpgradeConnection(ProtocolSwitch(http::StatusCode::INTERNAL_SERVER_ERROR))))
    }

    #[tokio::test(start_paused = true)]
    async fn a_failure_beside_a_running_pod_is_the_clusters() {
        let (_pods, streams, pod) = running();
        let failed = streams.open(&pod, "reach", refused()).await;
        assert!(matches!(failed, Err(ConnectError::Runtime(error)) if error.to_string().contains("500")));
        let late = streams.open::<()>(&pod, "reach", pending()).await;
        assert!(matches!(late, Err(ConnectError::Runtime(error)) if error.to_string().contains("no answer")));
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_is_the_apps_once_the_status_shows_the_pod_down() {
        for later in [Some(pod("terminated", 0)), Some(pod("running", 1)), None] {
            let (pods, streams, pod) = running();
            let (failed, ()) =
                tokio::join!(streams.open(&pod, "reach", refused()), async { show(&pods, later) });
            assert!(matches!(failed, Err(ConnectError::Unreachable(why)) if why == "api-1 is not running"));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_caller_that_gives_up_first_does_not_hide_the_clusters_trouble() {
        let second = Duration::from_secs(1);
        let (pods, streams, pod) = running();
        timeout(second, streams.open::<()>(&pod, "reach", pending())).await.unwrap_err();
        streams.check().await.unwrap();
        timeout(SLOW, streams.open::<()>(&pod, "reach", pending())).await.unwrap_err();
        assert!(streams.check().await.unwrap_err().to_string().contains("no answer in 5s"));

        let streams = Streams::new(pods.subscribe());
        timeout(second, streams.open(&pod, "reach", refused())).await.unwrap_err();
        assert!(streams.check().await.unwrap_err().to_string().contains("500"));
        show(&pods, None);
        streams.check().await.unwrap();
    }
}
