//! The project's chores.
#![allow(clippy::print_stderr, clippy::print_stdout, reason = "this is a command-line program")]

mod images;
mod shell;

use std::path::Path;

use clap::Parser;

/// The project's chores.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build the fixtures' container images, without a registry
    Images {
        /// The images to build; all of them by default
        names: Vec<images::Image>,
    },
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Images { names } => images::build(&names),
    }
}

/// The top of the repository.
fn workspace() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}
