//! The private volumes of one copy, and what they start with.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bollard::Docker;
use bollard::models::{Mount, MountTmpfsOptions, MountType, MountVolumeOptions};
use bollard::query_parameters::{DownloadFromContainerOptions, UploadToContainerOptions};
use futures_util::StreamExt;
use futures_util::future::{join_all, try_join_all};
use ordeal_agent::Gateway;
use ordeal_agent::launch::{SNAPSHOTS, VOLUMES};
use tokio::io::{AsyncSeekExt, AsyncWriteExt};
use tokio_util::io::ReaderStream;

use super::engine::{Engine, failed};
use super::layout::{Backing, Layout, Mounted, seed_volume};
use super::model::Seed;
use super::runtime::Prepared;
use super::scope::Scope;
use super::snapshot::Snapshot;
use crate::RuntimeError;
use crate::agent::trouble;
use crate::agent_image::header;

const MAX_SEED_BYTES: u64 = 4 << 30;

pub(super) struct Volumes {
    /// The engine's name and directory for each volume of the layout.
    made: HashMap<String, (String, String)>,
    snapshots: Option<String>,
    /// The engine can mount a part of a volume, as Docker can from version 26.
    has_subpaths: bool,
}

impl Volumes {
    pub(super) async fn create(
        scope: &Scope,
        layout: &Layout,
        engine: &Engine,
    ) -> Result<Self, RuntimeError> {
        let made = try_join_all(layout.volumes.iter().map(|volume| scope.create_volume(volume))).await?;
        let snapshots = if made.is_empty() { None } else { Some(scope.create_volume("snapshots").await?.0) };
        Ok(Self {
            made: layout.volumes.iter().cloned().zip(made).collect(),
            snapshots,
            has_subpaths: engine.api >= (1, 45) && !engine.is_podman,
        })
    }

    pub(super) fn gateway_mounts(&self) -> Vec<Mount> {
        let volumes =
            self.made.iter().map(|(key, (name, _))| volume(name, &format!("{VOLUMES}/{key}"), true));
        volumes.chain(self.snapshots.iter().map(|name| volume(name, SNAPSHOTS, true))).collect()
    }

    /// With `populate`, the engine fills an empty volume from the image, as it would for Compose.
    pub(super) fn mount(&self, mounted: &Mounted, populate: bool) -> Mount {
        let Mounted { backing, target, read_only } = mounted;
        match backing {
            Backing::Volume { key, inside, no_copy } => {
                let (name, directory) = &self.made[key];
                if inside.as_os_str().is_empty() {
                    Mount { read_only: Some(*read_only), ..volume(name, target, *no_copy || !populate) }
                } else if self.has_subpaths {
                    let mut part = Mount { read_only: Some(*read_only), ..volume(name, target, true) };
                    part.volume_options.get_or_insert_default().subpath = Some(inside.display().to_string());
                    part
                } else {
                    bind(&format!("{directory}/{}", inside.display()), target, *read_only)
                }
            }
            Backing::Host(path) => bind(&path.to_string_lossy(), target, *read_only),
            Backing::Tmpfs { size, mode } => Mount {
                typ: Some(MountType::TMPFS),
                target: Some(target.clone()),
                read_only: Some(*read_only),
                tmpfs_options: Some(MountTmpfsOptions {
                    size_bytes: *size,
                    mode: mode.map(i64::from),
                    options: None,
                }),
                ..Default::default()
            },
        }
    }
}

/// Has the gateway remember what these volumes of the layout hold.
pub(super) async fn snapshot(
    gateway: &Gateway,
    keys: impl IntoIterator<Item = &String>,
) -> Result<(), RuntimeError> {
    let paths: BTreeSet<String> = keys.into_iter().map(|key| format!("{VOLUMES}/{key}")).collect();
    try_join_all(paths.iter().map(|path| gateway.snapshot(path))).await.map(drop).map_err(trouble)
}

pub(super) async fn restore(gateway: &Gateway, layout: &Layout) -> Result<(), RuntimeError> {
    let paths: Vec<String> = layout.volumes.iter().map(|key| format!("{VOLUMES}/{key}")).collect();
    // None may still be at work when the next reset begins.
    join_all(paths.iter().map(|path| gateway.restore(path)))
        .await
        .into_iter()
        .try_for_each(|it| it.map_err(trouble))
}

fn volume(name: &str, target: &str, no_copy: bool) -> Mount {
    Mount {
        typ: Some(MountType::VOLUME),
        source: Some(name.to_owned()),
        target: Some(target.to_owned()),
        volume_options: Some(MountVolumeOptions { no_copy: Some(no_copy), ..Default::default() }),
        ..Default::default()
    }
}

pub(super) fn bind(source: &str, target: &str, read_only: bool) -> Mount {
    Mount {
        typ: Some(MountType::BIND),
        source: Some(source.to_owned()),
        target: Some(target.to_owned()),
        read_only: Some(read_only),
        ..Default::default()
    }
}

/// Puts a snapshot, or else the private copies of bind mounts, into the volumes, through the gateway's container.
/// An upload that was dropped half way would go on moving the shared position in its archive, so run
/// this to its end.
pub(super) async fn fill(
    prepared: Arc<Prepared>,
    snapshot: Option<Arc<Snapshot>>,
    gateway: String,
) -> Result<(), RuntimeError> {
    let docker = &prepared.run.scope.docker;
    let filled = async {
        for Archive(file) in snapshot.as_ref().map_or(&prepared.seeds, |it| &it.archives) {
            let mut file = file.lock().await;
            file.rewind().await?;
            let content = ReaderStream::with_capacity(file.try_clone().await?, 1 << 20);
            docker.upload_to_container(&gateway, into(VOLUMES), bollard::body_try_stream(content)).await?;
        }
        let seeds = prepared.run.project.model.seeds.iter().enumerate();
        let missing: Vec<PathBuf> = seeds
            .flat_map(|(index, seed)| {
                seed.missing.iter().map(move |path| Path::new(&seed_volume(index)).join(path))
            })
            .collect();
        if !missing.is_empty() && snapshot.is_none() {
            let content = bollard::body_full(directories(&missing)?.into());
            docker.upload_to_container(&gateway, into(VOLUMES), content).await?;
        }
        Ok(())
    };
    filled.await.map_err(|error| failed("make the private copy of a bind mount", &error))
}

pub(super) fn into(directory: &str) -> Option<UploadToContainerOptions> {
    Some(UploadToContainerOptions { path: directory.to_owned(), ..Default::default() })
}

fn directories(paths: &[PathBuf]) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for path in paths {
        let mut header = header(0, 0o755);
        header.set_entry_type(tar::EntryType::Directory);
        archive.append_data(&mut header, path, io::empty())?;
    }
    archive.into_inner()
}

/// A tar archive in a file without a name, so that no copy of the user's data outlives the process.
pub(super) struct Archive(tokio::sync::Mutex<tokio::fs::File>);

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
