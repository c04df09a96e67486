//! The texts that a built-in column can hold. A filter on any other matches nothing, and so cannot fail.

use ordeal_core::evidence::{Outcome, Phase};
use ordeal_core::{Config, Effect};

use super::error::SqlError;
use super::quote_text;

#[derive(Clone, Debug)]
pub(super) enum Domain<'a> {
    Words(Vec<&'a str>),
    LowerCase,
    /// A service's name, or one of these hosts. Only the runtime knows the services.
    Services(&'a [String]),
}

impl<'a> Domain<'a> {
    pub(super) fn of(table: &str, column: &str, config: &'a Config) -> Option<Self> {
        let words = |words: &[&'a str]| Self::Words(words.to_vec());
        Some(match (table, column) {
            ("history", "phase") => {
                words(&[Phase::Setup, Phase::Main, Phase::Recovery, Phase::Control].map(Phase::name))
            }
            ("history", "outcome") => {
                words(&[Outcome::Ok, Outcome::Fail, Outcome::Unknown].map(Outcome::name))
            }
            ("history", "operation") => {
                Self::Words(config.operations().iter().map(|operation| operation.name.as_str()).collect())
            }
            ("faults", "firing") => words(&["fired", "partly", "missed"]),
            ("calls", "effect") => words(
                &[Effect::Write, Effect::Read, Effect::InTransaction, Effect::Handshake].map(Effect::name),
            ),
            ("logs", "stream") => words(&["stdout", "stderr", "otlp"]),
            ("spans", "kind") => words(&["server", "client", "producer", "consumer", "internal"]),
            ("spans", "status") => words(&["ok", "error", "unset"]),
            ("calls", "protocol") | ("logs", "level") => Self::LowerCase,
            ("history", "service") => Self::Services(&config.app().allow_hosts),
            ("calls", "caller" | "callee") => Self::Services(&[]),
            // An OpenTelemetry record has whatever name its sender chose.
            ("logs", "service") if !config.app().opentelemetry => Self::Services(&[]),
            _ => return None,
        })
    }

    /// Fails if `column` can never be `text`.
    pub(super) fn check(&self, column: &str, text: &str) -> Result<(), SqlError> {
        let never =
            || SqlError::new(format!("`{column}` is never {}", quote_text(text))).at(quote_text(text));
        match self {
            Self::Words(words) if !words.contains(&text) => Err(never().suggest(text, words.iter().copied())),
            Self::LowerCase if text.contains(|c: char| c.is_ascii_uppercase()) => {
                Err(never().help(format!("it is in lower case: {}", quote_text(&text.to_lowercase()))))
            }
            _ => Ok(()),
        }
    }

    /// Whether `text` has to be the name of a service.
    pub(super) fn takes_for_service(&self, text: &str) -> bool {
        matches!(self, Self::Services(hosts) if !hosts.iter().any(|host| host.split(':').next() == Some(text)))
    }
}
