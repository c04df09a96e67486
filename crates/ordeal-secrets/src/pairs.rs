//! Finds the value that follows a credential's name, in whatever syntax joins the two.

use crate::found::{Certainty, Found, range_in};
use crate::names::{STEM_FINDER, is_credential_variable, is_generated_credential};
use crate::values::{could_be_secret, is_among, is_plain_word, is_uuid, looks_generated};

const SCHEMES: &str = "bearer basic token digest apikey api-key key jwt oauth bot negotiate";
const COOKIE_ATTRIBUTES: &str = "path domain expires max-age samesite priority version";
const LONGEST_NAME: usize = 100;
const LONGEST_VALUE: usize = 8192;

/// What stands between a name and its value.
#[derive(Clone, Copy, PartialEq)]
enum Joint {
    /// `=`, `=>`, an XML tag, or the space after an option.
    Equals,
    /// ` = `, which in SQL and in code is often followed by another name.
    SpacedEquals,
    Colon,
    /// As in `("password", "abc")`, which may also be a list of names.
    Comma,
    Space,
}

pub(crate) fn find(text: &str, is_named: fn(&str) -> bool) -> Vec<Found> {
    let is_name_part = |it: char| it.is_ascii_alphanumeric() || "_-.".contains(it);
    let (mut found, mut done) = (Vec::new(), 0);
    for stem in STEM_FINDER.iter().flat_map(|stems| stems.find_iter(text)) {
        if stem.start() < done {
            continue;
        }
        let before = text[..stem.start()].trim_end_matches(is_name_part);
        let after = text[stem.start()..].trim_start_matches(is_name_part);
        // Neither word of `card[number]` names a credential alone.
        let after = after.strip_prefix("[number").unwrap_or(after);
        done = text.len() - after.len();
        let name = without_colour(before, &text[before.len()..done]);
        let after = &after[..after.floor_char_boundary(LONGEST_VALUE)];
        let Some((joint, rest)) = joint(before, name, after).filter(|_| name.len() <= LONGEST_NAME) else {
            continue;
        };
        let (value, is_quoted) = value_of(name, rest);
        let is_scheme = joint == Joint::Space && is_among("bearer basic", name);
        // As in `auth: connection refused` and `get_token: POST /token`.
        let is_prose = !is_quoted
            && !name.to_ascii_lowercase().contains("pass")
            && (is_plain_word(value) || is_among("GET POST PUT PATCH DELETE", value))
            && rest[range_in(rest, value).end..].starts_with(' ');
        let certainty = match joint {
            Joint::Colon if is_prose => Certainty::Possible,
            _ if is_scheme && is_plain_word(value) => Certainty::Possible,
            Joint::Equals => Certainty::Sure,
            Joint::SpacedEquals | Joint::Colon if is_quoted => Certainty::Sure,
            Joint::Colon if is_plain_word(value) => Certainty::Likely,
            Joint::Colon => Certainty::Sure,
            Joint::Comma if is_quoted && !is_plain_word(value) => Certainty::Sure,
            Joint::Space if name.eq_ignore_ascii_case("bearer") || looks_generated(value, 8) => {
                Certainty::Sure
            }
            Joint::SpacedEquals if looks_generated(value, 6) && !value.contains('.') => Certainty::Sure,
            _ => Certainty::Possible,
        };
        let is_variable = name.starts_with("--") || name.contains('_') && name == name.to_ascii_uppercase();
        // As in a signed URL.
        let is_signature = (before.ends_with(['?', '&']) && is_among("key code sig x-amz-signature", name)
            || joint == Joint::Equals && name.eq_ignore_ascii_case("signature"))
            && looks_generated(value, 12)
            && !is_uuid(value);
        let is_key = is_signature || is_generated_credential("", name, value);
        // As in `API key: abc`.
        let is_two_words = name.eq_ignore_ascii_case("key")
            && before
                .strip_suffix(' ')
                .and_then(|it| it.rsplit(|it: char| !it.is_ascii_alphabetic()).next())
                .is_some_and(|first| {
                    is_among("api secret access private signing auth session license", first)
                });
        if is_scheme
            || is_key
            || is_two_words
            || is_named(name)
            || is_variable && is_credential_variable(name)
        {
            let parts = in_named_value(name, value).into_iter();
            found.extend(parts.map(|it| {
                let start = range_in(text, value).start;
                Found { at: start + it.at.start..start + it.at.end, certainty: it.certainty.min(certainty) }
            }));
            if certainty == Certainty::Sure && !is_quoted {
                done = range_in(text, value).end;
            }
        }
    }
    found
}

/// A name without the end of the colour code that stands before it.
fn without_colour<'a>(before: &str, name: &'a str) -> &'a str {
    let is_coloured = before.trim_end_matches(|it: char| it.is_ascii_digit() || it == ';').ends_with("\x1b[");
    name.split_once('m').filter(|_| is_coloured).map_or(name, |(_, name)| name)
}

fn after_colours(mut text: &str) -> &str {
    let is_code = |it: char| it.is_ascii_digit() || it == ';';
    while let Some(rest) =
        text.strip_prefix("\x1b[").and_then(|it| it.trim_start_matches(is_code).strip_prefix('m'))
    {
        text = rest;
    }
    text
}

