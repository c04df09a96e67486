//! Shows that the seal holds on this cluster, before any container of the app runs.
//!
//! A pod of Ordeal's own connects to the gateway's pod, is sealed, and must then fail to connect.

use std::net::IpAddr;
use std::time::Duration;

use ordeal_agent::launch::GATEWAY_PORT;
use ordeal_agent::{Instance, Seal};

use super::agents::{Agents, POD};
use super::life::Life;
use crate::RuntimeError;
use crate::agent::{GATEWAY_HOST, cannot_seal, trouble};

const CONNECTS_WITHIN: Duration = Duration::from_secs(2);
/// A network plugin takes a moment to apply its policies to a new pod.
const REACHABLE_WITHIN: Duration = Duration::from_secs(30);

pub(super) async fn require_seal(life: &Life, image: &str) -> Result<(), RuntimeError> {
    let (probe, pods) = (Agents::new(life.run.seen_links.clone())?, life.path("pods"));
    let created = life.cluster.create(&pods, &probe.probe_pod(&life.run, image)).await;
    created.map_err(|refusal| refusal.during("create the pod that probes the seal"))?;
    let outcome = tokio::select! {
        outcome = attempt(life, &probe) => outcome,
        never = probe.forward(life, POD) => match never {},
    };
    // Otherwise it goes with the namespace.
    let _ = life.cluster.delete(&format!("{pods}/{POD}?gracePeriodSeconds=1")).await;
    outcome
}

async fn attempt(life: &Life, probe: &Agents) -> Result<(), RuntimeError> {
    let (own, targets) = (probe.await_gateway(life, POD).await?, life.addresses_of(GATEWAY_HOST).await?);
    let connects = async |target: &IpAddr| {
        let connection = async { probe.gateway.connect(&target.to_string(), GATEWAY_PORT).await };
        matches!(tokio::time::timeout(CONNECTS_WITHIN, connection).await, Ok(Ok(_)))
    };
    let reachable = async {
        while !matches!(targets.first(), Some(target) if connects(target).await) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(REACHABLE_WITHIN, reachable).await.map_err(|_| {
        RuntimeError::failed("probe the seal", "one pod of the namespace cannot reach another")
    })?;

    probe.gateway.set_seal(Seal::default()).await.map_err(trouble)?;
    let instance =
        Instance { name: POD.to_owned(), service: POD.to_owned(), addresses: own, ..Instance::default() };
    probe.gateway.set_instances(vec![instance]).await.map_err(trouble)?;
    for target in &targets {
        if connects(target).await {
            return Err(cannot_seal(format_args!("a sealed pod still reached {target}")));
        }
    }
    match probe.gateway.observe().await.map_err(trouble)?.blocked[..] {
        [] => Err(cannot_seal("a sealed pod did not report the call that it was refused")),
        _ => Ok(()),
    }
}
