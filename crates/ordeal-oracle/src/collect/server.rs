//! What database servers have in common: a connection string, and a connection.

use std::collections::BTreeMap;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::{Either, select};
use ordeal_core::template::Template;
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use url::Url;

use super::failure::Failure;
use super::rows::{MAX_BYTES, over_limit};
use super::{Access, Stream};

/// How long a finished read waits for its connection to close politely.
const GOODBYE: Duration = Duration::from_millis(200);

/// The connection strings of one kind of server.
pub(super) struct Urls {
    pub(super) schemes: &'static [&'static str],
    pub(super) port: u16,
    pub(super) example: &'static str,
    /// Makes a URL of what its drivers take.
    pub(super) normalise: fn(&str) -> String,
}

/// A parsed connection string. A part that was not given is empty.
#[derive(Clone, PartialEq)]
pub(super) struct Server {
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) demands_tls: bool,
    pub(super) user: String,
    pub(super) password: String,
    pub(super) database: String,
    pub(super) parameters: BTreeMap<String, String>,
}

impl Server {
    /// Reads a URL as the app's own driver would take it: `jdbc:` before the scheme, `+driver`
    /// after it and parameters that mean nothing here are all let through.
    pub(super) fn at(template: &Template, urls: &Urls, access: &dyn Access) -> Result<Self, Failure> {
        let malformed = || {
            Failure::misconfigured(format!(
                "expected a URL such as {}, with any of / ? # in its password percent-encoded",
                urls.example
            ))
        };
        let text = access.render_url(template).map_err(Failure::new)?;
        let url = Url::parse(&(urls.normalise)(text.trim().trim_start_matches("jdbc:")))
            .map_err(|_| malformed())?;
        let scheme = url.scheme().split('+').next().unwrap_or_default();
        let mut parameters: BTreeMap<_, _> = url.query_pairs().into_owned().collect();
        let demands_tls = matches!(scheme, "rediss" | "valkeys")
            || parameters.iter().any(|(key, value)| demands_tls(key, value));
        // Such an `@` means that a password ended the host early, and would be shown as the host.
        let stray_at = url.path().contains('@') || parameters.keys().any(|key| key.contains('@'));
        if !urls.schemes.contains(&scheme) || stray_at || url.fragment().is_some() {
            return Err(malformed());
        }
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        Ok(Self {
            host: url.host_str().ok_or_else(malformed)?.trim_matches(['[', ']']).to_owned(),
            port: url.port().unwrap_or(urls.port),
            demands_tls,
            user: parameters.remove("user").unwrap_or_else(|| decoded(url.username())),
            password: parameters.remove("password").unwrap_or_else(|| decoded(url.password().unwrap_or(""))),
            database: decoded(url.path().trim_start_matches('/')),
            parameters,
        })
    }

    pub(super) fn is_private(&self, access: &dyn Access) -> bool {
        access.is_private(&self.host, self.port)
    }

    pub(super) async fn connect(&self, access: &dyn Access) -> Result<Metered, Failure> {
        match access.connect(&self.host, self.port).await {
            Ok(stream) => Ok(Metered { stream, received: 0 }),
            Err(reason) => Err(Failure::new(reason).at(format!("cannot reach {}:{}", self.host, self.port))),
        }
    }

    /// For a server whose TLS, if it has any, starts with the connection.
    #[cfg(any(feature = "kafka", feature = "mongodb", feature = "redis"))]
    pub(super) async fn connect_as_asked(&self, access: &dyn Access) -> Result<Box<dyn Stream>, Failure> {
        let stream = self.connect(access).await?;
        if self.demands_tls { super::tls::secure(stream, self, access).await } else { Ok(Box::new(stream)) }
    }
}

fn demands_tls(key: &str, value: &str) -> bool {
    let value = value.to_ascii_lowercase();
    match key.to_ascii_lowercase().as_str() {
        "sslmode" | "ssl-mode" | "ssl_mode" => value.starts_with("require") || value.starts_with("verify"),
        "tls" | "ssl" | "requiressl" => matches!(value.as_str(), "true" | "1" | "skip-verify"),
        _ => false,
    }
}

/// Runs `work` beside the `driver` that moves its bytes. No task is spawned, so that dropping
/// the read closes the connection.
pub(super) async fn drive<T>(
    driver: impl Future<Output = Result<(), Failure>>,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    match select(pin!(work), pin!(driver)).await {
        Either::Left((snapshot, driver)) => {
            if snapshot.is_ok() {
                // Servers log an abrupt end as an error, and their logs are evidence too.
                let _ = tokio::time::timeout(GOODBYE, driver).await;
            }
            snapshot
        }
        // The work only learns that the connection is gone; the driver knows why.
        Either::Right((ended, work)) => work.await.map_err(|failure| ended.err().unwrap_or(failure)),
    }
}

/// A connection that fails once too much has come in, since drivers buffer whole messages.
pub(super) struct Metered {
    stream: Box<dyn Stream>,
    received: usize,
}

impl AsyncRead for Metered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.received > MAX_BYTES {
            let failure = over_limit(format!("{} MiB from one store", MAX_BYTES >> 20));
            return Poll::Ready(Err(io::Error::other(failure.reason)));
        }
        let before = buf.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?;
        self.received += buf.filled().len() - before;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Metered {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
