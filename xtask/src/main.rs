//! The project's chores.
#![allow(clippy::print_stderr, clippy::print_stdout, reason = "this is a command-line program")]

mod binaries;
mod defects;
mod demo;
mod images;
mod shell;

use std::path::{Path, PathBuf};

use binaries::Binaries;
use clap::Parser;

/// The project's chores.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build everything and show the whole loop on two fixtures
    Demo,
    /// Build the fixtures' images and run every test
    Test {
        /// Further arguments for `cargo test`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Explore each defect of the corpus and its fix, and print the table for the docs
    Defects(defects::Options),
    /// Build the fixtures' container images, without a registry
    Images {
        /// The images to build; all of them by default
        names: Vec<images::Image>,
    },
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Demo => demo::run(),
        Task::Test { arguments } => test(&arguments),
        Task::Defects(options) => defects::run(&options),
        Task::Images { names } => images::build(&names, &Binaries::build()?),
    }
}

fn test(arguments: &[String]) -> anyhow::Result<()> {
    images::build(&[], &Binaries::build_with_tests()?)?;
    let status = shell::cargo().args(["test", "--locked", "--workspace"]).args(arguments).status()?;
    anyhow::ensure!(status.success(), "the tests failed");
    Ok(())
}

/// An empty folder under `target`, which stays for a look afterwards.
fn scratch(name: &str) -> anyhow::Result<PathBuf> {
    let folder = workspace().join("target").join(name);
    if folder.exists() {
        std::fs::remove_dir_all(&folder)?;
    }
    std::fs::create_dir_all(&folder)?;
    Ok(folder)
}

/// The top of the repository.
fn workspace() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}
