//! One HTTP/1.1 request on one new connection, so that no stale connection of ours is blamed on the app.

use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use ordeal_faults::{App, ConnectError, Stream};
use ordeal_trace::{Answer, Reply};
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsConnector;
use url::Url;

use super::{Destination, Hosts, body, tls};
use crate::error::{Fallible, Trouble};

pub(crate) struct Http {
    pub(crate) hosts: Hosts,
    verify: bool,
    trusted: Vec<CertificateDer<'static>>,
    /// Made on first use, since reading the system's certificates is slow.
    connector: OnceLock<Result<TlsConnector, rustls::Error>>,
}

impl Http {
    pub(crate) fn new(hosts: Hosts, verify: bool) -> Self {
        Self { hosts, verify, trusted: Vec::new(), connector: OnceLock::new() }
    }

    /// Trusts the certificates of a PEM file too. The error says what is wrong with it.
    pub(crate) fn trust(&mut self, pem: &[u8]) -> Result<(), String> {
        self.trusted.extend(tls::certificates(pem)?);
        Ok(())
    }

    /// All that it trusts, in DER. `None` if it checks nothing.
    pub(crate) fn authorities(&self) -> Option<Vec<Vec<u8>>> {
        let all = || {
            rustls_native_certs::load_native_certs()
                .certs
                .iter()
                .chain(&self.trusted)
                .map(|it| it.to_vec())
                .collect()
        };
        self.verify.then(all)
    }

    /// Connects to a service, or to an allowed host outside the app.
    pub(crate) async fn connect(
        &self,
        app: Option<&dyn App>,
        to: &Destination,
    ) -> Result<Box<dyn Stream>, ConnectError> {
        if let Some(app) = app.filter(|_| to.service.is_some()) {
            return app.connect(&to.host, to.port).await;
        }
        match tokio::net::TcpStream::connect((to.host.trim_matches(['[', ']']), to.port)).await {
            Ok(stream) => Ok(Box::new(stream)),
            Err(error) => Err(ConnectError::Unreachable(format!("{}:{}: {error}", to.host, to.port))),
        }
    }

    /// Sends a request and reads its answer. `on_sent` is called as the request goes out.
    pub(crate) async fn send(
        &self,
        app: Option<&dyn App>,
        (method, url): (&str, &Url),
        (headers, body): (&[(String, String)], &str),
        timeout: Duration,
        on_sent: &(dyn Fn() + Sync),
    ) -> Fallible<Reply> {
        let deadline = Instant::now() + timeout;
        let to = self
            .hosts
            .of_url(url)
            .map_err(|refusal| Trouble::Workload(format!("{method} {url} was refused: {refusal}")))?;
        let request = build(method, url, headers, body)
            .map_err(|problem| Trouble::Workload(format!("{method} {url}: {problem}")))?;
        let stream = match timeout_at(deadline, self.open(app, &to, url)).await {
            Err(_) => return Ok(Reply::Refused(format!("no connection after {timeout:?}"))),
            Ok(opened) => match opened? {
                Ok(stream) => stream,
                Err(reason) => return Ok(Reply::Refused(reason)),
            },
        };
        on_sent();
        Ok(match timeout_at(deadline, exchange(stream, request)).await {
            Err(_) => Reply::Lost(format!("timed out after {timeout:?}")),
            Ok(Err(error)) => Reply::Lost(cause(&error)),
            Ok(Ok(answer)) => Reply::Answered(answer),
        })
    }

