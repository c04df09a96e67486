//! Finds where a credential may start in bytes that are cut short, so that an excerpt can end before it.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

use crate::names::ENDINGS;

const LONGEST_AUTHORITY: usize = 200;

/// What a credential may follow, even inside a longer word, beside the endings of its names.
const WARNINGS: &str = "pass=|api_key|api-key|access_key|access-key|private_key|private-key|private key|auth_key|\
    app_key|appkey|subscription-key|?key=|&key=|?code=|&code=|authoriz|authenticat|login|\"auth\"|auth=|session|\
    signature|sig=|identified|crypt(|eyj";

/// The same, but only as whole words.
const SHORT_WARNINGS: [&str; 8] = ["pass", "pw", "pin", "otp", "totp", "cvv", "cvc", "signin"];

/// What follows the password in a data source name of Go's MySQL driver.
const LATE_WARNINGS: [&str; 2] = ["@tcp(", "@unix("];

/// What precedes the user in a URL. JSON may escape the slashes.
const AUTHORITY_MARKS: [&str; 2] = ["://", r":\/\/"];

/// Where the text stops being safe to show.
pub fn secret_at(bytes: &[u8]) -> Option<usize> {
    let as_written = scan(bytes);
    if !bytes.contains(&b'%') {
        return as_written;
    }
    // Both are needed: decoding spoils `LIKE '%bearer'`, and a `%2F` in a URL's password.
    let as_decoded = scan(&decoded(bytes).map(|(_, byte)| byte).collect::<Vec<_>>())
        .map(|count| decoded(bytes).nth(count).map_or(bytes.len(), |(at, _)| at));
    as_written.into_iter().chain(as_decoded).min()
}

fn scan(text: &[u8]) -> Option<usize> {
    static SIGNS: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| {
        let signs = LATE_WARNINGS.into_iter().chain(AUTHORITY_MARKS);
        let signs = signs.chain(ENDINGS.split(' ')).chain(WARNINGS.split('|'));
        AhoCorasick::builder().ascii_case_insensitive(true).prefilter(false).build(signs).ok()
    });
    let Some(signs) = &*SIGNS else { return Some(0) };
    let ends = signs.find_overlapping_iter(text).filter_map(|sign| match sign.pattern().as_usize() {
        late if late < LATE_WARNINGS.len() => Some(0),
        mark if mark < LATE_WARNINGS.len() + AUTHORITY_MARKS.len() => {
            may_name_a_user(&text[sign.end()..]).then_some(sign.end())
        }
        _ => Some(sign.end()),
    });
    ends.chain(short_warning_end(text)).min()
}

/// A URL's authority is safe only if it is seen to end without a user's name.
fn may_name_a_user(authority: &[u8]) -> bool {
    authority
        .iter()
        .take(LONGEST_AUTHORITY)
        .find(|byte| b"@/\" ".contains(byte))
        .is_none_or(|&byte| byte == b'@')
}

fn short_warning_end(text: &[u8]) -> Option<usize> {
    let mut start = 0;
    text.split(|byte| !byte.is_ascii_alphanumeric()).find_map(|word| {
        let end = start + word.len();
        start = end + 1;
        SHORT_WARNINGS.iter().any(|warning| warning.as_bytes().eq_ignore_ascii_case(word)).then_some(end)
    })
}

/// Each byte that percent-encoded text stands for, and where it is written.
fn decoded(bytes: &[u8]) -> impl Iterator<Item = (usize, u8)> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let at = next;
        let byte = *bytes.get(at)?;
        let digit = |offset: usize| char::from(*bytes.get(at + offset)?).to_digit(16);
        let escaped = if byte == b'%' { digit(1).zip(digit(2)) } else { None };
        next += if escaped.is_some() { 3 } else { 1 };
        Some((at, escaped.map_or(byte, |(high, low)| (high << 4 | low) as u8)))
    })
}
