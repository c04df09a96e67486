//! One service's process, from a reset to the next.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::{TryStreamExt, stream};
use ordeal_core::config::ProcessConfig;
use ordeal_core::text::excerpt;
use rustix::process::Signal;
use tokio::process::{Child, Command};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::io::ReaderStream;

use super::network::Network;
use super::ports::Port;
use crate::damage::{StartUp, Stop, Unit};
use crate::group::{self, Group};
use crate::logs::{Channel, Logs};
use crate::output::read;
use crate::{CommandOutput, ConnectError, RuntimeError};

const GRACE: Duration = Duration::from_secs(10);
const DIES_WITHIN: Duration = Duration::from_secs(60);
const HEALTH_WITHIN: Duration = Duration::from_secs(30);
const RESTART_AFTER: Duration = Duration::from_millis(200);
/// A child that left the group can keep the output open for ever.
const OUTPUT_ENDS_WITHIN: Duration = Duration::from_secs(1);

pub(super) struct Process {
    pub(super) config: ProcessConfig,
    pub(super) launch: Launch,
    pub(super) ports: Vec<Port>,
    pub(super) data: PathBuf,
    pub(super) logs: Arc<Logs>,
    pub(super) network: Arc<Network>,
    pub(super) state: watch::Sender<State>,
}

/// Its commands, with every placeholder filled in.
pub(super) struct Launch {
    pub(super) run: Vec<String>,
    pub(super) health: Option<Vec<String>>,
    pub(super) withheld: Vec<String>,
    pub(super) environment: BTreeMap<String, String>,
    pub(super) directory: PathBuf,
}

#[derive(Clone, Default)]
pub(super) struct State {
    /// While it runs, its group and its own id.
    pub(super) running: Option<(Arc<Group>, u32)>,
    pub(super) exit_code: Option<i64>,
    /// It exited 0 before any fault.
    pub(super) finished: bool,
    pub(super) disturbed: bool,
    /// Ordeal has had a connection to it.
    pub(super) reached: bool,
    /// It is never started again.
    retired: bool,
    held_down: bool,
    /// It listened when it was last taken down, so it is not back until it does so again.
    listened: bool,
    lives: u32,
    frozen: u32,
    start_up: StartUp,
}

impl Process {
    pub(super) fn state(&self) -> State {
        self.state.borrow().clone()
    }

    pub(super) fn note(&self, event: fn(&mut StartUp)) {
        self.state.send_modify(|state| event(&mut state.start_up));
    }

    pub(super) fn failure(&self, problem: impl Into<String>) -> RuntimeError {
        let service = self.config.name.value.clone();
        RuntimeError::Service { logs: self.logs.last(&service), service, problem: problem.into() }
    }

    /// Waiting is of no use if it died before it ever took a connection, and nothing starts it again.
    pub(super) fn failure_to_start(&self) -> Option<RuntimeError> {
        let state = self.state();
        let code = state.exit_code.filter(|_| !(state.reached || state.disturbed || self.config.restart))?;
        Some(self.failure(format!("exited with code {code}")))
    }

    /// It runs, and has had neither a connection from Ordeal nor a fault since the reset.
    pub(super) fn is_starting(&self) -> bool {
        let state = self.state();
        state.running.is_some() && !state.reached && !state.disturbed
    }

    fn command(&self, words: &[String]) -> Command {
        let Launch { directory, withheld, environment, .. } = &self.launch;
        let mut words = words.to_vec();
        // Where a relative program is looked for would otherwise depend on the platform.
        if let Some(program) = words.first_mut().filter(|program| program.contains('/')) {
            *program = directory.join(&*program).to_string_lossy().into_owned();
        }
        let mut command = group::command(&words);
        for name in withheld {
            command.env_remove(name);
        }
        command.current_dir(directory).envs(environment).stdout(Stdio::piped()).stderr(Stdio::piped());
        self.network.confine(&mut command);
        command
    }

    pub(super) fn start(self: &Arc<Self>) -> Result<(), RuntimeError> {
        let mut started = Ok(());
        self.state.send_modify(|state| {
            if state.retired || state.running.is_some() {
                return;
            }
            started = Group::start(&mut self.command(&self.launch.run)).map(|(group, child)| {
                let group = Arc::new(group);
                state.running = Some((group.clone(), child.id().unwrap_or_default()));
                (state.exit_code, state.held_down, state.lives) = (None, false, state.lives + 1);
                tokio::spawn(self.clone().supervise(group, child));
            });
        });
        started.map_err(|cause| {
            let Launch { run, directory, .. } = &self.launch;
            self.failure(format!(
                "could not run `{}` in {}: {cause}; build it, or correct `run`",
                run[0],
                directory.display()
            ))
        })
    }

    async fn supervise(self: Arc<Self>, group: Arc<Group>, mut child: Child) {
        let (process, stdout, stderr) = (self.clone(), child.stdout.take(), child.stderr.take());
        let mut output = tokio::spawn(async move {
            let (Some(stdout), Some(stderr)) = (stdout, stderr) else { return };
            let stdout = ReaderStream::new(stdout).map_ok(|bytes| (Channel::Stdout, bytes));
            let stderr = ReaderStream::new(stderr).map_ok(|bytes| (Channel::Stderr, bytes));
            process.logs.follow(&process.config.name, stream::select(stdout, stderr)).await;
        });
        let code = child.wait().await.map_or(-1, group::exit_code);
        // As in a container, nothing outlives the main process.
        group.signal(Signal::KILL);
        let _ = timeout(OUTPUT_ENDS_WITHIN, &mut output).await;
        output.abort();
        self.state.send_modify(|state| {
            (state.running, state.exit_code, state.frozen) = (None, Some(code), 0);
            state.finished = code == 0 && !state.disturbed;
        });
        if self.config.restart && code != 0 || self.state().start_up.excuses(code) {
            tokio::time::sleep(RESTART_AFTER).await;
            if !self.state().held_down {
                // If it cannot be started, it shows as having exited.
                let _ = self.start();
            }
        }
    }

