//! Delivers a duplicate or a late request on a connection of its own.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::protocol::{Conversation, Event, Samples, Side};
use crate::{Outcome, socket};

const ANSWER_WITHIN: Duration = Duration::from_secs(10);

pub(super) async fn resend(callee: SocketAddr, mark: Option<u32>, request: Bytes, what: &str) -> Outcome {
    match tokio::time::timeout(ANSWER_WITHIN, exchange(callee, mark, &request)).await {
        Ok(Ok(Some(status))) => Outcome::Fired(format!("{what} was answered with {status}")),
        Ok(Ok(None)) | Err(_) => Outcome::Partly(format!("{what} got no answer")),
        Ok(Err(cause)) => Outcome::Partly(format!("{what} failed: {cause}")),
    }
}

async fn exchange(callee: SocketAddr, mark: Option<u32>, request: &[u8]) -> io::Result<Option<String>> {
    let mut stream = socket::dial(callee, mark).await?;
    stream.write_all(request).await?;
    let mut conversation = Conversation::new(Samples::default());
    conversation.receive(Side::Client, request);
    let mut buffer = vec![0; 16 * 1024];
    let mut open = true;
    loop {
        while let Some(event) = conversation.next_event() {
            if let Event::End(call) = event {
                return Ok(call.status);
            }
        }
        if !open {
            return Ok(None);
        }
        match stream.read(&mut buffer).await? {
            0 => {
                conversation.close(Side::Server);
                open = false;
            }
            length => conversation.receive(Side::Server, &buffer[..length]),
        }
    }
}