    /// The inner error is the app's doing, and means that nothing was sent.
    async fn open(
        &self,
        app: Option<&dyn App>,
        to: &Destination,
        url: &Url,
    ) -> Fallible<Result<Box<dyn Stream>, String>> {
        let stream = match self.connect(app, to).await {
            Ok(stream) if url.scheme() == "http" => return Ok(Ok(stream)),
            Ok(stream) => stream,
            Err(ConnectError::Unreachable(reason)) => return Ok(Err(reason)),
            Err(ConnectError::Runtime(error)) => return Err(error.into()),
        };
        let cannot = |cause: &dyn std::fmt::Display| {
            Trouble::Workload(format!("no TLS connection to {}: {cause}", to.host))
        };
        let connector = self.connector.get_or_init(|| tls::connector(self.authorities()));
        let name = ServerName::try_from(to.host.trim_matches(['[', ']']).to_owned())
            .map_err(|error| cannot(&error))?;
        match connector.as_ref().map_err(|error| cannot(error))?.connect(name, stream).await {
            Ok(stream) => Ok(Ok(Box::new(stream))),
            Err(error) => match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(_)) => Err(cannot(&format!(
                    "{error}; set `tls_ca` under [app] to its certificate or authority, or set `tls_verify = false`"
                ))),
                _ => Ok(Err(format!("TLS handshake: {error}"))),
            },
        }
    }
}

fn build(
    method: &str,
    url: &Url,
    headers: &[(String, String)],
    body: &str,
) -> Result<http::Request<Full<Bytes>>, String> {
    if !url.username().is_empty() || url.password().is_some() {
        return Err("credentials in a URL are not sent; use an Authorization header".to_owned());
    }
    let defaults = [
        ("host", &url[url::Position::BeforeHost..url::Position::AfterPort]),
        ("accept", "application/json, */*;q=0.8"),
        ("user-agent", concat!("ordeal/", env!("CARGO_PKG_VERSION"))),
    ];
    // Some servers answer 411 to a write that does not say that it is empty.
    let length =
        (body.is_empty() && ["POST", "PUT", "PATCH"].contains(&method)).then_some(("content-length", "0"));
    let defaults =
        defaults.into_iter().chain(length).filter(|(name, _)| headers.iter().all(|(given, _)| given != name));
    let mut request = http::Request::builder()
        .method(method)
        .uri(&url[url::Position::BeforePath..url::Position::AfterQuery]);
    for (name, value) in defaults.chain(headers.iter().map(|(name, value)| (name.as_str(), value.as_str()))) {
        // A header that was pasted from a browser offers encodings that are not read here.
        let value = match name {
            "accept-encoding" if value.contains("gzip") => "gzip",
            "accept-encoding" => "identity",
            _ => value,
        };
        let value = http::HeaderValue::from_bytes(value.as_bytes()).map_err(|_| {
            format!("the value of the header {name} holds a line break or another control character")
        })?;
        request = request.header(name, value);
    }
    request.body(Full::new(Bytes::copy_from_slice(body.as_bytes()))).map_err(|error| error.to_string())
}

async fn exchange(
    stream: Box<dyn Stream>,
    request: http::Request<Full<Bytes>>,
) -> Result<Answer, hyper::Error> {
    let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
        .title_case_headers(true)
        .handshake(TokioIo::new(stream))
        .await?;
    let read = async {
        let (head, mut incoming) = sender.send_request(request).await?.into_parts();
        let mut bytes = Vec::new();
        let is_too_long = hyper::body::Body::size_hint(&incoming).lower() > body::LONGEST as u64;
        while bytes.len() <= if is_too_long { body::KEPT_OF_LONGER } else { body::LONGEST }
            && let Some(frame) = incoming.frame().await
        {
            bytes.extend_from_slice(&frame?.into_data().unwrap_or_default());
        }
        let headers =
            head.headers.iter().map(|(name, value)| (name.to_string(), body::text(value.as_bytes())));
        let is_gzip = head.headers.get("content-encoding").is_some_and(|encoding| encoding == "gzip");
        let (body, truncated) = match (is_too_long, is_gzip) {
            (true, _) => body::start(&bytes),
            (false, true) => body::read(&body::unzip(&bytes).unwrap_or(bytes)),
            (false, false) => body::read(&bytes),
        };
        let status = head.status.as_u16().into();
        Ok(Answer { status, headers: headers.collect(), body, truncated, redirected: false })
    };
    // A failed connection reports through the response too, so only that needs watching.
    let drive = async {
        let _ = connection.await;
        std::future::pending().await
    };
    tokio::select! {
        biased;
        answer = read => answer,
        never = drive => never,
    }
}

/// The innermost cause, which is the one that says what happened.
fn cause(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), cause)
}
