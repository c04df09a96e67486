//! Sends a prepared request, or runs a prepared command, on a copy of the app.

use std::time::Duration;

use ordeal_trace::{Reply, Request};

use super::{AppCopy, suite};
use crate::driver::{Delivery, run_command};
use crate::error::Fallible;

/// Sends a request once. `on_sent` is called as it goes out.
pub(super) async fn deliver(
    copy: &AppCopy<'_>,
    delivery: &Delivery,
    request: &Request,
    limit: Duration,
    on_sent: &(dyn Fn() + Sync),
) -> Fallible<Reply> {
    match delivery {
        Delivery::Http { method, url } => {
            let content = (&request.headers[..], request.body.as_str());
            copy.context.workload.http.send(Some(&*copy.app), (method, url), content, limit, on_sent).await
        }
        Delivery::Tests { service, words, variables } => {
            Box::pin(suite::run(copy, (service.as_deref(), words, variables), limit, on_sent)).await
        }
        Delivery::Command { service, words } => {
            on_sent();
            run_command(&*copy.app, service, words, limit).await
        }
    }
}
