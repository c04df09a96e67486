//! The commands that need only what a run has stored.

use std::path::{Path, PathBuf};

use ordeal_engine::Stored;
use ordeal_oracle::QueryError;
use ordeal_trace::{Access, Trace};
use serde_json::{Value as Json, json};

use crate::arguments::Reports;
use crate::console::Console;
use crate::error::{Error, Result};
use crate::project::Project;
use crate::publish;
use crate::runs::{self, Runs};

fn read(config: &Path, name: Option<&str>) -> Result<Trace> {
    Ok(Trace::read(&Runs::beside(config).trace(name)?)?)
}

pub(super) fn show(config: &Path, console: Console, name: Option<&str>, all: bool) -> Result {
    let trace = read(config, name)?;
    // The timeline itself ends with any damage.
    trace
        .shortfall()
        .filter(|_| trace.damage.is_none())
        .inspect(|it| console.warn(&format!("warning: {it}")));
    Ok(console.answer(
        || ordeal_report::timeline(&trace, all),
        || json!({ "events": ordeal_report::timeline_json(&trace, all), "damage": trace.damage }),
    ))
}

pub(super) fn query(config: &Path, console: Console, name: &str, sql: &str, trial: Option<u32>) -> Result {
    let trace = read(config, Some(name))?;
    trace.shortfall().inspect(|shortfall| console.warn(&format!("warning: {shortfall}")));
    let stored = Stored::new(trace, None)?;
    let evidence = stored.evidence(trial);
    let evidence = evidence
        .ok_or_else(|| Error::Usage(format!("{name} holds no such trial; `ordeal show` lists them")))?;
    evidence
        .incomplete
        .iter()
        .for_each(|it| console.warn(&format!("warning: {} is incomplete: {}", it.table, it.reason)));
    if !evidence.tables.is_empty()
        && evidence.history.last().is_some_and(|last| last.ended > evidence.read_at)
    {
        console.warn(
            "warning: the tables were last read before the last operation, and may lack what it stored",
        );
    }
    let table = ordeal_oracle::query(stored.config(), &evidence, sql).map_err(|error| match error {
        QueryError::Invalid(problem) => Error::Usage(problem),
        other => Error::Trouble(other.to_string()),
    })?;
    let rows = || table.rows.iter().map(|row| row.iter().map(Json::from).collect()).collect::<Vec<Json>>();
    Ok(console
        .answer(|| ordeal_report::table(&table), || json!({ "columns": table.columns, "rows": rows() })))
}

pub(super) fn judge(project: &Project, console: Console, name: Option<&str>, reports: &Reports) -> Result {
    let mut result = Stored::new(read(&project.path, name)?, Some(project.config().clone()))?.judge()?;
    publish::publish(&mut result, None, reports);
    Ok(console.result(&result, &[]))
}

/// It judges nothing, so it exits 0 whatever the result says.
pub(super) fn report(config: &Path, console: Console, name: Option<&str>, reports: &Reports) -> Result {
    let path = Runs::beside(config).result(name)?;
    let mut result = runs::read_result(&path)?;
    publish::write_reports(&result, reports)?;
    result.report = reports.html.as_ref().map(|path| path.display().to_string());
    if [&reports.html, &reports.junit, &reports.markdown].iter().all(|path| path.is_none()) {
        let page = if path.ends_with(runs::RESULT) {
            path.with_file_name(runs::REPORT)
        } else {
            path.with_extension("html")
        };
        publish::write(&page, &ordeal_report::html(&result), Access::Private)?;
        result.report = Some(page.display().to_string());
    }
    console.result(&result, &[]);
    Ok(crate::error::Exit::Held)
}

pub(super) async fn merge(
    console: Console,
    paths: &[PathBuf],
    saving: Option<&Project>,
    reports: &Reports,
) -> Result {
    let (mut results, mut skipped) = (Vec::new(), Vec::new());
    for file in paths.iter().flat_map(|path| results_in(path, 4)) {
        // A shard that crashed leaves a file that is empty, or holds only its error. It counts as missing.
        match runs::read_result(&file) {
            Ok(result) => results.push(result),
            Err(error) => skipped.push(error.to_string()),
        }
    }
    let merged = ordeal_core::merge(results);
    let mut result =
        merged.map_err(|error| Error::Usage([&skipped[..], &[error.to_string()]].concat().join("\n")))?;
    result.notes.extend(skipped);
    if let Some(project) = saving {
        publish::save(project, &project.engine().await?, &mut result, &[]);
    }
    publish::publish(&mut result, None, reports);
    Ok(console.result(&result, &[]))
}

fn results_in(path: &Path, depth: usize) -> Vec<PathBuf> {
    if !path.is_dir() {
        return vec![path.to_owned()];
    }
    let is_wanted = |child: &PathBuf| {
        if child.is_dir() { depth > 0 } else { child.extension().is_some_and(|it| it == "json") }
    };
    runs::children(path)
        .filter(is_wanted)
        .flat_map(|child| results_in(&child, depth.saturating_sub(1)))
        .collect()
}
