//! Reads the user's manifests.

use std::path::{Path, PathBuf};

use ordeal_core::limit::{MIB, read_file, size_text};
use serde_json::Value as Json;

use super::api::{items, name, text};
use crate::RuntimeError;

/// Of all files together.
const MAX_BYTES: u64 = 32 * MIB;
const MAX_OBJECTS: usize = 5000;
/// Of each file, with its aliases written out.
const MAX_VALUES: usize = 2_000_000;
const MAX_DEPTH: usize = 64;

/// The objects in these files and folders, in order.
pub(super) fn read<'a>(
    directory: &Path,
    paths: impl Iterator<Item = &'a str>,
) -> Result<Vec<Json>, RuntimeError> {
    let (mut objects, mut bytes) = (Vec::new(), 0);
    for path in paths.map(|path| directory.join(path)) {
        for file in files(&path)? {
            let invalid = |problem: &dyn std::fmt::Display| {
                RuntimeError::Invalid(format!("{}: {problem}", file.display()))
            };
            let too_much = |limit: String| {
                invalid(&format_args!(
                    "with it the manifests are over the limit of {limit}; name only the app's own"
                ))
            };
            let content = read_file(&file, MAX_BYTES).map_err(|cause| invalid(&cause))?;
            bytes += content.len() as u64;
            if bytes > MAX_BYTES {
                return Err(too_much(size_text(MAX_BYTES)));
            }
            let content = ordeal_core::text::decode_text(&content).map_err(|problem| invalid(&problem))?;
            let documents = parse(&content).map_err(|problem| invalid(&problem))?;
            for document in documents.into_iter().filter(|document| !document.is_null()) {
                let listed = if document["kind"] == "List" {
                    items(&document["items"]).to_vec()
                } else {
                    vec![document]
                };
                for object in listed {
                    if object["kind"] == "Kustomization"
                        || file.file_stem().is_some_and(|it| it == "kustomization")
                    {
                        return Err(invalid(
                            &"Ordeal applies plain manifests; save the output of `kubectl kustomize`, and name that",
                        ));
                    }
                    if [text(&object["apiVersion"]), text(&object["kind"]), name(&object)].contains(&"") {
                        return Err(invalid(&"each object needs `apiVersion`, `kind` and `metadata.name`"));
                    }
                    if !has_well_formed_template(&object) {
                        return Err(invalid(&format_args!(
                            "the pod template of {}, its `metadata` and its `labels` must be maps",
                            subject(&object)
                        )));
                    }
                    if objects.len() == MAX_OBJECTS {
                        return Err(too_much(format!("{MAX_OBJECTS} objects")));
                    }
                    objects.push(object);
                }
            }
        }
    }
    Ok(objects)
}

fn parse(content: &str) -> Result<Vec<Json>, String> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_VALUES,
            max_events: 2 * MAX_VALUES,
            max_documents: MAX_VALUES,
        },
    };
    serde_saphyr::from_multiple_with_options(content, options).map_err(|cause| {
        let said = cause.to_string();
        let said = said.lines().next().unwrap_or_default();
        match cause.without_snippet() {
            serde_saphyr::Error::Budget { .. } => format!(
                "it is over the limit of {MAX_DEPTH} levels of nesting or {MAX_VALUES} values: {said}"
            ),
            _ if content.contains("{{") => {
                format!("this is not YAML: {said}; render a chart first, with `helm template`")
            }
            _ => format!("this is not YAML: {said}"),
        }
    })
}

/// Ordeal writes into these.
fn has_well_formed_template(object: &Json) -> bool {
    let Some(pod) = template_of(object).and_then(|pointer| object.pointer(pointer)) else { return true };
    pod.is_object()
        && [&pod["metadata"], &pod["metadata"]["labels"]].iter().all(|it| it.is_object() || it.is_null())
}

