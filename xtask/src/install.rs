//! Installs `ordeal` as users do, and runs the whole loop with it outside the checkout.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::binaries::Binaries;
use crate::demo::{self, App, heading};
use crate::{shell, workspace};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Build without optimisation, which takes a third of the time
    #[arg(long)]
    debug: bool,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let (outside, fixtures) = (tempfile::tempdir()?, Binaries::build()?);
    let runner = demo::choose_runner(&fixtures)?;
    let from_git = vec![
        "--locked".to_owned(),
        format!("--git=file://{}", workspace().display()),
        "ordeal-cli".to_owned(),
    ];
    for (name, source) in [("git", from_git), ("crates", from_packages(outside.path())?)] {
        heading(&format!("cargo install {}", source.join(" ")));
        let root = outside.path().join(name);
        let mut install = shell::cargo();
        // One folder serves both builds, and later runs.
        install.current_dir(outside.path()).arg("install").args(source).arg("--root").arg(&root);
        install
            .arg("--target-dir")
            .arg(workspace().join("target/install"))
            .args(options.debug.then_some("--debug"));
        ensure!(install.status()?.success(), "it cannot be installed from {name}");

        let binary = root.join("bin/ordeal");
        let app = App::copy(&binary, &fixtures, runner, "compose_e2e", &root)?;
        app.find_and_fix("buggy", "fixed", "degraded")?;
        app.run("fixed", &["strength"], 0, &["Strength: protective", "report.html"])?;
    }
    heading("Both installations run the whole loop.");
    Ok(())
}

/// Unpacks what `cargo package` makes, and gives the arguments that install from that alone.
fn from_packages(outside: &Path) -> Result<Vec<String>> {
    let crates: Vec<PathBuf> =
        fs::read_dir(workspace().join("crates"))?.flatten().map(|entry| entry.path()).collect();
    let names: Vec<String> =
        crates.iter().map(|path| path.file_name().unwrap_or_default().display().to_string()).collect();
    let mut package = shell::cargo();
    package.args(["package", "--locked", "--no-verify", "--allow-dirty", "--target-dir"]).arg(outside);
    shell::output(package.args(names.iter().map(|name| format!("--package={name}"))))?;
    let mut arguments = Vec::new();
    for name in &names {
        let versioned = format!("{name}-{}", env!("CARGO_PKG_VERSION"));
        shell::output(
            Command::new("tar").current_dir(outside).arg("-xzmf").arg(format!("package/{versioned}.crate")),
        )?;
        let path = outside.join(versioned).display().to_string();
        arguments.push(match name.as_str() {
            "ordeal-cli" => format!("--path={path}"),
            // In place of the registry, which does not have them yet.
            _ => format!("--config=patch.crates-io.{name}.path='{path}'"),
        });
    }
    Ok(arguments)
}
