//! Runs a program in a service's container.

mod gate;
#[cfg(unix)]
mod relay;

use std::time::Duration;

use bollard::container::LogOutput;
use bollard::errors::Error;
use bollard::exec::StartExecResults;
use bollard::models::ExecConfig;
use futures_util::StreamExt;
pub(super) use gate::Gate;
#[cfg(unix)]
pub(super) use relay::guard;

use super::engine::{self, DEATH_SHOWS_WITHIN, failed};
use super::instance::Instance;
use super::side_channels::Visit;
use crate::damage::KILLED;
use crate::output::MAX_OUTPUT_BYTES;
use crate::{CommandOutput, ConnectError, RuntimeError};

pub(super) async fn run(instance: &Instance, command: &[String]) -> Result<CommandOutput, ConnectError> {
    let visit = Visit::Command { service: instance.spec.name.clone() };
    instance.scope.unless_lost(instance.channels.during(visit, run_through_engine(instance, command))).await
}

async fn run_through_engine(instance: &Instance, command: &[String]) -> Result<CommandOutput, ConnectError> {
    let before = instance.known()?;
    let not_running = || ConnectError::Unreachable(format!("{} is not running", instance.name));
    if !before.is_running() {
        return Err(not_running());
    }
    let trouble = |error: &Error| failed(format!("run a command in {}", instance.name), error);
    let refused = |error: Error| match engine::status(&error) {
        Some(404 | 409) if engine::cause(&error).contains("paused") => {
            ConnectError::Unreachable(format!("{} is paused", instance.name))
        }
        Some(404 | 409) => not_running(),
        Some(_) if engine::cause(&error).contains("is not running") => not_running(),
        _ => trouble(&error).into(),
    };
    let docker = &instance.scope.docker;
    let config = ExecConfig {
        cmd: Some(command.to_vec()),
        attach_stdout: Some(true),
        attach_stderr: Some(true),
        ..Default::default()
    };
    let entered = instance.gate.enter().await;
    let exec = docker.create_exec(&before.id, config).await.map_err(refused)?.id;
    let starting = gate::start(entered, docker.clone(), exec.clone());

    let mut result = CommandOutput::default();
    let started = starting.await.map_err(|cause| RuntimeError::failed("start a command", cause))?;
    if let StartExecResults::Attached { mut output, .. } = started.map_err(refused)? {
        while let Some(chunk) = output.next().await {
            match chunk.map_err(|error| trouble(&error))? {
                LogOutput::StdErr { message } => result.stderr.extend_from_slice(&message),
                other => result.stdout.extend_from_slice(other.as_ref()),
            }
            if result.stdout.len() + result.stderr.len() > MAX_OUTPUT_BYTES as usize {
                return Ok(result);
            }
        }
    }
    let code = loop {
        match docker.inspect_exec(&exec).await {
            Ok(exec) if exec.running == Some(true) => tokio::time::sleep(Duration::from_millis(10)).await,
            Ok(exec) => break exec.exit_code,
            Err(error) if engine::status(&error) == Some(404) => break None,
            Err(error) => return Err(trouble(&error).into()),
        }
    };
    // Engines report 126 to 128 for a program that they could not start, also in a dying container.
    let patience = if code == Some(KILLED) { DEATH_SHOWS_WITHIN } else { Duration::ZERO };
    let ended = instance.until(|now| now.lives != before.lives || now.held_down || !now.is_running());
    let died_under_it =
        matches!(code, Some(KILLED | 126..=128)) && tokio::time::timeout(patience, ended).await.is_ok();
    result.exit_code = code.filter(|_| !died_under_it);
    Ok(result)
}
