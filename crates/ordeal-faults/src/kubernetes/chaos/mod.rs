//! Faults through Chaos Mesh. Creating an object proves nothing, so each is confirmed from its records and
//! from its effect.

mod object;
mod probe;

use std::time::Duration;

use ordeal_core::{Direction, Fault, FaultKind, Firing, Link, Target};
use serde_json::{Value as Json, json};

use self::object::{Injection as Records, Kind, Object};
use self::probe::Probe;
use super::faults::{await_removal, await_restart, await_successor, running};
use super::life::Life;
use super::pod::Pod;
use crate::damage::{Cues, Outcome};
use crate::{Injection, RuntimeError, damage};
pub(super) use object::{remove_dead, require};

const EFFECT_WITHIN: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub(super) enum Chaos {
    /// `container-kill`, which is SIGKILL.
    Kill(String),
    /// `pod-kill`, which is a deletion and no crash.
    Replace(String),
    Partition(Link),
    Latency(Link),
}

impl Chaos {
    pub(super) fn of(fault: &Fault) -> Option<Self> {
        match (&fault.kind, fault.target.clone()) {
            (FaultKind::Kill, Target::Service { service }) => Some(Self::Kill(service)),
            (FaultKind::Replace, Target::Service { service }) => Some(Self::Replace(service)),
            (FaultKind::Partition, Target::Link(link)) => Some(Self::Partition(link)),
            (FaultKind::Latency, Target::Link(link)) => Some(Self::Latency(link)),
            _ => None,
        }
    }

    fn kind(&self) -> FaultKind {
        match self {
            Self::Kill(_) => FaultKind::Kill,
            Self::Replace(_) => FaultKind::Replace,
            Self::Partition(_) => FaultKind::Partition,
            Self::Latency(_) => FaultKind::Latency,
        }
    }

    pub(super) async fn run(self, life: &Life, cues: &Cues, settings: &Injection) -> Outcome {
        match &self {
            Self::Kill(instance) | Self::Replace(instance) => {
                self.on_pod(life, instance, cues, settings).await
            }
            Self::Partition(link) | Self::Latency(link) => self.on_link(life, link, cues, settings).await,
        }
    }

    async fn on_pod(&self, life: &Life, instance: &str, cues: &Cues, settings: &Injection) -> Outcome {
        let Some(old) = running(life, instance)? else { return Ok(damage::not_running(instance)) };
        let mut spec = selection(life, std::slice::from_ref(&old));
        let is_kill = matches!(self, Self::Kill(_));
        if is_kill {
            spec["action"] = "container-kill".into();
            spec["containerNames"] =
                old.containers().iter().map(|container| container["name"].clone()).collect();
        } else {
            spec["action"] = "pod-kill".into();
            // With 0 the pod's object would go, and its successor start, while it still runs.
            spec["gracePeriod"] = old.grace().as_secs().max(1).into();
        }
        let object = Object::create(life, Kind::Pod, spec, settings.expires).await?;
        let effect = async {
            if let Some(missed) = self.await_records(&object, &[&old], cues).await? {
                return Ok(missed);
            }
            // By the time the kubelet tells of the end it has started the container again.
            if is_kill {
                cues.fired.cancel();
            }
            let code = |pods: &super::pods::Pods| pods.all.get(old.uid())?.exit_code_since(&old);
            Ok(match is_kill {
                true => match life.until(EFFECT_WITHIN, code).await? {
                    Some(code) => {
                        Firing::Fired(format!("Chaos Mesh killed its containers, with exit code {code}"))
                    }
                    None => refuted("no container ended"),
                },
                false if await_removal(life, instance, &old).await? => Firing::Fired(String::new()),
                false => refuted("the pod stayed"),
            })
        };
        let firing = hold(effect.await, cues, settings).await;
        object.remove().await?;
        let back = async {
            match firing? {
                Firing::Fired(_) if !is_kill => await_successor(life, instance, &old).await,
                fired @ Firing::Fired(_) => await_restart(life, instance, &old).await.map(|()| fired),
                other => Ok(other),
            }
        };
        // The object is gone, so nothing is left that the end of the run would have to wait for.
        cues.undone.cancel();
        cues.unless_retired(&life.retired, back).await
    }

