//! The life of one Chaos Mesh object, and what can go wrong with it.

use std::time::Duration;

use serde_json::{Value as Json, json};
use tokio::time::{Instant, sleep};

use crate::RuntimeError;
use crate::kubernetes::api::{Cluster, Refusal, items, text};
use crate::kubernetes::life::Life;
use crate::kubernetes::namespace::RUN_LABEL;
use crate::kubernetes::pod::Pod;
use crate::kubernetes::{api, namespace};

const VERSION: &str = "chaos-mesh.org/v1alpha1";
const STEP_WITHIN: Duration = Duration::from_secs(20);
const LOOK_EVERY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Pod,
    Network,
}

impl Kind {
    const ALL: [Self; 2] = [Self::Pod, Self::Network];

    fn name(self) -> &'static str {
        match self {
            Self::Pod => "PodChaos",
            Self::Network => "NetworkChaos",
        }
    }

    fn path(self, namespace: &str) -> String {
        api::path(VERSION, namespace, &self.name().to_lowercase())
    }

    fn trouble(self, refusal: Refusal, verb: &str) -> RuntimeError {
        let kind = self.name();
        match refusal.code {
            Some(404) if verb == "list" || verb == "create" => RuntimeError::Unavailable(format!(
                "the CRD of {kind} is missing, so Chaos Mesh is not installed; install it, or remove `chaos_mesh`"
            )),
            _ if refusal.message.contains("failed calling webhook") => absent_controller(&refusal.message),
            _ => refusal.during(&format!("{verb} {kind}")),
        }
    }
}

fn absent_controller(sign: &str) -> RuntimeError {
    RuntimeError::Unavailable(format!(
        "the Chaos Mesh controller is absent or not working: {sign}; see to chaos-controller-manager"
    ))
}

/// Makes sure that an object can be made, and above all removed again, before any is.
pub(in crate::kubernetes) async fn require(life: &Life) -> Result<(), RuntimeError> {
    for kind in Kind::ALL {
        life.cluster
            .list(&kind.path(&life.namespace))
            .await
            .map_err(|refusal| kind.trouble(refusal, "list"))?;
        for verb in ["create", "get", "patch", "delete"] {
            let wanted = json!({ "namespace": life.namespace, "group": "chaos-mesh.org", "resource": kind.name().to_lowercase(), "verb": verb });
            let review = json!({ "apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": { "resourceAttributes": wanted } });
            let review =
                life.cluster.create("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review).await;
            if review.is_ok_and(|review| review["status"]["allowed"] == false) {
                let message =
                    format!("grant create, get, list, patch and delete on it in {}", life.namespace);
                return Err(kind.trouble(Refusal { code: Some(403), message }, verb));
            }
        }
    }
    Ok(())
}

pub(in crate::kubernetes) async fn remove_dead(
    cluster: &Cluster,
    namespace: &str,
) -> Result<Vec<String>, RuntimeError> {
    let mut removed = Vec::new();
    for kind in Kind::ALL {
        let all = match cluster.list(&format!("{}?labelSelector={RUN_LABEL}", kind.path(namespace))).await {
            Err(refusal) if refusal.is_absent() => continue,
            all => all.map_err(|refusal| kind.trouble(refusal, "list"))?,
        };
        for name in all.iter().filter(|object| namespace::is_dead(object)).map(api::name) {
            cluster
                .delete(&format!("{}/{name}", kind.path(namespace)))
                .await
                .map_err(|it| kind.trouble(it, "delete"))?;
            removed.push(format!("{} {namespace}/{name}", kind.name()));
        }
    }
    Ok(removed)
}

pub(super) struct Object<'a> {
    pub(super) life: &'a Life,
    kind: Kind,
    name: String,
}

/// What the records came to.
pub(super) enum Injection {
    Injected,
    NoPod,
    Failed(String),
}

fn records(object: &Json) -> &[Json] {
    items(&object["status"]["experiment"]["containerRecords"])
}

impl<'a> Object<'a> {
    /// It is given a duration, so that it ends even if Ordeal dies.
    pub(super) async fn create(
        life: &'a Life,
        kind: Kind,
        mut spec: Json,
        expires: Duration,
    ) -> Result<Self, RuntimeError> {
        let (name, duration) = (life.run.new_name(), expires + 2 * STEP_WITHIN);
        spec["duration"] = format!("{}s", duration.as_secs()).into();
        let metadata = namespace::metadata(&life.run, &name, duration);
        let object =
            json!({ "apiVersion": VERSION, "kind": kind.name(), "metadata": metadata, "spec": spec });
        life.cluster
            .create(&kind.path(&life.namespace), &object)
            .await
            .map_err(|refusal| kind.trouble(refusal, "create"))?;
        Ok(Self { life, kind, name })
    }

