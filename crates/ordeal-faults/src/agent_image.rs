//! The files of the image that runs the agent, packed on the spot so that no registry is needed.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::RuntimeError;

/// By the name that engines give the architecture. Each is empty unless `build.rs` could make it.
static AGENTS: [(&str, &[u8]); 2] = [
    ("amd64", include_bytes!(concat!(env!("OUT_DIR"), "/x86_64"))),
    ("arm64", include_bytes!(concat!(env!("OUT_DIR"), "/aarch64"))),
];
/// A Cargo project, as a tar archive.
pub(crate) static SOURCES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/sources.tar"));
pub(crate) const DIGEST: &str = env!("ORDEAL_AGENT_DIGEST");
pub(crate) const OWN_ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

pub(crate) fn agent_for(architecture: &str) -> Option<&'static [u8]> {
    AGENTS.iter().find(|(name, program)| *name == architecture && !program.is_empty()).map(|it| it.1)
}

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

/// Only the static programs of a release are compressed.
fn is_static(agent: &[u8]) -> bool {
    agent.starts_with(b"\x1f\x8b")
}

fn unzipped(agent: &[u8]) -> io::Result<Cow<'_, [u8]>> {
    if !is_static(agent) {
        return Ok(agent.into());
    }
    let mut program = Vec::new();
    flate2::read::GzDecoder::new(agent).read_to_end(&mut program).map(|_| program.into())
}

/// The agent's image under this name, as `docker load`, `kind load image-archive` and `ctr images import`
/// read it. The architecture is `amd64` or `arm64`, and by default this machine's.
pub fn agent_image_archive(name: &str, architecture: Option<&str>) -> Result<Vec<u8>, RuntimeError> {
    let architecture = architecture.unwrap_or(OWN_ARCHITECTURE);
    let (layer, entrypoint) = pack(agent_for(architecture).ok_or_else(|| {
        RuntimeError::Unavailable(format!(
            "this Ordeal carries no agent for Linux on {architecture}; one from a release's archive or wheel does"
        ))
    })?)?;
    let config = json!({
        "os": "linux",
        "architecture": architecture,
        "config": { "Entrypoint": entrypoint },
        "rootfs": { "type": "layers", "diff_ids": [format!("sha256:{}", hex::encode(Sha256::digest(&layer)))] },
    });
    let manifest = json!([{ "Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"] }]);
    let [manifest, config] = [manifest, config].map(|json| json.to_string().into_bytes());
    let mut archive = tar::Builder::new(Vec::new());
    let packed =
        [("manifest.json", manifest), ("config.json", config), ("layer.tar", layer)].iter().try_for_each(
            |(path, content)| archive.append_data(&mut header(content.len(), 0o644), path, &content[..]),
        );
    packed.and_then(|()| archive.into_inner()).map_err(|cause| RuntimeError::failed("pack the agent", cause))
}

/// Returns a root file system and the command that runs the agent in it.
pub(crate) fn pack(agent: &[u8]) -> Result<(Vec<u8>, Vec<String>), RuntimeError> {
    pack_files(agent).map_err(|cause| RuntimeError::failed("pack the agent", cause))
}

/// A path at which the agent can be run on this machine. The first call takes some milliseconds.
#[cfg(target_os = "linux")]
pub(crate) fn program() -> io::Result<PathBuf> {
    use std::fs::File;
    use std::io::Write;
    use std::os::fd::AsRawFd;

    static PROGRAM: parking_lot::Mutex<Option<File>> = parking_lot::Mutex::new(None);
    let agent =
        agent_for(OWN_ARCHITECTURE).ok_or_else(|| io::Error::other("this Ordeal carries no agent"))?;
    let descriptor = match &mut *PROGRAM.lock() {
        Some(program) => program.as_raw_fd(),
        none => {
            // In memory, since a temporary folder may be mounted `noexec`.
            let mut program =
                File::from(rustix::fs::memfd_create("ordeal-agent", rustix::fs::MemfdFlags::CLOEXEC)?);
            program.write_all(&unzipped(agent)?)?;
            none.insert(program).as_raw_fd()
        }
    };
    Ok(format!("/proc/self/fd/{descriptor}").into())
}

/// The header of a file that root owns.
pub(crate) fn header(size: usize, mode: u32) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(tar::EntryType::Regular);
    header.set_size(size as u64);
    header.set_mode(mode);
    header.set_uid(0);
    header.set_gid(0);
    header
}

fn pack_files(agent: &[u8]) -> io::Result<(Vec<u8>, Vec<String>)> {
    let mut archive = tar::Builder::new(Vec::new());
    let mut add =
        |path: &str, content: &[u8]| archive.append_data(&mut header(content.len(), 0o755), path, content);
    add("ordeal-agent", &unzipped(agent)?)?;
    let mut entrypoint = Vec::new();
    for (name, path) in if is_static(agent) { BTreeMap::new() } else { shared_objects()? } {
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
