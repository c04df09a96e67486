//! One container of a service, from a reset to the next.
//!
//! Ordeal applies the restart policy itself. That way it sees every start, so no output is missed, and
//! the engine never revives a container that a fault holds down or a dead run left behind.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bollard::container::LogOutput;
use bollard::errors::Error;
use bollard::query_parameters::{AttachContainerOptions, KillContainerOptions, StopContainerOptions};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;

use super::check::Check;
use super::engine;
use super::engine::{DEATH_SHOWS_WITHIN, failed};
use super::exec::Gate;
use super::helper::{Tracing, Witness};
use super::model::{Restart, ServiceSpec};
use super::scope::Scope;
use super::side_channels::SideChannels;
use crate::RuntimeError;
use crate::damage::{StartUp, Stop};
use crate::logs::{Channel, Logs};

/// Docker's pauses before a restart: the first, the longest, and the uptime after which it starts over.
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
const BACKOFF_FORGOTTEN_AFTER: Duration = Duration::from_secs(10);
const DIES_WITHIN: Duration = Duration::from_secs(60);

pub(super) struct Instance {
    pub(super) name: String,
    pub(super) spec: ServiceSpec,
    pub(super) check: Option<Check>,
    pub(super) scope: Scope,
    pub(super) gate: Gate,
    pub(super) channels: Arc<SideChannels>,
    pub(super) tracing: parking_lot::Mutex<Weak<Tracing>>,
    pub(super) witness: Witness,
    /// Each of its lives gets a witness.
    pub(super) is_witnessed: AtomicBool,
    logs: Arc<Logs>,
    state: watch::Sender<State>,
    /// Held while the container is started, stopped, frozen or thawed.
    turn: Mutex<()>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct State {
    /// The container's id.
    pub(super) id: String,
    pub(super) phase: Phase,
    /// How often it was started.
    pub(super) lives: u32,
    /// Ordeal is taking it down or keeping it down.
    pub(super) held_down: bool,
    /// How many want it frozen.
    pub(super) frozen: u32,
    restarts: u32,
    backoff: Duration,
    start_up: StartUp,
}

#[derive(Clone, Debug, Default)]
pub(super) enum Phase {
    #[default]
    Created,
    /// `after_exit` is the code with which it exited by itself just before.
    Running {
        since: Instant,
        after_exit: Option<i64>,
    },
    /// It exited by itself, and its policy will start it again.
    Restarting {
        code: i64,
    },
    Exited {
        code: i64,
        at: Instant,
    },
    /// Ordeal no longer knows.
    Lost(RuntimeError),
}

impl State {
    pub(super) fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running { .. })
    }

    pub(super) fn is_undisturbed_since(&self, earlier: &Self) -> bool {
        self.is_running() && self.lives == earlier.lives && self.frozen + earlier.frozen == 0
    }

    /// Whether it ended with code 0 of its own accord.
    pub(super) fn completed_at(&self) -> Option<Instant> {
        match self.phase {
            Phase::Exited { code: 0, at } if !self.held_down => Some(at),
            _ => None,
        }
    }
}

impl Instance {
    pub(super) fn new(
        name: String,
        spec: ServiceSpec,
        check: Option<Check>,
        scope: Scope,
        logs: Arc<Logs>,
        channels: Arc<SideChannels>,
    ) -> Self {
        let (gate, tracing, witness, is_witnessed, state, turn) = Default::default();
        Self { name, spec, check, scope, gate, channels, tracing, witness, is_witnessed, logs, state, turn }
    }

    pub(super) fn state(&self) -> State {
        self.state.borrow().clone()
    }

    /// Its state once no start or stop is under way. Its process may call out before the engine has answered a start.
    pub(super) async fn settled_state(&self) -> State {
        let _turn = self.turn.lock().await;
        self.state()
    }

    pub(super) async fn until(&self, condition: impl FnMut(&State) -> bool) -> State {
        let mut states = self.state.subscribe();
        let reached = states.wait_for(condition).await.map(|state| state.clone());
        reached.unwrap_or_else(|_| self.state())
    }

    /// Makes a newly created container this instance's.
    pub(super) fn adopt(&self, id: String) {
        self.state.send_modify(|state| state.id = id);
    }

    /// Has it count as a job that has done its work, without ever starting it.
    pub(super) fn skip(&self) {
        self.state.send_modify(|state| state.phase = Phase::Exited { code: 0, at: Instant::now() });
    }

    pub(super) fn failure(&self, problem: impl Into<String>) -> RuntimeError {
        let logs = self.logs.last(&self.spec.name);
        RuntimeError::Service { service: self.name.clone(), problem: problem.into(), logs }
    }

