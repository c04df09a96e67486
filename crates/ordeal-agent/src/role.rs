//! Starts the agent in the role that its arguments name.

use std::os::fd::AsFd;

use tokio::signal::unix::{SignalKind, signal};

use crate::holder::Post;
use crate::launch::{GATEWAY_PORT, TOKEN_VARIABLE};
use crate::{Error, Token, bridge, gateway, holder, power, sandbox, witness};

const USAGE: &str = "usage: ordeal-agent gateway | holder [--no-syn-queue] | sidecar | keeper | bridge | tracer MOUNTS | witness | sandbox";

pub(crate) fn run(args: &[&str]) -> Result<(), Error> {
    match args {
        ["gateway"] => until_stopped(gateway::run(token()?)),
        ["holder"] => until_stopped(holder::run(token()?, Post::Holder)),
        ["sidecar"] => until_stopped(holder::run(token()?, Post::Sidecar)),
        ["holder", "--no-syn-queue"] => until_stopped(holder::run(token()?, Post::HolderWithoutQueue)),
        ["keeper"] => until_stopped(until_input_ends()),
        ["bridge"] => until_stopped(async {
            bridge::receive(tokio::io::join(tokio::io::stdin(), unbuffered_output()?), GATEWAY_PORT).await;
            Ok(())
        }),
        ["tracer", mounts] => {
            let mounts = serde_json::from_str(mounts).map_err(|_| Error::Invalid(USAGE.into()))?;
            until_stopped(power::tracer::run(&mounts))
        }
        ["witness"] => witness::run().map_err(|cause| Error::failed("answer the runner", cause)),
        ["sandbox"] => sandbox::helper::run().map_err(|cause| Error::failed("hold a namespace", cause)),
        _ => Err(Error::Invalid(USAGE.into())),
    }
}

/// The standard library holds output back until the end of a line.
fn unbuffered_output() -> Result<tokio::fs::File, Error> {
    let output =
        std::io::stdout().as_fd().try_clone_to_owned().map_err(|cause| Error::failed("start", cause))?;
    Ok(std::fs::File::from(output).into())
}

async fn until_input_ends() -> Result<(), Error> {
    let _ = tokio::task::spawn_blocking(|| std::io::copy(&mut std::io::stdin(), &mut std::io::sink())).await;
    Ok(())
}

fn token() -> Result<Token, Error> {
    let secret = std::env::var(TOKEN_VARIABLE).ok().filter(|secret| !secret.is_empty());
    secret.map(Token::new).ok_or_else(|| Error::Invalid(format!("set {TOKEN_VARIABLE} to the run's token")))
}

fn until_stopped(role: impl Future<Output = Result<(), Error>>) -> Result<(), Error> {
    allow_many_sockets();
    let failed = |cause| Error::failed("start", cause);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
    let result = runtime.block_on(async {
        // A container's first process ignores the signals that it does not handle.
        let mut terminate = signal(SignalKind::terminate()).map_err(failed)?;
        let mut interrupt = signal(SignalKind::interrupt()).map_err(failed)?;
        tokio::select! {
            result = role => result,
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        }
    });
    runtime.shutdown_background();
    result
}

/// Each relayed connection takes two descriptors, and some engines start a container with room for 1,024.
#[expect(unsafe_code, reason = "the standard library has no resource limits")]
fn allow_many_sockets() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls get a pointer to a live `rlimit`, and keep nothing.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit) == 0 {
            limit.rlim_cur = limit.rlim_max;
            libc::setrlimit(libc::RLIMIT_NOFILE, &raw const limit);
        }
    }
}
