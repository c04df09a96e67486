//! `verify`.

use std::path::PathBuf;

use ordeal_core::RunResult;
use ordeal_engine::{Before, Engine, Regression};
use ordeal_python::files::{self, Imported};

use crate::arguments::{Arguments, Verify};
use crate::console::Console;
use crate::error::{Error, Result};
use crate::project::Project;
use crate::runs::pick;
use crate::worktree::Worktree;
use crate::{imported, publish, supervise};

pub(super) async fn verify(arguments: &Arguments, console: Console, options: &Verify) -> Result {
    let mut foreign = imported::regressions(&arguments.config, &options.imports)?;
    let present = if foreign.is_empty() {
        Some(Project::read(arguments).await?)
    } else {
        imported::present(arguments).await?
    };
    let mut own = present.as_ref().map(Project::regressions).transpose()?.unwrap_or_default();
    if let Some(wanted) = &options.id {
        let ids = own.iter().map(|it| it.id.as_str()).chain(foreign.iter().map(|it| it.id.as_str()));
        let id = pick(wanted, ids.map(|id| (id, id.to_owned())).collect(), "regression")?;
        own.retain(|regression| regression.id == id);
        foreign.retain(|regression| regression.id == id);
    }

    // Everything is checked before anything starts. Regressions of one configuration share a run.
    let mut batches = Vec::new();
    if let Some(project) = &present {
        batches.push((project.clone(), project.engine().await?, own));
    }
    for regression in &foreign {
        let project = imported::project(regression, arguments, &options.imports, present.as_ref()).await?;
        let index = match batches.iter().position(|(known, ..)| known.config() == project.config()) {
            Some(index) => index,
            None => {
                batches.push((project.clone(), project.engine().await?, Vec::new()));
                batches.len() - 1
            }
        };
        let (project, engine, regressions) = &mut batches[index];
        regressions.push(lower(regression, project, engine)?);
    }

    let (mut result, mut folder): (Option<RunResult>, _) = (None, None);
    for (project, engine, saved) in batches.into_iter().filter(|(.., saved)| !saved.is_empty()) {
        let (part, own) = run(&project, engine, saved, console, options).await?;
        folder = Some(own);
        match &mut result {
            Some(whole) => whole.absorb(part),
            None => result = Some(part),
        }
    }
    let mut result = result.unwrap_or_else(|| {
        let mut nothing = RunResult::default();
        nothing.reasons.push("there is no regression to verify".to_owned());
        nothing
    });
    publish::publish(&mut result, folder.as_deref(), &options.reports);
    let next = match result.findings.first() {
        Some(finding) => Some(format!("show {} --all", finding.id)),
        None => folder.is_none().then(|| "explore --save".to_owned()),
    };
    let next = next.map(|rest| present.map_or(format!("ordeal {rest}"), |project| project.command(&rest)));
    Ok(console.result(&result, next.as_slice()))
}

fn lower(foreign: &Imported, project: &Project, engine: &Engine) -> Result<Regression> {
    let definition = |property: &str| engine.workload().definition(property);
    Ok(files::named(&foreign.path, foreign.trace.regression(&foreign.id, project.config(), definition))?)
}

async fn run(
    project: &Project,
    engine: Engine,
    saved: Vec<Regression>,
    console: Console,
    options: &Verify,
) -> Result<(RunResult, PathBuf)> {
    let before = match &options.before {
        Some(reference) => Some(run_old_version(project, console, reference, &saved).await?),
        None => None,
    };
    let regressions = before.as_ref().map_or(saved, |before| before.regressions(engine.workload()));
    let (engine, folder) = project.equip(engine, console)?;
    let mut result = supervise::run(&engine, console, engine.verify(&regressions), async {}).await?;
    if let Some(before) = before {
        before.compare(&mut result);
        if !options.ci {
            let record = |mut store| before.record(engine.workload(), &result, &mut store);
            if let Err(error) = project.inner.store().and_then(record) {
                publish::note_trouble(&mut result, &error);
            }
        }
    }
    Ok((result, folder))
}

/// Runs the old app against the present configuration.
async fn run_old_version(
    project: &Project,
    console: Console,
    reference: &str,
    regressions: &[Regression],
) -> Result<Before> {
    let worktree = Worktree::check_out(project.directory(), reference)?;
    let mut replays = Vec::new();
    for regression in regressions {
        console
            .progress(&ordeal_engine::Progress::Stage(format!("running {} at {reference}", regression.id)));
        let (engine, _) =
            project.equip(project.inner.clone().with_app_in(&worktree.directory).engine().await?, console)?;
        let work = engine.replay(
            &regression.plan,
            Some(&regression.signature),
            regression.replay.attempts_to_clear(),
        );
        let result = supervise::run(&engine, console, work, async {}).await?;
        match result.replay {
            Some(replay) => replays.push((regression.clone(), replay)),
            None => return Err(Error::Trouble(format!("at {reference}, {}", result.reasons.join("; ")))),
        }
    }
    Ok(Before { commit: worktree.commit.clone(), replays })
}
