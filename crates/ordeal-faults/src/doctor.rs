//! What this machine can do, found by trying it.

use std::path::Path;

use ordeal_core::Config;
use ordeal_core::config::Runner;

use crate::diagnosis::Findings;
pub use crate::diagnosis::{Diagnosis, Health};
use crate::{RuntimeError, runtime_for};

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
            crate::kubernetes::diagnose(&mut findings, config.and_then(|it| it.kubernetes())).await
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
