//! Whether the app is ready: its own health checks, the `ready` URLs, and the ports that operations use.

use std::time::Duration;

use futures_util::future::try_join_all;
use ordeal_core::template::{Bindings, Template};
use ordeal_core::text::excerpt;
use ordeal_faults::{ConnectError, RuntimeError, Unready};
use ordeal_oracle::values::Values;
use tokio::time::{Instant, sleep, timeout};

use super::AppCopy;
use super::clock::LONGEST_PAUSE;
use super::deliver::deliver;
use crate::driver::{Delivery, Destination, Prepared};
use crate::error::{Fallible, Trouble};

const FIRST_PAUSE: Duration = Duration::from_millis(3);
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

/// Waits for a fresh app, whose health checks the runtime has already seen pass.
pub(super) async fn await_start(copy: &AppCopy<'_>) -> Fallible {
    let limit = copy.config().app().start_within;
    let began = Instant::now();
    let deadline = began + limit;
    let mut next_look = Instant::now() + Duration::from_secs(1);
    while let Some(mut unready) = unanswering(copy).await? {
        if Instant::now() >= next_look.min(deadline) {
            next_look = Instant::now() + Duration::from_secs(1);
            // A service that died says more than a URL that does not answer.
            unready = copy.app.unready().await?.into_iter().next().unwrap_or(unready);
        }
        if Instant::now() >= deadline || unready.is_final {
            let logs = copy.app.last_logs(&unready.service).await;
            let problem = match unready.is_final {
                true => unready.problem,
                false => format!("was not ready after {limit:?}: it {}", unready.problem),
            };
            return Err(RuntimeError::Service { service: unready.service, problem, logs }.into());
        }
        // A light app is up within milliseconds, and every reset waits for it.
        sleep((began.elapsed() / 4).clamp(FIRST_PAUSE, LONGEST_PAUSE)).await;
    }
    Ok(())
}

/// The first service that is not ready, if there is one.
pub(super) async fn unready(copy: &AppCopy<'_>) -> Fallible<Option<Unready>> {
    match unanswering(copy).await? {
        None => Ok(copy.app.unready().await?.into_iter().next()),
        unready => Ok(unready),
    }
}

async fn unanswering(copy: &AppCopy<'_>) -> Fallible<Option<Unready>> {
    let ports = copy.context.workload.ports();
    let (urls, ports) = tokio::try_join!(
        try_join_all(copy.config().app().ready.iter().map(|url| probe_url(copy, url))),
        try_join_all(ports.iter().map(|port| probe_port(copy, port))),
    )?;
    Ok(urls.into_iter().chain(ports).flatten().next())
}

async fn probe_url(copy: &AppCopy<'_>, url: &Template) -> Fallible<Option<Unready>> {
    let workload = &copy.context.workload;
    let url = url.render_url(&mut Values::fixed(&Bindings::new(), &workload.rules.environment));
    let request = url.map_err(|error| error.to_string()).and_then(|url| Prepared::get(&url, &[]));
    let request = request.map_err(Trouble::Workload)?;
    let reply = deliver(copy, &request.delivery, &request.request, PROBE_TIMEOUT, &|| {}).await?;
    let said = match reply.answer() {
        Some(answer) if (200..copy.config().app().ready_below).contains(&answer.status) => return Ok(None),
        Some(answer) => format!("{} {}", answer.status, excerpt(&answer.body, 120)),
        None => reply.to_string(),
    };
    let problem = format!("fails {}: {}", request.request.line, said.trim_end());
    Ok(Some(Unready::new(service_of(copy, &request.delivery), problem)))
}

/// Whether a `ready` URL asks this service.
pub(super) fn is_asked_if_ready(copy: &AppCopy<'_>, service: &str) -> bool {
    let (workload, none) = (copy.context.workload, Bindings::new());
    let urls = copy.config().app().ready.iter();
    let urls =
        urls.filter_map(|url| url.render_url(&mut Values::fixed(&none, &workload.rules.environment)).ok());
    urls.filter_map(|url| Prepared::get(&url, &[]).ok()).any(|it| service_of(copy, &it.delivery) == service)
}

async fn probe_port(copy: &AppCopy<'_>, to: &Destination) -> Fallible<Option<Unready>> {
    let cause = match timeout(PROBE_TIMEOUT, copy.app.connect(&to.host, to.port)).await {
        Ok(Ok(_)) => return Ok(None),
        Ok(Err(ConnectError::Runtime(error))) => return Err(error.into()),
        Ok(Err(ConnectError::Unreachable(cause))) => cause,
        Err(_) => "timed out".to_owned(),
    };
    let problem = format!(
        "accepts no connection on port {} ({cause}); operations need the service's own port, \
             and in a container it must listen on more than 127.0.0.1",
        to.port
    );
    Ok(Some(Unready::new(to.service.clone().unwrap_or_default(), problem)))
}

/// The service that a request goes to, or its host if that is outside the app.
pub(super) fn service_of(copy: &AppCopy<'_>, delivery: &Delivery) -> String {
    match delivery {
        Delivery::Command { service, .. } => service.clone(),
        Delivery::Tests { service, .. } => service.clone().unwrap_or_default(),
        Delivery::Http { url, .. } => {
            let service = copy.context.workload.http.hosts.of_url(url).ok().and_then(|to| to.service);
            service.unwrap_or_else(|| url.host_str().unwrap_or_default().to_owned())
        }
    }
}
