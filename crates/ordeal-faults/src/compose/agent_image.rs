//! Gives the engine the agent's image.

use bollard::query_parameters::CreateImageOptions;
use futures_util::TryStreamExt;
use serde_json::json;

use super::engine::failed;
use super::images;
use super::run::Run;
use crate::RuntimeError;
use crate::agent_image::{DIGEST, SOURCES, agent_for, pack};

const OVERRIDE: &str = "ORDEAL_AGENT_IMAGE";
const REPOSITORY: &str = "ordeal-agent";

/// Two imports at once would leave one image without a tag.
static IMPORTING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// Returns the name of an image whose entrypoint is the agent.
pub(super) async fn provide(run: &Run) -> Result<String, RuntimeError> {
    if let Some(image) = std::env::var(OVERRIDE).ok().filter(|image| !image.is_empty()) {
        if images::inspect(run, &image).await?.is_none() {
            return Err(RuntimeError::Unavailable(format!(
                "{OVERRIDE} is {image}, which the engine does not have; pull or build it first"
            )));
        }
        return Ok(image);
    }
    let image = format!("{REPOSITORY}:{DIGEST}");
    let _alone = IMPORTING.lock().await;
    match agent_for(&run.engine.architecture) {
        _ if images::inspect(run, &image).await?.is_some() => {}
        Some(agent) => import(run, agent).await?,
        None => build(run, &image).await?,
    }
    Ok(image)
}

async fn import(run: &Run, agent: &[u8]) -> Result<(), RuntimeError> {
    let (archive, entrypoint) = pack(agent)?;
    let options = CreateImageOptions {
        from_src: Some("-".to_owned()),
        repo: Some(format!("{REPOSITORY}:{DIGEST}")),
        changes: vec![format!("ENTRYPOINT {}", json!(entrypoint))],
        ..Default::default()
    };
    let import = run.scope.docker.create_image(Some(options), Some(bollard::body_full(archive.into())), None);
    import.try_collect::<Vec<_>>().await.map(drop).map_err(|error| failed("import the agent's image", &error))
}

/// For an Ordeal that was compiled on macOS, or for another architecture than the engine's.
async fn build(run: &Run, image: &str) -> Result<(), RuntimeError> {
    let unpacked = tempfile::TempDir::with_prefix("ordeal-").and_then(|folder| {
        tar::Archive::new(SOURCES).unpack(&folder)?;
        std::fs::write(folder.path().join("Dockerfile"), include_str!("agent.Dockerfile"))?;
        Ok(folder)
    });
    let folder = unpacked.map_err(|cause| RuntimeError::failed("unpack the agent's sources", cause))?;
    images::build_own(run, REPOSITORY, folder.path(), image).await
}
