//! Receives the spans and logs that services export with OpenTelemetry.

#[cfg(feature = "otlp")]
mod convert;
mod inbox;
#[cfg(feature = "otlp")]
mod json;
#[cfg(feature = "otlp")]
mod request;
#[cfg(feature = "otlp")]
mod server;

use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};

use self::inbox::Inbox;
pub use inbox::Telemetry;

/// An OTLP endpoint for gRPC, HTTP/protobuf and HTTP/JSON. Clones share what they have received.
#[derive(Clone, Debug, Default)]
pub struct Receiver {
    inbox: Arc<Inbox>,
}

impl Receiver {
    /// A receiver that holds nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Serves one connection until it ends. Run it in a task of its own.
    ///
    /// An export can be drained before its sender is told that it arrived.
    pub async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        #[cfg(feature = "otlp")]
        server::serve(&self.inbox, stream).await;
        #[cfg(not(feature = "otlp"))]
        {
            drop(stream);
            self.inbox.lose_both("this build of Ordeal lacks the `otlp` feature");
        }
    }

    /// Takes all that has arrived since the last time.
    pub fn drain(&self) -> Telemetry {
        self.inbox.drain()
    }
}
