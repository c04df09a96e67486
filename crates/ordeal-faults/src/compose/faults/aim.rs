//! Works out what a fault means for this copy, or why it cannot apply.

use std::sync::Arc;

use ordeal_agent::{Aim, CallAction};
use ordeal_core::{CallTarget, Direction, Fault, FaultKind, Link, Target};

use super::traffic::{Damage, Traffic, Victim};
use crate::compose::generation::Generation;
use crate::compose::instance::{Instance, Stop};
use crate::compose::model::{Attachment, Model};

pub(in crate::compose) enum Aimed {
    Stop(Arc<Instance>, Stop),
    Pause(Arc<Instance>),
    Replace(Arc<Instance>),
    Traffic(Traffic),
}

impl Aimed {
    pub(in crate::compose) fn at(generation: &Generation, fault: &Fault) -> Result<Self, String> {
        let model = &generation.prepared.run.project.model;
        let (caller, callee, damage) = match &fault.target {
            Target::Service { service } => return on_service(generation, &fault.kind, service),
            Target::Link(link) => (&link.caller, &link.callee, on_link(&fault.kind, link)?),
            Target::Call(call) => (&call.caller, &call.callee, on_call(model, &fault.kind, call)?),
            Target::Nothing | Target::Client => {
                return Err("it is aimed at no service, link or call".to_owned());
            }
        };
        check_link(model, caller, callee)?;
        let (caller, callee, label) = (caller.clone(), callee.clone(), fault.kind.to_string());
        Ok(Self::Traffic(Traffic { caller, callee, label, damage }))
    }
}

fn on_service(generation: &Generation, kind: &FaultKind, name: &str) -> Result<Aimed, String> {
    let instance =
        generation.instance(name).cloned().ok_or_else(|| match generation.instances_of(name).next() {
            Some(first) => format!("{name} has replicas; name one, such as {}", first.name),
            None => format!("the Compose project has no service {name}"),
        })?;
    if generation.is_finished(&instance) {
        return Err(format!("{name} ran once and finished"));
    }
    match kind {
        FaultKind::Kill => Ok(Aimed::Stop(instance, Stop::Kill)),
        FaultKind::Restart => Ok(Aimed::Stop(instance, Stop::Graceful)),
        FaultKind::Pause => Ok(Aimed::Pause(instance)),
        FaultKind::Replace => {
            let (model, service) = (&generation.prepared.run.project.model, &instance.spec.name);
            networks_of(model, service)?;
            check_alone(model, service)?;
            let joins = |of: &Option<String>| of.as_ref() == Some(service);
            match model.services.iter().find(|other| joins(&other.pid_of) || joins(&other.ipc_of)) {
                Some(other) => Err(format!("{} runs in a namespace of {service}", other.name)),
                None => Ok(Aimed::Replace(instance)),
            }
        }
        _ => Err(format!("{kind} does not apply to a service")),
    }
}

fn on_link(kind: &FaultKind, link: &Link) -> Result<Damage, String> {
    match kind {
        FaultKind::Partition => Ok(Damage::Partition(match link.direction {
            Direction::Both => ordeal_agent::Direction::Both,
            Direction::Requests => ordeal_agent::Direction::Requests,
            Direction::Replies => ordeal_agent::Direction::Replies,
        })),
        FaultKind::Latency => Ok(Damage::Latency),
        FaultKind::Reset => Ok(Damage::Reset),
        _ => Err(format!("{kind} does not apply to a link")),
    }
}

fn on_call(model: &Model, kind: &FaultKind, call: &CallTarget) -> Result<Damage, String> {
    let aim = Aim { call: call.call.clone(), nth: call.nth, with_data: call.with_data };
    let action = match kind {
        FaultKind::CrashCaller => {
            return check_alone(model, &call.caller).map(|()| Damage::Crash(aim, Victim::Caller));
        }
        FaultKind::CrashCallee => {
            return check_alone(model, &call.callee).map(|()| Damage::Crash(aim, Victim::Callee));
        }
        FaultKind::LoseReply => return Ok(Damage::Call(aim, CallAction::LoseReply)),
        FaultKind::LoseRequest => CallAction::LoseRequest,
        FaultKind::Delay => CallAction::Delay,
        FaultKind::Error => CallAction::Error,
        FaultKind::Duplicate => CallAction::Duplicate,
        FaultKind::Swallow => CallAction::Swallow,
        _ => return Err(format!("{kind} does not apply to a call")),
    };
    if call.with_data {
        return Err("that call is known only by its reply, when the request has been delivered".to_owned());
    }
    Ok(Damage::Call(aim, action))
}

fn check_link(model: &Model, caller: &str, callee: &str) -> Result<(), String> {
    let (callers, callees) = (networks_of(model, caller)?, networks_of(model, callee)?);
    if callers.iter().any(|network| callees.contains(network)) {
        return Ok(());
    }
    Err(format!("{caller} and {callee} have no network in common"))
}

fn networks_of<'a>(model: &'a Model, name: &str) -> Result<Vec<&'a String>, String> {
    match model.service(name).map(|service| &service.attachment) {
        Some(Attachment::Own(networks)) => Ok(networks.keys().collect()),
        Some(Attachment::Shared(owner)) => {
            Err(format!("{name} uses the network of {owner}, whose traffic it counts as"))
        }
        Some(_) => Err(format!("{name} has no network")),
        None => Err(format!("the Compose project has no service {name}")),
    }
}

/// Services in one network namespace have one address, and their calls cannot be told apart.
fn check_alone(model: &Model, name: &str) -> Result<(), String> {
    let shares = |attachment: &Attachment| matches!(attachment, Attachment::Shared(owner) if owner == name);
    match model.services.iter().find(|service| shares(&service.attachment)) {
        Some(guest) => Err(format!("{name} shares its network with {}", guest.name)),
        None => Ok(()),
    }
}
