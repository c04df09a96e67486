//! Why a query has no answer.

use std::fmt;
use std::ops::Range;

use ordeal_core::config::Problem;

/// A query that could not be compiled or run.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SqlError {
    pub(crate) message: String,
    pub(crate) help: Option<String>,
    pub(crate) cause: Cause,
    pub(crate) part: Part,
    pub(crate) place: Place,
}

/// What is to blame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// The query is wrong.
    Query,
    /// The evidence is lacking, or too much for the limits.
    Evidence,
}

/// The half of an invariant that an error is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Each,
    Must,
}

/// Where in its text an error is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Whole,
    Offset(usize),
    Words(String),
}

impl SqlError {
    /// A mistake in the query.
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            help: None,
            cause: Cause::Query,
            part: Part::Each,
            place: Place::Whole,
        }
    }

    /// Trouble that is no mistake in the query.
    pub(crate) fn evidence(message: impl Into<String>) -> Self {
        Self { cause: Cause::Evidence, ..Self::new(message) }
    }

    pub(crate) fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    pub(crate) fn suggest<'a>(self, written: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        Self { help: Problem::new(&(0..0), "").suggest(written, known).help, ..self }
    }

    pub(crate) fn at(self, words: impl Into<String>) -> Self {
        Self { place: Place::Words(words.into()), ..self }
    }

    pub(crate) fn in_must(self) -> Self {
        Self { part: Part::Must, ..self }
    }

    /// The bytes of `sql` that are at fault, if they can be told.
    pub(crate) fn locate(&self, sql: &str) -> Option<Range<usize>> {
        let in_word = |c: char| c.is_alphanumeric() || c == '_';
        match &self.place {
            Place::Whole => None,
            Place::Offset(start) => {
                let rest = sql.get(*start..)?;
                let word = rest.find(|c| !in_word(c)).unwrap_or(rest.len());
                Some(*start..start + word.max(rest.chars().next()?.len_utf8()))
            }
            Place::Words(words) => sql
                .to_ascii_lowercase()
                .match_indices(&words.to_ascii_lowercase())
                .map(|(start, found)| start..start + found.len())
                .find(|found| {
                    let splits_word = |at| sql[..at].ends_with(in_word) && sql[at..].starts_with(in_word);
                    !splits_word(found.start) && !splits_word(found.end)
                }),
        }
    }
}

impl fmt::Display for SqlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.help.iter().try_for_each(|help| write!(f, "; {help}"))
    }
}

impl From<rusqlite::Error> for SqlError {
    fn from(error: rusqlite::Error) -> Self {
        match error {
            rusqlite::Error::SqlInputError { msg, offset, .. } => {
                Self { place: offset.try_into().map_or(Place::Whole, Place::Offset), ..Self::evidence(msg) }
            }
            other => {
                let message = other.to_string();
                match message.strip_prefix(super::functions::REFUSED) {
                    Some(mistake) => Self::new(mistake),
                    None => Self::evidence(message),
                }
            }
        }
    }
}
