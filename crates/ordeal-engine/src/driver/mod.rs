//! Sends operations to a running app.

mod body;
mod http;
mod prepare;
mod reach;
mod tls;

use std::time::Duration;

pub(crate) use body::LIMIT as BODY_LIMIT;
pub(crate) use http::Http;
use ordeal_faults::{App, CommandOutput, ConnectError};
use ordeal_trace::{Answer, Reply};
pub(crate) use prepare::{Delivery, Prepared};
pub(crate) use reach::{Destination, Hosts};

use crate::error::Fallible;

/// Runs a command in a service and waits at most `timeout` for it.
pub(crate) async fn run_command(
    app: &dyn App,
    service: &str,
    words: &[String],
    timeout: Duration,
) -> Fallible<Reply> {
    Ok(match tokio::time::timeout(timeout, app.exec(service, words)).await {
        Err(_) => Reply::Lost(format!("timed out after {timeout:?}")),
        Ok(Err(ConnectError::Unreachable(reason))) => Reply::Refused(reason),
        Ok(Err(ConnectError::Runtime(error))) => return Err(error.into()),
        Ok(Ok(output)) => reply_of(&output),
    })
}

pub(crate) fn reply_of(output: &CommandOutput) -> Reply {
    let Some(status) = output.exit_code else { return Reply::Lost("the command was cut short".to_owned()) };
    let ((body, truncated), (stderr, _)) = (body::read(&output.stdout), body::read(&output.stderr));
    let headers = vec![("stderr".to_owned(), stderr)];
    Reply::Answered(Answer { status, headers, body, truncated, redirected: false })
}
