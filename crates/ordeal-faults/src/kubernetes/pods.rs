//! The pods of a namespace as they change, and which instance each is.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use serde_json::Value as Json;
use tokio::sync::watch;
use tokio_util::codec::{FramedRead, LinesCodec};

use super::Run;
use super::api::{self, Cluster, Refusal, items, text};
use crate::RuntimeError;

/// Mounts whose loss no application minds.
const SCRATCH: [&str; 6] = ["/tmp", "/run", "/var/run", "/var/tmp", "/var/cache", "/dev/shm"];
const MOST_FAILED_LISTS: u32 = 5;

#[derive(Clone)]
pub(super) struct Pod(pub(super) Json);

impl Pod {
    pub(super) fn name(&self) -> &str {
        api::name(&self.0)
    }

    pub(super) fn uid(&self) -> &str {
        text(&self.0["metadata"]["uid"])
    }

    pub(super) fn labels(&self) -> &Json {
        &self.0["metadata"]["labels"]
    }

    pub(super) fn address(&self) -> Option<IpAddr> {
        text(&self.0["status"]["podIP"]).parse().ok()
    }

    /// One in each family, the primary first.
    pub(super) fn addresses(&self) -> Vec<IpAddr> {
        items(&self.0["status"]["podIPs"]).iter().filter_map(|it| text(&it["ip"]).parse().ok()).collect()
    }

    /// The kind and name of its workload.
    pub(super) fn owner(&self) -> (&str, &str) {
        let owner =
            items(&self.0["metadata"]["ownerReferences"]).iter().find(|owner| owner["controller"] == true);
        let Some(owner) = owner else { return ("Pod", self.name()) };
        let hash = self.labels()["pod-template-hash"].as_str();
        match hash.and_then(|hash| text(&owner["name"]).strip_suffix(hash)?.strip_suffix('-')) {
            Some(deployment) => ("Deployment", deployment),
            None => (text(&owner["kind"]), text(&owner["name"])),
        }
    }

    /// It is not being deleted.
    pub(super) fn is_present(&self) -> bool {
        self.0["metadata"]["deletionTimestamp"].is_null()
    }

    pub(super) fn has_ended(&self) -> bool {
        ["Succeeded", "Failed"].contains(&text(&self.0["status"]["phase"]))
    }

    pub(super) fn has_succeeded(&self) -> bool {
        self.0["status"]["phase"] == "Succeeded"
            || self.0["spec"]["restartPolicy"] != "Always" && self.have_all_exited(|code| code == 0)
    }

    /// None of its own containers will run again. Its phase says so only once the sidecar has ended too.
    pub(super) fn is_done(&self) -> bool {
        let has_failed =
            |status: &Json| status["state"]["terminated"]["exitCode"].as_i64().is_some_and(|it| it != 0);
        let failed_to_begin = || {
            let mut once =
                items(&self.0["spec"]["initContainers"]).iter().filter(|it| it["restartPolicy"].is_null());
            once.any(|init| self.all_statuses().any(|it| it["name"] == init["name"] && has_failed(it)))
        };
        self.has_ended()
            || self.has_succeeded()
            || self.0["spec"]["restartPolicy"] == "Never"
                && (self.have_all_exited(|_| true) || failed_to_begin())
    }

    fn have_all_exited(&self, with: impl Fn(i64) -> bool) -> bool {
        let has_exited =
            |status: &Json| status["state"]["terminated"]["exitCode"].as_i64().is_some_and(&with);
        !self.statuses().is_empty() && self.statuses().iter().all(has_exited)
    }

    pub(super) fn containers(&self) -> &[Json] {
        items(&self.0["spec"]["containers"])
    }

    /// The one that commands run in, as for kubectl.
    pub(super) fn main_container(&self) -> &str {
        let chosen = self.0["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"].as_str();
        chosen.or_else(|| self.containers().first()?["name"].as_str()).unwrap_or_default()
    }

    pub(super) fn statuses(&self) -> &[Json] {
        items(&self.0["status"]["containerStatuses"])
    }

