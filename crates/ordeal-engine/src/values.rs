//! Where templates get their values.

use std::collections::BTreeMap;

use ordeal_core::config::Operation;
use ordeal_core::{Bindings, Generator, Random, Scope, TemplateError};
use ordeal_trace::Position;
use serde_json::Value as Json;

/// The environment variables that a configuration reads.
pub(crate) type Environment = BTreeMap<String, String>;

pub(crate) struct Values<'a> {
    bindings: &'a Bindings,
    environment: &'a Environment,
    random: Random,
}

impl<'a> Values<'a> {
    pub(crate) fn new(bindings: &'a Bindings, environment: &'a Environment, random: Random) -> Self {
        Self { bindings, environment, random }
    }

    /// For templates that give the same text each time.
    pub(crate) fn fixed(bindings: &'a Bindings, environment: &'a Environment) -> Self {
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
pub(crate) fn stream(seed: u64, position: &Position, purpose: &str) -> Random {
    let Position { phase, pass, client, step, .. } = position;
    Random::new(seed, &format!("{}/{pass}/{client}/{}/{purpose}", phase.name(), step.0))
}

/// Binds an operation's `let` values.
pub(crate) fn bind_lets(
    operation: &Operation,
    bindings: &mut Bindings,
    environment: &Environment,
    seed: u64,
    position: &Position,
) -> Result<(), TemplateError> {
    for (name, template) in &operation.lets {
        let value = template.render(&mut Values::new(bindings, environment, stream(seed, position, name)))?;
        bindings.insert(name.clone(), value);
    }
    Ok(())
}
