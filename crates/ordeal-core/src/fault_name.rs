//! How a kind of fault is spelt in stored files.
//!
//! A stored name never changes its meaning. So any name but the reserved ones is a user's own fault, and a
//! built-in kind that came later has `"built_in": true` beside its name.

use serde::{Deserialize, Serialize};

use crate::{Fault, FaultKind, Target};

/// The names that a `[[fault]]` cannot have. Never add one: a user's fault may have it already.
pub(crate) const RESERVED: [&str; 18] = [
    "none",
    "lose_reply",
    "lose_request",
    "kill",
    "crash_caller",
    "crash_callee",
    "partition",
    "delay",
    "reset",
    "restart",
    "replace",
    "pause",
    "latency",
    "error",
    "duplicate",
    "delay_response",
    "corrupt_response",
    "swallow",
];

impl From<String> for FaultKind {
    fn from(name: String) -> Self {
        let is_built_in = RESERVED.contains(&name.as_str());
        parse(name, is_built_in)
    }
}

impl From<FaultKind> for String {
    fn from(kind: FaultKind) -> Self {
        kind.name().to_owned()
    }
}

fn parse(name: String, is_built_in: bool) -> FaultKind {
    let mut built_in = FaultKind::BUILT_IN.iter().cloned().chain([FaultKind::None, FaultKind::Swallow]);
    built_in.find(|kind| is_built_in && kind.name() == name).unwrap_or(FaultKind::Custom(name))
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredFault {
    kind: FaultKind,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    built_in: bool,
    #[serde(flatten)]
    target: Target,
}

impl From<Fault> for StoredFault {
    fn from(Fault { kind, target }: Fault) -> Self {
        let built_in = !matches!(kind, FaultKind::Custom(_)) && !RESERVED.contains(&kind.name());
        Self { kind, built_in, target }
    }
}

impl From<StoredFault> for Fault {
    fn from(StoredFault { kind, built_in, target }: StoredFault) -> Self {
        Self::new(if built_in { parse(kind.into(), true) } else { kind }, target)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reserved_name_is_a_built_in_kind_and_is_stored_as_it_is() {
        for name in RESERVED {
            let kind = FaultKind::from(name.to_owned());
            assert!(!matches!(kind, FaultKind::Custom(_)), "{name}");
            assert_eq!(String::from(kind), name);
        }
    }

    #[test]
    fn a_later_kind_does_not_take_over_a_stored_name() {
        for (kind, stored) in [
            (FaultKind::Custom("race".to_owned()), r#"{"kind":"race","target":"nothing"}"#),
            (FaultKind::Race, r#"{"kind":"race","built_in":true,"target":"nothing"}"#),
            (FaultKind::Pause, r#"{"kind":"pause","target":"nothing"}"#),
        ] {
            let fault = Fault::new(kind, Target::Nothing);
            assert_eq!(serde_json::to_string(&fault).unwrap(), stored);
            assert_eq!(serde_json::from_str::<Fault>(stored).unwrap(), fault);
        }
    }
}
