//! Receives the spans and logs that services export with OpenTelemetry.

use std::sync::{Arc, Mutex, PoisonError};

use ordeal_core::{LogLine, Span, Unreadable};
use tokio::io::{AsyncRead, AsyncWrite};

/// An OTLP endpoint for gRPC, HTTP/protobuf and HTTP/JSON. Clones share what they have received.
#[derive(Clone, Debug, Default)]
pub struct Receiver {
    received: Arc<Mutex<Telemetry>>,
}

/// What has arrived since the last [`Receiver::drain`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Telemetry {
    /// Spans, in the order they arrived.
    pub spans: Vec<Span>,
    /// Log records, in the order they arrived.
    pub logs: Vec<LogLine>,
    /// The tables (`spans`, `logs`) that lack records which were sent, and why.
    pub dropped: Vec<Unreadable>,
}

impl Receiver {
    /// A receiver that holds nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Serves one connection until it ends. Run it in a task of its own.
    pub async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        drop(stream);
        let reason = "this build of Ordeal lacks the `otlp` feature".to_owned();
        self.received.lock().unwrap_or_else(PoisonError::into_inner).dropped =
            vec![Unreadable { table: "spans".into(), reason, misconfigured: true }];
    }

    /// Takes all that has arrived since the last time.
    pub fn drain(&self) -> Telemetry {
        std::mem::take(&mut *self.received.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
