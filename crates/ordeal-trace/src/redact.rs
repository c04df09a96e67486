//! Keeps secrets out of whatever is stored or shown.

use std::collections::{BTreeSet, HashMap};

use ordeal_core::{Failure, Firing, Unreadable, Value};
use serde_json::Value as Json;

use crate::{Answer, Event, Recovery, Reply};

/// Shorter values occur by chance too often to be replaced everywhere.
const SHORTEST: usize = 6;
/// Keeps a trace small whatever the app answers.
const LONGEST_STORED_BODY: usize = 256 * 1024;

/// Replaces each known secret with a stand-in of its own, so that equal values stay equal.
#[derive(Clone, Debug, Default)]
pub struct Redactor {
    /// By their first bytes, longest first.
    secrets: HashMap<[u8; SHORTEST], Vec<(String, usize)>>,
    /// In the order of their stand-ins.
    plain: Vec<String>,
    public: BTreeSet<String>,
}

impl Redactor {
    /// Whether a header, field or variable with this name is likely to hold a credential.
    pub fn is_credential(name: &str) -> bool {
        const MARKS: [&str; 12] = [
            "authorization",
            "cookie",
            "password",
            "passwd",
            "passphrase",
            "secret",
            "token",
            "apikey",
            "accesskey",
            "privatekey",
            "credential",
            "jwt",
        ];
        let name: String =
            name.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_lowercase();
        MARKS.iter().any(|mark| name.contains(mark))
            || ["auth", "session", "sessionid"].contains(&name.as_str())
    }

    /// Declares a word that is no secret even if a password equals it, such as a service's name.
    pub fn allow(&mut self, word: &str) {
        self.public.insert(word.to_owned());
    }

    /// Adds a secret, in its plain, JSON and URL spellings.
    pub fn add(&mut self, secret: &str) {
        if self.public.contains(secret) || secret.len() < SHORTEST {
            return;
        }
        let number = self.plain.len() + 1;
        let quoted = Json::from(secret).to_string();
        let in_form: String = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
        let in_path = in_form.replace('+', "%20").replace('*', "%2A").replace("%7E", "~");
        for spelling in [secret, &quoted[1..quoted.len() - 1], &in_form, &in_path] {
            let Some(start) = spelling.as_bytes().first_chunk() else { continue };
            let known = self.secrets.entry(*start).or_default();
            if known.iter().all(|(other, _)| other != spelling) {
                known.push((spelling.to_owned(), number));
                known.sort_by_key(|(other, _)| std::cmp::Reverse(other.len()));
                self.plain.resize(number, secret.to_owned());
            }
        }
    }

    /// The text without known secrets, and without the password of any URL in it.
    pub fn mask(&self, text: &str) -> String {
        let mut masked = String::with_capacity(text.len());
        let mut rest = text;
        while let Some(next) = rest.chars().next() {
            let candidates = rest.as_bytes().first_chunk().and_then(|start| self.secrets.get(start));
            let candidates = || candidates.into_iter().flatten();
            let whole = candidates()
                .find(|(secret, _)| rest.starts_with(secret))
                .map(|(it, number)| (it.len(), number));
            match whole.or_else(|| {
                candidates().find_map(|(secret, number)| Some((cut_short(rest, secret)?, number)))
            }) {
                Some((length, number)) => {
                    masked.push_str(&format!("REDACTED_{number}"));
                    rest = &rest[length..];
                }
                None => {
                    masked.push(next);
                    rest = &rest[next.len_utf8()..];
                }
            }
        }
        without_url_passwords(masked)
    }

    /// The text with each stand-in replaced by its secret again.
    pub fn reveal(&self, text: &str) -> String {
        let numbered = self.plain.iter().enumerate().rev();
        numbered.fold(text.to_owned(), |text, (index, secret)| {
            text.replace(&format!("REDACTED_{}", index + 1), secret)
        })
    }

    /// Masks a text in place.
    pub fn text(&self, text: &mut String) {
        *text = self.mask(text);
    }

    /// Masks everything in a failure that came from the app.
    pub fn failure(&self, failure: &mut Failure) {
        let Failure { summary, expected, actual, request, rows, keys, .. } = failure;
        let line = request.as_mut().map(|request| &mut request.line);
        [summary, expected, actual].into_iter().chain(line).chain(keys).for_each(|text| self.text(text));
        rows.iter_mut().flat_map(|row| row.values_mut()).for_each(|value| self.json(value));
    }

