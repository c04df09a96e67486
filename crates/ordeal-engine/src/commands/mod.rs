//! The methods of the engine. Each says what it owes, and has the layers below do it.

pub(crate) mod explore;
pub(crate) mod inspect;
pub(crate) mod observe;
mod resume;
mod strength;
mod try_once;
pub(crate) mod verify;

use ordeal_core::RunResult;
use ordeal_core::config::{ConfigError, TableSource};
use ordeal_faults::RuntimeError;
use ordeal_trace::{Event, Lifecycle};
use tokio::time::Instant;

use crate::blocked::When;
use crate::error::{Fallible, Trouble};
use crate::execute::{Observer, RunContext};
use crate::pool::Pool;
use crate::{Engine, Progress};

/// One call of an [`Engine`] method: a trace, the copies of the app, and an orderly end.
struct Run<'a> {
    context: RunContext<'a>,
    began: Instant,
}

impl Engine {
    /// Does a run, and does it again whenever the runtime has learnt meanwhile that its copies must be made differently.
    async fn until_adjusted<T, F: Future<Output = T>>(&self, mut run: impl FnMut() -> F) -> T {
        loop {
            let known = self.runtime.adjustments().len();
            let outcome = Box::pin(run()).await;
            let adjustments = self.runtime.adjustments();
            let Some(cause) = adjustments.get(known).filter(|_| !self.interruption.is_cancelled()) else {
                return outcome;
            };
            (self.on_progress)(&Progress::Stage(format!("starting again, since {cause}")));
            self.runtime.forget_snapshot();
        }
    }
}

impl<'a> Run<'a> {
    fn new(engine: &'a Engine) -> Result<Self, ConfigError> {
        engine.check_kinds()?;
        let Engine { workload, runtime, traces, on_progress, on_finding, interruption } = engine;
        let observer = Observer { on_progress, on_finding, interruption };
        Ok(Self {
            context: RunContext::new(workload, &**runtime, traces.as_deref(), observer),
            began: Instant::now(),
        })
    }

    async fn start(&self) -> Fallible<Pool<'_>> {
        Pool::start(&self.context).await
    }

    /// Completes a result with how the work ended, and gives it its verdict.
    fn close(&self, mut result: RunResult, ended: Fallible) -> Result<RunResult, ConfigError> {
        let (context, config) = (&self.context, self.context.config());
        let mut journal = context.journal.lock();
        let (mut blocked, in_trouble) = (context.blocked.lock(), ended.is_err());
        if let Err(Trouble::Runtime(RuntimeError::Sealed { blocked: calls, .. })) = &ended {
            calls.iter().for_each(|calls| blocked.add(calls.clone(), When::default()));
        }
        if !result.owed.is_empty() {
            journal.record(Event::Owed { work: result.owed.clone(), sample: result.sample });
        }
        journal.record(
            ended
                .as_ref()
                .map_or_else(|it| Event::Trouble(it.to_string()), |()| Event::Lifecycle(Lifecycle::Stopped)),
        );
        match ended {
            Ok(()) => {}
            Err(Trouble::Config(error)) => {
                // A mistake in an invariant may quote a value from the rows.
                let mut problems = error.problems().to_vec();
                problems.iter_mut().for_each(|problem| journal.redactor().text(&mut problem.message));
                return Err(config.source().error(problems));
            }
            Err(other) => result.reasons.insert(0, other.to_string()),
        }
        if !blocked.reached.is_empty() && config.tables().iter().all(|it| it.source != TableSource::Mail) {
            result
                .notes
                .push("the app sent mail, and no invariant reads the table `mail` that holds it".to_owned());
        }
        blocked.conclude(config.outside(), in_trouble, &mut result);
        result.notes.extend(context.notes.lock().drain(..).chain(context.runtime.notes()));
        journal.keep_secrets(&context.runtime.secrets());
        journal.close(&mut result);
        let milliseconds = |time: std::time::Duration| time.as_millis().try_into().unwrap_or(u64::MAX);
        let effort = &mut result.effort;
        (effort.watch_ms, effort.max_hold_ms) =
            (milliseconds(config.faults().watch), milliseconds(config.faults().max_hold));
        (effort.waited_ms, effort.duration_ms) =
            (milliseconds(context.profile().waited), milliseconds(self.began.elapsed()));
        result.trace = context.trace().map(|path| path.display().to_string());
        result.conclude();
        Ok(result)
    }
}
