//! Turns recorded requests into templates: each value is captured, made up, a secret, or kept as it was.

use std::collections::{BTreeMap, HashMap, HashSet};

use ordeal_core::template::{Template, text_of};
use ordeal_engine::traffic::header;
use ordeal_secrets::{could_be_secret, is_credential, is_credential_field, is_uuid, looks_generated};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value as Json;
use toml::{Table, Value as Toml};

use super::request::{Body, Request, is_distinctive, is_id, is_password};
use super::sources::Sources;
use super::step::{Kind, Let, Step};
use crate::names::{ends_with_word, identifier, is_among, singular, unused};

const IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b':');
const KEYS: &str = "ref reference key id sku slug nonce label title subject username login";
const TEXTS: &str = "name note notes body text message comment description content";
const AMOUNTS: &str = "qty quantity amount count units points cents";

/// What is known of the app and of the machine.
#[derive(Default)]
pub(super) struct Context {
    /// The texts that a fresh app's tables hold.
    pub(super) stored: HashSet<String>,
    /// Credentials by the names of their variables: those that are set, and those that were seen.
    pub(super) secrets: BTreeMap<String, String>,
    /// The origins that refuse their service's own name as the host.
    pub(super) want_their_host: HashSet<String>,
}

pub(super) struct Templates<'a> {
    pub(super) context: &'a mut Context,
    pub(super) steps: Vec<Step>,
    pub(super) sources: Sources,
    /// Each recorded value that has a name, with that name and its step.
    pub(super) named: HashMap<String, (String, usize)>,
}

/// The request that is being filled in.
struct Filling<'a, 'b> {
    all: &'a mut Templates<'b>,
    request: &'a Request<'a>,
    /// The guesses of this kind and lower ones were wrong.
    wrong: Option<Kind>,
}

impl Templates<'_> {
    /// Fills in the last step.
    pub(super) fn fill(&mut self, request: &Request<'_>, wrong: Option<Kind>) {
        Filling { all: self, request, wrong }.fill();
    }

    pub(super) fn unused_name(&self, name: &str) -> String {
        let is_bound = |name: &str| {
            self.steps.iter().any(|it| it.lets.contains_key(name) || it.captures.contains_key(name))
        };
        unused(name, |name| is_bound(name) || is_among("outcome operation phase", name))
    }
}

impl Filling<'_, '_> {
    fn step(&mut self) -> &mut Step {
        let last = self.all.steps.len() - 1;
        &mut self.all.steps[last]
    }

    fn fill(&mut self) {
        let (request, exchange) = (self.request, self.request.exchange);
        // The body comes first, since it has the best names for the values.
        let object = |this: &mut Self, fields: &serde_json::Map<_, _>| this.json("", &fields.clone().into());
        let (body, usual_type) = match &request.body {
            Body::None => (vec![], ""),
            Body::Json(json) => (vec![("json", self.json("", json))], "application/json"),
            Body::Form(fields) => (vec![("form", object(self, fields))], "application/x-www-form-urlencoded"),
            Body::Multipart(fields, files) => {
                let file = |file: &Json| {
                    let parts = file.as_object().into_iter().flatten();
                    Toml::Table(
                        parts.map(|(key, it)| (key.clone(), Template::escape(&text_of(it)).into())).collect(),
                    )
                };
                let files = Toml::Table(files.iter().map(|(name, it)| (name.clone(), file(it))).collect());
                (vec![("multipart", object(self, fields)), ("files", files)], "multipart/form-data")
            }
            Body::Text(text) => (vec![("text", self.text("text", text).into())], "text/plain"),
        };
        let mut headers: Table =
            request.headers().map(|(name, it)| (name.clone(), self.header(name, it).into())).collect();
        let given = |name| header(&exchange.headers, name);
        let copied = [
            ("content-type", !given("content-type").starts_with(usual_type)),
            ("host", self.all.context.want_their_host.contains(&exchange.origin)),
        ];
        for (name, _) in copied.into_iter().filter(|(name, is_needed)| *is_needed && !given(name).is_empty())
        {
            headers.insert(name.to_owned(), Template::escape(given(name)).into());
        }
        // Ordeal would ask for JSON, which some apps then give.
        if given("accept").contains("html") || given("accept").contains("vnd.") {
            headers.insert(
                "accept".to_owned(),
                Template::escape(given("accept").split(',').next().unwrap_or_default()).into(),
            );
        }
        if let Some(page) = request.page_returned_to() {
            headers.insert("referer".to_owned(), self.text("referer", &page).into());
        }
        let url = self.url();
        let step = self.step();
        step.request = format!("{} {url}", exchange.method);
        step.keys.extend(
            [("headers", headers.into())].into_iter().chain(body).map(|(key, it)| (key.to_owned(), it)),
        );
    }

