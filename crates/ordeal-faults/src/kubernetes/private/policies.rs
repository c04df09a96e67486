//! Keeps the user's NetworkPolicies in force in the copy, and lets nothing in from other namespaces.

use serde_json::{Value as Json, json};

use crate::kubernetes::agents::ROLE_LABEL;
use crate::kubernetes::api::{items, name, text};
use crate::kubernetes::manifests::{each, template_of};

/// On the pods whose incoming connections a policy of the user's decides. Policies only add to each other, so
/// Ordeal's own must not select them.
const GUARDED_LABEL: &str = "dev.ordeal.guarded";

/// The labels of each namespace that the manifests were written for.
pub(super) fn homes(objects: &[Json]) -> Vec<Json> {
    let mut names: Vec<&str> =
        objects.iter().map(|object| object["metadata"]["namespace"].as_str().unwrap_or("default")).collect();
    names.extend(objects.iter().filter(|object| object["kind"] == "Namespace").map(name));
    names.sort_unstable();
    names.dedup();
    let labels = |home: &str| {
        let given = objects.iter().find(|object| object["kind"] == "Namespace" && name(object) == home);
        let mut labels =
            given.and_then(|it| it["metadata"]["labels"].as_object()).cloned().unwrap_or_default();
        labels.insert("kubernetes.io/metadata.name".to_owned(), home.into());
        Json::Object(labels)
    };
    names.into_iter().map(labels).collect()
}

/// Has each policy mean the copy where it meant the app's own namespace, and spare the agent.
pub(super) fn adapt(objects: &mut [Json], homes: &[Json]) {
    let mut guarding = Vec::new();
    let policies = objects.iter_mut().filter(|object| object["kind"] == "NetworkPolicy");
    for spec in policies.filter_map(|policy| policy.get_mut("spec")).filter(|spec| spec.is_object()) {
        let types = items(&spec["policyTypes"]);
        let (has_ingress, has_egress) = match types {
            [] => (true, !items(&spec["egress"]).is_empty()),
            _ => (types.contains(&"Ingress".into()), types.contains(&"Egress".into())),
        };
        let agent = json!([{ "podSelector": with_label(ROLE_LABEL, "Exists") }]);
        if has_egress {
            for rule in each(spec, "egress").filter(|rule| !items(&rule["to"]).is_empty()) {
                let followed = items(&rule["to"]).iter().filter(|peer| peer["namespaceSelector"].is_object());
                let followed = followed.filter_map(|peer| within_copy(peer, homes));
                rule["to"] = items(&rule["to"]).iter().cloned().chain(followed).collect();
            }
            spec["egress"] = [items(&spec["egress"]), &[json!({ "to": agent })]].concat().into();
        }
        if has_ingress {
            guarding.push(spec["podSelector"].clone());
            let rules = each(spec, "ingress").filter_map(|rule| {
                let from: Vec<Json> = match items(&rule["from"]) {
                    [] => vec![json!({ "podSelector": {} })],
                    peers => peers.iter().filter_map(|peer| within_copy(peer, homes)).collect(),
                };
                // A rule without peers would admit everyone.
                rule["from"] = Some(from).filter(|from| !from.is_empty())?.into();
                Some(rule.clone())
            });
            spec["ingress"] = rules.chain([json!({ "from": agent })]).collect();
        }
        let selector = &mut spec["podSelector"];
        if selector.is_object() || selector.is_null() {
            let spared = with_label(ROLE_LABEL, "DoesNotExist");
            selector["matchExpressions"] =
                [selector, &spared].map(|it| items(&it["matchExpressions"])).concat().into();
        }
    }
    for pod in objects.iter_mut().filter_map(|object| object.pointer_mut(template_of(object)?)) {
        if guarding.iter().any(|selector| matches(selector, &pod["metadata"]["labels"])) {
            pod["metadata"]["labels"][GUARDED_LABEL] = "true".into();
        }
    }
}

/// The policy that keeps proxies and monitoring in other namespaces away from all the other pods.
pub(super) fn nothing_comes_in() -> Json {
    json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": { "name": "ordeal-nothing-comes-in" },
        "spec": {
            "podSelector": with_label(GUARDED_LABEL, "DoesNotExist"),
            "policyTypes": ["Ingress"],
            "ingress": [{ "from": [{ "podSelector": {} }] }],
        },
    })
}

fn with_label(key: &str, operator: &str) -> Json {
    json!({ "matchExpressions": [{ "key": key, "operator": operator }] })
}

/// The pods of the copy that a peer stands for, if any. A range of addresses may well be that of all pods.
fn within_copy(peer: &Json, homes: &[Json]) -> Option<Json> {
    let is_home = homes.iter().any(|labels| matches(&peer["namespaceSelector"], labels));
    let pods = peer["podSelector"].as_object().cloned().unwrap_or_default();
    is_home.then(|| json!({ "podSelector": pods }))
}

/// An absent selector matches everything.
fn matches(selector: &Json, labels: &Json) -> bool {
    let holds = |expression: &Json| {
        let value = labels.get(text(&expression["key"]));
        let is_listed = value.is_some_and(|value| items(&expression["values"]).contains(value));
        match text(&expression["operator"]) {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => value.is_some(),
            _ => value.is_none(),
        }
    };
    selector["matchLabels"].as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value)
        && items(&selector["matchExpressions"]).iter().all(holds)
}
