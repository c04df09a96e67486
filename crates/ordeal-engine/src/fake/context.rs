//! What a fake service can do, and what faults do to its calls.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::BoxFuture;
use ordeal_core::{Call, Effect, FaultKind};
use serde_json::Value as Json;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken as Signal;

use super::world::World;

/// How long a service waits for another.
const CALL_TIMEOUT: Duration = Duration::from_secs(1);

/// A request to a fake service.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Request {
    /// The method and the path: `POST /orders`.
    pub line: String,
    /// Its headers, by lower-case name.
    pub headers: Vec<(String, String)>,
    /// Its body: parsed if it is JSON, and otherwise as one string.
    pub body: Json,
}

/// A fake service's answer.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Response {
    /// Its status.
    pub status: u16,
    /// Its headers.
    pub headers: Vec<(String, String)>,
    /// Its body.
    pub body: Json,
}

impl Response {
    /// An answer with a JSON body.
    pub fn new(status: u16, body: impl Into<Json>) -> Self {
        Self { status, headers: Vec::new(), body: body.into() }
    }
}

/// A call got no answer. It may or may not have had its effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the call got no answer")]
pub struct CallFailed;

/// One service's view of its copy of the application.
#[derive(Clone)]
pub struct Context {
    pub(super) world: World,
    pub(super) service: String,
}

impl std::fmt::Debug for Context {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Context").field(&self.service).finish()
    }
}

impl Context {
    /// Uses what outlasts a kill. It is `null` on a fresh app.
    pub fn disk<T>(&self, access: impl FnOnce(&mut Json) -> T) -> T {
        self.world.with(&self.service, |process| access(&mut process.disk))
    }

    /// Uses what a kill clears.
    pub fn memory<T>(&self, access: impl FnOnce(&mut Json) -> T) -> T {
        self.world.with(&self.service, |process| access(&mut process.memory))
    }

    /// Does work after the answer. A kill ends it.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let life = self.world.with(&self.service, |process| process.life.clone());
        tokio::spawn(life.run_until_cancelled_owned(work));
    }

    /// Calls another service, and waits a second for it. `line` is the call's name: `POST /charges`.
    /// Any other host is outside the copy, so a call to it is blocked.
    ///
    /// # Errors
    ///
    /// No answer came.
    pub async fn call(&self, callee: &str, line: &str, body: Json) -> Result<Response, CallFailed> {
        self.call_within(CALL_TIMEOUT, callee, line, body).await
    }

    /// As [`Context::call`], with a time-out of its own.
    ///
    /// # Errors
    ///
    /// No answer came.
    pub async fn call_within(
        &self,
        limit: Duration,
        callee: &str,
        line: &str,
        body: Json,
    ) -> Result<Response, CallFailed> {
        if self.world.blocks(&self.service, callee) {
            return Err(CallFailed);
        }
        let request = Request { line: line.to_owned(), headers: Vec::new(), body };
        let effect = if line.starts_with("GET ") { Effect::Read } else { Effect::Write };
        let mut call = Call::new(&self.service, callee, "http", line, effect, SystemTime::now().into());
        call.detail = request.body.to_string();
        let fault = self.world.strike(&call);
        call.fault = fault.as_ref().map(|(kind, _)| kind.to_string());
        let response = timeout(limit, self.exchange(callee, request, fault)).await.ok().flatten();
        call.status = response.as_ref().map(|response| response.status.to_string());
        self.world.record(call);
        response.ok_or(CallFailed)
    }

    async fn exchange(
        &self,
        callee: &str,
        request: Request,
        fault: Option<(FaultKind, Signal)>,
    ) -> Option<Response> {
        let (fault, healed) = fault.unzip();
        let deliver = || self.world.handle(callee, request.clone());
        match fault {
            Some(FaultKind::LoseRequest) => None,
            Some(FaultKind::LoseReply) => deliver().await.and(None),
            Some(FaultKind::Error) => Some(Response::new(503, Json::Null)),
            Some(FaultKind::Swallow) => Some(Response::new(200, Json::Null)),
            Some(FaultKind::Duplicate) => deliver().await.zip(deliver().await).map(|(first, _)| first),
            Some(FaultKind::CrashCallee) => deliver().await.inspect(|_| self.world.kill(callee)),
            Some(FaultKind::CrashCaller) => {
                deliver().await;
                self.world.kill(&self.service);
                std::future::pending().await
            }
            Some(FaultKind::Delay | FaultKind::GiveUp | FaultKind::Race) => {
                let left = Signal::new();
                let _gives_up = left.clone().drop_guard();
                self.world.deliver_late(callee, request.clone(), left, healed.unwrap_or_default()).await
            }
            _ => deliver().await,
        }
    }
}

pub(super) type Handler = Arc<dyn Fn(Context, Request) -> BoxFuture<'static, Response> + Send + Sync>;
