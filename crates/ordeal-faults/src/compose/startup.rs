//! Starts the services in the order of their dependencies and waits until they are ready.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, select_all, try_join_all};
use ordeal_agent::Gateway;
use tokio::sync::watch;
use tokio::time::Instant;

use super::generation::Generation;
use super::holders::Holders;
use super::instance::{Instance, Phase, State};
use super::model::Condition;
use super::{health, holders};
use crate::RuntimeError;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// How long a service that exposes ports may listen on none before its health check alone decides.
const LISTENS_WITHIN: Duration = Duration::from_secs(10);
/// Those of AMQP, Kafka and Cassandra. Their servers open others, and pass a ping, long before these.
const CLIENT_PORTS: [u16; 4] = [5671, 5672, 9042, 9092];
const PROBE_WITHIN: Duration = Duration::from_secs(1);

struct Startup<'a> {
    generation: &'a Arc<Generation>,
    gateway: &'a Gateway,
    holders: &'a Holders,
    /// For each instance that was started, why it is not ready, or `None` once it is.
    progress: watch::Sender<HashMap<&'a str, Option<String>>>,
}

pub(super) async fn run(
    generation: &Arc<Generation>,
    gateway: &Gateway,
    holders: &Holders,
) -> Result<(), RuntimeError> {
    let startup = Startup { generation, gateway, holders, progress: watch::Sender::default() };
    let within = generation.prepared.run.project.options.start_within;
    let deaths = generation.instances.iter().map(|instance| Box::pin(death(instance)));
    tokio::select! {
        biased;
        (error, ..) = select_all(deaths) => Err(error),
        ready = try_join_all(generation.instances.iter().map(|instance| startup.bring_up(instance))) => ready.map(drop),
        () = tokio::time::sleep(within) => Err(startup.late(within)),
    }
}

pub(super) async fn listens(gateway: &Gateway, address: IpAddr, ports: &[u16]) -> bool {
    let host = address.to_string();
    let probes = ports.iter().map(|port| tokio::time::timeout(PROBE_WITHIN, gateway.connect(&host, *port)));
    join_all(probes).await.iter().any(|probe| matches!(probe, Ok(Ok(_))))
}

/// Waits until the instance has failed for good.
async fn death(instance: &Instance) -> RuntimeError {
    let failed = |state: &State| match state.phase {
        Phase::Exited { code, .. } => code != 0 && !state.held_down,
        _ => matches!(state.phase, Phase::Lost(_)),
    };
    instance.until(failed).await;
    health::problem(instance)
        .await
        .map_or_else(|lost| lost, |problem| instance.failure(problem.unwrap_or_default()))
}

impl<'a> Startup<'a> {
    async fn bring_up(&self, instance: &'a Arc<Instance>) -> Result<(), RuntimeError> {
        for (service, need) in &instance.spec.needs {
            for needed in self.generation.instances_of(service) {
                let met = |progress: &HashMap<&str, Option<String>>| {
                    let problem = progress.get(needed.name.as_str());
                    problem.is_some_and(|problem| problem.is_none() || need.condition == Condition::Started)
                };
                // The sender is in `self`, so this cannot fail.
                let _ = self.progress.subscribe().wait_for(met).await;
            }
        }
        if self.generation.snapshot.as_ref().is_some_and(|snapshot| snapshot.jobs.contains(&instance.name)) {
            instance.skip();
            self.report(instance, None);
            return Ok(());
        }
        // Priming may have left it running.
        if instance.state().lives == 0 || instance.state().held_down {
            instance.start().await?;
        }
        self.watch_for_completion(instance);
        self.report(instance, Some("has only just started".to_owned()));

        let habits = &self.generation.prepared.run.habits;
        let completed = instance.until(|state| state.completed_at().is_some());
        let usual_time = habits.jobs.lock().get(&instance.spec.name).copied();
        if self.is_awaited_job(instance) {
            self.report(
                instance,
                Some("has not exited with code 0, which another service waits for".to_owned()),
            );
            completed.await;
        } else if let Some(usual_time) = usual_time {
            let _ = tokio::time::timeout(usual_time * 2 + Duration::from_secs(1), completed).await;
        } else {
            tokio::select! {
                healthy = self.until_healthy(instance) => healthy?,
                _ = completed => {}
            }
        }
        self.report(instance, None);
        Ok(())
    }

