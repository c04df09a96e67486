//! One copy of a fake application.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use indexmap::IndexMap;
use ordeal_core::{Call, CallTarget, Fault, FaultKind, Firing, Target};
use ordeal_faults::{
    ActiveFault, App, BlockedCalls, CommandOutput, ConnectError, Injection, Observations, RuntimeError,
    Stream, Unready,
};
use parking_lot::Mutex;
use serde_json::Value as Json;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken as Signal;

use super::context::Handler;
use super::{Context, Request, Response, server};

/// What each request takes, so that clients can overlap and time passes.
const LATENCY: Duration = Duration::from_millis(2);

/// How long after its caller has left a held request is delivered.
const HEAD_START: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(super) struct World {
    handlers: Arc<IndexMap<String, Handler>>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    processes: HashMap<String, Process>,
    armed: Vec<Armed>,
    seen: Observations,
    /// Ends at a reset.
    era: Signal,
}

#[derive(Default)]
pub(super) struct Process {
    pub(super) disk: Json,
    pub(super) memory: Json,
    /// Cancelled while it is down.
    pub(super) life: Signal,
    /// While it is paused, what its requests wait for.
    thaw: Option<Signal>,
}

struct Armed {
    kind: FaultKind,
    target: CallTarget,
    count: u32,
    fired: Signal,
    healed: Signal,
}

impl World {
    pub(super) fn new(handlers: IndexMap<String, Handler>) -> Self {
        Self { handlers: Arc::new(handlers), state: Arc::default() }
    }

    pub(super) fn with<T>(&self, service: &str, access: impl FnOnce(&mut Process) -> T) -> T {
        access(self.state.lock().processes.entry(service.to_owned()).or_default())
    }

    /// The answer of a service, unless it is down or dies first. It goes on if its caller gives up.
    pub(super) async fn handle(&self, service: &str, request: Request) -> Option<Response> {
        let handler = self.handlers.get(service)?.clone();
        let (life, thaw) = self.with(service, |process| (process.life.clone(), process.thaw.clone()));
        let context = Context { world: self.clone(), service: service.to_owned() };
        let work = async move {
            sleep(LATENCY).await;
            if let Some(thaw) = thaw {
                thaw.cancelled().await;
            }
            handler(context, request).await
        };
        tokio::spawn(life.run_until_cancelled_owned(work)).await.ok().flatten()
    }

    pub(super) fn kill(&self, service: &str) {
        self.with(service, |process| {
            process.life.cancel();
            process.memory = Json::Null;
        });
    }

    /// Whether the callee is outside. If so, the call is counted.
    pub(super) fn blocks(&self, caller: &str, callee: &str) -> bool {
        let is_outside = !self.handlers.contains_key(callee);
        self.state
            .lock()
            .seen
            .blocked
            .extend(is_outside.then(|| BlockedCalls::new(caller, callee, Some(80))));
        is_outside
    }

    pub(super) fn record(&self, call: Call) {
        self.state.lock().seen.calls.push(call);
    }

    /// The fault that this call is the target of, if there is one, and the signal of its heal.
    pub(super) fn strike(&self, call: &Call) -> Option<(FaultKind, Signal)> {
        let mut struck = None;
        for armed in self.state.lock().armed.iter_mut().filter(|armed| !armed.healed.is_cancelled()) {
            let CallTarget { caller, callee, call: name, nth, .. } = &armed.target;
            if (caller, callee, name) == (&call.caller, &call.callee, &call.name) {
                armed.count += 1;
                if armed.count == *nth && struck.is_none() {
                    armed.fired.cancel();
                    struck = Some((armed.kind.clone(), armed.healed.clone()));
                }
            }
        }
        struck
    }

    /// Holds a request until its caller has left and had time to try again, or until the heal.
    pub(super) async fn deliver_late(
        &self,
        service: &str,
        request: Request,
        left: Signal,
        healed: Signal,
    ) -> Option<Response> {
        let (world, service) = (self.clone(), service.to_owned());
        let era = {
            let mut state = self.state.lock();
            state.seen.held += 1;
            state.era.clone()
        };
        let deliver = async move {
            healed.run_until_cancelled(async { (left.cancelled().await, sleep(HEAD_START).await) }).await;
            let response = world.handle(&service, request).await;
            world.state.lock().seen.held -= 1;
            response
        };
        tokio::spawn(era.run_until_cancelled_owned(deliver)).await.ok().flatten().flatten()
    }

