//! Works out who can inject a fault here, Chaos Mesh, the agent or the API server, and has it done.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ordeal_agent::{Gateway, Signal};
use ordeal_core::{Fault, FaultKind, Firing, Target};
use parking_lot::Mutex;

use super::chaos::Chaos;
use super::life::Life;
use super::pod::Pod;
use super::run::Source;
use crate::agent::trouble;
use crate::damage::{Cues, Injected, KILLED, Outcome, ServiceFault, Stop, Traffic, UNTOLD, Unit};
use crate::{ActiveFault, Injection, RuntimeError, damage};

/// Past the kubelet's longest back-off, which is five minutes.
const RETURNS_WITHIN: Duration = Duration::from_secs(400);
pub(super) const NEEDS_AGENT: &str =
    "it takes the agent, which rides along only with `agent_image` in a throwaway namespace";

pub(super) async fn inject(
    life: Arc<Life>,
    fault: &Fault,
    settings: &Injection,
) -> Result<Box<dyn ActiveFault>, RuntimeError> {
    let (aimed, settings) =
        (Aimed::at(&life, fault).map_err(|reason| damage::refused(fault, &reason))?, settings.clone());
    let own = life.clone();
    match aimed {
        Aimed::Chaos(chaos) => {
            let injected = Injected::spawn(async move |cues: Cues| chaos.run(&own, &cues, &settings).await);
            life.run.chaos.keep(life.chaos.keep(injected)).in_place().await
        }
        Aimed::Own(fault) => {
            let work = async move |cues: Cues| {
                cues.unless_retired(&own.retired, fault.run(&own, &cues, &settings)).await
            };
            Injected::spawn(work).in_place().await
        }
    }
}

/// Whether it would stop a container that the kubelet has restarted before, and now waits to start.
pub(super) fn meets_back_off(life: &Life, fault: &Fault) -> bool {
    let victim = match (&fault.kind, &fault.target) {
        (FaultKind::Kill | FaultKind::Restart, Target::Service { service }) => service,
        (FaultKind::CrashCaller, Target::Call(call)) => &call.caller,
        (FaultKind::CrashCallee, Target::Call(call)) => &call.callee,
        _ => return false,
    };
    matches!(life.run.source, Source::Manifests(_))
        && life.pods.borrow().named(victim).any(|pod| pod.restarts() > 0)
}

pub(super) enum Aimed {
    Chaos(Chaos),
    Own(Own),
}

pub(super) enum Own {
    Service(Slot, ServiceFault),
    Traffic(Gateway, Traffic),
    Replace(String),
}

impl Aimed {
    pub(super) fn at(life: &Arc<Life>, fault: &Fault) -> Result<Self, String> {
        // Only the agent stands between a pod and the stand-in for an outside host.
        let is_known = |service: &str| life.run.layout.workload(service).is_some();
        let to_outside = Traffic::of(fault).ok().filter(|it| is_known(&it.caller) && !is_known(&it.callee));
        let agents = life.agents.as_ref().filter(|_| life.run.seal.is_some());
        if let Some((traffic, agents)) = to_outside.filter(Traffic::may_be_to_the_outside).zip(agents) {
            return Ok(Self::Own(Own::Traffic(agents.gateway.clone(), traffic)));
        }
        for service in fault.target.services() {
            match life.run.layout.workload(service) {
                None => return Err(format!("the app has no service {service}")),
                Some(workload) if workload.is_job() => return Err(format!("{service} is a Job")),
                Some(_) => {}
            }
        }
        if let Target::Service { service } = &fault.target {
            check_harmless(life, &fault.kind, service)?;
        }
        let chaos = Chaos::of(fault);
        if let Some(chaos) = chaos.clone().filter(|_| life.run.chaos_mesh) {
            let failed =
                life.run.beyond_chaos_mesh.lock().iter().find(|(kind, _)| *kind == fault.kind).cloned();
            return failed.map_or(Ok(Self::Chaos(chaos)), |(_, reason)| Err(reason));
        }
        let gateway = life.agents.as_ref().map(|agents| agents.gateway.clone());
        let gateway = gateway
            .ok_or_else(|| format!("{NEEDS_AGENT}{}", chaos.map_or("", |_| ", or `chaos_mesh = true`")));
        Ok(Self::Own(match &fault.target {
            Target::Service { service } if fault.kind == FaultKind::Replace => Own::Replace(service.clone()),
            Target::Service { service } => {
                Own::Service(Slot::new(life, gateway?, service), ServiceFault::of(&fault.kind)?)
            }
            _ => {
                let traffic = Traffic::of(fault)?;
                if let Some(victim) = traffic.victim() {
                    let instances =
                        life.run.layout.workload(victim).map(|it| it.instances()).unwrap_or_default();
                    if fault.kind == FaultKind::CrashCallee && instances.len() > 1 {
                        return Err(format!("its Service hides which replica of {victim} took the call"));
                    }
                    instances
                        .iter()
                        .try_for_each(|instance| check_harmless(life, &FaultKind::Kill, instance))?;
                }
                Own::Traffic(gateway?, traffic)
            }
        }))
    }
}

