//! The app in a namespace, as the engine sees it.

use std::sync::Arc;

use async_trait::async_trait;
use ordeal_core::{Fault, Unreadable};
use parking_lot::Mutex;
use serde_json::Value as Json;

use super::api::{items, text};
use super::exec::FileServer;
use super::faults::{Aimed, NEEDS_AGENT};
use super::layout::selects;
use super::life::Life;
use super::pod::Pod;
use super::pods::Pods;
use super::run::Run;
use super::{exec, faults, forward};
use crate::agent::{add_observed, trouble};
use crate::{
    ActiveFault, App, CommandOutput, ConnectError, Injection, Observations, RuntimeError, Stream, Unready,
    agent,
};

pub(super) struct Copy {
    life: Mutex<Arc<Life>>,
    /// Tables that cannot be filled here, until that has been said.
    unseen: Mutex<Vec<Unreadable>>,
}

impl Copy {
    pub(super) async fn start(run: Arc<Run>) -> Result<Self, RuntimeError> {
        let copy = Self { life: Mutex::new(Life::open(&run).await?), unseen: Default::default() };
        match copy.begin().await {
            Ok(()) => Ok(copy),
            Err(error) => {
                // The first error is the one to tell; `shutdown` tries again and reports its own.
                let _ = copy.life().end().await;
                Err(error)
            }
        }
    }

    async fn begin(&self) -> Result<(), RuntimeError> {
        let life = self.life();
        let unseen = |table: &str| Unreadable::new(table, faults::NEEDS_AGENT);
        *self.unseen.lock() =
            ["calls", "spans"].into_iter().filter(|_| life.agents.is_none()).map(unseen).collect();
        if !life.run.layout.unknown_secrets.is_empty() {
            let reason =
                "they could hold the values of Secrets or ConfigMaps that Ordeal may not read".to_owned();
            self.unseen.lock().push(Unreadable::new("logs", reason));
        }
        life.begin().await
    }

    fn life(&self) -> Arc<Life> {
        self.life.lock().clone()
    }
}

/// A ready pod if there is one, or else one that runs.
fn best<'a>(pods: impl Iterator<Item = &'a Pod>) -> Option<Pod> {
    pods.filter(|pod| pod.is_running()).min_by_key(|pod| pod.problem().is_some()).cloned()
}

fn running(life: &Life, service: &str) -> Result<Pod, ConnectError> {
    life.known(|pods| best(pods.named(service)))?
        .ok_or_else(|| ConnectError::Unreachable(format!("{service} is not running")))
}

/// The pod and its own port behind a port of a Service object.
fn behind(front: &Json, port: u16, pods: &Pods) -> Result<(Pod, u16), String> {
    let name = super::api::name(front);
    let pod = best(pods.placed().map(|(_, pod)| pod).filter(|pod| selects(front, pod.labels())));
    let pod = pod.ok_or_else(|| format!("{name} is not running"))?;
    let listed = items(&front["spec"]["ports"]).iter().find(|listed| listed["port"] == port);
    let target = match listed.map(|listed| &listed["targetPort"]) {
        // A headless Service is only a name for its pods.
        None if front["spec"]["clusterIP"] == "None" => Some(port.into()),
        None => None,
        Some(Json::String(named)) => {
            let mut own = pod.containers().iter().flat_map(|container| items(&container["ports"]));
            own.find(|own| own["name"] == *named).and_then(|own| own["containerPort"].as_u64())
        }
        Some(number) => number.as_u64().filter(|number| *number > 0).or(Some(port.into())),
    };
    let target = target.and_then(|target| target.try_into().ok());
    target.map(|target| (pod, target)).ok_or_else(|| format!("the Service {name} has no port {port}"))
}

#[async_trait]
impl App for Copy {
    fn finished(&self) -> Vec<String> {
        let life = self.life();
        let pods = life.pods.borrow();
        pods.placed().filter(|(_, pod)| pod.has_succeeded()).map(|(instance, _)| instance.clone()).collect()
    }

    fn cannot_inject(&self, fault: &Fault) -> Option<String> {
        Aimed::at(&self.life(), fault).err()
    }

    fn cannot_see_calls(&self) -> Option<String> {
        self.life().agents.is_none().then(|| NEEDS_AGENT.to_owned())
    }

    fn prefers_reset(&self, fault: &Fault) -> bool {
        faults::meets_back_off(&self.life(), fault)
    }

    fn whereabouts(&self) -> Vec<(String, String)> {
        let life = self.life();
        let context =
            life.cluster.access.context.clone().map(|context| ("ORDEAL_CONTEXT".to_owned(), context));
        let pod = |(instance, pod): (&String, &Pod)| {
            (crate::environment::variable_for("POD", instance), pod.name().to_owned())
        };
        let pods = life.pods.borrow();
        [
            ("ORDEAL_NAMESPACE".to_owned(), life.namespace.clone()),
            ("KUBECONFIG".to_owned(), life.kubeconfig.display().to_string()),
        ]
        .into_iter()
        .chain(context)
        .chain(pods.placed().map(pod))
        .collect()
    }

