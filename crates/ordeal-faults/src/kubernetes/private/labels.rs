//! Leaves off the labels and annotations by which controllers outside the copy would find it, route to it,
//! inject into it or give it an identity.

use std::collections::BTreeSet;

use serde_json::{Map, Value as Json};

use crate::kubernetes::api::{items, text};
use crate::kubernetes::manifests::template_of;

/// The annotations that only Kubernetes itself, or Ordeal, reads.
const KEPT_ANNOTATIONS: [&str; 2] =
    ["kubectl.kubernetes.io/default-container", "kubernetes.io/service-account.name"];
const APP_ARMOR: &str = "container.apparmor.security.beta.kubernetes.io/";
const READ_BY_POD: &str = "dev.ordeal.read-";

/// Pods and their workloads keep the labels that the manifests, or the words of `commands`, select by.
/// Gives the keys that were left off.
pub(super) fn strip_unused(objects: &mut [Json], commands: &str) -> BTreeSet<String> {
    let words = commands.split(|c: char| !c.is_ascii_alphanumeric() && !"-_./".contains(c));
    let mut selected: BTreeSet<String> = words.map(str::to_owned).collect();
    for object in objects.iter() {
        selected_in(&object["spec"], &mut selected);
        if object["kind"] == "Service" {
            selected.extend(keys(&object["spec"]["selector"]));
        }
    }
    let mut stripped = BTreeSet::new();
    for object in objects {
        let template = template_of(object);
        if let Some(pod) = template.and_then(|pointer| object.pointer_mut(pointer)) {
            move_what_the_pod_reads(pod);
        }
        let is_selected = |key: &str| template.is_some() && selected.contains(key);
        each_metadata(object, &mut |metadata| {
            let mut retain = |field: &str, is_kept: &dyn Fn(&str, &Json) -> bool| {
                let Some(entries) = metadata.get_mut(field).and_then(Json::as_object_mut) else { return };
                entries.retain(|key, value| {
                    // These only ever turn a controller off.
                    let keep = is_kept(key, value) || ["false", "disabled"].contains(&text(value));
                    stripped.extend((!keep).then(|| key.clone()));
                    keep
                });
            };
            retain("labels", &|key, _| is_selected(key));
            retain("annotations", &|key, _| {
                KEPT_ANNOTATIONS.contains(&key) || key.starts_with(APP_ARMOR) || key.starts_with(READ_BY_POD)
            });
        });
    }
    stripped
}

fn keys(labels: &Json) -> impl Iterator<Item = String> {
    labels.as_object().into_iter().flat_map(Map::keys).cloned()
}

fn selected_in(value: &Json, selected: &mut BTreeSet<String>) {
    match value {
        Json::Array(items) => items.iter().for_each(|item| selected_in(item, selected)),
        Json::Object(fields) => {
            selected.extend(keys(&value["matchLabels"]));
            selected.extend(items(&value["matchExpressions"]).iter().map(|it| text(&it["key"]).to_owned()));
            fields.values().for_each(|field| selected_in(field, selected));
        }
        _ => {}
    }
}

/// The object's own, and that of every template in it.
fn each_metadata(value: &mut Json, change: &mut dyn FnMut(&mut Json)) {
    match value {
        Json::Array(items) => items.iter_mut().for_each(|item| each_metadata(item, change)),
        Json::Object(fields) => fields.iter_mut().for_each(|(name, field)| match name.as_str() {
            "metadata" => change(field),
            _ => each_metadata(field, change),
        }),
        _ => {}
    }
}

/// A value that the pod reads through the downward API stays, under a key that means nothing to others.
fn move_what_the_pod_reads(pod: &mut Json) {
    let (metadata, mut moved) = (pod["metadata"].clone(), Map::new());
    if let Some(spec) = pod.get_mut("spec") {
        redirect_reads(spec, &metadata, &mut moved);
    }
    let annotations = pod["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    if !moved.is_empty() {
        pod["metadata"]["annotations"] = annotations.into_iter().chain(moved).collect();
    }
}

fn redirect_reads(value: &mut Json, metadata: &Json, moved: &mut Map<String, Json>) {
    if let Some(Json::String(path)) = value.get_mut("fieldPath") {
        let read = path.strip_prefix("metadata.").and_then(|it| it.strip_suffix("']")?.split_once("['"));
        if let Some(found) = read.and_then(|(field, key)| metadata[field].get(key)) {
            let key = format!("{READ_BY_POD}{}", moved.len() + 1);
            *path = format!("metadata.annotations['{key}']");
            moved.insert(key, found.clone());
        }
    }
    match value {
        Json::Array(items) => items.iter_mut().for_each(|item| redirect_reads(item, metadata, moved)),
        Json::Object(fields) => fields.values_mut().for_each(|field| redirect_reads(field, metadata, moved)),
        _ => {}
    }
}
