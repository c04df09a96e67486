//! An Indexed Job whose pods each explore one shard, and whose last pod merges their results.

use std::time::Duration;

use serde_json::{Value as Json, json};
use tokio::io::AsyncReadExt;

use super::api::{self, Cluster, text};
use crate::RuntimeError;

const INDEX: &str = "batch.kubernetes.io/job-completion-index";
const OWNER: &str = "batch.kubernetes.io/controller-uid";
const LOOK_EVERY: Duration = Duration::from_secs(1);
const LARGEST_LOG: u64 = 256 << 20;

/// What a Job is made from.
#[derive(Clone, Debug)]
pub struct Job<'a> {
    /// Also that of its account, its role and its optional Secret of variables.
    pub name: &'a str,
    /// Where it runs.
    pub namespace: &'a str,
    /// It holds `ordeal` and the project.
    pub image: &'a str,
    /// How many pods explore.
    pub shards: u32,
    /// What each pod runs.
    pub command: Vec<String>,
}

impl Job<'_> {
    /// The Job, and the account under which it can make throwaway namespaces.
    pub fn manifests(&self) -> Json {
        let Self { name, namespace, image, shards, command } = self;
        let rule = |groups: &[&str], resources: &str, verbs: &str| {
            let [resources, verbs] = [resources, verbs].map(|words| words.split(' ').collect::<Vec<_>>());
            json!({ "apiGroups": groups, "resources": resources, "verbs": verbs })
        };
        let rules = [
            rule(&[""], "namespaces", "create get list patch delete"),
            rule(&[""], "pods", "create list watch delete deletecollection"),
            rule(&[""], "pods/log serviceaccounts", "get"),
            rule(&[""], "pods/portforward pods/exec", "get create"),
            rule(&["", "storage.k8s.io"], "services events persistentvolumes storageclasses", "list"),
            rule(&[""], "services configmaps secrets serviceaccounts persistentvolumeclaims", "create"),
            rule(&["apps"], "deployments statefulsets daemonsets replicasets", "create"),
            rule(&["batch"], "jobs cronjobs", "create"),
            rule(&["batch"], "jobs", "get"),
            rule(&["networking.k8s.io"], "networkpolicies", "create"),
        ];
        let field = |name: &str, path: &str| json!({ "name": name, "valueFrom": { "fieldRef": { "fieldPath": path } } });
        let container = json!({
            "name": "ordeal",
            "image": image,
            // Kubernetes would fill in `$(NAME)`.
            "command": command.iter().map(|word| word.replace('$', "$$")).collect::<Json>(),
            "env": [field("ORDEAL_JOB_NAMESPACE", "metadata.namespace"), field("ORDEAL_JOB_UID", &format!("metadata.labels['{OWNER}']"))],
            "envFrom": [{ "secretRef": { "name": name, "optional": true } }],
        });
        let (own, role) = (json!({ "name": name, "namespace": namespace }), format!("{namespace}-{name}"));
        let rbac = "rbac.authorization.k8s.io";
        let items = json!([
            { "apiVersion": "v1", "kind": "ServiceAccount", "metadata": own },
            { "apiVersion": format!("{rbac}/v1"), "kind": "ClusterRole", "metadata": { "name": role }, "rules": rules },
            {
                "apiVersion": format!("{rbac}/v1"),
                "kind": "ClusterRoleBinding",
                "metadata": { "name": role },
                "roleRef": { "apiGroup": rbac, "kind": "ClusterRole", "name": role },
                "subjects": [{ "kind": "ServiceAccount", "name": name, "namespace": namespace }],
            },
            {
                "apiVersion": "batch/v1",
                "kind": "Job",
                "metadata": own,
                "spec": {
                    "completionMode": "Indexed",
                    "completions": shards + 1,
                    "parallelism": shards + 1,
                    // A finding fails its own index, and the others go on.
                    "backoffLimitPerIndex": 0,
                    "template": { "spec": { "serviceAccountName": name, "restartPolicy": "Never", "containers": [container] } },
                },
            },
        ]);
        json!({ "apiVersion": "v1", "kind": "List", "items": items })
    }
}

/// In the last pod of the Job `name`: waits for the others, and gives what each that still exists has printed.
pub async fn shard_logs(name: &str, shards: u32) -> Result<Vec<String>, RuntimeError> {
    let variable = |name| {
        std::env::var(name)
            .map_err(|_| RuntimeError::Invalid(format!("{name} is not set; this runs only in a Job's pod")))
    };
    let (namespace, uid) = (variable("ORDEAL_JOB_NAMESPACE")?, variable("ORDEAL_JOB_UID")?);
    let (cluster, pods) = (Cluster::connect(None).await?, api::path("v1", &namespace, "pods"));
    let job = format!("{}/{name}", api::path("batch/v1", &namespace, "jobs"));
    loop {
        let status = cluster.get(&job).await.map_err(|it| it.during("read the Job"))?["status"].take();
        if ["succeeded", "failed"].iter().filter_map(|count| status[count].as_u64()).sum::<u64>()
            >= shards.into()
        {
            break;
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
    let listed = cluster.list(&format!("{pods}?labelSelector={OWNER}%3D{uid}")).await;
    let mut logs = Vec::new();
    for pod in listed.map_err(|it| it.during("list the Job's pods"))? {
        if text(&pod["metadata"]["annotations"][INDEX]) != shards.to_string()
            && let Ok(stream) = cluster.stream(&format!("{pods}/{}/log", api::name(&pod))).await
        {
            let mut log = Vec::new();
            // One that breaks off holds no whole result, so its shard counts as missing.
            let _ = Box::pin(stream).take(LARGEST_LOG).read_to_end(&mut log).await;
            logs.push(String::from_utf8_lossy(&log).into_owned());
        }
    }
    Ok(logs)
}
