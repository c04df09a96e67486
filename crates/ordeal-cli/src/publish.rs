//! What becomes of a result: regressions, the run's folder, and the reports that were asked for.

use std::path::Path;

use ordeal_core::{RunResult, Verdict};
use ordeal_engine::Engine;
use ordeal_trace::write_atomically;

use crate::arguments::Reports;
use crate::error::{Error, Result};
use crate::project::Project;
use crate::runs::RESULT;
use crate::supervise;

/// Trouble with any of it is added to the result, which is printed all the same.
pub(crate) fn publish(result: &mut RunResult, folder: Option<&Path>, reports: &Reports) {
    let own = folder.map(|folder| folder.join("report.html"));
    result.report = reports.html.as_ref().or(own.as_ref()).map(|path| path.display().to_string());
    let written = write_reports(result, reports);
    note_trouble(result, written);
    if let (Some(folder), Some(own)) = (folder, own) {
        let json = serde_json::to_string(result).unwrap_or_default() + "\n";
        let kept =
            write(&folder.join(RESULT), &json).and_then(|()| write(&own, &ordeal_report::html(result)));
        note_trouble(result, kept);
    }
}

pub(crate) fn write_reports(result: &RunResult, reports: &Reports) -> Result<()> {
    type Render = fn(&RunResult) -> String;
    let forms: [(_, Render); 3] = [
        (&reports.html, ordeal_report::html),
        (&reports.junit, ordeal_report::junit),
        (&reports.markdown, ordeal_report::markdown),
    ];
    let written: Vec<_> =
        forms.iter().filter_map(|(path, render)| Some(write(path.as_ref()?, &render(result)))).collect();
    written.into_iter().collect()
}

pub(crate) fn write(path: &Path, text: &str) -> Result<()> {
    let failed = |error| Error::Trouble(format!("could not write {}: {error}", path.display()));
    path.parent().map_or(Ok(()), std::fs::create_dir_all).map_err(failed)?;
    match path.symlink_metadata() {
        // Replacing /dev/stdout, a pipe or a link would not write to it.
        Ok(found) if !found.is_file() => std::fs::write(path, text).map_err(failed),
        _ => Ok(write_atomically(path, text.as_bytes())?),
    }
}

fn note_trouble(result: &mut RunResult, outcome: Result<()>) {
    if let Err(error) = outcome {
        result.reasons.push(error.to_string());
        result.verdict = result.verdict.max(Verdict::Inconclusive);
    }
}

pub(crate) fn save(project: &Project, engine: &Engine, result: &mut RunResult) {
    // A save that is cut short leaves temporary files, or a regression that the manifest does not list.
    supervise::catch_signals();
    let saved = project.inner.save(engine, result);
    note_trouble(result, saved.map_err(Error::from));
}
