//! The private volumes of one copy.

use std::collections::{BTreeSet, HashMap};

use bollard::models::{Mount, MountTmpfsOptions, MountType, MountVolumeOptions};
use bollard::query_parameters::UploadToContainerOptions;
use futures_util::future::{join_all, try_join_all};
use ordeal_agent::Gateway;
use ordeal_agent::launch::{SNAPSHOTS, VOLUMES};

use super::engine::Engine;
use super::layout::{Backing, Layout, Mounted};
use super::scope::Scope;
use crate::RuntimeError;
use crate::agent::trouble;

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

pub(super) fn into(directory: &str) -> Option<UploadToContainerOptions> {
    Some(UploadToContainerOptions { path: directory.to_owned(), ..Default::default() })
}
