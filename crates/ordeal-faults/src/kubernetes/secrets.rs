//! Finds the values in pods, Secrets and ConfigMaps that must never be shown.

use std::collections::BTreeSet;

use ordeal_secrets::Secrets;
use serde_json::Value as Json;

use super::api::{items, name, text};
use super::layout::entries;

/// `sources` has the Secrets and ConfigMaps of these pods, or pod templates.
pub(super) fn find(pods: &[&Json], sources: &[Json]) -> Vec<String> {
    let mut secrets = Secrets::default();
    let used: BTreeSet<&str> = pods.iter().flat_map(|pod| sources_of(pod, "ConfigMap")).collect();
    for source in sources {
        if source["kind"] == "Secret" {
            for (key, value) in entries(source) {
                secrets.add(value.trim());
                secrets.look_in_file(&key, &value);
            }
        } else if source["kind"] == "ConfigMap" && used.contains(name(source)) {
            for (key, value) in entries(source) {
                secrets.add_variable(&key, value.trim());
                secrets.look_in_file(&key, &value);
            }
        }
    }
    for container in pods.iter().flat_map(|pod| containers(pod)) {
        // A prefix, or a variable's own name, can show that a ConfigMap's value is a credential.
        for (name, value) in super::layout::environment(container, sources) {
            secrets.add_variable(&name, &value);
        }
        let probes = ["livenessProbe", "readinessProbe", "startupProbe"].map(|probe| &container[probe]);
        let handlers =
            probes.into_iter().chain(["postStart", "preStop"].map(|it| &container["lifecycle"][it]));
        let mut lines = vec![[items(&container["command"]), items(&container["args"])].concat()];
        for handler in handlers {
            lines.extend([
                items(&handler["exec"]["command"]).to_vec(),
                vec![handler["httpGet"]["path"].clone()],
            ]);
            for header in items(&handler["httpGet"]["httpHeaders"]) {
                secrets.add_variable(text(&header["name"]), text(&header["value"]));
            }
        }
        lines.iter().for_each(|words| secrets.look_in(&words.iter().map(text).collect::<Vec<_>>().join(" ")));
    }
    secrets.longest_first()
}

fn containers(pod: &Json) -> impl Iterator<Item = &Json> {
    ["containers", "initContainers", "ephemeralContainers"]
        .into_iter()
        .flat_map(|list| items(&pod["spec"][list]))
}

/// The names of the objects of one kind, `Secret` or `ConfigMap`, in a pod's variables and volumes.
pub(super) fn sources_of<'a>(pod: &'a Json, kind: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let [whole, key, volume, volume_name] = match kind {
        "Secret" => ["secretRef", "secretKeyRef", "secret", "secretName"],
        _ => ["configMapRef", "configMapKeyRef", "configMap", "name"],
    };
    let in_variables = containers(pod).flat_map(move |container| {
        let all = items(&container["envFrom"]).iter().map(move |from| &from[whole]["name"]);
        all.chain(items(&container["env"]).iter().map(move |it| &it["valueFrom"][key]["name"]))
    });
    let in_volumes = items(&pod["spec"]["volumes"]).iter().flat_map(move |mounted| {
        let projected = items(&mounted["projected"]["sources"]).iter().map(move |it| &it[volume]["name"]);
        projected.chain([&mounted[volume][volume_name]])
    });
    in_variables.chain(in_volumes).filter_map(Json::as_str)
}

#[cfg(test)]
mod tests {
    use crate::kubernetes::layout::Layout;

    #[test]
    fn every_container_and_mounted_file_is_searched() {
        let objects = serde_saphyr::from_multiple(
            r#"
{ apiVersion: v1, kind: Pod, metadata: { name: p }, spec: {
  initContainers: [{ env: [{ name: DB_PASSWORD, value: of-init }], args: [--token, of-arguments] }],
  containers: [{ env: [{ name: DB_PASSWORD, value: of-first }] }, { env: [{ name: DB_PASSWORD, value: of-second }],
    readinessProbe: { httpGet: { httpHeaders: [{ name: X-Api-Key, value: of-probe }] } } }],
  volumes: [{ configMap: { name: c } }] } }
---
{ apiVersion: batch/v1, kind: CronJob, metadata: { name: j }, spec: { jobTemplate: { spec: { template: { spec: {
  containers: [{ env: [{ name: API_KEY, value: of-cron-job }] }] } } } } } }
---
{ apiVersion: v1, kind: ConfigMap, metadata: { name: c },
  data: { app.yaml: "db:\n  host: ordinary\n  password: of-config-map\n" }, binaryData: { token: b2YtYmluYXJ5 } }
---
{ apiVersion: v1, kind: Secret, metadata: { name: s }, stringData: { app.json: '{ "secret": "of-secret-file" }' } }"#,
        );
        let objects: Vec<_> = objects.unwrap();
        let found = Layout::of_manifests(&objects).unwrap().secrets();
        let planted = "init arguments first second probe cron-job config-map binary secret-file";
        for secret in planted.split(' ').map(|place| format!("of-{place}")) {
            assert!(found.contains(&secret), "{secret} is not in {found:?}");
        }
        assert!(!found.contains(&"ordinary".to_owned()), "{found:?}");
    }
}