    fn url(&mut self) -> String {
        let (Request { segments, exchange, .. }, mut url) =
            (self.request, self.request.exchange.origin.clone());
        let before = [""].into_iter().chain(segments.iter().map(String::as_str));
        for ((segment, written), before) in
            segments.iter().zip(exchange.path().split('/').skip(1)).zip(before)
        {
            let (stem, ending) =
                segment.strip_suffix(".json").map_or((&segment[..], ""), |stem| (stem, ".json"));
            let name = format!("{}_id", singular(&identifier(if is_id(before) { "" } else { before })))
                .trim_start_matches('_')
                .to_owned();
            let (value, is_its_key) = (stem.into(), exchange.method == "PUT" && is_distinctive(stem));
            let known =
                self.known(&name, &value).or_else(|| is_its_key.then(|| self.made_up(&name, &value))?);
            url += &format!("/{}", known.map_or_else(|| Template::escape(written), |it| it + ending));
        }
        let query = exchange.target.split_once('?').map_or("", |(_, query)| query);
        for (index, (name, value)) in url::form_urlencoded::parse(query.as_bytes()).enumerate() {
            let json = Json::from(&*value);
            let known = self.known(&name, &json).or_else(|| self.secret(&name, &value));
            let encode = |text: &str| utf8_percent_encode(text, IN_URLS).to_string();
            url += &format!(
                "{}{}={}",
                if index == 0 { '?' } else { '&' },
                encode(&name),
                known.unwrap_or(encode(&value))
            );
        }
        url
    }

    fn header(&mut self, name: &str, value: &str) -> String {
        match value.split_once(' ').filter(|_| name == "authorization") {
            Some((scheme, token)) => format!("{} {}", Template::escape(scheme), self.text("token", token)),
            None => self.text(name.trim_start_matches("x-"), value),
        }
    }

    fn json(&mut self, name: &str, value: &Json) -> Toml {
        match value {
            Json::Object(fields) => {
                Toml::Table(fields.iter().map(|(key, it)| (key.clone(), self.json(key, it))).collect())
            }
            Json::Array(items) => items.iter().map(|item| self.json(name, item)).collect::<Vec<_>>().into(),
            Json::String(text) => self.text(name, text).into(),
            Json::Number(number) => match self.known(name, value).or_else(|| self.made_up(name, value)) {
                Some(placeholder) => placeholder.into(),
                None => {
                    number.as_i64().map_or_else(|| number.as_f64().unwrap_or_default().into(), Toml::from)
                }
            },
            Json::Bool(flag) => (*flag).into(),
            Json::Null => "{null}".into(),
        }
    }

    fn text(&mut self, name: &str, text: &str) -> String {
        let value = Json::from(text);
        let whole = self
            .known(name, &value)
            .or_else(|| self.made_up(name, &value))
            .or_else(|| self.secret(name, text));
        match whole {
            // A number that is captured or made up would be sent as one.
            Some(it)
                if matches!(self.request.body, Body::Json(_))
                    && text.parse::<i64>().is_ok()
                    && it.starts_with('{') =>
            {
                format!("{{text {}", &it[1..])
            }
            Some(placeholder) => placeholder,
            None => words(text)
                .map(|word| self.known_word(word).unwrap_or_else(|| Template::escape(word)))
                .collect(),
        }
    }

    fn known_word(&mut self, word: &str) -> Option<String> {
        is_distinctive(word).then(|| self.known("id", &word.into()))?
    }

    fn refer(&mut self, name: &str, step: usize) -> String {
        if step + 1 < self.all.steps.len() {
            self.step().needs.insert(step);
            self.step().inputs.insert(name.to_owned());
        }
        format!("{{{name}}}")
    }

    /// The placeholder of a value that was made up before, or that an answer gave.
    fn known(&mut self, name: &str, value: &Json) -> Option<String> {
        if let Some((name, step)) = self.all.named.get(&text_of(value)).cloned() {
            return Some(self.refer(&name, step));
        }
        let source = self.all.sources.find(name, value)?;
        let captures = &self.all.steps[source.step].captures;
        let known =
            captures.iter().find(|(_, selector)| **selector == source.selector).map(|(name, _)| name.clone());
        let name = known.unwrap_or_else(|| {
            let is_bare = is_among("id pk uuid number key code", &source.field) && !source.noun.is_empty();
            self.all.unused_name(&if is_bare {
                format!("{}_{}", source.noun, source.field)
            } else {
                source.field
            })
        });
        self.all.steps[source.step].captures.insert(name.clone(), source.selector);
        Some(self.refer(&name, source.step))
    }

