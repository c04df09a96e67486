//! The listening side of the control protocol, and the greeting that guards every connection.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};

use super::message::{Hello, VERSION};
use super::wire::{self, Wire};
use crate::{Error, Token, socket};

const MAX_HELLO: u32 = 1024;
const HELLO_WITHIN: Duration = Duration::from_secs(10);

/// Listens on every address of the container.
pub(crate) fn listen(port: u16) -> Result<TcpListener, Error> {
    socket::listen((Ipv6Addr::UNSPECIFIED, port).into())
        .or_else(|_| socket::listen((Ipv4Addr::UNSPECIFIED, port).into()))
        .map_err(|cause| Error::failed(format!("listen on port {port}"), cause))
}

/// Hands each connection that presents the token to `obey`, for ever.
pub(crate) async fn serve<F>(
    listener: TcpListener,
    token: Token,
    obey: impl Fn(TcpStream) -> F + Clone + Send + 'static,
) where
    F: Future<Output = io::Result<()>> + Send,
{
    loop {
        let (mut stream, _) = socket::accept(&listener).await;
        let (token, obey) = (token.clone(), obey.clone());
        tokio::spawn(async move {
            stream.set_nodelay(true)?;
            admit(&mut stream, &token).await?;
            let obeying = obey(stream);
            obeying.await
        });
    }
}

/// Does work that may never end, unless the client hangs up first.
pub(crate) async fn unless_withdrawn<T>(stream: &TcpStream, work: impl Future<Output = T>) -> io::Result<T> {
    let mut byte = [0];
    tokio::select! {
        biased;
        _ = stream.peek(&mut byte) => Err(io::ErrorKind::ConnectionAborted.into()),
        result = work => Ok(result),
    }
}

/// Checks the greeting of a new connection. A refusal stands in for the answer to the first request.
pub(super) async fn admit(stream: &mut impl Wire, token: &Token) -> io::Result<()> {
    let hello: Hello = tokio::time::timeout(HELLO_WITHIN, wire::receive_at_most(stream, MAX_HELLO)).await??;
    let refusal = if !token.matches(&hello.token) {
        Error::Denied
    } else if hello.version != VERSION {
        Error::Invalid(format!(
            "the agent speaks version {VERSION} and Ordeal speaks {}; rebuild the agent image",
            hello.version
        ))
    } else {
        return Ok(());
    };
    wire::answer(stream, Err::<(), _>(refusal)).await?;
    // Closing over the unread request would send a reset, which can overtake the refusal.
    stream.shutdown().await?;
    tokio::time::timeout(HELLO_WITHIN, tokio::io::copy(stream, &mut tokio::io::sink())).await??;
    Err(io::ErrorKind::PermissionDenied.into())
}
