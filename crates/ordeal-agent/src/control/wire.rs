//! Length-prefixed MessagePack.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::Error;

const MAX_MESSAGE: u32 = 256 << 20;

/// A control connection, or a tunnel that carries one.
pub trait Wire: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Wire for T {}

pub(crate) async fn send(stream: &mut impl Wire, message: &impl Serialize) -> io::Result<()> {
    let mut frame = vec![0; 4];
    // With names, since a call leaves out the fields that it does not need.
    rmp_serde::encode::write_named(&mut frame, message).map_err(io::Error::other)?;
    let length = u32::try_from(frame.len() - 4).map_err(io::Error::other)?;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    stream.write_all(&frame).await?;
    stream.flush().await
}

pub(crate) async fn answer(stream: &mut impl Wire, result: Result<impl Serialize, Error>) -> io::Result<()> {
    send(stream, &result).await
}

pub(crate) async fn receive<T: DeserializeOwned>(stream: &mut impl Wire) -> io::Result<T> {
    receive_at_most(stream, MAX_MESSAGE).await
}

pub(super) async fn receive_at_most<T: DeserializeOwned>(
    stream: &mut impl Wire,
    limit: u32,
) -> io::Result<T> {
    let length = stream.read_u32().await?;
    if length > limit {
        return Err(io::Error::other(format!("a message of {length} bytes is over the limit of {limit}")));
    }
    let mut body = vec![0; length as usize];
    stream.read_exact(&mut body).await?;
    rmp_serde::from_slice(&body).map_err(io::Error::other)
}
