//! What this machine can do, found by trying it.

use std::path::Path;

use ordeal_core::Config;
use ordeal_core::config::Runner;

use crate::{RuntimeError, runtime_for};

/// One thing that a runner needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnosis {
    /// What it is: `engine`, `seal`.
    pub subject: &'static str,
    /// How far it is there.
    pub state: Health,
    /// What was found, with the fix if something is amiss.
    pub detail: String,
}

/// How far something works.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// Wholly.
    Works,
    /// The runner can be used, and does less.
    Limited,
    /// The runner cannot be used.
    Missing,
}

#[derive(Default)]
pub(crate) struct Findings(pub(crate) Vec<Diagnosis>);

impl Findings {
    pub(crate) fn add(&mut self, subject: &'static str, state: Health, detail: impl Into<String>) {
        self.0.push(Diagnosis { subject, state, detail: detail.into() });
    }

    /// Notes a step that later ones depend on.
    pub(crate) fn require<T>(
        &mut self,
        subject: &'static str,
        outcome: Result<T, RuntimeError>,
        detail: impl FnOnce(&T) -> String,
    ) -> Option<T> {
        match &outcome {
            Ok(found) => self.add(subject, Health::Works, detail(found)),
            Err(error) => self.add(subject, Health::Missing, error.to_string()),
        }
        outcome.ok()
    }
}

/// Tries one runner on an app of Ordeal's own, and removes that. A cluster is only asked, and only if `config` names it.
pub async fn diagnose(runner: Runner, config: Option<&Config>) -> Vec<Diagnosis> {
    let mut findings = Findings::default();
    match (runner, tempfile::TempDir::with_prefix("ordeal-")) {
        (_, Err(cause)) => {
            findings.add("files", Health::Missing, format!("no temporary folder can be made: {cause}"))
        }
        #[cfg(feature = "compose")]
        (Runner::Compose, Ok(folder)) => drop(crate::compose::diagnose(&mut findings, folder.path()).await),
        #[cfg(feature = "kubernetes")]
        (Runner::Kubernetes, _) => {
            crate::kubernetes::diagnose(&mut findings, config.and_then(|it| it.kubernetes.as_ref())).await
        }
        (_, Ok(folder)) => {
            let started = start_a_process(runner, folder.path()).await;
            findings
                .require("seal", started, |()| "a process gets a network and files of its own".to_owned());
        }
    }
    findings.0
}

async fn start_a_process(runner: Runner, folder: &Path) -> Result<(), RuntimeError> {
    let text = "process = { name = 'probe', run = 'sleep 60' }\noperation = { name = 'none', request = 'GET http://probe/' }";
    let config =
        Config::parse("the probe", text).map_err(|error| RuntimeError::Invalid(error.to_string()))?;
    let runtime = runtime_for(&config, folder, runner).await?;
    let started = runtime.start().await.map(drop);
    started.and(runtime.shutdown().await)
}