    pub(super) fn all_statuses(&self) -> impl Iterator<Item = &Json> {
        items(&self.0["status"]["initContainerStatuses"]).iter().chain(self.statuses())
    }

    pub(super) fn is_running(&self) -> bool {
        !self.statuses().is_empty()
            && self.statuses().iter().all(|status| status["state"]["running"].is_object())
    }

    pub(super) fn restarts(&self) -> u64 {
        self.statuses().iter().filter_map(|status| status["restartCount"].as_u64()).sum()
    }

    /// Whether each container has been started anew since `earlier`.
    pub(super) fn has_restarted_since(&self, earlier: &Self) -> bool {
        let is_new =
            |status: &Json| earlier.statuses().iter().all(|old| old["containerID"] != status["containerID"]);
        self.uid() != earlier.uid() || self.statuses().iter().all(is_new)
    }

    /// How its first container ended since `earlier`, once each of them has.
    pub(super) fn exit_code_since(&self, earlier: &Self) -> Option<i64> {
        let code = |old: &Json| {
            let ends = self
                .statuses()
                .iter()
                .flat_map(|now| [&now["state"]["terminated"], &now["lastState"]["terminated"]]);
            ends.into_iter().find(|end| end.is_object() && end["containerID"] == old["containerID"])?["exitCode"].as_i64()
        };
        earlier.statuses().iter().map(code).collect::<Option<Vec<_>>>()?.first().copied()
    }

    pub(super) fn grace(&self) -> Duration {
        Duration::from_secs(self.0["spec"]["terminationGracePeriodSeconds"].as_u64().unwrap_or(30).min(300))
    }

    /// An emptyDir that may hold data.
    pub(super) fn own_data(&self) -> Option<&str> {
        let mounts = self.containers().iter().flat_map(|container| items(&container["volumeMounts"]));
        let is_scratch = |mount: &&Json| {
            SCRATCH.iter().any(|it| std::path::Path::new(text(&mount["mountPath"])).starts_with(it))
        };
        let mut names = mounts.filter(|mount| !is_scratch(mount)).map(|mount| text(&mount["name"]));
        names.find(|name| {
            items(&self.0["spec"]["volumes"])
                .iter()
                .any(|it| it["name"] == *name && it["emptyDir"].is_object())
        })
    }

    /// Why it will not start however long one waits, if that is so.
    pub(super) fn hopeless(&self) -> Option<String> {
        let lasting =
            ["ErrImageNeverPull", "InvalidImageName", "ImagePullBackOff", "CreateContainerConfigError"];
        let mut waits = self.all_statuses().map(|status| &status["state"]["waiting"]);
        waits
            .find(|wait| lasting.contains(&text(&wait["reason"])))
            .map(|wait| format!("cannot start: {}", said(wait)))
    }

    /// A clause that follows its instance's name, unless it is ready or has done its work.
    pub(super) fn problem(&self) -> Option<String> {
        let conditions = items(&self.0["status"]["conditions"]);
        let holds = |kind: &str| conditions.iter().any(|it| it["type"] == kind && it["status"] == "True");
        if self.has_succeeded() || self.is_running() && holds("Ready") && self.owner().0 != "Job" {
            return None;
        }
        let exited =
            self.all_statuses().filter(|status| status["state"]["running"].is_null()).find_map(|status| {
                let code = ["state", "lastState"]
                    .iter()
                    .find_map(|it| status[it]["terminated"]["exitCode"].as_i64());
                code.filter(|code| *code != 0).map(|code| format!("exited with code {code}"))
            });
        let unplaced = conditions.iter().find(|it| it["type"] == "PodScheduled" && it["status"] == "False");
        let other = match self.is_running() {
            true if self.owner().0 == "Job" => "has not finished",
            true => "fails its readiness probe",
            false => "has not started",
        };
        let unplaced = unplaced.map(|it| format!("cannot be scheduled: {}", said(it)));
        self.hopeless().or(exited).or(unplaced).or_else(|| Some(other.to_owned()))
    }
}

fn said(state: &Json) -> String {
    format!("{} ({})", text(&state["reason"]), text(&state["message"]))
}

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
