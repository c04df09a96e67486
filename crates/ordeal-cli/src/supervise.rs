//! Runs an engine, and removes all that it started, also after a signal.

use ordeal_core::config::ConfigError;
use ordeal_engine::Engine;

use crate::console::Console;
use crate::error::{Error, Result};

/// `wind_down` runs after the work, however that ended, and while the app is still there.
pub(crate) async fn run<T>(
    engine: &Engine,
    console: Console,
    work: impl Future<Output = std::result::Result<T, ConfigError>>,
    wind_down: impl Future<Output = ()>,
) -> Result<T> {
    let ended = tokio::select! {
        biased;
        signal = signal() => Err(Error::Signalled(signal)),
        result = work => result.map_err(Error::from),
    };
    if matches!(ended, Err(Error::Signalled(_))) {
        console.progress(&ordeal_engine::Progress::Stage("removing what was started".to_owned()));
    }
    let remove = async {
        wind_down.await;
        engine.runtime().shutdown().await
    };
    tokio::select! {
        removed = remove => if let Err(cause) = removed {
            console.warn(&engine.workload().mask(&format!("warning: {cause}; `ordeal clean` removes what is left")));
        },
        signal = signal() => {
            console.warn("stopped before all was removed; `ordeal clean` removes the rest");
            return Err(Error::Signalled(signal));
        }
    }
    ended
}

/// Waits for a request to stop, and gives the signal's number.
#[cfg(unix)]
async fn signal() -> u8 {
    use tokio::signal::unix::{SignalKind, signal};
    let receive = async |kind: SignalKind| match signal(kind) {
        Ok(mut signals) => drop(signals.recv().await),
        Err(_) => std::future::pending().await,
    };
    tokio::select! {
        () = receive(SignalKind::hangup()) => 1,
        () = receive(SignalKind::interrupt()) => 2,
        () = receive(SignalKind::terminate()) => 15,
    }
}

#[cfg(not(unix))]
async fn signal() -> u8 {
    if tokio::signal::ctrl_c().await.is_err() {
        std::future::pending::<()>().await;
    }
    2
}
