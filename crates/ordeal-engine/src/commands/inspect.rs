//! A look at an app without any fault, for drafting its configuration.

use std::time::Duration;

use ordeal_core::RunResult;
use ordeal_core::config::ConfigError;
use ordeal_core::text::excerpt;
use ordeal_faults::RuntimeError;

use super::Run;
use crate::driver::{Delivery, Hosts, Http, Prepared};
use crate::{Engine, Inspection};

const FETCH_WITHIN: Duration = Duration::from_secs(60);

impl Engine {
    /// Starts the app, runs its setup, and lets `look` use it. The inner error says why
    /// the app could not be looked at.
    ///
    /// # Errors
    ///
    /// The configuration turned out to be faulty.
    pub async fn inspect<T>(
        &self,
        look: impl AsyncFnMut(Inspection<'_>) -> T,
    ) -> Result<Result<T, String>, ConfigError> {
        let look = tokio::sync::Mutex::new(look);
        self.until_adjusted(|| async { self.inspect_once(&mut *look.lock().await).await }).await
    }

    async fn inspect_once<T>(
        &self,
        look: impl AsyncFnOnce(Inspection<'_>) -> T,
    ) -> Result<Result<T, String>, ConfigError> {
        let (run, mut seen) = (Run::new(self)?, None);
        let work = async {
            let mut pool = run.start().await?;
            let ready = pool.get_ready().await;
            if ready.is_ok() {
                seen = Some(look(Inspection::new(pool.first())).await);
            }
            pool.stop(ready).await
        };
        let ended = work.await;
        let reasons = run.close(RunResult::default(), ended)?.reasons;
        Ok(seen.ok_or_else(|| reasons.join("; ")))
    }
}

/// The body at an HTTP or HTTPS URL outside any app.
///
/// # Errors
///
/// There was no whole answer with a 2xx status.
pub async fn fetch(url: &str) -> Result<String, RuntimeError> {
    let failed = |cause: &dyn std::fmt::Display| RuntimeError::failed(format!("fetch {url}"), cause);
    let mut request = Prepared::get(url, &[]).map_err(|problem| failed(&problem))?;
    for _ in 0..10 {
        let Delivery::Http { method, url } = &request.delivery else { break };
        let http = Http::new(Hosts::only(url.host_str().unwrap_or_default()), true);
        let reply = http
            .send(None, (method, url), (&[], ""), FETCH_WITHIN, &|| {})
            .await
            .map_err(|it| failed(&it))?;
        let answer = reply.answer().ok_or_else(|| failed(&reply))?;
        match request.redirected(answer) {
            Some(next) => request = next,
            None if answer.truncated => return Err(failed(&"it is over 64 MiB")),
            None if (200..300).contains(&answer.status) => return Ok(answer.body.clone()),
            None => {
                return Err(failed(&format_args!(
                    "the answer was {} {}",
                    answer.status,
                    excerpt(&answer.body, 100)
                )));
            }
        }
    }
    Err(failed(&"it redirects without end"))
}
