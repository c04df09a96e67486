//! The engine. Its methods are in `commands`.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use ordeal_core::Finding;
use ordeal_core::config::ConfigError;
use ordeal_faults::Runtime;
use tokio_util::sync::CancellationToken;

use crate::{Progress, Workload};

/// Runs a workload on a runtime.
///
/// Each method starts a copy of the app and removes it again. Only a mistake in the configuration is an
/// error; any other trouble gives an inconclusive result that says why. Shut the runtime down at the
/// end, since a future that is dropped half way leaves its copy running.
pub struct Engine {
    pub(crate) workload: Workload,
    pub(crate) runtime: Arc<dyn Runtime>,
    pub(crate) traces: Option<PathBuf>,
    pub(crate) on_progress: Box<dyn Fn(&Progress) + Send + Sync>,
    pub(crate) on_finding: Box<dyn Fn(&Finding) + Send + Sync>,
    pub(crate) interruption: CancellationToken,
}

impl Engine {
    /// An engine that writes no traces and tells nobody of its progress.
    pub fn new(mut workload: Workload, runtime: Arc<dyn Runtime>) -> Self {
        runtime.secrets().iter().for_each(|secret| workload.keep_secret(secret));
        let (on_progress, on_finding) = (Box::new(|_: &_| {}), Box::new(|_: &_| {}));
        Self {
            workload,
            runtime,
            traces: None,
            on_progress,
            on_finding,
            interruption: CancellationToken::new(),
        }
    }

    /// Writes `run.trace`, and a trace for each finding, into a folder that exists.
    #[must_use]
    pub fn with_traces(self, folder: impl Into<PathBuf>) -> Self {
        Self { traces: Some(folder.into()), ..self }
    }

    /// Tells `listener` what it is doing.
    #[must_use]
    pub fn with_progress(self, listener: impl Fn(&Progress) + Send + Sync + 'static) -> Self {
        Self { on_progress: Box::new(listener), ..self }
    }

    /// Gives `listener` each finding of `explore` as soon as it is confirmed and shrunk.
    #[must_use]
    pub fn with_findings(self, listener: impl Fn(&Finding) + Send + Sync + 'static) -> Self {
        Self { on_finding: Box::new(listener), ..self }
    }

    /// Has the run that is under way return at once with all that it has found, and any later one too. Its copies
    /// of the app stay until the runtime is shut down.
    pub fn interrupt(&self) {
        self.interruption.cancel();
    }

    /// The workload.
    pub fn workload(&self) -> &Workload {
        &self.workload
    }

    /// The workload, for registering a collector or a secret.
    pub fn workload_mut(&mut self) -> &mut Workload {
        &mut self.workload
    }

    /// The runtime. Shut it down when the engine's work is done.
    pub fn runtime(&self) -> &Arc<dyn Runtime> {
        &self.runtime
    }

    pub(crate) fn check_kinds(&self) -> Result<(), ConfigError> {
        let config = self.workload.config();
        let problems = config.unknown_kinds(&self.runtime.offers());
        if problems.is_empty() { Ok(()) } else { Err(config.source().error(problems)) }
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("workload", &self.workload).finish_non_exhaustive()
    }
}
