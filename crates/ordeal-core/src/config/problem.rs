//! Mistakes in a configuration, with their places.

use std::ops::{Deref, Range};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::Serialize;

const MOST_SHOWN: usize = 30;
const LONGEST_MESSAGE: usize = 2_000;

/// A value and the bytes of the file that it was read from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Located<T> {
    /// The value.
    pub value: T,
    /// Its place; empty for a value that no file gave.
    #[serde(skip)]
    pub span: Range<usize>,
}

impl<T> From<T> for Located<T> {
    fn from(value: T) -> Self {
        Self { value, span: 0..0 }
    }
}

impl<T> Deref for Located<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

/// One mistake.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// What is wrong.
    pub message: String,
    /// Where, in bytes.
    pub span: Range<usize>,
    /// How to mend it.
    pub help: Option<String>,
}

impl Problem {
    /// A mistake at a place.
    pub fn new(span: &Range<usize>, message: impl Into<String>) -> Self {
        Self { message: message.into(), span: span.clone(), help: None }
    }

    /// Says how to mend it.
    #[must_use]
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// Suggests the name that was probably meant, or lists the names that there are.
    #[must_use]
    pub fn suggest<'a>(self, written: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let known: Vec<&str> = known.into_iter().collect();
        match closest(written, known.iter().copied()) {
            Some(meant) => self.help(format!("did you mean `{meant}`?")),
            None if known.is_empty() => self,
            None => self.help(format!("expected one of: {}", known.join(", "))),
        }
    }
}

/// The known name that `written` is most likely a slip for.
pub fn closest<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let written = written.to_lowercase();
    known
        .into_iter()
        // Comparing takes the product of the lengths in memory, and `written` may be huge.
        .filter(|name| written.len() <= 4 * name.len() + 4)
        .map(|name| (strsim::damerau_levenshtein(&written, &name.to_lowercase()), name))
        .filter(|(distance, name)| *distance <= name.len().max(written.len()).div_ceil(3))
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, name)| name)
}

/// The text of a configuration and the name it is known by.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Source {
    /// The file's name, as it is shown in errors.
    pub name: String,
    /// Its text.
    pub text: String,
}

impl Source {
    /// An error that shows each problem in its place.
    pub fn error(&self, mut problems: Vec<Problem>) -> ConfigError {
        problems.sort_by_key(|problem| problem.span.start);
        problems.dedup();
        let text = ordeal_secrets::starred(&self.text);
        let mut rendered: Vec<String> =
            problems.iter().take(MOST_SHOWN).map(|problem| self.render(&text, problem)).collect();
        let more = problems.len() - rendered.len();
        rendered.extend((more > 0).then(|| format!("and {more} more")));
        ConfigError { rendered: rendered.join("\n\n"), problems }
    }

    fn render(&self, text: &str, problem: &Problem) -> String {
        let title = Level::ERROR.primary_title(shortened(&problem.message));
        let mut group = if problem.span != (0..0) && self.text.get(problem.span.clone()).is_some() {
            let place = AnnotationKind::Primary.span(problem.span.clone());
            title.element(Snippet::source(text).path(&self.name).annotation(place))
        } else {
            title.element(annotate_snippets::Origin::path(&self.name))
        };
        if let Some(help) = &problem.help {
            group = group.element(Level::HELP.message(shortened(help)));
        }
        Renderer::plain().render(&[group])
    }
}

/// A message may quote any amount of the file.
fn shortened(message: &str) -> String {
    let start = &message[..message.floor_char_boundary(LONGEST_MESSAGE)];
    format!("{start}{}", if start.len() < message.len() { "..." } else { "" })
}

/// Everything that is wrong with a configuration. It displays with file, line and column.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{rendered}")]
pub struct ConfigError {
    rendered: String,
    problems: Vec<Problem>,
}

impl ConfigError {
    /// The mistakes, in file order.
    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }
}
