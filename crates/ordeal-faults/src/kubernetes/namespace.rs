//! Throwaway namespaces: made with a lease, removed at the end, or by a later run once the lease is over.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use serde_json::{Value as Json, json};
use tokio::sync::Mutex;

use super::api;
use super::api::{Cluster, items, text};
use super::run::Run;
use crate::{RuntimeError, to_the_end};

pub(super) const RUN_DIGITS: usize = 12;
pub(super) const RUN_LABEL: &str = "dev.ordeal.run";
const ALIVE_UNTIL: &str = "dev.ordeal.alive-until";
const LEASE: Duration = Duration::from_secs(120);
const GONE_WITHIN: Duration = Duration::from_secs(180);
const ALL: &str = "/api/v1/namespaces";

/// Those that a run has made. The lock is held while one is made, so that none can appear after the removal.
#[derive(Default)]
pub(super) struct Namespaces(Mutex<Vec<String>>);

/// The metadata of something that a run makes, and that counts as left behind after `life`.
pub(super) fn metadata(run: &Run, name: &str, life: Duration) -> Json {
    let until = humantime::format_rfc3339_seconds(SystemTime::now() + life).to_string();
    json!({ "name": name, "labels": { RUN_LABEL: run.id }, "annotations": { ALIVE_UNTIL: until } })
}

/// Whether Ordeal made it, and its time is over. A label alone proves nothing.
pub(super) fn is_dead(object: &Json) -> bool {
    let (metadata, now) = (&object["metadata"], SystemTime::now());
    let run = text(&metadata["labels"][RUN_LABEL]);
    run.len() == RUN_DIGITS
        && api::name(object).starts_with(&format!("ordeal-{run}-"))
        && humantime::parse_rfc3339(text(&metadata["annotations"][ALIVE_UNTIL]))
            .is_ok_and(|until| until < now)
}

pub(super) async fn create(run: &Arc<Run>, cluster: &Cluster) -> Result<String, RuntimeError> {
    let (run, cluster) = (run.clone(), cluster.clone());
    to_the_end(async move {
        let mut made = run.namespaces.0.lock().await;
        if run.ended.is_cancelled() {
            return Err(RuntimeError::failed("create a namespace", "the run has ended"));
        }
        let name = run.new_name();
        let mut metadata = metadata(&run, &name, LEASE);
        if run.chaos_mesh {
            metadata["annotations"]["chaos-mesh.org/inject"] = "enabled".into();
        }
        for (label, value) in &run.pod_security {
            metadata["labels"][label] = value.clone();
        }
        let created = cluster
            .create(ALL, &json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata }))
            .await;
        // Without an answer, it may exist all the same.
        if !created.as_ref().is_err_and(|refusal| refusal.code.is_some()) {
            made.push(name.clone());
        }
        created.map(|_| name).map_err(|refusal| refusal.during("create a namespace"))
    })
    .await
}

pub(super) async fn keep_alive(run: Arc<Run>, cluster: Cluster, name: String) {
    loop {
        tokio::time::sleep(LEASE / 6).await;
        // The next round makes up for a failure.
        let _ = cluster
            .patch(&format!("{ALL}/{name}"), &json!({ "metadata": metadata(&run, &name, LEASE) }))
            .await;
    }
}

/// Begins to remove one, without waiting out the pods' grace periods.
pub(super) async fn discard(cluster: &Cluster, name: &str) -> Result<(), RuntimeError> {
    match cluster.delete(&format!("{ALL}/{name}")).await {
        // 409: it is being removed already.
        Err(refusal) if refusal.code != Some(409) => {
            return Err(refusal.during(&format!("remove the namespace {name}")));
        }
        _ => {}
    }
    // This only saves time.
    let _ = cluster.delete(&api::path("v1", name, "pods?gracePeriodSeconds=1")).await;
    Ok(())
}

async fn remove(cluster: &Cluster, name: &str) -> Result<(), RuntimeError> {
    let action = format!("remove the namespace {name}");
    discard(cluster, name).await?;
    let left = cluster.await_absence(&format!("{ALL}/{name}"), GONE_WITHIN).await;
    let Some(left) = left.map_err(|refusal| refusal.during(&action))? else { return Ok(()) };
    let holding =
        items(&left["status"]["conditions"]).iter().filter(|condition| condition["status"] == "True");
    let holding: Vec<&str> = holding.map(|condition| text(&condition["message"])).collect();
    Err(RuntimeError::failed(action, format!("it is still terminating: {}", holding.join("; "))))
}

impl Namespaces {
    pub(super) async fn remove_all(&self, cluster: &Cluster) -> Result<(), RuntimeError> {
        join_all(self.0.lock().await.iter().map(|name| remove(cluster, name))).await.into_iter().collect()
    }
}

pub(super) async fn remove_dead(cluster: &Cluster) -> Result<Vec<String>, RuntimeError> {
    let all = cluster.list(&format!("{ALL}?labelSelector={RUN_LABEL}")).await;
    let mut removed = Vec::new();
    for dead in all.map_err(|refusal| refusal.during("list the namespaces"))?.iter().filter(|it| is_dead(it))
    {
        discard(cluster, api::name(dead)).await?;
        removed.push(format!("namespace {}", api::name(dead)));
    }
    Ok(removed)
}
