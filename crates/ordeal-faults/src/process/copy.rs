//! One private copy of the app.

use std::io;
use std::io::{ErrorKind, Read};
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use ordeal_core::{Fault, FaultKind, Target};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep};

use super::life::Life;
use super::network::Network;
use super::recipe::{Recipe, Snapshot};
use super::supervised::Process;
use crate::agent::{add_observed, blocked, explain};
use crate::damage::{Cues, Injected, Outcome, ServiceFault, Traffic};
use crate::environment::variable_for;
use crate::{
    ActiveFault, App, CommandOutput, ConnectError, Injection, Observations, RuntimeError, SideChannel,
    Stream, Unready, damage, loopback,
};

const MAX_FILE_BYTES: u64 = 1 << 30;
/// A light process listens this soon after a reset. Waiting for it here beats the caller's longer pauses.
const LISTENS_WITHIN: Duration = Duration::from_millis(250);
const LOOK_EVERY: Duration = Duration::from_millis(3);

pub(super) struct Copy {
    recipe: Arc<Recipe>,
    network: Arc<Network>,
    life: Mutex<Arc<Life>>,
    /// The same, for the network, which the life itself holds.
    current: Arc<Mutex<Weak<Life>>>,
    telemetry: Option<TcpListener>,
}

impl Copy {
    pub(super) async fn start(recipe: Arc<Recipe>) -> Result<Self, RuntimeError> {
        let current: Arc<Mutex<Weak<Life>>> = Arc::default();
        let watched = current.clone();
        let census = move || watched.lock().upgrade().map(|life| life.census()).unwrap_or_default();
        let called = current.clone();
        let stand_in = move |stream, link| {
            if let Some(life) = called.lock().upgrade() {
                life.stand_in(stream, link);
            }
        };
        let network = Arc::new(Network::new(&recipe.outside, &recipe.links, census, stand_in)?);
        let telemetry = recipe.opentelemetry.then(|| network.listen()).transpose();
        let telemetry = telemetry.map_err(|cause| RuntimeError::failed("listen for telemetry", cause))?;
        let life = Life::new(&recipe, &network, port_of(telemetry.as_ref()))?;
        *current.lock() = Arc::downgrade(&life);
        if let Err(error) = life.begin(&recipe).await {
            // The first error is the one to tell.
            let _ = life.end().await;
            return Err(explain(error, take_blocked(&network, &life)));
        }
        Ok(Self { recipe, network, life: life.into(), current, telemetry })
    }

    fn life(&self) -> Arc<Life> {
        self.life.lock().clone()
    }
}

fn take_blocked(network: &Network, life: &Life) -> Vec<crate::BlockedCalls> {
    [blocked(network.take_blocked()), life.responder.take_turned_away()].concat()
}

fn port_of(listener: Option<&TcpListener>) -> Option<u16> {
    Some(listener?.local_addr().ok()?.port())
}

fn named(life: &Life, name: &str) -> Result<Arc<Process>, RuntimeError> {
    life.process(name).cloned().ok_or_else(|| RuntimeError::Invalid(format!("there is no process {name}")))
}

