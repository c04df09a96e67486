//! What a copy is asked to do, as plain data.

use std::sync::Arc;
use std::time::Duration;

use ordeal_core::{Config, Failure, Plan, Signature, StepId, Trial};
use ordeal_faults::{App, RuntimeError};
use ordeal_oracle::findings::acceptance;
use ordeal_oracle::strength::Change;
use ordeal_trace::Purpose;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

/// The longest that a ready app may go on answering its first requests with errors.
const LONGEST_WARM_UP: Duration = Duration::from_secs(15);

#[derive(Clone, Debug)]
pub(crate) struct Job {
    pub(crate) plan: Plan,
    pub(crate) policy: TrialPolicy,
    /// The app is reset first, unless nothing has run on it.
    pub(crate) is_fresh: bool,
}

impl Job {
    /// One more trial on the app as it is.
    pub(crate) fn next(trial: Trial, policy: TrialPolicy) -> Self {
        Self { plan: trial.into(), policy, is_fresh: false }
    }

    /// A plan on a fresh app, with its own times where those are longer than the configuration's.
    pub(crate) fn fresh(plan: Plan, mut policy: TrialPolicy) -> Self {
        policy.hold = policy.hold.max(plan.hold());
        policy.latency = policy.latency.max(plan.latency());
        Self { plan, policy, is_fresh: true }
    }

    /// Only a reset, ahead of the job that needs it.
    pub(crate) fn reset(config: &Config) -> Self {
        Self::fresh(Plan::default(), TrialPolicy::new(config, Purpose::Test, Stop::Any))
    }

    /// Only a watch for late damage.
    pub(crate) fn watch(time: Duration, policy: TrialPolicy) -> Self {
        Self { plan: Plan::default().with_watch(time + Duration::from_millis(1)), policy, is_fresh: false }
    }
}

/// Which failures end a trial and its plan at once. Any other leaves the remaining promises to be judged.
#[derive(Clone, Debug)]
pub(crate) enum Stop {
    Any,
    /// One that is not accepted, and that has the signature if there is one.
    Unaccepted(Option<Box<Signature>>),
    Like(Box<Failure>),
    Invariant,
    Never,
}

impl Stop {
    /// `trials` place the failure.
    pub(crate) fn is_at(&self, config: &Config, trials: &[Trial], failure: &Failure) -> bool {
        match self {
            Self::Any => true,
            Self::Unaccepted(sought) => {
                sought.as_ref().is_none_or(|sought| sought.describes(failure))
                    && acceptance(config, trials, failure).is_none()
            }
            Self::Like(sought) => sought.is_like(failure),
            Self::Invariant => failure.request.is_none(),
            Self::Never => false,
        }
    }
}

/// How a trial is run. The executor never asks why.
#[derive(Clone, Debug)]
pub(crate) struct TrialPolicy {
    /// Only for the trace.
    pub(crate) purpose: Purpose,
    pub(crate) stop: Stop,
    /// The main pass goes on after a step that failed, and asks a read again after an error.
    pub(crate) persists: bool,
    /// The app has to be quiet after each write, so that its calls can be told from the next step's.
    pub(crate) separates_steps: bool,
    /// An idle time follows the last trial.
    pub(crate) learns_background: bool,
    /// Recovery passes follow a fault.
    pub(crate) recovers: bool,
    /// Once the app says that it is ready, any error breaks `recovers`.
    pub(crate) trusts_readiness: bool,
    /// Each read that is one only by its method is sent twice.
    pub(crate) repeats_reads: bool,
    /// Late damage is watched for before any reset.
    pub(crate) watches: bool,
    /// The record has all that happened since the app was fresh, even if nothing broke.
    pub(crate) keeps_evidence: bool,
    /// How long late damage is watched for before the pass.
    pub(crate) watch: Duration,
    /// How long a cold app may err, and how much longer its deadlines are.
    pub(crate) warm_up: Duration,
    /// What is added to the deadlines of this trial.
    pub(crate) allowance: Duration,
    /// How long an invariant without `within` may stay untrue.
    pub(crate) patience: Duration,
    /// In place of that and of any allowance, where the failure has been seen to outlast them already.
    pub(crate) short_patience: Option<Duration>,
    pub(crate) hold: Duration,
    pub(crate) max_hold: Duration,
    pub(crate) latency: Duration,
    /// How long the client waits before some steps.
    pub(crate) pace: Vec<(StepId, Duration)>,
    /// Makes the answers to one step wrong on purpose.
    pub(crate) tamper: Option<(StepId, Change)>,
    /// Another tool does the damage, while the main pass is repeated.
    pub(crate) external: Option<External>,
}

impl TrialPolicy {
    pub(crate) fn new(config: &Config, purpose: Purpose, stop: Stop) -> Self {
        let (app, faults) = (config.app(), config.faults());
        let warm_up = app.recover_within.min(LONGEST_WARM_UP);
        let is_mutant = purpose == Purpose::Mutant;
        Self {
            purpose,
            stop,
            persists: true,
            separates_steps: purpose == Purpose::Record,
            learns_background: false,
            recovers: !is_mutant,
            trusts_readiness: app.ready_means_working,
            repeats_reads: false,
            watches: false,
            keeps_evidence: is_mutant,
            watch: Duration::ZERO,
            warm_up,
            allowance: Duration::ZERO,
            // Nearly every mutant breaks a promise, and would take all that time.
            patience: if is_mutant { app.recover_within / 10 } else { app.recover_within },
            short_patience: None,
            hold: faults.hold,
            max_hold: faults.max_hold,
            latency: faults.latency,
            pace: Vec::new(),
            tamper: None,
            external: None,
        }
    }

    /// For the trials of a search, which share an app.
    pub(crate) fn searching(config: &Config) -> Self {
        Self { watches: true, ..Self::new(config, Purpose::Test, Stop::Unaccepted(None)) }
    }

    /// For a pass before this trial. Once `is_last`, errors count.
    pub(super) fn warming_up(&self, config: &Config, is_last: bool) -> Self {
        let purpose = match self.purpose {
            Purpose::Probe => Purpose::Probe,
            _ if is_last => Purpose::Test,
            _ => Purpose::WarmUp,
        };
        let allowance = if is_last { Duration::ZERO } else { self.warm_up };
        Self { persists: is_last, allowance, ..Self::new(config, purpose, self.stop.clone()) }
    }
}

pub(crate) struct Request {
    pub(crate) app: Arc<dyn App>,
    /// Until the damage has begun, a look at the app's health could start a command in it.
    pub(crate) begun: CancellationToken,
    pub(crate) exit_code: oneshot::Sender<Result<i64, RuntimeError>>,
}

#[derive(Clone, Debug)]
pub(crate) struct External {
    pub(crate) damage: mpsc::UnboundedSender<Request>,
    /// The least time from the start of one pass to the start of the next.
    pub(crate) interval: Duration,
    /// Exit code 0 is proof enough.
    pub(crate) is_trusted: bool,
}
