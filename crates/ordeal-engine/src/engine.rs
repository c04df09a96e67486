//! The engine, and what every run has in common: a trace, a copy of the app, and an orderly end.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use ordeal_core::RunResult;
use ordeal_core::config::ConfigError;
use ordeal_faults::{Runtime, RuntimeError};
use ordeal_trace::Event;
use tokio::time::Instant;

use crate::blocked::{BlockedLog, Moment};
use crate::error::{Fallible, Trouble};
use crate::journal::Journal;
use crate::session::Session;
use crate::{Progress, Workload, lock};

/// Runs a workload on a runtime.
///
/// Each method starts a copy of the app and removes it again. Only a mistake in the configuration is an
/// error; any other trouble gives an inconclusive result that says why. Shut the runtime down at the
/// end, since a future that is dropped half way leaves its copy running.
pub struct Engine {
    pub(crate) workload: Workload,
    pub(crate) runtime: Arc<dyn Runtime>,
    pub(crate) traces: Option<PathBuf>,
    on_progress: Box<dyn Fn(&Progress) + Send + Sync>,
}

impl Engine {
    /// An engine that writes no traces and tells nobody of its progress.
    pub fn new(mut workload: Workload, runtime: Arc<dyn Runtime>) -> Self {
        runtime.secrets().iter().for_each(|secret| workload.keep_secret(secret));
        Self { workload, runtime, traces: None, on_progress: Box::new(|_| {}) }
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
        if problems.is_empty() { Ok(()) } else { Err(config.source.error(problems)) }
    }

    pub(crate) fn tell(&self, progress: &Progress) {
        (self.on_progress)(progress);
    }

    pub(crate) fn stage(&self, stage: impl Into<String>) {
        self.tell(&Progress::Stage(stage.into()));
    }

    /// Starts the trace and the app.
    pub(crate) async fn open(&self) -> (Run, Fallible<Session<'_>>) {
        let path = self.traces.as_ref().map(|folder| folder.join("run.trace"));
        let mut journal = Journal::new(self.workload.rules.clone(), self.workload.redactor.clone());
        let written = path.as_deref().map_or(Ok(()), |path| journal.write_to(path));
        let run = Run {
            journal: Arc::new(Mutex::new(journal)),
            blocked: Arc::default(),
            began: Instant::now(),
            path,
        };
        let start = async {
            written?;
            self.check_kinds()?;
            self.stage("starting the app");
            let mut session = Session::start(self, run.journal.clone()).await?;
            session.blocked = run.blocked.clone();
            Ok(session)
        };
        let session = start.await;
        // Some are known only now, such as the variables of an image that was built.
        lock(&run.journal).keep_secrets(&self.runtime.secrets());
        (run, session)
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("workload", &self.workload).finish_non_exhaustive()
    }
}

/// One call of an [`Engine`] method.
pub(crate) struct Run {
    journal: Arc<Mutex<Journal>>,
    blocked: Arc<Mutex<BlockedLog>>,
    began: Instant,
    path: Option<PathBuf>,
}

impl Run {
    /// Completes a result with how the work ended, and gives it its verdict.
    pub(crate) fn close(
        self,
        engine: &Engine,
        mut result: RunResult,
        ended: Fallible,
    ) -> Result<RunResult, ConfigError> {
        let mut journal = lock(&self.journal);
        let (mut blocked, in_trouble) = (lock(&self.blocked), ended.is_err());
        if let Err(Trouble::Runtime(RuntimeError::Sealed { blocked: calls, .. })) = &ended {
            calls.iter().for_each(|calls| blocked.add(calls.clone(), Moment::default()));
        }
        if let Err(trouble) = ended {
            // The trouble may be that the trace cannot be written.
            let _ = journal.record(Event::Trouble(trouble.to_string()));
            match trouble {
                Trouble::Config(error) => {
                    // A mistake in an invariant may quote a value from the rows.
                    let mut problems = error.problems().to_vec();
                    problems.iter_mut().for_each(|problem| journal.redactor().text(&mut problem.message));
                    return Err(engine.workload.config().source.error(problems));
                }
                other => result.reasons.insert(0, other.to_string()),
            }
        }
        blocked.conclude(&engine.workload.config().outside, in_trouble, &mut result);
        result.notes.extend(engine.runtime.notes());
        journal.keep_secrets(&engine.runtime.secrets());
        let destinations = result.blocked.iter_mut().flat_map(|it| [&mut it.destination, &mut it.allow]);
        destinations.for_each(|text| journal.redactor().text(text));
        journal.close(&mut result);
        result.effort.duration_ms = self.began.elapsed().as_millis().try_into().unwrap_or(u64::MAX);
        result.trace = self.path.map(|path| path.display().to_string());
        result.conclude();
        Ok(result)
    }
}
