//! Opens a connection's TLS when its turn comes, and tells the runner of a client that will not have that.

use std::time::Duration;

use tokio::time::Instant;

use super::{Connection, SIDES};
use crate::control::inquiry::Refusal;
use crate::launch::MAIL_OVER_TLS_PORT;
use crate::protocol::{Side, Upgrade};
use crate::relay::Callee;
use crate::relay::end::End;
use crate::relay::tls::{Lost, Offer, Opened, Opening};

/// Some clients check a certificate only after the handshake, and then leave without a word.
const CHECKED_WITHIN: Duration = Duration::from_secs(2);
const OPEN_WITHIN: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Encryption {
    /// The caller has begun a handshake.
    begun: Option<Upgrade>,
    /// The callee knows nothing of TLS, and would speak before the handshake.
    holds_greeting: bool,
    pub(super) offer: Option<Offer>,
    is_issued: bool,
    /// When the caller was shown an issued certificate, until it says something.
    on_trial_since: Option<Instant>,
    is_bound: bool,
}

impl Encryption {
    pub(super) fn new(callee: &Callee) -> Self {
        let holds_greeting = matches!(callee, Callee::StandIn(link) if link.port == MAIL_OVER_TLS_PORT);
        Self { holds_greeting, ..Self::default() }
    }

    pub(super) fn begin(&mut self, upgrade: Upgrade) {
        self.begun = Some(upgrade);
    }

    pub(super) fn note_binding(&mut self) {
        self.is_bound = self.is_issued;
    }

    pub(super) fn lets_speak(&self, side: Side) -> bool {
        self.begun.is_none() && !(self.holds_greeting && side == Side::Server)
    }

    pub(super) fn take_refusal(&mut self, client: &End) -> Option<Refusal> {
        self.holds_greeting &= !client.has_left();
        if self.is_bound {
            return Some(Refusal::ChannelBinding);
        }
        let since = self.on_trial_since.take_if(|_| client.has_left())?;
        (since.elapsed() < CHECKED_WITHIN).then_some(Refusal::Certificate)
    }
}

impl Connection {
    pub(super) fn note_speech(&mut self, from: Side) {
        if from == Side::Client && self.encryption.on_trial_since.take().is_some() {
            self.relay.0.tls.note_trust(&self.edge.link(self.callee.port()));
        }
    }

    /// What led up to the handshake has to be through, and a fault may still hold it.
    pub(super) fn is_due_for_handshake(&self) -> bool {
        self.encryption.begun.is_some()
            && SIDES.iter().all(|side| self.ends[*side as usize].outbox.front().is_none())
            && !self.is_stalled()
    }

    fn is_stalled(&self) -> bool {
        let side = SIDES.into_iter().find(|side| self.conditions.stalled[*side as usize]);
        if side.is_some_and(|side| self.relay.state().hinder(&self.edge, side)) {
            self.relay.ring();
        }
        side.is_some()
    }

    /// False if the connection is lost.
    pub(super) async fn open_tls(&mut self) -> bool {
        let relay = self.relay.clone();
        let Some((upgrade, runner)) = self.encryption.begun.take().zip(relay.runner()) else { return false };
        self.ledger().is_opening = true;
        let opening = Opening { relay: &relay, runner, edge: &self.edge, callee: &self.callee, upgrade };
        let hello = self.conversation.take_hello().to_vec();
        let opened = tokio::select! {
            opened = tokio::time::timeout(OPEN_WITHIN, opening.run(&mut self.ends, hello)) => opened,
            () = relay.wait_for(|state| state.connections.get(&self.id)?.cut.then_some(())) => return false,
        };
        self.ledger().is_opening = false;
        self.encryption.holds_greeting = false;
        match opened.unwrap_or(Err(Lost(None))) {
            Ok(Opened::Plain { offer, is_issued }) => {
                let on_trial_since = is_issued.then(Instant::now);
                self.encryption = Encryption { offer, is_issued, on_trial_since, ..Encryption::default() };
            }
            Ok(Opened::Untouched(reason, hello)) => {
                self.conversation.leave_closed(reason, &hello);
                self.frame(Instant::now()).await;
            }
            Err(Lost(refusal)) => {
                if let Some(refusal) = refusal {
                    self.report(refusal).await;
                }
                return false;
            }
        }
        true
    }

    pub(super) async fn report(&mut self, refusal: Refusal) {
        let link = self.edge.link(self.callee.port());
        // A client that has taken such a certificate before has left for another reason, such as a fault.
        let is_excused = refusal == Refusal::Certificate && self.relay.0.tls.is_trusted_on(&link);
        let refusal = if matches!(self.callee, Callee::StandIn(_)) { Refusal::StandIn } else { refusal };
        if let Some(runner) = self.relay.runner().filter(|_| !is_excused) {
            runner.refused(&link, refusal).await;
        }
    }
}
