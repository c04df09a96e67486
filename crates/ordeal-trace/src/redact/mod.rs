//! Keeps secrets out of whatever is stored or shown.

mod events;
mod fields;
mod learn;
mod results;

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use ordeal_secrets::{
    Certainty, Cuts, Found, SHORTEST, SHORTEST_WORD, Spellings, StandIn, credentials_in, is_credential_field,
    is_plain_word, is_stand_in, is_stock_word,
};

/// Replaces each known secret with a stand-in of its own, so that equal values stay equal.
///
/// Most secrets are replaced wherever they turn up. One that is very short or an ordinary word is replaced only
/// where a credential stands, such as after `password=`.
#[derive(Clone, Default)]
pub struct Redactor {
    stand_ins: HashMap<String, StandIn>,
    /// Of the secrets that are replaced wherever they turn up.
    spellings: Spellings,
    /// Some secret is replaced only where a credential stands.
    has_placed: bool,
    /// How often it has learnt something.
    revision: u64,
    /// The true name of each call that was stored under another.
    calls: HashMap<String, String>,
    public: HashSet<String>,
    /// The configuration as traces hold it.
    config: String,
    /// Hashes of the places in logs, calls and rows where a secret has stood.
    places: HashSet<u64>,
    /// How many JSON documents enclose the text that is being searched.
    documents: u8,
}

/// Where a secret is replaced.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    AsCredential,
    AsWord,
    Anywhere,
}

impl std::fmt::Debug for Redactor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Redactor").field("secrets", &self.stand_ins.len()).finish_non_exhaustive()
    }
}

impl Redactor {
    /// Declares a name, such as a service's, that stays readable even if a password equals it.
    pub fn allow(&mut self, name: &str) {
        if is_plain_word(name) && self.spellings.knows(name) {
            self.spellings.forget(name);
            self.has_placed = true;
        }
        if !self.public.contains(name) {
            self.public.insert(name.to_owned());
        }
    }

    /// Declares the configuration, once its own secrets have been added. What else it spells out is no secret.
    pub fn allow_config(&mut self, text: &str) {
        self.config = self.mask(text);
    }

    /// Adds a secret. It is also recognised under JSON, URL and HTML escapes, and in base64 and hex.
    pub fn add(&mut self, secret: &str) {
        let bare = secret.trim();
        let is_short_number = bare.len() < SHORTEST && bare.parse::<f64>().is_ok();
        let reach = match is_plain_word(bare) {
            _ if bare.len() < SHORTEST_WORD || is_short_number || self.is_public(bare) => Reach::AsCredential,
            true if self.is_in_config(bare) => Reach::AsCredential,
            true => Reach::AsWord,
            false if bare.len() < SHORTEST => Reach::AsWord,
            false => Reach::Anywhere,
        };
        self.insert(if reach == Reach::Anywhere { secret } else { bare }, reach);
    }

    /// Adds a secret that the app has shown. Such a value is less surely one than a value that was declared.
    pub(crate) fn add_seen(&mut self, secret: &str, certainty: Certainty) {
        // An invariant must still find its 'pending' in the rows.
        let is_quoted = || ['\'', '"'].iter().any(|q| self.config.contains(&format!("{q}{secret}{q}")));
        let is_known = self.stand_ins.contains_key(secret);
        if certainty == Certainty::Possible || is_known && self.spellings.knows(secret) || is_quoted() {
            return;
        }
        let is_sentence = secret.contains(' ') && !secret.contains(|it: char| it.is_ascii_digit());
        let is_ordinary = secret.len() < SHORTEST || is_sentence || self.is_public(secret);
        let reach = match certainty {
            Certainty::Likely => Reach::AsCredential,
            _ if is_ordinary || self.is_in_config(secret) => Reach::AsCredential,
            _ if is_plain_word(secret) || secret.len() < 2 * SHORTEST => Reach::AsWord,
            _ => Reach::Anywhere,
        };
        self.insert(secret, reach);
    }

