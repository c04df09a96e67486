//! A private folder that does not outlive Ordeal.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;
use tokio::process::Child;

use crate::group;

pub(super) struct Folder {
    folder: TempDir,
    /// Removes it if Ordeal is killed.
    _sweeper: Child,
}

impl Folder {
    pub(super) fn new() -> io::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("ordeal-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()?;
        // The pause lets the processes die first.
        let mut sweeper = group::when_ordeal_ends("sleep 1; rm -rf -- \"$1\"");
        Ok(Self { _sweeper: sweeper.arg(folder.path()).kill_on_drop(true).spawn()?, folder })
    }

    pub(super) fn path(&self) -> &Path {
        self.folder.path()
    }
}
