//! Installs `ordeal` as users do, and runs the whole loop with it outside the checkout.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::binaries::Binaries;
use crate::demo::{self, App, heading};
use crate::{dist, shell, workspace};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// By default, all. The archive and the wheel are those of `cargo xtask dist`
    sources: Vec<Source>,
    /// Build without optimisation, which takes a third of the time
    #[arg(long)]
    debug: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Source {
    Archive,
    Wheel,
    Git,
    Crates,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let fixtures = Binaries::build()?;
    let runner = demo::choose_runner(&fixtures)?;
    for &source in if options.sources.is_empty() { Source::value_variants() } else { &options.sources } {
        heading(&format!("From: {source:?}"));
        let outside = tempfile::tempdir()?;
        let root = outside.path();
        ensure!(
            installer(source, root, options.debug)?.current_dir(root).status()?.success(),
            "it cannot be installed"
        );
        let binary = root.join("bin/ordeal");
        let shop = App::copy(&binary, &fixtures, runner, "shop", root)?;
        shop.find_and_fix("double_charge", "correct", "charged_once broke: 2 charges")?;
    }
    heading("Each installation runs the whole loop.");
    Ok(())
}

/// A command that makes `bin/ordeal` below `root`.
fn installer(source: Source, root: &Path, is_debug: bool) -> Result<Command> {
    let from_source = |arguments: Vec<String>| {
        let mut cargo = shell::cargo();
        cargo.arg("install").args(arguments).arg("--root").arg(root).env_remove("ORDEAL_AGENT_TARGET_DIR");
        // One folder serves both builds, and later runs.
        cargo.arg("--target-dir").arg(workspace().join("target/install")).args(is_debug.then_some("--debug"));
        cargo
    };
    Ok(match source {
        Source::Archive => {
            let mut script = Command::new("sh");
            script.arg(workspace().join("install.sh")).arg(format!("file://{}", dist::folder().display()));
            script.arg(env!("CARGO_PKG_VERSION")).arg(root.join("bin"));
            script
        }
        Source::Wheel => {
            let mut pip = Command::new("python3");
            pip.args(["-m", "pip", "install", "--no-index", "ordeal-cli", "--find-links"])
                .arg(dist::folder());
            pip.arg("--prefix").arg(root);
            pip
        }
        Source::Git => from_source(vec![
            "--locked".to_owned(),
            format!("--git=file://{}", workspace().display()),
            "ordeal-cli".to_owned(),
        ]),
        Source::Crates => from_source(from_packages(root)?),
    })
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
    let unpacked = |name: &str| outside.join(format!("{name}-{}", env!("CARGO_PKG_VERSION")));
    // In place of the registry, which does not have them yet.
    let mut patches = "[patch.crates-io]\n".to_owned();
    for name in &names {
        let archive = format!("package/{name}-{}.crate", env!("CARGO_PKG_VERSION"));
        shell::output(Command::new("tar").current_dir(outside).arg("-xzmf").arg(archive))?;
        patches += &format!("{name}.path = '{}'\n", unpacked(name).display());
    }
    fs::create_dir_all(outside.join(".cargo"))?;
    fs::write(outside.join(".cargo/config.toml"), patches)?;
    // These two are built with their own lock files, which have to name the patches.
    for name in ["ordeal-agent", "ordeal-cli"] {
        shell::output(shell::cargo().current_dir(unpacked(name)).args(["update", "--workspace"]))?;
    }
    let arguments = vec![format!("--path={}", unpacked("ordeal-cli").display())];
    Ok(arguments)
}
