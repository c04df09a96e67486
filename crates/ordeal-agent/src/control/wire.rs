//! Length-prefixed MessagePack, and the greeting that guards every connection.

use std::io;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::message::{Hello, VERSION};
use crate::{Error, Token};

const MAX_MESSAGE: u32 = 256 << 20;
const MAX_HELLO: u32 = 1024;
const HELLO_WITHIN: Duration = Duration::from_secs(10);

pub(crate) async fn send(stream: &mut TcpStream, message: &impl Serialize) -> io::Result<()> {
    let mut frame = vec![0; 4];
    rmp_serde::encode::write(&mut frame, message).map_err(io::Error::other)?;
    let length = u32::try_from(frame.len() - 4).map_err(io::Error::other)?;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    stream.write_all(&frame).await
}

pub(crate) async fn receive<T: DeserializeOwned>(stream: &mut TcpStream) -> io::Result<T> {
    receive_at_most(stream, MAX_MESSAGE).await
}

async fn receive_at_most<T: DeserializeOwned>(stream: &mut TcpStream, limit: u32) -> io::Result<T> {
    let length = stream.read_u32().await?;
    if length > limit {
        return Err(io::Error::other(format!("a message of {length} bytes is over the limit of {limit}")));
    }
    let mut body = vec![0; length as usize];
    stream.read_exact(&mut body).await?;
    rmp_serde::from_slice(&body).map_err(io::Error::other)
}

/// Checks the greeting of a new connection. A refusal stands in for the answer to the first request.
pub(crate) async fn admit(stream: &mut TcpStream, token: &Token) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let hello: Hello = tokio::time::timeout(HELLO_WITHIN, receive_at_most(stream, MAX_HELLO)).await??;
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
    send(stream, &Err::<(), _>(refusal)).await?;
    // Closing over the unread request would send a reset, which can overtake the refusal.
    stream.shutdown().await?;
    tokio::time::timeout(HELLO_WITHIN, tokio::io::copy(stream, &mut tokio::io::sink())).await??;
    Err(io::ErrorKind::PermissionDenied.into())
}
