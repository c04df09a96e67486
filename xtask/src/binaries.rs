//! Builds `ordeal` and the fixtures' programs.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value as Json;

use crate::shell;

/// Names a folder in which they are built already.
const BIN_DIR: &str = "ORDEAL_BIN_DIR";

const PACKAGES: [&str; 3] = ["-pordeal-cli", "-pfixture-shop", "-pfixture-compose-e2e"];
const PROGRAMS: [&str; 3] = ["--bin=ordeal", "--bin=fixture-shop", "--bin=fixture-compose-e2e"];

/// The folder that holds them.
pub(crate) struct Binaries(PathBuf);

impl Binaries {
    pub(crate) fn build() -> Result<Self> {
        Self::from_cargo(&[&["build"], &PACKAGES[..]].concat())
    }

    pub(crate) fn build_optimised() -> Result<Self> {
        Self::from_cargo(&[&["build", "--release"], &PACKAGES[..]].concat())
    }

    /// The tests turn on more features, so building both ways would compile everything twice.
    pub(crate) fn build_with_tests() -> Result<Self> {
        Self::from_cargo(&[&["build", "--workspace", "--tests"], &PROGRAMS[..]].concat())
    }

    fn from_cargo(arguments: &[&str]) -> Result<Self> {
        if let Some(folder) = std::env::var_os(BIN_DIR) {
            return Ok(Self(std::path::absolute(folder)?));
        }
        let mut cargo = shell::cargo();
        cargo.args(arguments).args(["--locked", "--message-format=json-render-diagnostics"]);
        let messages = shell::output(cargo.stderr(Stdio::inherit()))?;
        let mut artifacts = messages.lines().filter_map(|line| serde_json::from_str::<Json>(line).ok());
        let ordeal = artifacts.find(|it| it["target"]["name"] == "ordeal" && it["profile"]["test"] == false);
        let folder = ordeal.and_then(|it| Some(Path::new(it["executable"].as_str()?).parent()?.to_owned()));
        folder.map(Self).context("cargo built no `ordeal`")
    }

    /// `PATH` with these in front, which is how the fixtures run as processes.
    pub(crate) fn on_path(&self) -> Result<OsString> {
        shell::path_with(&self.0)
    }

    pub(crate) fn path(&self, name: &str) -> Result<PathBuf> {
        let path = self.0.join(name);
        ensure!(path.is_file(), "{} does not exist; build it, or unset {BIN_DIR}", path.display());
        Ok(path)
    }
}

/// A command that runs Ordeal in a folder, on one variant of the app there.
pub(crate) fn ordeal(binary: &Path, folder: &Path, variant: &str) -> Command {
    let mut command = Command::new(binary);
    command.current_dir(folder).env("VARIANT", variant);
    command
}
