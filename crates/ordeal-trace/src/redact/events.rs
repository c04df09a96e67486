//! Which parts of events can hold a secret.

use ordeal_core::{Call, Fault, Firing, Target, Trial, Unreadable, Value};
use ordeal_secrets::{Cuts, in_named_value, is_credential, is_plain_word, is_stand_in};
use serde_json::{Map, Value as Json};

use super::fields::{Columns, credential_names};
use super::{Redactor, replaced};
use crate::{Answer, Event, Recovery, Reply, TableChange};

/// Keeps a trace small whatever the app answers.
const LONGEST_STORED_BODY: usize = 256 * 1024;
/// More is masked than is kept, so that no half of a secret is left.
pub(super) const SEARCHED_OF_BODY: usize = 2 * LONGEST_STORED_BODY;

impl Redactor {
    /// Makes an event fit to be kept in memory and planned from: bodies are cut, and calls get their stored names.
    pub fn abridge(&mut self, event: &mut Event) {
        let cut = |body: &mut String| {
            body.truncate(body.floor_char_boundary(SEARCHED_OF_BODY));
            body.shrink_to_fit();
            body.len() > LONGEST_STORED_BODY
        };
        match event {
            Event::Exchanged(exchange) => {
                cut(&mut exchange.request.body);
                if let Reply::Answered(Answer { body, truncated, .. }) = &mut exchange.reply {
                    *truncated |= cut(body);
                }
            }
            Event::Observed { calls, .. } => {
                for call in calls {
                    let masked = self.mask(&call.name);
                    if masked != call.name {
                        self.calls.insert(masked.clone(), std::mem::replace(&mut call.name, masked));
                    }
                }
            }
            _ => {}
        }
    }

    /// Makes an event fit to be stored. Doing it again hides only what has been learnt since.
    pub fn event(&self, event: &mut Event) {
        match event {
            Event::Opened(header) => {
                // The configuration has to stay valid, whatever the app has put under a credential's name.
                for text in header.environment.values_mut().chain([&mut header.config]) {
                    *text = replaced(text, self.spellings.find(text, Cuts::Marked));
                }
            }
            Event::Sending { line: text, .. }
            | Event::Recovered(Recovery::Never(text))
            | Event::Coped { how: text, .. }
            | Event::Trouble(text) => self.text(text),
            Event::Channels(uses) => {
                *uses =
                    std::mem::take(uses).into_iter().map(|(name, count)| (self.mask(&name), count)).collect();
            }
            Event::Owed { work, .. } => self.owed(work),
            Event::Exchanged(exchange) => {
                self.values(exchange.values.iter_mut());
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
                self.values(row.values.iter_mut());
            }
            Event::Observed { calls, logs, spans, dropped } => {
                calls.iter_mut().for_each(|call| self.call(call));
                dropped.iter_mut().for_each(|lost| self.text(&mut lost.reason));
                logs.iter_mut().for_each(|log| self.text(&mut log.line));
                for span in spans {
                    self.text(&mut span.name);
                    self.fields(&mut span.attributes);
                }
            }
            Event::Read { tables, .. } => {
                for table in tables {
                    match table {
                        Ok(change) => self.rows(change),
                        Err(Unreadable { reason, .. }) => self.text(reason),
                    }
                }
            }
            Event::Healed(record) => {
                self.firing(&mut record.firing);
                self.fault(&mut record.fault);
            }
            Event::TrialEnded { failures, .. } => {
                failures.iter_mut().for_each(|failure| self.failure(failure))
            }
            Event::Sought { plan, signature } => {
                self.trials(plan.trials_mut());
                self.fault(&mut signature.fault);
            }
            Event::TrialBegan { trial, .. } => self.trials(std::slice::from_mut(trial)),
            Event::Injecting(planned) => self.fault(&mut planned.fault),
            // These hold only names from the configuration.
            Event::Lifecycle(_) | Event::Skipped { .. } | Event::Recovered(_) => {}
        }
    }

    /// Masks the names of the calls that trials strike.
    pub fn trials(&self, trials: &mut [Trial]) {
        trials.iter_mut().flat_map(Trial::faults_mut).for_each(|it| self.fault(&mut it.fault));
    }

