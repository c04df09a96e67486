//! Applies the manifests, and waits until their pods are ready.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value as Json;
use tokio_util::sync::CancellationToken;

use super::agents::{CONTAINER, POD};
use super::api::text;
use super::life::Life;
use super::manifests::template_of;
use super::pods::Pods;
use super::run::Source;
use super::{admission, api, chaos, claims, members, private, tls};
use crate::RuntimeError;
use crate::agent::{GATEWAY_HOST, blocked, explain};

const ACCOUNT_WITHIN: Duration = Duration::from_secs(30);
const EXPLAINED_WITHIN: Duration = Duration::from_secs(10);

impl Life {
    /// Applies the manifests, if there are any, and waits until the app is ready.
    pub(super) async fn begin(self: &Arc<Self>) -> Result<(), RuntimeError> {
        if self.run.chaos_mesh {
            chaos::require(self).await?;
        }
        if let Source::Manifests(objects) = &self.run.source {
            self.apply(objects).await?;
        }
        let fronts = self.cluster.list(&self.path("services")).await;
        *self.fronts.lock() = fronts.map_err(|refusal| refusal.during("list the services"))?;
        if self.run.seal.is_some() {
            *self.aliases.lock() = members::aliases(&self.cluster).await?;
        }
        let life = self.clone();
        self.spawn(async move {
            let (Some(agents), Some(image)) = (&life.agents, &life.run.agent_image) else { return };
            let introduce = async {
                let error = agents.keep_introducing(&life, image).await;
                life.pods.send_modify(|pods| pods.lost = Some(error));
            };
            agents.responder.look_through(tls::Secrets {
                cluster: life.cluster.clone(),
                namespace: life.namespace.clone(),
            });
            let respond = agents.responder.clone().serve_through(agents.gateway.clone());
            tokio::join!(agents.forward(&life, GATEWAY_HOST), introduce, respond);
        });
        let Some(agents) = &self.agents else { return self.await_ready().await };
        let started = CancellationToken::new();
        let ready = async {
            let _guard = started.drop_guard_ref();
            agents.responder.unless_outdated(self.await_ready()).await
        };
        let (Err(error), ()) = tokio::join!(ready, agents.collect_until(&started)) else { return Ok(()) };
        let last = tokio::time::timeout(EXPLAINED_WITHIN, agents.gateway.observe()).await;
        let seen =
            std::mem::take(&mut *agents.early.lock()).into_iter().chain(last.ok().and_then(Result::ok));
        let refused = blocked(seen.flat_map(|seen| seen.blocked).collect());
        Err(explain(error, [refused, agents.responder.take_turned_away()].concat()))
    }

    async fn apply(&self, objects: &[Json]) -> Result<(), RuntimeError> {
        let mut objects = private::moved(objects, &self.namespace);
        claims::assign_classes(&self.cluster, &mut objects).await?;
        // No pod is admitted until a controller has made this account.
        let account = async {
            while self
                .cluster
                .get(&self.path("serviceaccounts/default"))
                .await
                .is_err_and(|it| it.is_absent())
            {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        let _ = tokio::time::timeout(ACCOUNT_WITHIN, account).await;
        // The pods are tried out first, for which their accounts must exist.
        let first_workload = objects.iter().position(|it| template_of(it).is_some()).unwrap_or_default();
        self.create(&objects[..first_workload]).await?;
        if let (Some(agents), Some(image)) = (&self.agents, &self.run.agent_image) {
            admission::make_room_for_agent(self, &objects).await?;
            if let Some(authority) = agents.responder.authority()? {
                self.create(&[tls::add_trust(&mut objects, authority)]).await?;
            }
            agents.add_to(&mut objects, &self.run, image);
            if self.run.seal.is_some() {
                admission::require_sidecars_first(self, &objects).await?;
            }
        }
        self.create(&objects[first_workload..]).await
    }

    async fn create(&self, objects: &[Json]) -> Result<(), RuntimeError> {
        for object in objects {
            let (kind, name) = (text(&object["kind"]), api::name(object));
            let resource = format!("{}s", kind.to_lowercase().replace("policy", "policie"));
            let path = api::path(text(&object["apiVersion"]), &self.namespace, &resource);
            match self.cluster.create(&path, object).await {
                Ok(_) => {}
                Err(refusal)
                    if refusal.code == Some(409) && (kind, name) == ("ServiceAccount", "default") => {}
                Err(refusal) if matches!(refusal.code, Some(400 | 409 | 422)) => {
                    return Err(RuntimeError::Invalid(format!(
                        "the cluster rejects {kind} {name}: {}",
                        refusal.message
                    )));
                }
                Err(refusal) => return Err(refusal.during(&format!("create {kind} {name}"))),
            }
        }
        Ok(())
    }

    pub(super) async fn await_ready(&self) -> Result<(), RuntimeError> {
        let within = self.run.start_within;
        let hopeless = |pods: &Pods| {
            let own = pods.all.values().filter(|pod| {
                [GATEWAY_HOST, POD].contains(&pod.name()) || self.run.layout.workload(pod.owner().1).is_some()
            });
            own.filter(|pod| pod.is_present())
                .find_map(|pod| Some((pod.owner().1.to_owned(), pod.hopeless()?)))
        };
        let is_decided =
            |pods: &Pods| pods.listed && (hopeless(pods).is_some() || self.unready_in(pods).is_empty());
        self.until(within, |pods| is_decided(pods).then_some(())).await?;
        let pods = self.pods.borrow().clone();
        let late = self.unready_in(&pods).into_iter().next();
        let late = late.map(|it| (it.service, format!("was not ready within {within:?}: it {}", it.problem)));
        let Some((service, mut problem)) = hopeless(&pods).or(late) else { return Ok(()) };
        let name = ordeal_core::service_of(&service);
        let events =
            self.cluster.list(&self.path("events?fieldSelector=type=Warning")).await.unwrap_or_default();
        // A sidecar fails its probe for as long as it holds the pod back.
        let is_relevant = |event: &&Json| {
            text(&event["involvedObject"]["name"]).starts_with(name)
                && !(event["reason"] == "Unhealthy"
                    && text(&event["involvedObject"]["fieldPath"]).contains(CONTAINER))
        };
        if let Some(event) = events.iter().rfind(is_relevant) {
            problem = format!("{problem}; its last warning is: {}", text(&event["message"]));
        }
        Err(RuntimeError::Service { logs: self.logs.last(name), service, problem })
    }
}
