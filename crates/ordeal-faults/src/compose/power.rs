//! The container that follows an instance's writes for one pass, so that a power cut can lose the unsynced ones.

use std::sync::Arc;

use futures_util::future::try_join_all;
use ordeal_agent::{Launch, Loss, Mounts};
use ordeal_core::{Fault, FaultKind, Firing, Target};
use tokio::sync::Mutex;

use super::engine;
use super::engine::failed;
use super::generation::Generation;
use super::helper::Helper;
use super::instance::Instance;
use super::layout::{Backing, Layout};
use super::model::Model;
use crate::{Preparation, RuntimeError};

const MOST_FILES_NAMED: usize = 3;

/// A tracer would follow the other service's processes too.
pub(super) fn check_alone(model: &Model, service: &str) -> Result<(), String> {
    let other = model.services.iter().find_map(|it| match it.pid_of.as_deref()? {
        host if it.name == service => Some(host),
        host => (host == service).then_some(&it.name),
    });
    other.map_or(Ok(()), |other| Err(format!("{service} shares its processes with {other}")))
}

pub(super) async fn prepare(generation: &Generation, fault: &Fault) -> Result<Preparation, RuntimeError> {
    let is_victim = |instance: &&Arc<Instance>| match &fault.target {
        _ if fault.kind != FaultKind::PowerCut => false,
        Target::Service { service } => instance.name == *service,
        _ => fault.victims().contains(&instance.spec.name.as_str()),
    };
    let follow = async |instance: &Arc<Instance>| {
        if let Some(tracing) = instance.tracing.lock().upgrade() {
            return Ok::<_, RuntimeError>(tracing);
        }
        let tracing = Arc::new(Mutex::new(start_tracer(generation, instance).await?));
        *instance.tracing.lock() = Arc::downgrade(&tracing);
        Ok(tracing)
    };
    try_join_all(generation.instances.iter().filter(is_victim).map(follow)).await.map(Preparation::keeping)
}

pub(super) async fn cut(instance: &Instance) -> Firing {
    let missed =
        |why: &str| Firing::Missed(format!("the writes of {} were not followed: {why}", instance.name));
    let Some(tracing) = instance.tracing.lock().upgrade() else {
        return missed("the fault was not prepared for");
    };
    let loss = match &mut *tracing.lock().await {
        Ok(tracer) => tracer.ask("").await,
        Err(why) => return missed(why),
    };
    match loss {
        Err(_) => missed("it had stopped since the pass began"),
        Ok(Loss { doubt: Some(doubt), .. }) => {
            Firing::Partly(format!("{} was killed, but {doubt}", instance.name))
        }
        Ok(Loss { bytes: 0, .. }) => Firing::Fired("it had no unsynced write".to_owned()),
        Ok(Loss { mut files, bytes, .. }) => {
            if files.len() > MOST_FILES_NAMED {
                let more = format!("{} more", files.len() - MOST_FILES_NAMED);
                files.splice(MOST_FILES_NAMED.., [more]);
            }
            Firing::Fired(format!("{bytes} unsynced bytes were lost in {}", files.join(", ")))
        }
    }
}

async fn start_tracer(
    generation: &Generation,
    instance: &Instance,
) -> Result<Result<Helper, String>, RuntimeError> {
    instance.known()?;
    let launch = Launch::tracer(&mounts(&generation.prepared.layout, &instance.name));
    let mut tracer = match generation.start_helper(instance, launch, false).await {
        Ok(tracer) => tracer,
        Err(error) if engine::status(&error).is_some() => return Ok(Err(engine::cause(&error))),
        Err(error) => return Err(failed(format!("follow the writes of {}", instance.name), &error)),
    };
    let answer = tracer.answer::<Result<(), String>>().await.unwrap_or_else(|cause| Err(cause.to_string()));
    Ok(answer
        .map(|()| tracer)
        .map_err(|why| format!("{why}; a power cut needs Linux 5.6 or later, with ptrace")))
}

fn mounts(layout: &Layout, instance: &str) -> Mounts {
    let writable = |name: &str| layout.mounts[name].iter().filter(|mount| !mount.read_only);
    let others = || layout.mounts.keys().filter(|other| *other != instance).flat_map(|other| writable(other));
    let mut mounts = Mounts::default();
    for mount in writable(instance) {
        let list = match &mount.backing {
            Backing::Volume { key, .. } if others().any(|other| other.volume() == Some(key)) => {
                &mut mounts.shared
            }
            Backing::Volume { .. } => &mut mounts.own,
            Backing::Host(_) => &mut mounts.host,
            Backing::Tmpfs { .. } => continue,
        };
        list.push(mount.target.clone());
    }
    mounts
}
