//! The agent in a throwaway namespace: a sidecar in each pod, and the gateway in a pod of its own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ordeal_agent::launch::{GATEWAY_PORT, SIDECAR_READY_PORT};
use ordeal_agent::{Gateway, Instance, Launch, Token};
use serde_json::{Value as Json, json};
use tokio::sync::Mutex;

use super::api::{items, text};
use super::layout::{environment, selects};
use super::life::Life;
use super::manifests::{each, pod_spec};
use super::{Run, forward};
use crate::agent::{GATEWAY_HOST, trouble};
use crate::{RuntimeError, lock, loopback, random_hex, telemetry};

pub(super) const CONTAINER: &str = "ordeal-agent";
const UP_WITHIN: Duration = Duration::from_secs(30);

pub(super) struct Agents {
    pub(super) gateway: Gateway,
    token: Token,
    listener: tokio::net::TcpListener,
    /// What the gateway was last told. It is locked while it is told.
    introduced: Mutex<Vec<Instance>>,
}

impl Agents {
    pub(super) fn new() -> Result<Self, RuntimeError> {
        let failed = |cause| RuntimeError::failed("listen on 127.0.0.1", cause);
        let (listener, token) = (loopback::listen().map_err(failed)?, Token::new(random_hex(64)?));
        let gateway = Gateway::new(listener.local_addr().map_err(failed)?, token.clone());
        Ok(Self { gateway, token, listener, introduced: Mutex::default() })
    }

    /// Gives every lasting pod its sidecar, and adds the gateway.
    pub(super) fn add_to(&self, objects: &mut Vec<Json>, run: &Run, image: &str) {
        let sources = objects.clone();
        for object in objects.iter_mut() {
            let (name, is_job) =
                (super::api::name(object).to_owned(), text(&object["kind"]).ends_with("Job"));
            let Some(pod) = pod_spec(object) else { continue };
            if run.opentelemetry {
                each(pod, "containers").for_each(|container| redirect_telemetry(&name, container, &sources));
            }
            if is_job {
                continue;
            }
            let mut sidecar = container(image, Launch::sidecar(&self.token));
            // The other containers wait for this probe, which passes once calls are intercepted.
            sidecar["restartPolicy"] = "Always".into();
            sidecar["startupProbe"] = json!({ "tcpSocket": { "port": SIDECAR_READY_PORT }, "periodSeconds": 1, "failureThreshold": 3600 });
            pod["initContainers"] = [&[sidecar], items(&pod["initContainers"])].concat().into();
            pod["shareProcessNamespace"] = true.into();
        }
        let labels = json!({ "dev.ordeal.role": "gateway" });
        let metadata = json!({ "name": GATEWAY_HOST, "labels": labels });
        let pull_secrets = sources.iter().filter(|it| it["type"] == "kubernetes.io/dockerconfigjson");
        let pod = json!({
            "containers": [container(image, Launch::gateway(&self.token))],
            "imagePullSecrets": pull_secrets.map(|it| json!({ "name": it["metadata"]["name"] })).collect::<Json>(),
            "automountServiceAccountToken": false,
        });
        let ports =
            telemetry::USUAL_PORTS.map(|port| json!({ "name": format!("otlp-{port}"), "port": port }));
        objects.extend([
            json!({ "apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": { "selector": labels, "ports": ports } }),
            json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod }),
        ]);
    }

    /// Carries the client's connections to the gateway's pod, for as long as it is polled.
    pub(super) async fn forward(&self, life: &Life) {
        let mut connections = tokio::task::JoinSet::new();
        loop {
            let (mut accepted, api) = (loopback::accept(&self.listener).await, life.api.clone());
            connections.spawn(async move {
                let _ = accepted.set_nodelay(true);
                // The client reports a connection that ends early.
                if let Ok(mut gateway) = forward::connect(&api, GATEWAY_HOST, GATEWAY_PORT).await {
                    let _ = tokio::io::copy_bidirectional(&mut accepted, &mut gateway).await;
                }
            });
            while connections.try_join_next().is_some() {}
        }
    }

    /// Introduces the pods to each other whenever they change, and returns only with an error.
    pub(super) async fn keep_introducing(&self, life: &Arc<Life>) -> RuntimeError {
        let mut changes = life.pods.subscribe();
        let _ = changes
            .wait_for(|pods| pods.all.values().any(|pod| pod.name() == GATEWAY_HOST && pod.is_running()))
            .await;
        if let Err(error) = self.gateway.wait_until_up(UP_WITHIN).await {
            return trouble(error);
        }
        loop {
            changes.mark_unchanged();
            match self.introduce(life, None).await {
                // A pod that went meanwhile is no trouble.
                Err(error) if !changes.has_changed().unwrap_or_default() => return error,
                Err(_) => {}
                Ok(()) => drop(changes.changed().await),
            }
        }
    }

    /// Tells the gateway of the pods as they are now, but for one that is about to go.
    pub(super) async fn introduce(&self, life: &Life, without: Option<&str>) -> Result<(), RuntimeError> {
        let mut introduced = self.introduced.lock().await;
        let mut instances = instances(life);
        instances.retain(|instance| Some(instance.name.as_str()) != without);
        if instances != *introduced {
            for note in self.gateway.set_instances(instances.clone()).await.map_err(trouble)? {
                let mut notes = lock(&life.run.notes);
                if !notes.contains(&note) {
                    notes.push(note);
                }
            }
            *introduced = instances;
        }
        Ok(())
    }
}

/// The pods whose sidecar runs. A caller sees a Service's address, and never that of the pod behind it.
fn instances(life: &Life) -> Vec<Instance> {
    let (pods, fronts) = (life.pods.borrow(), lock(&life.fronts));
    let instance = |(name, pod): (&String, &super::pods::Pod)| {
        pod.all_statuses()
            .find(|status| status["name"] == CONTAINER && status["state"]["running"].is_object())?;
        let in_front = fronts.iter().filter(|front| selects(front, pod.labels()));
        let in_front = in_front.filter_map(|front| text(&front["spec"]["clusterIP"]).parse().ok());
        let addresses = [pod.address()?].into_iter().chain(in_front).collect();
        Some(Instance { name: name.clone(), service: ordeal_core::service_of(name).to_owned(), addresses })
    };
    pods.placed().filter_map(instance).collect()
}

fn container(image: &str, launch: Launch) -> Json {
    json!({
        "name": CONTAINER,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "args": launch.args,
        "env": launch.env.iter().map(|(name, value)| json!({ "name": name, "value": value })).collect::<Json>(),
        "securityContext": {
            "runAsUser": 0,
            "runAsNonRoot": false,
            "capabilities": { "drop": ["ALL"], "add": launch.capabilities },
        },
    })
}

fn redirect_telemetry(service: &str, container: &mut Json, sources: &[Json]) {
    let given = environment(container, sources);
    let mut changed: BTreeMap<String, String> = given.clone();
    telemetry::redirect(service, &mut changed, GATEWAY_HOST, telemetry::USUAL_PORTS);
    changed.retain(|name, value| given.get(name) != Some(value));
    let kept =
        items(&container["env"]).iter().filter(|variable| !changed.contains_key(text(&variable["name"])));
    container["env"] = kept
        .cloned()
        .chain(changed.iter().map(|(name, value)| json!({ "name": name, "value": value })))
        .collect();
}
