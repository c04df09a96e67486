//! The two ends of a connection.

use crate::control::inquiry::Link;
use crate::{Action, Fault, Hit};

/// Who is at the two ends of a connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edge {
    pub(super) caller: String,
    pub(super) callee: String,
    pub(super) instances: Hit,
    /// A partition drops its packets, so the relay need not stall its bytes.
    has_packet_rules: bool,
    pub(super) is_recorded: bool,
}

impl Edge {
    /// The edge between two services that have one instance each.
    pub fn new(caller: impl Into<String>, callee: impl Into<String>) -> Self {
        let (caller, callee) = (caller.into(), callee.into());
        Self {
            instances: Hit { caller: caller.clone(), callee: callee.clone() },
            caller,
            callee,
            has_packet_rules: false,
            is_recorded: false,
        }
    }

    /// Names the replicas, for [`Hit`].
    #[must_use]
    pub fn between(self, caller: impl Into<String>, callee: impl Into<String>) -> Self {
        Self { instances: Hit { caller: caller.into(), callee: callee.into() }, ..self }
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn with_packet_rules(self) -> Self {
        Self { has_packet_rules: true, ..self }
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn recorded(self, is_recorded: bool) -> Self {
        Self { is_recorded, ..self }
    }

    pub(super) fn link(&self, port: u16) -> Link {
        Link { caller: self.caller.clone(), callee: self.callee.clone(), port }
    }

    pub(super) fn suffers(&self, fault: &Fault) -> bool {
        self.caller == fault.caller
            && self.callee == fault.callee
            && !(self.has_packet_rules && matches!(fault.action, Action::Partition(_)))
    }
}
