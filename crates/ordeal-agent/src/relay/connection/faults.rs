//! Picks the calls that faults aim at, and reports what becomes of them.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::Connection;
use crate::control::message::ToGateway;
use crate::protocol::{Call, CallId, Side, Tamper};
use crate::relay::Relay;
use crate::relay::edge::Edge;
use crate::relay::resend::resend;
use crate::relay::strike::{Orders, Step, Strike};
use crate::{Action, CallAction, FaultId, Firing};

const COUNT_WITHIN: Duration = Duration::from_secs(5);
/// How long the first reply waits for a duplicate, so that both are in before the caller goes on.
const DUPLICATE_FIRST: Duration = Duration::from_millis(250);

/// The two points at which a call can be picked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Moment {
    Begin,
    Data,
}

impl Connection {
    pub(super) async fn take_aim(&mut self, call: CallId, moment: Moment) {
        let Some(seen) = self.ledger().get(call).cloned() else { return };
        let mut candidates = Vec::new();
        for (&id, armed) in self.relay.state().on(&self.edge).filter(|(_, armed)| !armed.spent) {
            if let Action::Call(aim, action) = &armed.fault.action
                && aim.matches(&seen.name, seen.variant.as_deref())
                && aim.with_data == (moment == Moment::Data)
                && self.ledger().count(call, id)
            {
                armed.proof.count += 1;
                candidates.push((id, *action, u64::from(aim.nth), armed.proof.count, armed.gateway.clone()));
            }
        }
        for (id, action, nth, seen_here, gateway) in candidates {
            let ordinal = match gateway {
                Some(gateway) => gateway.ask(&ToGateway::Count(id), COUNT_WITHIN).await,
                None => Ok(seen_here),
            };
            let label = self.relay.change(id, |armed| {
                armed.spent |= ordinal.as_ref().map_or(true, |&ordinal| ordinal >= nth);
                if let Err(error) = &ordinal {
                    armed.proof.outcome.get_or_insert_with(|| Firing::Missed(error.to_string()));
                }
                let chosen = ordinal == Ok(nth) && !armed.lifted;
                armed.busy |= chosen;
                chosen.then(|| armed.fault.label.clone())
            });
            let Some(label) = label.flatten() else { continue };
            match self.strike(id, action, &seen, moment) {
                Ok(()) => self.ledger().blame(call, label),
                Err(reason) => finish(&self.relay, id, &self.edge, Some(Firing::Missed(reason))),
            }
        }
    }

    fn strike(
        &mut self,
        fault: FaultId,
        action: CallAction,
        call: &Call,
        moment: Moment,
    ) -> Result<(), String> {
        let on_reply = matches!(action, CallAction::LoseReply | CallAction::HoldReply);
        if moment == Moment::Data && call.has_request && !on_reply {
            return Err("the request had been delivered by the time its reply showed data".into());
        }
        if let Some(reason) = call.cannot_duplicate.filter(|_| action == CallAction::Duplicate) {
            return Err(reason.to_string());
        }
        let tamper = match action {
            CallAction::Error => Some(Tamper::Error),
            CallAction::Swallow => Some(Tamper::Swallow),
            CallAction::Duplicate | CallAction::Replay => Some(Tamper::Duplicate),
            _ => None,
        };
        if let Some(how) = tamper {
            self.conversation.tamper(call.id, how).map_err(|reason| reason.to_string())?;
        }
        let mut strike = Strike::new(fault, action, call, &mut self.ends[Side::Server as usize]);
        strike.is_for_data = moment == Moment::Data;
        self.strikes.push(strike);
        Ok(())
    }

    /// True if a fault cuts the connection.
    pub(super) async fn advance_strikes(&mut self, now: Instant) -> bool {
        let (mut cut, mut deliveries) = (false, Vec::new());
        self.strikes.retain_mut(|strike| {
            let id = strike.fault;
            let orders = self
                .relay
                .state()
                .faults
                .get(&id)
                .map(|armed| Orders { lifted: armed.lifted, release: armed.release });
            let Some(orders) = orders else {
                // The relay has been told to forget, so what is held must not get out.
                cut = true;
                return false;
            };
            match strike.advance(&mut self.ends, orders, now) {
                Step::Wait => return true,
                Step::Hold(outcome) => {
                    self.relay.change(id, |armed| {
                        armed.holding = true;
                        armed.hit = Some(self.edge.instances.clone());
                        armed.proof.outcome = Some(outcome);
                    });
                    return true;
                }
                Step::Abandoned => {
                    self.relay.change(id, |armed| armed.holding = false);
                    return true;
                }
                Step::Done(outcome) => finish(&self.relay, id, &self.edge, outcome),
                Step::Cut(outcome) => {
                    cut = true;
                    finish(&self.relay, id, &self.edge, outcome);
                }
                Step::Resend(request) => {
                    self.relay.change(id, |armed| armed.holding = true);
                    deliveries.push((id, request, "the second delivery"));
                }
                Step::Redirect(request) => {
                    cut = true;
                    deliveries.push((id, request, "the late request, on a new connection,"));
                }
            }
            false
        });
        for (id, request, what) in deliveries {
            self.deliver(id, request, what).await;
        }
        cut
    }

    /// Sends a request on a connection of its own. `what` names it in the outcome.
    async fn deliver(&mut self, id: FaultId, request: Bytes, what: &'static str) {
        let (relay, edge) = (self.relay.clone(), self.edge.clone());
        let (callee, offer) = (self.callee.clone(), self.encryption.offer.clone());
        let delivery = tokio::spawn(async move {
            finish(&relay, id, &edge, Some(resend(&relay, (callee, offer), request, what).await));
        });
        // A callee that serves one connection at a time gets to the duplicate later.
        let _ = tokio::time::timeout(DUPLICATE_FIRST, delivery).await;
    }

    pub(super) fn abandon_strikes(&mut self) {
        for strike in self.strikes.drain(..) {
            finish(&self.relay, strike.fault, &self.edge, strike.interrupted());
        }
    }
}

fn finish(relay: &Relay, id: FaultId, edge: &Edge, outcome: Option<Firing>) {
    relay.change(id, |armed| {
        (armed.busy, armed.holding) = (false, false);
        // A hit of this kind tells the runner to kill, which is right only while the reply is held.
        let kills = matches!(armed.fault.action, Action::Call(_, CallAction::HoldReply));
        if !kills && matches!(outcome, Some(Firing::Fired(_) | Firing::Partly(_))) {
            armed.hit = Some(edge.instances.clone());
        }
        armed.proof.outcome = outcome.or(armed.proof.outcome.take());
    });
}
