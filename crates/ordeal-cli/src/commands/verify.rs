//! `verify`.

use ordeal_core::{Replay, RunResult, Verdict};
use ordeal_engine::Engine;
use ordeal_trace::{FixProof, Regression, RegressionStore};

use crate::console::Console;
use crate::error::{Error, Result};
use crate::project::Project;
use crate::runs::{Runs, pick};
use crate::worktree::Worktree;

pub(super) async fn verify(
    project: &Project,
    console: Console,
    id: Option<&str>,
    before: Option<&str>,
    ci: bool,
) -> Result {
    let mut store = project.regressions()?;
    let saved = select(project, &store, id)?;
    let resolved = project.resolve(project.directory()).await?;
    if saved.is_empty() {
        let mut result = RunResult::default();
        result.reasons.push("there is no regression to verify".to_owned());
        return Ok(console.result(&result, &[project.command("explore --save")]));
    }
    let old = match before {
        Some(reference) => Some(run_old_version(project, console, reference, &saved).await?),
        None => None,
    };
    // A property that catches the defect in the old version is fit to guard it, edited or not.
    let mut regressions = saved.clone();
    for (regression, before) in regressions.iter_mut().zip(old.iter().flat_map(|old| &old.replays)) {
        let present = resolved.workload.definition(&regression.signature.property);
        regression.definition =
            present.filter(|_| before.reproduced > 0).unwrap_or(regression.definition.clone());
    }
    let folder = Runs::beside(&project.path).create()?;
    let (mut result, _) =
        resolved.run(console, &folder, async |engine| engine.verify(&regressions).await).await?;

    if let Some(Old { commit, replays }) = old {
        let pairs = saved.iter().zip(&regressions);
        for ((verification, before), (saved, pinned)) in result.regressions.iter_mut().zip(replays).zip(pairs)
        {
            verification.before = Some(before);
            if before.reproduced == 0 && verification.verdict == Verdict::Pass {
                verification.verdict = Verdict::Inconclusive;
                verification.detail = format!(
                    "it does not fail at {commit:.12} either, so nothing shows that it was fixed since"
                );
            }
            let (verdict, after) = (verification.verdict, verification.replay);
            let proof = FixProof { verdict, before_commit: commit.clone(), before, after };
            let config =
                store.entries().iter().find(|entry| entry.id == saved.id).map(|entry| entry.config.clone());
            if let Some(config) = config.filter(|_| !ci) {
                store.save(if verdict == Verdict::Pass { pinned } else { saved }, &config, Some(proof))?;
            }
        }
        result.conclude();
    }
    Runs::keep(&folder, &result)?;
    let next = result.findings.first().map(|finding| project.command(&format!("show {} --all", finding.id)));
    Ok(console.result(&result, next.as_slice()))
}

/// The regressions that belong to this configuration, or the one that is named.
pub(super) fn select(
    project: &Project,
    store: &RegressionStore,
    id: Option<&str>,
) -> Result<Vec<Regression>> {
    if let Some(path) = store.unlisted().first() {
        return Err(Error::Usage(format!(
            "{} is not in manifest.json, so nothing would guard it; restore its line there, or delete the file",
            path.display()
        )));
    }
    if let Some(id) = id {
        let entries = store.entries().iter().map(|entry| (entry.id.as_str(), entry)).collect();
        return Ok(vec![store.load(pick(id, entries, "regression")?)?]);
    }
    let mut regressions = Vec::new();
    for entry in store.entries() {
        let regression = store.load(entry)?;
        // Several configurations can share a folder. One that was renamed must not drop its regressions.
        let has_owner =
            entry.config != project.file_name() && project.directory().join(&entry.config).is_file();
        let fits =
            regression.plan.operations().into_iter().all(|name| project.config.operation(name).is_some());
        if !has_owner || fits {
            regressions.push(regression);
        }
    }
    Ok(regressions)
}

/// How each regression fared on an older version of the app.
struct Old {
    commit: String,
    replays: Vec<Replay>,
}

/// Runs the old app against the present configuration.
async fn run_old_version(
    project: &Project,
    console: Console,
    reference: &str,
    regressions: &[Regression],
) -> Result<Old> {
    let worktree = Worktree::check_out(project.directory(), reference)?;
    let mut replays = Vec::new();
    for regression in regressions {
        console
            .progress(&ordeal_engine::Progress::Stage(format!("running {} at {reference}", regression.id)));
        let resolved = project.resolve(&worktree.directory).await?;
        let attempts = regression.replay.attempts_to_clear();
        let work = async |engine: &Engine| {
            engine.replay(&regression.plan, Some(&regression.signature), attempts).await
        };
        let (result, _) = resolved.run(console, &Runs::beside(&project.path).create()?, work).await?;
        match result.replay {
            Some(replay) => replays.push(replay),
            None => return Err(Error::Trouble(format!("at {reference}, {}", result.reasons.join("; ")))),
        }
    }
    Ok(Old { commit: worktree.commit.clone(), replays })
}
