//! The app's workloads, which are Ordeal's services, and the Service objects in front of them.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value as Json;

use super::api::{Cluster, Refusal, items, name, text};
use super::manifests::template_of;
use super::pod::Pod;
use super::private::is_applied;
use super::secrets::sources_of;
use super::{api, secrets};
use crate::{RuntimeError, Service};

const MAX_REPLICAS: u64 = 100;
/// Where a Secret or a ConfigMap has its values. The first wins.
const DATA: [&str; 3] = ["stringData", "data", "binaryData"];

pub(super) struct Layout {
    pub(super) workloads: Vec<Workload>,
    fronts: Vec<Json>,
    secrets: Vec<String>,
    /// The Secrets and ConfigMaps that pods use and that could not be read, so their values cannot be masked.
    pub(super) unknown_secrets: Vec<String>,
}

pub(super) struct Workload {
    pub(super) name: String,
    pub(super) kind: String,
    replicas: usize,
    labels: Json,
    /// Of all its containers, with what ConfigMaps and Secrets give.
    pub(super) environment: BTreeMap<String, String>,
    words: Vec<String>,
}

impl Workload {
    fn new(name: &str, kind: &str, replicas: usize, pod: &Json, sources: &[Json]) -> Self {
        let containers = items(&pod["spec"]["containers"]);
        let words = containers
            .iter()
            .flat_map(|container| items(&container["command"]).iter().chain(items(&container["args"])));
        Self {
            name: name.to_owned(),
            kind: kind.to_owned(),
            replicas,
            labels: pod["metadata"]["labels"].clone(),
            environment: containers.iter().flat_map(|container| environment(container, sources)).collect(),
            words: words.map(|word| text(word).to_owned()).collect(),
        }
    }

    pub(super) fn is_job(&self) -> bool {
        self.kind == "Job"
    }

    pub(super) fn instances(&self) -> Vec<String> {
        match self.replicas {
            1 => vec![self.name.clone()],
            replicas => (1..=replicas).map(|replica| format!("{}#{replica}", self.name)).collect(),
        }
    }
}

impl Layout {
    pub(super) fn of_manifests(objects: &[Json]) -> Result<Self, RuntimeError> {
        let mut workloads: Vec<Workload> = Vec::new();
        for object in objects.iter().filter(|object| is_applied(object) && object["kind"] != "CronJob") {
            let Some(pod) = template_of(object).and_then(|pointer| object.pointer(pointer)) else { continue };
            let (name, replicas) = (name(object), object["spec"]["replicas"].as_u64().unwrap_or(1));
            if replicas > MAX_REPLICAS || workloads.iter().any(|known| known.name == name) {
                return Err(RuntimeError::Invalid(format!(
                    "{name} is in the manifests twice, or has over {MAX_REPLICAS} replicas; a copy cannot have that"
                )));
            }
            workloads.extend(
                (replicas > 0)
                    .then(|| Workload::new(name, text(&object["kind"]), replicas as usize, pod, objects)),
            );
        }
        let pods: Vec<&Json> = objects.iter().filter_map(|it| it.pointer(template_of(it)?)).collect();
        Self::new(
            workloads,
            &pods,
            objects,
            "the manifests have no Deployment, StatefulSet, DaemonSet or Pod",
        )
    }

    pub(super) async fn of_namespace(cluster: &Cluster, namespace: &str) -> Result<Self, RuntimeError> {
        let (mut objects, mut knows_config_maps) = (Vec::new(), true);
        for (resource, kind) in [("services", "Service"), ("configmaps", "ConfigMap")] {
            let listed = match cluster.list(&api::path("v1", namespace, resource)).await {
                Err(_) if kind == "ConfigMap" => {
                    knows_config_maps = false;
                    Vec::new()
                }
                listed => {
                    listed.map_err(|refusal| refusal.during(&format!("list the services of {namespace}")))?
                }
            };
            objects.extend(listed.into_iter().map(|mut object| {
                object["kind"] = kind.into();
                object
            }));
        }
        let pods = cluster.list(&api::path("v1", namespace, "pods")).await;
        let pods = pods.map_err(|refusal| refusal.during(&format!("list the pods of {namespace}")))?;
        let used = |kind| pods.iter().flat_map(|pod| sources_of(pod, kind)).collect::<BTreeSet<_>>();
        // Every pod has the cluster's certificate.
        let unread =
            used("ConfigMap").into_iter().filter(|name| !knows_config_maps && *name != "kube-root-ca.crt");
        let mut unknown_secrets: Vec<String> = unread.map(|name| format!("ConfigMap {name}")).collect();
        for name in used("Secret") {
            match cluster.get(&api::path("v1", namespace, &format!("secrets/{name}"))).await {
                Ok(secret) => objects.push(secret),
                Err(Refusal { code: Some(404), .. }) => {}
                Err(_) => unknown_secrets.push(format!("Secret {name}")),
            }
        }
        let mut workloads: Vec<Workload> = Vec::new();
        for pod in pods.iter().cloned().map(Pod).filter(|pod| pod.is_present() && !pod.has_ended()) {
            let (kind, owner) = pod.owner();
            match workloads.iter_mut().find(|known| known.name == owner) {
                _ if kind == "Job" => {}
                Some(known) => known.replicas += 1,
                None => workloads.push(Workload::new(owner, kind, 1, &pod.0, &objects)),
            }
        }
        let if_empty = format!("the namespace {namespace} does not exist, or runs no pod");
        Ok(Self { unknown_secrets, ..Self::new(workloads, &Vec::from_iter(&pods), &objects, &if_empty)? })
    }

