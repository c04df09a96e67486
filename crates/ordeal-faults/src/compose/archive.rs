//! What volumes start with, as tar archives.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use bollard::Docker;
use bollard::query_parameters::DownloadFromContainerOptions;
use futures_util::StreamExt;
use tokio::io::AsyncWriteExt;

use super::engine::failed;
use super::model::Seed;
use crate::RuntimeError;

const MAX_SEED_BYTES: u64 = 4 << 30;

/// A tar archive in a file without a name, so that no copy of the user's data outlives the process.
pub(super) struct Archive(pub(super) tokio::sync::Mutex<tokio::fs::File>);

fn too_large(origin: &Path) -> RuntimeError {
    RuntimeError::Invalid(format!(
        "{} needs a private copy, but holds over {} GiB; mount less of it, or mount it read-only on a local engine",
        origin.display(),
        MAX_SEED_BYTES >> 30
    ))
}

impl Archive {
    /// Reads a path of this machine, as [`Self::download`] would if it were mounted at `directory`.
    pub(super) async fn pack(seed: &Seed, directory: &str) -> Result<Self, RuntimeError> {
        let mut top = PathBuf::from(directory.rsplit('/').next().unwrap_or_default());
        top.extend(seed.is_file.then_some(Seed::FILE));
        let origin = seed.path.clone();
        let pack = move || {
            let failed = |cause: io::Error| RuntimeError::failed(format!("copy {}", origin.display()), cause);
            let (mut archive, mut size) = (tar::Builder::new(tempfile::tempfile().map_err(failed)?), 0);
            archive.follow_symlinks(false);
            // Engines refuse the entries that stand for files with holes.
            archive.sparse(false);
            for entry in walkdir::WalkDir::new(&origin) {
                let entry = entry.map_err(|cause| failed(cause.into()))?;
                let (kind, inside) =
                    (entry.file_type(), entry.path().strip_prefix(&origin).unwrap_or(&origin));
                size += entry.metadata().map_or(0, |it| it.len());
                if size > MAX_SEED_BYTES {
                    return Err(too_large(&origin));
                } else if kind.is_file() || kind.is_dir() || kind.is_symlink() {
                    let name: PathBuf = top.join(inside).components().collect();
                    let added = archive.append_path_with_name(entry.path(), name);
                    added.map_err(|cause| {
                        RuntimeError::failed(format!("copy {}", entry.path().display()), cause)
                    })?;
                }
            }
            Ok(Self(tokio::fs::File::from_std(archive.into_inner().map_err(failed)?).into()))
        };
        tokio::task::spawn_blocking(pack)
            .await
            .map_err(|cause| RuntimeError::failed("copy a bind mount", cause))?
    }

    /// Reads `directory` of a container, where the host's `origin` is mounted.
    pub(super) async fn download(
        docker: &Docker,
        container: &str,
        directory: &str,
        origin: &Path,
    ) -> Result<Self, RuntimeError> {
        let action = || format!("copy {}", origin.display());
        let unwritable = |cause: io::Error| RuntimeError::failed(action(), cause);
        let mut file = tokio::fs::File::from_std(tempfile::tempfile().map_err(unwritable)?);
        let options = DownloadFromContainerOptions { path: directory.to_owned() };
        let mut chunks = docker.download_from_container(container, Some(options));
        let mut size = 0;
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|error| failed(action(), &error))?;
            size += chunk.len() as u64;
            if size > MAX_SEED_BYTES {
                return Err(too_large(origin));
            }
            file.write_all(&chunk).await.map_err(unwritable)?;
        }
        file.flush().await.map_err(unwritable)?;
        Ok(Self(file.into()))
    }
}

pub(super) struct Snapshot {
    /// One for each volume.
    pub(super) archives: Vec<Archive>,
    /// The instances that ran once, and whose work is in the volumes.
    pub(super) jobs: BTreeSet<String>,
}