    async fn ended_within(&self, time: Duration) -> Option<i64> {
        let mut states = self.state.subscribe();
        timeout(time, states.wait_for(|state| state.running.is_none())).await.ok()?.ok()?.exit_code
    }

    /// Kills it for good.
    pub(super) fn retire(&self) {
        self.state.send_modify(|state| {
            state.retired = true;
            state.running.iter().for_each(|(group, _)| group.signal_family(Signal::KILL));
        });
    }

    pub(super) async fn ended(&self) {
        self.ended_within(DIES_WITHIN).await;
    }

    pub(super) async fn listens(&self) -> bool {
        matches!(timeout(OUTPUT_ENDS_WITHIN, self.network.connect(self.ports[0].address())).await, Ok(Ok(_)))
    }

    /// Looks once. The problem is a clause that follows its name.
    pub(super) async fn problem(&self) -> Option<String> {
        let state = self.state();
        match (&state.running, state.exit_code, &self.launch.health) {
            _ if state.finished => None,
            (None, Some(code), _) => Some(format!("exited with code {code}")),
            (None, None, _) => Some("has not started".to_owned()),
            _ if state.frozen > 0 => Some("is paused".to_owned()),
            (.., Some(health)) => Some(match timeout(HEALTH_WITHIN, self.exec(health)).await {
                Ok(Ok(CommandOutput { exit_code: Some(0), .. })) => return None,
                Ok(Ok(output)) => {
                    let printed = [output.stdout, output.stderr].concat();
                    format!("fails its health check: {}", excerpt(&String::from_utf8_lossy(&printed), 200))
                }
                Ok(Err(error)) => format!("fails its health check: {error}"),
                Err(_) => format!("fails its health check: no answer in {HEALTH_WITHIN:?}"),
            }),
            _ => (state.listened && !self.listens().await).then(|| "does not listen on its port".to_owned()),
        }
    }

    /// Where a path that a table or a command names really is.
    pub(super) fn real_path(&self, path: &str) -> Option<PathBuf> {
        Path::new(path).strip_prefix(&self.config.data).ok().map(|inside| self.data.join(inside))
    }

    pub(super) async fn exec(&self, words: &[String]) -> Result<CommandOutput, ConnectError> {
        let name = &self.config.name.value;
        if self.state().running.is_none() {
            return Err(ConnectError::Unreachable(format!("{name} is not running")));
        }
        let real =
            |word: &String| self.real_path(word).map_or(word.clone(), |path| path.display().to_string());
        let _muted = self.network.mute();
        let (_group, mut child) =
            match Group::start(&mut self.command(&words.iter().map(real).collect::<Vec<_>>())) {
                Ok(started) => started,
                Err(cause) => {
                    let stderr =
                        format!("cannot run `{}`: {cause}", words.first().map_or("", |it| it)).into_bytes();
                    return Ok(CommandOutput::new(Some(127), Vec::new(), stderr));
                }
            };
        let Ok((stdout, stderr)) = tokio::try_join!(read(child.stdout.take()), read(child.stderr.take()))
        else {
            return Ok(CommandOutput::default());
        };
        Ok(CommandOutput::new(child.wait().await.ok().map(group::exit_code), stdout, stderr))
    }
}

#[async_trait]
impl Unit for Arc<Process> {
    fn name(&self) -> &str {
        &self.config.name
    }

    fn grace(&self) -> Duration {
        GRACE
    }

    async fn take_down(&self, how: Stop) -> Result<Option<i64>, RuntimeError> {
        let listened = self.state().listened || self.listens().await;
        let mut running = None;
        self.state.send_modify(|state| {
            running = state.running.clone().filter(|_| !state.held_down);
            state.held_down |= running.is_some();
            state.listened = listened;
        });
        let Some((group, _)) = running else { return Ok(None) };
        if how == Stop::Graceful {
            group.signal_family(Signal::CONT);
            group.signal(Signal::TERM);
            if let Some(code) = self.ended_within(GRACE).await {
                return Ok(Some(code));
            }
        }
        group.signal_family(Signal::KILL);
        let code = self.ended_within(DIES_WITHIN).await;
        code.map(Some)
            .ok_or_else(|| RuntimeError::failed(format!("stop {}", self.name()), "it is still running"))
    }

    async fn bring_up(&self) -> Result<(), RuntimeError> {
        self.note(StartUp::begin);
        self.start()
    }

    async fn suspend(&self) -> Result<Option<u32>, RuntimeError> {
        let mut life = None;
        self.state.send_modify(|state| {
            if let Some((group, _)) = &state.running {
                group.signal_family(Signal::STOP);
                state.frozen += 1;
                life = Some(state.lives);
            }
        });
        Ok(life)
    }

    async fn resume(&self, life: u32) -> Result<(), RuntimeError> {
        self.state.send_modify(|state| {
            if let Some((group, _)) = state.running.as_ref().filter(|_| state.lives == life) {
                state.frozen = state.frozen.saturating_sub(1);
                if state.frozen == 0 {
                    group.signal_family(Signal::CONT);
                }
            }
        });
        Ok(())
    }
}
