//! Faults on a link or a call, which the agent carries out.

use async_trait::async_trait;
use ordeal_agent::{Action, Aim, CallAction, Error, FaultId, Gateway, Hit, Relay, Release};
use ordeal_core::{CallTarget, Direction, Fault, FaultKind, Firing, Link, Target};

use super::{Cues, Stop, Unit, service};
use crate::agent::trouble;
use crate::{Injection, RuntimeError};

/// The agent, in containers or in this process.
#[async_trait]
pub(crate) trait Agent: Sync {
    async fn arm(&self, fault: ordeal_agent::Fault) -> Result<FaultId, Error>;
    async fn fired(&self, id: FaultId) -> Result<Hit, Error>;
    async fn release(&self, id: FaultId, release: Release) -> Result<(), Error>;
    async fn heal(&self, id: FaultId) -> Result<Firing, Error>;
}

#[async_trait]
impl Agent for Gateway {
    async fn arm(&self, fault: ordeal_agent::Fault) -> Result<FaultId, Error> {
        Self::arm(self, fault).await
    }

    async fn fired(&self, id: FaultId) -> Result<Hit, Error> {
        Self::fired(self, id).await
    }

    async fn release(&self, id: FaultId, release: Release) -> Result<(), Error> {
        Self::release(self, id, release).await
    }

    async fn heal(&self, id: FaultId) -> Result<Firing, Error> {
        Self::heal(self, id).await
    }
}

#[async_trait]
impl Agent for Relay {
    async fn arm(&self, fault: ordeal_agent::Fault) -> Result<FaultId, Error> {
        Self::arm(self, fault).await
    }

    async fn fired(&self, id: FaultId) -> Result<Hit, Error> {
        Ok(Self::fired(self, id).await)
    }

    async fn release(&self, id: FaultId, release: Release) -> Result<(), Error> {
        Self::release(self, id, release).await
    }

    async fn heal(&self, id: FaultId) -> Result<Firing, Error> {
        Self::heal(self, id).await
    }
}

pub(crate) struct Traffic {
    pub(crate) caller: String,
    pub(crate) callee: String,
    label: String,
    damage: Damage,
}

enum Damage {
    Partition(Direction),
    Latency,
    Reset,
    Call(Aim, CallAction),
    Crash(Aim, Victim),
}

/// Who is killed while the reply is held.
#[derive(Clone, Copy)]
enum Victim {
    Caller,
    Callee,
    /// The callee, with what it has not synced.
    #[cfg_attr(not(feature = "compose"), expect(dead_code))]
    CalleesPower,
}

impl Traffic {
    /// The error says why the fault is none that the agent can carry out.
    pub(crate) fn of(fault: &Fault) -> Result<Self, String> {
        let (caller, callee, damage) = match &fault.target {
            Target::Link(link) => (&link.caller, &link.callee, on_link(&fault.kind, link)?),
            Target::Call(call) => (&call.caller, &call.callee, on_call(&fault.kind, call)?),
            _ => return Err("it is aimed at no service, link or call".to_owned()),
        };
        Ok(Self { caller: caller.clone(), callee: callee.clone(), label: fault.kind.to_string(), damage })
    }

    /// For a runtime whose units can lose what they have not synced.
    #[cfg(feature = "compose")]
    pub(crate) fn power_cut(call: &CallTarget) -> Self {
        let (label, damage) =
            (FaultKind::PowerCut.to_string(), Damage::Crash(aim(call), Victim::CalleesPower));
        Self { caller: call.caller.clone(), callee: call.callee.clone(), label, damage }
    }

    /// The service that it kills, if it kills one.
    pub(crate) fn victim(&self) -> Option<&str> {
        match self.damage {
            Damage::Crash(_, Victim::Caller) => Some(&self.caller),
            Damage::Crash(_, Victim::Callee | Victim::CalleesPower) => Some(&self.callee),
            _ => None,
        }
    }

    /// For a callee that is no service: whether it can be a host with a stand-in, which cannot be killed.
    pub(crate) fn may_be_to_the_outside(&self) -> bool {
        self.victim() != Some(&self.callee)
    }

