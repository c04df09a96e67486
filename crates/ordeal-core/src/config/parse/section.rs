//! One table of the file, and the rules on which of its keys go together.

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeValue, ValueDeserializer};

use super::convert::HELP;
use crate::config::Problem;

/// A table that conforms to its schema.
pub(super) struct Section<'a> {
    /// What messages call it.
    pub(super) title: String,
    pub(super) value: &'a Spanned<DeValue<'a>>,
}

/// Reads the keys that `T` has, and leaves the others.
pub(super) fn keys<T: DeserializeOwned>(section: &Section<'_>) -> Read<T> {
    T::deserialize(ValueDeserializer::from(section.value.clone())).map_err(|error| {
        let span = error.span().unwrap_or(section.value.span());
        match error.message().rsplit_once(HELP) {
            Some((message, help)) => Problem::new(&span, message).help(help),
            None => Problem::new(&span, error.message()),
        }
    })
}

impl Section<'_> {
    pub(super) fn get(&self, key: &str) -> Option<Self> {
        self.value.get_ref().get(key).map(|value| Section { title: format!("`{key}`"), value })
    }

    pub(super) fn problem(&self, message: impl Into<String>) -> Problem {
        Problem::new(&self.value.span(), message)
    }

    /// A mistake in the value of a key.
    pub(super) fn problem_at(&self, key: &str, message: impl Into<String>) -> Problem {
        self.get(key).as_ref().unwrap_or(self).problem(message)
    }

    pub(super) fn needs(&self, key: &str) -> Problem {
        self.problem(format!("this {} needs `{key}`", self.title))
    }

    pub(super) fn needs_one_of(&self, keys: &[&str]) -> Problem {
        self.problem(format!("this {} needs one of: {}", self.title, keys.join(", ")))
    }

    /// The one of these keys that is present, if any is.
    pub(super) fn at_most_one<'k>(&self, keys: &[&'k str]) -> Read<Option<&'k str>> {
        let mut present = keys.iter().copied().filter(|key| self.get(key).is_some());
        match (present.next(), present.next()) {
            (Some(first), Some(second)) => Err(self
                .problem_at(second, format!("`{first}` and `{second}` cannot be used together"))
                .help("keep one of them")),
            (first, _) => Ok(first),
        }
    }

    /// Each form is a key and the options that it takes. Requires one form, and no option of the others.
    pub(super) fn one_form(&self, forms: &[(&str, &[&str])]) -> Read<()> {
        let keys: Vec<&str> = forms.iter().map(|(key, _)| *key).collect();
        let chosen = self.at_most_one(&keys)?.ok_or_else(|| self.needs_one_of(&keys))?;
        let is_taken =
            |option: &str| forms.iter().any(|(key, takes)| *key == chosen && takes.contains(&option));
        let options = forms.iter().flat_map(|(_, options)| options.iter().copied());
        self.refuse(options.filter(|option| !is_taken(option)), chosen)
    }

    /// Refuses keys that mean nothing beside `chosen`.
    pub(super) fn refuse<'k>(&self, keys: impl IntoIterator<Item = &'k str>, chosen: &str) -> Read<()> {
        match keys.into_iter().find(|key| self.get(key).is_some()) {
            Some(key) => Err(self
                .problem_at(key, format!("`{key}` has no meaning beside `{chosen}`"))
                .help("remove it")),
            None => Ok(()),
        }
    }
}

pub(super) type Read<T> = Result<T, Problem>;
