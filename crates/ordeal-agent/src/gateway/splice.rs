//! Joins a tunnel from the runner to a service's socket.

use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::control::wire;
use crate::{Error, Tunnel, socket};

const CONNECT_WITHIN: Duration = Duration::from_secs(30);
const BUFFER: usize = 16 * 1024;

pub(super) async fn connect(host: &str, port: u16) -> Result<TcpStream, Error> {
    let target = || format!("{host}:{port}");
    let mut failure = Error::Unresolved(host.to_owned());
    for address in tokio::net::lookup_host((host, port)).await.into_iter().flatten() {
        let dialled = tokio::time::timeout(CONNECT_WITHIN, socket::dial(address, None)).await;
        let cause = match dialled.unwrap_or_else(|_| Err(ErrorKind::TimedOut.into())) {
            Ok(stream) => return Ok(stream),
            Err(cause) => cause,
        };
        failure = match cause.kind() {
            ErrorKind::ConnectionRefused => Error::Refused(target()),
            ErrorKind::HostUnreachable
            | ErrorKind::NetworkUnreachable
            | ErrorKind::TimedOut
            | ErrorKind::ConnectionReset
            | ErrorKind::BrokenPipe => Error::Unreachable { target: target(), cause: cause.to_string() },
            // An address of a family that this container lacks says nothing about the service.
            _ if !matches!(failure, Error::Unresolved(_)) => failure,
            _ => Error::failed(format!("connect to {}", target()), cause),
        };
    }
    Err(failure)
}

/// Answers the request for a tunnel, and carries it until it ends.
pub(super) async fn serve(mut runner: TcpStream, service: Result<TcpStream, Error>) -> io::Result<()> {
    wire::answer(&mut runner, service.as_ref().map(drop).map_err(Error::clone)).await?;
    let Ok(mut service) = service else { return Ok(()) };
    service.set_nodelay(true)?;
    let mut tunnel = Tunnel::reading_past_end(runner);
    let flags = Flags::default();
    let ending = {
        let (from_runner, to_runner) = tokio::io::split(&mut tunnel);
        let (from_service, to_service) = service.split();
        tokio::select! {
            ending = to_the_service(from_runner, to_service, &flags) => ending,
            ending = to_the_runner(from_service, to_runner, &flags) => ending,
        }
    };
    match ending {
        Ending::Closed => {}
        Ending::RunnerBroke => socket::reset_on_close(&service),
        Ending::ServiceBroke => tunnel.abort().await,
    }
    Ok(())
}

enum Ending {
    Closed,
    RunnerBroke,
    ServiceBroke,
}

#[derive(Default)]
struct Flags {
    /// A write took the reset's error, after which reading gives what looks like a clean end.
    reset_seen: AtomicBool,
    service_ended: AtomicBool,
}

async fn to_the_service(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    flags: &Flags,
) -> Ending {
    let mut buffer = vec![0; BUFFER];
    let (mut ended, mut broken) = (false, false);
    loop {
        match from.read(&mut buffer).await {
            Err(_) if ended => return Ending::Closed,
            Err(_) => return Ending::RunnerBroke,
            Ok(0) => {
                ended = true;
                // If the service has reset, reading from it says so.
                let _ = to.shutdown().await;
            }
            Ok(_) if broken && flags.service_ended.load(Relaxed) => return Ending::ServiceBroke,
            Ok(_) if broken => {}
            Ok(length) => {
                if let Err(error) = to.write_all(&buffer[..length]).await {
                    broken = true;
                    flags.reset_seen.store(error.kind() != ErrorKind::BrokenPipe, Relaxed);
                }
            }
        }
    }
}

async fn to_the_runner(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    flags: &Flags,
) -> Ending {
    let mut buffer = vec![0; BUFFER];
    loop {
        let sent = match from.read(&mut buffer).await {
            Err(_) => return Ending::ServiceBroke,
            Ok(0) if flags.reset_seen.load(Relaxed) => return Ending::ServiceBroke,
            Ok(0) => break,
            Ok(length) => to.write_all(&buffer[..length]).await,
        };
        if sent.and(to.flush().await).is_err() {
            return Ending::RunnerBroke;
        }
    }
    // If the runner has gone, reading from it says so.
    let _ = to.shutdown().await;
    flags.service_ended.store(true, Relaxed);
    std::future::pending().await
}
