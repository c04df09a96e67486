//! One private copy of the project.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use ordeal_agent::Gateway;
use ordeal_core::Fault;
use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::archive::Snapshot;
use super::engine::failed;
use super::generation::Generation;
use super::holders::Holders;
use super::instance::Instance;
use super::model::{Attachment, DEFAULT_NETWORK};
use super::prepared::Prepared;
use super::scope::{Scope, remove_container};
use super::volumes::Volumes;
use super::witness::Witnesses;
use super::{
    exec, faults, files, gateway, health, holders, power, priming, shared, snapshot, startup, to_the_end,
    volumes,
};
use crate::agent::{add_observed, blocked, explain, trouble};
use crate::environment::variable_for;
use crate::links::Responder;
use crate::{
    ActiveFault, App, CommandOutput, ConnectError, Injection, Observations, Preparation, RuntimeError,
    SideChannel, Stream, Unready,
};

pub(super) struct Stack {
    ground: Arc<Ground>,
    generation: Arc<Mutex<Arc<Generation>>>,
    /// Answers the agents.
    _responding: JoinSet<()>,
    /// Earlier generations that no reset has finished with. A reset holds the lock throughout.
    dirty: Arc<tokio::sync::Mutex<Vec<Arc<Generation>>>>,
}

/// What outlasts a reset.
pub(super) struct Ground {
    prepared: Arc<Prepared>,
    scope: Scope,
    /// The engine's name for each network of the project.
    networks: BTreeMap<String, String>,
    volumes: Volumes,
    pub(super) gateway: Gateway,
    gateway_container: String,
    gateway_addresses: Vec<IpAddr>,
    /// What a reset goes back to, if the app has run on it.
    snapshot: Mutex<Option<Arc<Snapshot>>>,
    holders: tokio::sync::Mutex<Holders>,
    /// What was taken from the holders and not yet handed on.
    unobserved: tokio::sync::Mutex<Observations>,
}

impl Stack {
    pub(super) async fn start(prepared: Arc<Prepared>, scope: Scope) -> Result<Self, RuntimeError> {
        let (networks, volumes) = tokio::try_join!(
            create_networks(&prepared, &scope),
            Volumes::create(&scope, &prepared.layout, &prepared.run.engine)
        )?;
        let snapshot = prepared.snapshot.lock().clone();
        let gateway = async {
            let (id, addresses, gateway) =
                gateway::start_gateway(&prepared, &scope, &networks, volumes.gateway_mounts()).await?;
            to_the_end(snapshot::fill(prepared.clone(), snapshot.clone(), id.clone())).await?;
            Ok((gateway, id, addresses))
        };
        let ((gateway, gateway_container, gateway_addresses), holders) =
            tokio::try_join!(gateway, holders::start_all(&prepared, &scope, &networks))?;

        holders::seal(&prepared, (&gateway, &gateway_addresses), &holders).await?;
        let responder = Responder::new(prepared.run.links.clone(), prepared.run.token.clone());
        let generation = Arc::new(Generation::new(1, &prepared, &scope, responder.clone(), snapshot.clone()));
        let (current, mut _responding) = (Arc::new(Mutex::new(generation.clone())), JoinSet::new());
        responder.look_through(Witnesses(Arc::downgrade(&current)));
        _responding.spawn(responder.serve_through(gateway.clone()));
        let folders = shared::socket_folders(&prepared);
        if !folders.is_empty() {
            gateway.relay_sockets(folders).await.map_err(trouble)?;
        }
        tokio::try_join!(
            holders::introduce(&prepared, &gateway, &holders),
            generation.create(&volumes, &holders)
        )?;
        // The volumes now hold the images' files and the user's, or else the snapshot, and no service has run.
        volumes::snapshot(&gateway, &prepared.layout.volumes).await?;
        if snapshot.is_none() {
            priming::run(&generation, &gateway, &holders).await?;
        }
        start_services(&generation, &gateway, &holders).await?;

        let (holders, snapshot, unobserved) = (holders.into(), snapshot.into(), Default::default());
        let ground = Ground {
            prepared,
            scope,
            networks,
            volumes,
            gateway,
            gateway_container,
            gateway_addresses,
            snapshot,
            holders,
            unobserved,
        };
        Ok(Self { ground: Arc::new(ground), generation: current, _responding, dirty: Arc::default() })
    }

    fn generation(&self) -> Arc<Generation> {
        self.generation.lock().clone()
    }
}

async fn start_services(
    generation: &Arc<Generation>,
    gateway: &Gateway,
    holders: &Holders,
) -> Result<(), RuntimeError> {
    let started = generation.responder.unless_outdated(startup::run(generation, gateway, holders));
    let Err(error) = started.await else { return Ok(()) };
    let refused = blocked(gateway.observe().await.map(|seen| seen.blocked).unwrap_or_default());
    Err(explain(error, [refused, generation.responder.take_turned_away()].concat()))
}

