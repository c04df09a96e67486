//! Hides the credentials in a configuration that an error quotes.

use std::ops::Range;

use crate::{Certainty, credentials_in, is_credential, is_credential_variable};

const QUOTES: [char; 2] = ['"', '\''];

/// A configuration with stars for the credentials that it spells out. Every byte keeps its place.
/// The text is not parsed, since it is shown when it is not valid.
pub fn starred(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for line in text.split_inclusive('\n') {
        let mut done = 0;
        for (equals, _) in line.match_indices('=') {
            if let Some(value) = (equals >= done).then(|| credential_after(line, equals)).flatten() {
                shown.push_str(&line[done..value.start]);
                shown.push_str(&"*".repeat(value.len()));
                done = value.end;
            }
        }
        shown.push_str(&line[done..]);
    }
    // These stand inside a value: in a URL, a command line or a body.
    let inner = credentials_in(&shown, is_credential_variable);
    for found in inner.into_iter().filter(|found| found.certainty == Certainty::Sure) {
        shown.replace_range(found.at.clone(), &"*".repeat(found.at.len()));
    }
    shown
}

fn credential_after(line: &str, equals: usize) -> Option<Range<usize>> {
    let (before, after) = (&line[..equals], &line[equals + 1..]);
    let key = before.trim_end().trim_end_matches(QUOTES);
    let lead = key.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "_-".contains(c));
    if !is_credential(&key[lead.len()..]) {
        return None;
    }
    let rest = after.trim_start();
    let (value, end) = match rest.chars().next().filter(|first| QUOTES.contains(first)) {
        Some(quote) => {
            let inside = rest.strip_prefix(&quote.to_string().repeat(3)).unwrap_or(&rest[1..]);
            (inside, closing(inside, quote))
        }
        // `a.token = b.token` within a line is SQL.
        None if rest.len() < after.len() && lead.trim_start().contains(' ') => return None,
        None => (rest, rest.find(|c: char| c.is_whitespace() || "\"'&;".contains(c))),
    };
    let (start, written) = (line.len() - value.len(), end.map_or(value.trim_end(), |end| &value[..end]));
    // A placeholder or a JSON path is no secret, and may be the mistake.
    let last = written.rsplit(' ').next().unwrap_or_default();
    let is_placeholder =
        last.trim_start_matches('$').starts_with('{') || written.contains("={") || written.contains("=${");
    (!is_placeholder && !written.starts_with('{') && !written.starts_with("$."))
        .then_some(start..start + written.len())
}

fn closing(text: &str, quote: char) -> Option<usize> {
    let mut is_escaped = false;
    let closes = |c: char| {
        let closes = c == quote && !is_escaped;
        is_escaped = c == '\\' && quote == '"' && !is_escaped;
        closes
    };
    text.find(closes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hides_what_is_spelt_out_and_moves_nothing() {
        for (written, shown) in [
            (r#"json = { password = "a\"é", n = 1 }"#, r#"json = { password = "*****", n = 1 }"#),
            ("headers.'X-Api-Key' = 'ab=c'\r\n", "headers.'X-Api-Key' = '****'\r\n"),
            ("env.DB_PASSWORD = unquoted\nname = 'a'", "env.DB_PASSWORD = ********\nname = 'a'"),
            ("token = \"unclosed\nname = 'a'", "token = \"********\nname = 'a'"),
            ("postgres = 'host=db password=abc user=u'", "postgres = 'host=db password=*** user=u'"),
            ("password = 'ab{uuid}'", "password = '********'"),
            ("run = 'redis-cli --pass abc1 ping'", "run = 'redis-cli --pass **** ping'"),
            ("text = '{\"password\": \"abc\"}'", "text = '{\"password\": \"***\"}'"),
            ("request = 'GET /a?token=abc&b=c'", "request = 'GET /a?token=***&b=c'"),
        ] {
            assert_eq!(starred(written), shown);
        }
    }

    #[test]
    fn shows_what_only_refers_to_a_credential() {
        for written in [
            "headers = { Authorization = 'Bearer {token}', Cookie = '${COOKIE}' }",
            "capture = { token = '$.token' }",
            "must = 'a.token = b.token'",
            "json = { password = '', user = 'ann' }",
            "password =",
        ] {
            assert_eq!(starred(written), written);
        }
    }
}
