//! Runs other programs.

use std::io::ErrorKind;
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
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(crate::workspace());
    cargo
}

fn how_to_get(program: &str) -> &'static str {
    match program {
        "docker" => "install Docker Engine and its command-line client",
        "apt-get" | "dpkg-deb" => "this image is made of Debian's packages, so build it on Debian",
        "ldd" => "this image takes the host's C library, so build it on Linux with glibc",
        _ => "install it, or add its folder to PATH",
    }
}
