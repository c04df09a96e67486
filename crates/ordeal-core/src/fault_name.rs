//! How a kind of fault is spelt in stored files.
//!
//! A stored name never changes its meaning. So any name but the reserved ones is a user's own fault, and a
//! built-in kind that came later is stored with a prefix that no `[[fault]]` can have.

use crate::FaultKind;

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
        parse(name, &RESERVED)
    }
}

impl From<FaultKind> for String {
    fn from(kind: FaultKind) -> Self {
        spell(&kind, &RESERVED)
    }
}

fn parse(name: String, reserved: &[&str]) -> FaultKind {
    let mut built_in = FaultKind::BUILT_IN.iter().cloned().chain([FaultKind::None, FaultKind::Swallow]);
    built_in.find(|kind| spell(kind, reserved) == name).unwrap_or(FaultKind::Custom(name))
}

fn spell(kind: &FaultKind, reserved: &[&str]) -> String {
    match matches!(kind, FaultKind::Custom(_)) || reserved.contains(&kind.name()) {
        true => kind.name().to_owned(),
        false => format!("ordeal:{kind}"),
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
        let before_kill = ["pause"];
        for (kind, stored) in [
            (FaultKind::Custom("kill".to_owned()), "kill"),
            (FaultKind::Kill, "ordeal:kill"),
            (FaultKind::Pause, "pause"),
        ] {
            assert_eq!(spell(&kind, &before_kill), stored);
            assert_eq!(parse(stored.to_owned(), &before_kill), kind);
        }
    }
}