    /// Makes an event fit to be stored.
    pub fn event(&self, event: &mut Event) {
        match event {
            Event::Opened(header) => {
                header.environment.values_mut().chain([&mut header.config]).for_each(|text| self.text(text));
            }
            Event::Sending { line: text, .. }
            | Event::Recovered(Recovery::Never(text))
            | Event::Trouble(text) => self.text(text),
            Event::Exchanged(exchange) => {
                exchange.values.values_mut().for_each(|value| self.json(value));
                self.text(&mut exchange.request.line);
                self.headers(&mut exchange.request.headers);
                self.body(&mut exchange.request.body);
                match &mut exchange.reply {
                    Reply::Answered(Answer { headers, body, truncated, .. }) => {
                        self.headers(headers);
                        *truncated |= self.body(body);
                    }
                    Reply::Refused(reason) | Reply::Lost(reason) => self.text(reason),
                }
            }
            Event::Performed(row) => {
                row.error.iter_mut().chain([&mut row.request]).for_each(|text| self.text(text));
                row.values.values_mut().for_each(|value| self.json(value));
            }
            Event::Observed { calls, logs, spans, .. } => {
                calls
                    .iter_mut()
                    .flat_map(|call| [&mut call.name, &mut call.detail])
                    .for_each(|text| self.text(text));
                logs.iter_mut().for_each(|log| self.text(&mut log.line));
                for span in spans {
                    self.text(&mut span.name);
                    span.attributes.values_mut().for_each(|value| self.json(value));
                }
            }
            Event::Read { tables, .. } => {
                for table in tables {
                    match table {
                        Ok(change) => change.rows.iter_mut().flatten().for_each(|cell| self.cell(cell)),
                        Err(Unreadable { reason, .. }) => self.text(reason),
                    }
                }
            }
            Event::Healed(record) => {
                let (Firing::Fired(text) | Firing::Partly(text) | Firing::Missed(text)) = &mut record.firing;
                self.text(text);
            }
            Event::TrialEnded { failures } => failures.iter_mut().for_each(|failure| self.failure(failure)),
            // These hold only names from the configuration and the Compose file.
            Event::Sought { .. }
            | Event::Lifecycle(_)
            | Event::TrialBegan { .. }
            | Event::Skipped { .. }
            | Event::Injecting(_)
            | Event::Recovered(_) => {}
        }
    }

    /// Says whether the body was cut. It is masked first, so that no half of a secret is left.
    fn body(&self, body: &mut String) -> bool {
        self.text(body);
        let is_long = body.len() > LONGEST_STORED_BODY;
        body.truncate(body.floor_char_boundary(LONGEST_STORED_BODY));
        body.shrink_to_fit();
        is_long
    }

    fn headers(&self, headers: &mut [(String, String)]) {
        for (name, value) in headers {
            let masked = self.mask(value);
            *value =
                if Self::is_credential(name) && masked == *value { "REDACTED".to_owned() } else { masked };
        }
    }

    fn json(&self, value: &mut Json) {
        match value {
            Json::String(text) => self.text(text),
            Json::Array(items) => items.iter_mut().for_each(|item| self.json(item)),
            Json::Object(fields) => fields.values_mut().for_each(|field| self.json(field)),
            _ => {}
        }
    }

    fn cell(&self, cell: &mut Value) {
        match cell {
            Value::Text(text) | Value::Json(text) => self.text(text),
            Value::Bytes(bytes) => {
                let text = String::from_utf8_lossy(bytes);
                let masked = self.mask(&text);
                if masked != text {
                    *bytes = masked.into_bytes();
                }
            }
            _ => {}
        }
    }
}

/// The length of the start of `secret` that opens `text`, if an excerpt cut it off there.
fn cut_short(text: &str, secret: &str) -> Option<usize> {
    let common = text.bytes().zip(secret.bytes()).take_while(|(a, b)| a == b).count();
    let is_cut = |length: &usize| match text.get(*length..) {
        // Without a mark, a short text may just happen to start as the secret does.
        Some("") => *length >= 2 * SHORTEST,
        Some(rest) => rest.starts_with("...") || rest.starts_with('…'),
        None => false,
    };
    (SHORTEST.max(common.saturating_sub(3))..=common).rev().find(is_cut)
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