/// Refuses what the pod, or its data, would never come back from.
fn check_harmless(life: &Life, kind: &FaultKind, instance: &str) -> Result<(), String> {
    let pods = life.pods.borrow();
    let pod = pods.of(instance).ok_or_else(|| format!("there is no pod for {instance}"))?;
    let is_replaced = ["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"].contains(&pod.owner().0);
    match (kind, pod.own_data()) {
        (FaultKind::Replace, _) if !is_replaced => {
            Err(format!("nothing is known to bring the pod of {instance} back"))
        }
        (FaultKind::Replace, Some(volume)) => {
            Err(format!("its emptyDir `{volume}` would be lost with the pod"))
        }
        (FaultKind::Kill | FaultKind::Restart, _) if pod.0["spec"]["restartPolicy"] != "Always" => {
            Err(format!("the restartPolicy of {instance} is not Always"))
        }
        _ => Ok(()),
    }
}

impl Own {
    async fn run(self, life: &Arc<Life>, cues: &Cues, settings: &Injection) -> Outcome {
        match self {
            Self::Service(slot, fault) => fault.run(&slot, cues, settings.expires).await,
            Self::Traffic(gateway, traffic) => {
                traffic.run(&gateway, |name| Ok(Slot::new(life, gateway.clone(), name)), cues, settings).await
            }
            Self::Replace(instance) => {
                let Some(old) = running(life, &instance)? else { return Ok(damage::not_running(&instance)) };
                if let Some(agents) = &life.agents {
                    agents.introduce(life, Some(&instance)).await?;
                }
                let deleted = life.cluster.delete(&life.path(&format!("pods/{}", old.name()))).await;
                deleted.map_err(|refusal| refusal.during(&format!("delete the pod {}", old.name())))?;
                await_removal(life, &instance, &old).await?;
                cues.fired.cancel();
                cues.until_lifted(settings.expires).await;
                await_successor(life, &instance, &old).await
            }
        }
    }
}

pub(super) fn running(life: &Life, instance: &str) -> Result<Option<Pod>, RuntimeError> {
    life.known(|pods| pods.of(instance).filter(|pod| pod.is_running()).cloned())
}

/// Says whether the pod is seen to go.
pub(super) async fn await_removal(life: &Life, instance: &str, old: &Pod) -> Result<bool, RuntimeError> {
    let has_gone =
        |pods: &super::pods::Pods| pods.of(instance).is_none_or(|pod| pod.uid() != old.uid()).then_some(());
    Ok(life.until(Duration::from_secs(20), has_gone).await?.is_some())
}

/// Waits until the old pod is gone and a new one runs, and gives the proof.
pub(super) async fn await_successor(life: &Life, instance: &str, old: &Pod) -> Outcome {
    let successor = life.until(RETURNS_WITHIN, |pods| {
        let new = pods.of(instance).filter(|pod| pod.is_running() || pod.restarts() > 0);
        new.filter(|_| !pods.all.contains_key(old.uid())).cloned()
    });
    let new = successor
        .await?
        .ok_or_else(|| RuntimeError::failed(format!("replace {instance}"), "no new pod runs"))?;
    let [from, to] =
        [old, &new].map(|pod| pod.address().map(|address| address.to_string()).unwrap_or_default());
    Ok(Firing::Fired(format!("the pod {} at {from} gave way to {} at {to}", old.name(), new.name())))
}

/// Waits until the kubelet has started the containers again. Its back-off is not the app's doing.
pub(super) async fn await_restart(life: &Life, instance: &str, old: &Pod) -> Result<(), RuntimeError> {
    let restarted = life
        .until(RETURNS_WITHIN, |pods| pods.of(instance).filter(|pod| pod.has_restarted_since(old)).map(drop));
    restarted
        .await?
        .ok_or_else(|| RuntimeError::failed(format!("start {instance} again"), "the kubelet did not"))
}

/// The pod of one instance, reached through its sidecar. The kubelet starts it again when it likes.
pub(super) struct Slot {
    life: Arc<Life>,
    gateway: Gateway,
    instance: String,
    /// As it was when it was taken down.
    taken: Mutex<Option<Pod>>,
}

impl Slot {
    fn new(life: &Arc<Life>, gateway: Gateway, instance: &str) -> Self {
        Self { life: life.clone(), gateway, instance: instance.to_owned(), taken: Mutex::default() }
    }

    /// Gives the pod if it was running and the signal reached it.
    async fn signal(&self, signal: Signal) -> Result<Option<Pod>, RuntimeError> {
        let Some(pod) = running(&self.life, &self.instance)? else { return Ok(None) };
        Ok((self.gateway.signal(&self.instance, signal).await.map_err(trouble)? > 0).then_some(pod))
    }
}

#[async_trait]
impl Unit for Slot {
    fn name(&self) -> &str {
        &self.instance
    }

    fn grace(&self) -> Duration {
        self.life.pods.borrow().of(&self.instance).map(Pod::grace).unwrap_or_default()
    }

    async fn take_down(&self, how: Stop) -> Result<Option<i64>, RuntimeError> {
        let signal = if how == Stop::Kill { Signal::Kill } else { Signal::Terminate(self.grace()) };
        let Some(old) = self.signal(signal).await? else { return Ok(None) };
        *self.taken.lock() = Some(old);
        // By the time the kubelet tells of the end it has started the container again, so this does not wait.
        Ok(Some(if how == Stop::Kill { KILLED } else { UNTOLD }))
    }

    async fn bring_up(&self) -> Result<(), RuntimeError> {
        let Some(old) = self.taken.lock().take() else { return Ok(()) };
        await_restart(&self.life, &self.instance, &old).await
    }

    async fn suspend(&self) -> Result<Option<u32>, RuntimeError> {
        Ok(self.signal(Signal::Freeze).await?.map(|_| 0))
    }

    async fn resume(&self, _: u32) -> Result<(), RuntimeError> {
        self.gateway.signal(&self.instance, Signal::Thaw).await.map(drop).map_err(trouble)
    }
}
