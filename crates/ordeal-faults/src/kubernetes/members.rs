//! Which pods and addresses belong to a copy, as its agents are told.

use std::net::IpAddr;

use ordeal_agent::Instance;
use serde_json::Value as Json;

use super::agents::{CONTAINER, Members};
use super::api::{Cluster, Refusal, items, name, text};
use super::layout::selects;
use super::life::Life;
use super::pod::Pod;
use crate::RuntimeError;
use crate::agent::GATEWAY_HOST;

impl Members {
    /// As they are now, but for an instance that is about to go.
    pub(super) fn of(life: &Life, without: Option<&str>) -> Self {
        let (pods, fronts) = (life.pods.borrow(), life.fronts.lock());
        let instance = |pod: &Pod| {
            // The gateway's container has the same name, and is no init container.
            items(&pod.0["status"]["initContainerStatuses"])
                .iter()
                .find(|status| status["name"] == CONTAINER && status["state"]["running"].is_object())?;
            pod.address()?;
            // A pod of a CronJob, or one beyond its workload's replicas, has no place.
            let placed = pods.placed().find(|(_, placed)| placed.uid() == pod.uid());
            let name =
                placed.map_or_else(|| format!("{}#{}", service_of(life, pod), pod.name()), |it| it.0.clone());
            // A caller sees a Service's address, and never that of the pod behind it.
            let in_front = fronts.iter().filter(|front| selects(front, pod.labels())).flat_map(addresses);
            let addresses = pod.addresses().into_iter().chain(in_front).collect();
            let service = service_of(life, pod).to_owned();
            let recorded = life.run.seen_links.settings.recorded.clone();
            Some(Instance { service, name, addresses, guests: Vec::new(), recorded })
        };
        let at_work = pods.all.values().filter(|pod| pod.is_present() && !pod.is_done());
        let instances: Vec<Instance> =
            at_work.filter_map(instance).filter(|instance| Some(instance.name.as_str()) != without).collect();

        let seal = life.run.seal.clone().map(|mut seal| {
            // Another tool's pod is none of the copy's, and may have the node's own address.
            let own = pods.all.values().filter(|pod| pod.name() == GATEWAY_HOST || has_sidecar_first(&pod.0));
            let own = own.filter(|pod| !pod.has_ended()).flat_map(Pod::addresses);
            seal.inside = own.chain(fronts.iter().flat_map(addresses)).collect();
            seal.aliases = life.aliases.lock().clone();
            let names: Vec<String> = fronts.iter().map(|front| name(front).to_owned()).collect();
            seal.names = instances.iter().map(|instance| (instance.name.clone(), names.clone())).collect();
            seal
        });
        Self { instances, seal }
    }
}

/// Each ExternalName Service of the cluster with its target, which the cluster's name server would look up.
pub(super) async fn aliases(cluster: &Cluster) -> Result<Vec<(String, String)>, RuntimeError> {
    let listed = match cluster.list("/api/v1/services?fieldSelector=spec.type=ExternalName").await {
        // Before Kubernetes 1.31 there is no such selector.
        Err(Refusal { code: Some(400), .. }) => cluster.list("/api/v1/services").await,
        listed => listed,
    };
    let alias = |front: &Json| {
        let target = front["spec"]["externalName"].as_str()?.to_owned();
        Some((format!("{}.{}.svc", name(front), text(&front["metadata"]["namespace"])), target))
    };
    Ok(listed.map_err(|refusal| refusal.during("list the services"))?.iter().filter_map(alias).collect())
}

/// Whether nothing in a pod runs before its sidecar.
pub(super) fn has_sidecar_first(pod: &Json) -> bool {
    pod["spec"]["initContainers"][0]["name"] == CONTAINER
}

/// The name of a pod's workload. A CronJob's Jobs are named after it, with their time.
fn service_of<'a>(life: &Life, pod: &'a Pod) -> &'a str {
    match pod.owner() {
        ("Job", job) if life.run.layout.workload(job).is_none() => {
            job.rsplit_once('-').map_or(job, |it| it.0)
        }
        (_, owner) => owner,
    }
}

/// Of a Service object, in each family.
fn addresses(front: &Json) -> impl Iterator<Item = IpAddr> {
    items(&front["spec"]["clusterIPs"]).iter().filter_map(|address| text(address).parse().ok())
}
