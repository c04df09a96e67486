//! The image that runs the agent, made on the spot so that no registry is needed.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use bollard::query_parameters::CreateImageOptions;
use futures_util::TryStreamExt;
use serde_json::json;

use super::engine::failed;
use super::images;
use super::runtime::Run;
use super::volumes::header;
use crate::RuntimeError;

const OVERRIDE: &str = "ORDEAL_AGENT_IMAGE";
const REPOSITORY: &str = "ordeal-agent";
/// Empty where the build script could not make a program for the engine. See `build.rs`.
static AGENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/ordeal-agent"));
const DIGEST: &str = env!("ORDEAL_AGENT_DIGEST");

/// What a Rust program may be linked with, and what glibc before 2.34 loads later to resolve names.
const LIBRARIES: [&str; 10] = [
    "libc",
    "libgcc_s",
    "libm",
    "libdl",
    "libpthread",
    "librt",
    "libutil",
    "libresolv",
    "libnss_dns",
    "libnss_files",
];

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
    if AGENT.is_empty() {
        return Err(RuntimeError::Unavailable(format!(
            "this Ordeal was not built on the Linux that it runs on, so it carries no agent; build the \
             agent's image as docs/agent.md says and name it in {OVERRIDE}"
        )));
    }
    let image = format!("{REPOSITORY}:{DIGEST}");
    let _alone = IMPORTING.lock().await;
    if images::inspect(run, &image).await?.is_none() {
        let (archive, entrypoint) = pack().map_err(|cause| RuntimeError::failed("pack the agent", cause))?;
        let options = CreateImageOptions {
            from_src: Some("-".to_owned()),
            repo: Some(REPOSITORY.to_owned()),
            tag: Some(DIGEST.to_owned()),
            changes: vec![format!("ENTRYPOINT {}", json!(entrypoint))],
            ..Default::default()
        };
        let import =
            run.scope.docker.create_image(Some(options), Some(bollard::body_full(archive.into())), None);
        import.try_collect::<Vec<_>>().await.map_err(|error| failed("import the agent's image", &error))?;
    }
    Ok(image)
}

/// Returns a root file system and the command that runs the agent in it.
fn pack() -> io::Result<(Vec<u8>, Vec<String>)> {
    let mut archive = tar::Builder::new(Vec::new());
    let mut add =
        |path: &str, content: &[u8]| archive.append_data(&mut header(content.len(), 0o755), path, content);
    add("ordeal-agent", AGENT)?;
    let mut entrypoint = Vec::new();
    for (name, path) in shared_objects()? {
        add(&format!("lib/{name}"), &std::fs::read(path)?)?;
        if is_loader(&name) {
            entrypoint = vec![format!("/lib/{name}"), "--library-path".to_owned(), "/lib".to_owned()];
        }
    }
    entrypoint.push("/ordeal-agent".to_owned());
    Ok((archive.into_inner()?, entrypoint))
}

/// This process's loader, and the libraries beside those that it has loaded, by the names that
/// programs ask for. The agent was linked by the same compiler as this process, so it needs no others.
fn shared_objects() -> io::Result<BTreeMap<String, PathBuf>> {
    let maps = std::fs::read_to_string("/proc/self/maps")?;
    let mut loaded: Vec<_> =
        maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..]))).collect();
    loaded.dedup();
    let mut found = BTreeMap::new();
    for path in loaded {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if is_loader(&name) {
            found.insert(name.into_owned(), path.to_owned());
        } else if LIBRARIES.iter().any(|library| name.split(['.', '-']).next() == Some(library)) {
            let names =
                LIBRARIES.iter().flat_map(|library| [0, 1, 2, 6].map(|n| format!("{library}.so.{n}")));
            for name in names.filter(|name| path.with_file_name(name).is_file()) {
                found.entry(name).or_insert_with_key(|name| path.with_file_name(name));
            }
        }
    }
    Ok(found)
}

fn is_loader(name: &str) -> bool {
    (name.starts_with("ld-") || name.starts_with("ld64.")) && name.contains(".so")
}
