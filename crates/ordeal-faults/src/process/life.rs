//! The processes, proxies and folders of one copy, from a reset to the next.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use ordeal_agent::inquiry::Link;
use ordeal_agent::{Edge, Relay, Token};
use ordeal_core::config::{ProcessConfig, ProcessValue};
use ordeal_core::template::Template;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::folder::Folder;
use super::network::Network;
use super::ports::Port;
use super::recipe::Recipe;
use super::supervised::{Launch, Process};
use crate::environment::render_with;
use crate::links::{Responder, trust};
use crate::logs::Logs;
use crate::loopback::{accept, listen_on};
use crate::side_channels::Tally;
use crate::{RuntimeError, telemetry};

const LOOK_EVERY: Duration = Duration::from_millis(10);

pub(super) struct Life {
    pub(super) processes: Vec<Arc<Process>>,
    pub(super) relay: Relay,
    pub(super) responder: Arc<Responder>,
    pub(super) logs: Arc<Logs>,
    /// Callers, and the callees whose addresses they were given.
    pub(super) edges: BTreeSet<(String, String)>,
    pub(super) retired: CancellationToken,
    pub(super) tally: Tally,
    network: Arc<Network>,
    pub(super) folder: Folder,
}

impl Life {
    /// Makes all but the processes themselves. Telemetry goes to `telemetry_port`.
    pub(super) fn new(
        recipe: &Recipe,
        network: &Arc<Network>,
        telemetry_port: Option<u16>,
    ) -> Result<Arc<Self>, RuntimeError> {
        let failed = |cause| RuntimeError::failed("prepare the processes", cause);
        let folder = Folder::new().map_err(failed)?;
        network.renew(
            &recipe.outside,
            &recipe.directory,
            recipe.processes.iter().map(|it| recipe.directory_of(it)).collect(),
            folder.path(),
        )?;
        let reserve =
            |config: &ProcessConfig| (0..config.ports.len().max(1)).map(|_| Port::reserve()).collect();
        let ports: Vec<Vec<Port>> =
            recipe.processes.iter().map(reserve).collect::<io::Result<_>>().map_err(failed)?;
        let names = recipe.processes.iter().map(|config| config.name.value.clone());
        let addresses = names
            .zip(&ports)
            .map(|(name, ports)| (name, ports.iter().map(Port::address).collect()))
            .collect();

        let mut life = Self {
            processes: Vec::new(),
            relay: Relay::new(),
            responder: Responder::new(recipe.links.clone(), Token::new(crate::random_hex(64)?)),
            logs: Arc::default(),
            edges: BTreeSet::new(),
            retired: CancellationToken::new(),
            tally: Tally::default(),
            network: network.clone(),
            folder,
        };
        life.answer_relay().map_err(failed)?;
        let trusted = life.write_trust()?;
        for (config, ports) in recipe.processes.iter().zip(ports) {
            let data = life.folder.path().join(&config.name.value);
            std::fs::create_dir(&data).map_err(failed)?;
            let values = life.values(recipe, config, &data, &addresses).map_err(failed)?;
            let mut launch = launch(recipe, config, &values, telemetry_port)?;
            if let Some(folder) = &trusted {
                // What the shell happens to set is no choice of the user's for this process.
                let own = |name: &str| {
                    launch
                        .environment
                        .get(name)
                        .filter(|_| config.env.contains_key(name) || name.ends_with("OPTIONS"))
                };
                launch.environment.extend(trust::variables(folder, own, true));
            }
            life.publish(&ports).map_err(failed)?;
            let (config, logs) = (config.clone(), life.logs.clone());
            life.processes.push(Arc::new(Process {
                config,
                launch,
                ports,
                data,
                logs,
                network: network.clone(),
                state: Default::default(),
            }));
        }
        let life = Arc::new(life);
        life.responder.look_through(super::keys::Files(Arc::downgrade(&life)));
        let mut lives = recipe.lives.lock();
        lives.retain(|life| life.strong_count() > 0);
        lives.push(Arc::downgrade(&life));
        Ok(life)
    }

    fn answer_relay(&self) -> io::Result<()> {
        let (listener, responder) = (crate::loopback::listen()?, self.responder.clone());
        self.relay.inquire_at(listener.local_addr()?, &responder.token);
        let accept = async move {
            let next = async || {
                let stream = accept(&listener).await;
                // One that refuses this is dead, which its first read will say.
                let _ = stream.set_nodelay(true);
                Some(stream)
            };
            responder.serve(next).await;
        };
        tokio::spawn(self.retired.clone().run_until_cancelled_owned(accept));
        Ok(())
    }

