//! Has the cluster judge the pods before they are made: by their Pod Security level, which the agent's own
//! containers cannot meet, and by what its webhooks add to them.

use serde_json::{Map, Value as Json, json};

use super::api::{items, name};
use super::life::Life;
use super::manifests::{subject, template_of};
use super::members::has_sidecar_first;
use crate::RuntimeError;
use crate::agent::{GATEWAY_HOST, cannot_seal};

const ENFORCE: &str = "pod-security.kubernetes.io/enforce";
const LEVELS: [&str; 3] = ["privileged", "baseline", "restricted"];

/// The labels that set the strictest level among the Namespace objects of the manifests.
pub(super) fn labels(objects: &[Json]) -> Map<String, Json> {
    let given = objects.iter().filter(|it| it["kind"] == "Namespace").map(|it| &it["metadata"]["labels"]);
    let strictest = given.max_by_key(|labels| LEVELS.iter().position(|level| labels[ENFORCE] == *level));
    let mut labels = strictest.and_then(Json::as_object).cloned().unwrap_or_default();
    labels.retain(|key, _| key.starts_with(ENFORCE));
    labels
}

/// Has the cluster judge each pod as it is without the agent, and only then lifts the level.
pub(super) async fn make_room_for_agent(life: &Life, objects: &[Json]) -> Result<(), RuntimeError> {
    try_out(life, objects).await?;
    let lifted = json!({ "metadata": { "labels": { ENFORCE: LEVELS[0] } } });
    let patched = life.cluster.patch(&format!("/api/v1/namespaces/{}", life.namespace), &lifted).await;
    patched.map(drop).map_err(|refusal| refusal.during("admit the agent to its namespace"))
}

/// A webhook can put a container of its own before the sidecar, where it would run unsealed.
pub(super) async fn require_sidecars_first(life: &Life, objects: &[Json]) -> Result<(), RuntimeError> {
    let admitted = try_out(life, objects).await?;
    let Some(pod) = admitted.iter().find(|pod| name(pod) != GATEWAY_HOST && !has_sidecar_first(pod)) else {
        return Ok(());
    };
    let first = &pod["spec"]["initContainers"][0]["name"];
    Err(cannot_seal(format_args!(
        "the cluster would start the container {first} of {} before the seal",
        name(pod)
    )))
}

/// Gives a pod of each workload as the cluster would admit it.
async fn try_out(life: &Life, objects: &[Json]) -> Result<Vec<Json>, RuntimeError> {
    let mut admitted = Vec::new();
    for (object, pod) in objects.iter().filter_map(|object| Some((object, sample_pod(object)?))) {
        match life.cluster.try_out(&life.path("pods"), &pod).await {
            Ok(pod) => admitted.push(pod),
            // Creating the object itself says best what is wrong with it.
            Err(refusal) if matches!(refusal.code, Some(400 | 422)) => {}
            Err(refusal) if refusal.message.contains("violates PodSecurity") => {
                let subject = subject(object);
                return Err(RuntimeError::Invalid(format!(
                    "the cluster rejects {subject}: {}",
                    refusal.message
                )));
            }
            Err(refusal) => return Err(refusal.during(&format!("try out a pod of {}", subject(object)))),
        }
    }
    Ok(admitted)
}

fn sample_pod(object: &Json) -> Option<Json> {
    let template = object.pointer(template_of(object)?)?;
    let mut spec = template.get("spec").filter(|spec| spec.is_object())?.clone();
    for claim in items(&object["spec"]["volumeClaimTemplates"]) {
        let others = items(&spec["volumes"]).iter().filter(|volume| volume["name"] != name(claim)).cloned();
        let volume = json!({ "name": name(claim), "persistentVolumeClaim": { "claimName": name(claim) } });
        spec["volumes"] = others.chain([volume]).collect();
    }
    let (labels, annotations) = (&template["metadata"]["labels"], &template["metadata"]["annotations"]);
    let metadata = json!({ "name": name(object), "labels": labels, "annotations": annotations });
    Some(json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec }))
}