    async fn inject(
        &self,
        fault: &Fault,
        settings: &Injection,
    ) -> Result<Box<dyn ActiveFault>, RuntimeError> {
        faults::inject(self.life(), fault, settings).await
    }

    async fn unready(&self) -> Result<Vec<Unready>, RuntimeError> {
        let life = self.life();
        life.streams.check().await?;
        life.agents.iter().try_for_each(|agents| agents.responder.check_current())?;
        life.known(|pods| life.unready_in(pods))
    }

    async fn last_logs(&self, service: &str) -> Vec<String> {
        self.life().logs.last(ordeal_core::service_of(service))
    }

    async fn connect(&self, host: &str, port: u16) -> Result<Box<dyn Stream>, ConnectError> {
        let life = self.life();
        let (pod, port) = match life.run.layout.front(host) {
            Some(front) => {
                life.known(|pods| behind(front, port, pods))?.map_err(ConnectError::Unreachable)?
            }
            None => (running(&life, host)?, port),
        };
        match (&life.agents, pod.address()) {
            // Unlike a port-forward of its own, the gateway can tell that a connection was refused.
            (Some(agents), Some(address)) => {
                agent::connect(&agents.gateway, &address.to_string(), port).await
            }
            _ => {
                let request = forward::connect(&life.api, pod.name(), port);
                Ok(Box::new(life.streams.open(&pod, "port-forward to", request).await?))
            }
        }
    }

    async fn exec(&self, service: &str, command: &[String]) -> Result<CommandOutput, ConnectError> {
        let life = self.life();
        exec::run(&life, &running(&life, service)?, command).await
    }

    async fn read_files(
        &self,
        service: &str,
        paths: &[String],
    ) -> Result<Vec<Option<Vec<u8>>>, ConnectError> {
        let life = self.life();
        let pod = running(&life, service)?;
        let key = pod.statuses().iter().map(|status| text(&status["containerID"])).collect::<String>();
        let idle = life.file_servers.lock().remove(&key);
        let mut server = match idle {
            Some(server) => server,
            None => FileServer::start(&life, &pod).await?,
        };
        let mut files = Vec::new();
        for path in paths {
            files.push(server.read(path).await?);
        }
        life.file_servers.lock().insert(key, server);
        Ok(files)
    }

    async fn observe(&self) -> Result<Observations, RuntimeError> {
        let life = self.life();
        life.streams.check().await?;
        life.log_doubts.settled().await;
        let mut observations = Observations::default();
        if let Some(agents) = &life.agents {
            agents.responder.check_current()?;
            let last = match agents.gateway.observe().await {
                Ok(seen) => seen,
                // Another tool may just have deleted a pod.
                Err(_) => {
                    agents.introduce(&life, None).await?;
                    let reason = "a pod went before its calls were collected".to_owned();
                    observations.dropped.push(Unreadable::new("calls", reason));
                    agents.gateway.observe().await.map_err(trouble)?
                }
            };
            // A Job has a sidecar for the seal alone. It is no target, and a CronJob's calls belong to no step.
            let is_target = |service: &str| life.run.layout.workload(service).is_some_and(|it| !it.is_job());
            let is_callee = |name: &str| {
                is_target(name) || life.run.layout.workload(name).is_none() && name.contains('.')
            };
            for mut seen in std::mem::take(&mut *agents.early.lock()).into_iter().chain([last]) {
                seen.calls.retain(|call| is_target(&call.caller) && is_callee(&call.callee));
                seen.open.retain(|open| is_target(&open.call.caller) && is_callee(&open.call.callee));
                add_observed(&mut observations, seen);
            }
            observations.blocked.extend(agents.responder.take_turned_away());
        }
        let (logs, lost) = life.logs.take();
        observations.logs = logs;
        observations.dropped.extend(lost.into_iter().chain(self.unseen.lock().drain(..)));
        Ok(observations)
    }

    fn received(&self, table: Option<&str>) -> Option<Vec<Json>> {
        let life = self.life();
        life.agents.as_ref().filter(|_| life.run.seal.is_some()).map(|agents| agents.responder.rows(table))
    }

    async fn accept_telemetry(&self) -> Option<Box<dyn Stream>> {
        loop {
            let life = self.life();
            let agents =
                life.agents.as_ref().filter(|_| life.run.opentelemetry && !life.run.ended.is_cancelled())?;
            match life.retired.run_until_cancelled(agents.gateway.accept_telemetry()).await {
                Some(Ok(tunnel)) => return Some(Box::new(tunnel)),
                // The gateway of the next namespace is not up yet.
                _ => tokio::time::sleep(std::time::Duration::from_millis(200)).await,
            }
        }
    }

    async fn reset(&self) -> Result<(), RuntimeError> {
        let old = self.life();
        old.end().await?;
        *self.life.lock() = Life::open(&old.run).await?;
        self.begin().await
    }

    async fn stop(&self) -> Result<(), RuntimeError> {
        self.life().end().await
    }
}