async fn create_networks(
    prepared: &Prepared,
    scope: &Scope,
) -> Result<BTreeMap<String, String>, RuntimeError> {
    let mut wanted = prepared.run.project.model.networks.clone();
    // The gateway's port can be published only through a network that is not internal.
    if prepared.run.engine.is_local && wanted.values().all(|internal| *internal) {
        wanted.insert(format!("{DEFAULT_NETWORK}.gateway"), false);
    }
    let names =
        try_join_all(wanted.iter().map(|(network, internal)| scope.create_network(network, *internal)))
            .await?;
    Ok(wanted.into_keys().zip(names).collect())
}

impl Ground {
    /// Moves what the holders have seen to `unobserved`. Dropped half way, it would lose calls.
    async fn collect(self: Arc<Self>) -> Result<(), RuntimeError> {
        let mut unobserved = self.unobserved.lock().await;
        add_observed(&mut unobserved, self.gateway.observe().await.map_err(trouble)?);
        Ok(())
    }

    /// Gives a stopped instance a new holder, and so a new address, and a new container that is not yet
    /// started. Returns the proof. Dropped half way, it would leave the copy without a holder.
    pub(super) async fn replace(
        self: Arc<Self>,
        generation: Arc<Generation>,
        instance: Arc<Instance>,
    ) -> Result<String, RuntimeError> {
        let Self { prepared, scope, networks, gateway, .. } = &*self;
        let name = &instance.name;
        let action = || format!("replace {name}");
        let mut holders = self.holders.lock().await;
        let old = holders.get(name).cloned().filter(|_| !generation.retired.is_cancelled());
        let old = old.ok_or_else(|| RuntimeError::failed(action(), "it is gone"))?;
        // While the old holder lives, the new one cannot get its address.
        let new =
            holders::start(prepared, scope, networks, &instance.spec, name, old.predecessors + 1).await?;
        self.clone().collect().await?;
        holders.remove(name);
        holders::introduce(prepared, gateway, &holders).await?;
        let container = instance.state().id;
        // Podman keeps a holder for as long as a container has its network.
        for id in [&container, &old.id] {
            remove_container(&scope.docker, id).await.map_err(|error| failed(action(), &error))?;
        }
        let proof = format!("moved from {} to {}", old.addresses[0], new.addresses[0]);
        holders.insert(name.clone(), new);
        holders::seal(prepared, (gateway, &self.gateway_addresses), &holders).await?;
        holders::introduce(prepared, gateway, &holders).await?;
        generation.create_one(&instance, &self.volumes, &holders, false).await?;
        Ok(proof)
    }

    /// Kills earlier generations and leaves nothing of them in the holders and volumes.
    async fn wipe(&self, old: &[Arc<Generation>]) -> Result<(), RuntimeError> {
        try_join_all(old.iter().map(|old| old.retire())).await?;
        let forget = async {
            let mut unobserved = self.unobserved.lock().await;
            *unobserved = Observations::default();
            self.gateway.forget().await.map_err(trouble)?;
            old.iter().for_each(|old| old.responder.forget());
            Ok(())
        };
        tokio::try_join!(forget, volumes::restore(&self.gateway, &self.prepared.layout)).map(drop)
    }
}

#[async_trait]
impl App for Stack {
    fn finished(&self) -> Vec<String> {
        let generation = self.generation();
        let finished = generation.instances.iter().filter(|instance| generation.is_finished(instance));
        finished.map(|instance| instance.name.clone()).collect()
    }

    fn expect_damage(&self) {
        self.generation().disturbed.get_or_init(tokio::time::Instant::now);
    }

    fn cannot_inject(&self, fault: &Fault) -> Option<String> {
        faults::Aimed::at(&self.generation(), fault).err()
    }

    fn whereabouts(&self) -> Vec<(String, String)> {
        let generation = self.generation();
        let container =
            |one: &Arc<Instance>| (variable_for("CONTAINER", &one.name), generation.scope.name_of(&one.name));
        let network = |(name, real): (&String, &String)| (variable_for("NETWORK", name), real.clone());
        generation.instances.iter().map(container).chain(self.ground.networks.iter().map(network)).collect()
    }

    #[cfg(unix)]
    fn guard_pauses(&self) -> Result<crate::PauseGuard, RuntimeError> {
        let gates = self.generation().instances.iter().map(|instance| instance.gate.clone()).collect();
        exec::guard(&self.ground.prepared.run.engine.socket, gates)
    }

    async fn prepare_for(&self, fault: &Fault) -> Result<Preparation, RuntimeError> {
        self.ground.scope.unless_lost(power::prepare(&self.generation(), fault)).await
    }

    async fn inject(
        &self,
        fault: &Fault,
        settings: &Injection,
    ) -> Result<Box<dyn ActiveFault>, RuntimeError> {
        faults::inject(self.ground.clone(), self.generation(), fault, settings).await
    }

