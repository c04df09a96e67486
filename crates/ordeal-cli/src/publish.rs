//! What becomes of a result: regressions, the run's folder, and the reports that were asked for.

use std::path::{Path, PathBuf};

use ordeal_core::{Finding, RunResult, Verdict};
use ordeal_engine::{Engine, Progress};
use ordeal_trace::{Access, write_with_access};

use crate::arguments::Reports;
use crate::console::Console;
use crate::error::{Error, Result};
use crate::project::Project;
use crate::runs::{REPORT, RESULT};
use crate::supervise;

type Render = fn(&RunResult) -> String;

struct Output {
    path: PathBuf,
    render: Render,
    access: Access,
}

impl Output {
    fn write(&self, result: &RunResult) -> Result<()> {
        write(&self.path, &(self.render)(result), self.access)
    }
}

fn asked_for(reports: &Reports) -> Vec<Output> {
    let forms: [(_, Render); 3] = [
        (&reports.junit, ordeal_report::junit),
        (&reports.markdown, ordeal_report::markdown),
        (&reports.html, ordeal_report::html),
    ];
    let output = |(path, render): (&Option<PathBuf>, _)| {
        Some(Output { path: path.clone()?, render, access: Access::Shared })
    };
    forms.into_iter().filter_map(output).collect()
}

/// Each file that cannot be written is named in the result, which is printed all the same, and in the other files.
pub(crate) fn publish(result: &mut RunResult, folder: Option<&Path>, reports: &Reports) {
    let json = |result: &RunResult| serde_json::to_string(result).unwrap_or_default() + "\n";
    let own = |name, render| Some(Output { path: folder?.join(name), render, access: Access::Private });
    // On a disk with little room, what the rest can be made from comes first.
    let all = own(RESULT, json).into_iter().chain(asked_for(reports)).chain(own(REPORT, ordeal_report::html));
    let (mut streams, mut files): (Vec<_>, Vec<_>) = all.partition(|output| is_stream(&output.path));
    let mut pages: Vec<PathBuf> =
        reports.html.iter().cloned().chain(folder.map(|it| it.join(REPORT))).collect();
    result.trace.take_if(|path| folder.is_some() && !Path::new(path).exists());
    loop {
        result.report = pages.first().map(|path| path.display().to_string());
        let failure = |(index, output): (usize, &Output)| Some((index, output.write(result).err()?));
        let (failed, error) = match files.iter().enumerate().find_map(failure) {
            Some((index, error)) => {
                // An older file must not pass for this run's, and those before it now lack a reason.
                files[..=index].iter().for_each(|output| drop(std::fs::remove_file(&output.path)));
                (files.remove(index), error)
            }
            // A stream takes its report only once.
            None => match std::iter::from_fn(|| streams.pop())
                .find_map(|it| it.write(result).err().map(|error| (it, error)))
            {
                Some(failure) => failure,
                None => return,
            },
        };
        pages.retain(|page| *page != failed.path);
        note_trouble(result, &error);
    }
}

pub(crate) fn write_reports(result: &RunResult, reports: &Reports) -> Result<()> {
    let outputs = asked_for(reports);
    let errors: Vec<_> =
        outputs.iter().filter_map(|it| it.write(result).err()).map(|it| it.to_string()).collect();
    if errors.is_empty() { Ok(()) } else { Err(Error::Trouble(errors.join("\n"))) }
}

/// Replacing /dev/stdout, a pipe or a link would not write to it.
fn is_stream(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| !found.is_file())
}

pub(crate) fn write(path: &Path, text: &str, access: Access) -> Result<()> {
    let failed = |error| Error::Trouble(format!("could not write {}: {error}", path.display()));
    path.parent().map_or(Ok(()), std::fs::create_dir_all).map_err(failed)?;
    match is_stream(path) {
        true => std::fs::write(path, text).map_err(failed),
        false => Ok(write_with_access(path, text.as_bytes(), access)?),
    }
}

pub(crate) fn note_trouble(result: &mut RunResult, error: &impl ToString) {
    result.reasons.push(error.to_string());
    result.verdict = result.verdict.max(Verdict::Inconclusive);
}

/// `drafts` are the ids that [`save_at_once`] gave.
pub(crate) fn save(project: &Project, engine: &Engine, result: &mut RunResult, drafts: &[String]) {
    // A save that is cut short leaves temporary files, or a regression that the manifest does not list.
    supervise::catch_signals();
    project.inner.save_each(engine, result, drafts).iter().for_each(|error| note_trouble(result, error));
}

/// Saves a new finding while its run goes on, and gives its id. The save at the end tells of any trouble.
pub(crate) fn save_at_once(
    project: &Project,
    engine: &Engine,
    finding: Finding,
    console: Console,
) -> Option<String> {
    let mut result = RunResult::default();
    result.findings.extend(project.inner.store().ok()?.entry(&finding.id).is_none().then_some(finding));
    project.inner.save(engine, &mut result).ok()?;
    let Finding { id, regression, .. } = result.findings.pop()?;
    console.progress(&Progress::Stage(format!("saved {}", regression?)));
    Some(id)
}
