//! What an image takes from PyPI and conda-forge.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::root::Root;
use crate::shell;

/// Installs what a recipe's files `pypi` and `conda` list, under `/opt/pypi` and `/opt/conda`.
pub(super) fn install(recipe: &Path, root: &Root) -> Result<()> {
    let (pypi, conda, target) = (recipe.join("pypi"), recipe.join("conda"), root.path().join("opt"));
    if pypi.exists() {
        // Wheels are chosen for this machine's Python, so that has to be Debian's version.
        let mut pip = Command::new("python3");
        pip.args(["-m", "pip", "install", "--requirement"]).arg(pypi);
        shell::output(pip.arg("--target").arg(target.join("pypi")))?;
    }
    if conda.exists() {
        let mut micromamba = Command::new("micromamba");
        micromamba.args(["create", "--yes", "--channel=conda-forge", "--file"]).arg(conda);
        shell::output(micromamba.arg("--prefix").arg(target.join("conda")))?;
    }
    Ok(())
}
