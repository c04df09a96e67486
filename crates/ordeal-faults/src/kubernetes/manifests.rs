//! Reads the user's manifests.

use std::path::{Path, PathBuf};

use serde_json::Value as Json;

use super::api::{items, name, text};
use crate::RuntimeError;

/// The objects in these files and folders, in order.
pub(super) fn read<'a>(
    directory: &Path,
    paths: impl Iterator<Item = &'a str>,
) -> Result<Vec<Json>, RuntimeError> {
    let mut objects = Vec::new();
    for path in paths.map(|path| directory.join(path)) {
        for file in files(&path)? {
            let invalid = |problem: &dyn std::fmt::Display| {
                RuntimeError::Invalid(format!("{}: {problem}", file.display()))
            };
            let content = std::fs::read(&file).map_err(|cause| invalid(&cause))?;
            let content = ordeal_core::decode_text(&content).map_err(|problem| invalid(&problem))?;
            let documents: Vec<Json> = serde_saphyr::from_multiple(&content).map_err(|cause| {
                let hint =
                    if content.contains("{{") { "; render a chart first, with `helm template`" } else { "" };
                invalid(&format_args!(
                    "this is not YAML: {}{hint}",
                    cause.to_string().lines().next().unwrap_or_default()
                ))
            })?;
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
                    objects.push(object);
                }
            }
        }
    }
    Ok(objects)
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

/// The objects in one list of an object.
pub(super) fn each<'a>(object: &'a mut Json, list: &str) -> impl Iterator<Item = &'a mut Json> + use<'a> {
    object.get_mut(list).and_then(Json::as_array_mut).into_iter().flatten().filter(|item| item.is_object())
}

/// Removes a field, and says whether it was set to anything.
pub(super) fn strip(object: &mut Json, field: &str) -> bool {
    let removed = object.as_object_mut().and_then(|fields| fields.shift_remove(field));
    removed.is_some_and(|value| !value.is_null() && value != false)
}
