//! What a command prints, within bounds.

use tokio::io::{AsyncRead, AsyncReadExt};

pub(crate) const MAX_OUTPUT_BYTES: u64 = 256 << 20;

/// Reads a stream to its end. It is an error to pass the limit.
pub(crate) async fn read(pipe: Option<impl AsyncRead + Unpin>) -> Result<Vec<u8>, ()> {
    let mut bytes = Vec::new();
    pipe.ok_or(())?.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).await.map_err(drop)?;
    if (bytes.len() as u64) < MAX_OUTPUT_BYTES { Ok(bytes) } else { Err(()) }
}
