//! An application in memory, for testing harnesses and the engine itself under tokio's paused clock.
//!
//! Each service is an async function that answers HTTP requests, keeps JSON on its disk and in its
//! memory, and calls the others. It takes every built-in fault but `partition`, `latency` and `reset`.

mod context;
mod server;
mod world;

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use indexmap::IndexMap;
use ordeal_faults::{App, Runtime, RuntimeError, Service};

use self::context::Handler;
pub use context::{CallFailed, Context, Request, Response};

/// Starts copies of an application that lives in memory. The crate's first example shows one.
#[derive(Clone, Default)]
pub struct FakeRuntime {
    services: IndexMap<String, Handler>,
}

impl FakeRuntime {
    /// An application without services.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a service that answers on every port. A kill drops its futures and clears its memory.
    #[must_use]
    pub fn service<F>(
        mut self,
        name: &str,
        handler: impl Fn(Context, Request) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Response> + Send + 'static,
    {
        self.services
            .insert(name.to_owned(), Arc::new(move |context, request| handler(context, request).boxed()));
        self
    }
}

#[async_trait]
impl Runtime for FakeRuntime {
    fn services(&self) -> Vec<Service> {
        self.services.keys().map(Service::new).collect()
    }

    fn fingerprint(&self) -> Option<String> {
        Some(format!("{self:?}"))
    }

    async fn start(&self) -> Result<Arc<dyn App>, RuntimeError> {
        Ok(Arc::new(world::World::new(self.services.clone())))
    }

    async fn shutdown(&self) -> Result<(), RuntimeError> {
        Ok(())
    }
}

impl std::fmt::Debug for FakeRuntime {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.services.keys()).finish()
    }
}
