//! Keeps secrets out of whatever is stored or shown.

mod escapes;
mod events;
mod spellings;

use std::collections::{BTreeSet, HashMap};

use spellings::{Cuts, SHORTEST, Spellings};

/// Replaces each known secret with a stand-in of its own, so that equal values stay equal.
#[derive(Clone, Default)]
pub struct Redactor {
    spellings: Spellings,
    /// Each stand-in and its secret, in the order of their numbers.
    plain: Vec<(String, String)>,
    /// The true name of each call that was stored under another.
    calls: HashMap<String, String>,
    public: BTreeSet<String>,
}

impl std::fmt::Debug for Redactor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Redactor").field("secrets", &self.plain.len()).finish_non_exhaustive()
    }
}

impl Redactor {
    /// Declares a word that is no secret even if a password equals it, such as a service's name.
    pub fn allow(&mut self, word: &str) {
        self.public.insert(word.to_owned());
    }

    /// Adds a secret. It is also recognised under JSON, URL and HTML escapes, and in base64 and hex.
    pub fn add(&mut self, secret: &str) {
        let bare = secret.trim();
        if bare.len() >= SHORTEST && !self.public.contains(bare) && !self.spellings.knows(secret) {
            let stand_in = self.spellings.add(secret, self.plain.len() + 1);
            self.plain.push((stand_in.to_string(), secret.to_owned()));
        }
    }

    /// The text without known secrets, and without the password of any URL in it.
    pub fn mask(&self, text: &str) -> String {
        self.mask_with(text, Cuts::Marked)
    }

    fn mask_with(&self, text: &str, cuts: Cuts) -> String {
        let (mut masked, mut done) = (String::with_capacity(text.len()), 0);
        for (part, stand_in) in self.spellings.find(text, cuts) {
            let start = text.floor_char_boundary(part.start);
            if start >= done {
                masked.push_str(&text[done..start]);
                masked.push_str(&stand_in.to_string());
            }
            done = done.max(text.ceil_char_boundary(part.end));
        }
        without_url_passwords(masked + &text[done..])
    }

    /// The true name of a call that was stored with secrets masked.
    pub fn reveal(&self, call: &str) -> String {
        // Before the call has been seen, its secrets are taken to be spelt plainly.
        let guess = || {
            self.plain
                .iter()
                .rfold(call.to_owned(), |call, (stand_in, secret)| call.replace(stand_in, secret))
        };
        self.calls.get(call).cloned().unwrap_or_else(guess)
    }

    /// Masks a text in place.
    pub fn text(&self, text: &mut String) {
        *text = self.mask(text);
    }
}

fn without_url_passwords(text: String) -> String {
    if !text.contains('@') {
        return text;
    }
    let mask = |(index, part): (usize, &str)| {
        let end = part.find(|c: char| c.is_whitespace() || "/\"'".contains(c)).unwrap_or(part.len());
        let credentials = part[..end].rsplit_once('@').filter(|_| index > 0);
        match credentials.and_then(|(credentials, _)| credentials.split_once(':')) {
            Some((user, password)) if !password.starts_with("${") => {
                format!("{user}:REDACTED{}", &part[user.len() + 1 + password.len()..])
            }
            _ => part.to_owned(),
        }
    };
    text.split("://").enumerate().map(mask).collect::<Vec<_>>().join("://")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_secret_gets_the_same_stand_in() {
        let mut redactor = Redactor::default();
        redactor.add("p@ss \"word\"");
        redactor.add("another-one");
        let masked = redactor.mask(r#"p@ss "word" p@ss \"word\" p%40ss+%22word%22 é another-one"#);
        assert_eq!(masked, "REDACTED_1 REDACTED_1 REDACTED_1 é REDACTED_2");
    }

    #[test]
    fn a_password_that_is_a_common_name_is_masked_only_in_urls() {
        let mut redactor = Redactor::default();
        redactor.allow("postgres");
        redactor.add("postgres");
        assert_eq!(
            redactor.mask("postgres://app:postgres@db/x redis://:${PW}@cache a@b"),
            "postgres://app:REDACTED@db/x redis://:${PW}@cache a@b"
        );
    }
}
