//! Ordeal's own environment variables, and those that it gives to other programs.

use ordeal_core::generator::{Generator, Random};
use ordeal_core::template::{Scope, Template, TemplateError};
use serde_json::Value as Json;

use crate::RuntimeError;

/// Fills in a template from Ordeal's environment, and from `value` for its `{names}`. `value` is also
/// asked first for each `${NAME}`, as `$NAME`.
pub(crate) fn render_with(
    template: &Template,
    value: &dyn Fn(&str) -> Option<String>,
) -> Result<String, RuntimeError> {
    template.render(&mut Values(value)).map_err(|error| unfilled(template, &error))
}

/// As [`render_with`], with each value as it is spelt even in a script. It must not be run.
pub(crate) fn render_shown(
    template: &Template,
    value: &dyn Fn(&str) -> Option<String>,
) -> Result<String, RuntimeError> {
    template.render_shown(&mut Values(value)).map_err(|error| unfilled(template, &error))
}

fn unfilled(template: &Template, error: &TemplateError) -> RuntimeError {
    RuntimeError::Invalid(match error {
        // A script may spell out a password.
        TemplateError::Refused(_) => error.to_string(),
        _ => format!("`{template}` cannot be filled in: {error}; export it before running Ordeal"),
    })
}

pub(crate) fn render(template: &Template) -> Result<String, RuntimeError> {
    render_with(template, &|_| None)
}

/// `ORDEAL_PID_WORKER_2` for `PID` and `worker#2`.
pub(crate) fn variable_for(what: &str, instance: &str) -> String {
    format!(
        "ORDEAL_{what}_{}",
        instance.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_")
    )
}

struct Values<'a>(&'a dyn Fn(&str) -> Option<String>);

impl Scope for Values<'_> {
    fn variable(&mut self, name: &str) -> Option<Json> {
        self.0(name).map(Json::String)
    }

    fn environment(&mut self, name: &str) -> Option<String> {
        self.0(&format!("${name}")).or_else(|| std::env::var(name).ok())
    }

    fn generate(&mut self, generator: &Generator) -> Json {
        generator.generate(&mut Random::new(0, ""))
    }
}
