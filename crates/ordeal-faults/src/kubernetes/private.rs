//! Changes manifests so that a copy touches nothing outside its namespace.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value as Json, json};

use super::api::{name, text};
use super::manifests::{each, pod_spec, strip};

/// The kinds that act only within their namespace, in the order that they are applied.
const APPLIED: [&str; 14] = [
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
const GROUPS: [&str; 4] = ["v1", "apps/v1", "batch/v1", "rbac.authorization.k8s.io/v1"];

pub(super) fn is_applied(object: &Json) -> bool {
    APPLIED.contains(&text(&object["kind"])) && GROUPS.contains(&text(&object["apiVersion"]))
}

/// The objects to apply, without what would reach outside. Each change gets a note.
pub(super) fn keep(objects: Vec<Json>, notes: &mut Vec<String>) -> Vec<Json> {
    let (mut kept, left): (Vec<Json>, Vec<Json>) = objects.into_iter().partition(is_applied);
    let left = left.iter().filter(|object| object["kind"] != "Namespace");
    let left: Vec<String> =
        left.map(|object| format!("{} {}", text(&object["kind"]), name(object))).collect();
    if !left.is_empty() {
        notes.push(format!(
            "These could act outside the copy or get in its way, and are not applied: {}.",
            left.join(", ")
        ));
    }
    for object in &mut kept {
        let changes = confine(object);
        let subject = format!("{} {}", text(&object["kind"]), name(object));
        notes.extend(changes.into_iter().map(|change| format!("{subject} {change}.")));
    }
    let hosts = outside_hosts(&kept);
    notes.extend(hosts.iter().map(|host| {
        format!(
            "{host} is outside the copy, and what the app does there is real. If it is meant to be the copy's \
             own, give its Service in the manifests, with `metadata.namespace`."
        )
    }));
    kept.sort_by_key(|object| APPLIED.iter().position(|kind| object["kind"] == *kind));
    kept
}

fn confine(object: &mut Json) -> BTreeSet<String> {
    let mut changes = BTreeSet::new();
    strip(object, "status");
    // Annotations ask other controllers for DNS names, load balancers and the like.
    for field in ["annotations", "ownerReferences", "finalizers", "resourceVersion", "uid", "managedFields"] {
        strip(&mut object["metadata"], field);
    }
    let kind = text(&object["kind"]).to_owned();
    if let Some(spec) = object.get_mut("spec").filter(|spec| spec.is_object()) {
        match kind.as_str() {
            "Service" => changes.extend(confine_service(spec)),
            "PersistentVolumeClaim" => changes.extend(confine_claim(spec)),
            _ => {
                let claims = each(spec, "volumeClaimTemplates").filter_map(|claim| claim.get_mut("spec"));
                changes.extend(claims.filter_map(confine_claim));
            }
        }
    }
    let Some(pod) = pod_spec(object) else { return changes };
    for field in ["hostNetwork", "hostPID", "hostIPC"] {
        changes.extend(strip(pod, field).then(|| format!("runs without {field}")));
    }
    for list in ["containers", "initContainers"] {
        let ports = each(pod, list).flat_map(|container| each(container, "ports"));
        changes
            .extend(ports.filter_map(|port| strip(port, "hostPort").then(|| "has no hostPort".to_owned())));
    }
    let own = [
        "emptyDir",
        "configMap",
        "secret",
        "projected",
        "downwardAPI",
        "persistentVolumeClaim",
        "ephemeral",
        "image",
    ];
    for volume in each(pod, "volumes").filter(|volume| own.iter().all(|source| volume.get(source).is_none()))
    {
        changes.insert(format!("has an empty private volume in place of {}", text(&volume["name"])));
        *volume = json!({ "name": volume["name"], "emptyDir": {} });
    }
    changes
}

fn confine_service(spec: &mut Json) -> Option<String> {
    if spec["type"] == "ExternalName" {
        return Some(format!("leads to {}, which is not private", text(&spec["externalName"])));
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

fn confine_claim(spec: &mut Json) -> Option<String> {
    let was_bound = strip(spec, "volumeName") | strip(spec, "selector");
    was_bound.then(|| "claims a new volume instead of an existing one".to_owned())
}

/// The objects as they are applied to one namespace. Addresses of the app's own services follow them there.
pub(super) fn moved(objects: &[Json], namespace: &str) -> Vec<Json> {
    move_all(objects, namespace).0
}

/// Names that look like a Service in another namespace, and stay as they are.
fn outside_hosts(objects: &[Json]) -> BTreeSet<String> {
    move_all(objects, "ordeal-copy").1
}

fn move_all(objects: &[Json], namespace: &str) -> (Vec<Json>, BTreeSet<String>) {
    let services = objects.iter().filter(|object| object["kind"] == "Service").map(name).collect();
    let homes = objects
        .iter()
        .filter_map(|object| object["metadata"]["namespace"].as_str())
        .chain(["default"])
        .collect();
    let mut addresses = Addresses { services, homes, namespace, outside: BTreeSet::new() };
    let mut objects = objects.to_vec();
    for object in &mut objects {
        object["metadata"]["namespace"] = namespace.into();
        if object["kind"] == "RoleBinding" {
            let accounts = each(object, "subjects").filter(|subject| subject["kind"] == "ServiceAccount");
            accounts.for_each(|account| account["namespace"] = namespace.into());
        }
        let is_secret = object["kind"] == "Secret";
        for (field, value) in
            object.as_object_mut().into_iter().flatten().filter(|(field, _)| *field != "metadata")
        {
            addresses.follow(value, is_secret && field == "data");
        }
    }
    (objects, addresses.outside)
}

struct Addresses<'a> {
    services: BTreeSet<&'a str>,
    /// The namespaces that the manifests were written for.
    homes: BTreeSet<&'a str>,
    namespace: &'a str,
    outside: BTreeSet<String>,
}

impl Addresses<'_> {
    fn follow(&mut self, value: &mut Json, is_encoded: bool) {
        match value {
            Json::String(text) if is_encoded => {
                let decoded =
                    BASE64_STANDARD.decode(&text).ok().and_then(|bytes| String::from_utf8(bytes).ok());
                *text =
                    decoded.map_or(text.clone(), |decoded| BASE64_STANDARD.encode(self.rewrite(&decoded)));
            }
            Json::String(text) => *text = self.rewrite(text),
            Json::Array(items) => items.iter_mut().for_each(|item| self.follow(item, is_encoded)),
            Json::Object(fields) => fields.values_mut().for_each(|field| self.follow(field, is_encoded)),
            _ => {}
        }
    }

    /// `db.shop` and `db.anywhere.svc...` would reach the real database.
    fn rewrite(&mut self, text: &str) -> String {
        let is_in_host = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '.';
        let mut is_after_authority = false;
        let rewrite = |piece: &str| {
            let (host, after) = piece.split_at(piece.trim_end_matches(|c| !is_in_host(c)).len());
            let mut labels: Vec<&str> = host.split('.').collect();
            let is_ours = |at: &usize| match labels.get(at + 2) {
                _ if !self.services.contains(labels[*at]) => false,
                Some(next) => *next == "svc",
                None => self.homes.contains(labels[at + 1]),
            };
            if let Some(at) = (0..labels.len() - 1).find(is_ours) {
                labels[at + 1] = self.namespace;
            } else if labels.iter().skip(2).any(|label| *label == "svc")
                || matches!(labels[..], [first, _] if self.services.contains(first))
                    && (is_after_authority || after == ":" || host == text)
            {
                self.outside.insert(host.to_owned());
            }
            is_after_authority = after == "@" || piece == "/";
            labels.join(".") + after
        };
        text.split_inclusive(|c| !is_in_host(c)).map(rewrite).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn applied(yaml: &str) -> (String, Vec<String>) {
        let mut notes = Vec::new();
        let kept = keep(serde_saphyr::from_multiple(yaml).unwrap(), &mut notes);
        (json!(moved(&kept, "copy")).to_string(), notes)
    }

    #[test]
    fn an_address_that_stays_outside_gets_a_note() {
        let (_, notes) = applied(
            "
{ apiVersion: v1, kind: Service, metadata: { name: db } }
---
{ apiVersion: v1, kind: ConfigMap, metadata: { name: c }, data: { a: 'postgres://u@db.shop/x',
  b: 'cache.shop.svc:6379', c: 'db.default:5432', d: 'python db.py --now' } }",
        );
        let hosts: Vec<_> = notes.iter().filter_map(|note| note.split(' ').next()).collect();
        assert_eq!(hosts, ["cache.shop.svc", "db.shop"]);
    }

    #[test]
    fn nothing_that_reaches_outside_is_applied() {
        let (objects, notes) = applied(
            "
{ apiVersion: v1, kind: Pod, metadata: { name: p, namespace: shop }, spec: { hostNetwork: true, hostPID: true,
  containers: [{ ports: [{ hostPort: 80 }] }], volumes: [{ name: a, hostPath: { path: /srv } }, { name: b, nfs: {} }] } }
---
{ apiVersion: v1, kind: Service, metadata: { name: s, annotations: { dns: shop.example } },
  spec: { type: LoadBalancer, clusterIP: 10.0.0.1, externalIPs: [a], ports: [{ nodePort: 30000 }] } }
---
{ apiVersion: v1, kind: PersistentVolumeClaim, metadata: { name: c }, spec: { volumeName: real } }
---
{ apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: { name: front } }
---
{ apiVersion: serving.knative.dev/v1, kind: Service, metadata: { name: other } }",
        );
        for word in [
            "host",
            "nfs",
            "shop",
            "LoadBalancer",
            "10.0.0.1",
            "external",
            "nodePort",
            "real",
            "front",
            "other",
        ] {
            assert!(!objects.contains(word), "{word} is in {objects}");
        }
        assert!(notes[0].contains("Ingress front, Service other") && notes.len() == 8, "{notes:#?}");
    }

    #[test]
    fn addresses_of_the_apps_own_services_lead_into_the_copy() {
        let secret = |host: &str| BASE64_STANDARD.encode(format!("postgres://u:p@{host}:5432/x"));
        let (objects, _) = applied(&format!(
            "
{{ apiVersion: v1, kind: Service, metadata: {{ name: db, namespace: shop }} }}
---
{{ apiVersion: v1, kind: Secret, metadata: {{ name: s }}, data: {{ url: '{}' }} }}
---
{{ apiVersion: v1, kind: ConfigMap, metadata: {{ name: c }},
  data: {{ a: 'db.shop, db-0.db.prod.svc.cluster.local:1 é db.conf db.shop.example mail.shop.svc' }} }}",
            secret("db.shop.svc")
        ));
        assert!(objects.contains(&secret("db.copy.svc")), "{objects}");
        assert!(
            objects.contains(
                "db.copy, db-0.db.copy.svc.cluster.local:1 é db.conf db.shop.example mail.shop.svc"
            ),
            "{objects}"
        );
    }
}
