//! Which parts of events and failures can hold a secret.

use ordeal_core::{Call, Failure, Firing, Unreadable, Value, is_credential};
use serde_json::{Map, Value as Json};

use super::Redactor;
use super::spellings::Cuts;
use crate::{Answer, Event, Recovery, Reply};

/// Keeps a trace small whatever the app answers.
const LONGEST_STORED_BODY: usize = 256 * 1024;

impl Redactor {
    /// Masks everything in a failure that came from the app.
    pub fn failure(&self, failure: &mut Failure) {
        let Failure { summary, expected, actual, request, rows, keys, .. } = failure;
        let line = request.as_mut().map(|request| &mut request.line);
        [summary, expected, actual].into_iter().chain(line).chain(keys).for_each(|text| self.text(text));
        rows.iter_mut().for_each(|row| self.fields(row));
    }

    /// Makes an event fit to be stored.
    pub fn event(&mut self, event: &mut Event) {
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
                        Ok(change) => {
                            change.columns.iter_mut().for_each(|name| self.text(name));
                            change.rows.iter_mut().flatten().for_each(|cell| self.cell(cell));
                        }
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

    fn call(&mut self, call: &mut Call) {
        let masked = self.mask(&call.name);
        if masked != call.name {
            self.calls.insert(masked.clone(), std::mem::replace(&mut call.name, masked));
        }
        call.detail = self.mask_with(&call.detail, Cuts::AfterParts);
        call.status.iter_mut().for_each(|status| self.text(status));
    }

    /// Says whether the body was cut. More is masked than is kept, so that no half of a secret is left.
    fn body(&self, body: &mut String) -> bool {
        let start = &body[..body.floor_char_boundary(2 * LONGEST_STORED_BODY)];
        let mut masked = self.mask(start);
        let is_cut = start.len() < body.len() || masked.len() > LONGEST_STORED_BODY;
        masked.truncate(masked.floor_char_boundary(LONGEST_STORED_BODY));
        masked.shrink_to_fit();
        *body = masked;
        is_cut
    }

    fn headers(&self, headers: &mut [(String, String)]) {
        for (name, value) in headers.iter_mut().filter(|(_, value)| !self.public.contains(value)) {
            let masked = self.mask(value);
            *value = if is_credential(name) && masked == *value { "REDACTED".to_owned() } else { masked };
        }
    }

    fn json(&self, value: &mut Json) {
        match value {
            Json::String(text) => self.text(text),
            Json::Number(number) if !number.is_f64() => {
                let masked = self.mask(&number.to_string());
                *value = masked.parse().unwrap_or(Json::String(masked));
            }
            Json::Array(items) => items.iter_mut().for_each(|item| self.json(item)),
            Json::Object(fields) => self.fields(fields),
            _ => {}
        }
    }

    fn fields(&self, fields: &mut Map<String, Json>) {
        fields.values_mut().for_each(|field| self.json(field));
        *fields = std::mem::take(fields).into_iter().map(|(name, field)| (self.mask(&name), field)).collect();
    }

    fn cell(&self, cell: &mut Value) {
        match cell {
            Value::Text(text) | Value::Json(text) => self.text(text),
            Value::Integer(whole) => *whole = self.mask(&whole.to_string()).parse().unwrap_or(*whole),
            Value::Decimal(digits) => {
                self.text(digits);
                if digits.contains("REDACTED") {
                    *cell = Value::Text(std::mem::take(digits));
                }
            }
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
