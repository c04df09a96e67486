//! Where templates get their values.

use std::collections::BTreeMap;

use ordeal_core::config::Operation;
use ordeal_core::limit::{MIB, size_text, weight};
use ordeal_core::{Bindings, Generator, Random, Scope, TemplateError};
use ordeal_trace::Position;
use serde_json::Value as Json;

/// For the `let` values of one operation together.
const MOST_BOUND: u64 = 128 * MIB;

/// The environment variables that a configuration reads.
pub type Environment = BTreeMap<String, String>;

pub struct Values<'a> {
    bindings: &'a Bindings,
    environment: &'a Environment,
    random: Random,
}

impl<'a> Values<'a> {
    pub fn new(bindings: &'a Bindings, environment: &'a Environment, random: Random) -> Self {
        Self { bindings, environment, random }
    }

    /// For templates that give the same text each time.
    pub fn fixed(bindings: &'a Bindings, environment: &'a Environment) -> Self {
        Self::new(bindings, environment, Random::new(0, ""))
    }
}

impl Scope for Values<'_> {
    fn variable(&mut self, name: &str) -> Option<Json> {
        self.bindings.get(name).cloned()
    }

    fn environment(&mut self, name: &str) -> Option<String> {
        self.environment.get(name).cloned()
    }

    fn generate(&mut self, generator: &Generator) -> Json {
        generator.generate(&mut self.random)
    }
}

/// The random stream of one step, which no other step's presence can change.
pub fn stream(seed: u64, position: &Position, purpose: &str) -> Random {
    let Position { phase, pass, client, step, .. } = position;
    Random::new(seed, &format!("{}/{pass}/{client}/{}/{purpose}", phase.name(), step.0))
}

/// Binds an operation's `let` values.
pub fn bind_lets(
    operation: &Operation,
    bindings: &mut Bindings,
    environment: &Environment,
    seed: u64,
    position: &Position,
) -> Result<(), TemplateError> {
    let mut room = MOST_BOUND;
    for (name, template) in &operation.lets {
        let value = template.render(&mut Values::new(bindings, environment, stream(seed, position, name)))?;
        room = weight(&value, usize::MAX).and_then(|weight| room.checked_sub(weight)).ok_or_else(|| {
            TemplateError::Refused(format!(
                "its `let` values are over the limit of {}",
                size_text(MOST_BOUND)
            ))
        })?;
        bindings.insert(name.clone(), value);
    }
    Ok(())
}
