//! Where headers, cookies, URLs and JSON hold a credential.

use base64::prelude::{BASE64_STANDARD, Engine};
use ordeal_core::is_credential;

/// The secret of `Bearer abc` is `abc`, which an app may echo by itself, as it may the password of `Basic`.
pub(super) fn in_header(value: &str) -> Vec<String> {
    let is_scheme =
        |word: &str| ["bearer", "basic", "token", "digest"].contains(&word.to_ascii_lowercase().as_str());
    let Some((_, secret)) = value.split_once(' ').filter(|(word, _)| is_scheme(word)) else {
        return vec![value.trim().to_owned()];
    };
    let login = BASE64_STANDARD.decode(secret.trim()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    // Some services take a key as the user's name, and no password.
    let password = login
        .as_ref()
        .and_then(|it| it.split_once(':'))
        .map(|(user, it)| if it.is_empty() { user } else { it });
    [secret.trim()].into_iter().chain(password).map(str::to_owned).collect()
}

pub(super) fn in_cookie(pair: &str) -> Vec<String> {
    pair.split_once('=').map_or(Vec::new(), |(_, value)| with_decoded(value.trim().trim_matches('"')).into())
}

/// The credentials in a URL, a form or a command line.
pub(super) fn embedded(text: &str) -> Vec<String> {
    let urls = text
        .split([' ', '\'', '"'])
        .filter(|word| word.contains('@'))
        .filter_map(|it| url::Url::parse(it).ok());
    let passwords: Vec<String> = urls.filter_map(|url| url.password().map(str::to_owned)).collect();
    passwords.iter().map(String::as_str).chain(after_credential_names(text)).flat_map(with_decoded).collect()
}

/// The values of pairs such as `api_key=abc`. A shell's `$NAME` is none.
pub(super) fn after_credential_names(text: &str) -> Vec<&str> {
    let pairs =
        text.split(|c: char| c.is_whitespace() || "?&#;".contains(c)).filter_map(|it| it.split_once('='));
    let values =
        pairs.filter(|(name, _)| is_credential_field(name)).map(|(_, it)| it.trim_matches(['\'', '"']));
    values.filter(|value| !value.starts_with('$')).collect()
}

fn with_decoded(value: &str) -> [String; 2] {
    [percent_encoding::percent_decode_str(value).decode_utf8_lossy().into_owned(), value.to_owned()]
}

/// `token_type` says something about a credential, and is none.
fn is_credential_field(name: &str) -> bool {
    let is_about =
        |name: String| ["type", "state", "status", "name", "file"].iter().any(|end| name.ends_with(end));
    is_credential(name) && !is_about(name.to_ascii_lowercase())
}

/// The strings under credential-like names in JSON. It is not parsed, since it may be huge or cut short.
pub(super) fn in_fields(mut json: &str) -> Vec<String> {
    let (mut found, mut previous) = (Vec::new(), String::new());
    while let Some(start) = json.find('"') {
        let mut strings = serde_json::Deserializer::from_str(&json[start..]).into_iter::<String>();
        let Some(Ok(text)) = strings.next() else { break };
        if json[..start].trim() == ":" && is_credential_field(&previous) {
            found.push(text.clone());
        }
        (previous, json) = (text, &json[start + strings.byte_offset()..]);
    }
    found
}
