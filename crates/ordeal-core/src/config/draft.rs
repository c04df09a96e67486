//! Writes the sections of an `ordeal.toml`, for whatever drafts or suggests one.

use std::fmt;

use serde::Serialize;
use toml_edit::ser::ValueSerializer;
use toml_edit::{ArrayOfTables, DocumentMut, Item, Table};

/// A section whose values each have one line. It displays as TOML.
#[derive(Clone, Debug)]
pub struct DraftSection {
    name: &'static str,
    is_repeated: bool,
    keys: Table,
}

impl DraftSection {
    /// `[name]`.
    pub fn single(name: &'static str) -> Self {
        Self { name, is_repeated: false, keys: Table::new() }
    }

    /// `[[name]]`.
    pub fn repeated(name: &'static str) -> Self {
        Self { is_repeated: true, ..Self::single(name) }
    }

    /// Adds a key, unless its value is `None`.
    #[must_use]
    pub fn with(mut self, key: &str, value: impl Serialize) -> Self {
        self.keys.extend(value.serialize(ValueSerializer::new()).ok().map(|value| (key, value)));
        self
    }

    /// Adds several.
    #[must_use]
    pub fn with_all(self, keys: impl IntoIterator<Item = (impl AsRef<str>, impl Serialize)>) -> Self {
        keys.into_iter().fold(self, |section, (key, value)| section.with(key.as_ref(), value))
    }

    /// Puts a comment beside its last line.
    #[must_use]
    pub fn remark(mut self, text: &str) -> Self {
        let comment = format!("    # {}", text.replace(char::is_control, " "));
        match self.keys.iter_mut().last().and_then(|(_, item)| item.as_value_mut()) {
            Some(value) => value.decor_mut().set_suffix(comment),
            None => self.keys.decor_mut().set_suffix(comment),
        }
        self
    }
}

impl fmt::Display for DraftSection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys = self.keys.clone();
        let item = if self.is_repeated { ArrayOfTables::from_iter([keys]).into() } else { Item::Table(keys) };
        DocumentMut::from(Table::from_iter([(self.name, item)])).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_key_value_or_remark_leaves_its_place() {
        let section = DraftSection::repeated("table")
            .remark("id\nname = 'x'")
            .with("a b", "c\"d")
            .with("absent", None::<u8>)
            .with("json", serde_json::json!({ "n": [1] }))
            .remark("last");
        let expected = "[[table]]    # id name = 'x'\n\"a b\" = 'c\"d'\njson = { n = [1] }    # last\n";
        assert_eq!(section.to_string(), expected);
    }
}
