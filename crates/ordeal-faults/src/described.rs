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
        _ => Err(RuntimeError::Unavailable(format!(
            "this build has no {runner} runner; turn on the feature `{runner}` of ordeal-faults"
        ))),
    };
    if config.command_faults.is_empty() {
        return runtime;
    }
    #[cfg(unix)]
    {
        let (runtime, faults) = (runtime?, config.command_faults.clone());
        let commands = crate::command::CommandFaults { faults, directory, services: runtime.services() };
        Ok(crate::with_adapter(runtime, Arc::new(commands)))
    }
    #[cfg(not(unix))]
    Err(RuntimeError::Unavailable("a [[fault]] needs Linux or macOS".to_owned()))
}
