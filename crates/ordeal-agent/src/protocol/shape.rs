//! Takes the ids out of paths, keys and table names, so that a call has the same name in every run.
//!
//! In doubt a word counts as an id: two calls that share a name are still told apart by their order,
//! whereas a call whose name changes can never be aimed at.

use super::reader::{is_one_of, prefix};

const ID: &str = "{id}";

/// The longest list of parts in one name, such as the changes of a commit.
const MAX_PARTS: usize = 16;

const WORDS_WITH_DIGITS: &str =
    "2fa b2b b2c base64 e2e ec2 h2 http2 i18n ipv4 ipv6 k8s md5 oauth1 oauth2 p2p s3 sha1 sha256 utf8 x509";

/// For each letter, the letters that often follow it in English.
const FOLLOWERS: [&str; 26] = [
    "bcdfgiklmnprstuvwxy",
    "aeilorsuy",
    "acehiklortuy",
    "adegilmorsuy",
    "abcdefgilmnopqrstuvwxy",
    "aefilortuy",
    "aeghilnorsu",
    "aeiortuy",
    "abcdefgklmnoprstvxz",
    "aeosu",
    "aeiosu",
    "adefilostuy",
    "abeimopsuy",
    "acdefgiklnostuvy",
    "abcdfgijklmnoprstuvwxy",
    "adehiloprstu",
    "u",
    "acdefgiklmnoprstuvy",
    "acehiklmopstuwy",
    "acehilorstuwy",
    "abcdefgilmnprst",
    "aeio",
    "aehinors",
    "aceipt",
    "eilmnopst",
    "aeio",
];

/// A path, key, channel or queue name with `{id}` for each value in it.
pub(super) fn shape(text: &[u8]) -> String {
    let mut shaped = String::with_capacity(text.len().min(64));
    let mut rest = prefix(text, 1024);
    while !rest.is_empty() {
        let start = if shaped.ends_with("://") { user_len(rest) } else { 0 };
        let end = rest[start..].iter().position(|&byte| is_separator(byte));
        let piece;
        (piece, rest) = rest.split_at(end.map_or(rest.len(), |at| start + at + 1));
        let (segment, separator) = match piece.split_last() {
            Some((&last, segment)) if is_separator(last) => (segment, Some(char::from(last))),
            _ => (piece, None),
        };
        match std::str::from_utf8(segment) {
            Ok(word) if word.bytes().all(|byte| byte.is_ascii_alphanumeric()) => {
                shaped += if is_id(word) { ID } else { word };
            }
            Ok(segment)
                if segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)) =>
            {
                let mut parts: Vec<String> = segment.split('.').map(shape_part).collect();
                parts.dedup_by(|next, previous| next == ID && previous.ends_with(ID));
                shaped += &parts.join(".");
            }
            // Addresses, escapes and binary data.
            _ => shaped += ID,
        }
        shaped.extend(separator);
    }
    shaped
}

/// Whether a call's name would leave out some of this text.
pub fn has_id(text: &str) -> bool {
    shape(text.as_bytes()) != text
}

/// Like [`shape`] for a name that a programmer chose, where a digit or two is no id: `t1`, `orders_v2`.
pub(super) fn identifier(text: &[u8]) -> String {
    let is_chosen = |word: &str| {
        let stem = word.trim_end_matches(|c: char| c.is_ascii_digit());
        word.len() - stem.len() <= 2 && word.len() < 12 && !is_id(stem)
    };
    match std::str::from_utf8(text) {
        Ok(name)
            if name.chars().all(|c| c.is_alphanumeric() || c == '_') && name.split('_').all(is_chosen) =>
        {
            name.to_owned()
        }
        _ => shape(text),
    }
}

/// Adds a part to a name's list unless it is there, since how often it repeats depends on the data.
pub(super) fn add_part(parts: &mut Vec<String>, part: &str) {
    if parts.len() < MAX_PARTS && !parts.iter().any(|known| known == part) {
        parts.push(part.to_owned());
    }
}

/// `verb`, followed by `object` if there is one.
pub(super) fn phrase(verb: &str, object: &str) -> String {
    if object.is_empty() { verb.to_owned() } else { format!("{verb} {object}") }
}

/// How much of a URL's authority is a user and a password, which can hold separators.
fn user_len(authority: &[u8]) -> usize {
    let authority = authority.split(|&byte| byte == b'/').next().unwrap_or_default();
    authority.iter().rposition(|&byte| byte == b'@').unwrap_or(0)
}

fn is_separator(byte: u8) -> bool {
    b"/:{}|#*,;".contains(&byte)
}

