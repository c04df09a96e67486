//! The project's chores.
#![allow(clippy::print_stderr, clippy::print_stdout, reason = "this is a command-line program")]

mod alone;
mod apps;
mod bench;
mod binaries;
mod cluster;
mod defects;
mod demo;
mod dist;
mod engines;
mod images;
mod install;
mod measured;
mod shell;
mod signals;
mod soak;
mod test;
#[cfg(test)]
mod tidy;

use std::path::{Path, PathBuf};

use binaries::Binaries;
use clap::Parser;

/// The project's chores.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build everything and show the whole loop on two fixtures
    Demo,
    /// Build the fixtures' images and run the tests
    Test(test::Options),
    /// Run a command beside a one-node Kubernetes that has the fixtures' images
    Cluster {
        /// The program and its arguments
        #[arg(last = true, required = true)]
        command: Vec<String>,
    },
    /// Write a release's archives and wheels to target/dist
    Dist(dist::Options),
    /// Start other container engines, and run the tests that every engine must pass
    Engines {
        /// By default, all
        kinds: Vec<engines::Kind>,
    },
    /// Install `ordeal` in each way that users can, and run the whole loop with it
    Install(install::Options),
    /// Explore each defect of the corpus and its fix, and print the table for the docs
    Defects(defects::Options),
    /// Install third-party applications, explore each, and print the table for the docs
    Apps(apps::Options),
    /// Count false findings on the correct fixtures, and misses on the broken shops
    Soak(soak::Options),
    /// Measure Ordeal beside other ways of doing the same, and print the table for the docs
    Bench(bench::Options),
    /// Send signals to a run at seeded moments, and check what each leaves behind
    Signals(signals::Options),
    /// Check that each crate builds by itself, with and without its default features
    Alone,
    /// Build the fixtures' container images, without a registry
    Images {
        /// The images to build; by default, all that the tests need
        names: Vec<images::Image>,
        /// Only those that hold none of our programs, which needs no compiler
        #[arg(long, conflicts_with = "names")]
        servers: bool,
    },
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Demo => demo::run(),
        Task::Test(options) => test::run(&options),
        Task::Cluster { command } => {
            let cluster = cluster::Cluster::start(&Binaries::build()?)?;
            anyhow::ensure!(
                cluster.command(&command[0])?.args(&command[1..]).status()?.success(),
                "the command failed"
            );
            Ok(())
        }
        Task::Dist(options) => dist::run(&options),
        Task::Engines { kinds } => engines::run(&kinds),
        Task::Install(options) => install::run(&options),
        Task::Defects(options) => defects::run(&options),
        Task::Apps(options) => apps::run(&options),
        Task::Bench(options) => bench::run(&options),
        Task::Soak(options) => soak::run(&options),
        Task::Signals(options) => signals::run(&options),
        Task::Alone => alone::run(),
        Task::Images { servers: true, .. } => images::build_servers(),
        Task::Images { names, .. } => images::build(&names, &Binaries::build()?),
    }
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
