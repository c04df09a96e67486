//! Faults on a link or a call, which the caller's holders carry out.

use std::sync::Arc;

use ordeal_agent::{Action, Aim, CallAction, Direction, FaultId, Gateway, Hit, Outcome, Release};
use ordeal_core::Firing;

use super::{Cues, service};
use crate::compose::agent::trouble;
use crate::compose::generation::Generation;
use crate::compose::instance::{Instance, Stop};
use crate::{Injection, RuntimeError};

pub(in crate::compose) struct Traffic {
    pub(super) caller: String,
    pub(super) callee: String,
    pub(super) label: String,
    pub(super) damage: Damage,
}

pub(super) enum Damage {
    Partition(Direction),
    Latency,
    Reset,
    Call(Aim, CallAction),
    Crash(Aim, Victim),
}

/// Who is killed while the reply is held.
#[derive(Clone, Copy)]
pub(super) enum Victim {
    Caller,
    Callee,
}

impl Traffic {
    pub(super) async fn run(
        self,
        gateway: &Gateway,
        generation: &Generation,
        cues: &Cues,
        settings: &Injection,
    ) -> Result<Firing, RuntimeError> {
        let Self { caller, callee, label, damage } = self;
        let (action, victim) = match damage {
            Damage::Partition(direction) => (Action::Partition(direction), None),
            Damage::Latency => (Action::Latency(settings.latency), None),
            Damage::Reset => (Action::Reset, None),
            Damage::Call(aim, action) => (Action::Call(aim, action), None),
            Damage::Crash(aim, victim) => (Action::Call(aim, CallAction::HoldReply), Some(victim)),
        };
        let fault = ordeal_agent::Fault { caller, callee, action, label, expires: settings.expires };
        let id = gateway.arm(fault).await.map_err(trouble)?;

        let mut lifted = std::pin::pin!(cues.until_lifted(settings.expires));
        let mut crashed = None;
        tokio::select! {
            biased;
            () = &mut lifted => {}
            hit = gateway.fired(id) => {
                let hit = hit.map_err(trouble)?;
                if let Some(victim) = victim {
                    crashed = Some(victim.crash(gateway, generation, id, &hit).await?);
                }
                cues.fired.cancel();
                lifted.await;
            }
        }
        let outcome = gateway.heal(id).await.map_err(trouble);
        if let Some((Some(instance), _)) = &crashed {
            instance.start().await?;
        }
        let firing = match (outcome?, crashed) {
            (Outcome::Fired(_), Some((_, firing))) => firing,
            (Outcome::Partly(how) | Outcome::Missed(how), Some(_)) => Firing::Partly(how),
            (Outcome::Fired(_) | Outcome::Partly(_), None) if victim.is_some() => {
                Firing::Missed("the call came only as the fault was lifted, so nothing was killed".to_owned())
            }
            (Outcome::Fired(proof), None) => Firing::Fired(proof),
            (Outcome::Partly(how), None) => Firing::Partly(how),
            (Outcome::Missed(reason), None) => Firing::Missed(reason),
        };
        if firing.took_effect() {
            cues.fired.cancel();
        }
        Ok(firing)
    }
}

impl Victim {
    /// Kills one end of the call whose reply is held. Returns the instance to start again, and the proof.
    async fn crash(
        self,
        gateway: &Gateway,
        generation: &Generation,
        id: FaultId,
        hit: &Hit,
    ) -> Result<(Option<Arc<Instance>>, Firing), RuntimeError> {
        let (name, release) = match self {
            Self::Caller => (&hit.caller, Release::Discard),
            Self::Callee => (&hit.callee, Release::Deliver),
        };
        let instance = generation.any_of(name)?;
        let code = instance.hold_down(Stop::Kill).await?;
        gateway
            .release(id, if code.is_some() { release } else { Release::Deliver })
            .await
            .map_err(trouble)?;
        Ok(match code.map(|code| service::killed(instance, code)) {
            Some(Firing::Fired(proof)) => (
                Some(instance.clone()),
                Firing::Fired(format!("{name} ended with {proof} while the reply was held")),
            ),
            Some(partly) => (Some(instance.clone()), partly),
            None => (None, service::not_running(instance)),
        })
    }
}
