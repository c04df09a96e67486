//! Sees to it that each claim of a copy gets a new volume, which goes when the copy does.

use serde_json::Value as Json;

use super::api::{Cluster, name, text};
use super::manifests::{claims, subject};
use crate::RuntimeError;

const DEFAULT_CLASS: [&str; 2] =
    ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];
/// The parameters with which provisioners of shared storage choose a volume's folder, share or bucket.
const PLACES: [&str; 6] = ["pathpattern", "subdir", "subpathpattern", "sharename", "containername", "bucket"];

/// Writes each claim's storage class into it, or refuses the class.
pub(super) async fn assign_classes(cluster: &Cluster, objects: &mut [Json]) -> Result<(), RuntimeError> {
    if objects.iter_mut().all(|object| claims(object).is_empty()) {
        return Ok(());
    }
    let (classes, volumes) = tokio::join!(
        cluster.list("/apis/storage.k8s.io/v1/storageclasses"),
        cluster.list("/api/v1/persistentvolumes")
    );
    let classes = classes.map_err(|refusal| refusal.during("list the storage classes"))?;
    assign(objects, &classes, &volumes.map_err(|refusal| refusal.during("list the persistent volumes"))?)
}

fn assign(objects: &mut [Json], classes: &[Json], volumes: &[Json]) -> Result<(), RuntimeError> {
    let is_default =
        |class: &&Json| DEFAULT_CLASS.iter().any(|it| class["metadata"]["annotations"][it] == "true");
    let default =
        classes.iter().filter(is_default).max_by_key(|it| text(&it["metadata"]["creationTimestamp"]));
    for object in objects {
        let owner = subject(object);
        for claim in claims(object) {
            let wanted = claim["spec"]["storageClassName"].as_str().or(default.map(name)).unwrap_or_default();
            let wanted = wanted.to_owned();
            let problem = match classes.iter().find(|class| name(class) == wanted) {
                Some(class) => danger(class, volumes).map(|it| format!("its storage class {wanted} {it}")),
                None if wanted.is_empty() => {
                    Some("without a storage class it would bind an existing one".into())
                }
                None => Some(format!("the cluster has no storage class {wanted}")),
            };
            if let Some(problem) = problem {
                let fix = match classes.iter().find(|class| danger(class, volumes).is_none()) {
                    Some(safe) => format!("Give the claim `storageClassName: {}`, or use", name(safe)),
                    None => "No storage class of this cluster would do, so use".to_owned(),
                };
                return Err(RuntimeError::Invalid(format!(
                    "{owner} needs a new volume that goes with the copy, but {problem}. {fix} an `emptyDir`."
                )));
            }
            claim["spec"]["storageClassName"] = wanted.into();
        }
    }
    Ok(())
}

/// A clause that follows the name of a class, if a claim of it could reach real data or leave a disk behind.
fn danger(class: &Json, volumes: &[Json]) -> Option<String> {
    let is_free = |volume: &&Json| {
        let legacy = volume["metadata"]["annotations"]["volume.beta.kubernetes.io/storage-class"].as_str();
        legacy.unwrap_or(text(&volume["spec"]["storageClassName"])) == name(class)
            && volume["spec"]["claimRef"].is_null()
    };
    if let Some(volume) = volumes.iter().find(is_free) {
        return Some(format!("has the available volume {}, which it would bind", name(volume)));
    }
    if class["provisioner"] == "kubernetes.io/no-provisioner" {
        return Some("makes no new volumes".to_owned());
    }
    if class["reclaimPolicy"] == "Retain" {
        return Some("has `reclaimPolicy: Retain`, so every copy would leave a disk behind".to_owned());
    }
    class["parameters"].as_object().into_iter().flatten().find_map(|(key, value)| {
        let (lower, value) = (key.to_ascii_lowercase(), text(value).to_ascii_lowercase());
        let is_apart = ["namespace", "pv.name", "pv.metadata.name"].iter().any(|it| value.contains(it));
        match (lower.as_str(), value.as_str()) {
            ("ondelete", "retain" | "archive") | ("archiveondelete", "true") => {
                Some(format!("sets `{key}`, so every copy would leave its data behind"))
            }
            (place, _) if PLACES.contains(&place) && !is_apart => {
                Some(format!("sets `{key}`, so the copy could share a place with real data"))
            }
            _ => None,
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_class_that_makes_and_deletes_its_volumes_is_used() {
        let classes: Vec<Json> = serde_saphyr::from_str(
            "
- { metadata: { name: standard, annotations: { storageclass.kubernetes.io/is-default-class: 'true' } } }
- { metadata: { name: stocked } }
- { metadata: { name: local }, provisioner: kubernetes.io/no-provisioner }
- { metadata: { name: kept }, reclaimPolicy: Retain }
- { metadata: { name: archived }, parameters: { archiveOnDelete: 'true' } }
- { metadata: { name: shared }, parameters: { subDir: '${pvc.metadata.name}' } }
- { metadata: { name: apart }, parameters: { subDir: '${pvc.metadata.namespace}' } }",
        )
        .unwrap();
        let volumes = [
            json!({ "metadata": { "name": "ledger" }, "spec": { "storageClassName": "stocked" } }),
            json!({ "spec": { "storageClassName": "standard", "claimRef": { "name": "real" } } }),
        ];
        for (class, said) in [
            (None, r#""storageClassName":"standard""#),
            (Some("apart"), r#""storageClassName":"apart""#),
            (Some(""), "would bind an existing one. Give the claim `storageClassName: standard`"),
            (Some("stocked"), "has the available volume ledger"),
            (Some("local"), "makes no new volumes"),
            (Some("kept"), "leave a disk behind"),
            (Some("archived"), "leave its data behind"),
            (Some("shared"), "share a place with real data"),
            (Some("absent"), "has no storage class absent"),
        ] {
            let spec = json!({ "storageClassName": class });
            let ephemeral = json!({ "ephemeral": { "volumeClaimTemplate": { "spec": spec } } });
            for mut object in [
                [json!({ "kind": "PersistentVolumeClaim", "spec": spec })],
                [json!({ "kind": "StatefulSet", "spec": { "volumeClaimTemplates": [{ "spec": spec }] } })],
                [json!({ "kind": "Pod", "spec": { "volumes": [ephemeral] } })],
            ] {
                let outcome = assign(&mut object, &classes, &volumes);
                let outcome = outcome.map_or_else(|error| error.to_string(), |()| object[0].to_string());
                assert!(outcome.contains(said), "{outcome}");
            }
        }
    }
}