/// Keeps a leading label, as in `order-17`. All that follows an id is taken as more of it, since
/// UUIDs and base64 hold the same dashes that separate words.
fn shape_part(part: &str) -> String {
    let mut label = 0;
    for word in part.split(['-', '_']) {
        if is_id(word) {
            let is_label = |word: &str| {
                word.is_empty() || word.len() >= 3 && word.bytes().all(|byte| byte.is_ascii_lowercase())
            };
            let label = &part[..label];
            let keep = label.len() > 3 && label.split(['-', '_']).all(is_label);
            return format!("{}{ID}", if keep { label } else { "" });
        }
        label += word.len() + 1;
    }
    part.to_owned()
}

fn is_id(word: &str) -> bool {
    let bytes = word.as_bytes();
    if bytes.iter().any(u8::is_ascii_digit) {
        return bytes.iter().all(u8::is_ascii_digit)
            || !is_version(word) && !is_one_of(word, WORDS_WITH_DIGITS);
    }
    if bytes.len() < 8 || !word.is_ascii() {
        return false;
    }
    let capitals = bytes.iter().filter(|byte| byte.is_ascii_uppercase()).count();
    let odd_pairs = bytes.windows(2).filter(|pair| is_odd_pair(pair[0], pair[1])).count();
    bytes.iter().all(u8::is_ascii_hexdigit)
        || (bytes.len() >= 10 && capitals < bytes.len() && capitals * 3 > bytes.len())
        || odd_pairs >= 3.max(bytes.len() / 4)
}

/// `v1`, `v2beta1`.
fn is_version(word: &str) -> bool {
    let digit = |c: char| c.is_ascii_digit();
    word.strip_prefix(['v', 'V']).is_some_and(|rest| {
        rest.matches(digit).count() <= 2 && matches!(rest.trim_matches(digit), "" | "alpha" | "beta")
    })
}

fn is_odd_pair(first: u8, second: u8) -> bool {
    let starts_a_word = first.is_ascii_lowercase() && second.is_ascii_uppercase();
    let followers = FOLLOWERS.get(usize::from(first.to_ascii_lowercase().wrapping_sub(b'a')));
    !starts_a_word
        && followers.is_none_or(|letters| !letters.as_bytes().contains(&second.to_ascii_lowercase()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_go_and_words_stay() {
        for (text, expected) in [
            ("/orders/17/items", "/orders/{id}/items"),
            ("/orders/abcdefab-cdef-4bcd-8fab-0123456789ab", "/orders/{id}"),
            ("/v1/oauth2/users/ann@example.com", "/v1/oauth2/users/{id}"),
            ("/files/report-2024-01-02.json", "/files/report-{id}.json"),
            ("/hosts/10.0.0.1", "/hosts/{id}"),
            ("/search/green%20tea", "/search/{id}"),
            ("/n/V1StGXR8_Z5jdHi6B-myT", "/n/{id}"),
            ("/n/xkqjzvbnmwpl", "/n/{id}"),
            ("/charges/ch_3MmlLrLkdIwHu7ix", "/charges/{id}"),
            ("lock:k3x9a0b1c2d3", "lock:{id}"),
            ("celery-task-meta-0f8fad5b-d9cb-469f-a165-70867728950e", "celery-task-meta-{id}"),
            ("cart:{user42}:items", "cart:{{id}}:items"),
        ] {
            assert_eq!(shape(text.as_bytes()), expected);
        }
        let words = "transactions/subscription/notification/reservations/healthcheck/getOrderById/webhooks/\
                     idempotency/acknowledgements/fulfillment/dead-letters/checkout/workflows/PlaceOrder/\
                     BACKGROUND/thumbnails/withdrawals/playbooks/shipments/leaderboard/openapi.json";
        assert_eq!(shape(words.as_bytes()), words);
    }

    #[test]
    fn table_names_keep_small_numbers() {
        assert_eq!(identifier(b"t1"), "t1");
        assert_eq!(identifier(b"orders_v2"), "orders_v2");
        assert_eq!(identifier(b"events_20240102"), "events_{id}");
    }

    #[test]
    fn at_most_one_random_token_in_a_thousand_is_taken_for_a_word() {
        let mut state = 1u64;
        let mut letter = || {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            b"abcdefghijklmnopqrstuvwxyz0123456789"[(state >> 33) as usize % 36]
        };
        let missed = (0..20_000).filter(|_| shape(&[(); 12].map(|()| letter())) != ID).count();
        assert!(missed <= 20, "{missed} of 20,000 tokens were taken for words");
    }
}