    /// Blames the service for what the engine refused, and the engine for the rest.
    pub(super) fn refused(&self, verb: &str, error: &Error) -> RuntimeError {
        match engine::status(error) {
            Some(_) => self.failure(format!("could not {verb}: {}", engine::cause(error))),
            None => failed(format!("have {} {verb}", self.name), error),
        }
    }

    /// Starts it, for the first time or after [`Self::hold_down`].
    pub(super) async fn start(self: &Arc<Self>) -> Result<(), RuntimeError> {
        let _turn = self.turn.lock().await;
        self.state.send_modify(|state| (state.restarts, state.backoff) = (0, Duration::ZERO));
        self.note(StartUp::begin);
        self.begin_life(None).await
    }

    pub(super) fn note(&self, event: fn(&mut StartUp)) {
        self.state.send_modify(|state| event(&mut state.start_up));
    }

    /// Takes it up again if another tool has started it since it exited.
    pub(super) async fn rejoin(self: &Arc<Self>) -> Result<(), RuntimeError> {
        let is_left = |state: &State| matches!(state.phase, Phase::Exited { .. }) && !state.held_down;
        if !is_left(&self.state()) {
            return Ok(());
        }
        let _turn = self.turn.lock().await;
        let found = async { Ok(engine::inspect(&self.scope.docker, &self.state().id).await) };
        let found = self.scope.unless_lost::<_, RuntimeError>(found).await?;
        let is_running = found.is_ok_and(|found| found.state.is_some_and(|it| it.running == Some(true)));
        // Starting a container that runs changes nothing.
        if is_running && is_left(&self.state()) { self.begin_life(None).await } else { Ok(()) }
    }