    fn report(&self, instance: &'a Instance, problem: Option<String>) {
        self.progress.send_modify(|progress| drop(progress.insert(&instance.name, problem)));
    }

    fn is_awaited_job(&self, instance: &Instance) -> bool {
        let mut needs =
            self.generation.instances.iter().filter_map(|other| other.spec.needs.get(&instance.spec.name));
        needs.any(|need| need.condition == Condition::Completed)
    }

    /// A job that nothing waits for looks like any service until it exits. Later starts wait for it.
    fn watch_for_completion(&self, instance: &Arc<Instance>) {
        let (generation, instance, started) = (self.generation.clone(), instance.clone(), Instant::now());
        tokio::spawn(async move {
            instance
                .until(|state| {
                    !state.is_running() && !matches!(state.phase, Phase::Restarting { .. }) || state.held_down
                })
                .await;
            if generation.is_finished(&instance) {
                let mut jobs = generation.prepared.run.habits.jobs.lock();
                jobs.entry(instance.spec.name.clone()).or_insert(started.elapsed());
            }
        });
    }

    /// Database images run a temporary server on a socket while they set themselves up, and it passes
    /// the usual health checks. Docker's slow pace mostly misses it; Ordeal's would not. So a service
    /// that exposes ports is asked only once it listens on one, and a broker on the one for its clients.
    async fn until_healthy(&self, instance: &'a Instance) -> Result<(), RuntimeError> {
        let run = &self.generation.prepared.run;
        let service = &instance.spec;
        let exposed = service.ports.union(&self.generation.prepared.images[&service.name].ports).copied();
        let (for_clients, others): (Vec<u16>, _) = exposed.partition(|port| CLIENT_PORTS.contains(port));
        let longest = run.project.options.start_within / 2;
        let (ports, within) = if for_clients.is_empty() {
            (others, LISTENS_WITHIN.min(longest))
        } else {
            (for_clients, longest)
        };
        let address =
            holders::of(self.holders, service, &instance.name).and_then(|holder| holder.addresses.first());
        let should_listen = instance.check.is_some()
            && !ports.is_empty()
            && !run.habits.not_listening.lock().contains(&service.name);
        let mut silent_at = address.copied().filter(|_| should_listen);
        let patience = Instant::now() + within;
        let mut pause = FIRST_PAUSE;
        loop {
            if let Some(address) = silent_at {
                if listens(self.gateway, address, &ports).await {
                    silent_at = None;
                } else if Instant::now() < patience {
                    tokio::time::sleep(FIRST_PAUSE).await;
                    continue;
                }
            }
            let Some(problem) = health::problem(instance).await? else { break };
            self.report(instance, Some(problem));
            tokio::time::sleep(pause).await;
            pause = (pause * 3 / 2).min(LONGEST_PAUSE);
        }
        if silent_at.is_some() {
            run.habits.not_listening.lock().insert(service.name.clone());
        }
        Ok(())
    }

    /// Blames the first instance that is not ready, since the others may only be waiting for it.
    fn late(&self, within: Duration) -> RuntimeError {
        let within = humantime::format_duration(within);
        let progress = self.progress.borrow();
        let mut instances = self.generation.instances.iter();
        let blamed =
            instances.find_map(|instance| Some((instance, progress.get(instance.name.as_str())?.as_ref()?)));
        match blamed {
            Some((instance, problem)) => {
                instance.failure(format!("was not ready within {within}: it {problem}"))
            }
            None => RuntimeError::failed("start the services", format!("the engine took more than {within}")),
        }
    }
}
