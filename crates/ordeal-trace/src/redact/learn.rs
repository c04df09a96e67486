//! Finds the secrets that an event shows.

use std::hash::{DefaultHasher, Hash, Hasher};

use base64::prelude::{BASE64_STANDARD, Engine};
use ordeal_core::{Call, Value};
use ordeal_secrets::{
    Certainty, Found, Scheme, credentials_in, in_named_value, is_credential, is_credential_field,
    is_generated_credential, is_plain_word, looks_generated, may_name_a_credential,
};
use serde_json::{Map, Value as Json};

use super::Redactor;
use super::events::SEARCHED_OF_BODY;
use super::fields::{Columns, credential_names};
use crate::{Event, Exchange, Recovery, TableChange};

const SHORTEST_GENERATED: usize = 16;
/// JSON within a string of JSON. What lies deeper is read as text.
const MOST_NESTED_DOCUMENTS: u8 = 3;

impl Redactor {
    /// Adds the secrets that an event shows. This comes before the event is masked.
    pub fn learn(&mut self, event: &Event) {
        match event {
            Event::Sending { line: text, .. }
            | Event::Recovered(Recovery::Never(text))
            | Event::Trouble(text) => {
                self.learn_text(text);
            }
            Event::Exchanged(exchange) => self.learn_exchange(exchange),
            Event::Performed(row) => {
                self.learn_fields("", &row.values.clone().into_iter().collect());
            }
            Event::Observed { calls, logs, spans, .. } => {
                calls.iter().for_each(|call| self.learn_call(call));
                logs.iter().for_each(|log| self.learn_record(&log.service, &log.line));
                for span in spans {
                    self.learn_text(&span.name);
                    self.learn_fields("", &span.attributes);
                }
            }
            Event::Read { tables, .. } => tables.iter().flatten().for_each(|change| self.learn_rows(change)),
            Event::Healed(record) => self.learn_text(record.firing.detail()),
            _ => {}
        }
    }

    /// Adds the secrets that a request and its answer show.
    pub fn learn_exchange(&mut self, Exchange { request, reply, values, .. }: &Exchange) {
        self.learn_fields("", &values.clone().into_iter().collect());
        self.learn_text(&request.line);
        let answer = reply.answer();
        for (name, value) in request.headers.iter().chain(answer.iter().flat_map(|it| &it.headers)) {
            if is_credential_field(name) || is_credential(name) && looks_generated(value, 12) {
                self.learn_named(name, value);
            } else {
                self.learn_field("", name, value);
            }
        }
        for body in [&request.body].into_iter().chain(answer.map(|it| &it.body)) {
            self.learn_text(&body[..body.floor_char_boundary(SEARCHED_OF_BODY)]);
        }
    }

    /// Adds the secrets in a value that stands under a credential's name.
    pub fn learn_named(&mut self, name: &str, value: &str) {
        for Found { at, certainty } in in_named_value(name, value) {
            self.add_seen(&value[at.clone()], certainty);
            self.learn_decoded(&value[..at.start], &value[at], certainty);
        }
    }

    /// As [`Redactor::add`], for a value that may have a scheme before it, as `Bearer abc` has.
    pub fn add_named(&mut self, value: &str) {
        for Found { at, .. } in in_named_value("", value) {
            self.add(&value[at.clone()]);
            basic_password(&value[..at.start], &value[at]).inspect(|password| self.add(password));
        }
    }

    /// Adds the secrets in a text of any syntax.
    pub fn learn_text(&mut self, text: &str) {
        // Less cannot hold a name and a value.
        if text.len() < "pw=a".len() {
            return;
        }
        let is_document = self.documents < MOST_NESTED_DOCUMENTS
            && text.starts_with(['{', '['])
            && may_name_a_credential(text);
        if let Some(json) = is_document.then(|| serde_json::from_str(text).ok()).flatten() {
            self.documents += 1;
            self.learn_json("", "", &json);
            self.documents -= 1;
            return;
        }
        self.learn_unparsed(text);
        if text.contains("&quot;") || text.contains("&#") {
            unescaped(Scheme::Html, text).inspect(|plain| self.learn_unparsed(plain));
        }
        // A URL within a URL, as in `?next=`.
        if text.contains("%3D") || text.contains("%3d") {
            unescaped(Scheme::Url, text).inspect(|plain| self.learn_unparsed(plain));
        }
    }

    fn learn_unparsed(&mut self, text: &str) {
        for Found { at, certainty } in credentials_in(text, is_credential_field) {
            let value = &text[at.clone()];
            let meant = unescaped(Scheme::Json, value);
            meant.iter().for_each(|meant| self.add_seen(meant, certainty));
            self.learn_decoded(&text[..at.start], value, certainty);
            // An escaped spelling keeps the stand-in of what it spells.
            let mut decoded = meant.into_iter().chain(unescaped(Scheme::Url, value));
            if !decoded.any(|it| self.spellings.knows(&it)) {
                self.add_seen(value, certainty);
            }
        }
    }

    /// Adds what a value means once its percent escapes, or the base64 of `Basic`, are undone.
    fn learn_decoded(&mut self, before: &str, value: &str, certainty: Certainty) {
        unescaped(Scheme::Url, value).inspect(|meant| self.add_seen(meant, certainty));
        basic_password(before, value).inspect(|password| self.add_seen(password, certainty));
    }

