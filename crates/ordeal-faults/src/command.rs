//! A `[[fault]]`, which commands inject and heal.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ordeal_core::config::CommandFault;
use ordeal_core::limit::size_text;
use ordeal_core::template::Template;
use ordeal_core::text::excerpt;
use ordeal_core::{Fault, Firing};
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::Instant;

use crate::group::{self, Group};
use crate::output::MAX_OUTPUT_BYTES;
use crate::{
    ActiveFault, App, ConnectError, FaultAdapter, Injection, PauseGuard, Runtime, RuntimeError, Service,
    damage, environment,
};

const COMMAND_WITHIN: Duration = Duration::from_secs(120);
const KEPT_OF_OUTPUT: usize = 4096;
/// How long the output of a command that has failed may take to end.
const LAST_WORDS_WITHIN: Duration = Duration::from_millis(500);
/// How long a heal may take to show in the proof.
const HEALED_WITHIN: Duration = Duration::from_secs(5);
const PROOF_PAUSE: Duration = Duration::from_millis(100);

/// The adapter of every `[[fault]]`.
pub(crate) struct CommandFaults {
    pub(crate) faults: Vec<CommandFault>,
    pub(crate) directory: PathBuf,
    pub(crate) runtime: Arc<dyn Runtime>,
}

#[async_trait]
impl FaultAdapter for CommandFaults {
    fn faults(&self, _: &[Service]) -> Vec<Fault> {
        self.faults.iter().map(CommandFault::fault).collect()
    }

    async fn inject(
        &self,
        app: Arc<dyn App>,
        fault: &Fault,
        _: &Injection,
    ) -> Result<Box<dyn ActiveFault>, RuntimeError> {
        let config = self.faults.iter().find(|config| config.fault() == *fault);
        let config = config.ok_or_else(|| damage::refused(fault, "there is no such [[fault]]"))?.clone();
        if config.service.is_some() && !self.runtime.is_fresh() {
            let reason = "the app is no private copy, and nothing would heal it if Ordeal were killed; \
                          remove its `service`, and run its commands from this machine";
            return Err(damage::refused(fault, reason));
        }
        // All its commands must run in the same replica.
        let services = self.runtime.services();
        let instance = config.service.as_ref().map(|name| {
            let service = services.iter().find(|service| service.name == name.value);
            service.and_then(|service| service.instances.first()).unwrap_or(&name.value).clone()
        });
        let (directory, leftovers) = (self.directory.clone(), Mutex::default());
        let guard = Mutex::new(if instance.is_none() { app.guard_pauses()? } else { PauseGuard::default() });
        let place = Place { app, config, instance, directory, leftovers, guard };
        // These come first, so that nothing is injected that could not be proved and undone.
        let words = |command: &[Template]| place.words(command, &*self.runtime);
        let (inject, heal) = (words(&place.config.inject)?, words(&place.config.heal)?);
        let proof = place.config.proof.as_deref().map(words).transpose()?;
        let held_before = match &proof {
            Some(proof) => place.holds(proof).await?,
            None => false,
        };
        let net = place.instance.is_none().then(|| place.heal_if_ordeal_dies(&heal)).transpose()?;
        let (was_injected, firing) = place.inject(&inject, proof.as_deref(), held_before).await;
        Ok(Box::new(Active { place, heal, proof, was_injected, firing, net: Mutex::new(net) }))
    }
}

/// Where the commands of one fault run.
struct Place {
    app: Arc<dyn App>,
    config: CommandFault,
    /// `None` for this machine.
    instance: Option<String>,
    directory: PathBuf,
    /// What `inject` left running, such as a load generator. It ends with the fault.
    leftovers: Mutex<Vec<Group>>,
    guard: Mutex<PauseGuard>,
}

