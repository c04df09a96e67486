//! Keeps a pause away from a command that is starting.
//!
//! A `runc exec` that is frozen half way holds a lock that the thaw needs, and the container never runs
//! again. Once the command itself runs, a pause is harmless.

use std::sync::Arc;
use std::time::Duration;

use bollard::Docker;
use bollard::errors::Error;
use bollard::exec::StartExecResults;
use parking_lot::Mutex;
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock, oneshot};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

const POLL: Duration = Duration::from_millis(25);
/// If a start takes longer, the container is stuck already.
const STARTS_WITHIN: Duration = Duration::from_secs(30);

/// One for each container.
#[derive(Clone, Default)]
pub(in crate::compose) struct Gate {
    starting: Arc<RwLock<()>>,
    /// One token for each command of the user's that was run, which is cancelled when that ends.
    commands: Arc<Mutex<Vec<CancellationToken>>>,
}

impl Gate {
    /// Waits for the commands that are starting. No other starts until the result is dropped.
    pub(in crate::compose) async fn close(&self) -> OwnedRwLockWriteGuard<()> {
        self.starting.clone().write_owned().await
    }

    /// Notes that a command of the user's runs until the token is cancelled.
    pub(super) fn expose(&self, ended: CancellationToken) {
        let mut commands = self.commands.lock();
        commands.retain(|ended| !ended.is_cancelled());
        commands.push(ended);
    }

    /// Whether a command of the user's runs, which might pause the container without passing the gate.
    pub(in crate::compose) fn is_exposed(&self) -> bool {
        self.commands.lock().iter().any(|ended| !ended.is_cancelled())
    }

    /// Waits for a pause that is under way.
    pub(super) async fn enter(&self) -> OwnedRwLockReadGuard<()> {
        self.starting.clone().read_owned().await
    }
}

/// Starts a command, and holds up any pause until it runs, even if nobody waits for it any more.
pub(super) fn start(
    entered: OwnedRwLockReadGuard<()>,
    docker: Docker,
    exec: String,
) -> oneshot::Receiver<Result<StartExecResults, Error>> {
    let (answer, answered) = oneshot::channel();
    tokio::spawn(async move {
        let _entered = entered;
        let started = docker.start_exec(&exec, None).await;
        let mut is_starting = started.is_ok();
        let _ = answer.send(started);
        let deadline = Instant::now() + STARTS_WITHIN;
        while is_starting && Instant::now() < deadline {
            sleep(POLL).await;
            // The engine answers, and calls it running, before it has a process.
            let found = docker.inspect_exec(&exec).await;
            is_starting = found.is_ok_and(|it| it.pid.unwrap_or_default() == 0 && it.exit_code.is_none());
        }
    });
    answered
}