    fn begin_life(self: &Arc<Self>, after_exit: Option<i64>) -> BoxFuture<'_, Result<(), RuntimeError>> {
        let begun = async move {
            let id = self.state().id;
            let options =
                AttachContainerOptions { stdout: true, stderr: true, stream: true, ..Default::default() };
            let attached = self.scope.docker.attach_container(&id, Some(options)).await?;
            self.scope.start_container(&id).await?;
            let since = Instant::now();
            self.state.send_modify(|state| {
                state.phase = Phase::Running { since, after_exit };
                state.lives += 1;
                state.held_down = false;
            });
            let instance = self.clone();
            tokio::spawn(async move {
                let channel = |chunk: &LogOutput| match chunk {
                    LogOutput::StdErr { .. } => Channel::Stderr,
                    _ => Channel::Stdout,
                };
                let output = attached.output.map_ok(|chunk| (channel(&chunk), chunk));
                instance.logs.follow(&instance.spec.name, output).await;
                instance.end_life(&id, since).await;
            });
            Ok(())
        };
        let explained = async move {
            let Err(error) = begun.await else { return Ok(()) };
            if engine::status(&error).is_some() && is_gone(&self.scope, &self.state().id).await {
                return Err(RuntimeError::failed(format!("start {}", self.name), "its holder is gone"));
            }
            Err(self.refused("start", &error))
        };
        self.scope.unless_lost(explained).boxed()
    }

    async fn end_life(self: &Arc<Self>, id: &str, since: Instant) {
        let code = match self.scope.docker.wait_container(id, None).next().await {
            // A negative code says that the engine gave up waiting, as it does when it shuts down.
            Some(Ok(exit)) if exit.status_code >= 0 => exit.status_code,
            Some(Err(Error::DockerContainerWaitError { code, .. })) => code,
            Some(Err(error)) => return self.lose(failed(format!("watch {}", self.name), &error)),
            Some(Ok(_)) | None => {
                return self
                    .lose(RuntimeError::Unavailable("the Docker engine stopped answering".to_owned()));
            }
        };
        let mut restart = None;
        self.state.send_modify(|state| {
            state.frozen = 0;
            let again = match self.spec.restart {
                Restart::Never => false,
                Restart::Always => true,
                Restart::OnFailure { limit } => code != 0 && limit.is_none_or(|limit| state.restarts < limit),
            };
            if (again || state.start_up.excuses(code)) && !state.held_down {
                let recent = since.elapsed() < BACKOFF_FORGOTTEN_AFTER;
                let doubled = if recent { state.backoff * 2 } else { Duration::ZERO };
                state.backoff = doubled.clamp(FIRST_BACKOFF, LONGEST_BACKOFF);
                state.restarts += 1;
                state.phase = Phase::Restarting { code };
                restart = Some(state.backoff);
            } else {
                state.phase = Phase::Exited { code, at: Instant::now() };
            }
        });
        let Some(backoff) = restart else { return };
        tokio::time::sleep(backoff).await;
        let _turn = self.turn.lock().await;
        if !self.state().held_down
            && let Err(error) = self.begin_life(Some(code)).await
        {
            self.lose(error);
        }
    }

    fn lose(&self, error: RuntimeError) {
        self.state.send_modify(|state| state.phase = Phase::Lost(error));
    }

    /// Takes it down and keeps it so until [`Self::start`]. Returns its exit code, or `None` if it was
    /// not running, in which case nothing has changed.
    pub(super) async fn hold_down(&self, how: Stop) -> Result<Option<i64>, RuntimeError> {
        let _turn = self.turn.lock().await;
        let mut was_running = false;
        self.state.send_modify(|state| {
            was_running = state.is_running();
            state.held_down |= was_running;
        });
        if !was_running {
            return self.known().map(|_| None);
        }
        let (docker, id) = (&self.scope.docker, self.state().id);
        let stopped = match how {
            Stop::Kill => docker.kill_container(&id, None::<KillContainerOptions>).await,
            Stop::Graceful => {
                let seconds = self.spec.stop_within.as_secs_f64().ceil() as i32;
                docker
                    .stop_container(&id, Some(StopContainerOptions { t: Some(seconds), signal: None }))
                    .await
            }
        };
        // 409: it has just exited by itself.
        if let Err(error) = stopped
            && engine::status(&error) != Some(409)
        {
            return Err(failed(format!("stop {}", self.name), &error));
        }
        let _ = tokio::time::timeout(DIES_WITHIN, self.until(|state| !state.is_running())).await;
        match self.known()?.phase {
            Phase::Exited { code, .. } => Ok(Some(code)),
            _ => Err(RuntimeError::failed(format!("stop {}", self.name), "it is still running")),
        }
    }

    /// Freezes it. Returns the life to [`Self::thaw`], or `None` if it is not running.
    pub(super) async fn freeze(&self) -> Result<Option<u32>, RuntimeError> {
        let _turn = self.turn.lock().await;
        let state = self.known()?;
        if !state.is_running() {
            return Ok(None);
        }
        if state.frozen == 0 {
            let _closed = self.gate.close().await;
            match self.scope.docker.pause_container(&state.id).await {
                Ok(()) => {}
                Err(error) if engine::status(&error) == Some(409) => return Ok(None),
                Err(error) => return Err(failed(format!("pause {}", self.name), &error)),
            }
        }
        self.state.send_modify(|state| state.frozen += 1);
        Ok(Some(state.lives))
    }

    pub(super) async fn thaw(&self, life: u32) -> Result<(), RuntimeError> {
        let _turn = self.turn.lock().await;
        let state = self.known()?;
        if state.lives != life || !state.is_running() {
            return Ok(());
        }
        if state.frozen == 1 {
            let thawed = self.scope.docker.unpause_container(&state.id).await;
            thawed.map_err(|error| failed(format!("thaw {}", self.name), &error))?;
        }
        self.state.send_modify(|state| state.frozen = state.frozen.saturating_sub(1));
        Ok(())
    }

    /// Kills it for good, whatever else is being done to it. Its scope must be closed, so that nothing
    /// can start it again.
    pub(super) async fn retire(&self) -> Result<(), RuntimeError> {
        self.state.send_modify(|state| state.held_down = true);
        let id = self.state().id;
        if id.is_empty() {
            return Ok(());
        }
        // The engine answers once the container has exited.
        let killed =
            self.scope.docker.kill_container(&id, None::<KillContainerOptions>).map(|killed| match killed {
                Err(error) if !matches!(engine::status(&error), Some(404 | 409)) => {
                    Err(failed(format!("kill {}", self.name), &error))
                }
                _ => Ok(()),
            });
        self.scope.unless_lost(killed).await
    }

    /// Its state, unless Ordeal has lost track of it.
    pub(super) fn known(&self) -> Result<State, RuntimeError> {
        self.scope.check()?;
        let state = self.state();
        if let Phase::Lost(error) = state.phase { Err(error) } else { Ok(state) }
    }
}

/// Whether the holder of a container has died. That is no fault of a service which then cannot start.
pub(super) async fn is_gone(scope: &Scope, container: &str) -> bool {
    let found = super::engine::inspect(&scope.docker, container).await.ok();
    let mode = found.and_then(|found| found.host_config?.network_mode).unwrap_or_default();
    let Some(holder) = mode.strip_prefix("container:") else { return false };
    tokio::time::timeout(DEATH_SHOWS_WITHIN, scope.docker.wait_container(holder, None).next()).await.is_ok()
}
