//! Runs other programs.

use std::env;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

/// Runs a command and returns its standard output. A failure carries all that it printed.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = match command.output() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!("`{program}` was not found; {}", how_to_get(&program))
        }
        result => result.with_context(|| format!("cannot run `{program}`"))?,
    };
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{program}` failed ({}):\n{stdout}{stderr}", output.status);
    Ok(stdout.into_owned())
}

/// The cargo that runs this task, at the top of the repository.
pub(crate) fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(crate::workspace());
    without_own_package(cargo)
}

/// `cargo run` describes this package in variables. Build scripts that watch them would all run again.
pub(crate) fn without_own_package(mut command: Command) -> Command {
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|start| name.to_string_lossy().starts_with(start)) {
            command.env_remove(name);
        }
    }
    command
}

pub(crate) fn has(program: &str) -> bool {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join(program).is_file())
}

pub(crate) fn has_docker() -> bool {
    output(Command::new("docker").arg("version")).is_ok()
}

/// `PATH` with a folder in front.
pub(crate) fn path_with(folder: &Path) -> Result<OsString> {
    let rest = env::var_os("PATH").unwrap_or_default();
    Ok(env::join_paths([folder.to_owned()].into_iter().chain(env::split_paths(&rest)))?)
}

fn how_to_get(program: &str) -> &'static str {
    match program {
        "docker" => "install Docker Engine and its command-line client",
        "apt-get" | "dpkg-deb" => "this image is made of Debian's packages, so build it on Debian",
        "ldd" => "this image takes the host's C library, so build it on Linux with glibc",
        _ => "install it, or add its folder to PATH",
    }
}