/// A file, or the manifests directly in a folder, as `kubectl apply -f` takes them.
fn files(path: &Path) -> Result<Vec<PathBuf>, RuntimeError> {
    let Ok(entries) = std::fs::read_dir(path) else { return Ok(vec![path.to_owned()]) };
    let is_manifest = |file: &PathBuf| {
        file.extension()
            .is_some_and(|it| ["yaml", "yml", "json"].iter().any(|known| it.eq_ignore_ascii_case(known)))
    };
    let mut files: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).filter(is_manifest).collect();
    files.sort();
    if files.is_empty() {
        return Err(RuntimeError::Invalid(format!("{} holds no .yaml, .yml or .json file", path.display())));
    }
    Ok(files)
}

/// Where an object that runs pods describes them, as a JSON pointer to what has `metadata` and `spec`.
pub(super) fn template_of(object: &Json) -> Option<&'static str> {
    match text(&object["kind"]) {
        "Pod" => Some(""),
        "Deployment" | "StatefulSet" | "ReplicaSet" | "DaemonSet" | "Job" => Some("/spec/template"),
        "CronJob" => Some("/spec/jobTemplate/spec/template"),
        _ => None,
    }
}

pub(super) fn pod_spec(object: &mut Json) -> Option<&mut Json> {
    object.pointer_mut(&format!("{}/spec", template_of(object)?)).filter(|spec| spec.is_object())
}

pub(super) fn containers(pod: &mut Json) -> impl Iterator<Item = &mut Json> {
    let fields = pod.as_object_mut().into_iter().flatten();
    let lists = fields.filter(|(field, _)| ["containers", "initContainers"].contains(&field.as_str()));
    lists.filter_map(|(_, list)| list.as_array_mut()).flatten().filter(|container| container.is_object())
}

/// The claims that an object is, or has templates for. Each has a `spec`.
pub(super) fn claims(object: &mut Json) -> Vec<&mut Json> {
    let (is_claim, mut found) = (object["kind"] == "PersistentVolumeClaim", Vec::new());
    find_claims(object, is_claim, &mut found);
    found
}

fn find_claims<'a>(value: &'a mut Json, is_claim: bool, found: &mut Vec<&'a mut Json>) {
    if is_claim && value["spec"].is_object() {
        return found.push(value);
    }
    match value {
        Json::Array(items) => items.iter_mut().for_each(|item| find_claims(item, is_claim, found)),
        Json::Object(fields) => fields.iter_mut().for_each(|(name, field)| {
            find_claims(
                field,
                ["volumeClaimTemplate", "volumeClaimTemplates"].contains(&name.as_str()),
                found,
            )
        }),
        _ => {}
    }
}

/// "Deployment orders".
pub(super) fn subject(object: &Json) -> String {
    format!("{} {}", text(&object["kind"]), name(object))
}

/// The objects in one list of an object.
pub(super) fn each<'a>(object: &'a mut Json, list: &str) -> impl Iterator<Item = &'a mut Json> + use<'a> {
    object.get_mut(list).and_then(Json::as_array_mut).into_iter().flatten().filter(|item| item.is_object())
}

/// Removes a field, and says whether it was set to anything.
pub(super) fn strip(object: &mut Json, field: &str) -> bool {
    let removed = object.as_object_mut().and_then(|fields| fields.shift_remove(field));
    removed.is_some_and(|value| !value.is_null() && value != false)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_text(content: &str) -> Result<usize, String> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("app.yaml"), content).unwrap();
        read(folder.path(), ["app.yaml"].into_iter())
            .map(|objects| objects.len())
            .map_err(|it| it.to_string())
    }

    #[test]
    fn manifests_are_read_up_to_their_limits() {
        let object = "---\n{ apiVersion: v1, kind: ConfigMap, metadata: { name: c } }\n";
        assert_eq!(read_text(&object.repeat(MAX_OBJECTS)), Ok(MAX_OBJECTS));
        for (content, said) in [
            (object.repeat(MAX_OBJECTS + 1), "over the limit of 5000 objects"),
            ("#".repeat(MAX_BYTES as usize + 1), "over the limit of 32 MiB"),
            ("- ".repeat(100), "over the limit of 64 levels"),
            ("{ apiVersion: v1, kind: Pod, metadata: { name: p, labels: 1 } }".to_owned(), "must be maps"),
        ] {
            let refusal = read_text(&content).unwrap_err();
            assert!(refusal.contains(said), "{refusal}");
        }
    }
}