    fn path(&self) -> String {
        format!("{}/{}", self.kind.path(&self.life.namespace), self.name)
    }

    async fn get(&self) -> Result<Json, RuntimeError> {
        self.life.cluster.get(&self.path()).await.map_err(|refusal| self.kind.trouble(refusal, "get"))
    }

    /// Injected means that the records cover exactly these pods, and that each says so.
    pub(super) async fn await_injection(&self, pods: &[&Pod]) -> Result<Injection, RuntimeError> {
        let deadline = Instant::now() + STEP_WITHIN;
        let is_of = |record: &Json, pod: &Pod| {
            text(&record["id"]).split('/').take(2).eq([&*self.life.namespace, pod.name()])
        };
        loop {
            let object = self.get().await?;
            let records = records(&object);
            if let Some(stranger) = records.iter().find(|record| !pods.iter().any(|pod| is_of(record, pod))) {
                let cause = format!("it also selected {}, so it is being removed", text(&stranger["id"]));
                return Err(RuntimeError::failed(format!("aim {} {}", self.kind.name(), self.name), cause));
            }
            let lacking = pods.iter().find(|pod| !records.iter().any(|record| is_of(record, pod)));
            if lacking.is_none() && records.iter().all(|record| record["phase"] == "Injected") {
                return Ok(Injection::Injected);
            }
            let is_late = Instant::now() >= deadline;
            if records.is_empty() && (self.selected_none().await || is_late && object["status"].is_object()) {
                return Ok(Injection::NoPod);
            }
            if is_late && records.is_empty() {
                return Err(absent_controller(&format!(
                    "{} {} got no status in {STEP_WITHIN:?}",
                    self.kind.name(),
                    self.name
                )));
            }
            if is_late {
                let waiting = records.iter().filter(|record| record["phase"] != "Injected").map(last_word);
                let said: Vec<String> =
                    waiting.chain(lacking.map(|pod| format!("{} was not selected", pod.name()))).collect();
                return Ok(Injection::Failed(format!("Chaos Mesh could not inject it: {}", said.join("; "))));
            }
            sleep(LOOK_EVERY).await;
        }
    }

    /// Only an event says so.
    async fn selected_none(&self) -> bool {
        let events = self.life.path(&format!("events?fieldSelector=involvedObject.name={}", self.name));
        let events = self.life.cluster.list(&events).await.unwrap_or_default();
        events.iter().any(|event| text(&event["message"]).contains("no pod is selected"))
    }

    /// Has it recover, deletes it, and waits until it is gone. Its finalizer is never forced.
    pub(super) async fn remove(&self) -> Result<(), RuntimeError> {
        let (cluster, path) = (&self.life.cluster, self.path());
        // A kill is over once it is done. If the pause fails, the deletion recovers too.
        let pause = json!({ "metadata": { "annotations": { "experiment.chaos-mesh.org/pause": "true" } } });
        if self.kind == Kind::Network && cluster.patch(&path, &pause).await.is_ok() {
            let deadline = Instant::now() + STEP_WITHIN;
            let is_in_force =
                |object: Json| records(&object).iter().any(|record| record["phase"] != "Not Injected");
            while Instant::now() < deadline && self.get().await.is_ok_and(is_in_force) {
                sleep(LOOK_EVERY).await;
            }
        }
        cluster.delete(&path).await.map_err(|refusal| self.kind.trouble(refusal, "delete"))?;
        let left = cluster
            .await_absence(&path, STEP_WITHIN)
            .await
            .map_err(|refusal| self.kind.trouble(refusal, "get"))?;
        let Some(left) = left else { return Ok(()) };
        let said: Vec<String> = records(&left).iter().map(last_word).collect();
        Err(RuntimeError::Unavailable(format!(
            "{} {}/{} is stuck on its finalizer {}, so the fault may remain ({}); once you have made sure that it \
             is over, annotate it with chaos-mesh.chaos-mesh.org/cleanFinalizer=forced",
            self.kind.name(),
            self.life.namespace,
            self.name,
            left["metadata"]["finalizers"],
            said.join("; ")
        )))
    }
}

fn last_word(record: &Json) -> String {
    let failure = items(&record["events"]).iter().rfind(|event| event["type"] == "Failed");
    format!("{}: {}", text(&record["id"]), text(failure.map_or(&record["phase"], |event| &event["message"])))
}