    /// Gives the folder that has the files, if the processes need them.
    fn write_trust(&self) -> Result<Option<String>, RuntimeError> {
        let Some(authority) = self.responder.authority()? else { return Ok(None) };
        let folder = self.folder.path().join(".trust");
        let files = trust::files(trust::of_this_machine(), authority);
        std::fs::create_dir(&folder)
            .and_then(|()| {
                files.iter().try_for_each(|(name, content)| std::fs::write(folder.join(name), content))
            })
            .map_err(|cause| RuntimeError::failed("write the certificates to trust", cause))?;
        Ok(Some(folder.display().to_string()))
    }

    pub(super) fn stand_in(&self, accepted: TcpStream, link: Link) {
        let (relay, edge) = (self.relay.clone(), Edge::new(link.caller, link.callee));
        let served = async move { relay.serve_stand_in(accepted, edge, link.port).await };
        tokio::spawn(self.retired.clone().run_until_cancelled_owned(served));
    }

    /// The placeholders that a process uses. Each peer's address is that of a proxy of its own.
    fn values(
        &mut self,
        recipe: &Recipe,
        config: &ProcessConfig,
        data: &Path,
        addresses: &HashMap<String, Vec<SocketAddr>>,
    ) -> io::Result<HashMap<String, String>> {
        let used: BTreeSet<&str> =
            config.templates().flat_map(|it| it.value.variables()).chain(["port", "data"]).collect();
        let mut proxies = HashMap::new();
        let mut address = |peer: &str, index: usize| -> io::Result<SocketAddr> {
            let real = addresses[peer][index];
            if peer == *config.name {
                return Ok(real);
            }
            if let Some(proxy) = proxies.get(&real) {
                return Ok(*proxy);
            }
            self.edges.insert((config.name.value.clone(), peer.to_owned()));
            let proxy = self.open_proxy(Edge::new(&config.name.value, peer), real)?;
            Ok(*proxies.entry(real).or_insert(proxy))
        };
        let mut values = HashMap::new();
        for (name, value) in
            config.values(&recipe.processes).into_iter().filter(|(name, _)| used.contains(&**name))
        {
            let text = match value {
                ProcessValue::Port { process, index } => address(&process, index)?.port().to_string(),
                ProcessValue::Address(process) => address(&process, 0)?.to_string(),
                _ => data.display().to_string(),
            };
            values.insert(name, text);
        }
        Ok(values)
    }

    fn open_proxy(&self, edge: Edge, callee: SocketAddr) -> io::Result<SocketAddr> {
        let (listener, relay) = (self.network.listen()?, self.relay.clone());
        let address = listener.local_addr()?;
        self.forward(listener, callee, move |accepted, upstream| {
            let (relay, edge) = (relay.clone(), edge.clone());
            async move { relay.serve(accepted, upstream, edge).await }
        });
        Ok(address)
    }

    /// The user's own commands run outside the seal, and are told the address of a process's first port.
    fn publish(&self, ports: &[Port]) -> io::Result<()> {
        ports.iter().for_each(|port| self.network.claim(port.number));
        if self.network.is_sealed() {
            self.forward(
                listen_on(ports[0].number)?,
                ports[0].address(),
                |mut accepted, mut upstream| async move {
                    if tokio::io::copy_bidirectional(&mut accepted, &mut upstream).await.is_err() {
                        drop(accepted.set_zero_linger());
                    }
                },
            );
        }
        Ok(())
    }

    /// Has `join` connect each connection to `listener` with one to `callee`.
    fn forward<F: Future<Output = ()> + Send>(
        &self,
        listener: TcpListener,
        callee: SocketAddr,
        join: impl Fn(TcpStream, TcpStream) -> F + Clone + Send + 'static,
    ) {
        let (network, retired) = (self.network.clone(), self.retired.clone());
        tokio::spawn(self.retired.clone().run_until_cancelled_owned(async move {
            loop {
                let (accepted, network, join) = (accept(&listener).await, network.clone(), join.clone());
                tokio::spawn(retired.clone().run_until_cancelled_owned(async move {
                    match network.connect(callee).await {
                        Ok(upstream) => join(accepted, upstream).await,
                        // It is too late to refuse, and a reset is the nearest thing.
                        Err(_) => drop(accepted.set_zero_linger()),
                    }
                }));
            }
        }));
    }