    fn new(
        workloads: Vec<Workload>,
        pods: &[&Json],
        objects: &[Json],
        if_empty: &str,
    ) -> Result<Self, RuntimeError> {
        if workloads.iter().all(Workload::is_job) {
            return Err(RuntimeError::Invalid(if_empty.to_owned()));
        }
        Ok(Self {
            workloads,
            fronts: objects.iter().filter(|object| object["kind"] == "Service").cloned().collect(),
            secrets: secrets::find(pods, objects),
            unknown_secrets: Vec::new(),
        })
    }

    pub(super) fn workload(&self, name: &str) -> Option<&Workload> {
        self.workloads.iter().find(|workload| workload.name == name)
    }

    pub(super) fn services(&self) -> Vec<Service> {
        let service = |workload: &Workload| {
            let spellings = |front: &Json| {
                let home = front["metadata"]["namespace"].as_str().unwrap_or("default");
                let ends = [
                    String::new(),
                    format!(".{home}"),
                    format!(".{home}.svc"),
                    format!(".{home}.svc.cluster.local"),
                ];
                ends.map(|end| format!("{}{end}", name(front)))
            };
            let aliases =
                self.fronts_of(workload).flat_map(spellings).filter(|alias| *alias != workload.name);
            Service {
                name: workload.name.clone(),
                aliases: aliases.collect(),
                instances: workload.instances(),
                ..Service::default()
            }
        };
        self.workloads.iter().map(service).collect()
    }

    fn fronts_of<'a>(&'a self, workload: &'a Workload) -> impl Iterator<Item = &'a Json> {
        self.fronts.iter().filter(|front| selects(front, &workload.labels))
    }

    /// The Service object that a host name stands for.
    pub(super) fn front(&self, host: &str) -> Option<&Json> {
        self.fronts
            .iter()
            .find(|front| host.split('.').next().is_some_and(|it| it.eq_ignore_ascii_case(name(front))))
    }

    pub(super) fn secrets(&self) -> Vec<String> {
        self.secrets.clone()
    }

    /// Each workload whose variables or arguments name a Service of another.
    pub(super) fn likely_links(&self) -> Vec<(String, String)> {
        let mut links = Vec::new();
        let lasting = || self.workloads.iter().filter(|workload| !workload.is_job());
        for caller in lasting() {
            let texts = caller.environment.values().chain(&caller.words);
            let words: Vec<&str> =
                texts.flat_map(|text| text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-')).collect();
            let is_named =
                |callee: &&Workload| self.fronts_of(callee).any(|front| words.contains(&name(front)));
            let callees = lasting().filter(|callee| callee.name != caller.name).filter(is_named);
            links.extend(callees.map(|callee| (caller.name.clone(), callee.name.clone())));
        }
        links
    }

    pub(super) fn require_link(
        &self,
        (caller, callee): &(String, String),
    ) -> Result<(String, String), RuntimeError> {
        match [caller, callee].into_iter().find(|end| self.workload(end).is_none()) {
            None => Ok((caller.clone(), callee.clone())),
            Some(unknown) => {
                let known: Vec<&str> = self.workloads.iter().map(|workload| workload.name.as_str()).collect();
                Err(RuntimeError::Invalid(format!(
                    "`links` names {unknown}, but the services are {}",
                    known.join(", ")
                )))
            }
        }
    }
}

/// Whether a Service object leads to pods with these labels.
pub(super) fn selects(front: &Json, labels: &Json) -> bool {
    let selector = front["spec"]["selector"].as_object().filter(|selector| !selector.is_empty());
    selector.is_some_and(|selector| selector.iter().all(|(label, value)| labels[label] == *value))
}

/// The keys and values of a ConfigMap or a Secret.
pub(super) fn entries(source: &Json) -> Vec<(String, String)> {
    let keys = DATA.iter().filter_map(|field| source[field].as_object()).flat_map(|data| data.keys());
    keys.filter_map(|key| Some((key.clone(), entry(source, key)?))).collect()
}

fn entry(source: &Json, key: &str) -> Option<String> {
    let (field, value) = DATA.into_iter().find_map(|field| Some((field, source[field][key].as_str()?)))?;
    if field == "binaryData" || field == "data" && source["kind"] == "Secret" {
        // As for the API server, the text may be wrapped.
        return String::from_utf8(BASE64_STANDARD.decode(value.replace(['\r', '\n'], "")).ok()?).ok();
    }
    Some(value.to_owned())
}

pub(super) fn environment(container: &Json, sources: &[Json]) -> BTreeMap<String, String> {
    let referred = |kind: &str, reference: &Json| {
        let is_it =
            |source: &&Json| source["kind"] == kind && source["metadata"]["name"] == reference["name"];
        reference.is_object().then(|| sources.iter().find(is_it)).flatten()
    };
    let mut variables = BTreeMap::new();
    for from in items(&container["envFrom"]) {
        let all = [referred("ConfigMap", &from["configMapRef"]), referred("Secret", &from["secretRef"])];
        variables.extend(
            all.into_iter()
                .flatten()
                .flat_map(entries)
                .map(|(key, value)| (format!("{}{key}", text(&from["prefix"])), value)),
        );
    }
    for variable in items(&container["env"]) {
        let indirect = [("ConfigMap", "configMapKeyRef"), ("Secret", "secretKeyRef")].into_iter().find_map(
            |(kind, field)| {
                let reference = &variable["valueFrom"][field];
                entry(referred(kind, reference)?, text(&reference["key"]))
            },
        );
        let value = variable["value"].as_str().map(str::to_owned).or(indirect);
        variables.extend(value.map(|value| (text(&variable["name"]).to_owned(), value)));
    }
    variables
}
