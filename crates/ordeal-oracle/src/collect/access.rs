//! The ways into a running application.

use async_trait::async_trait;
use ordeal_core::CommandOutput;
use ordeal_core::template::Template;
use tokio::io::{AsyncRead, AsyncWrite};

/// How collectors reach one running copy of the application. A test of a collector may implement it too.
///
/// No injected link or call fault applies to any of these. Methods are called concurrently, and their futures may be dropped at any point.
#[async_trait]
pub trait Access: Send + Sync {
    /// Connects to a service by the name that the others use.
    async fn connect(&self, host: &str, port: u16) -> Result<Box<dyn Stream>, AccessError>;

    /// Runs a program in a service, without a shell.
    async fn exec(&self, service: &str, argv: &[String]) -> Result<CommandOutput, AccessError>;

    /// Reads files of a service afresh, in the order given; `None` for one that does not exist.
    async fn read_files(&self, service: &str, paths: &[String]) -> Result<Vec<Option<Vec<u8>>>, AccessError>;

    /// Sends one HTTP(S) GET and follows no redirect. A body that was cut short is an error.
    async fn get(&self, url: &str, headers: &[(String, String)]) -> Result<Response, AccessError>;

    /// The rows of a stub's table, or without a table the mail that was sent. `None` if nothing stands in for the outside.
    fn received(&self, _table: Option<&str>) -> Option<Vec<serde_json::Value>> {
        None
    }

    /// The certificates that `tls_ca` and this machine trust, in DER. `None` if `tls_verify` is off.
    fn authorities(&self) -> Option<Vec<Vec<u8>>> {
        Some(Vec::new())
    }

    /// Whether a server belongs to a private copy, so that keeping it busy harms nobody.
    fn is_private(&self, _host: &str, _port: u16) -> bool {
        true
    }

    /// Fills in a template as text, from the environment and what setup has bound. By default it stays as written.
    fn render(&self, template: &Template) -> Result<String, AccessError> {
        Ok(template.source().to_owned())
    }

    /// Fills in a template as a URL.
    fn render_url(&self, template: &Template) -> Result<String, AccessError> {
        self.render(template)
    }
}

/// Why the application could not be reached, in words fit to show to the user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct AccessError {
    reason: String,
    pub(super) too_large: bool,
}

impl AccessError {
    /// An error with this reason.
    pub fn new(reason: impl std::fmt::Display) -> Self {
        Self { reason: reason.to_string(), too_large: false }
    }

    /// An answer was over a limit.
    pub fn too_large(reason: impl std::fmt::Display) -> Self {
        Self { too_large: true, ..Self::new(reason) }
    }
}

impl From<AccessError> for String {
    fn from(error: AccessError) -> Self {
        error.reason
    }
}

/// A connection.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A whole HTTP response.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Response {
    /// Its status code.
    pub status: u16,
    /// Its headers, in any case. A repeated header has an entry for each value.
    pub headers: Vec<(String, String)>,
    /// Its body, without any content encoding.
    pub body: Vec<u8>,
}

impl Response {
    /// A response with these parts.
    pub fn new(status: u16, headers: Vec<(String, String)>, body: Vec<u8>) -> Self {
        Self { status, headers, body }
    }
}
