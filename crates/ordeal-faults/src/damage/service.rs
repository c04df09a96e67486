//! Faults on one instance of a service.

use std::time::Duration;

use async_trait::async_trait;
use ordeal_core::{FaultKind, Firing};
use tokio::time::Instant;

use super::{Cues, Outcome};
use crate::RuntimeError;

/// The exit code after SIGKILL.
pub(crate) const KILLED: i64 = 137;
/// Stands for an exit code that is not known.
pub(crate) const UNTOLD: i64 = -1;

pub(super) const NO_POWER_CUT: &str = "only the Compose runner can take back what a service has not synced";

/// A container, a process or a pod.
#[async_trait]
pub(crate) trait Unit: Send + Sync {
    fn name(&self) -> &str;

    /// How long it may take to stop when asked.
    fn grace(&self) -> Duration;

    /// Takes it down until [`Unit::bring_up`]. Returns its exit code, or `None` if it was not running,
    /// in which case nothing has changed.
    async fn take_down(&self, how: Stop) -> Result<Option<i64>, RuntimeError>;

    async fn bring_up(&self) -> Result<(), RuntimeError>;

    /// Stops it dead, and takes back what it has not synced. A kill follows, unless this has missed.
    async fn lose_unsynced(&self) -> Outcome {
        Ok(Firing::Missed(NO_POWER_CUT.to_owned()))
    }

    /// Returns the life to [`Unit::resume`], or `None` if it is not running.
    async fn suspend(&self) -> Result<Option<u32>, RuntimeError>;

    async fn resume(&self, life: u32) -> Result<(), RuntimeError>;
}

/// How an instance is taken down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    Kill,
    Graceful,
}

/// What can be done to any [`Unit`].
#[derive(Clone, Copy)]
pub(crate) enum ServiceFault {
    Stop(Stop),
    Pause,
    #[cfg(feature = "compose")]
    PowerCut,
}

impl ServiceFault {
    pub(crate) fn of(kind: &FaultKind) -> Result<Self, String> {
        match kind {
            FaultKind::Kill => Ok(Self::Stop(Stop::Kill)),
            FaultKind::Restart => Ok(Self::Stop(Stop::Graceful)),
            FaultKind::Pause => Ok(Self::Pause),
            FaultKind::PowerCut => Err(NO_POWER_CUT.to_owned()),
            _ => Err(format!("{kind} does not apply to a service")),
        }
    }

    pub(crate) async fn run(self, unit: &impl Unit, cues: &Cues, expires: Duration) -> Outcome {
        match self {
            Self::Stop(how) => stop(unit, how, cues, expires).await,
            Self::Pause => pause(unit, cues, expires).await,
            #[cfg(feature = "compose")]
            Self::PowerCut => match unit.lose_unsynced().await? {
                missed @ Firing::Missed(_) => Ok(missed),
                loss => Ok(with_loss(stop(unit, Stop::Kill, cues, expires).await?, loss)),
            },
        }
    }
}

async fn stop(unit: &impl Unit, how: Stop, cues: &Cues, expires: Duration) -> Outcome {
    let asked = Instant::now();
    let Some(code) = unit.take_down(how).await? else { return Ok(not_running(unit.name())) };
    let firing = match how {
        Stop::Kill => killed(unit.name(), code),
        Stop::Graceful if [KILLED, UNTOLD].contains(&code) && asked.elapsed() >= unit.grace() => {
            Firing::Fired(format!(
                "killed after it ignored its stop signal for {}",
                humantime::format_duration(unit.grace())
            ))
        }
        Stop::Graceful if code == UNTOLD => Firing::Fired("stopped when asked to".to_owned()),
        Stop::Graceful => Firing::Fired(format!("stopped with exit code {code}")),
    };
    cues.fired.cancel();
    cues.until_lifted(expires).await;
    unit.bring_up().await?;
    Ok(firing)
}

async fn pause(unit: &impl Unit, cues: &Cues, expires: Duration) -> Outcome {
    let Some(life) = unit.suspend().await? else { return Ok(not_running(unit.name())) };
    let since = Instant::now();
    cues.fired.cancel();
    cues.until_lifted(expires).await;
    unit.resume(life).await?;
    Ok(Firing::Fired(format!("frozen for {} ms", since.elapsed().as_millis())))
}

pub(super) fn killed(name: &str, code: i64) -> Firing {
    if code == KILLED {
        return Firing::Fired(format!("exit code {code}"));
    }
    // Ordeal starts it again all the same, which its own policy might not have.
    Firing::Partly(format!("{name} exited with code {code} just before the signal"))
}

/// The proof of a power cut, from that of its kill.
pub(super) fn with_loss(kill: Firing, loss: Firing) -> Firing {
    match (kill, loss) {
        (Firing::Fired(kill), Firing::Fired(loss)) => Firing::Fired(format!("{kill}; {loss}")),
        (Firing::Fired(_), loss) => loss,
        (kill, _) => kill,
    }
}

pub(crate) fn not_running(name: &str) -> Firing {
    Firing::Missed(format!("{name} was not running"))
}
