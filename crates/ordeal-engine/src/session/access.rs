//! How collectors reach the app.

use std::time::Duration;

use async_trait::async_trait;
use ordeal_core::{Bindings, Template};
use ordeal_oracle::collect::{Access, CommandOutput, Response, Stream};

use super::Session;
use crate::client::Prepared;
use crate::values::Values;

const PAGE_TIMEOUT: Duration = Duration::from_secs(30);

#[async_trait]
impl Access for Session<'_> {
    async fn connect(&self, host: &str, port: u16) -> Result<Box<dyn Stream>, String> {
        let http = &self.engine.workload.http;
        let to = http.hosts.destination(host, port).map_err(|refusal| refusal.to_string())?;
        Ok(Box::new(http.connect(Some(&*self.app), &to).await.map_err(|error| error.to_string())?))
    }

    async fn exec(&self, service: &str, argv: &[String]) -> Result<CommandOutput, String> {
        let output = self.app.exec(service, argv).await.map_err(|error| error.to_string())?;
        Ok(CommandOutput { exit_code: output.exit_code, stdout: output.stdout, stderr: output.stderr })
    }

    async fn read_files(&self, service: &str, paths: &[String]) -> Result<Vec<Option<Vec<u8>>>, String> {
        self.app.read_files(service, paths).await.map_err(|error| error.to_string())
    }

    async fn get(&self, url: &str, headers: &[(String, String)]) -> Result<Response, String> {
        let Prepared { mut request, delivery } = Prepared::get(url, headers)?;
        self.life.set_up.iter().for_each(|client| client.add_cookies(&delivery, &mut request));
        let reply = self.deliver(&delivery, &request, PAGE_TIMEOUT, &|| {}).await;
        match reply.map_err(|trouble| trouble.to_string())? {
            ordeal_trace::Reply::Answered(answer) if answer.truncated => {
                Err("the body is over 64 MiB; read it in pages".to_owned())
            }
            ordeal_trace::Reply::Answered(answer) => Ok(Response {
                status: answer.status.try_into().unwrap_or_default(),
                headers: answer.headers,
                body: answer.body.into_bytes(),
            }),
            unanswered => Err(unanswered.to_string()),
        }
    }

    fn render(&self, template: &Template) -> Result<String, String> {
        self.with_values(|values| template.render(values)).map_err(|error| error.to_string())
    }

    fn render_url(&self, template: &Template) -> Result<String, String> {
        self.with_values(|values| template.render_url(values)).map_err(|error| error.to_string())
    }
}

impl Session<'_> {
    fn with_values<T>(&self, render: impl FnOnce(&mut Values<'_>) -> T) -> T {
        let none = Bindings::new();
        let bindings = self.life.set_up.as_ref().map_or(&none, |client| &client.bindings);
        render(&mut Values::fixed(bindings, &self.engine.workload.rules.environment))
    }
}
