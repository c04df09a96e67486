//! Images that are made of this machine's own programs and C library.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::root::{BUSYBOX, Root};
use crate::{shell, workspace};

/// Names a folder with the fixtures' binaries, already built.
const BIN_DIR: &str = "ORDEAL_FIXTURE_BIN_DIR";

/// Files of this machine, by their path in the image.
pub(super) struct Files(BTreeMap<PathBuf, PathBuf>);

impl Files {
    /// BusyBox, and the libraries that a Rust program needs.
    pub(super) fn base() -> Result<Self> {
        let busybox = busybox().context("`busybox` was not found; run `apt-get install busybox-static`")?;
        let mut files = Self::runtime()?;
        files.add_program(busybox, BUSYBOX.into())?;
        Ok(files)
    }

    /// One of the workspace's binaries. It runs without BusyBox, which comes along if it is there.
    pub(super) fn fixture(package: &str) -> Result<Self> {
        let mut files = if busybox().is_some() { Self::base()? } else { Self::runtime()? };
        files.add_program(binary(package)?, Path::new("usr/local/bin").join(package))?;
        Ok(files)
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
        for library in libraries(&env::current_exe()?)? {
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

/// Finds or builds a package's binary.
fn binary(package: &str) -> Result<PathBuf> {
    if let Some(folder) = env::var_os(BIN_DIR) {
        let path = Path::new(&folder).join(package);
        ensure!(path.is_file(), "{} does not exist; build it, or unset {BIN_DIR}", path.display());
        return Ok(path);
    }
    eprintln!("compiling {package}");
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(workspace());
    cargo.args(["build", "--message-format=json-render-diagnostics", "--package", package]);
    shell::output(&mut cargo)?
        .lines()
        .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok())
        .filter(|message| message["target"]["name"] == package)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .with_context(|| format!("cargo built no binary named {package}"))
}
