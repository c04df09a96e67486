//! `show`, `query` and `judge`, which need only a trace.

use std::path::Path;

use ordeal_engine::Stored;
use ordeal_oracle::QueryError;
use ordeal_trace::Trace;
use serde_json::{Value as Json, json};

use crate::console::Console;
use crate::error::{Error, Result};
use crate::project::Project;
use crate::runs::Runs;

fn read(config: &Path, name: Option<&str>) -> Result<Trace> {
    Ok(Trace::read(&Runs::beside(config).trace(name)?)?)
}

pub(super) fn show(config: &Path, console: Console, name: Option<&str>, all: bool) -> Result {
    let trace = read(config, name)?;
    Ok(console.answer(
        || ordeal_report::timeline(&trace, all),
        || json!({ "events": trace.entries, "damage": trace.damage }),
    ))
}

pub(super) fn query(config: &Path, console: Console, name: &str, sql: &str, trial: Option<u32>) -> Result {
    let trace = read(config, Some(name))?;
    trace.damage.iter().for_each(|damage| console.warn(&format!("warning: {damage}")));
    let stored = Stored::new(trace, None)?;
    let evidence = stored.evidence(trial);
    let evidence = evidence
        .ok_or_else(|| Error::Usage(format!("{name} holds no such trial; `ordeal show` lists them")))?;
    evidence
        .incomplete
        .iter()
        .for_each(|it| console.warn(&format!("warning: {} is incomplete: {}", it.table, it.reason)));
    let table = ordeal_oracle::query(stored.config(), &evidence, sql).map_err(|error| match error {
        QueryError::Invalid(problem) => Error::Usage(problem),
        other => Error::Trouble(other.to_string()),
    })?;
    let rows = || table.rows.iter().map(|row| row.iter().map(Json::from).collect()).collect::<Vec<Json>>();
    Ok(console
        .answer(|| ordeal_report::table(&table), || json!({ "columns": table.columns, "rows": rows() })))
}

pub(super) fn judge(project: Project, console: Console, name: Option<&str>) -> Result {
    let stored = Stored::new(read(&project.path, name)?, Some(project.config))?;
    Ok(console.result(&stored.judge()?, &[]))
}