impl Place {
    fn words(&self, command: &[Template], runtime: &dyn Runtime) -> Result<Vec<String>, RuntimeError> {
        let whereabouts = self.app.whereabouts();
        let value = |name: &str| {
            let name = name.strip_prefix('$')?;
            match name.rsplit_once('.') {
                Some((service, name)) => runtime.variable(service, name),
                None => whereabouts.iter().find(|(known, _)| known == name).map(|(_, it)| it.clone()),
            }
        };
        command.iter().map(|word| environment::render_with(word, &value)).collect()
    }

    fn here(&self, mut command: Command) -> Command {
        command.current_dir(&self.directory).envs(self.app.whereabouts());
        command
    }

    fn heal_if_ordeal_dies(&self, heal: &[String]) -> Result<Child, RuntimeError> {
        let mut net = self.here(group::when_ordeal_ends("trap - HUP INT QUIT TERM; exec \"$@\""));
        net.args(heal).spawn().map_err(|cause| RuntimeError::failed("start a shell", cause))
    }

    /// Also says whether the inject command succeeded.
    async fn inject(&self, inject: &[String], proof: Option<&[String]>, held_before: bool) -> (bool, Firing) {
        let missed = async |which: &str, words: &[String]| match self.run(words, Stays::UntilHealed).await {
            Ok(Ok(())) => None,
            Ok(Err(problem)) => Some(Firing::Missed(format!("its {which} command {problem}"))),
            Err(error) => Some(Firing::Missed(error.to_string())),
        };
        if let Some(missed) = missed("inject", inject).await {
            return (false, missed);
        }
        let Some(proof) = proof else {
            let lack = "its inject command exited with 0, but nothing shows that it did anything; give the \
                        [[fault]] a `proof`, a command that exits 0 only while it is in force";
            return (true, Firing::Partly(lack.to_owned()));
        };
        let firing = match missed("proof", proof).await {
            Some(missed) => missed,
            None if held_before => no_proof("before the fault"),
            None => Firing::Fired("its proof command exited with 0, and only under the fault".to_owned()),
        };
        (true, firing)
    }

    async fn holds(&self, proof: &[String]) -> Result<bool, RuntimeError> {
        Ok(self.run(proof, Stays::UntilHealed).await?.is_ok())
    }

    /// The firing stands if the proof fails again after the heal.
    async fn confirm(&self, proof: &[String], firing: &Firing) -> Result<Firing, RuntimeError> {
        let deadline = Instant::now() + HEALED_WITHIN;
        while self.holds(proof).await? {
            if Instant::now() >= deadline {
                return Ok(no_proof(&format!("{HEALED_WITHIN:?} after the heal")));
            }
            tokio::time::sleep(PROOF_PAUSE).await;
        }
        Ok(firing.clone())
    }

    /// The inner error is a clause that says how the command failed.
    async fn run(&self, words: &[String], stays: Stays) -> Result<Result<(), String>, RuntimeError> {
        let run = async {
            match &self.instance {
                Some(instance) => self
                    .app
                    .exec(instance, words)
                    .await
                    .map(|it| (it.exit_code, [it.stdout, it.stderr].concat())),
                None => self
                    .run_here(words, stays)
                    .await
                    .map_err(|cause| ConnectError::Unreachable(cause.to_string())),
            }
        };
        Ok(match tokio::time::timeout(COMMAND_WITHIN, run).await {
            Ok(Ok((Some(0), _))) => Ok(()),
            Ok(Ok((Some(code), printed))) => {
                let printed = String::from_utf8_lossy(&printed);
                let last = printed.trim().lines().last().map(|line| format!(": {}", excerpt(line, 200)));
                Err(format!("exited with {code}{}", last.unwrap_or_default()))
            }
            Ok(Ok((None, _))) => Err(format!(
                "was cut short: it printed over {}, or its service stopped",
                size_text(MAX_OUTPUT_BYTES)
            )),
            Ok(Err(ConnectError::Unreachable(cause))) => Err(format!("could not be run: {cause}")),
            Ok(Err(ConnectError::Runtime(error))) => return Err(error),
            Err(_) => Err(format!("did not end within {COMMAND_WITHIN:?}")),
        })
    }

