//! Where templates get their values.

use std::collections::BTreeMap;

use ordeal_core::config::Operation;
use ordeal_core::generator::{Generator, Random};
use ordeal_core::limit::{MIB, size_text, weight};
use ordeal_core::template::{Bindings, Scope, TemplateError};
use ordeal_trace::Position;
use serde_json::Value as Json;

/// For the `let` values of one operation together.
const MOST_BOUND: u64 = 128 * MIB;

/// A wider range of numbers may be meant to give each pass its own.
const MOST_CHOICES: u64 = 1000;

/// The environment variables that a configuration reads.
pub type Environment = BTreeMap<String, String>;

/// What a template is filled in from.
pub struct Values<'a> {
    bindings: &'a Bindings,
    environment: &'a Environment,
    random: Random,
    /// Where choices and small numbers come from, if not from `random`.
    choices: Option<Random>,
}

impl<'a> Values<'a> {
    /// Generated values are drawn from `random`.
    pub fn new(bindings: &'a Bindings, environment: &'a Environment, random: Random) -> Self {
        Self { bindings, environment, random, choices: None }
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
        let is_small = match generator {
            Generator::Int(low, high) => high.abs_diff(*low) < MOST_CHOICES,
            other => matches!(other, Generator::Choice(_)),
        };
        generator.generate(self.choices.as_mut().filter(|_| is_small).unwrap_or(&mut self.random))
    }
}

/// The random stream of one step, which no other step's presence can change.
pub fn stream(seed: u64, position: &Position, purpose: &str) -> Random {
    let Position { phase, pass, client, step, .. } = position;
    Random::new(seed, &format!("{}/{pass}/{client}/{}/{purpose}", phase.name(), step.0))
}

/// What decides the values that a step makes up.
#[derive(Clone, Debug)]
pub struct Draw {
    /// The trial's seed.
    pub seed: u64,
    /// The step that draws.
    pub position: Position,
    /// Choices and small numbers depend on their name alone. So both clients of a race pick the same subject, and
    /// its serial orders have its amounts.
    pub fixes_choices: bool,
}

impl Draw {
    /// What the value with this name is filled in from.
    pub fn values<'a>(&self, bindings: &'a Bindings, environment: &'a Environment, name: &str) -> Values<'a> {
        let (random, choices) = (stream(self.seed, &self.position, name), Random::new(0, name));
        Values { bindings, environment, random, choices: self.fixes_choices.then_some(choices) }
    }
}

/// Binds an operation's `let` values.
pub fn bind_lets(
    operation: &Operation,
    bindings: &mut Bindings,
    environment: &Environment,
    draw: &Draw,
) -> Result<(), TemplateError> {
    let mut room = MOST_BOUND;
    for (name, template) in &operation.lets {
        let value = template.render(&mut draw.values(bindings, environment, name))?;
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
