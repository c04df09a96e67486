//! Adds faults of one's own to any runtime.

use std::sync::Arc;

use async_trait::async_trait;
use ordeal_core::Fault;

use crate::damage::{Cues, Injected, Outcome, Outstanding};
use crate::{
    ActiveFault, App, CommandOutput, ConnectError, Injection, Observations, Runtime, RuntimeError, Service,
    Stream, Unready,
};

/// Injects faults that a runtime does not have. They are planned, judged, replayed and saved like the
/// built-in ones.
///
/// Each fault is healed exactly once: when its trial is done with it, when it expires, or before the app is
/// reset or removed.
#[async_trait]
pub trait FaultAdapter: Send + Sync {
    /// The faults that it can inject into an app with these services. `explore` tries each at every step.
    fn faults(&self, services: &[Service]) -> Vec<Fault>;

    /// Puts one of those in force. An error is Ordeal's trouble, and ends the run without a verdict; a
    /// fault that finds nothing to do says so when it is healed.
    async fn inject(
        &self,
        app: Arc<dyn App>,
        fault: &Fault,
        settings: &Injection,
    ) -> Result<Box<dyn ActiveFault>, RuntimeError>;
}

/// A runtime that also has an adapter's faults. Where both have one, the adapter injects it.
pub fn with_adapter(runtime: Arc<dyn Runtime>, adapter: Arc<dyn FaultAdapter>) -> Arc<dyn Runtime> {
    let faults = adapter.faults(&runtime.services());
    Arc::new(Adapted {
        inner: runtime,
        added: Arc::new(Added { adapter, faults, outstanding: Outstanding::default() }),
    })
}

struct Added {
    adapter: Arc<dyn FaultAdapter>,
    faults: Vec<Fault>,
    /// Of all copies.
    outstanding: Outstanding,
}

struct Adapted {
    inner: Arc<dyn Runtime>,
    added: Arc<Added>,
}

#[async_trait]
impl Runtime for Adapted {
    fn services(&self) -> Vec<Service> {
        self.inner.services()
    }

    fn notes(&self) -> Vec<String> {
        self.inner.notes()
    }

    fn secrets(&self) -> Vec<String> {
        self.inner.secrets()
    }

    fn variable(&self, service: &str, name: &str) -> Option<String> {
        self.inner.variable(service, name)
    }

    fn offers(&self) -> Vec<Fault> {
        [self.inner.offers(), self.added.faults.clone()].concat()
    }

    fn is_fresh(&self) -> bool {
        self.inner.is_fresh()
    }

    /// An adapter may break something that all copies share.
    fn room_for_copies(&self) -> usize {
        1
    }

    fn stalled(&self) -> Option<std::time::Duration> {
        self.inner.stalled()
    }

    fn free_memory(&self) -> Option<u64> {
        self.inner.free_memory()
    }

    fn fingerprint(&self) -> Option<String> {
        self.inner.fingerprint()
    }

    fn adjustments(&self) -> Vec<String> {
        self.inner.adjustments()
    }

    fn forget_snapshot(&self) {
        self.inner.forget_snapshot();
    }

    async fn prepare(&self) -> Result<(), RuntimeError> {
        self.inner.prepare().await
    }

    async fn start(&self) -> Result<Arc<dyn App>, RuntimeError> {
        let inner = self.inner.start().await?;
        Ok(Arc::new(AdaptedApp { inner, added: self.added.clone(), outstanding: Outstanding::default() }))
    }

    async fn shutdown(&self) -> Result<(), RuntimeError> {
        let healed = self.added.outstanding.heal_all().await;
        healed.and(self.inner.shutdown().await)
    }
}

struct AdaptedApp {
    inner: Arc<dyn App>,
    added: Arc<Added>,
    outstanding: Outstanding,
}

async fn run(added: Arc<Added>, app: Arc<dyn App>, fault: Fault, settings: Injection, cues: Cues) -> Outcome {
    let active = added.adapter.inject(app, &fault, &settings).await?;
    let report_firing = async {
        active.fired().await;
        cues.fired.cancel();
        std::future::pending().await
    };
    tokio::select! {
        biased;
        () = report_firing => {}
        () = cues.until_lifted(settings.expires) => {}
    }
    let firing = active.heal().await?;
    if firing.took_effect() {
        cues.fired.cancel();
    }
    Ok(firing)
}

#[async_trait]
impl App for AdaptedApp {
    fn finished(&self) -> Vec<String> {
        self.inner.finished()
    }

    fn expect_damage(&self) {
        self.inner.expect_damage();
    }

    fn cannot_inject(&self, fault: &Fault) -> Option<String> {
        if self.added.faults.contains(fault) { None } else { self.inner.cannot_inject(fault) }
    }

    fn prefers_reset(&self, fault: &Fault) -> bool {
        !self.added.faults.contains(fault) && self.inner.prefers_reset(fault)
    }

    fn whereabouts(&self) -> Vec<(String, String)> {
        self.inner.whereabouts()
    }

    fn guard_pauses(&self) -> Result<crate::PauseGuard, RuntimeError> {
        self.inner.guard_pauses()
    }

    async fn prepare_for(&self, fault: &Fault) -> Result<crate::Preparation, RuntimeError> {
        self.inner.prepare_for(fault).await
    }

    async fn inject(
        &self,
        fault: &Fault,
        settings: &Injection,
    ) -> Result<Box<dyn ActiveFault>, RuntimeError> {
        if !self.added.faults.contains(fault) {
            return self.inner.inject(fault, settings).await;
        }
        self.expect_damage();
        let work = |cues| run(self.added.clone(), self.inner.clone(), fault.clone(), settings.clone(), cues);
        self.added.outstanding.keep(self.outstanding.keep(Injected::spawn(work))).in_place().await
    }

    async fn unready(&self) -> Result<Vec<Unready>, RuntimeError> {
        self.inner.unready().await
    }

    async fn last_logs(&self, service: &str) -> Vec<String> {
        self.inner.last_logs(service).await
    }

    async fn connect(&self, host: &str, port: u16) -> Result<Box<dyn Stream>, ConnectError> {
        self.inner.connect(host, port).await
    }

    async fn exec(&self, service: &str, command: &[String]) -> Result<CommandOutput, ConnectError> {
        self.inner.exec(service, command).await
    }

    async fn read_files(
        &self,
        service: &str,
        paths: &[String],
    ) -> Result<Vec<Option<Vec<u8>>>, ConnectError> {
        self.inner.read_files(service, paths).await
    }

    async fn observe(&self) -> Result<Observations, RuntimeError> {
        self.inner.observe().await
    }

    fn received(&self, table: Option<&str>) -> Option<Vec<serde_json::Value>> {
        self.inner.received(table)
    }

    fn cannot_see_calls(&self) -> Option<String> {
        self.inner.cannot_see_calls()
    }

    async fn side_channels(&self) -> Result<Vec<crate::SideChannel>, RuntimeError> {
        self.inner.side_channels().await
    }

    async fn accept_telemetry(&self) -> Option<Box<dyn Stream>> {
        self.inner.accept_telemetry().await
    }

    async fn snapshot(&self) -> Result<bool, RuntimeError> {
        self.inner.snapshot().await
    }

    async fn reset(&self) -> Result<(), RuntimeError> {
        self.outstanding.heal_all().await?;
        self.inner.reset().await
    }

    async fn stop(&self) -> Result<(), RuntimeError> {
        let healed = self.outstanding.heal_all().await;
        healed.and(self.inner.stop().await)
    }
}