    async fn run_here(&self, words: &[String], stays: Stays) -> std::io::Result<(Option<i64>, Vec<u8>)> {
        // What the command leaves running may print for ever, and must not die when Ordeal stops reading.
        let (reader, writer) = std::io::pipe()?;
        let mut relay = Command::new("/bin/sh");
        relay.args(["-c", "cat; exec cat >/dev/null"]).process_group(0);
        let output = relay.stdin(reader).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?.stdout.take();
        let mut command = self.here(group::command(words));
        command.envs(self.guard.lock().variables()).stdout(writer.try_clone()?).stderr(writer);
        let mut child = match stays {
            Stays::ForGood => command.process_group(0).stdin(Stdio::null()).kill_on_drop(true).spawn()?,
            Stays::UntilHealed => {
                let (group, child) = Group::start(&mut command)?;
                self.leftovers.lock().push(group);
                child
            }
        };
        // These hold the ends of the pipe.
        drop((command, relay));
        let mut printed = Vec::new();
        let code = {
            let mut read = std::pin::pin!(read_end(output, &mut printed));
            tokio::select! {
                is_whole = &mut read => match is_whole {
                    true => Some(group::exit_code(child.wait().await?)),
                    false => child.kill().await.map(|()| None)?,
                },
                status = child.wait() => {
                    let code = group::exit_code(status?);
                    if code != 0 {
                        let _ = tokio::time::timeout(LAST_WORDS_WITHIN, read).await;
                    }
                    Some(code)
                }
            }
        };
        Ok((code, printed))
    }
}

fn no_proof(when: &str) -> Firing {
    Firing::Partly(format!(
        "its proof command also exited with 0 {when}; it must do so only while the fault is in force"
    ))
}

/// Keeps the end of what a command prints. Gives false once that passes the limit.
async fn read_end(output: Option<ChildStdout>, end: &mut Vec<u8>) -> bool {
    let Some(mut output) = output else { return true };
    let (mut chunk, mut total) = (vec![0; 1 << 16], 0);
    while total <= MAX_OUTPUT_BYTES
        && let Ok(length @ 1..) = output.read(&mut chunk).await
    {
        total += length as u64;
        end.extend_from_slice(&chunk[length.saturating_sub(KEPT_OF_OUTPUT)..length]);
        end.drain(..end.len().saturating_sub(KEPT_OF_OUTPUT));
    }
    total <= MAX_OUTPUT_BYTES
}

/// How long what a command starts may live. A heal may well start a server again.
#[derive(Clone, Copy)]
enum Stays {
    UntilHealed,
    ForGood,
}

struct Active {
    place: Place,
    heal: Vec<String>,
    proof: Option<Vec<String>>,
    was_injected: bool,
    firing: Firing,
    net: Mutex<Option<Child>>,
}

#[async_trait]
impl ActiveFault for Active {
    async fn fired(&self) {
        if !self.firing.took_effect() {
            std::future::pending::<()>().await;
        }
    }

    async fn heal(&self) -> Result<Firing, RuntimeError> {
        // A failed inject may have done half its work, so the heal runs in any case.
        let healed = self.place.run(&self.heal, Stays::ForGood).await;
        self.place.leftovers.lock().clear();
        let net = self.net.lock().take();
        if let Some(mut net) = net {
            let _ = net.kill().await;
        }
        let firing = match (&healed, &self.firing, &self.proof) {
            (Ok(Ok(())), Firing::Fired(_), Some(proof)) => self.place.confirm(proof, &self.firing).await,
            _ => Ok(self.firing.clone()),
        };
        self.place.leftovers.lock().clear();
        *self.place.guard.lock() = PauseGuard::default();
        match healed? {
            Err(problem) if self.was_injected => Err(RuntimeError::failed(
                format!("heal {}", *self.place.config.name),
                format!("its heal command {problem}, so the fault may remain"),
            )),
            _ => firing,
        }
    }
}
