//! The ways into a running application.

use async_trait::async_trait;
use ordeal_core::Template;
use tokio::io::{AsyncRead, AsyncWrite};

/// How collectors reach one running copy of the application.
///
/// No injected link or call fault applies to any of these. An error is a plain reason, fit to show
/// to the user. Methods are called concurrently, and their futures may be dropped at any point.
#[async_trait]
pub trait Access: Send + Sync {
    /// Connects to a service by the name that the others use.
    async fn connect(&self, host: &str, port: u16) -> Result<Box<dyn Stream>, String>;

    /// Runs a program in a service, without a shell.
    async fn exec(&self, service: &str, argv: &[String]) -> Result<CommandOutput, String>;

    /// Reads files of a service afresh, in the order given; `None` for one that does not exist.
    async fn read_files(&self, service: &str, paths: &[String]) -> Result<Vec<Option<Vec<u8>>>, String>;

    /// Sends one HTTP(S) GET and follows no redirect. A body that was cut short is an error.
    async fn get(&self, url: &str, headers: &[(String, String)]) -> Result<Response, String>;

    /// Fills in a template as text, from the environment and what setup has bound.
    fn render(&self, template: &Template) -> Result<String, String>;

    /// Fills in a template as a URL.
    fn render_url(&self, template: &Template) -> Result<String, String>;
}

/// A connection.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// What a command did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CommandOutput {
    /// Its exit code; `None` if the service died under it or its output was cut.
    pub exit_code: Option<i64>,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: Vec<u8>,
}

/// A whole HTTP response.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Response {
    /// Its status code.
    pub status: u16,
    /// Its headers, in any case. A repeated header has an entry for each value.
    pub headers: Vec<(String, String)>,
    /// Its body, without any content encoding.
    pub body: Vec<u8>,
}
