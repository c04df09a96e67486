//! How clients and collectors reach the app.

use std::time::Duration;

use async_trait::async_trait;
use ordeal_core::CommandOutput;
use ordeal_core::template::Template;
use ordeal_oracle::collect::{Access, AccessError, Response, Stream};
use ordeal_oracle::values::Values;
use ordeal_trace::Reply;

use super::deliver::deliver;
use super::{AppCopy, login};
use crate::driver::{BODY_LIMIT, Prepared};

const PAGE_TIMEOUT: Duration = Duration::from_secs(30);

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
        let mut client = self.life.client.lock().clone();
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
    render(&mut Values::fixed(&copy.life.client.lock().bindings, &copy.context.workload.rules.environment))
}
