//! Writes bytes as one line of a transcript.

/// Rust's escapes, and `x\{100}` for a long run of one byte.
pub(crate) fn escape(bytes: &[u8]) -> String {
    let mut text = String::new();
    for run in bytes.chunk_by(|a, b| a == b) {
        let one = match run[0] {
            0 => "\\0".to_owned(),
            quote @ (b'"' | b'\'') => char::from(quote).to_string(),
            byte => byte.escape_ascii().to_string(),
        };
        text += &if run.len() < 16 { one.repeat(run.len()) } else { format!("{one}\\{{{}}}", run.len()) };
    }
    text.strip_suffix(' ').map(|rest| format!("{rest}\\x20")).unwrap_or(text)
}
