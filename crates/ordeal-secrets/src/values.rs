//! What a value's own form says about it.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

use crate::found::range_in;

/// What stands under a credential's name when there is no credential.
const NO_VALUES: &str = "0 1 true false yes no on off null nil none undefined empty unset ok valid invalid \
    expired missing required revoked unknown not failed denied error pending active redacted filtered hidden \
    masked bearer basic";
/// Passwords that tutorials use, and that are also words in every configuration and log.
const STOCK_WORDS: &str = "postgres postgresql mysql mariadb mongo mongodb redis rabbitmq kafka minio elastic \
    password secret token pass example admin root guest user test testing demo local localhost default \
    development docker database";
/// How well-known keys, JWTs and password hashes begin.
const PREFIXES: &str = "sk_live_ sk_test_ rk_live_ rk_test_ whsec_ ghp_ gho_ ghs_ ghu_ github_pat_ glpat- xoxb- \
    xoxp- xapp- AKIA AIza sk-ant- sk-proj- hvs. shpat_ eyJ $2a$ $2b$ $2y$ $argon2 $scrypt$ pbkdf2_sha -----BEGIN";
const SHORTEST_KEY: usize = 16;

pub(crate) fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|it| it.eq_ignore_ascii_case(word))
}

/// Whether a value under a credential's name is more than a placeholder, a switch or a count.
pub fn could_be_secret(name: &str, value: &str) -> bool {
    let is_reference = match value.as_bytes() {
        [b'$', b'{' | b'(' | b'.' | b'[', ..] | [b'{' | b'<', .., b'}' | b'>'] | [b'%', b's'] => true,
        [b'$', rest @ ..] => rest.iter().all(|it| it.is_ascii_uppercase() || b"0123456789_$".contains(it)),
        _ => false,
    };
    let is_count = || {
        let name = name.to_ascii_lowercase();
        let is_counted = name.contains("tokens") || name.contains("sessions");
        let is_small = value.len() < 6 && ["token", "session", "sid"].iter().any(|it| name.contains(it));
        (is_counted || is_small) && value.bytes().all(|byte| byte.is_ascii_digit())
    };
    value.chars().any(char::is_alphanumeric)
        && !is_reference
        && !is_stand_in(value)
        && !is_among(NO_VALUES, value.trim_matches(['[', ']']))
        && !is_count()
}

/// Whether a value is what masking puts in a secret's place.
pub fn is_stand_in(value: &str) -> bool {
    let is_number = |digits: &str| digits.bytes().all(|byte| byte.is_ascii_digit());
    value == "REDACTED"
        || value.strip_prefix("REDACTED_").is_some_and(is_number)
        || value.len() >= 12 && value.strip_prefix("999999").is_some_and(is_number)
}

/// Whether a value could be an ordinary word, or the name of a table or a column.
pub fn is_plain_word(value: &str) -> bool {
    let rest = value.strip_prefix(|first: char| first.is_ascii_alphabetic()).unwrap_or("0");
    rest.split('_').all(|word| word.len() < 15 && word.bytes().all(|byte| byte.is_ascii_lowercase()))
}

/// Whether a value is so common a word that hiding it would hide nothing.
pub fn is_stock_word(value: &str) -> bool {
    is_among(STOCK_WORDS, value)
}

/// Whether a value is one word of at least this length that a machine seems to have made up.
pub fn looks_generated(value: &str, shortest: usize) -> bool {
    if value.len() < shortest
        || !value.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_+/=.".contains(&it))
    {
        return false;
    }
    let count = |is: fn(&u8) -> bool| value.bytes().filter(is).count();
    let (upper, lower) = (count(u8::is_ascii_uppercase), count(u8::is_ascii_lowercase));
    upper + lower > 0 && count(u8::is_ascii_digit) > 0 || upper.min(lower) * 4 >= value.len()
}

/// Whether a value is a UUID, which is far more often an id than a key.
pub fn is_uuid(value: &str) -> bool {
    value.split('-').map(str::len).eq([8, 4, 4, 4, 12])
}

/// The keys, tokens and password hashes that say what they are.
pub(crate) fn in_known_formats(text: &str) -> Vec<Range<usize>> {
    static STARTS: LazyLock<Option<AhoCorasick>> =
        LazyLock::new(|| AhoCorasick::new(PREFIXES.split(' ')).ok());
    let (mut found, mut done) = (Vec::new(), 0);
    for start in STARTS.iter().flat_map(|starts| starts.find_iter(text)).map(|it| it.start()) {
        if start < done || text[..start].ends_with(|it: char| it.is_ascii_alphanumeric()) {
            continue;
        }
        let rest = &text[start..];
        if let Some(block) = rest.strip_prefix("-----BEGIN") {
            // The label, the key, and the start of the closing line.
            let mut parts = block.splitn(3, "-----");
            let (label, key) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default().trim());
            if label.ends_with("PRIVATE KEY") && key.len() >= SHORTEST_KEY {
                found.push(range_in(text, key));
            }
            continue;
        }
        let is_hash = rest.starts_with(['$', 'p']);
        let is_part =
            |it: char| it.is_ascii_alphanumeric() || "-_.".contains(it) || is_hash && "$/+=,".contains(it);
        let word = &rest[..rest.find(|it| !is_part(it)).unwrap_or(rest.len())];
        done = start + word.len();
        let key = word.trim_end_matches(['.', ',']);
        // Any JSON in base64 starts as a JWT does.
        if key.len() >= SHORTEST_KEY && (!key.starts_with("eyJ") || key.matches('.').count() >= 2) {
            found.push(start..start + key.len());
        }
    }
    found
}