    /// `instance` finds the victim of a crash.
    pub(crate) async fn run<U: Unit>(
        self,
        agent: &impl Agent,
        instance: impl Fn(&str) -> Result<U, RuntimeError>,
        cues: &Cues,
        settings: &Injection,
    ) -> super::Outcome {
        let Self { caller, callee, label, damage } = self;
        let (action, victim) = match damage {
            Damage::Partition(direction) => (Action::Partition(direction), None),
            Damage::Latency => (Action::Latency(settings.latency), None),
            Damage::Reset => (Action::Reset, None),
            Damage::Call(aim, CallAction::Duplicate) if settings.is_mutant => {
                (Action::Call(aim, CallAction::Replay), None)
            }
            Damage::Call(aim, action) => (Action::Call(aim, action), None),
            Damage::Crash(aim, victim) => (Action::Call(aim, CallAction::HoldReply), Some(victim)),
        };
        let fault = ordeal_agent::Fault { caller, callee, action, label, expires: settings.expires };
        let id = agent.arm(fault).await.map_err(trouble)?;

        let mut lifted = std::pin::pin!(cues.until_lifted(settings.expires));
        let mut crashed = None;
        tokio::select! {
            biased;
            () = &mut lifted => {}
            hit = agent.fired(id) => {
                let hit = hit.map_err(trouble)?;
                crashed = match victim {
                    Some(Victim::Caller) => Some(crash(agent, instance(&hit.caller)?, id, Release::Discard).await?),
                    Some(Victim::Callee) => Some(crash(agent, instance(&hit.callee)?, id, Release::Deliver).await?),
                    Some(Victim::CalleesPower) => Some(cut_power(agent, instance(&hit.callee)?, id).await?),
                    None => None,
                };
                cues.fired.cancel();
                lifted.await;
            }
        }
        let outcome = agent.heal(id).await.map_err(trouble);
        if let Some((Some(unit), _)) = &crashed {
            unit.bring_up().await?;
        }
        let firing = match (outcome?, crashed) {
            (Firing::Fired(_), Some((_, firing))) => firing,
            (Firing::Partly(how) | Firing::Missed(how), Some(_)) => Firing::Partly(how),
            (Firing::Fired(_) | Firing::Partly(_), None) if victim.is_some() => {
                Firing::Missed("the call came only as the fault was lifted, so nothing was killed".to_owned())
            }
            (firing, None) => firing,
        };
        if firing.took_effect() {
            cues.fired.cancel();
        }
        Ok(firing)
    }
}

/// Kills one end of the call whose reply is held. Returns what to start again, and the proof.
async fn crash<U: Unit>(
    agent: &impl Agent,
    unit: U,
    id: FaultId,
    release: Release,
) -> Result<(Option<U>, Firing), RuntimeError> {
    let code = unit.take_down(Stop::Kill).await?;
    agent.release(id, if code.is_some() { release } else { Release::Deliver }).await.map_err(trouble)?;
    let name = unit.name().to_owned();
    Ok(match code.map(|code| service::killed(&name, code)) {
        Some(Firing::Fired(proof)) => {
            (Some(unit), Firing::Fired(format!("{name} ended with {proof} while the reply was held")))
        }
        Some(partly) => (Some(unit), partly),
        None => (None, service::not_running(&name)),
    })
}

async fn cut_power<U: Unit>(
    agent: &impl Agent,
    unit: U,
    id: FaultId,
) -> Result<(Option<U>, Firing), RuntimeError> {
    let loss = unit.lose_unsynced().await?;
    if !loss.took_effect() {
        agent.release(id, Release::Deliver).await.map_err(trouble)?;
        return Ok((None, loss));
    }
    let (unit, kill) = crash(agent, unit, id, Release::Deliver).await?;
    Ok((unit, service::with_loss(kill, loss)))
}

fn aim(call: &CallTarget) -> Aim {
    Aim { call: call.call.clone(), variant: call.variant.clone(), nth: call.nth, with_data: call.with_data }
}

fn on_link(kind: &FaultKind, link: &Link) -> Result<Damage, String> {
    match kind {
        FaultKind::Partition => Ok(Damage::Partition(link.direction)),
        FaultKind::Latency => Ok(Damage::Latency),
        FaultKind::Reset => Ok(Damage::Reset),
        _ => Err(format!("{kind} does not apply to a link")),
    }
}

fn on_call(kind: &FaultKind, call: &CallTarget) -> Result<Damage, String> {
    let aim = aim(call);
    let action = match kind {
        FaultKind::CrashCaller => return Ok(Damage::Crash(aim, Victim::Caller)),
        FaultKind::CrashCallee => return Ok(Damage::Crash(aim, Victim::Callee)),
        FaultKind::LoseReply => return Ok(Damage::Call(aim, CallAction::LoseReply)),
        FaultKind::LoseRequest => CallAction::LoseRequest,
        FaultKind::Delay | FaultKind::GiveUp | FaultKind::Race => CallAction::Delay,
        FaultKind::Error => CallAction::Error,
        FaultKind::Duplicate => CallAction::Duplicate,
        FaultKind::Swallow => CallAction::Swallow,
        FaultKind::PowerCut => return Err(service::NO_POWER_CUT.to_owned()),
        _ => return Err(format!("{kind} does not apply to a call")),
    };
    if call.with_data {
        return Err("that call is known only by its reply, when the request has been delivered".to_owned());
    }
    Ok(Damage::Call(aim, action))
}
