//! Delimited text under a header line.

mod records;

use ordeal_core::Value;
use ordeal_core::config::{ColumnType, TableSpec};
use ordeal_core::text::excerpt;
use records::{Field, Record, Records};

use super::cell;
use super::failure::Failure;
use super::rows::Rows;

/// A header that has one of these, and not the table's own, is more likely misread than one column.
const USUAL_DELIMITERS: [char; 4] = [',', ';', '\t', '|'];

pub(super) fn parse(text: &str, table: &TableSpec) -> Result<Rows, Failure> {
    let delimiter = table.delimiter.unwrap_or(',');
    check_delimiter(text, delimiter)?;
    let mut records = Records::new(text, delimiter);
    let header = records.find(|record| !record.as_ref().is_ok_and(is_blank));
    let header = header.ok_or_else(|| Failure::new("there is no header line"))??;
    if header.fields.get(1).is_some_and(|second| !second.quoted && second.text.starts_with(' ')) {
        records.trim_fields();
    }
    let names = names(&header)?;
    let types = types(&names, table)?;
    let mut rows = Rows::new(&names)?;

    // With one column, a blank line is how NULL is printed.
    for record in records.filter(|record| names.len() == 1 || !record.as_ref().is_ok_and(is_blank)) {
        let Record { line, fields } = record?;
        if fields.len() != names.len() {
            return Err(Failure::new(format!(
                "line {line} has {} fields, but the header on line {} has {}; print one header line and then only rows",
                fields.len(),
                header.line,
                names.len()
            )));
        }
        let cells = fields.into_iter().zip(&types).zip(&names).map(|((field, kind), name)| {
            value(field, *kind).map_err(|failure| failure.at(format!("line {line}, column `{name}`")))
        });
        rows.push(cells.collect::<Result<_, _>>()?)?;
    }
    Ok(rows)
}

fn check_delimiter(text: &str, delimiter: char) -> Result<(), Failure> {
    let header = text.split(['\r', '\n']).find(|line| !line.trim().is_empty()).unwrap_or_default();
    let unquoted: String = header.split('"').step_by(2).collect();
    match unquoted.chars().find(|c| USUAL_DELIMITERS.contains(c)) {
        Some(other) if !unquoted.contains(delimiter) => Err(Failure::misconfigured(format!(
            "its header has {other:?} and no {delimiter:?}; set `delimiter = {:?}`",
            other.to_string()
        ))),
        _ => Ok(()),
    }
}

fn names(header: &Record<'_>) -> Result<Vec<String>, Failure> {
    let line = header.line;
    // An index or a trailing delimiter leaves one unnamed. A title leaves more, and `sep=;` names none.
    let unnamed = header.fields.iter().filter(|field| field.text.trim().is_empty()).count();
    if unnamed > 1 || header.fields.first().is_some_and(|first| first.text == "sep=") {
        return Err(Failure::new(format!("line {line} leaves columns unnamed; print the header line first")));
    }
    let names = header.fields.iter().zip(1..).map(|(field, place)| match field.text.trim() {
        "" => Ok(format!("column_{place}")),
        // Taking a row for the header would lose that row.
        name if !field.quoted && cell::number(name).is_some() => Err(Failure::new(format!(
            "line {line} holds the number {name} where a column name belongs; print a header line"
        ))),
        name => Ok(name.to_owned()),
    });
    names.collect()
}

fn types(names: &[String], table: &TableSpec) -> Result<Vec<ColumnType>, Failure> {
    let mut types = vec![ColumnType::Text; names.len()];
    for (column, kind) in &table.types {
        let place = names.iter().position(|name| name.eq_ignore_ascii_case(column)).ok_or_else(|| {
            let header = excerpt(&names.join(", "), 200);
            Failure::misconfigured(format!("`types` names `{column}`, but the header has [{header}]"))
        })?;
        types[place] = *kind;
    }
    Ok(types)
}

fn value(field: Field<'_>, kind: ColumnType) -> Result<Value, Failure> {
    if !field.quoted && matches!(&*field.text, "" | "NULL" | "\\N") {
        return Ok(Value::Null);
    }
    let text = field.text.trim();
    let is = |words: [&str; 3]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    let wrong = |fix: &str| Failure::new(format!("{:?} is no {fix}", excerpt(text, 40)));
    match kind {
        ColumnType::Text => Ok(Value::Text(field.text.to_string())),
        _ if text.is_empty() => Ok(Value::Null),
        ColumnType::Number => {
            cell::number(text).ok_or_else(|| wrong("number; print plain ones, such as 1234.75"))
        }
        ColumnType::Boolean if is(["true", "t", "1"]) => Ok(Value::Bool(true)),
        ColumnType::Boolean if is(["false", "f", "0"]) => Ok(Value::Bool(false)),
        ColumnType::Boolean => Err(wrong("boolean; print true or false")),
    }
}

/// An empty line, or one of nothing but delimiters.
fn is_blank(record: &Record<'_>) -> bool {
    record.fields.iter().all(|field| !field.quoted && field.text.trim().is_empty())
}