    pub(super) fn fault(&self, fault: &mut Fault) {
        if let Target::Call(target) = &mut fault.target {
            target.variant.iter_mut().chain([&mut target.call]).for_each(|text| self.text(text));
        }
    }

    pub(super) fn firing(&self, firing: &mut Firing) {
        let (Firing::Fired(text) | Firing::Partly(text) | Firing::Missed(text)) = firing;
        self.text(text);
    }

    fn call(&self, call: &mut Call) {
        call.detail = self.mask_with(&call.detail, Cuts::AfterParts, Vec::new());
        call.status
            .iter_mut()
            .chain(&mut call.variant)
            .chain([&mut call.name])
            .for_each(|text| self.text(text));
    }

    /// Says whether the body was cut.
    fn body(&self, body: &mut String) -> bool {
        let start = &body[..body.floor_char_boundary(SEARCHED_OF_BODY)];
        let mut masked = self.mask(start);
        let is_cut = start.len() < body.len() || masked.len() > LONGEST_STORED_BODY;
        masked.truncate(masked.floor_char_boundary(LONGEST_STORED_BODY));
        *body = masked;
        is_cut
    }

    fn headers(&self, headers: &mut [(String, String)]) {
        for (name, value) in headers {
            *value = self.value(is_credential(name).then_some(name), value);
        }
    }

    /// Masks a whole value. `credential` is the credential's name that it stands under, if it does.
    fn value(&self, credential: Option<&str>, text: &str) -> String {
        let named = credential.map(|name| in_named_value(name, text)).unwrap_or_default();
        self.mask_with(text, Cuts::Ellipsis, named)
    }

    fn values<'a>(&self, values: impl Iterator<Item = (&'a String, &'a mut Json)>) {
        values.for_each(|(name, value)| self.json(is_credential(name).then_some(name), value));
    }

    fn json(&self, credential: Option<&str>, value: &mut Json) {
        match value {
            Json::String(text) => *text = self.value(credential, text),
            Json::Number(number) if !number.is_f64() => {
                let masked = self.value(credential, &number.to_string());
                *value = masked.parse().unwrap_or(Json::String(masked));
            }
            Json::Array(items) => items.iter_mut().for_each(|item| self.json(credential, item)),
            Json::Object(fields) => self.fields(fields),
            _ => {}
        }
    }

    pub(super) fn fields(&self, fields: &mut Map<String, Json>) {
        let credentials = credential_names(fields);
        fields.values_mut().zip(credentials).for_each(|(field, name)| self.json(name.as_deref(), field));
        *fields = std::mem::take(fields).into_iter().map(|(name, field)| (self.name(name), field)).collect();
    }

    /// A name can be a secret, as in a map from tokens to users. An ordinary word is none.
    fn name(&self, name: String) -> String {
        if is_plain_word(&name) { name } else { self.value(None, &name) }
    }

    fn rows(&self, TableChange { columns: names, rows, .. }: &mut TableChange) {
        let columns = Columns::new(names);
        *rows = rows.map(|row| {
            for index in 0..row.len() {
                let credential = columns.credential_name(row, index);
                self.cell(credential.as_deref(), &mut row[index]);
            }
        });
        *names = std::mem::take(names).into_iter().map(|name| self.name(name)).collect();
    }

    fn cell(&self, credential: Option<&str>, cell: &mut Value) {
        match cell {
            Value::Text(text) | Value::Json(text) => *text = self.value(credential, text),
            Value::Integer(whole) => {
                let masked = self.value(credential, &whole.to_string());
                *cell = masked.parse().map_or(Value::Text(masked), Value::Integer);
            }
            Value::Decimal(digits) => {
                *digits = self.value(credential, digits);
                if digits.contains("REDACTED") {
                    *cell = Value::Text(std::mem::take(digits));
                }
            }
            Value::Bytes(bytes) => {
                let text = String::from_utf8_lossy(bytes);
                let masked = self.value(credential, &text);
                if masked != text {
                    *bytes = masked.into_bytes();
                } else if let Some(whole) =
                    Some(self.value(credential, &hex::encode(&bytes))).filter(|it| is_stand_in(it))
                {
                    *bytes = whole.into_bytes();
                }
            }
            _ => {}
        }
    }
}