/// `None` if it does not exist.
fn read_file(network: &Network, path: &Path) -> io::Result<Option<Vec<u8>>> {
    // A link may lead out of the data folder.
    let _muted = path.is_symlink().then(|| network.mute());
    let mut file = match network.open(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    if file.metadata().is_ok_and(|it| !it.is_file() || it.len() > MAX_FILE_BYTES) {
        return Err(io::Error::other("it is no plain file of at most 1 GiB"));
    }
    let mut content = Vec::new();
    file.read_to_end(&mut content).map(|_| Some(content))
}

enum Aimed {
    Service(Arc<Process>, ServiceFault),
    Traffic(Traffic),
}

impl Aimed {
    fn at(life: &Life, fault: &Fault) -> Result<Self, String> {
        let Target::Service { service } = &fault.target else {
            let traffic = Traffic::of(fault)?;
            let Traffic { caller, callee, .. } = &traffic;
            let is_outside = life.process(caller).is_some()
                && life.process(callee).is_none()
                && traffic.may_be_to_the_outside();
            return match is_outside || life.edges.contains(&(caller.clone(), callee.clone())) {
                true => Ok(Self::Traffic(traffic)),
                false => Err(format!("{caller} is not given the address of {callee}")),
            };
        };
        let process = named(life, service).map_err(|error| error.to_string())?;
        match &fault.kind {
            _ if process.state().finished => Err(format!("{service} ran once and finished")),
            FaultKind::Replace => Err("a plain process has no address of its own to change".to_owned()),
            kind => Ok(Self::Service(process, ServiceFault::of(kind)?)),
        }
    }

    async fn run(self, life: &Life, cues: &Cues, settings: &Injection) -> Outcome {
        match self {
            Self::Service(process, fault) => fault.run(&process, cues, settings.expires).await,
            Self::Traffic(traffic) => {
                traffic.run(&life.relay, |name| named(life, name), cues, settings).await
            }
        }
    }
}

#[async_trait]
impl App for Copy {
    fn finished(&self) -> Vec<String> {
        let life = self.life();
        life.processes
            .iter()
            .filter(|it| it.state().finished)
            .map(|it| it.config.name.value.clone())
            .collect()
    }

    fn expect_damage(&self) {
        self.life().processes.iter().for_each(|it| it.state.send_modify(|state| state.disturbed = true));
    }

    fn cannot_inject(&self, fault: &Fault) -> Option<String> {
        Aimed::at(&self.life(), fault).err()
    }

    fn whereabouts(&self) -> Vec<(String, String)> {
        let of = |process: &Arc<Process>| {
            let id = process.state().running.map(|(_, id)| ("PID", id.to_string()));
            let places = [
                ("ADDRESS", process.ports[0].address().to_string()),
                ("DATA", process.data.display().to_string()),
            ];
            let named = places
                .into_iter()
                .chain(id)
                .map(|(what, value)| (variable_for(what, &process.config.name), value));
            named.collect::<Vec<_>>()
        };
        let root = ("ORDEAL_ROOT".to_owned(), self.network.root().display().to_string());
        self.life().processes.iter().flat_map(of).chain([root]).collect()
    }

    async fn inject(
        &self,
        fault: &Fault,
        settings: &Injection,
    ) -> Result<Box<dyn ActiveFault>, RuntimeError> {
        let (life, settings) = (self.life(), settings.clone());
        let aimed = Aimed::at(&life, fault).map_err(|reason| damage::refused(fault, &reason))?;
        self.expect_damage();
        let work = async move |cues: Cues| {
            life.processes.iter().for_each(|process| process.note(damage::StartUp::begin_fault));
            let outcome = cues.unless_retired(&life.retired, aimed.run(&life, &cues, &settings)).await;
            life.processes.iter().for_each(|process| process.note(damage::StartUp::end_fault));
            outcome
        };
        Injected::spawn(work).in_place().await
    }

    async fn unready(&self) -> Result<Vec<Unready>, RuntimeError> {
        let life = self.life();
        life.responder.check_current()?;
        let problems = join_all(life.processes.iter().map(|process| process.problem())).await;
        let named = life.processes.iter().map(|process| process.config.name.value.clone()).zip(problems);
        Ok(named.filter_map(|(service, problem)| Some(Unready::new(service, problem?))).collect())
    }

    async fn last_logs(&self, service: &str) -> Vec<String> {
        self.life().logs.last(service)
    }

    async fn connect(&self, host: &str, port: u16) -> Result<Box<dyn Stream>, ConnectError> {
        let process =
            named(&self.life(), host).map_err(|error| ConnectError::Unreachable(error.to_string()))?;
        let listed = &process.config.ports;
        let index = listed.iter().position(|listed| *listed == port).or(listed.is_empty().then_some(0));
        let index = index
            .ok_or_else(|| ConnectError::Unreachable(format!("{port} is not among the `ports` of {host}")))?;
        let deadline = Instant::now() + LISTENS_WITHIN;
        let connected = loop {
            if let Some(failure) = process.failure_to_start() {
                return Err(failure.into());
            }
            let connected = self.network.connect(process.ports[index].address()).await;
            if connected.is_ok() || !process.is_starting() || Instant::now() >= deadline {
                break connected;
            }
            sleep(LOOK_EVERY).await;
        };
        process
            .state
            .send_if_modified(|state| connected.is_ok() && !std::mem::replace(&mut state.reached, true));
        match connected {
            Ok(stream) => {
                stream.set_nodelay(true).map_err(|cause| ConnectError::Unreachable(cause.to_string()))?;
                Ok(self.life().tally.count_requests_on(Box::new(stream)))
            }
            Err(cause)
                if matches!(
                    cause.kind(),
                    ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset | ErrorKind::TimedOut
                ) =>
            {
                Err(ConnectError::Unreachable(format!(
                    "{host} does not listen on the port that it was given as $PORT"
                )))
            }
            Err(cause) => Err(RuntimeError::failed(format!("connect to {host}"), cause).into()),
        }
    }

    async fn exec(&self, service: &str, command: &[String]) -> Result<CommandOutput, ConnectError> {
        let life = self.life();
        life.tally.count_request();
        named(&life, service)?.exec(command).await
    }

    async fn read_files(
        &self,
        service: &str,
        paths: &[String],
    ) -> Result<Vec<Option<Vec<u8>>>, ConnectError> {
        let process = named(&self.life(), service)?;
        let mut files = Vec::new();
        for path in paths {
            let real = process.real_path(path).ok_or_else(|| {
                let data = &process.config.data;
                RuntimeError::Invalid(format!(
                    "{path} is not under {data}; set `data` of the process {service} to its folder"
                ))
            })?;
            let network = self.network.clone();
            let read = tokio::task::spawn_blocking(move || read_file(&network, &real)).await;
            let read = read.unwrap_or_else(|cause| Err(cause.into()));
            files.push(read.map_err(|cause| RuntimeError::failed(format!("read {path}"), cause))?);
        }
        Ok(files)
    }

    async fn observe(&self) -> Result<Observations, RuntimeError> {
        let life = self.life();
        let (logs, dropped) = life.logs.take();
        let mut observations = Observations { logs, dropped, ..Observations::default() };
        add_observed(&mut observations, life.relay.observe());
        observations.blocked = take_blocked(&self.network, &life);
        life.responder.check_current().map(|()| observations)
    }

    fn received(&self, table: Option<&str>) -> Option<Vec<serde_json::Value>> {
        self.network.is_sealed().then(|| self.life().responder.rows(table))
    }

    async fn side_channels(&self) -> Result<Vec<SideChannel>, RuntimeError> {
        super::side_channels::look(&self.life(), &self.network, &self.recipe.directory).await
    }

    async fn accept_telemetry(&self) -> Option<Box<dyn Stream>> {
        Some(Box::new(loopback::accept(self.telemetry.as_ref()?).await))
    }

    async fn snapshot(&self) -> Result<bool, RuntimeError> {
        let (life, outside) = (self.life(), &self.recipe.outside);
        // A job may be there to reset something outside.
        let is_sealed = outside.allow.is_empty() && outside.mounts.is_empty();
        if !is_sealed || life.responder.has_rows() || !Snapshot::is_possible(&life, &self.network) {
            return Ok(false);
        }
        let snapshot = Snapshot::take(&life).await?;
        *self.recipe.snapshot.lock() = Some(Arc::new(snapshot));
        Ok(true)
    }

    async fn reset(&self) -> Result<(), RuntimeError> {
        self.life().end().await?;
        self.network.take_blocked();
        let life = Life::new(&self.recipe, &self.network, port_of(self.telemetry.as_ref()))?;
        *self.life.lock() = life.clone();
        *self.current.lock() = Arc::downgrade(&life);
        life.begin(&self.recipe).await.map_err(|error| explain(error, take_blocked(&self.network, &life)))
    }

    async fn stop(&self) -> Result<(), RuntimeError> {
        self.life().end().await
    }
}
