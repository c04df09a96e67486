//! How clients and collectors reach the app.

use std::time::Duration;

use async_trait::async_trait;
use ordeal_core::{CommandOutput, Template};
use ordeal_oracle::collect::{Access, AccessError, Response, Stream};
use ordeal_oracle::values::Values;
use ordeal_trace::{Reply, Request};

use super::{AppCopy, login, suite};
use crate::driver::{BODY_LIMIT, Delivery, Prepared, run_command};
use crate::error::Fallible;
use crate::lock;

const PAGE_TIMEOUT: Duration = Duration::from_secs(30);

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

#[async_trait]
impl Access for AppCopy<'_> {
    async fn connect(&self, host: &str, port: u16) -> Result<Box<dyn Stream>, AccessError> {
        let http = &self.context.workload.http;
        let to = http.hosts.destination(host, port).map_err(AccessError::new)?;
        Ok(Box::new(http.connect(Some(&*self.app), &to).await.map_err(AccessError::new)?))
    }

    async fn exec(&self, service: &str, argv: &[String]) -> Result<CommandOutput, AccessError> {
        self.app.exec(service, argv).await.map_err(AccessError::new)
    }

    async fn read_files(&self, service: &str, paths: &[String]) -> Result<Vec<Option<Vec<u8>>>, AccessError> {
        self.app.read_files(service, paths).await.map_err(AccessError::new)
    }

    async fn get(&self, url: &str, headers: &[(String, String)]) -> Result<Response, AccessError> {
        let Prepared { mut request, delivery } = Prepared::get(url, headers).map_err(AccessError::new)?;
        let mut client = lock(&self.life.client).clone();
        client.add_cookies(&self.context.workload.http.hosts, &delivery, &mut request);
        let reply = deliver(self, &delivery, &request, PAGE_TIMEOUT, &|| {}).await;
        if matches!(&reply, Ok(Reply::Answered(answer)) if answer.status == 401) {
            // The next read has the new token.
            login::again(self, &mut client, None).await.map_err(AccessError::new)?;
        }
        match reply.map_err(AccessError::new)? {
            Reply::Answered(answer) if answer.truncated => {
                Err(AccessError::too_large(format!("the body is over {BODY_LIMIT}; read it in pages")))
            }
            Reply::Answered(answer) => Ok(Response::new(
                answer.status.try_into().unwrap_or_default(),
                answer.headers,
                answer.body.into_bytes(),
            )),
            unanswered => Err(AccessError::new(unanswered)),
        }
    }

    fn received(&self, table: Option<&str>) -> Option<Vec<serde_json::Value>> {
        self.app.received(table)
    }

    fn authorities(&self) -> Option<Vec<Vec<u8>>> {
        self.context.workload.http.authorities()
    }

    fn is_private(&self, host: &str, port: u16) -> bool {
        let to = self.context.workload.http.hosts.destination(host, port);
        self.context.runtime.is_fresh() && to.is_ok_and(|to| to.service.is_some())
    }

    fn render(&self, template: &Template) -> Result<String, AccessError> {
        with_values(self, |values| template.render(values)).map_err(AccessError::new)
    }

    fn render_url(&self, template: &Template) -> Result<String, AccessError> {
        with_values(self, |values| template.render_url(values)).map_err(AccessError::new)
    }
}

fn with_values<T>(copy: &AppCopy<'_>, render: impl FnOnce(&mut Values<'_>) -> T) -> T {
    render(&mut Values::fixed(&lock(&copy.life.client).bindings, &copy.context.workload.rules.environment))
}
