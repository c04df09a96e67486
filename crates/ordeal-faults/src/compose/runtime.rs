//! One run: the images, and the copies started from them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use ordeal_agent::Token;
use ordeal_secrets::Secrets;
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::clean::RUN_DIGITS;
use super::engine::Engine;
use super::prepared::{Prepared, prepare};
use super::run::{Habits, Run};
use super::scope::{COPY_LABEL, Scope};
use super::stack::Stack;
use super::{Project, agent_image, clean, engine};
use crate::links::Links;
use crate::{App, Runtime, RuntimeError, Service, random_hex};

/// A trial is mostly waiting.
const COPIES_PER_CORE: usize = 2;
const INSTANCES_PER_CORE: usize = 8;

/// Starts private copies of a Compose project on a Docker engine.
///
/// Call [`shutdown`](Runtime::shutdown) at the end, also after an error. What is left without it is
/// removed by [`clean`](super::clean()) or by the next run.
pub struct ComposeRuntime {
    run: Arc<Run>,
    prepared: OnceLock<Preparation>,
    copies: AtomicU32,
    _end_on_drop: DropGuard,
}

type Preparation = Shared<BoxFuture<'static, Result<Arc<Prepared>, RuntimeError>>>;

impl ComposeRuntime {
    /// Connects to the engine. Nothing is built or made before the first [`start`](Runtime::start).
    pub async fn connect(project: Project) -> Result<Self, RuntimeError> {
        let engine = engine::connect().await?;
        let project = if engine.is_local { project } else { project.without_shared_files()? };
        let proxies =
            "The `proxies` of Docker's config.json are not applied; set those variables in the Compose file.";
        let id = random_hex(RUN_DIGITS)?;
        let run = Run {
            scope: Scope::of_run(engine.docker.clone(), &id),
            token: Token::new(random_hex(64)?),
            habits: Habits::default(),
            links: Arc::new(Links::new(project.options.links.clone())),
            notes: Mutex::new(engine::has_proxies().then(|| proxies.to_owned()).into_iter().collect()),
            ended: CancellationToken::new(),
            id,
            project,
            engine,
        };
        let _end_on_drop = run.ended.clone().drop_guard();
        Ok(Self { run: Arc::new(run), prepared: OnceLock::new(), copies: AtomicU32::new(0), _end_on_drop })
    }

    /// What this run's containers, networks and volumes carry in the label `dev.ordeal.run`.
    pub fn id(&self) -> &str {
        &self.run.id
    }

    pub(super) fn engine(&self) -> &Engine {
        &self.run.engine
    }

    pub(super) async fn agent_image(&self) -> Result<String, RuntimeError> {
        agent_image::provide(&self.run).await
    }

    /// The images are known once the first copy has been started.
    fn ready(&self) -> Option<&Arc<Prepared>> {
        self.prepared.get().and_then(Shared::peek).and_then(|it| it.as_ref().ok())
    }

    async fn prepared(&self) -> Result<Arc<Prepared>, RuntimeError> {
        let begin = || {
            let run = self.run.clone();
            let task = tokio::spawn(async move { run.ended.run_until_cancelled(prepare(&run)).await });
            let ended = || Err(RuntimeError::failed("start the application", "the run has ended"));
            task.map(move |outcome| outcome.ok().flatten().unwrap_or_else(ended)).boxed().shared()
        };
        self.prepared.get_or_init(begin).clone().await
    }
}

#[async_trait]
impl Runtime for ComposeRuntime {
    fn services(&self) -> Vec<Service> {
        self.run.project.services()
    }

    fn notes(&self) -> Vec<String> {
        self.run.project.notes().into_iter().chain(self.run.notes.lock().iter().cloned()).collect()
    }

    fn secrets(&self) -> Vec<String> {
        let prepared = self.ready();
        let variables =
            prepared.iter().flat_map(|it| it.images.values()).flat_map(|image| &image.environment);
        let mut of_images = Secrets::default();
        variables
            .filter_map(|it| it.split_once('='))
            .for_each(|(name, value)| of_images.add_variable(name, value));
        [self.run.project.secrets(), of_images.longest_first()].concat()
    }

    fn variable(&self, service: &str, name: &str) -> Option<String> {
        self.run.project.variable(service, name)
    }

    fn room_for_copies(&self) -> usize {
        let cores = self.run.engine.cores;
        let instances: usize = self.services().iter().map(|service| service.instances.len()).sum();
        (cores * COPIES_PER_CORE).min(cores * INSTANCES_PER_CORE / instances.max(1)).max(1)
    }

    fn stalled(&self) -> Option<Duration> {
        self.run.engine.shares_kernel.then(crate::pressure::stalled)?
    }

    fn free_memory(&self) -> Option<u64> {
        self.run.engine.shares_kernel.then(crate::pressure::free_memory)?
    }

    fn fingerprint(&self) -> Option<String> {
        let images: BTreeMap<_, _> =
            self.ready()?.images.iter().map(|(name, it)| (name, &it.layers)).collect();
        Some(format!("{images:?}\n{}", self.run.project.model.document))
    }

    fn adjustments(&self) -> Vec<String> {
        self.run.links.adjustments()
    }

    fn forget_snapshot(&self) {
        self.ready().into_iter().for_each(|prepared| *prepared.snapshot.lock() = None);
    }

    async fn prepare(&self) -> Result<(), RuntimeError> {
        self.prepared().await.map(drop)
    }

    async fn start(&self) -> Result<Arc<dyn App>, RuntimeError> {
        let prepared = self.prepared().await?;
        let scope = self.run.scope.inner(COPY_LABEL, self.copies.fetch_add(1, Ordering::Relaxed) + 1);
        match Stack::start(prepared, scope.clone()).await {
            Ok(stack) => Ok(Arc::new(stack)),
            Err(error) => {
                // The first error is the one to tell; `shutdown` tries again and reports its own.
                let _ = scope.remove().await;
                Err(error)
            }
        }
    }

    async fn shutdown(&self) -> Result<(), RuntimeError> {
        self.run.ended.cancel();
        let Some(preparation) = self.prepared.get() else { return Ok(()) };
        // Once it has returned, no build is running.
        let _ = preparation.clone().await;
        let removal = self.run.scope.remove().await?;
        clean::remove_images(&self.run.scope.docker, &self.run.id).await?;
        removal.require_whole()
    }
}

impl fmt::Debug for ComposeRuntime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ComposeRuntime").field("id", &self.run.id).finish_non_exhaustive()
    }
}
