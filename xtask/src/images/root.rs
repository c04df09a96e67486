//! The file tree of an image, while it is put together.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell;

/// Where an image has BusyBox.
pub(super) const BUSYBOX: &str = "usr/bin/busybox";

/// A folder that becomes an image's `/`.
pub(super) struct Root(PathBuf);

impl Root {
    /// Lays out what every Linux program expects, with `/bin` and its kin merged into `/usr`.
    pub(super) fn create(path: PathBuf) -> Result<Self> {
        for folder in ["etc", "root", "run", "tmp", "usr/local/bin", "var"] {
            fs::create_dir_all(path.join(folder))?;
        }
        for folder in ["bin", "sbin", "lib", "lib64"] {
            let merged = Path::new("usr").join(folder);
            fs::create_dir(path.join(&merged))?;
            symlink(merged, path.join(folder))?;
        }
        symlink("../run", path.join("var/run"))?;
        fs::set_permissions(path.join("tmp"), fs::Permissions::from_mode(0o1777))?;
        let users = "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n";
        fs::write(path.join("etc/passwd"), users)?;
        fs::write(path.join("etc/group"), "root:x:0:\nnogroup:x:65534:\n")?;
        fs::write(path.join("etc/nsswitch.conf"), "hosts: files dns\n")?;
        Ok(Self(path))
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }

    /// Copies a file of this machine to a relative path in the image.
    pub(super) fn copy(&self, from: &Path, to: &Path) -> Result<()> {
        let to = self.0.join(to);
        fs::create_dir_all(to.parent().unwrap_or(&self.0))?;
        fs::copy(from, to).with_context(|| format!("cannot copy {}", from.display()))?;
        Ok(())
    }

    /// Lets BusyBox, if the image has it, stand in for every command that is missing.
    pub(super) fn link_busybox_applets(&self) -> Result<()> {
        let busybox = self.0.join(BUSYBOX);
        if !busybox.exists() {
            return Ok(());
        }
        for applet in shell::output(Command::new(&busybox).arg("--list"))?.lines() {
            let link = busybox.with_file_name(applet);
            if link.symlink_metadata().is_err() {
                symlink("busybox", link)?;
            }
        }
        Ok(())
    }
}
