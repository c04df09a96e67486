//! Works out what a fault means for this copy, or why it cannot apply, and injects it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ordeal_core::{Fault, FaultKind, Firing, Target};
use tokio::time::Instant;

use super::generation::Generation;
use super::instance::Instance;
use super::model::{Attachment, Model};
use super::stack::Ground;
use super::{power, shared};
use crate::damage::{self, Cues, Injected, Outcome, ServiceFault, StartUp, Stop, Traffic, Unit};
use crate::{ActiveFault, Injection, RuntimeError, to_the_end};

pub(super) async fn inject(
    ground: Arc<Ground>,
    generation: Arc<Generation>,
    fault: &Fault,
    settings: &Injection,
) -> Result<Box<dyn ActiveFault>, RuntimeError> {
    let aimed = Aimed::at(&generation, fault).map_err(|reason| damage::refused(fault, &reason))?;
    generation.disturbed.get_or_init(Instant::now);
    let settings = settings.clone();
    let work = async move |cues: Cues| {
        generation.instances.iter().for_each(|instance| instance.note(StartUp::begin_fault));
        let life = generation.scope.unless_lost(aimed.run(&ground, &generation, &cues, &settings));
        let outcome = cues.unless_retired(&generation.retired, life).await;
        generation.instances.iter().for_each(|instance| instance.note(StartUp::end_fault));
        outcome
    };
    Injected::spawn(work).in_place().await
}

pub(super) enum Aimed {
    Service(Arc<Instance>, ServiceFault),
    Replace(Arc<Instance>),
    Traffic(Traffic),
}

impl Aimed {
    pub(super) fn at(generation: &Generation, fault: &Fault) -> Result<Self, String> {
        if let Target::Service { service } = &fault.target {
            return on_service(generation, &fault.kind, service);
        }
        let model = &generation.prepared.run.project.model;
        let traffic = match (&fault.kind, &fault.target) {
            (FaultKind::PowerCut, Target::Call(call)) => {
                power::check_alone(model, &call.callee).map(|()| Traffic::power_cut(call))?
            }
            _ => Traffic::of(fault)?,
        };
        if shared::are_neighbours(&generation.prepared, [&traffic.caller, &traffic.callee]) {
            return Ok(Self::Traffic(traffic));
        }
        // A socket is traced to its service through the processes, so these must not be shared as well.
        if let Some(victim) = traffic.victim().filter(|victim| check_alone(model, victim).is_err()) {
            power::check_alone(model, victim)?;
        }
        match model.service(&traffic.callee) {
            None if traffic.may_be_to_the_outside() => networks_of(model, &traffic.caller).map(drop)?,
            _ => check_link(model, &traffic.caller, &traffic.callee)?,
        }
        Ok(Self::Traffic(traffic))
    }

    async fn run(
        self,
        ground: &Arc<Ground>,
        generation: &Arc<Generation>,
        cues: &Cues,
        settings: &Injection,
    ) -> Outcome {
        match self {
            Self::Service(instance, fault) => fault.run(&instance, cues, settings.expires).await,
            Self::Traffic(traffic) => {
                traffic.run(&ground.gateway, |name| generation.any_of(name).cloned(), cues, settings).await
            }
            Self::Replace(instance) => {
                if instance.hold_down(Stop::Kill).await?.is_none() {
                    return Ok(damage::not_running(&instance.name));
                }
                let proof = to_the_end(ground.clone().replace(generation.clone(), instance.clone())).await?;
                cues.fired.cancel();
                cues.until_lifted(settings.expires).await;
                instance.start().await?;
                Ok(Firing::Fired(proof))
            }
        }
    }
}

#[async_trait]
impl Unit for Arc<Instance> {
    fn name(&self) -> &str {
        &self.name
    }

    fn grace(&self) -> Duration {
        self.spec.stop_within
    }

    async fn take_down(&self, how: Stop) -> Result<Option<i64>, RuntimeError> {
        self.hold_down(how).await
    }

    async fn bring_up(&self) -> Result<(), RuntimeError> {
        self.start().await
    }

    async fn lose_unsynced(&self) -> Outcome {
        self.known()?;
        Ok(power::cut(self).await)
    }

    async fn suspend(&self) -> Result<Option<u32>, RuntimeError> {
        self.freeze().await
    }

    async fn resume(&self, life: u32) -> Result<(), RuntimeError> {
        self.thaw(life).await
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
        FaultKind::Pause if !generation.prepared.can_pause => {
            Err("this rootless engine has no cgroups of its own, so it cannot pause a container".to_owned())
        }
        FaultKind::PowerCut => {
            power::check_alone(&generation.prepared.run.project.model, &instance.spec.name)?;
            Ok(Aimed::Service(instance, ServiceFault::PowerCut))
        }
        _ => Ok(Aimed::Service(instance, ServiceFault::of(kind)?)),
    }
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
        Some(Attachment::Shared(owner)) => networks_of(model, owner),
        Some(_) => Err(format!("{name} has no network")),
        None => Err(format!("the Compose project has no service {name}")),
    }
}

/// Services in one network namespace have one address.
fn check_alone(model: &Model, name: &str) -> Result<(), String> {
    let other = model.services.iter().find_map(|it| match &it.attachment {
        Attachment::Shared(owner) if it.name == name => Some(owner),
        Attachment::Shared(owner) if owner == name => Some(&it.name),
        _ => None,
    });
    match other {
        Some(other) => Err(format!("{name} shares its network with {other}")),
        None => Ok(()),
    }
}
