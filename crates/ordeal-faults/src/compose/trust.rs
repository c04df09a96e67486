//! Makes a container trust the run's authority. The image stays as it is.
//!
//! Libraries bring bundles of their own and heed no variable, so every bundle in the container gets the certificate.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use bollard::errors::Error;
use bollard::models::{ContainerCreateBody, Mount, MountType};
use futures_util::TryStreamExt;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::runtime::Handle;
use tokio::sync::OnceCell;
use tokio_util::io::StreamReader;

use super::generation::Generation;
use super::instance::Instance;
use super::layout::Backing;
use super::scope::{Scope, remove_container};
use super::{lock, volumes};
use crate::agent_image::header;
use crate::links::trust::{self, FOLDER, Roots};

const LARGEST_STORE: u64 = 4 << 20;
/// A file with fewer certificates is a service's own chain, unless its name says otherwise.
const FEWEST_IN_A_BUNDLE: usize = 10;
const BUNDLE_NAMES: [&str; 4] = ["ca-certificates.crt", "ca-bundle.crt", "tls-ca-bundle.pem", "cacert.pem"];

/// What each image has, read once for a run.
#[derive(Default)]
pub(super) struct Stores(Mutex<HashMap<String, Arc<OfImage>>>);

type OfImage = OnceCell<Arc<[Store]>>;

struct Store {
    path: PathBuf,
    header: tar::Header,
    /// `None` for one of Java's.
    text: Option<Vec<u8>>,
    roots: Roots,
}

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
        generation: &Generation,
        instance: &Instance,
        authority: &'a [u8],
    ) -> Result<Self, Error> {
        let (prepared, host) = (&generation.prepared, instance.spec.container.host_config.as_ref());
        let image = &prepared.images[&instance.spec.name].id;
        let cell = lock(&prepared.stores.0).entry(image.clone()).or_default().clone();
        let stores =
            cell.get_or_try_init(|| read_image(&generation.scope, image, &instance.name)).await?.clone();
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

async fn read_image(scope: &Scope, image: &str, instance: &str) -> Result<Arc<[Store]>, Error> {
    let body = ContainerCreateBody {
        image: Some(image.to_owned()),
        cmd: Some(vec!["never-started".to_owned()]),
        ..Default::default()
    };
    let id = scope.create_container(&format!("stores-{instance}"), body).await?;
    let files = Blocking(
        Box::pin(StreamReader::new(scope.docker.export_container(&id).map_err(io::Error::other))),
        Handle::current(),
    );
    let stores = tokio::task::spawn_blocking(|| find_stores(files)).await.map_err(io::Error::other)??;
    remove_container(&scope.docker, &id).await?;
    Ok(stores.into())
}

fn find_stores(files: impl Read) -> io::Result<Vec<Store>> {
    let mut stores = Vec::new();
    for entry in tar::Archive::new(io::BufReader::with_capacity(1 << 18, files)).entries()? {
        let mut entry = entry?;
        let (path, header) = (entry.path()?.into_owned(), entry.header().clone());
        let is_javas = path.ends_with("cacerts");
        let may_be_pem = path.extension().is_some_and(|it| it == "pem" || it == "crt");
        if !(is_javas || may_be_pem) || !header.entry_type().is_file() || entry.size() > LARGEST_STORE {
            continue;
        }
        let mut content = Vec::new();
        entry.read_to_end(&mut content)?;
        let roots = if is_javas { trust::in_key_store(&content) } else { trust::in_bundle(&content) };
        let is_named = is_javas || BUNDLE_NAMES.iter().any(|name| path.ends_with(name));
        if roots.len() >= if is_named { 1 } else { FEWEST_IN_A_BUNDLE } {
            stores.push(Store { path, header, text: (!is_javas).then_some(content), roots });
        }
    }
    Ok(stores)
}

struct Blocking<R>(R, Handle);

impl<R: AsyncRead + Unpin> Read for Blocking<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.block_on(self.0.read(buffer))
    }
}
