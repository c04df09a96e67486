//! Picks the calls that faults aim at, and reports what becomes of them.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::Connection;
use crate::control::message::ToGateway;
use crate::protocol::{CallId, Side, Tamper};
use crate::relay::resend::resend;
use crate::relay::strike::{Orders, Step, Strike};
use crate::relay::{Edge, Relay};
use crate::{Action, CallAction, FaultId, Outcome};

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
        let Some(name) = self.ledger.get(call).map(|call| &call.name) else { return };
        let mut candidates = Vec::new();
        for (&id, armed) in self.relay.state().on(&self.edge).filter(|(_, armed)| !armed.spent) {
            if let Action::Call(aim, action) = &armed.fault.action
                && aim.call == *name
                && aim.with_data == (moment == Moment::Data)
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
                    armed.proof.outcome.get_or_insert_with(|| Outcome::Missed(error.to_string()));
                }
                let chosen = ordinal == Ok(nth) && !armed.lifted;
                armed.busy |= chosen;
                chosen.then(|| armed.fault.label.clone())
            });
            let Some(label) = label.flatten() else { continue };
            match self.strike(id, action, call, moment) {
                Ok(()) => self.ledger.blame(call, label),
                Err(reason) => finish(&self.relay, id, &self.edge, Some(Outcome::Missed(reason))),
            }
        }
    }

    fn strike(
        &mut self,
        fault: FaultId,
        action: CallAction,
        id: CallId,
        moment: Moment,
    ) -> Result<(), String> {
        let call = self.ledger.get(id).ok_or("the call was over")?;
        let on_reply = matches!(action, CallAction::LoseReply | CallAction::HoldReply);
        if moment == Moment::Data && call.has_request && !on_reply {
            return Err("the request had been delivered by the time its reply showed data".into());
        }
        let tamper = match action {
            CallAction::Error => Some(Tamper::Error),
            CallAction::Swallow => Some(Tamper::Swallow),
            CallAction::Duplicate => Some(Tamper::Duplicate),
            _ => None,
        };
        if let Some(how) = tamper {
            self.conversation.tamper(id, how).map_err(|reason| reason.to_string())?;
        }
        self.strikes.push(Strike::new(fault, action, call, &mut self.ends[Side::Server as usize]));
        Ok(())
    }

    /// True if a fault cuts the connection.
    pub(super) async fn advance_strikes(&mut self, now: Instant) -> bool {
        let (mut cut, mut duplicates) = (false, Vec::new());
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
                Step::Done(outcome) => finish(&self.relay, id, &self.edge, outcome),
                Step::Cut(outcome) => {
                    cut = true;
                    finish(&self.relay, id, &self.edge, outcome);
                }
                Step::Resend(request) => duplicates.push((id, request)),
            }
            false
        });
        for (id, request) in duplicates {
            self.duplicate(id, request).await;
        }
        cut
    }

    async fn duplicate(&mut self, id: FaultId, request: Bytes) {
        let (relay, edge, callee) = (self.relay.clone(), self.edge.clone(), self.callee);
        relay.change(id, |armed| armed.holding = true);
        let delivery = tokio::spawn(async move {
            let outcome = match callee {
                Some(callee) => resend(callee, relay.0.mark, request).await,
                None => Outcome::Missed("the callee had gone".into()),
            };
            finish(&relay, id, &edge, Some(outcome));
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

fn finish(relay: &Relay, id: FaultId, edge: &Edge, outcome: Option<Outcome>) {
    relay.change(id, |armed| {
        (armed.busy, armed.holding) = (false, false);
        // A hit of this kind tells the runner to kill, which is right only while the reply is held.
        let kills = matches!(armed.fault.action, Action::Call(_, CallAction::HoldReply));
        if !kills && matches!(outcome, Some(Outcome::Fired(_) | Outcome::Partly(_))) {
            armed.hit = Some(edge.instances.clone());
        }
        armed.proof.outcome = outcome.or(armed.proof.outcome.take());
    });
}
