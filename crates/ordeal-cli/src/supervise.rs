//! Runs an engine, and removes all that it started, also after a signal.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use ordeal_core::config::ConfigError;
use ordeal_core::{RunResult, Verdict};
use ordeal_engine::{Engine, Progress};
use tokio::sync::{mpsc, watch};

use crate::console::Console;
use crate::error::{Error, Exit, Result};
use crate::publish::note_trouble;

/// `timeout`, `npm run` and a terminal that closes all send one request to stop as two signals.
const ECHO_WITHIN: Duration = Duration::from_millis(500);

/// The signal of each request to stop so far. One that comes between two runs stops the second.
static REQUESTS: LazyLock<watch::Receiver<Vec<u8>>> = LazyLock::new(|| {
    let (requests, seen) = watch::channel(Vec::new());
    let mut signals = listen();
    tokio::spawn(async move {
        let mut last: Option<Instant> = None;
        while let Some(signal) = signals.recv().await {
            if last.is_none_or(|last| last.elapsed() > ECHO_WITHIN) {
                last = Some(Instant::now());
                requests.send_modify(|all| all.push(signal));
            }
        }
    });
    seen
});

/// `wind_down` runs after the work, however that ended, and while the app is still there.
pub(crate) async fn run<T>(
    engine: &Engine,
    console: Console,
    work: impl Future<Output = std::result::Result<T, ConfigError>>,
    wind_down: impl Future<Output = ()>,
) -> Result<T> {
    let ended = tokio::select! {
        biased;
        signal = request(0) => Err(Error::Signalled(signal)),
        result = work => result.map_err(Error::from),
    };
    clean_up(engine, console, ended, wind_down).await
}

/// As [`run`], but a signal only cuts the work short. `keep` gets its result before anything is removed, since
/// whoever sent the signal may not wait for that.
pub(crate) async fn run_and_keep(
    engine: &Engine,
    console: Console,
    work: impl Future<Output = std::result::Result<RunResult, ConfigError>>,
    keep: impl FnOnce(RunResult) -> Exit,
) -> Result {
    let interrupt = async {
        request(0).await;
        engine.interrupt();
        request(1).await
    };
    let ended = tokio::select! {
        biased;
        signal = interrupt => Err(Error::Signalled(signal)),
        result = work => result.map_err(Error::from),
    };
    // What a signal has ended is no pass, however near its end it came.
    let keep = |mut result: RunResult, is_signalled: bool| {
        if is_signalled && result.verdict == Verdict::Pass {
            note_trouble(&mut result, &"interrupted before its end");
        }
        keep(result)
    };
    if REQUESTS.borrow().is_empty() {
        let cleaned = clean_up(engine, console, Ok(()), async {}).await;
        let exit = keep(ended?, cleaned.is_err());
        return Ok(cleaned.map_or_else(|signalled| signalled.exit(), |()| exit));
    }
    let kept = ended.map(|result| keep(result, true));
    let cleaned = clean_up(engine, console, Ok(Exit::Inconclusive), async {}).await;
    if kept.is_ok() { cleaned.or_else(|signalled| Ok(signalled.exit())) } else { cleaned }
}

async fn clean_up<T>(
    engine: &Engine,
    console: Console,
    ended: Result<T>,
    wind_down: impl Future<Output = ()>,
) -> Result<T> {
    let remove = async {
        wind_down.await;
        engine.runtime().shutdown().await
    };
    let insisted = async {
        request(0).await;
        console.progress(&Progress::Stage("removing what was started".to_owned()));
        request(1).await
    };
    tokio::select! {
        biased;
        signal = insisted => {
            console.warn("stopped before all was removed; `ordeal clean` removes the rest");
            return Err(Error::Signalled(signal));
        }
        removed = remove => if let Err(cause) = removed {
            console.warn(&engine.workload().mask(&format!("warning: {cause}; `ordeal clean` removes what is left")));
        },
    }
    REQUESTS.borrow().first().map_or(ended, |signal| Err(Error::Signalled(*signal)))
}

/// From now on a signal no longer ends the process where it stands, as is so after [`run`].
pub(crate) fn catch_signals() {
    LazyLock::force(&REQUESTS);
}

/// Waits for the request to stop that has so many before it, and gives its signal.
async fn request(earlier: usize) -> u8 {
    match REQUESTS.clone().wait_for(|all| all.len() > earlier).await.map(|all| all[earlier]) {
        Ok(signal) => signal,
        Err(_) => std::future::pending().await,
    }
}

/// The number of each signal that asks to stop, from now on.
#[cfg(unix)]
fn listen() -> mpsc::UnboundedReceiver<u8> {
    use tokio::signal::unix::{SignalKind, signal};
    let (received, numbers) = mpsc::unbounded_channel();
    for (kind, number) in
        [(SignalKind::hangup(), 1), (SignalKind::interrupt(), 2), (SignalKind::terminate(), 15)]
    {
        let (Ok(mut signals), received) = (signal(kind), received.clone()) else { continue };
        tokio::spawn(async move { while signals.recv().await.is_some() && received.send(number).is_ok() {} });
    }
    numbers
}

#[cfg(not(unix))]
fn listen() -> mpsc::UnboundedReceiver<u8> {
    let (received, numbers) = mpsc::unbounded_channel();
    tokio::spawn(async move { while tokio::signal::ctrl_c().await.is_ok() && received.send(2).is_ok() {} });
    numbers
}
