//! Changes manifests so that a copy touches nothing outside its namespace.

mod addresses;
mod labels;
mod pod;
mod policies;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use ordeal_core::config::OutsideConfig;
use serde_json::Value as Json;

pub(super) use self::addresses::moved;
use super::api::{name, text};
use super::manifests::{claims, each, pod_spec, strip, subject};
use crate::RuntimeError;

/// The kinds that act only within their namespace, in the order that they are applied.
const APPLIED: [&str; 15] = [
    "NetworkPolicy",
    "ServiceAccount",
    "Role",
    "RoleBinding",
    "Secret",
    "ConfigMap",
    "PersistentVolumeClaim",
    "Service",
    "Pod",
    "ReplicaSet",
    "Deployment",
    "StatefulSet",
    "DaemonSet",
    "Job",
    "CronJob",
];
const GROUPS: [&str; 5] =
    ["v1", "apps/v1", "batch/v1", "networking.k8s.io/v1", "rbac.authorization.k8s.io/v1"];

pub(super) fn is_applied(object: &Json) -> bool {
    APPLIED.contains(&text(&object["kind"])) && GROUPS.contains(&text(&object["apiVersion"]))
}

/// What the user has opened by name.
#[derive(Default)]
pub(super) struct Consent {
    pub(super) outside: OutsideConfig,
    /// The text of each `[[fault]]`, which may select pods by their labels.
    pub(super) commands: String,
}

/// The objects to apply, without what would reach outside. Each change gets a note.
pub(super) fn keep(
    objects: Vec<Json>,
    consent: &Consent,
    notes: &mut Vec<String>,
) -> Result<Vec<Json>, RuntimeError> {
    let homes = policies::homes(&objects);
    let (mut kept, left): (Vec<Json>, Vec<Json>) = objects.into_iter().partition(is_applied);
    let left = left.iter().filter(|object| object["kind"] != "Namespace");
    let left: Vec<String> = left.map(subject).collect();
    if !left.is_empty() {
        notes.push(format!(
            "These could act outside the copy or get in its way, and are not applied: {}.",
            left.join(", ")
        ));
    }
    require_consent(&mut kept, &consent.outside)?;
    for object in &mut kept {
        let (changes, subject) = (confine(object, consent), subject(object));
        notes.extend(changes.into_iter().map(|change| format!("{subject} {change}.")));
    }
    let stripped = Vec::from_iter(labels::strip_unused(&mut kept, &consent.commands));
    if !stripped.is_empty() {
        notes.push(format!(
            "These labels and annotations could draw controllers to the copy, and are left off where nothing \
             selects by them: {}.",
            stripped.join(", ")
        ));
    }
    notes.extend(addresses::outside_hosts(&kept).iter().map(|host| {
        format!(
            "{host} is outside the copy. If it is meant to be the copy's own, give its Service in the \
             manifests, with `metadata.namespace`."
        )
    }));
    policies::adapt(&mut kept, &homes);
    kept.extend((!consent.outside.is_open()).then(policies::nothing_comes_in));
    kept.sort_by_key(|object| APPLIED.iter().position(|kind| object["kind"] == *kind));
    Ok(kept)
}

fn require_consent(objects: &mut [Json], outside: &OutsideConfig) -> Result<(), RuntimeError> {
    let (mut asked, mut names) = (Vec::new(), Vec::new());
    for object in objects.iter_mut().filter(|object| !outside.privileged.iter().any(|it| it == name(object)))
    {
        let privileges = Vec::from_iter(pod_spec(object).map(|pod| pod::privileges(pod)).unwrap_or_default());
        if !privileges.is_empty() {
            asked.push(format!("{} asks for {}", subject(object), privileges.join(", ")));
            names.push(name(object).to_owned());
        }
    }
    if asked.is_empty() {
        return Ok(());
    }
    Err(RuntimeError::Invalid(format!(
        "{}. That reaches past the copy's seal. Remove it, or accept it under [outside] with\n  {}",
        asked.join("; "),
        outside.privileging(names)
    )))
}

fn confine(object: &mut Json, consent: &Consent) -> BTreeSet<String> {
    let mut changes = BTreeSet::new();
    strip(object, "status");
    for field in ["ownerReferences", "finalizers", "resourceVersion", "uid", "managedFields"] {
        strip(&mut object["metadata"], field);
    }
    let (name, is_service) = (name(object).to_owned(), object["kind"] == "Service");
    if let Some(spec) = object.get_mut("spec").filter(|spec| is_service && spec.is_object()) {
        changes.extend(confine_service(spec));
    }
    changes.extend(claims(object).into_iter().filter_map(confine_claim));
    changes.extend(pod_spec(object).into_iter().flat_map(|pod| pod::confine(pod, &name, &consent.outside)));
    changes
}

fn confine_service(spec: &mut Json) -> Option<String> {
    if spec["type"] == "ExternalName" {
        return Some(format!("leads to {}, which is outside the copy", text(&spec["externalName"])));
    }
    let is_exposed = strip(spec, "externalIPs") | ["NodePort", "LoadBalancer"].contains(&text(&spec["type"]));
    if let Some(fields) = spec.as_object_mut() {
        let outward = [
            "type",
            "externalTrafficPolicy",
            "healthCheckNodePort",
            "allocateLoadBalancerNodePorts",
            "clusterIPs",
        ];
        fields.retain(|field, value| {
            !outward.contains(&field.as_str())
                && !field.starts_with("loadBalancer")
                && (field != "clusterIP" || value == "None")
        });
    }
    each(spec, "ports").for_each(|port| _ = strip(port, "nodePort"));
    is_exposed.then(|| "is reachable only inside the cluster".to_owned())
}

fn confine_claim(claim: &mut Json) -> Option<String> {
    if let Some(class) = claim["metadata"]["annotations"].get("volume.beta.kubernetes.io/storage-class") {
        claim["spec"]["storageClassName"] = class.clone();
    }
    if let Some(metadata) = claim.get_mut("metadata") {
        // It would keep the volume after the namespace is gone.
        strip(metadata, "finalizers");
    }
    let sources =
        ["volumeName", "selector", "dataSource", "dataSourceRef"].map(|it| strip(&mut claim["spec"], it));
    sources.contains(&true).then(|| "claims a new, empty volume instead of an existing one".to_owned())
}