    fn insert(&mut self, secret: &str, reach: Reach) {
        let known = self.stand_ins.get(secret).copied();
        let is_done = known.is_some() && (reach == Reach::AsCredential || self.spellings.knows(secret));
        if is_done || secret.is_empty() || is_stand_in(secret) {
            return;
        }
        let stand_in = known.unwrap_or_else(|| StandIn::of(secret, self.stand_ins.len() + 1));
        self.stand_ins.insert(secret.to_owned(), stand_in);
        self.revision += 1;
        match reach {
            Reach::AsCredential => self.has_placed = true,
            Reach::AsWord => self.spellings.add_word(secret, stand_in),
            Reach::Anywhere => self.spellings.add(secret, stand_in),
        }
    }

    fn is_public(&self, value: &str) -> bool {
        self.public.contains(value) || is_stock_word(value)
    }

    fn is_in_config(&self, value: &str) -> bool {
        let settings = self.config.lines().filter(|line| !line.trim_start().starts_with('#'));
        self.config.contains(value)
            && settings.into_iter().any(|line| whole_words(line, value).next().is_some())
    }

    /// Changes whenever masking a text again could hide more.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// The text without known secrets, and without the password of any URL in it.
    pub fn mask(&self, text: &str) -> String {
        self.mask_with(text, Cuts::Marked, Vec::new())
    }

    /// As [`Redactor::mask`], for a whole value that may be a secret, however short.
    pub fn mask_secret(&self, value: &str) -> String {
        self.stand_ins.get(value).map_or_else(|| self.mask(value), StandIn::to_string)
    }

    /// `named` are the parts that are credentials by a name outside the text.
    fn mask_with(&self, text: &str, cuts: Cuts, mut named: Vec<Found>) -> String {
        let mut parts = self.spellings.find(text, cuts);
        if self.has_placed {
            named.extend(credentials_in(text, is_credential_field));
            let known = |it: Found| Some((it.at.clone(), *self.stand_ins.get(&text[it.at])?));
            parts.extend(named.into_iter().filter_map(known));
        }
        without_url_passwords(replaced(text, parts))
    }

    /// The true name of a call that was stored with secrets masked.
    pub fn reveal(&self, call: &str) -> String {
        // Before the call has been seen, its secrets are taken to be spelt plainly.
        let guess = || {
            let all = self.stand_ins.iter().filter(|_| call.contains("REDACTED_") || call.contains("999999"));
            let mut held: Vec<_> = all.map(|(secret, it)| (it.to_string(), secret)).collect();
            held.sort_by_key(|(stand_in, _)| std::cmp::Reverse(stand_in.len()));
            held.iter().fold(call.to_owned(), |call, (stand_in, secret)| call.replace(stand_in, secret))
        };
        self.calls.get(call).cloned().unwrap_or_else(guess)
    }

    /// Masks a text in place.
    pub fn text(&self, text: &mut String) {
        *text = self.mask(text);
    }
}

fn replaced(text: &str, mut parts: Vec<(Range<usize>, StandIn)>) -> String {
    parts.sort_by_key(|(part, _)| (part.start, std::cmp::Reverse(part.end)));
    let (mut masked, mut done) = (String::with_capacity(text.len()), 0);
    for (part, stand_in) in parts {
        let start = text.floor_char_boundary(part.start);
        if start >= done {
            masked.push_str(&text[done..start]);
            masked.push_str(&stand_in.to_string());
        }
        done = done.max(text.ceil_char_boundary(part.end));
    }
    masked + &text[done..]
}

/// Where a value stands in a text with no letter or digit beside it.
fn whole_words(text: &str, value: &str) -> impl Iterator<Item = Range<usize>> {
    let joins = |it: char| it.is_alphanumeric() || it == '_';
    let parts = text.match_indices(value).map(|(start, found)| start..start + found.len());
    parts.filter(move |part| !text[..part.start].ends_with(joins) && !text[part.end..].starts_with(joins))
}

fn without_url_passwords(text: String) -> String {
    if !text.contains('@') {
        return text;
    }
    let mask = |(index, part): (usize, &str)| {
        let end = part.find(|c: char| c.is_whitespace() || "/\"'".contains(c)).unwrap_or(part.len());
        let credentials = part[..end].rsplit_once('@').filter(|_| index > 0);
        match credentials.and_then(|(credentials, _)| credentials.split_once(':')) {
            Some((user, password)) if !password.starts_with("${") && !is_stand_in(password) => {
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
            "postgres://app:REDACTED_1@db/x redis://:${PW}@cache a@b"
        );
    }
}
