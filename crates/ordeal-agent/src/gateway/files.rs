//! Reads, remembers and restores what is in the volumes that the gateway mounts.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::control::wire;
use crate::mirror::{self, Stamp};
use crate::{Error, Tunnel};

pub(super) struct Files {
    volumes: PathBuf,
    store: PathBuf,
    snapshots: Mutex<HashMap<PathBuf, Snapshot>>,
    taken: AtomicU64,
}

#[derive(Clone)]
struct Snapshot {
    copy: PathBuf,
    /// When the directory was last known to equal the copy.
    equal_at: Stamp,
}

impl Files {
    pub(super) fn new(volumes: PathBuf, store: PathBuf) -> Self {
        Self { volumes, store, snapshots: Mutex::default(), taken: AtomicU64::new(0) }
    }

    /// Says whether the file exists and, if so, sends it through a tunnel.
    pub(super) async fn send(&self, path: &str, mut runner: TcpStream) -> io::Result<()> {
        let file = self.open(path).await;
        wire::answer(&mut runner, file.as_ref().map(Option::is_some).map_err(Error::clone)).await?;
        let Ok(Some(file)) = file else { return Ok(()) };
        let mut tunnel = Tunnel::new(runner);
        match tokio::io::copy_buf(&mut tokio::io::BufReader::with_capacity(1 << 17, file), &mut tunnel).await
        {
            Ok(_) => tunnel.shutdown().await,
            Err(cause) => {
                tunnel.abort().await;
                Err(cause)
            }
        }
    }

    /// Does slow work on a thread of its own.
    pub(super) async fn apart(
        self: &Arc<Self>,
        path: String,
        work: fn(&Self, &str) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let files = self.clone();
        let done = tokio::task::spawn_blocking(move || work(&files, &path)).await;
        done.map_err(|cause| Error::failed("copy files", cause))?
    }

    pub(super) fn snapshot(&self, path: &str) -> Result<(), Error> {
        let directory = self.directory(path)?;
        let copy = self.store.join(self.taken.fetch_add(1, Ordering::Relaxed).to_string());
        let failed = |cause| Error::failed(format!("take a snapshot of {path}"), cause);
        std::fs::create_dir_all(&copy)
            .and_then(|()| mirror::mirror(&directory, &copy, None))
            .map_err(failed)?;
        let replaced = self.snapshots.lock().insert(directory, Snapshot { copy, equal_at: Stamp::now() });
        replaced.map_or(Ok(()), |old| std::fs::remove_dir_all(old.copy)).map_err(failed)
    }

    pub(super) fn restore(&self, path: &str) -> Result<(), Error> {
        let directory = self.directory(path)?;
        let snapshot = self.snapshots.lock().get(&directory).cloned();
        let Snapshot { copy, equal_at } =
            snapshot.ok_or_else(|| Error::Invalid(format!("{path} has no snapshot; take one first")))?;
        mirror::mirror(&copy, &directory, Some(equal_at))
            .map_err(|cause| Error::failed(format!("restore {path}"), cause))?;
        self.snapshots.lock().insert(directory, Snapshot { copy, equal_at: Stamp::now() });
        Ok(())
    }

    async fn open(&self, path: &str) -> Result<Option<tokio::fs::File>, Error> {
        let Some(real) = self.resolve(path)? else { return Ok(None) };
        // Opening a pipe would wait for ever.
        if real.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return Err(Error::Invalid(format!("{path} is not a regular file")));
        }
        match tokio::fs::File::open(real).await {
            Ok(file) => Ok(Some(file)),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(Error::failed(format!("read {path}"), cause)),
        }
    }

    fn directory(&self, path: &str) -> Result<PathBuf, Error> {
        let directory = self.resolve(path)?.filter(|real| real.is_dir());
        directory.ok_or_else(|| Error::Invalid(format!("{path} is not a directory in the gateway")))
    }

    /// Follows links, which the application wrote and which may lead anywhere.
    fn resolve(&self, path: &str) -> Result<Option<PathBuf>, Error> {
        let outside = || Error::Invalid(format!("{path} leads outside the volumes"));
        if !Path::new(path).starts_with(&self.volumes) {
            return Err(outside());
        }
        match std::fs::canonicalize(path) {
            Ok(real) if real.starts_with(&self.volumes) => Ok(Some(real)),
            Ok(_) => Err(outside()),
            // A link may mean something else in the service, so its target may well exist there.
            Err(_)
                if Path::new(path)
                    .ancestors()
                    .take_while(|part| *part != self.volumes)
                    .any(Path::is_symlink) =>
            {
                Err(outside())
            }
            Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            Err(cause) => Err(Error::failed(format!("find {path}"), cause)),
        }
    }
}
