//! Finds the values in the description of an application that must never be shown.

use std::collections::BTreeSet;

use percent_encoding::percent_decode_str;

use crate::urls::generated_segments;
use crate::{Certainty, credentials_in, is_credential_variable, is_plain_word, is_uuid, looks_generated};

const SWITCHES: [&str; 9] = ["", "0", "1", "true", "false", "yes", "no", "on", "off"];
/// Endings of the names of variables that hold a name.
const NAMES: [&str; 7] = ["USER", "USERNAME", "DB", "DATABASE", "NAME", "HOST", "SCHEMA"];
/// Parts of the names of variables whose value is generated and yet public.
const IDENTIFIERS: [&str; 14] = [
    "ID", "SHA", "SUM", "DIGEST", "COMMIT", "REV", "VERSION", "TAG", "IMAGE", "NAME", "HOST", "BUCKET",
    "BRANCH", "REF",
];

/// The secrets that have been found so far.
#[derive(Default)]
pub struct Secrets {
    pub(crate) found: BTreeSet<String>,
    /// Users, databases and hosts. A password that equals one is masked only where it stands as a password.
    names: BTreeSet<String>,
}

impl Secrets {
    /// Adds a value that is known to be one.
    pub fn add(&mut self, secret: &str) {
        self.look_in(secret);
        self.found.insert(secret.to_owned());
    }

    /// Adds a variable's value if it is one, or else those within it.
    pub fn add_variable(&mut self, name: &str, value: &str) {
        let upper = name.to_ascii_uppercase();
        let is_key = || {
            let is_one_word = !value.contains(['/', '.']) && value.matches(['-', '_']).count() <= 2;
            is_one_word
                && looks_generated(value, 24)
                && !is_uuid(value)
                && !IDENTIFIERS.iter().any(|part| upper.contains(part))
        };
        // `PWD` and `OLDPWD` are folders.
        if is_credential_variable(name) && !["PWD", "OLDPWD"].contains(&name) || is_key() {
            return self.add(value);
        }
        if NAMES.iter().any(|ending| upper.ends_with(ending)) && is_plain_word(value) {
            self.names.insert(value.to_owned());
        }
        self.look_in(value);
        // Whoever knows such an address may use it.
        if let Some((_, place)) = value.split_once("://").filter(|(scheme, _)| scheme.starts_with("http")) {
            let is_webhook = upper.contains("HOOK");
            let last = place.split_once('/').and_then(|(_, path)| path.rsplit('/').next());
            let last = last.filter(|it| is_webhook && it.len() >= 12 && !it.contains(['?', '-', '_']));
            let parts = generated_segments(place, if is_webhook { 8 } else { 20 }).chain(last);
            self.found.extend(parts.map(str::to_owned));
        }
    }

    /// Adds those that a connection string or a command line holds.
    pub fn look_in(&mut self, text: &str) {
        let found = credentials_in(text, is_credential_variable).into_iter();
        let values = found.filter(|it| it.certainty > Certainty::Possible).map(|it| &text[it.at]);
        // `$NAME` is expanded by a shell in the container; the variable itself is found on its own.
        let is_expanded = |value: &str| value.strip_prefix('$').is_some_and(|name| !name.contains('$'));
        for value in values.chain(bare_password(text)).filter(|value| !is_expanded(value)) {
            self.found.insert(percent_decode_str(value).decode_utf8_lossy().into_owned());
            self.found.insert(value.to_owned());
        }
    }

    /// All of them, in the order in which to mask them.
    pub fn longest_first(self) -> Vec<String> {
        let is_secret = |it: &String| !SWITCHES.contains(&&*it.to_lowercase()) && !self.names.contains(it);
        let mut found: Vec<_> = self.found.into_iter().filter(is_secret).collect();
        found.sort_by_key(|value| std::cmp::Reverse(value.len()));
        found
    }
}

/// The password of `user:password@host`, written without a scheme.
fn bare_password(text: &str) -> Option<&str> {
    let (login, host) =
        text.rsplit_once('@').filter(|_| !text.contains([' ', '\n']) && !text.contains("://"))?;
    let (user, password) = login.split_once(':')?;
    // An image is written `name:tag@sha256:...`.
    (!user.contains('/') && user != "mailto" && !host.starts_with("sha256:")).then_some(password)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_is_a_secret_by_its_name_or_by_its_value() {
        let mut secrets = Secrets::default();
        for (name, value) in [
            ("STRIPE_SK", "planted1"),
            ("SENTRY_DSN", "https://planted2@errors.test/1"),
            ("ALERT_WEBHOOK", "https://chat.test/services/planted3"),
            ("NODE_URL", "https://node.test/v3/planted4planted4planted4"),
            ("MAILER", "planted5planted5planted5"),
            ("GIT_SHA", "0123456789abcdef0123456789abcdef"),
            ("API_URL", "http://api:8000/v2/orders"),
            ("IMAGE", "redis:7@sha256:0123"),
            ("DB_NAME", "shop"),
            ("DB_PASSWORD", "shop"),
        ] {
            secrets.add_variable(name, value);
        }
        let mut found = secrets.longest_first();
        found.sort();
        assert_eq!(found, ["planted1", "planted2", "planted3", &"planted4".repeat(3), &"planted5".repeat(3)]);
    }
}
