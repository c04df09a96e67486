//! The app's workloads, which are Ordeal's services, and the Service objects in front of them.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value as Json;

use super::api::{self, Cluster, Refusal, items, name, text};
use super::manifests::template_of;
use super::pods::Pod;
use super::private::is_applied;
use crate::secrets::Secrets;
use crate::{RuntimeError, Service};

const MAX_REPLICAS: u64 = 100;

pub(super) struct Layout {
    pub(super) workloads: Vec<Workload>,
    fronts: Vec<Json>,
    /// The values of the Secret objects that are known.
    hidden: Vec<String>,
    /// The Secret objects that pods use and that could not be read, so their values cannot be masked.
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
        Self::new(workloads, objects, "the manifests have no Deployment, StatefulSet, DaemonSet or Pod")
    }

    pub(super) async fn of_namespace(cluster: &Cluster, namespace: &str) -> Result<Self, RuntimeError> {
        let mut objects = Vec::new();
        for (resource, kind) in [("services", "Service"), ("configmaps", "ConfigMap")] {
            let listed = match cluster.list(&api::path("v1", namespace, resource)).await {
                // ConfigMaps only help to guess the links.
                Err(_) if kind == "ConfigMap" => Vec::new(),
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
        let mut unknown_secrets = Vec::new();
        for name in pods.iter().flat_map(secrets_of).collect::<BTreeSet<_>>() {
            match cluster.get(&api::path("v1", namespace, &format!("secrets/{name}"))).await {
                Ok(secret) => objects.push(secret),
                Err(Refusal { code: Some(404), .. }) => {}
                Err(_) => unknown_secrets.push(name.to_owned()),
            }
        }
        let mut workloads: Vec<Workload> = Vec::new();
        for pod in pods.into_iter().map(Pod).filter(|pod| pod.is_present() && !pod.has_ended()) {
            let (kind, owner) = pod.owner();
            match workloads.iter_mut().find(|known| known.name == owner) {
                _ if kind == "Job" => {}
                Some(known) => known.replicas += 1,
                None => workloads.push(Workload::new(owner, kind, 1, &pod.0, &objects)),
            }
        }
        let if_empty = format!("the namespace {namespace} does not exist, or runs no pod");
        Ok(Self { unknown_secrets, ..Self::new(workloads, &objects, &if_empty)? })
    }

    fn new(workloads: Vec<Workload>, objects: &[Json], if_empty: &str) -> Result<Self, RuntimeError> {
        if workloads.iter().all(Workload::is_job) {
            return Err(RuntimeError::Invalid(if_empty.to_owned()));
        }
        let of_kind = |kind| objects.iter().filter(move |object| object["kind"] == kind);
        let hidden = of_kind("Secret").flat_map(entries).map(|(_, value)| value).collect();
        Ok(Self {
            workloads,
            fronts: of_kind("Service").cloned().collect(),
            hidden,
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
        let mut secrets = Secrets::default();
        self.hidden.iter().for_each(|value| secrets.add(value.trim()));
        for workload in &self.workloads {
            workload.environment.iter().for_each(|(name, value)| secrets.add_variable(name, value));
            secrets.look_in(&workload.words.join(" "));
        }
        secrets.longest_first()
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

/// The names of the Secret objects in a pod's variables and volumes.
fn secrets_of(pod: &Json) -> impl Iterator<Item = &str> {
    let all = |list: &str| items(&pod["spec"][list]).iter();
    let in_variables = all("containers").chain(all("initContainers")).flat_map(|container| {
        let whole = items(&container["envFrom"]).iter().map(|from| &from["secretRef"]["name"]);
        whole.chain(items(&container["env"]).iter().map(|it| &it["valueFrom"]["secretKeyRef"]["name"]))
    });
    let in_volumes = all("volumes").flat_map(|volume| {
        let projected = items(&volume["projected"]["sources"]).iter().map(|it| &it["secret"]["name"]);
        projected.chain([&volume["secret"]["secretName"]])
    });
    in_variables.chain(in_volumes).filter_map(Json::as_str)
}

/// The keys and values of a ConfigMap or a Secret.
fn entries(source: &Json) -> Vec<(String, String)> {
    let of = |field: &str| source[field].as_object().into_iter().flatten();
    let decode = |value: &Json| match source["kind"] == "Secret" {
        true => String::from_utf8(BASE64_STANDARD.decode(text(value)).ok()?).ok(),
        false => Some(text(value).to_owned()),
    };
    let data = of("data").filter_map(|(key, value)| Some((key.clone(), decode(value)?)));
    data.chain(of("stringData").map(|(key, value)| (key.clone(), text(value).to_owned()))).collect()
}

pub(super) fn environment(container: &Json, sources: &[Json]) -> BTreeMap<String, String> {
    let referred = |kind: &str, reference: &Json| {
        let is_it =
            |source: &&Json| source["kind"] == kind && source["metadata"]["name"] == reference["name"];
        sources.iter().find(is_it).map(entries).unwrap_or_default()
    };
    let mut variables = BTreeMap::new();
    for from in items(&container["envFrom"]) {
        let all =
            [referred("ConfigMap", &from["configMapRef"]), referred("Secret", &from["secretRef"])].concat();
        variables
            .extend(all.into_iter().map(|(key, value)| (format!("{}{key}", text(&from["prefix"])), value)));
    }
    for variable in items(&container["env"]) {
        let indirect = [("ConfigMap", "configMapKeyRef"), ("Secret", "secretKeyRef")].into_iter().find_map(
            |(kind, field)| {
                let reference = &variable["valueFrom"][field];
                referred(kind, reference)
                    .into_iter()
                    .find(|(key, _)| reference["key"] == *key)
                    .map(|(_, value)| value)
            },
        );
        let value = variable["value"].as_str().map(str::to_owned).or(indirect);
        variables.extend(value.map(|value| (text(&variable["name"]).to_owned(), value)));
    }
    variables
}
