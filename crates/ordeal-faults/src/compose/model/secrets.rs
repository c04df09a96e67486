//! Finds the values in a project that must never be shown.

use std::collections::{BTreeSet, HashMap};

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::fields::text;

const MAX_SECRET_FILE: u64 = 64 * 1024;

/// Endings of the word that makes a name a credential's, as in `PGPASSWORD` or `--requirepass`.
const CREDENTIALS: [&str; 10] = [
    "password",
    "passwd",
    "passphrase",
    "pass",
    "pwd",
    "secret",
    "token",
    "apikey",
    "credential",
    "credentials",
];
/// Words that do so only as the last word: `API_KEY`, but not `KEY_PREFIX`.
const LAST_WORDS: [&str; 6] = ["key", "auth", "authorization", "salt", "cookie", "pw"];
/// Last words of names that only say something about a credential.
const ABOUT: [&str; 14] = [
    "file", "path", "dir", "url", "uri", "endpoint", "name", "ttl", "length", "method", "type", "header",
    "host", "port",
];
const SWITCHES: [&str; 9] = ["", "0", "1", "true", "false", "yes", "no", "on", "off"];

pub(super) fn find(document: &Value, variables: &HashMap<String, String>) -> Vec<String> {
    let mut found = BTreeSet::new();
    for (_, service) in entries(&document["services"]) {
        for (name, value) in entries(&service["environment"]).chain(entries(&service["build"]["args"])) {
            let value = text(value).unwrap_or_default();
            found.extend(embedded(&value));
            if is_credential(name) {
                found.insert(value);
            }
        }
        for command in [&service["command"], &service["entrypoint"], &service["healthcheck"]["test"]] {
            let words = command.as_array().map_or(std::slice::from_ref(command), Vec::as_slice);
            found.extend(embedded(&words.iter().filter_map(text).collect::<Vec<_>>().join(" ")));
        }
    }
    for (_, secret) in entries(&document["secrets"]) {
        let variable = text(&secret["environment"]).and_then(|name| variables.get(&name).cloned());
        let file = text(&secret["file"])
            .filter(|file| {
                std::fs::metadata(file).is_ok_and(|is| is.is_file() && is.len() <= MAX_SECRET_FILE)
            })
            .and_then(|file| std::fs::read_to_string(file).ok());
        for content in [variable, file, text(&secret["content"])].into_iter().flatten() {
            found.extend(embedded(&content));
            found.insert(content.trim().to_owned());
        }
    }
    let mut found: Vec<_> =
        found.into_iter().filter(|value| !SWITCHES.contains(&&*value.to_lowercase())).collect();
    found.sort_by_key(|value| std::cmp::Reverse(value.len()));
    found
}

fn entries(mapping: &Value) -> impl Iterator<Item = (&String, &Value)> {
    mapping.as_object().into_iter().flatten()
}

fn is_credential(name: &str) -> bool {
    let name = name.to_lowercase();
    let words: Vec<_> = name.split(|c: char| !c.is_ascii_alphanumeric()).collect();
    let last = words.last().unwrap_or(&"");
    let named = |word: &&str| *word != "bypass" && CREDENTIALS.iter().any(|ending| word.ends_with(ending));
    !ABOUT.contains(last) && (LAST_WORDS.contains(last) || words.iter().any(named))
}

/// Credentials within a value: in URLs, in `password=...` pairs and after options such as `--token`.
fn embedded(value: &str) -> Vec<String> {
    let mut found = Vec::new();
    let words: Vec<_> = value.split_whitespace().map(|word| word.trim_matches(['"', '\''])).collect();
    for word in words.iter().flat_map(|word| word.split("://").skip(usize::from(word.contains("://")))) {
        let user_and_password = word.rsplit_once('@').and_then(|(login, _)| login.split_once(':'));
        let is_path = |(user, rest): &(&str, &str)| {
            user.contains('/') || rest.split_once('/').is_some_and(|(port, _)| port.parse::<u16>().is_ok())
        };
        found.extend(user_and_password.filter(|login| !is_path(login)).map(|(_, password)| password));
    }
    let pairs =
        words.iter().flat_map(|word| word.split(['?', '&', ';', ','])).filter_map(|w| w.split_once('='));
    let options = words.iter().zip(words.iter().skip(1)).map(|(option, value)| (*option, *value));
    let options = options.filter(|(option, value)| {
        option.starts_with("--") && !option.contains('=') && !value.starts_with('-')
    });
    let named = pairs.chain(options).filter(|(name, _)| is_credential(name));
    found.extend(named.map(|(_, value)| value.trim_matches(['"', '\''])));
    // `$NAME` is expanded by a shell in the container; the variable itself is found on its own.
    found.retain(|value| !value.starts_with('$'));
    let decoded = |value: &str| percent_decode_str(value).decode_utf8_lossy().into_owned();
    found.into_iter().flat_map(|value| [value.to_owned(), decoded(value)]).collect()
}
