//! Faults on one container.

use std::sync::Arc;
use std::time::Duration;

use ordeal_core::Firing;
use tokio::time::Instant;

use super::Cues;
use crate::RuntimeError;
use crate::compose::generation::Generation;
use crate::compose::instance::{Instance, KILLED, Stop};
use crate::compose::stack::Ground;
use crate::compose::to_the_end;

pub(super) async fn stop(
    instance: &Arc<Instance>,
    how: Stop,
    cues: &Cues,
    expires: Duration,
) -> Result<Firing, RuntimeError> {
    let asked = Instant::now();
    let Some(code) = instance.hold_down(how).await? else { return Ok(not_running(instance)) };
    let grace = instance.spec.stop_within;
    let firing = match how {
        Stop::Kill => killed(instance, code),
        Stop::Graceful if code == KILLED && asked.elapsed() >= grace => Firing::Fired(format!(
            "killed after it ignored its stop signal for {}",
            humantime::format_duration(grace)
        )),
        Stop::Graceful => Firing::Fired(format!("stopped with exit code {code}")),
    };
    cues.fired.cancel();
    cues.until_lifted(expires).await;
    instance.start().await?;
    Ok(firing)
}

pub(super) async fn pause(
    instance: &Instance,
    cues: &Cues,
    expires: Duration,
) -> Result<Firing, RuntimeError> {
    let Some(life) = instance.freeze().await? else { return Ok(not_running(instance)) };
    let since = Instant::now();
    cues.fired.cancel();
    cues.until_lifted(expires).await;
    instance.thaw(life).await?;
    Ok(Firing::Fired(format!("frozen for {} ms", since.elapsed().as_millis())))
}

pub(super) async fn replace(
    ground: &Arc<Ground>,
    generation: &Arc<Generation>,
    instance: &Arc<Instance>,
    cues: &Cues,
    expires: Duration,
) -> Result<Firing, RuntimeError> {
    if instance.hold_down(Stop::Kill).await?.is_none() {
        return Ok(not_running(instance));
    }
    let proof = to_the_end(ground.clone().replace(generation.clone(), instance.clone())).await?;
    cues.fired.cancel();
    cues.until_lifted(expires).await;
    instance.start().await?;
    Ok(Firing::Fired(proof))
}

pub(super) fn killed(instance: &Instance, code: i64) -> Firing {
    if code == KILLED {
        return Firing::Fired(format!("exit code {code}"));
    }
    // Ordeal starts it again all the same, which its own policy might not have.
    Firing::Partly(format!("{} exited with code {code} just before the signal", instance.name))
}

pub(super) fn not_running(instance: &Instance) -> Firing {
    Firing::Missed(format!("{} was not running", instance.name))
}
