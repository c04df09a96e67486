//! Images that are made of Debian's packages.
//!
//! The machine's own apt resolves and downloads them. They are unpacked and not installed, which
//! needs no root and takes seconds; a recipe's `prepare.sh` does the little that is then missing.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::files_in;
use super::root::Root;
use crate::shell;

/// Dependencies that only install scripts and init systems use.
const NEVER_NEEDED: [&str; 12] = [
    "adduser",
    "debconf",
    "dpkg",
    "init-system-helpers",
    "libperl*",
    "passwd",
    "perl*",
    "systemd*",
    "tar",
    "ucf",
    "usr-is-merged",
    "usrmerge",
];
const DOCUMENTATION: [&str; 4] =
    ["./usr/share/doc", "./usr/share/info", "./usr/share/locale", "./usr/share/man"];

/// Unpacks BusyBox and the packages of a list, with their dependencies.
///
/// The list has a name on each line. `-name` or `-prefix*` leaves a dependency out.
pub(super) fn install(list: &str, root: &Root) -> Result<()> {
    let lines = list.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let (unwanted, wanted): (Vec<_>, Vec<_>) = lines.partition(|line| line.starts_with('-'));
    let unwanted: Vec<_> = unwanted.iter().map(|line| &line[1..]).chain(NEVER_NEEDED).collect();

    let downloads = tempfile::tempdir()?;
    if download(&wanted, &unwanted, downloads.path(), &[]).is_err() {
        // The machine's package lists are stale or absent, and only root may update those.
        let lists = tempfile::tempdir()?;
        std::fs::create_dir(lists.path().join("partial"))?;
        let options = [
            "-o",
            &format!("Dir::State::Lists={}", lists.path().display()),
            "-o",
            "Dir::Cache::srcpkgcache=",
        ];
        shell::output(apt(&options).arg("update"))
            .and_then(|_| download(&wanted, &unwanted, downloads.path(), &options))
            .context("apt cannot get the packages")?;
    }
    files_in(downloads.path())?.iter().try_for_each(|package| unpack(package, root))
}

fn apt(options: &[&str]) -> Command {
    let mut apt = Command::new("apt-get");
    apt.args(["-o", "Dir::Cache::pkgcache="]).args(options);
    apt
}

fn download(wanted: &[&str], unwanted: &[&str], folder: &Path, options: &[&str]) -> Result<()> {
    // With no record of what is installed, apt plans for every dependency.
    let plan = shell::output(
        apt(options)
            .args(["install", "--simulate", "--no-install-recommends", "busybox-static"])
            .args(["-o", "Dir::State::status=/dev/null"])
            .args(wanted),
    )?;
    let packages = plan
        .lines()
        .filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next())
        .filter(|package| !unwanted.iter().any(|pattern| matches(pattern, package)));
    shell::output(apt(options).arg("download").args(packages).current_dir(folder))?;
    Ok(())
}

fn matches(pattern: &str, package: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == package, |prefix| package.starts_with(prefix))
}

/// `dpkg-deb --extract` would replace the links `/bin` and `/lib` with folders.
fn unpack(package: &Path, root: &Root) -> Result<()> {
    let archive = package.with_extension("tar");
    let file = std::fs::File::create(&archive)?;
    shell::output(Command::new("dpkg-deb").arg("--fsys-tarfile").arg(package).stdout(file))?;
    shell::output(
        Command::new("tar")
            .args(["--extract", "--keep-directory-symlink", "--no-same-owner"])
            .args(DOCUMENTATION.map(|folder| format!("--exclude={folder}")))
            .arg("--file")
            .arg(archive)
            .current_dir(root.path()),
    )?;
    Ok(())
}
