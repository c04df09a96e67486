//! Answers the agents of one copy.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use ordeal_agent::inquiry::{self, Identity, Link, Refusal, Runner, Wire};
use ordeal_agent::launch::MAIL_PORTS;
use ordeal_agent::witness::SocketId;
use ordeal_agent::{Error, Gateway, Token};
use parking_lot::Mutex;
use serde_json::Value as Json;
use tokio::task::JoinSet;

use super::stubs::{self, Received};
use super::{Links, mail};
use crate::{BlockedCalls, RuntimeError};

const UNTRUSTED: &str = "Its client refuses the stub's certificate, as one does that pins a certificate or has its own \
                         list of authorities. Have it use the system's authorities in the test, or plain HTTP.";

/// How a runtime looks into its services.
#[async_trait]
pub(crate) trait Lookout: Send + Sync {
    async fn key(&self, instance: &str, certificate: &[u8]) -> Option<Vec<u8>>;

    async fn owner(&self, _socket: SocketId, _among: &[String]) -> Option<String> {
        None
    }
}

pub(crate) struct Responder {
    links: Arc<Links>,
    pub(crate) token: Token,
    /// How many adjustments the copy was made with.
    adjusted: usize,
    is_trusting: bool,
    lookout: OnceLock<Box<dyn Lookout>>,
    /// A reset puts a new one here, so that a request from before it leaves no row.
    received: Mutex<Arc<Mutex<Received>>>,
}

impl Responder {
    pub(crate) fn new(links: Arc<Links>, token: Token) -> Arc<Self> {
        let (adjusted, is_trusting) = (links.adjustments().len(), links.needs_trust());
        Arc::new(Self {
            links,
            token,
            adjusted,
            is_trusting,
            lookout: OnceLock::new(),
            received: Mutex::default(),
        })
    }

    pub(crate) fn look_through(&self, lookout: impl Lookout + 'static) {
        self.lookout.get_or_init(|| Box::new(lookout));
    }

    /// The certificate that the copy's services must trust, if there is one.
    pub(crate) fn authority(&self) -> Result<Option<&[u8]>, RuntimeError> {
        self.is_trusting.then(|| self.links.authority().map(|it| it.certificate())).transpose()
    }

    /// Answers each connection that `accept` gives, until it gives none.
    pub(crate) async fn serve<W: Wire + 'static, F: Future<Output = Option<W>>>(
        self: Arc<Self>,
        accept: impl Fn() -> F,
    ) {
        let mut connections = JoinSet::new();
        while let Some(stream) = accept().await {
            let responder = self.clone();
            connections.spawn(async move { inquiry::serve(stream, &responder.token, &*responder).await });
            while connections.try_join_next().is_some() {}
        }
    }

    /// The same for the agents behind a gateway, for as long as it is polled.
    pub(crate) async fn serve_through(self: Arc<Self>, gateway: Gateway) {
        let accept = async || loop {
            match gateway.accept_inquiries().await {
                Ok(tunnel) => return Some(tunnel),
                // The gateway is not up yet, or its connection was cut for being idle.
                Err(_) => tokio::time::sleep(std::time::Duration::from_millis(200)).await,
            }
        };
        self.serve(accept).await;
    }

    /// Does some work, or drops it once the copy is known to be made in a way that fails its calls.
    pub(crate) async fn unless_outdated<T>(
        &self,
        work: impl Future<Output = Result<T, RuntimeError>>,
    ) -> Result<T, RuntimeError> {
        let mut adjustments = self.links.adjustments.subscribe();
        let outdated = async { adjustments.wait_for(|all| all.len() > self.adjusted).await.ok().map(drop) };
        tokio::select! {
            biased;
            Some(Err(error)) = async { outdated.await.map(|()| self.check_current()) } => Err(error),
            done = work => done,
        }
    }

    pub(crate) fn check_current(&self) -> Result<(), RuntimeError> {
        let cause = self.links.adjustments.borrow().get(self.adjusted).cloned();
        cause.map_or(Ok(()), |cause| Err(RuntimeError::failed("go on with this copy", cause)))
    }

    fn received(&self) -> Arc<Mutex<Received>> {
        self.received.lock().clone()
    }

    /// As [`App::received`](crate::App::received).
    pub(crate) fn rows(&self, table: Option<&str>) -> Vec<Json> {
        self.received().lock().tables.get(&table.map(str::to_owned)).cloned().unwrap_or_default()
    }

    /// Whether a copy that starts from a snapshot would lack something that the outside has got.
    pub(crate) fn has_rows(&self) -> bool {
        !self.received().lock().tables.is_empty()
    }

    pub(crate) fn take_turned_away(&self) -> Vec<BlockedCalls> {
        std::mem::take(&mut self.received().lock().turned_away)
    }

    pub(crate) fn forget(&self) {
        *self.received.lock() = Arc::default();
    }
}

impl Runner for Responder {
    fn untouched(&self, link: &Link) -> Option<Refusal> {
        self.links.learnt.lock().untouched.get(&(link.caller.clone(), link.callee.clone())).copied()
    }

    async fn key(&self, instance: &str, certificate: &[u8]) -> Option<Vec<u8>> {
        if let Some(key) = self.links.known_key(certificate) {
            return Some(key);
        }
        let key = self.lookout.get()?.key(instance, certificate).await?;
        self.links.learnt.lock().keys.push(key.clone());
        Some(key)
    }

    fn issue(&self, hosts: &str) -> Result<Identity, Error> {
        let authority = self.links.authority().map_err(|error| Error::Invalid(error.to_string()))?;
        authority
            .issue(&hosts.split(' ').collect::<Vec<_>>())
            .map_err(|error| Error::Invalid(error.to_string()))
    }

    fn refused(&self, link: Link, refusal: Refusal) {
        match refusal {
            // A stand-in has no TLS of its own to pass on.
            Refusal::StandIn if self.is_trusting => {
                self.received().lock().turn_away(&link, UNTRUSTED.to_owned())
            }
            Refusal::StandIn => self.links.learn(link, Refusal::Certificate, false),
            _ => self.links.learn(link, refusal, self.is_trusting),
        }
    }

    async fn owner(&self, socket: SocketId, among: &[String]) -> Option<String> {
        self.lookout.get()?.owner(socket, among).await
    }

    async fn stand_in(&self, link: Link, stream: impl Wire + 'static) {
        let stubs = &self.links.settings.stubs;
        let is_named =
            stubs.iter().any(|stub| stub.host.port == Some(link.port) && stubs::is_for(stub, &link));
        if MAIL_PORTS.contains(&link.port) && !is_named {
            // The client may be cut off at any moment.
            let _ = mail::serve(stream, &link, &self.received()).await;
        } else {
            stubs::serve(stream, self.links.clone(), link, self.received()).await;
        }
    }
}
