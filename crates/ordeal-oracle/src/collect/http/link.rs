//! The `Link` header (RFC 8288).
//!
//! `parse_link_header` splits at every comma, also within a URL, which would lose the later pages of a table.

/// The target of the link whose relation is `next`.
pub(super) fn next(headers: &[(String, String)]) -> Option<&str> {
    headers.iter().filter(|(name, _)| name.eq_ignore_ascii_case("link")).find_map(|(_, value)| next_in(value))
}

fn next_in(mut header: &str) -> Option<&str> {
    loop {
        let (target, rest) = header.split_once('<')?.1.split_once('>')?;
        let (mut parameters, later) = split_unquoted(rest, ',');
        while !parameters.is_empty() {
            let (parameter, rest) = split_unquoted(parameters, ';');
            if let Some((name, value)) = parameter.split_once('=')
                && name.trim().eq_ignore_ascii_case("rel")
                && value.split(['"', '\'', ' ', '\t']).any(|relation| relation.eq_ignore_ascii_case("next"))
            {
                return Some(target);
            }
            parameters = rest;
        }
        header = later;
    }
}

fn split_unquoted(text: &str, separator: char) -> (&str, &str) {
    let (mut quoted, mut escaped) = (false, false);
    let found = text.split_once(|c| {
        quoted ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
        c == separator && !quoted
    });
    found.unwrap_or((text, ""))
}
