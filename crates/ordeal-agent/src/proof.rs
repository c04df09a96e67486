//! What one relay knows about a fault, and the outcome that several such accounts add up to.

use serde::{Deserialize, Serialize};

use crate::{Action, Aim, Fault, Firing};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Proof {
    /// Packets dropped, messages slowed, connections cut, or calls seen with the name aimed at.
    pub(crate) count: u64,
    /// Set by the relay that has more to say than a count.
    pub(crate) outcome: Option<Firing>,
}

impl Proof {
    pub(crate) fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.outcome = self.outcome.take().or(other.outcome);
    }

    pub(crate) fn outcome(&self, fault: &Fault) -> Firing {
        if let Some(outcome) = &self.outcome {
            return outcome.clone();
        }
        let Fault { caller, callee, action, .. } = fault;
        let counted = |noun| plural(self.count, noun);
        match (action, self.count) {
            (Action::Call(call @ Aim { with_data: true, .. }, _), 0) => {
                Firing::Missed(format!("{caller} got no data from {callee} by {call}"))
            }
            (Action::Call(call, _), 0) => {
                Firing::Missed(format!("{caller} did not call {callee} with {call}"))
            }
            (Action::Call(call @ Aim { nth, .. }, _), _) => Firing::Missed(format!(
                "{call} was seen {}, and the fault was aimed at #{nth}",
                counted("time")
            )),
            (Action::Reset, 0) => Firing::Missed(format!("{caller} had no connection open to {callee}")),
            (_, 0) => Firing::Missed(format!("there was no such traffic between {caller} and {callee}")),
            (Action::Partition(_), _) => Firing::Fired(format!("{} dropped", counted("packet"))),
            (Action::Latency(by), _) => Firing::Fired(format!("{} slowed by {by:?}", counted("message"))),
            (Action::Reset, _) => Firing::Fired(format!("{} cut", counted("connection"))),
        }
    }
}

pub(crate) fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
