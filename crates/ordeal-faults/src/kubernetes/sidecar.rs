//! The agent in a throwaway namespace: a sidecar in each pod, and the gateway in a pod of its own.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::IpAddr;
use std::time::Duration;

use ordeal_agent::Launch;
use ordeal_agent::launch::{GATEWAY_PORT, SIDECAR_READY_PORT};
use serde_json::{Value as Json, json};

use super::agents::{Agents, CONTAINER, Members, POD, ROLE_LABEL};
use super::api::{items, text};
use super::layout::environment;
use super::life::Life;
use super::manifests::{each, pod_spec};
use super::run::{Run, Source};
use super::{forward, probe};
use crate::agent::{GATEWAY_HOST, trouble};
use crate::{RuntimeError, loopback, telemetry};

const UP_WITHIN: Duration = Duration::from_secs(30);
/// How long a sidecar outlives its Job, so that what it saw last can be collected.
const LINGER_SECONDS: u64 = 10;

impl Agents {
    /// Gives every pod its sidecar, and adds the gateway.
    pub(super) fn add_to(&self, objects: &mut Vec<Json>, run: &Run, image: &str) {
        let sources = objects.clone();
        for object in objects.iter_mut() {
            let name = super::api::name(object).to_owned();
            let Some(pod) = pod_spec(object) else { continue };
            if run.opentelemetry {
                for kind in ["initContainers", "containers"] {
                    each(pod, kind).for_each(|container| redirect_telemetry(&name, container, &sources));
                }
            }
            let mut sidecar = container(image, Launch::sidecar(&self.token));
            // The other containers wait for this probe, which passes once calls are intercepted and the pod is sealed.
            sidecar["restartPolicy"] = "Always".into();
            sidecar["startupProbe"] = json!({ "tcpSocket": { "port": SIDECAR_READY_PORT }, "periodSeconds": 1, "failureThreshold": 3600 });
            if ["Never", "OnFailure"].contains(&text(&pod["restartPolicy"])) {
                sidecar["lifecycle"] = json!({ "preStop": { "sleep": { "seconds": LINGER_SECONDS } } });
                let grace = pod["terminationGracePeriodSeconds"].as_u64().unwrap_or(30);
                pod["terminationGracePeriodSeconds"] = grace.max(LINGER_SECONDS).into();
            }
            pod["initContainers"] = [&[sidecar], items(&pod["initContainers"])].concat().into();
            pod["shareProcessNamespace"] = true.into();
        }
        let labels = json!({ ROLE_LABEL: "gateway" });
        let metadata = json!({ "name": GATEWAY_HOST, "labels": labels });
        let ports =
            telemetry::USUAL_PORTS.map(|port| json!({ "name": format!("otlp-{port}"), "port": port }));
        objects.extend([
            json!({ "apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": { "selector": labels, "ports": ports } }),
            own_pod(run, metadata, &[container(image, Launch::gateway(&self.token))]),
        ]);
    }

    /// A gateway, and a holder that seals it.
    pub(super) fn probe_pod(&self, run: &Run, image: &str) -> Json {
        let mut containers =
            [Launch::gateway, Launch::holder].map(|role| container(image, role(&self.token)));
        containers[0]["name"] = "gateway".into();
        containers[1]["name"] = "holder".into();
        own_pod(run, json!({ "name": POD, "labels": { ROLE_LABEL: "probe" } }), &containers)
    }

    /// Carries the client's connections to the gateway's pod, for as long as it is polled.
    pub(super) async fn forward(&self, life: &Life, pod: &'static str) -> Infallible {
        let mut connections = tokio::task::JoinSet::new();
        loop {
            let (mut accepted, api) = (loopback::accept(&self.listener).await, life.api.clone());
            connections.spawn(async move {
                let _ = accepted.set_nodelay(true);
                // The client reports a connection that ends early.
                if let Ok(mut gateway) = super::api::in_time(forward::connect(&api, pod, GATEWAY_PORT)).await
                {
                    let _ = tokio::io::copy_bidirectional(&mut accepted, &mut gateway).await;
                }
            });
            while connections.try_join_next().is_some() {}
        }
    }

    /// Waits until the gateway in this pod answers, and gives the pod's addresses.
    pub(super) async fn await_gateway(&self, life: &Life, pod: &str) -> Result<Vec<IpAddr>, RuntimeError> {
        let addresses = life.addresses_of(pod).await?;
        self.gateway.wait_until_up(UP_WITHIN).await.map_err(trouble)?;
        Ok(addresses)
    }

    /// Introduces the pods to each other whenever they change, and returns only with an error. No container
    /// of a pod runs before that.
    pub(super) async fn keep_introducing(&self, life: &Life, image: &str) -> RuntimeError {
        let probed = async {
            if life.run.seal.is_some() {
                life.run.probed.get_or_try_init(|| probe::require_seal(life, image)).await?;
            }
            Ok(())
        };
        if let Err(error) = tokio::try_join!(self.await_gateway(life, GATEWAY_HOST), probed) {
            return error;
        }
        let mut changes = life.pods.subscribe();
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
        let members = Members::of(life, without);
        if members != *introduced {
            if let Some(seal) = members.seal.clone() {
                self.gateway.set_seal(seal).await.map_err(trouble)?;
            }
            for note in self.gateway.set_instances(members.instances.clone()).await.map_err(trouble)? {
                let mut notes = life.run.notes.lock();
                if !notes.contains(&note) {
                    notes.push(note);
                }
            }
            *introduced = members;
        }
        Ok(())
    }
}

fn own_pod(run: &Run, metadata: Json, containers: &[Json]) -> Json {
    let objects = if let Source::Manifests(objects) = &run.source { &objects[..] } else { &[] };
    let pull_secrets = objects.iter().filter(|it| it["type"] == "kubernetes.io/dockerconfigjson");
    let spec = json!({
        "containers": containers,
        "imagePullSecrets": pull_secrets.map(|it| json!({ "name": it["metadata"]["name"] })).collect::<Json>(),
        "automountServiceAccountToken": false,
    });
    json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec })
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
