//! Keys from a throwaway namespace's Secrets, and trust in the run's authority for its pods.

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use ordeal_agent::keys;
use serde_json::{Value as Json, json};

use super::api::{self, Cluster, items, text};
use super::layout::{entries, environment};
use super::manifests::{each, pod_spec};
use crate::links::Lookout;
use crate::links::trust::{self, FOLDER};

const NAME: &str = "ordeal-trust";

pub(super) struct Secrets {
    pub(super) cluster: Cluster,
    pub(super) namespace: String,
}

#[async_trait]
impl Lookout for Secrets {
    async fn key(&self, _: &str, certificate: &[u8]) -> Option<Vec<u8>> {
        let mut secrets = self.cluster.list(&api::path("v1", &self.namespace, "secrets")).await.ok()?;
        // The items of a list have no kind.
        secrets.iter_mut().for_each(|secret| secret["kind"] = "Secret".into());
        let mut found =
            secrets.iter().flat_map(entries).flat_map(|(_, value)| keys::in_text(value.as_bytes()));
        found.find(|key| keys::fits(key, certificate))
    }
}

/// Gives every container the files and the variables. Returns the ConfigMap that has the files.
pub(super) fn add_trust(objects: &mut [Json], authority: &[u8]) -> Json {
    let sources = objects.to_vec();
    let with = |list: &Json, item: Json| Json::from([items(list), &[item]].concat());
    for pod in objects.iter_mut().filter_map(pod_spec) {
        pod["volumes"] = with(&pod["volumes"], json!({ "name": NAME, "configMap": { "name": NAME } }));
        for list in ["initContainers", "containers"] {
            for container in each(pod, list) {
                let given = environment(container, &sources);
                let added = trust::variables(FOLDER, |name| given.get(name), true);
                let kept = items(&container["env"])
                    .iter()
                    .filter(|it| added.iter().all(|(name, _)| name != text(&it["name"])));
                container["env"] = kept
                    .cloned()
                    .chain(added.iter().map(|(name, value)| json!({ "name": name, "value": value })))
                    .collect();
                container["volumeMounts"] =
                    with(&container["volumeMounts"], json!({ "name": NAME, "mountPath": FOLDER }));
            }
        }
    }
    let files = trust::files(trust::of_this_machine(), authority)
        .map(|(name, it)| (name, BASE64_STANDARD.encode(it)));
    json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": NAME }, "binaryData": Json::from_iter(files) })
}
