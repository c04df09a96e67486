//! Builds a call's detail: short, printable and without credentials.

use ordeal_secrets::secret_at;

use super::reader::prefix;

/// How much of each part of a call is shown.
pub(super) const MAX_PART: usize = 200;
const MAX_DETAIL: usize = 600;

/// Ends a detail. Nothing is added after it, so the reply to a login is left out too.
const HIDDEN: &str = "[hidden]";

/// Adds a part to a detail, up to the first sign of a credential.
pub(super) fn add(detail: &mut String, separator: &str, bytes: &[u8]) {
    if bytes.is_empty() || !has_room(detail) {
        return;
    }
    if !detail.is_empty() {
        detail.push_str(separator);
    }
    let secret = secret_at(bytes);
    let shown = String::from_utf8_lossy(prefix(bytes, secret.unwrap_or(usize::MAX).min(MAX_PART)));
    let words =
        shown.split(|c: char| c.is_whitespace() || c.is_control() || c == char::REPLACEMENT_CHARACTER);
    detail.reserve(shown.len());
    for (index, word) in words.filter(|word| !word.is_empty()).enumerate() {
        detail.extend((index > 0).then_some(' '));
        detail.push_str(word);
    }
    if secret.is_some() {
        hide(detail);
    }
}

/// Ends a detail, since what would follow may be a credential.
pub(super) fn hide(detail: &mut String) {
    if !is_hidden(detail) {
        detail.push_str(HIDDEN);
    }
}

pub(super) fn is_hidden(detail: &str) -> bool {
    detail.ends_with(HIDDEN)
}

/// Whether anything more will be added.
pub(super) fn has_room(detail: &str) -> bool {
    !is_hidden(detail) && detail.len() + MAX_PART <= MAX_DETAIL
}

/// Adds a message body. A binary one has no field names to warn of a credential, so only its UUIDs are shown.
pub(super) fn add_body(detail: &mut String, separator: &str, body: &[u8]) {
    let start = prefix(body, MAX_PART);
    if is_text(start) {
        return add(detail, separator, start);
    }
    let uuids: Vec<&[u8]> = start.windows(36).filter(|window| is_uuid(window)).collect();
    if secret_at(start).is_none() {
        add(detail, separator, &uuids.join(&b' '));
    }
}

/// Whether the bytes are UTF-8 without control characters, allowing for a cut at the end.
pub(super) fn is_text(bytes: &[u8]) -> bool {
    std::str::from_utf8(bytes).err().is_none_or(|error| error.error_len().is_none())
        && !bytes.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace())
}

/// The trace id in a `traceparent` value.
pub(super) fn trace_id(value: &[u8]) -> Option<String> {
    let [_, _, b'-', id @ .., b'-'] = value.get(..36)? else { return None };
    (id.iter().all(u8::is_ascii_hexdigit) && id.iter().any(|&digit| digit != b'0'))
        .then(|| String::from_utf8_lossy(id).to_ascii_lowercase())
}

/// The trace id that follows the word `traceparent` in an SQL comment or a table of headers.
pub(super) fn find_trace_id(bytes: &[u8]) -> Option<String> {
    const KEY: &[u8] = b"traceparent";
    let rest = &bytes[memchr::memmem::find(bytes, KEY)? + KEY.len()..];
    (0..8).find_map(|gap| trace_id(rest.get(gap..)?))
}

fn is_uuid(text: &[u8]) -> bool {
    text.iter().enumerate().all(|(at, byte)| {
        if matches!(at, 8 | 13 | 18 | 23) { *byte == b'-' } else { byte.is_ascii_hexdigit() }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn detail(parts: &[&[u8]]) -> String {
        let mut detail = String::new();
        parts.iter().for_each(|part| add_body(&mut detail, " | ", part));
        detail
    }

    #[test]
    fn a_detail_stops_at_the_first_sign_of_a_credential() {
        assert_eq!(detail(&[b"{\"ref\":\n  \"a1\"}", b"ok"]), "{\"ref\": \"a1\"} | ok");
        assert_eq!(detail(&[b"user=ann&Password=hunter2", b"hunter2"]), "user=ann&Password[hidden]");
        assert_eq!(detail(&[b"dsn postgres://ann:hunter2@db/x"]), "dsn postgres://[hidden]");
        assert_eq!(detail(&[b"see http://db/x"]), "see http://db/x");
    }

    #[test]
    fn a_binary_body_shows_only_its_uuids() {
        let uuid = "0f8fad5b-d9cb-469f-a165-70867728950e";
        assert_eq!(detail(&[format!("\x0a\x24{uuid}\x12\x07hunter2").as_bytes()]), uuid);
    }

    #[test]
    fn a_detail_is_bounded() {
        assert!(detail(&[&[b'x'; 5000][..]; 50]).len() <= MAX_DETAIL + 3);
    }
}