fn joint<'a>(before: &str, name: &str, after: &'a str) -> Option<(Joint, &'a str)> {
    let after = after_colours(after);
    if before.ends_with('<') {
        return Some((Joint::Equals, after.strip_prefix('>')?));
    }
    let closed = after.trim_start_matches('\\').strip_prefix(['"', '\'', '`']);
    let rest = closed.unwrap_or(after);
    let rest = rest.strip_prefix(']').unwrap_or(rest);
    let sign = rest.trim_start_matches([' ', '\t']);
    let is_spaced = sign.len() < rest.len();
    let (joint, rest) = match sign.as_bytes() {
        [b':', b':', ..] | [b':', b'/', b'/', ..] => return None,
        [b':', b'0'..=b'9', ..] if closed.is_none() && is_port_or_line(name, &sign[1..]) => return None,
        [b'=', b'>', ..] => (Joint::Equals, &sign[2..]),
        [b'=' | b':', b'=', ..] => (Joint::SpacedEquals, &sign[2..]),
        [b'=', ..] if is_spaced => (Joint::SpacedEquals, &sign[1..]),
        // After `password=` and a space comes the next pair.
        [b'=', ..] => return Some((Joint::Equals, &sign[1..])),
        [b':', ..] => (Joint::Colon, &sign[1..]),
        [b',', ..] if closed.is_some() => (Joint::Comma, &sign[1..]),
        [b'-', ..] => return None,
        _ if closed.is_some() => {
            (Joint::Equals, sign.strip_prefix("value=").or(sign.strip_prefix("content="))?)
        }
        _ if is_spaced && name.starts_with("--") => (Joint::Equals, sign),
        _ if is_spaced => (Joint::Space, sign.strip_prefix("is ").unwrap_or(sign)),
        _ => return None,
    };
    Some((joint, rest.trim_start_matches([' ', '\t'])))
}

/// As in `auth:8000` and `token.rs:120`.
fn is_port_or_line(name: &str, rest: &str) -> bool {
    let word = rest.split(|it: char| !it.is_ascii_alphanumeric()).next().unwrap_or_default();
    word.parse::<u16>().is_ok() && !is_among("password pass pw pin otp", name)
}

/// The value that opens a text, and whether it stands in quotes.
fn value_of<'a>(name: &str, text: &'a str) -> (&'a str, bool) {
    let text = ["Some(", "["]
        .iter()
        .fold(after_colours(text), |text, opener| text.strip_prefix(opener).unwrap_or(text));
    let text = text.strip_prefix('b').filter(|bytes| bytes.starts_with(['"', '\''])).unwrap_or(text);
    // In a string within a string, each quote has backslashes before it.
    let escapes = text.len() - text.trim_start_matches('\\').len();
    if let Some(quote) = text[escapes..].chars().next().filter(|it| "\"'".contains(*it)) {
        let inside = &text[escapes + 1..];
        let closes = |at: &usize| {
            let own = at - inside[..*at].trim_end_matches('\\').len();
            own % (2 * escapes + 2) == escapes
        };
        let end = inside.match_indices(quote).map(|(at, _)| at).find(closes).map(|at| at - escapes);
        return (&inside[..end.or_else(|| inside.find('\n')).unwrap_or(inside.len())], true);
    }
    let word_end = |from: usize| {
        let ends = |it: char| it.is_whitespace() || "\"'&;,<>)]}\\\x1b".contains(it);
        text[from..].find(ends).map_or(text.len(), |end| from + end)
    };
    // An object, a placeholder or a stream that is shown by its type.
    let is_structure = |text: &str| text.starts_with(['{', '(', '<']) || text.starts_with("${");
    let mut end = if is_structure(text) { 0 } else { word_end(0) };
    if is_cookie(name) && text[..end].contains('=') {
        while let Some(next) = text[end..].strip_prefix("; ").or_else(|| text[end..].strip_prefix(';')) {
            end = word_end(text.len() - next.len());
        }
    } else if is_among(SCHEMES, &text[..end]) && text[end..].starts_with(' ') {
        end = if is_structure(&text[end + 1..]) { 0 } else { word_end(end + 1) };
    }
    // A password may hold the signs that part pairs, and then no pair follows them.
    let word =
        text.split(|it: char| it.is_whitespace() || "\"'\\\x1b".contains(it)).next().unwrap_or_default();
    let rest = word.get(end..).and_then(|it| it.strip_prefix(['&', ';']));
    if rest.is_some_and(|it| end > 0 && !it.is_empty() && !it.contains('='))
        && name.to_lowercase().contains("pass")
    {
        end = word.len();
    }
    (text[..end].trim_end_matches('.'), false)
}

fn is_cookie(name: &str) -> bool {
    name.to_ascii_lowercase().trim_end_matches('s').ends_with("cookie")
}

/// The secrets in a value that has a credential's name. That of `Bearer abc` is `abc`, which an app may echo alone.
pub fn in_named_value(name: &str, value: &str) -> Vec<Found> {
    let mut parts = vec![(value.trim(), Certainty::Sure)];
    if is_cookie(name) && value.trim_end_matches('=').contains('=') {
        let pairs = value.split(';').filter_map(|pair| pair.split_once('='));
        let values = pairs.filter(|(name, _)| !is_among(COOKIE_ATTRIBUTES, name.trim()));
        // A cookie also holds a language or a theme.
        let certainty = |it: &str| if is_plain_word(it) { Certainty::Likely } else { Certainty::Sure };
        parts = values.map(|(_, it)| it.trim().trim_matches('"')).map(|it| (it, certainty(it))).collect();
    } else if let Some((_, secret)) = value.trim().split_once(' ').filter(|(word, _)| is_among(SCHEMES, word))
    {
        parts[0].0 = secret.trim();
    }
    let secrets = parts.into_iter().filter(|(part, _)| could_be_secret(name, part));
    secrets.map(|(part, certainty)| Found { at: range_in(value, part), certainty }).collect()
}
