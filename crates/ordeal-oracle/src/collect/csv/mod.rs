//! Delimited text under a header line. A column gets a type only if all its cells have it.

mod records;

use ordeal_core::Value;

use super::cell;
use super::failure::Failure;
use super::rows::Rows;
use records::{Field, Record, Records};

/// In the order that settles a tie.
const DELIMITERS: [char; 4] = ['\t', ';', ',', '|'];

pub(super) fn parse(text: &str) -> Result<Rows, Failure> {
    let (mut records, delimiter) = open(text);
    let header = records.next().ok_or_else(|| Failure::new("there is no header line"))??;
    let names = header.fields.iter().zip(1..).map(|(field, place)| match field.text.trim() {
        "" => Ok(format!("column_{place}")),
        // Taking a row for the header would lose that row.
        name if !field.quoted && number(name).is_some() => Err(Failure::new(format!(
            "line {} holds the number {name} where a column name belongs; print a header line",
            header.line
        ))),
        name => Ok(name.to_owned()),
    });
    let names: Vec<String> = names.collect::<Result<_, _>>()?;
    let mut rows = Rows::new(&names)?;

    // With one column, a blank line is how NULL is printed.
    let body = records.filter(|record| names.len() == 1 || !record.as_ref().is_ok_and(is_blank));
    let mut columns = vec![Column::new(delimiter); names.len()];
    for record in body.clone() {
        let Record { line, fields } = record?;
        if fields.len() != names.len() {
            return Err(Failure::new(format!(
                "line {line} has {} fields, but the header on line {} has {}; print one header line and then only rows",
                fields.len(),
                header.line,
                names.len()
            )));
        }
        columns.iter_mut().zip(&fields).for_each(|(column, field)| column.observe(field));
    }
    if let Some((name, _)) = names.iter().zip(&columns).find(|(_, column)| column.is_ambiguous()) {
        return Err(Failure::new(format!(
            "a comma in `{name}` may mark decimals or thousands; print numbers with a decimal point"
        )));
    }
    for record in body {
        rows.push(columns.iter().zip(record?.fields).map(|(column, field)| column.value(field)).collect())?;
    }
    Ok(rows)
}

/// Skips what comes before the header, and finds the delimiter that splits it most.
fn open(mut text: &str) -> (Records<'_>, char) {
    let (mut line, mut stated) = (1, None);
    while let Some((first, rest)) = text.split_once('\n') {
        match first.trim_end_matches('\r').strip_prefix("sep=") {
            Some(delimiter) if delimiter.len() == 1 => stated = delimiter.chars().next(),
            // Windows PowerShell names the rows' class first.
            _ if first.trim().is_empty() || first.starts_with("#TYPE ") => {}
            _ => break,
        }
        (text, line) = (rest, line + 1);
    }
    let width = |&delimiter: &char| match Records::new(text, delimiter, line).next() {
        Some(Ok(header)) => header.fields.len(),
        _ => 0,
    };
    let widest = DELIMITERS.into_iter().rev().max_by_key(width).filter(|delimiter| width(delimiter) > 1);
    let delimiter = stated.or(widest).unwrap_or(',');
    (Records::new(text, delimiter, line), delimiter)
}

fn is_blank(record: &Record<'_>) -> bool {
    matches!(&record.fields[..], [only] if !only.quoted && only.text.trim().is_empty())
}

/// What a column may still be, given its cells so far.
#[derive(Clone)]
struct Column {
    boolean: bool,
    number: bool,
    /// Numbers with a decimal comma, which go with semicolons.
    comma_number: bool,
    /// Some comma cannot be a thousands separator.
    surely_decimal_comma: bool,
}

impl Column {
    fn new(delimiter: char) -> Self {
        Self { boolean: true, number: true, comma_number: delimiter == ';', surely_decimal_comma: false }
    }

    fn observe(&mut self, field: &Field<'_>) {
        let text = field.text.trim();
        if is_null(field) || text.is_empty() {
            return;
        }
        self.boolean = self.boolean && boolean(text).is_some();
        self.number = self.number && number(text).is_some();
        self.comma_number = self.comma_number && comma_number(text).is_some();
        if let Some((whole, fraction)) = text.trim_start_matches('-').split_once(',') {
            self.surely_decimal_comma |= fraction.len() != 3 || whole.len() > 3 || whole == "0";
        }
    }

    fn is_ambiguous(&self) -> bool {
        self.comma_number && !self.number && !self.surely_decimal_comma
    }

    fn value(&self, field: Field<'_>) -> Value {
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
fn number(text: &str) -> Option<Value> {
    let padded = matches!(text.trim_start_matches('-').as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..]);
    let bare_exponent = text.split_once(['e', 'E']).is_some_and(|(_, exponent)| cell::is_digits(exponent));
    if padded || bare_exponent { None } else { cell::number(text) }
}

fn comma_number(text: &str) -> Option<Value> {
    if text.contains('.') { None } else { number(&text.replace(',', ".")) }
}