    fn learn_json(&mut self, owner: &str, name: &str, json: &Json) {
        match json {
            Json::String(text) => self.learn_field(owner, name, text),
            Json::Array(items) => {
                // A header as a pair, which may also be a list of two names.
                if let [Json::String(name), Json::String(value)] = &items[..]
                    && is_credential_field(name)
                    && !is_plain_word(value)
                {
                    self.learn_named(name, value);
                }
                items.iter().for_each(|item| self.learn_json(owner, name, item));
            }
            Json::Object(fields) => self.learn_fields(name, fields),
            _ => {}
        }
    }

    fn learn_fields(&mut self, owner: &str, fields: &Map<String, Json>) {
        for ((name, field), credential) in fields.iter().zip(credential_names(fields)) {
            let values = field.as_array().map_or(std::slice::from_ref(field), Vec::as_slice);
            for (credential, value) in
                credential.iter().flat_map(|it| values.iter().map(move |value| (it, value)))
            {
                match value {
                    Json::String(text) if !text.starts_with(['{', '[']) => self.learn_named(credential, text),
                    Json::Number(number) if !number.is_f64() => {
                        self.learn_named(credential, &number.to_string())
                    }
                    _ => {}
                }
            }
            // A key may be a text with a credential in it, as in a map from URLs to counts.
            if name.contains(['=', ':', '.']) {
                self.learn_unparsed(name);
            }
            self.learn_json(owner, name, field);
        }
    }

    /// For a value whose name is no credential's.
    fn learn_field(&mut self, owner: &str, name: &str, value: &str) {
        if is_generated_credential(owner, name, value) {
            self.add_seen(value, Certainty::Sure);
        }
        self.learn_text(value);
    }

    fn learn_rows(&mut self, TableChange { name: table, columns: names, rows, .. }: &TableChange) {
        names.iter().filter(|name| is_plain_word(name)).for_each(|name| self.allow(name));
        let columns = Columns::new(names);
        for row in rows.iter() {
            for (index, (cell, name)) in row.iter().zip(names).enumerate() {
                let credential = columns.credential_name(&row, index);
                let text = match cell {
                    Value::Text(text) | Value::Json(text) => text,
                    Value::Bytes(bytes) => match str::from_utf8(bytes) {
                        Ok(text) => text,
                        Err(_) if credential.is_some() => &hex::encode(bytes),
                        Err(_) => continue,
                    },
                    Value::Integer(_) | Value::Decimal(_) if credential.is_some() => &cell.to_string(),
                    _ => continue,
                };
                let document = credential.as_ref().filter(|_| text.starts_with(['{', '[']));
                match (document.and_then(|_| serde_json::from_str::<Json>(text).ok()), credential) {
                    (Some(json), Some(name)) => self.learn_fields(table, &Map::from_iter([(name, json)])),
                    (None, Some(name)) => self.learn_named(&name, text),
                    _ => {
                        self.learn_field(table, name, text);
                        self.learn_by_place(&(table, name), text);
                    }
                }
            }
        }
    }

    fn learn_call(&mut self, call: &Call) {
        // The tables of a statement, and the first part of a path, are names whatever a password is.
        let words =
            call.name.split(|it: char| !it.is_ascii_alphanumeric() && it != '_').filter(|it| !it.is_empty());
        let count = match call.protocol.as_str() {
            "postgres" | "mysql" => usize::MAX,
            "http" | "http2" => 2,
            _ => 1,
        };
        words.take(count).filter(|word| is_plain_word(word)).for_each(|word| self.allow(word));
        self.learn_record(&call.name, &call.detail);
    }

    fn learn_record(&mut self, source: &str, text: &str) {
        self.learn_text(text);
        self.learn_by_place(&source, text);
    }

    /// A generated word is a secret if one of its length has stood in its place before. That finds the token of
    /// an answer that a fault destroyed, in a line such as `issued 9f3a...`.
    fn learn_by_place(&mut self, source: &impl Hash, text: &str) {
        if self.stand_ins.is_empty() || text.len() < SHORTEST_GENERATED {
            return;
        }
        let (mut before, mut since) = (["", ""], 0_usize);
        for word in text.split(|it: char| !it.is_ascii_alphanumeric() && !"-_".contains(it)) {
            if looks_generated(word, SHORTEST_GENERATED) {
                let mut place = DefaultHasher::new();
                (source, before, since, word.len()).hash(&mut place);
                since += 1;
                if self.stand_ins.contains_key(word) {
                    self.places.insert(place.finish());
                } else if self.places.contains(&place.finish()) {
                    self.add_seen(word, Certainty::Sure);
                }
            } else if !word.is_empty() && !word.contains(|it: char| it.is_ascii_digit()) {
                (before, since) = ([before[1], word], 0);
            }
        }
    }
}

fn unescaped(scheme: Scheme, text: &str) -> Option<String> {
    String::from_utf8(scheme.undo(text.as_bytes())?.bytes).ok()
}

/// The password in the login that follows `Basic`.
fn basic_password(before: &str, value: &str) -> Option<String> {
    let scheme = before.trim_end().as_bytes().last_chunk::<5>()?;
    let login = scheme.eq_ignore_ascii_case(b"basic").then(|| BASE64_STANDARD.decode(value).ok())??;
    let (user, password) = str::from_utf8(&login).ok()?.split_once(':')?;
    // Some services take a key as the user's name, and no password.
    Some(if password.is_empty() { user } else { password }.to_owned())
}
