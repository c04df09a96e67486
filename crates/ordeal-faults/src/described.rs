//! The runtime that a configuration describes.

use std::path::Path;
use std::sync::Arc;

use ordeal_core::Config;
use ordeal_core::config::Runner;

use crate::{Runtime, RuntimeError};

/// The runtime of one runner of a configuration whose paths start at `directory`, with each `[[fault]]`.
/// It starts nothing, and needs no container engine yet.
pub async fn runtime_for(
    config: &Config,
    directory: &Path,
    runner: Runner,
) -> Result<Arc<dyn Runtime>, RuntimeError> {
    let directory = directory.canonicalize().map_err(|cause| {
        RuntimeError::Invalid(format!("cannot open the directory {}: {cause}", directory.display()))
    })?;
    let runtime: Result<Arc<dyn Runtime>, _> = match runner {
        #[cfg(feature = "compose")]
        Runner::Compose => Ok(Arc::new(crate::compose::Deferred::resolve(config, &directory).await?)),
        #[cfg(all(feature = "process", unix))]
        Runner::Process => Ok(Arc::new(crate::process::ProcessRuntime::new(config, &directory)?)),
        #[cfg(feature = "kubernetes")]
        Runner::Kubernetes => {
            Ok(Arc::new(crate::kubernetes::KubernetesRuntime::resolve(config, &directory).await?))
        }
        _ => Err(left_out(runner)),
    };
    if config.command_faults().is_empty() {
        return runtime;
    }
    #[cfg(unix)]
    {
        let (runtime, faults) = (runtime?, config.command_faults().to_vec());
        let commands = crate::command::CommandFaults { faults, directory, runtime: runtime.clone() };
        Ok(crate::with_adapter(runtime, Arc::new(commands)))
    }
    #[cfg(not(unix))]
    Err(RuntimeError::Unavailable("a [[fault]] needs Linux or macOS".to_owned()))
}

/// Removes what runs that have ended left behind, and names each thing. Only Kubernetes needs a configuration.
pub async fn clean(runner: Runner, config: Option<&Config>) -> Result<Vec<String>, RuntimeError> {
    match runner {
        #[cfg(feature = "compose")]
        Runner::Compose => crate::compose::clean().await,
        #[cfg(feature = "kubernetes")]
        Runner::Kubernetes => match config.and_then(|config| config.kubernetes()) {
            Some(cluster) => crate::kubernetes::clean(cluster).await,
            None => Err(RuntimeError::Invalid("the configuration has no [kubernetes]".to_owned())),
        },
        // Their keepers remove them, however Ordeal ends.
        Runner::Process => Ok(Vec::new()),
        _ => Err(left_out(runner)),
    }
}

fn left_out(runner: Runner) -> RuntimeError {
    RuntimeError::Unavailable(format!(
        "this build has no {runner} runner; turn on the feature `{runner}` of ordeal-faults"
    ))
}
