//! Looks into services for their keys and sockets. A witness is started when one is first needed.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use futures_util::future::join_all;
use ordeal_agent::Launch;
use ordeal_agent::witness::{Question, SocketId};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::generation::Generation;
use super::instance::Instance;
use super::{engine, shared};
use crate::links::Lookout;

/// The generation that runs now.
pub(super) struct Witnesses(pub(super) Weak<Mutex<Arc<Generation>>>);

#[async_trait]
impl Lookout for Witnesses {
    async fn key(&self, instance: &str, certificate: &[u8]) -> Option<Vec<u8>> {
        let generation = self.0.upgrade()?.lock().clone();
        let guests = shared::guests(&generation.prepared.run.project.model, instance);
        for name in [instance].into_iter().chain(guests.iter().map(|guest| guest.instance.as_str())) {
            if let Some(key) =
                ask(&generation, generation.instance(name)?, &Question::Key(certificate.to_vec()))
                    .await
                    .flatten()
            {
                return Some(key);
            }
        }
        None
    }

    async fn owner(&self, socket: SocketId, among: &[String]) -> Option<String> {
        let generation = self.0.upgrade()?.lock().clone();
        let has = async |name: &String| {
            let instance = generation.instance(name)?;
            if !instance.is_witnessed.swap(true, std::sync::atomic::Ordering::Relaxed) {
                tokio::spawn(
                    generation
                        .retired
                        .clone()
                        .run_until_cancelled_owned(follow(generation.clone(), instance.clone())),
                );
            }
            ask::<bool>(&generation, instance, &Question::Has(socket)).await?.then(|| name.clone())
        };
        join_all(among.iter().map(has)).await.into_iter().flatten().next()
    }
}

/// Gives each later life its witness at once, since every connection waits for one.
async fn follow(generation: Arc<Generation>, instance: Arc<Instance>) {
    loop {
        let life = instance.state().lives;
        instance.until(|state| state.lives > life).await;
        ask::<bool>(&generation, &instance, &Question::Has(SocketId::Inode(0))).await;
    }
}

async fn ask<T: DeserializeOwned>(
    generation: &Generation,
    instance: &Instance,
    question: &Question,
) -> Option<T> {
    let mut witness = instance.witness.lock().await;
    let state = instance.settled_state().await;
    if !state.is_running() {
        return None;
    } else if witness.0 != state.lives {
        let started = generation.start_helper(instance, Launch::witness(), true).await;
        // One also fails to start if its service has just stopped or been frozen, and is then tried again.
        let is_lasting =
            instance.settled_state().await.is_undisturbed_since(&state) && !generation.retired.is_cancelled();
        if let Some(error) = started.as_ref().err().filter(|_| is_lasting) {
            generation.prepared.run.notes.lock().insert(format!(
                "Ordeal could not look into {} for its TLS keys and its sockets: {}",
                instance.name,
                engine::cause(error)
            ));
        }
        *witness = (if started.is_ok() || is_lasting { state.lives } else { 0 }, started.ok());
    }
    witness.1.as_mut()?.ask(&serde_json::json!(question).to_string()).await.ok()
}
