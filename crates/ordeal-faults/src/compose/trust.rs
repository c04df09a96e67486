//! Makes a container trust the run's authority. The image stays as it is.
//!
//! Libraries bring bundles of their own and heed no variable, so every bundle in the container gets the certificate.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bollard::errors::Error;
use bollard::models::{Mount, MountType};

use super::instance::Instance;
use super::layout::Backing;
use super::prepared::Prepared;
use super::scope::Scope;
use super::stores::Store;
use super::volumes;
use crate::agent_image::header;
use crate::links::trust;
use crate::links::trust::{FOLDER, Roots};

/// What is done to one container.
pub(super) struct Trust<'a> {
    authority: &'a [u8],
    stores: Arc<[Store]>,
    /// The places of the container whose files are not the image's.
    mounted: Vec<PathBuf>,
    is_writable: bool,
}

impl<'a> Trust<'a> {
    pub(super) async fn plan(
        prepared: &Prepared,
        scope: &Scope,
        instance: &Instance,
        authority: &'a [u8],
    ) -> Result<Self, Error> {
        let host = instance.spec.container.host_config.as_ref();
        let image = &prepared.images[&instance.spec.name].id;
        let stores = prepared.stores.of(scope, image, &instance.name).await?;
        let mounts = &prepared.layout.mounts[&instance.name];
        // A link in the image could lead a write into a folder of the user's.
        let has_real_folder = mounts.iter().any(|it| matches!(it.backing, Backing::Host(_)) && !it.read_only);
        let is_writable = !has_real_folder && host.is_none_or(|host| host.readonly_rootfs != Some(true));
        Ok(Self {
            authority,
            stores,
            mounted: mounts.iter().map(|it| it.target.clone().into()).collect(),
            is_writable,
        })
    }

    fn can_replace(&self, store: &Store) -> bool {
        self.is_writable
            && !self.mounted.iter().any(|target| Path::new("/").join(&store.path).starts_with(target))
    }

    pub(super) fn add_variables(&self, environment: &mut BTreeMap<String, String>) {
        let for_java = self.stores.iter().any(|store| store.text.is_none() && !self.can_replace(store));
        environment.extend(trust::variables(FOLDER, |name| environment.get(name), for_java));
    }

    /// A volume takes files even if the container's own are read-only.
    pub(super) fn mount() -> Mount {
        Mount { target: Some(FOLDER.to_owned()), typ: Some(MountType::VOLUME), ..Default::default() }
    }

    /// For a container that has not been started.
    pub(super) async fn install(&self, scope: &Scope, container: &str) -> Result<(), Error> {
        let mut roots: Roots = self.stores.iter().flat_map(|store| store.roots.clone()).collect();
        if roots.is_empty() {
            roots = trust::of_this_machine();
        }
        let (mut own, mut replaced) = (tar::Builder::new(Vec::new()), tar::Builder::new(Vec::new()));
        for (name, content) in trust::files(roots, self.authority) {
            own.append_data(&mut header(content.len(), 0o444), name, &content[..])?;
        }
        for store in self.stores.iter().filter(|store| self.can_replace(store)) {
            let content = match &store.text {
                Some(text) => [text, &b"\n"[..], trust::pem(self.authority).as_bytes()].concat(),
                None => {
                    trust::key_store(&store.roots.iter().cloned().chain([self.authority.to_vec()]).collect())
                }
            };
            let mut header = store.header.clone();
            header.set_size(content.len() as u64);
            replaced.append_data(&mut header, &store.path, &content[..])?;
        }
        let upload = |folder, archive: Vec<u8>| {
            scope.docker.upload_to_container(
                container,
                volumes::into(folder),
                bollard::body_full(archive.into()),
            )
        };
        upload(FOLDER, own.into_inner()?).await?;
        if self.is_writable {
            // A read-only mount may hide a store, through a link. The variables still serve then.
            let _ = upload("/", replaced.into_inner()?).await;
        }
        Ok(())
    }
}