    fn is_down(&self, service: &str) -> bool {
        self.with(service, |process| process.life.is_cancelled())
    }
}

#[async_trait]
impl App for World {
    fn cannot_inject(&self, fault: &Fault) -> Option<String> {
        let is_known = matches!(fault.target, Target::Service { .. } | Target::Call(_))
            && !matches!(fault.kind, FaultKind::Custom(_));
        (!is_known).then(|| "a fake app has no links, and only the built-in faults".to_owned())
    }

    async fn inject(
        &self,
        fault: &Fault,
        settings: &Injection,
    ) -> Result<Box<dyn ActiveFault>, RuntimeError> {
        let active =
            Active { world: self.clone(), fault: fault.clone(), fired: Signal::new(), healed: Signal::new() };
        let (fired, healed) = (active.fired.clone(), active.healed.clone());
        match &fault.target {
            Target::Service { service } if self.is_down(service) => {}
            Target::Service { service } => {
                match fault.kind {
                    FaultKind::Pause => self.with(service, |process| process.thaw = Some(healed)),
                    _ => self.kill(service),
                }
                fired.cancel();
            }
            Target::Call(target) => {
                self.state.lock().armed.push(Armed {
                    kind: fault.kind.clone(),
                    target: target.clone(),
                    count: 0,
                    fired,
                    healed,
                });
            }
            _ => return Err(RuntimeError::Invalid(format!("a fake app cannot take {}", fault.kind))),
        }
        let (expiring, expires, era) = (active.clone(), settings.expires, self.state.lock().era.clone());
        tokio::spawn(era.run_until_cancelled_owned(async move {
            if tokio::time::timeout(expires, expiring.healed.cancelled()).await.is_err() {
                let _ = expiring.heal().await;
            }
        }));
        Ok(Box::new(active))
    }

    async fn unready(&self) -> Result<Vec<Unready>, RuntimeError> {
        let down = self.handlers.keys().filter(|service| self.is_down(service));
        Ok(down.map(|service| Unready::new(service.clone(), "is not running")).collect())
    }

    async fn last_logs(&self, _: &str) -> Vec<String> {
        Vec::new()
    }

    async fn connect(&self, host: &str, _: u16) -> Result<Box<dyn Stream>, ConnectError> {
        if !self.handlers.contains_key(host) || self.is_down(host) {
            return Err(ConnectError::Unreachable("connection refused".to_owned()));
        }
        let (client, server) = tokio::io::duplex(1 << 16);
        tokio::spawn(server::serve(self.clone(), host.to_owned(), server));
        Ok(Box::new(client))
    }

    async fn exec(&self, _: &str, _: &[String]) -> Result<CommandOutput, ConnectError> {
        Err(RuntimeError::Invalid("a fake service runs no commands".to_owned()).into())
    }

    async fn read_files(&self, _: &str, paths: &[String]) -> Result<Vec<Option<Vec<u8>>>, ConnectError> {
        Ok(vec![None; paths.len()])
    }

    async fn observe(&self) -> Result<Observations, RuntimeError> {
        let seen = &mut self.state.lock().seen;
        let mut observations = Observations::default();
        (observations.calls, observations.held) = (std::mem::take(&mut seen.calls), seen.held);
        observations.blocked = std::mem::take(&mut seen.blocked);
        Ok(observations)
    }

    async fn reset(&self) -> Result<(), RuntimeError> {
        let old = std::mem::take(&mut *self.state.lock());
        old.era.cancel();
        old.processes.values().for_each(|process| process.life.cancel());
        Ok(())
    }

    async fn stop(&self) -> Result<(), RuntimeError> {
        self.reset().await
    }
}

#[derive(Clone)]
struct Active {
    world: World,
    fault: Fault,
    fired: Signal,
    healed: Signal,
}

#[async_trait]
impl ActiveFault for Active {
    async fn fired(&self) {
        self.fired.cancelled().await;
    }

    async fn heal(&self) -> Result<Firing, RuntimeError> {
        self.healed.cancel();
        if !self.fired.is_cancelled() {
            return Ok(Firing::Missed("its target never came".to_owned()));
        }
        // The call that was struck may still be on its way.
        sleep(2 * LATENCY).await;
        for service in self.fault.target.services().into_iter().filter(|service| self.world.is_down(service))
        {
            self.world.with(service, |process| process.life = Signal::new());
        }
        Ok(Firing::Fired("done in memory".to_owned()))
    }
}
