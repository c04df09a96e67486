//! The files of the image that runs the agent, packed on the spot so that no registry is needed.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::RuntimeError;

/// Empty where the build script could not make a program for the engine. See `build.rs`.
static AGENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/ordeal-agent"));
pub(crate) const DIGEST: &str = env!("ORDEAL_AGENT_DIGEST");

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

/// The agent's image under this name, as `docker load`, `kind load image-archive` and `ctr images import`
/// read it.
pub fn agent_image_archive(name: &str) -> Result<Vec<u8>, RuntimeError> {
    let (layer, entrypoint) = pack()?;
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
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
pub(crate) fn pack() -> Result<(Vec<u8>, Vec<String>), RuntimeError> {
    if AGENT.is_empty() {
        return Err(RuntimeError::Unavailable(
            "this Ordeal was not built on the Linux that it runs on, so it carries no agent; build the \
             agent's image as docs/agent.md says and name it in ORDEAL_AGENT_IMAGE"
                .to_owned(),
        ));
    }
    pack_files().map_err(|cause| RuntimeError::failed("pack the agent", cause))
}

/// A path at which the agent can be run on this machine. The first call takes some milliseconds.
#[cfg(target_os = "linux")]
pub(crate) fn program() -> io::Result<PathBuf> {
    use std::fs::File;
    use std::io::Write;
    use std::os::fd::AsRawFd;

    static PROGRAM: std::sync::Mutex<Option<File>> = std::sync::Mutex::new(None);
    if AGENT.is_empty() {
        return Err(io::Error::other(
            "this Ordeal was not built on the Linux that it runs on, so it carries no agent",
        ));
    }
    let descriptor = match &mut *crate::lock(&PROGRAM) {
        Some(program) => program.as_raw_fd(),
        none => {
            // In memory, since a temporary folder may be mounted `noexec`.
            let mut program =
                File::from(rustix::fs::memfd_create("ordeal-agent", rustix::fs::MemfdFlags::CLOEXEC)?);
            program.write_all(loaded_part(AGENT).unwrap_or(AGENT))?;
            none.insert(program).as_raw_fd()
        }
    };
    Ok(format!("/proc/self/fd/{descriptor}").into())
}

/// A 64-bit ELF program up to the end of its last segment. The symbols after it are a third of the file.
#[cfg(target_os = "linux")]
fn loaded_part(program: &[u8]) -> Option<&[u8]> {
    const PROGRAM_HEADER: usize = 56;
    let number = |at: usize| usize::try_from(u64::from_ne_bytes(*program.get(at..)?.first_chunk()?)).ok();
    let count = program.starts_with(b"\x7fELF\x02").then(|| program.get(56..)?.first_chunk())??;
    let (table, count) = (number(32)?, usize::from(u16::from_ne_bytes(*count)));
    let end = |header: usize| Some(number(header + 8)? + number(header + 32)?);
    program.get(..(0..count).filter_map(|index| end(table + index * PROGRAM_HEADER)).max()?)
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

fn pack_files() -> io::Result<(Vec<u8>, Vec<String>)> {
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
