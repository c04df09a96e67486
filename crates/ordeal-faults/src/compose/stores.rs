//! Finds the certificate stores in an image.

use std::collections::HashMap;
use std::io;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use bollard::errors::Error;
use bollard::models::ContainerCreateBody;
use futures_util::TryStreamExt;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::runtime::Handle;
use tokio::sync::OnceCell;
use tokio_util::io::StreamReader;

use super::scope::{Scope, remove_container};
use crate::links::trust;
use crate::links::trust::Roots;

const LARGEST_STORE: u64 = 4 << 20;
/// A file with fewer certificates is a service's own chain, unless its name says otherwise.
const FEWEST_IN_A_BUNDLE: usize = 10;
const BUNDLE_NAMES: [&str; 4] = ["ca-certificates.crt", "ca-bundle.crt", "tls-ca-bundle.pem", "cacert.pem"];

/// What each image has, read once for a run.
#[derive(Default)]
pub(super) struct Stores(Mutex<HashMap<String, Arc<OfImage>>>);

impl Stores {
    pub(super) async fn of(&self, scope: &Scope, image: &str, instance: &str) -> Result<Arc<[Store]>, Error> {
        let cell = self.0.lock().entry(image.to_owned()).or_default().clone();
        cell.get_or_try_init(|| read_image(scope, image, instance)).await.cloned()
    }
}

type OfImage = OnceCell<Arc<[Store]>>;

pub(super) struct Store {
    pub(super) path: PathBuf,
    pub(super) header: tar::Header,
    /// `None` for one of Java's.
    pub(super) text: Option<Vec<u8>>,
    pub(super) roots: Roots,
}

pub(super) async fn read_image(scope: &Scope, image: &str, instance: &str) -> Result<Arc<[Store]>, Error> {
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
