//! An app without faults, whose operations are sent one at a time.

use ordeal_core::evidence::Phase;
use ordeal_core::template::Bindings;
use ordeal_core::{Call, Trial};
use ordeal_oracle::collect::Access;
use ordeal_trace::{Answer, Event, Purpose};

use super::client::Client;
use super::pass::{Kind, Pass};
use super::trial_run::TrialRun;
use super::{AppCopy, Stop, TrialPolicy, pass};

/// A running app, for drafting its configuration.
pub struct Inspection<'a> {
    copy: &'a AppCopy<'a>,
    client: Client,
    steps: u32,
    calls: usize,
}

/// What came of an operation that worked.
#[derive(Clone, Debug)]
pub struct Performed {
    /// All that the client has bound by now.
    pub values: Bindings,
    /// The answer, with its secrets masked.
    pub answer: Answer,
}

impl<'a> Inspection<'a> {
    pub(crate) fn new(copy: &'a AppCopy<'a>) -> Self {
        Self { copy, client: copy.life.client.lock().clone(), steps: 0, calls: 0 }
    }

    /// The way in that collectors have.
    pub fn access(&self) -> &'a dyn Access {
        self.copy
    }

    /// How long the app took to start.
    pub fn start_time(&self) -> std::time::Duration {
        self.copy.start_time()
    }

    /// Makes the values and cookies so far those that each pass starts with.
    pub fn end_setup(&mut self) {
        self.copy.life.client.lock().clone_from(&self.client);
    }

    /// Forgets what the steps since the setup have bound.
    pub fn begin_pass(&mut self) {
        self.client = self.copy.life.client.lock().clone();
    }

    /// Sends an operation with new values.
    ///
    /// # Errors
    ///
    /// Says how it failed.
    pub async fn perform(&mut self, operation: &str) -> Result<Performed, String> {
        self.steps += 1;
        let (copy, config) = (self.copy, self.copy.config());
        let trial = Trial::new(config, &[operation]).with_seed(self.steps.into());
        let (policy, known) =
            (TrialPolicy::new(config, Purpose::Test, Stop::Any), copy.journal().entries.len());
        let run = TrialRun::new(copy, &trial, 0, &policy, &[]);
        let pass = Pass { phase: Phase::Setup, number: self.steps, kind: Kind::Plain };
        let ended =
            pass::run(&run, &pass, &mut self.client, trial.steps()).await.map_err(|it| it.to_string())?;
        let journal = copy.journal();
        let answer = journal.entries[known..].iter().rev().find_map(|entry| match &entry.event {
            Event::Exchanged(exchange) => exchange.reply.answer().cloned(),
            _ => None,
        });
        match (ended.obstacle, answer) {
            (None, Some(answer)) => Ok(Performed { values: self.client.bindings.clone(), answer }),
            (obstacle, _) => Err(journal.redactor().mask(&obstacle.map(|it| it.1).unwrap_or_default())),
        }
    }

    /// The calls between services since this was last asked.
    pub async fn calls(&mut self) -> Vec<Call> {
        // Trouble with the engine shows in the next operation too.
        let _ = self.copy.observe().await;
        let journal = self.copy.journal();
        let calls = &journal.judge.evidence().calls;
        calls[std::mem::replace(&mut self.calls, calls.len())..].to_vec()
    }

    /// The outside destinations that the seal has blocked so far.
    pub fn blocked(&self) -> Vec<String> {
        self.copy.context.blocked.lock().destinations()
    }
}

impl std::fmt::Debug for Inspection<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Inspection").finish_non_exhaustive()
    }
}
