//! The `ordeal` binary: arguments, progress and exit codes.

mod arguments;
mod commands;
mod console;
mod error;
mod imported;
#[cfg(test)]
mod manual;
mod project;
mod publish;
mod runs;
mod supervise;
mod worktree;

use std::process::ExitCode;

use clap::Parser;

#[tokio::main]
async fn main() -> ExitCode {
    let arguments = arguments::Arguments::parse();
    let console = console::Console::new(&arguments);
    commands::run(&arguments, console).await.unwrap_or_else(|error| console.fail(&error)).into()
}
