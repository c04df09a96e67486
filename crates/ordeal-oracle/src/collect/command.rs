//! What a command prints in a service.

use ordeal_core::CommandOutput;
use ordeal_core::config::{JsonPath, OutputFormat, TableSource, TableSpec};
use serde_json::value::RawValue;

use super::failure::Failure;
use super::json::{self, Document, RowPath};
use super::rows::Rows;
use super::{Access, csv, encoding};

const STDERR_LINES: usize = 5;

pub(super) async fn read(table: &TableSpec, access: &dyn Access) -> Result<Rows, Failure> {
    let TableSource::Command { service, run, format, rows: path } = &table.source else {
        return Err(Failure::misconfigured("it has no `run`"));
    };
    let argv: Vec<String> =
        run.iter().map(|word| access.render(word)).collect::<Result<_, _>>().map_err(Failure::new)?;
    // The arguments are never shown: they often hold a password.
    let command = format!("`{}` in {}", argv.first().map_or("", String::as_str), service.value);
    let output = access.exec(service, &argv).await.map_err(|reason| Failure::new(reason).at(&command))?;
    match output.exit_code {
        Some(0) => {}
        Some(code) => {
            return Err(Failure::new(format!("{command} exited with code {code}{}", complaint(&output))));
        }
        None => {
            return Err(Failure::new(format!(
                "the output of {command} was cut short: the service stopped, or there was too much"
            )));
        }
    }
    let parsed = encoding::decode(&output.stdout).and_then(|text| match format {
        OutputFormat::Jsonl => json_lines(&text, path.as_ref()),
        // sqlite3 and mysql print nothing for no rows, but so does a pipeline whose first half failed.
        _ if text.trim().is_empty() && table.columns.is_empty() => Err(Failure::new(format!(
            "it is empty; if that means no rows, list the table's `columns`{}",
            complaint(&output)
        ))),
        _ if text.trim().is_empty() => Ok(Rows::default()),
        OutputFormat::Json => json_value(&text, path.as_ref()),
        OutputFormat::Csv => csv::parse(&text, table),
    });
    let mut rows = parsed.map_err(|failure| failure.at(format!("the output of {command}")))?;
    rows.declare(&table.columns)?;
    Ok(rows)
}

fn json_value(text: &str, path: Option<&JsonPath>) -> Result<Rows, Failure> {
    let mut document = Document::parse(text).map_err(|failure| Failure {
        reason: format!("{} (for other output, set `format` to \"jsonl\" or \"csv\")", failure.reason),
        ..failure
    })?;
    let mut rows = Rows::default();
    let path = RowPath::new(path);
    let selected = path.select(&mut document)?;
    selected.iter().try_for_each(|row| json::push(&mut rows, row))?;

    let items = path.list(&mut document).unwrap_or(selected).len();
    let envelope = path.envelope(&document.tree);
    let more = envelope.sign_of_more().filter(|_| !envelope.is_empty());
    match more.map(|name| format!("`{name}` leads on")).or_else(|| envelope.shortfall(items, 1)) {
        Some(sign) => Err(Failure::new(format!(
            "its {sign}, so these {items} items are only one page; have the command print them all"
        ))),
        None => Ok(rows),
    }
}

/// Values may also span lines, as jq prints them.
fn json_lines(text: &str, path: Option<&JsonPath>) -> Result<Rows, Failure> {
    let path = path.map(|path| RowPath::new(Some(path)));
    let mut rows = Rows::default();
    for value in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        let value = value.map_err(json::invalid)?;
        let selected = match &path {
            Some(path) => path.select(&mut Document::parse(value.get())?)?,
            None => vec![value],
        };
        selected.into_iter().try_for_each(|row| json::push(&mut rows, row))?;
    }
    Ok(rows)
}

/// The end of what the command said on stderr, ready to follow a sentence.
fn complaint(output: &CommandOutput) -> String {
    let stderr = String::from_utf8_lossy(&output.stderr);
    let mut lines: Vec<&str> =
        stderr.lines().map(str::trim).filter(|line| !line.is_empty()).rev().take(STDERR_LINES).collect();
    lines.reverse();
    if lines.is_empty() { String::new() } else { format!("; it said: {}", lines.join(" / ")) }
}