    /// The processes of each service that runs.
    pub(super) fn census(&self) -> Vec<(String, Vec<i32>)> {
        let family = |process: &Arc<Process>| {
            Some((process.config.name.value.clone(), process.state().running?.0.family()))
        };
        self.processes.iter().filter_map(family).collect()
    }

    pub(super) fn process(&self, name: &str) -> Option<&Arc<Process>> {
        self.processes.iter().find(|process| process.config.name.eq_ignore_ascii_case(name))
    }

    /// Starts each process once those that it needs are ready, and waits for the health checks.
    pub(super) async fn begin(&self, recipe: &Recipe) -> Result<(), RuntimeError> {
        let (within, snapshot) = (recipe.start_within, recipe.snapshot.lock().clone());
        if let Some(snapshot) = &snapshot {
            snapshot.restore(self).await?;
        }
        let deadline = Instant::now() + within;
        let bring_up = async |process: &Arc<Process>| {
            for needed in process.config.needs.iter().filter_map(|name| self.process(name)) {
                await_ready(needed, needed.launch.health.is_none(), deadline, within).await?;
            }
            if snapshot.as_ref().is_some_and(|it| it.jobs.contains(&process.config.name.value)) {
                process.state.send_modify(|state| (state.exit_code, state.finished) = (Some(0), true));
                return Ok(());
            }
            process.start()?;
            await_ready(process, false, deadline, within).await
        };
        self.responder.unless_outdated(try_join_all(self.processes.iter().map(bring_up))).await.map(drop)
    }

    pub(super) async fn end(&self) -> Result<(), RuntimeError> {
        self.retire();
        join_all(self.processes.iter().map(|process| process.ended())).await;
        match std::fs::remove_dir_all(self.folder.path()) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                Err(RuntimeError::failed(format!("remove {}", self.folder.path().display()), cause))
            }
            _ => Ok(()),
        }
    }

    fn retire(&self) {
        self.retired.cancel();
        self.processes.iter().for_each(|process| process.retire());
    }
}

impl Drop for Life {
    fn drop(&mut self) {
        self.retire();
    }
}

async fn await_ready(
    process: &Process,
    must_listen: bool,
    deadline: Instant,
    within: Duration,
) -> Result<(), RuntimeError> {
    let began = Instant::now();
    loop {
        let state = process.state();
        let problem = match process.problem().await {
            Some(problem) if state.exit_code.is_some() && !process.config.restart => return Err(process.failure(problem)),
            Some(problem) => problem,
            None if state.finished || !must_listen || process.listens().await => return Ok(()),
            None => "neither listens on `{port}` nor has finished, and another needs it; give it a `health` command".to_owned(),
        };
        if Instant::now() >= deadline {
            return Err(process.failure(format!("was not ready within {within:?}: it {problem}")));
        }
        tokio::time::sleep((began.elapsed() / 8).clamp(LOOK_EVERY, 25 * LOOK_EVERY)).await;
    }
}

fn launch(
    recipe: &Recipe,
    config: &ProcessConfig,
    values: &HashMap<String, String>,
    telemetry_port: Option<u16>,
) -> Result<Launch, RuntimeError> {
    let render = |template: &Template| render_with(template, &|name| values.get(name).cloned());
    let words = |command: &[Template]| command.iter().map(render).collect::<Result<Vec<_>, _>>();
    let inherited = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let mut environment: BTreeMap<String, String> = inherited
        .filter(|(name, _)| name != "OTEL_SERVICE_NAME" && !recipe.withheld.contains(name))
        .collect();
    environment.extend(
        [("PORT", "port"), ("DATA_DIR", "data")]
            .map(|(name, value)| (name.to_owned(), values[value].clone())),
    );
    for (name, value) in &config.env {
        environment.insert(name.clone(), render(value)?);
    }
    if let Some(port) = telemetry_port {
        telemetry::redirect(&config.name, &mut environment, "127.0.0.1", [port; 2]);
    }
    Ok(Launch {
        run: words(&config.run)?,
        health: config.health.as_ref().map(|health| words(health)).transpose()?,
        withheld: recipe.withheld.clone(),
        environment,
        directory: recipe.directory_of(config),
    })
}
