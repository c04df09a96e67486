//! The types of CSV cells. A column gets a type only if all its cells have it.

use ordeal_core::Value;

use super::records::Field;
use crate::collect::cell;

const CURRENCIES: [char; 4] = ['$', '€', '£', '¥'];
const SEPARATORS: [char; 5] = [',', '.', ' ', '\u{a0}', '\u{202f}'];

/// What a column may still be, given its cells so far.
#[derive(Clone)]
pub(super) struct Column {
    boolean: bool,
    number: bool,
    /// Numbers with a decimal comma, which go with semicolons.
    comma_number: bool,
    /// Some comma cannot be a thousands separator.
    surely_decimal_comma: bool,
    /// Nothing but digits, signs and separators.
    amount: bool,
    some_formatted: bool,
}

impl Column {
    pub(super) fn new(delimiter: char) -> Self {
        Self {
            boolean: true,
            number: true,
            comma_number: delimiter == ';',
            surely_decimal_comma: false,
            amount: true,
            some_formatted: false,
        }
    }

    pub(super) fn observe(&mut self, field: &Field<'_>) {
        let text = field.text.trim();
        if is_null(field) || text.is_empty() {
            return;
        }
        self.boolean = self.boolean && boolean(text).is_some();
        self.number = self.number && number(text).is_some();
        self.comma_number = self.comma_number && comma_number(text).is_some();
        self.amount &= text
            .chars()
            .all(|c| c.is_ascii_digit() || c == '-' || SEPARATORS.contains(&c) || CURRENCIES.contains(&c));
        self.some_formatted |= self.amount && is_formatted(text);
        if let Some((whole, fraction)) = text.trim_start_matches('-').split_once(',') {
            self.surely_decimal_comma |= fraction.len() != 3 || whole.len() > 3 || whole == "0";
        }
    }

    /// Left as text, `1,234.75` would add up as 1; and `1,234` could be either of two numbers.
    pub(super) fn is_ambiguous(&self) -> bool {
        self.amount && self.some_formatted && !(self.comma_number && self.surely_decimal_comma)
    }

    pub(super) fn value(&self, field: Field<'_>) -> Value {
        let text = field.text.trim();
        // A column of nothing but empty strings is still both, and stays text.
        let typed = match (self.boolean, self.number, self.comma_number) {
            _ if is_null(&field) => None,
            (true, false, _) => boolean(text),
            (false, true, _) => number(text),
            (false, false, true) => comma_number(text),
            _ => Some(Value::Text(field.text.into_owned())),
        };
        typed.unwrap_or(Value::Null)
    }
}

fn is_null(field: &Field<'_>) -> bool {
    !field.quoted && matches!(&*field.text, "" | "NULL" | "\\N")
}

fn boolean(text: &str) -> Option<Value> {
    let is = |letter: &str, word: &str| text == letter || text.eq_ignore_ascii_case(word);
    (is("t", "true") || is("f", "false")).then(|| Value::Bool(is("t", "true")))
}

/// Leading zeros, a plus sign and an exponent without a sign belong to ids: `007`, `+4930`, `12e4`.
pub(super) fn number(text: &str) -> Option<Value> {
    let padded = matches!(text.trim_start_matches('-').as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..]);
    let bare_exponent = text.split_once(['e', 'E']).is_some_and(|(_, exponent)| cell::is_digits(exponent));
    if padded || bare_exponent { None } else { cell::number(text) }
}

fn comma_number(text: &str) -> Option<Value> {
    if text.contains('.') { None } else { number(&text.replace(',', ".")) }
}

/// Whether an amount has a currency sign or grouped thousands. A date or an address has neither.
fn is_formatted(amount: &str) -> bool {
    let thousands = amount.split(SEPARATORS).nth(1).is_some_and(|group| group.len() == 3);
    amount.contains(CURRENCIES) || (thousands && amount.contains(','))
}