    fn made_up(&mut self, field: &str, value: &Json) -> Option<String> {
        let (text, name) = (text_of(value), identifier(field));
        if !self.request.is_write() || self.request.is_login() || self.all.context.stored.contains(&text) {
            return None;
        }
        let is_text = value.is_string() && !text.is_empty();
        let generate = |word: &str| match word {
            _ if is_uuid(word) => "{uuid}".to_owned(),
            _ if word.len() >= 8 && word.bytes().all(|it| it.is_ascii_digit()) => {
                "{int 100000000..999999999}".to_owned()
            }
            _ if is_distinctive(word)
                || looks_generated(word, 8)
                    && word.contains(char::is_numeric)
                    && !word.contains(['-', '.']) =>
            {
                "{string 12}".to_owned()
            }
            _ => Template::escape(word),
        };
        let generated: String = words(&text).map(generate).collect();
        let (template, kind): (Toml, _) = match text.split_once('@') {
            // One that is chosen here is no secret of the user's.
            _ if is_password(field) && is_text && self.request.exchange.method == "POST" => {
                ("{string 12}-Aa1".into(), Kind::Named)
            }
            _ if is_credential(field) => return None,
            Some((_, domain)) if !text.contains(' ') && domain.contains('.') => {
                (format!("{{string 12}}@{}", Template::escape(domain)).into(), Kind::Named)
            }
            _ if generated != Template::escape(&text) && (is_text || ends_with_word(KEYS, &name)) => {
                (generated.into(), Kind::MadeUp)
            }
            _ if ends_with_word(AMOUNTS, &name) => {
                let amount = text.parse().ok().filter(|it| *it > 0)?;
                (Toml::Integer(amount), Kind::Amount(amount))
            }
            _ if is_text
                && text.parse::<f64>().is_err()
                && (ends_with_word(KEYS, &name) || is_among(TEXTS, last_part(field))) =>
            {
                ("{string 12}".into(), Kind::Named)
            }
            _ => return None,
        };
        if self.wrong.is_some_and(|wrong| kind <= wrong) {
            return None;
        }
        let (name, step) = (self.all.unused_name(&identifier(last_part(field))), self.all.steps.len() - 1);
        self.step().lets.insert(name.clone(), Let { value: template, kind });
        if !matches!(kind, Kind::Amount(_)) {
            self.all.named.insert(text, (name.clone(), step));
        }
        Some(format!("{{{name}}}"))
    }

    /// A reference to the variable that holds a credential.
    fn secret(&mut self, field: &str, text: &str) -> Option<String> {
        let is_named = is_credential_field(field) || is_credential(field) && is_distinctive(text);
        let holds_one = || {
            let found = ordeal_secrets::credentials_in(text, is_credential_field);
            found.iter().any(|it| it.certainty == ordeal_secrets::Certainty::Sure)
        };
        if !(is_named && could_be_secret(field, text) || holds_one()) {
            return None;
        }
        let secrets = &mut self.all.context.secrets;
        let name = secrets.iter().find(|(_, value)| *value == text).map(|(name, _)| name.clone());
        let wanted = format!("APP_{}", identifier(last_part(field)).trim_start_matches('_').to_uppercase());
        let name = name.unwrap_or_else(|| unused(&wanted, |name| secrets.contains_key(name)));
        secrets.insert(name.clone(), text.to_owned());
        Some(format!("${{{name}}}"))
    }
}

/// `subject` of `issue[subject]`.
fn last_part(field: &str) -> &str {
    field.rsplit(['[', ']']).find(|part| !part.is_empty()).unwrap_or(field)
}

/// A text in pieces, of which some are UUIDs or runs of letters and digits.
fn words(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let first = text.chars().next()?;
        let len = match text.get(..36).filter(|start| is_uuid(start)) {
            Some(uuid) => uuid.len(),
            None => text.find(|c: char| c.is_alphanumeric() != first.is_alphanumeric()).unwrap_or(text.len()),
        };
        let word;
        (word, text) = text.split_at(len);
        Some(word)
    })
}
