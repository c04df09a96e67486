//! `explore`, `replay` and `strength`.

use std::path::Path;

use ordeal_core::{Plan, RunResult, Signature, StrengthVerdict, Verdict};
use ordeal_engine::{Exploration, Stored, Workload};
use ordeal_trace::{Regression, RegressionStore, Trace};

use crate::arguments::Search;
use crate::console::Console;
use crate::error::{Error, Exit, Result};
use crate::project::Project;
use crate::runs::{Runs, pick};

fn exploration(search: &Search, fail_fast: bool) -> Exploration {
    let mut options = Exploration::default();
    (options.seed, options.max_time, options.fail_fast) = (search.seed, search.max_time, fail_fast);
    options
}

pub(super) async fn explore(
    project: &Project,
    console: Console,
    search: &Search,
    fail_fast: bool,
    save: bool,
) -> Result {
    let resolved = project.resolve(project.directory()).await?;
    // A manifest that cannot take the findings should say so before the run, not after it.
    let store = save.then(|| project.regressions()).transpose()?;
    let (folder, options) = (Runs::beside(&project.path).create()?, exploration(search, fail_fast));
    let (result, engine) =
        resolved.run(console, &folder, async |engine| engine.explore(&options).await).await?;
    Ok(conclude(project, console, &folder, result, store.map(|_| engine.workload())))
}

pub(super) async fn replay(
    project: &Project,
    console: Console,
    (name, trial): (&str, Option<u32>),
    attempts: u32,
    save: bool,
) -> Result {
    let (plan, sought) = plan_of(project, name, trial)?;
    if let Some(lacking) = plan.operations().into_iter().find(|name| project.config.operation(name).is_none())
    {
        let file = &project.config.source.name;
        return Err(Error::Usage(format!(
            "{name} uses the operation {lacking}, which {file} lacks; name its file with -c"
        )));
    }
    let resolved = project.resolve(project.directory()).await?;
    let folder = Runs::beside(&project.path).create()?;
    let work = async |engine: &ordeal_engine::Engine| engine.replay(&plan, sought.as_ref(), attempts).await;
    let (result, engine) = resolved.run(console, &folder, work).await?;
    Ok(conclude(project, console, &folder, result, save.then(|| engine.workload())))
}

pub(super) async fn strength(project: &Project, console: Console, search: &Search) -> Result {
    let resolved = project.resolve(project.directory()).await?;
    let (folder, options) = (Runs::beside(&project.path).create()?, exploration(search, true));
    let (mut result, _) =
        resolved.run(console, &folder, async |engine| engine.strength(&options).await).await?;
    // Here the question is the strength, so the verdict and the exit code answer that.
    let (verdict, reason) = match result.strength.as_ref().map(|strength| strength.verdict) {
        Some(StrengthVerdict::ProtectiveWithinMeasuredScope) => (Verdict::Pass, None),
        Some(StrengthVerdict::Weak) => (Verdict::Fail, Some("the checks are weak")),
        Some(StrengthVerdict::Inconclusive) | None => {
            (Verdict::Inconclusive, Some("the strength of the checks is not known"))
        }
    };
    result.reasons.extend(reason.filter(|_| result.verdict == Verdict::Pass).map(str::to_owned));
    result.verdict = result.verdict.max(verdict);
    Ok(conclude(project, console, &folder, result, None))
}

/// Only the plan is taken from a file. What is sent, and where, comes from the present configuration.
fn plan_of(project: &Project, name: &str, trial: Option<u32>) -> Result<(Plan, Option<Signature>)> {
    let of_regression = |regression: Regression| (regression.plan, Some(regression.signature));
    let path = Path::new(name);
    if path.is_file() && path.extension().is_some_and(|extension| extension == "json") {
        return Ok(of_regression(RegressionStore::read(path)?));
    }
    let store = project.regressions()?;
    let saved =
        pick(name, store.entries().iter().map(|entry| (entry.id.as_str(), entry)).collect(), "regression");
    let trace = match (saved, Runs::beside(&project.path).trace(Some(name))) {
        (Ok(entry), _) if !path.exists() => return Ok(of_regression(store.load(entry)?)),
        (Err(unknown), Err(_)) if !store.entries().is_empty() && path.extension().is_none() => {
            return Err(unknown);
        }
        (_, trace) => trace?,
    };
    let stored = Stored::new(Trace::read(&trace)?, Some(project.config.clone()))?;
    stored.plan(trial).ok_or_else(|| {
        Error::Usage(format!("{} holds no such trial; `ordeal show` lists them", trace.display()))
    })
}

/// Saves the findings if a workload is given, keeps the result, and prints it whatever became of those.
fn conclude(
    project: &Project,
    console: Console,
    folder: &Path,
    mut result: RunResult,
    saving: Option<&Workload>,
) -> Exit {
    let saved = saving.map_or(Ok(()), |workload| save(project, workload, &mut result));
    for error in [saved, Runs::keep(folder, &result)].into_iter().filter_map(std::result::Result::err) {
        result.reasons.push(error.to_string());
        result.verdict = result.verdict.max(Verdict::Inconclusive);
    }
    let unaccepted = result.findings.iter().find(|finding| finding.accepted.is_none());
    let next = match unaccepted.or(result.unconfirmed.first()) {
        Some(finding) if finding.regression.is_some() => vec![
            format!(
                "git add {}",
                crate::project::directory_of(&project.path).join(RegressionStore::FOLDER).display()
            ),
            project.command("verify") + "    # red until the defect is fixed",
        ],
        Some(finding) => vec![
            project.command(&format!("show {} --all", finding.id)),
            project.command(&format!("replay {} --save", finding.id)) + "    # keep it as a regression",
        ],
        None => Vec::new(),
    };
    console.result(&result, &next)
}

fn save(project: &Project, workload: &Workload, result: &mut RunResult) -> Result<()> {
    let mut store = project.regressions()?;
    for finding in result.findings.iter_mut().filter(|finding| finding.accepted.is_none()) {
        let definition = workload.definition(&finding.failure.property).unwrap_or_default();
        let Some(regression) = Regression::of(finding, definition) else { continue };
        // Finding the same defect again should leave the repository as it is.
        let listed = store.entries().iter().find(|entry| entry.id == regression.id);
        let is_current = |saved: &Regression| saved.definition == regression.definition;
        let kept =
            listed.and_then(|entry| Some((store.load(entry).ok().filter(is_current)?, entry.proof.clone())));
        let (regression, proof) = kept.unwrap_or((regression, None));
        finding.regression =
            Some(store.save(&regression, &project.file_name(), proof)?.display().to_string());
    }
    Ok(())
}