    async fn unready(&self) -> Result<Vec<Unready>, RuntimeError> {
        let generation = self.generation();
        generation.responder.check_current()?;
        try_join_all(generation.instances.iter().map(Instance::rejoin)).await?;
        let problems =
            try_join_all(generation.instances.iter().map(|instance| health::problem(instance))).await?;
        let unfinished =
            generation.instances.iter().zip(problems).filter(|(one, _)| !generation.is_finished(one));
        let unready = unfinished.filter_map(|(one, problem)| {
            Some(Unready { is_final: health::has_given_up(one), ..Unready::new(one.name.clone(), problem?) })
        });
        Ok(unready.collect())
    }

    async fn last_logs(&self, service: &str) -> Vec<String> {
        let generation = self.generation();
        generation
            .any_of(service)
            .map(|instance| generation.logs.last(&instance.spec.name))
            .unwrap_or_default()
    }

    async fn connect(&self, host: &str, port: u16) -> Result<Box<dyn Stream>, ConnectError> {
        let service = self.ground.prepared.run.project.model.service(host);
        if service.is_some_and(|service| service.attachment == Attachment::Isolated) {
            return Err(ConnectError::Unreachable(format!("{host} has network_mode: none")));
        }
        let stream = crate::agent::connect(&self.ground.gateway, host, port).await?;
        Ok(self.generation().channels.tally.count_requests_on(stream))
    }

    async fn exec(&self, service: &str, command: &[String]) -> Result<CommandOutput, ConnectError> {
        let generation = self.generation();
        generation.channels.tally.count_request();
        exec::run(generation.any_of(service)?, command).await
    }

    async fn read_files(
        &self,
        service: &str,
        paths: &[String],
    ) -> Result<Vec<Option<Vec<u8>>>, ConnectError> {
        let generation = self.generation();
        let instance = generation.any_of(service)?.clone();
        files::read(self.ground.gateway.clone(), generation, instance, paths).await
    }

    async fn observe(&self) -> Result<Observations, RuntimeError> {
        let responder = self.generation().responder.clone();
        responder
            .unless_outdated(self.ground.scope.unless_lost(to_the_end(self.ground.clone().collect())))
            .await?;
        let mut observations = std::mem::take(&mut *self.ground.unobserved.lock().await);
        let (logs, lost) = self.generation().logs.take();
        observations.logs = logs;
        observations.dropped.extend(lost);
        observations.blocked.extend(responder.take_turned_away());
        Ok(observations)
    }

    fn received(&self, table: Option<&str>) -> Option<Vec<serde_json::Value>> {
        let is_sealed = !self.ground.prepared.run.project.options.outside.is_open();
        is_sealed.then(|| self.generation().responder.rows(table))
    }

    async fn side_channels(&self) -> Result<Vec<SideChannel>, RuntimeError> {
        let generation = self.generation();
        self.ground.scope.unless_lost(generation.channels.look(&generation, &self.ground.gateway)).await
    }

    async fn accept_telemetry(&self) -> Option<Box<dyn Stream>> {
        if !self.ground.prepared.run.project.options.opentelemetry {
            return None;
        }
        Some(Box::new(self.ground.gateway.accept_telemetry().await.ok()?))
    }

    async fn snapshot(&self) -> Result<bool, RuntimeError> {
        let (Ground { prepared, scope, gateway, gateway_container, .. }, generation) =
            (&*self.ground, self.generation());
        if prepared.layout.volumes.is_empty() || generation.responder.has_rows() {
            return Ok(false);
        }
        let taken =
            Some(Arc::new(scope.unless_lost(snapshot::take(&generation, gateway, gateway_container)).await?));
        prepared.snapshot.lock().clone_from(&taken);
        *self.ground.snapshot.lock() = taken;
        Ok(true)
    }

    async fn reset(&self) -> Result<(), RuntimeError> {
        let mut dirty = self.dirty.clone().lock_owned().await;
        let Ground { prepared, scope, volumes, gateway, .. } = &*self.ground;
        let old = self.generation();
        let new = Arc::new(Generation::new(
            old.number + 1,
            prepared,
            scope,
            old.responder.clone(),
            self.ground.snapshot.lock().clone(),
        ));
        old.retired.cancel();
        *self.generation.lock() = new.clone();
        dirty.push(old);
        let holders = self.ground.holders.lock().await.clone();
        let ground = self.ground.clone();
        // The lock goes along, so that the next reset waits for this wipe even if this one is dropped.
        let wiped = to_the_end(async move { ground.wipe(&dirty).await.map(|()| dirty) });
        let (mut dirty, ()) = tokio::try_join!(wiped, new.create(volumes, &holders))?;
        let started = scope.unless_lost(start_services(&new, gateway, &holders)).await;
        // Not before, so as not to slow the start. What this fails to remove, `stop` does.
        for old in dirty.drain(..) {
            tokio::spawn(async move { old.scope.remove().await });
        }
        started
    }

    async fn stop(&self) -> Result<(), RuntimeError> {
        self.generation().retired.cancel();
        self.ground.scope.remove().await.map(drop)
    }
}
