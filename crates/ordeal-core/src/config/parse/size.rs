//! Refuses a configuration that is too deep or has too many sections, before anything recurses into it.

use toml::de::{DeTable, DeValue};

use super::section::Read;
use crate::config::Problem;

/// The parser allows 80 levels of brackets and 80 parts in a key, but does not add them up.
const DEEPEST: usize = 100;
const MOST_SECTIONS: usize = 10_000;
/// Each has a proxy for every other.
const MOST_PROCESSES: usize = 200;

/// Whether a text is TOML with a table of this name, and within the limits of a configuration.
pub fn has_table(text: &str, name: &str) -> bool {
    DeTable::parse(text).is_ok_and(|document| {
        let document = document.get_ref();
        document.get(name).is_some_and(|value| value.get_ref().is_table()) && check(document).is_ok()
    })
}

pub(super) fn check(document: &DeTable<'_>) -> Read<()> {
    for (key, sections) in document {
        let most = if key.get_ref() == "process" { MOST_PROCESSES } else { MOST_SECTIONS };
        if let Some(extra) = sections.get_ref().as_array().and_then(|sections| sections.get(most)) {
            let message = format!("this is over the limit of {most} [[{}]] sections", key.get_ref());
            return Err(Problem::new(&extra.span(), message));
        }
    }
    let mut waiting: Vec<_> = document.values().map(|value| (value, 1)).collect();
    while let Some((value, depth)) = waiting.pop() {
        match value.get_ref() {
            _ if depth > DEEPEST => {
                let (start, message) =
                    (value.span().start, format!("this is over the limit of {DEEPEST} levels of nesting"));
                return Err(
                    Problem::new(&(start..start), message).help("each part of a dotted key is a level")
                );
            }
            DeValue::Array(items) => waiting.extend(items.iter().map(|item| (item, depth + 1))),
            DeValue::Table(table) => waiting.extend(table.values().map(|item| (item, depth + 1))),
            _ => {}
        }
    }
    Ok(())
}
