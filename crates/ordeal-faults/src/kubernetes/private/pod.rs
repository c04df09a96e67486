//! Takes from a pod what leads past the seal, or asks for consent to it.

use std::collections::BTreeSet;
use std::path::Path;

use ordeal_core::config::OutsideConfig;
use serde_json::{Value as Json, json};

use crate::kubernetes::api::{items, text};
use crate::kubernetes::manifests::{containers, each, strip};
use crate::privilege::is_dangerous_capability;

/// Containers have it by default, and a packet socket passes the seal by.
const RAW_SOCKETS: &str = "NET_RAW";
const PRIVATE_VOLUMES: [&str; 8] = [
    "emptyDir",
    "configMap",
    "secret",
    "projected",
    "downwardAPI",
    "persistentVolumeClaim",
    "ephemeral",
    "image",
];
const HANDLERS: [&str; 5] =
    ["/livenessProbe", "/readinessProbe", "/startupProbe", "/lifecycle/postStart", "/lifecycle/preStop"];

/// What a pod asks for that only `privileged` under `[outside]` grants.
pub(super) fn privileges(pod: &Json) -> BTreeSet<String> {
    let mut asked = BTreeSet::new();
    let all = items(&pod["containers"]).iter().chain(items(&pod["initContainers"]));
    for context in all.clone().chain([pod]).map(|it| &it["securityContext"]) {
        let added = items(&context["capabilities"]["add"]).iter().map(|it| text(it).to_ascii_uppercase());
        let added = added.filter(|it| is_dangerous_capability(it) || it.ends_with(RAW_SOCKETS));
        asked.extend(added.map(|capability| format!("the capability {capability}")));
        let settings = [
            (context["privileged"] == true, "`privileged`"),
            (context["windowsOptions"]["hostProcess"] == true, "`hostProcess`"),
            (context["procMount"] == "Unmasked", "an unmasked /proc"),
            (context["seLinuxOptions"]["type"] == "spc_t", "the SELinux type spc_t"),
        ];
        asked.extend(settings.into_iter().filter(|(is_set, _)| *is_set).map(|(_, what)| what.to_owned()));
    }
    let resources = all.flat_map(|it| [&it["resources"]["limits"], &it["resources"]["requests"]]);
    let devices =
        resources.filter_map(Json::as_object).flat_map(|it| it.keys()).filter(|it| it.contains('/'));
    let claimed = items(&pod["resourceClaims"]).iter().map(|claim| text(&claim["name"]));
    asked.extend(devices.map(String::as_str).chain(claimed).map(|device| format!("the device {device}")));
    asked
}

/// Gives a clause for each change.
pub(super) fn confine(pod: &mut Json, name: &str, outside: &OutsideConfig) -> BTreeSet<String> {
    let mut changes = BTreeSet::new();
    // No consent brings these back: the sidecar's rules and signals would hit the node, and a priority
    // evicts the pods of others.
    for field in ["hostNetwork", "hostPID", "hostIPC", "priorityClassName", "priority"] {
        changes.extend(strip(pod, field).then(|| format!("runs without {field}")));
    }
    strip(pod, "preemptionPolicy");
    if let Some(affinity) = pod.get_mut("affinity") {
        keep_in_namespace(affinity);
    }
    changes.extend(each(pod, "volumes").filter_map(|volume| confine_volume(volume, outside)));
    if !outside.is_open() {
        let has_own_servers = pod.get_mut("dnsConfig").is_some_and(|config| strip(config, "nameservers"));
        let has_own_policy =
            ["None", "Default"].contains(&text(&pod["dnsPolicy"])) && strip(pod, "dnsPolicy");
        changes.extend((has_own_servers || has_own_policy).then(|| "uses the cluster's DNS".to_owned()));
    }
    for container in containers(pod) {
        let ports = each(container, "ports");
        changes
            .extend(ports.filter_map(|port| strip(port, "hostPort").then(|| "has no hostPort".to_owned())));
        if !outside.is_open() {
            changes.extend(HANDLERS.iter().filter_map(|handler| confine_handler(container, handler)));
        }
        if !outside.is_open() && !outside.privileged.iter().any(|it| it == name) {
            drop_raw_sockets(container);
        }
    }
    changes
}

/// An anti-affinity that spans namespaces would keep real pods off a node.
fn keep_in_namespace(affinity: &mut Json) {
    strip(affinity, "namespaces");
    strip(affinity, "namespaceSelector");
    match affinity {
        Json::Array(items) => items.iter_mut().for_each(keep_in_namespace),
        Json::Object(fields) => fields.values_mut().for_each(keep_in_namespace),
        _ => {}
    }
}

fn confine_volume(volume: &mut Json, outside: &OutsideConfig) -> Option<String> {
    let is_foreign = |(field, value): (&String, &Json)| {
        field != "name" && !value.is_null() && !PRIVATE_VOLUMES.contains(&field.as_str())
    };
    if !volume.as_object()?.iter().any(is_foreign) {
        return None;
    }
    let (name, path) = (text(&volume["name"]).to_owned(), volume["hostPath"]["path"].as_str());
    let change = match path {
        Some(path) if outside.mounts.iter().any(|allowed| Path::new(allowed) == Path::new(path)) => {
            return Some(format!("mounts the node's own {path}, as [outside] allows"));
        }
        Some(path) => format!(
            "has an empty private volume in place of {name}; for the node's own, add `{}` under [outside]",
            outside.allowing([path.to_owned()])
        ),
        None => format!("has an empty private volume in place of {name}"),
    };
    *volume = json!({ "name": name, "emptyDir": {} });
    Some(change)
}

/// The kubelet makes the calls of probes and hooks from the node, where no seal holds them back.
fn confine_handler(container: &mut Json, pointer: &str) -> Option<String> {
    let handler = container.pointer_mut(pointer)?;
    let call = ["httpGet", "tcpSocket"].into_iter().find(|call| !text(&handler[call]["host"]).is_empty())?;
    let host = text(&handler[call]["host"]).to_owned();
    let (parent, field) = pointer.rsplit_once('/')?;
    if host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|it| it.is_loopback()) {
        strip(&mut handler[call], "host");
        return Some(format!("has its {field} aimed at the pod instead of the node"));
    }
    strip(container.pointer_mut(parent)?, field);
    Some(format!("has no {field}, which would call {host} from the node"))
}

fn drop_raw_sockets(container: &mut Json) {
    let mut place = container;
    for field in ["securityContext", "capabilities"] {
        place = &mut place[field];
        // The cluster refuses it, with a better message.
        if !place.is_null() && !place.is_object() {
            return;
        }
    }
    place["drop"] = [items(&place["drop"]), &[RAW_SOCKETS.into()]].concat().into();
}
