//! Whether an instance is ready. Ordeal runs health checks itself, when it wants to know.

use std::time::Duration;

use super::check::Check;
use super::exec;
use super::instance::{Instance, Phase};
use crate::{ConnectError, RuntimeError};

/// After a crash, a service must stay up this long to count as running. A crash loop never does.
const STEADY_AFTER: Duration = Duration::from_millis(500);
const MAX_QUOTED_CHARS: usize = 200;

impl Check {
    async fn problem(&self, instance: &Instance) -> Result<Option<String>, RuntimeError> {
        let output = match tokio::time::timeout(self.timeout, exec::run(instance, &self.command)).await {
            Ok(Ok(output)) => output,
            Ok(Err(ConnectError::Unreachable(why))) => {
                return Ok(Some(format!("fails its health check: {why}")));
            }
            Ok(Err(ConnectError::Runtime(error))) => return Err(error),
            Err(_) => {
                let timeout = humantime::format_duration(self.timeout);
                return Ok(Some(format!("fails its health check: no answer in {timeout}")));
            }
        };
        let printed = [output.stdout, output.stderr].concat();
        let printed = String::from_utf8_lossy(&printed);
        let last_line: String =
            printed.trim().lines().last().unwrap_or("").chars().take(MAX_QUOTED_CHARS).collect();
        Ok(match output.exit_code {
            Some(0) => None,
            Some(code) if last_line.is_empty() => Some(format!("fails its health check: exit code {code}")),
            Some(code) => Some(format!("fails its health check: exit code {code}: {last_line}")),
            None => Some("stopped during its health check".to_owned()),
        })
    }
}

/// Looks once. The problem is a clause that follows the instance's name.
pub(super) async fn problem(instance: &Instance) -> Result<Option<String>, RuntimeError> {
    instance.scope.check()?;
    // A tool that runs in a container of its own reaches the engine past the gate, so no check may run.
    let (state, is_exposed) = (instance.state(), instance.gate.is_exposed());
    Ok(Some(match state.phase {
        Phase::Lost(error) => return Err(error),
        Phase::Created => "has not started".to_owned(),
        Phase::Exited { code, .. } => format!("exited with code {code}"),
        Phase::Restarting { code } => format!("is restarting after it exited with code {code}"),
        Phase::Running { .. } if state.frozen > 0 => "is paused".to_owned(),
        Phase::Running { .. } if is_exposed && is_paused(instance).await? => "is paused".to_owned(),
        Phase::Running { since, after_exit } => match (&instance.check, after_exit) {
            (Some(check), _) if !is_exposed => return check.problem(instance).await,
            (_, Some(code)) if since.elapsed() < STEADY_AFTER => {
                format!("is restarting after it exited with code {code}")
            }
            _ => return Ok(None),
        },
    }))
}

/// Whether it has exited by itself, and its restart policy leaves it so.
pub(super) fn has_given_up(instance: &Instance) -> bool {
    let state = instance.state();
    matches!(state.phase, Phase::Exited { .. }) && !state.held_down
}

async fn is_paused(instance: &Instance) -> Result<bool, RuntimeError> {
    let found = async { Ok(super::engine::inspect(&instance.scope.docker, &instance.state().id).await) };
    let found = instance.scope.unless_lost::<_, RuntimeError>(found).await?;
    Ok(found.is_ok_and(|found| found.state.is_some_and(|state| state.paused == Some(true))))
}
