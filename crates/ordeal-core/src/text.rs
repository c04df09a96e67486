//! Text files as people's editors save them, and text that is safe to show.

use std::borrow::Cow;

/// Text that does not name what it should. The message says what is expected.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(pub(crate) String);

/// Decodes UTF-8, or UTF-16 after its byte order mark as PowerShell writes it, and drops the mark.
pub fn decode_text(bytes: &[u8]) -> Result<String, String> {
    decode(bytes).map(Cow::into_owned).map_err(|problem| format!("{problem}; save it as UTF-8"))
}

/// As [`decode_text`], for text that may be large and is no file. Nothing is guessed or replaced.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if text.chars().take(2).any(|c| c == '\0') {
        return Err("it is UTF-16 without a byte order mark, UTF-32 or binary".to_owned());
    }
    if is_malformed {
        let line = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default().split('\n').count();
        return Err(format!("line {line} is not {}, or is cut short", encoding.name()));
    }
    Ok(text)
}

/// At most `limit` characters of a text on one line, with `...` where it was cut.
pub fn excerpt(text: &str, limit: usize) -> String {
    let mut characters = text.trim().chars().map(visible);
    let start: String = characters.by_ref().take(limit).collect();
    if characters.next().is_some() { start + "..." } else { start }
}

/// A character that only shows, in place of one that would move the cursor or reorder the text around it.
fn visible(c: char) -> char {
    match c {
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => char::REPLACEMENT_CHARACTER,
        '\u{2028}' | '\u{2029}' => ' ',
        _ if c.is_control() => ' ',
        _ => c,
    }
}

/// The text with its lines as they are, but with nothing that a terminal, a browser or a CI runner would obey.
pub fn inert(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for line in text.split('\n') {
        let line: String = line.chars().map(visible).collect();
        let (indent, rest) = line.split_at(line.len() - line.trim_start().len());
        let mark = if rest.starts_with("::") { "| " } else { "" };
        shown.extend([indent, mark, &without_ci_commands(rest, " #"), "\n"]);
    }
    shown.pop();
    shown
}

/// JSON with the same meaning, in which all that [`inert`] would change is written as an escape.
pub fn inert_json(json: &str) -> String {
    let mut shown = String::with_capacity(json.len());
    for c in without_ci_commands(json, "\\u0023").chars() {
        match c {
            _ if c == '\n' || visible(c) == c => shown.push(c),
            _ => shown.push_str(&format!("\\u{:04x}", u32::from(c))),
        }
    }
    shown
}

/// Runners obey `##[`, `##vso[` and `##teamcity[` anywhere in a line. Their second `#` is replaced.
fn without_ci_commands(text: &str, replacement: &str) -> String {
    let (mut shown, mut done) = (String::with_capacity(text.len()), 0);
    for (at, _) in text.match_indices('#').filter(|(at, _)| text[..*at].ends_with('#')) {
        if text[at + 1..].trim_start_matches(|c: char| c.is_ascii_alphabetic()).starts_with('[') {
            shown.extend([&text[done..at], replacement]);
            done = at + 1;
        }
    }
    shown + &text[done..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_is_shown_is_obeyed() {
        for (text, shown) in [
            ("a\n \u{a0}::error::b\n", "a\n \u{a0}| ::error::b\n"),
            ("a\r::add-mask::b", "a ::add-mask::b"),
            ("\0::error::a", " | ::error::a"),
            ("a ###[error] ##vso[task] ##teamcity[b]", "a ## #[error] # #vso[task] # #teamcity[b]"),
            ("\u{1b}[2J\u{9b}\u{202e}cba\u{2066}", " [2J \u{fffd}cba\u{fffd}"),
            ("## Title [a] std::io \u{5e9}\u{200d}", "## Title [a] std::io \u{5e9}\u{200d}"),
        ] {
            assert_eq!(inert(text), shown);
            let json = inert_json(&serde_json::json!(text).to_string());
            assert_eq!(
                (inert(&json), serde_json::from_str::<String>(&json).unwrap()),
                (json, text.to_owned())
            );
        }
    }

    #[test]
    fn reads_what_windows_tools_save() {
        let wide: Vec<u8> = "\u{feff}é = 1".encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(decode_text(&wide).unwrap(), "é = 1");
        assert_eq!(decode_text("\u{feff}é = 1".as_bytes()).unwrap(), "é = 1");
        assert!(decode_text(&wide[2..]).unwrap_err().contains("UTF-16 without a byte order mark"));
        assert!(decode_text(b"a\n\xe9").unwrap_err().contains("line 2"));
    }
}
