//! Images that are made of this machine's own programs and C library.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::root::{BUSYBOX, Root};
use crate::shell;

/// Files of this machine, by their path in the image.
pub(super) struct Files(BTreeMap<PathBuf, PathBuf>);

impl Files {
    /// The libraries that a Rust program needs, and BusyBox if this machine has it.
    pub(super) fn base() -> Result<Self> {
        let mut files = Self::runtime()?;
        busybox().map_or(Ok(()), |busybox| files.add_program(busybox, BUSYBOX.into()))?;
        Ok(files)
    }

    /// One of the workspace's binaries. It runs without BusyBox, which comes along if it is there.
    pub(super) fn fixture(program: PathBuf) -> Result<Self> {
        let mut files = Self::base()?;
        let installed =
            Path::new("usr/local/bin").join(program.file_name().context("a program has no name")?);
        files.add_program(program, installed)?;
        Ok(files)
    }

    /// Whether it holds no program at all, as `base` does on a machine without BusyBox.
    pub(super) fn lacks_shell(&self) -> bool {
        !self.0.keys().any(|path| path == Path::new(BUSYBOX) || path.starts_with("usr/local/bin"))
    }

    pub(super) fn sources(&self) -> impl Iterator<Item = &Path> {
        self.0.values().map(PathBuf::as_path)
    }

    pub(super) fn install(&self, root: &Root) -> Result<()> {
        self.0.iter().try_for_each(|(to, from)| root.copy(from, to))
    }

    /// This program's own libraries, and the parts of glibc that others link or load by name.
    fn runtime() -> Result<Self> {
        ensure!(cfg!(target_os = "linux"), "this image takes the host's C library, so build it on Linux");
        let mut files = Self(BTreeMap::new());
        // Building the tests replaces this program's file while it runs.
        let running = PathBuf::from(format!("/proc/{}/exe", std::process::id()));
        for library in libraries(&running)? {
            let siblings = ["libm.so.6", "libresolv.so.2", "libnss_dns.so.2", "libnss_files.so.2"];
            for sibling in siblings.map(|name| library.with_file_name(name)) {
                files.add_library(sibling);
            }
            files.add_library(library);
        }
        Ok(files)
    }

    fn add_program(&mut self, from: PathBuf, to: PathBuf) -> Result<()> {
        for library in libraries(&from)? {
            self.add_library(library);
        }
        self.0.insert(to, from);
        Ok(())
    }

    fn add_library(&mut self, path: PathBuf) {
        if path.is_file() {
            self.0.insert(path.components().skip(1).collect(), path);
        }
    }
}

fn busybox() -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join("busybox")).find(|path| path.is_file())
}

/// The shared libraries that a program loads.
fn libraries(program: &Path) -> Result<Vec<PathBuf>> {
    let listing = match shell::output(Command::new("ldd").arg(program).env("LC_ALL", "C")) {
        Err(error) if error.to_string().contains("not a dynamic executable") => String::new(),
        listing => listing?,
    };
    Ok(listing.split_whitespace().filter(|word| word.starts_with('/')).map(PathBuf::from).collect())
}
