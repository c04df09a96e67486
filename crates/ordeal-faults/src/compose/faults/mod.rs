//! Injects faults. Each is one task that does the damage, waits for the heal or its expiry, and undoes
//! it, so that none depends on anyone awaiting it.

mod aim;
mod service;
mod traffic;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use ordeal_core::{Fault, Firing};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub(super) use self::aim::Aimed;
use super::generation::Generation;
use super::stack::Ground;
use crate::{ActiveFault, Injection, RuntimeError};

/// How a fault's task and its owner signal each other. Each token is cancelled when its name comes true.
#[derive(Clone, Default)]
struct Cues {
    in_place: CancellationToken,
    fired: CancellationToken,
    healed: CancellationToken,
}

impl Cues {
    /// Says that the fault is in place, and waits until it is to be lifted.
    async fn until_lifted(&self, expires: Duration) {
        self.in_place.cancel();
        let _ = tokio::time::timeout(expires, self.healed.cancelled()).await;
    }
}

struct Injected {
    cues: Cues,
    outcome: Shared<BoxFuture<'static, Result<Firing, RuntimeError>>>,
}

pub(super) async fn inject(
    ground: Arc<Ground>,
    generation: Arc<Generation>,
    fault: &Fault,
    settings: &Injection,
) -> Result<Box<dyn ActiveFault>, RuntimeError> {
    let aimed = Aimed::at(&generation, fault)
        .map_err(|reason| RuntimeError::Invalid(format!("{} cannot be injected: {reason}", fault.kind)))?;
    generation.disturbed.get_or_init(Instant::now);
    let cues = Cues::default();
    let task = tokio::spawn(run(ground, generation, aimed, settings.clone(), cues.clone()));
    let outcome =
        task.map(|ended| ended.unwrap_or_else(|cause| Err(RuntimeError::failed("run a fault", cause))));
    let injected = Injected { cues, outcome: outcome.boxed().shared() };

    // If the caller gives up now, nobody is left to heal it.
    let heal_if_dropped = injected.cues.healed.clone().drop_guard();
    tokio::select! {
        biased;
        () = injected.cues.in_place.cancelled() => {}
        ended = injected.outcome.clone() => drop(ended?),
    }
    heal_if_dropped.disarm();
    Ok(Box::new(injected))
}

async fn run(
    ground: Arc<Ground>,
    generation: Arc<Generation>,
    aimed: Aimed,
    settings: Injection,
    cues: Cues,
) -> Result<Firing, RuntimeError> {
    let work = async {
        match aimed {
            Aimed::Stop(instance, how) => service::stop(&instance, how, &cues, settings.expires).await,
            Aimed::Pause(instance) => service::pause(&instance, &cues, settings.expires).await,
            Aimed::Replace(instance) => {
                service::replace(&ground, &generation, &instance, &cues, settings.expires).await
            }
            Aimed::Traffic(traffic) => traffic.run(&ground.gateway, &generation, &cues, &settings).await,
        }
    };
    tokio::select! {
        biased;
        () = generation.retired.cancelled() => {
            let reason = "the application was reset before the heal".to_owned();
            Ok(if cues.fired.is_cancelled() { Firing::Partly(reason) } else { Firing::Missed(reason) })
        }
        firing = work => firing,
    }
}

#[async_trait]
impl ActiveFault for Injected {
    async fn fired(&self) {
        self.cues.fired.cancelled().await;
    }

    async fn heal(&self) -> Result<Firing, RuntimeError> {
        self.cues.healed.cancel();
        self.outcome.clone().await
    }
}
