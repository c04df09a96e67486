//! One namespace that the app runs in, from a reset to the next.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value as Json;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::api::{self, Cluster, text};
use super::exec::{FileServer, PodApi};
use super::manifests::template_of;
use super::pods::{self, Pod, Pods};
use super::sidecar::{self, Agents};
use super::streams::Streams;
use super::{Run, Source, admission, chaos, claims, logs, members, namespace, private, probe, tls};
use crate::agent::{GATEWAY_HOST, blocked, explain};
use crate::damage::Outstanding;
use crate::logs::Logs;
use crate::{RuntimeError, Unready, lock};

const ACCOUNT_WITHIN: Duration = Duration::from_secs(30);
const EXPLAINED_WITHIN: Duration = Duration::from_secs(10);

pub(super) struct Life {
    pub(super) run: Arc<Run>,
    pub(super) cluster: Cluster,
    pub(super) api: PodApi,
    pub(super) streams: Streams,
    pub(super) namespace: String,
    /// For the user's commands.
    pub(super) kubeconfig: PathBuf,
    pub(super) pods: watch::Sender<Pods>,
    /// The Service objects, with their addresses.
    pub(super) fronts: Mutex<Vec<Json>>,
    /// The names that stand for another host, and that host.
    pub(super) aliases: Mutex<Vec<(String, String)>>,
    pub(super) logs: Arc<Logs>,
    pub(super) log_doubts: logs::Doubts,
    pub(super) agents: Option<Agents>,
    /// Those that are idle, by container.
    pub(super) file_servers: Mutex<HashMap<String, FileServer>>,
    pub(super) chaos: Outstanding,
    pub(super) retired: CancellationToken,
}

impl Life {
    pub(super) async fn open(run: &Arc<Run>) -> Result<Arc<Self>, RuntimeError> {
        let cluster = run.cluster().await?.clone();
        let (namespace, is_attached) = match &run.source {
            Source::Attached(namespace) => (namespace.clone(), true),
            Source::Manifests(_) => (namespace::create(run, &cluster).await?, false),
        };
        let pods = watch::Sender::default();
        let life = Arc::new(Self {
            run: run.clone(),
            api: PodApi::namespaced(cluster.client.clone(), &namespace),
            kubeconfig: run.pin(&cluster, &namespace)?,
            streams: Streams::new(pods.subscribe()),
            pods,
            fronts: Mutex::default(),
            aliases: Mutex::default(),
            logs: Arc::default(),
            log_doubts: logs::Doubts::default(),
            agents: run.agent_image.as_ref().map(|_| Agents::new(run.seen_links.clone())).transpose()?,
            file_servers: Mutex::default(),
            chaos: Outstanding::default(),
            retired: run.ended.child_token(),
            cluster: cluster.clone(),
            namespace: namespace.clone(),
        });
        life.spawn(pods::follow(run.clone(), cluster.clone(), namespace.clone(), life.pods.clone()));
        if run.layout.unknown_secrets.is_empty() {
            let (pods, logs) = (life.pods.subscribe(), (life.logs.clone(), life.log_doubts.clone()));
            life.spawn(logs::follow(cluster.clone(), namespace.clone(), pods, logs, is_attached));
        }
        if !is_attached {
            life.spawn(namespace::keep_alive(run.clone(), cluster, namespace));
        }
        Ok(life)
    }

    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.retired.clone().run_until_cancelled_owned(work));
    }

    /// Applies the manifests, if there are any, and waits until the app is ready.
    pub(super) async fn begin(self: &Arc<Self>) -> Result<(), RuntimeError> {
        if self.run.chaos_mesh {
            chaos::require(self).await?;
        }
        if let Source::Manifests(objects) = &self.run.source {
            self.apply(objects).await?;
        }
        let fronts = self.cluster.list(&self.path("services")).await;
        *lock(&self.fronts) = fronts.map_err(|refusal| refusal.during("list the services"))?;
        if self.run.seal.is_some() {
            *lock(&self.aliases) = members::aliases(&self.cluster).await?;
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
            std::mem::take(&mut *lock(&agents.early)).into_iter().chain(last.ok().and_then(Result::ok));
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
                [GATEWAY_HOST, probe::POD].contains(&pod.name())
                    || self.run.layout.workload(pod.owner().1).is_some()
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
                    && text(&event["involvedObject"]["fieldPath"]).contains(sidecar::CONTAINER))
        };
        if let Some(event) = events.iter().rfind(is_relevant) {
            problem = format!("{problem}; its last warning is: {}", text(&event["message"]));
        }
        Err(RuntimeError::Service { logs: self.logs.last(name), service, problem })
    }

    pub(super) fn unready_in(&self, pods: &Pods) -> Vec<Unready> {
        let instances = self.run.layout.workloads.iter().flat_map(|workload| workload.instances());
        let unready = |service: String| {
            let problem = pods.of(&service).map_or(Some("has no pod".to_owned()), Pod::problem)?;
            Some(Unready::new(service, problem))
        };
        instances.filter_map(unready).collect()
    }

    /// The pods, unless Ordeal has lost track of them.
    pub(super) fn known<T>(&self, read: impl FnOnce(&Pods) -> T) -> Result<T, RuntimeError> {
        let pods = self.pods.borrow();
        pods.lost.clone().map_or_else(|| Ok(read(&pods)), Err)
    }

    /// Waits until something is found in the pods; `None` if time runs out first.
    pub(super) async fn until<T>(
        &self,
        within: Duration,
        find: impl Fn(&Pods) -> Option<T>,
    ) -> Result<Option<T>, RuntimeError> {
        let mut changes = self.pods.subscribe();
        let found = async {
            loop {
                if let Some(found) = self.known(&find)? {
                    return Ok(found);
                }
                // The sender is in `self`, so this cannot fail.
                let _ = changes.changed().await;
            }
        };
        tokio::time::timeout(within, found).await.ok().transpose()
    }

    /// Waits until a pod of Ordeal's own runs.
    pub(super) async fn addresses_of(&self, name: &str) -> Result<Vec<IpAddr>, RuntimeError> {
        let running = |pods: &Pods| {
            pods.all.values().find(|pod| pod.name() == name && pod.is_running()).map(Pod::addresses)
        };
        let found = self.until(self.run.start_within, running).await?;
        found.ok_or_else(|| RuntimeError::failed(format!("start the pod {name}"), "it is still not running"))
    }

    pub(super) fn path(&self, resource: &str) -> String {
        api::path("v1", &self.namespace, resource)
    }

    /// Lifts its faults, and begins to remove it if it is Ordeal's own.
    pub(super) async fn end(&self) -> Result<(), RuntimeError> {
        let healed = self.chaos.heal_all().await;
        self.retired.cancel();
        lock(&self.file_servers).clear();
        match self.run.source {
            Source::Manifests(_) => healed.and(namespace::discard(&self.cluster, &self.namespace).await),
            Source::Attached(_) => healed,
        }
    }
}
