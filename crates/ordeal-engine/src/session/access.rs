//! How collectors reach the app.

use std::time::Duration;

use async_trait::async_trait;
use ordeal_core::{Bindings, CommandOutput, Template};
use ordeal_oracle::collect::{Access, AccessError, Response, Stream};

use super::Session;
use crate::client::{BODY_LIMIT, Prepared};
use crate::values::Values;

const PAGE_TIMEOUT: Duration = Duration::from_secs(30);

#[async_trait]
impl Access for Session<'_> {
    async fn connect(&self, host: &str, port: u16) -> Result<Box<dyn Stream>, AccessError> {
        let http = &self.engine.workload.http;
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
        self.life.set_up.iter().for_each(|client| client.add_cookies(&delivery, &mut request));
        let reply = self.deliver(&delivery, &request, PAGE_TIMEOUT, &|| {}).await;
        match reply.map_err(AccessError::new)? {
            ordeal_trace::Reply::Answered(answer) if answer.truncated => {
                Err(AccessError::too_large(format!("the body is over {BODY_LIMIT}; read it in pages")))
            }
            ordeal_trace::Reply::Answered(answer) => Ok(Response::new(
                answer.status.try_into().unwrap_or_default(),
                answer.headers,
                answer.body.into_bytes(),
            )),
            unanswered => Err(AccessError::new(unanswered)),
        }
    }

    fn is_private(&self, host: &str, port: u16) -> bool {
        let to = self.engine.workload.http.hosts.destination(host, port);
        self.engine.runtime.is_fresh() && to.is_ok_and(|to| to.service.is_some())
    }

    fn render(&self, template: &Template) -> Result<String, AccessError> {
        self.with_values(|values| template.render(values)).map_err(AccessError::new)
    }

    fn render_url(&self, template: &Template) -> Result<String, AccessError> {
        self.with_values(|values| template.render_url(values)).map_err(AccessError::new)
    }
}

impl Session<'_> {
    fn with_values<T>(&self, render: impl FnOnce(&mut Values<'_>) -> T) -> T {
        let none = Bindings::new();
        let bindings = self.life.set_up.as_ref().map_or(&none, |client| &client.bindings);
        render(&mut Values::fixed(bindings, &self.engine.workload.rules.environment))
    }
}