    async fn on_link(&self, life: &Life, link: &Link, cues: &Cues, settings: &Injection) -> Outcome {
        let pods_of = |service: &str| {
            life.known(|pods| pods.named(service).filter(|it| it.is_running()).cloned().collect::<Vec<_>>())
        };
        let (callers, callees) = (pods_of(&link.caller)?, pods_of(&link.callee)?);
        let (Some(caller), Some(callee)) = (callers.first(), callees.first()) else {
            return Ok(damage::not_running(if callers.is_empty() { &link.caller } else { &link.callee }));
        };
        let probe = Probe::new(life, caller, callee).await?;
        let spec = match self {
            // A delay is on the sender, which sees only the Service's address. So the replies are delayed.
            Self::Latency(_) => {
                let delay = json!({ "latency": format!("{}ms", settings.latency.as_millis()) });
                between(
                    life,
                    &callees,
                    &callers,
                    json!({ "action": "delay", "direction": "to", "delay": delay }),
                )
            }
            _ => {
                let direction = match link.direction {
                    Direction::Both => "both",
                    Direction::Requests => "to",
                    Direction::Replies => "from",
                };
                between(life, &callers, &callees, json!({ "action": "partition", "direction": direction }))
            }
        };
        let object = Object::create(life, Kind::Network, spec, settings.expires).await?;
        let all: Vec<&Pod> = callers.iter().chain(&callees).collect();
        let effect = async {
            if let Some(missed) = self.await_records(&object, &all, cues).await? {
                return Ok(missed);
            }
            match (&probe, self) {
                (Err(obstacle), _) => Ok(unconfirmed(obstacle)),
                (Ok(probe), Self::Latency(_)) => probe.is_slowed(settings.latency).await,
                (Ok(probe), _) => probe.is_cut_off().await,
            }
        };
        let firing = hold(effect.await, cues, settings).await;
        // Pods are selected once, so a successor escapes the fault.
        let escaped =
            all.iter().find(|pod| life.pods.borrow().all.get(pod.uid()).is_none_or(|now| !now.is_present()));
        object.remove().await?;
        Ok(match (firing?, escaped) {
            (Firing::Fired(_), Some(pod)) => {
                Firing::Partly(format!("the pod {} was replaced meanwhile", pod.name()))
            }
            (firing, _) => firing,
        })
    }

    /// `None` once every pod's record says that it is injected.
    async fn await_records(
        &self,
        object: &Object<'_>,
        pods: &[&Pod],
        cues: &Cues,
    ) -> Result<Option<Firing>, RuntimeError> {
        Ok(match cues.healed.run_until_cancelled(object.await_injection(pods)).await.transpose()? {
            Some(Records::Injected) => None,
            Some(Records::NoPod) => Some(Firing::Missed(
                "Chaos Mesh selected no pod; if it filters namespaces, annotate this one with chaos-mesh.org/inject=enabled".to_owned(),
            )),
            Some(Records::Failed(reason)) => {
                // It retries for ever, so every further try would take its whole deadline too.
                object.life.run.beyond_chaos_mesh.lock().push((self.kind(), reason.clone()));
                Some(Firing::Missed(reason))
            }
            None => Some(Firing::Missed("it was lifted before Chaos Mesh had injected it".to_owned())),
        })
    }
}

/// Leaves a fault that took effect in force until it is to be lifted.
async fn hold(firing: Outcome, cues: &Cues, settings: &Injection) -> Outcome {
    if firing.as_ref().is_ok_and(Firing::took_effect) {
        cues.fired.cancel();
        cues.until_lifted(settings.expires).await;
    }
    firing
}

fn confirmed(effect: &str) -> Firing {
    Firing::Fired(format!("Chaos Mesh injected it, and {effect}"))
}

fn refuted(how: &str) -> Firing {
    Firing::Missed(format!("the records of Chaos Mesh say injected, but {how}"))
}

fn unconfirmed(why: &str) -> Firing {
    Firing::Partly(format!("the records of Chaos Mesh say injected, but {why}"))
}

/// Exactly these pods. Any other selector can match more than was meant.
fn selection(life: &Life, pods: &[Pod]) -> Json {
    let names: Vec<&str> = pods.iter().map(Pod::name).collect();
    json!({ "mode": "all", "selector": { "namespaces": [life.namespace], "pods": { &life.namespace: names } } })
}

fn between(life: &Life, selected: &[Pod], target: &[Pod], mut spec: Json) -> Json {
    let selected = selection(life, selected);
    (spec["mode"], spec["selector"]) = (selected["mode"].clone(), selected["selector"].clone());
    spec["target"] = selection(life, target);
    spec
}
