//! Values as they appear in one line of a message.

use ordeal_core::Value;

const LONGEST_VALUE: usize = 80;

/// A value as SQL would spell it, so that 7 and '7' look different.
pub(crate) fn literal(value: &Value) -> String {
    match value {
        Value::Text(text) => format!("'{}'", one_line(text, LONGEST_VALUE)),
        other => one_line(&other.to_string(), LONGEST_VALUE),
    }
}

/// At most `most` characters, with no line breaks or terminal escapes.
pub(crate) fn one_line(text: &str, most: usize) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let mut line: Vec<char> =
        words.flat_map(|word| " ".chars().chain(word.chars())).skip(1).take(most + 1).collect();
    if line.len() > most {
        line.truncate(most.saturating_sub(3));
        line.extend("...".chars());
    }
    line.into_iter().collect()
}
