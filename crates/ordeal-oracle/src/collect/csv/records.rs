//! Splits delimited text into records.
//!
//! The `csv` crate cannot serve: it skips the blank line that is a lone NULL, does not tell `""`
//! from nothing, and accepts text that was cut off inside quotes.

use std::borrow::Cow;

use crate::collect::failure::Failure;
use crate::collect::rows::{MAX_COLUMNS, over_limit};

pub(super) struct Field<'a> {
    pub(super) text: Cow<'a, str>,
    pub(super) quoted: bool,
}

pub(super) struct Record<'a> {
    pub(super) line: usize,
    pub(super) fields: Vec<Field<'a>>,
}

pub(super) struct Records<'a> {
    rest: &'a str,
    delimiter: char,
    line: usize,
    trim: bool,
}

impl<'a> Records<'a> {
    pub(super) fn new(text: &'a str, delimiter: char) -> Self {
        Self { rest: text, delimiter, line: 1, trim: false }
    }

    /// Takes the spaces around unquoted fields as layout from here on.
    pub(super) fn trim_fields(&mut self) {
        self.trim = true;
    }

    fn record(&mut self) -> Result<Record<'a>, Failure> {
        let mut record = Record { line: self.line, fields: Vec::new() };
        loop {
            if record.fields.len() == MAX_COLUMNS {
                return Err(over_limit(format!("{MAX_COLUMNS} columns")).at(format!("line {}", record.line)));
            }
            record.fields.push(self.field()?);
            if let Some(rest) = self.rest.strip_prefix(self.delimiter) {
                self.rest = rest;
                continue;
            }
            // A terminal turns the CR LF that sqlite3 prints into CR CR LF.
            let endings = ["\r\r\n", "\r\n", "\n", "\r"];
            match endings.iter().find_map(|ending| self.rest.strip_prefix(ending)) {
                Some(rest) => self.rest = rest,
                None if self.rest.is_empty() => {}
                None => {
                    return Err(Failure::new(format!("line {} has text after a closing quote", self.line)));
                }
            }
            self.line += 1;
            return Ok(record);
        }
    }

    fn field(&mut self) -> Result<Field<'a>, Failure> {
        let Some(inside) = self.rest.trim_start_matches(' ').strip_prefix('"') else {
            let (text, rest) =
                self.rest.split_at(self.rest.find([self.delimiter, '\r', '\n']).unwrap_or(self.rest.len()));
            self.rest = rest;
            return Ok(Field { text: if self.trim { text.trim() } else { text }.into(), quoted: false });
        };
        let unclosed = || {
            Failure::new(format!("a quote on line {} is never closed; was the text cut short?", self.line))
        };
        let mut end = inside.find('"').ok_or_else(unclosed)?;
        while inside[end..].starts_with("\"\"") {
            end += 2 + inside[end + 2..].find('"').ok_or_else(unclosed)?;
        }
        let text = &inside[..end];
        self.line += text.matches('\n').count();
        self.rest = inside[end + 1..].trim_start_matches(' ');
        Ok(Field {
            text: if text.contains('"') { text.replace("\"\"", "\"").into() } else { text.into() },
            quoted: true,
        })
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, Failure>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.rest.is_empty()).then(|| self.record().inspect_err(|_| self.rest = ""))
    }
}
