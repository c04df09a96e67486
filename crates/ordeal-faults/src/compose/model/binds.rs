//! Decides which bind mounts become private copies.
//!
//! Whatever some service may write is copied. Mounts that overlap share one copy, so that what one
//! service writes, another still reads.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::consent::Consent;
use super::mounts::Source;
use super::service::ServiceSpec;

/// Directories that describe the machine, so that a copy would mean nothing.
const MACHINE: [&str; 5] = ["/dev", "/proc", "/sys", "/var/lib/docker", "/lib/modules"];

/// A host path from which each copy of the application gets a private volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::compose) struct Seed {
    pub path: PathBuf,
    pub exists: bool,
    /// A file lies in its volume under [`Seed::FILE`].
    pub is_file: bool,
    /// Directories within it that are mounted and do not exist. Docker would create them.
    pub missing: BTreeSet<PathBuf>,
}

impl Seed {
    pub(in crate::compose) const FILE: &str = "file";
}

pub(super) fn plan(services: &mut [ServiceSpec], consent: &Consent, notes: &mut Vec<String>) -> Vec<Seed> {
    let mut mounted = BTreeSet::new();
    let mut private = BTreeSet::new();
    for service in services.iter_mut() {
        for mount in &mut service.mounts {
            let Source::Host { path, relabel } = &mut mount.source else { continue };
            let real = resolved(path);
            if is_endpoint(&real) {
                continue;
            }
            // A copy would lack the sockets, for whose sake a folder is allowed. They work without the right to write.
            if describes_machine(&real) || consent.names(&real) {
                if !std::mem::replace(&mut mount.read_only, true) {
                    notes.push(format!("Service {} may only read {}.", service.name, path.display()));
                }
            } else {
                if consent.is_remote || !mount.read_only || *relabel || is_missing(&real) {
                    private.insert(real.clone());
                }
                mounted.insert(real.clone());
                *path = real;
            }
        }
    }

    let mut seeds: Vec<Seed> = Vec::new();
    // Paths sort before what lies within them.
    for path in &mounted {
        let covered = seeds.iter().any(|seed| path.starts_with(&seed.path));
        if !covered && private.iter().any(|written| written.starts_with(path)) {
            let (exists, is_file) = (!is_missing(path), path.is_file());
            seeds.push(Seed { path: path.clone(), exists, is_file, missing: BTreeSet::new() });
            notes.push(format!("A private copy stands in for {}.", path.display()));
        }
    }
    for mount in services.iter_mut().flat_map(|service| &mut service.mounts) {
        if let Source::Host { path, .. } = &mount.source
            && mounted.contains(path)
            && let Some(copy) = copy_of(path, &mut seeds)
        {
            mount.source = copy;
        }
    }
    seeds
}

fn copy_of(path: &Path, seeds: &mut [Seed]) -> Option<Source> {
    let (index, seed) = seeds.iter_mut().enumerate().find(|(_, seed)| path.starts_with(&seed.path))?;
    let inside = if seed.is_file { Path::new(Seed::FILE) } else { path.strip_prefix(&seed.path).ok()? };
    if is_missing(path) && path != seed.path {
        seed.missing.insert(inside.to_owned());
    }
    Some(Source::Copy { seed: index, inside: inside.to_owned() })
}

/// The path without symbolic links, as far as it exists.
pub(super) fn resolved(path: &Path) -> PathBuf {
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Ok(real), ..) => real,
        (_, Some(parent), Some(name)) => resolved(parent).join(name),
        _ => path.to_owned(),
    }
}

fn is_missing(path: &Path) -> bool {
    path.metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

/// A socket, pipe or device, or a directory of them. The Docker socket may exist only where the engine runs.
pub(super) fn is_endpoint(path: &Path) -> bool {
    path.ends_with("docker.sock")
        || ["/run", "/var/run"].iter().any(|sockets| as_on_linux(path) == Path::new(sockets))
        || path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
}

fn describes_machine(path: &Path) -> bool {
    let within = |directory: &&str| as_on_linux(path).starts_with(directory);
    path.parent().is_none() || (MACHINE.iter().any(within) && !path.starts_with("/dev/shm"))
}

/// On macOS, `/var` is a link to `/private/var`.
fn as_on_linux(path: &Path) -> PathBuf {
    Path::new("/").join(path.strip_prefix("/private").unwrap_or(path))
}
