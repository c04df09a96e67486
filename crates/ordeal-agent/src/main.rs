//! The agent's program, which `ordeal-faults` embeds.

use std::process::ExitCode;

#[expect(clippy::print_stderr, reason = "a container's log is where its failure to start is read")]
fn main() -> ExitCode {
    match ordeal_agent::run(std::env::args_os().skip(1).map(|arg| arg.to_string_lossy().into_owned())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("ordeal-agent: {error}");
            ExitCode::FAILURE
        }
    }
}
