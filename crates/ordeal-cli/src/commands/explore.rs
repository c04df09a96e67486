//! `try`, `explore`, `replay`, `strength` and `observe`.

use std::cell::RefCell;
use std::path::Path;
use std::time::SystemTime;

use ordeal_core::{OwedState, Plan, RunResult, Signature, Verdict};
use ordeal_engine::{Engine, Exploration, Observation, Progress, Stored};
use ordeal_faults::Outsider;
use ordeal_python::files;
use ordeal_trace::{Regression, RegressionStore, Trace};
use tokio::sync::mpsc;

use crate::arguments::{Arguments, Explore, Observe, Replay, Reports, Search};
use crate::console::Console;
use crate::error::{Error, Exit, Result};
use crate::project::Project;
use crate::runs::{Runs, directory_of, pick};
use crate::{imported, publish, runs, supervise};

fn exploration(project: &Project, search: &Search) -> Exploration {
    let mut options = Exploration::from(project.config());
    options.seed = search.seed.unwrap_or(options.seed);
    options.max_time = search.max_time.or(options.max_time);
    options.sample |= search.sample;
    options.jobs = search.jobs.map_or(0, usize::from);
    options
}

pub(super) async fn try_once(project: &Project, console: Console, seed: Option<u64>) -> Result {
    let (engine, folder) = project.equip(project.engine().await?, console)?;
    let work = engine.try_once(seed.unwrap_or(project.config().explore().seed));
    let mut result = supervise::run(&engine, console, work, async {}).await?;
    publish::publish(&mut result, Some(&folder), &Reports::default());
    // Its secrets are masked. If it could not be written, the result says so.
    let trace = result.trace.as_ref().and_then(|path| Trace::read(path.as_ref()).ok()).unwrap_or_default();
    let next = (result.verdict == Verdict::Pass).then(|| project.command("explore --fail-fast --save"));
    Ok(console.result_after(&result, &trace, next.as_slice()))
}

pub(super) async fn explore(project: &Project, console: Console, arguments: &Explore) -> Result {
    let engine = project.engine().await?;
    // A manifest that cannot take the findings should say so before the run, not after it.
    arguments.save.then(|| project.inner.store()).transpose()?;
    let mut options = exploration(project, &arguments.search);
    options.fail_fast |= arguments.fail_fast;
    (options.shard, options.replay_attempts) = (arguments.shard.clone(), arguments.replay_attempts);
    let (began, mut notes) = (SystemTime::now(), Vec::new());
    let earlier =
        arguments.resume.then(|| Runs::beside(&project.path).unfinished(project.directory())).transpose()?;
    let earlier = earlier.and_then(|found| found.map_err(|reason| notes.push(reason)).ok());
    notes.iter().for_each(|note| console.progress(&Progress::Stage(note.clone())));
    options.seed =
        arguments.search.seed.or(earlier.as_ref().map(|it| it.effort.seed)).unwrap_or(options.seed);

    let (found, mut findings) = mpsc::unbounded_channel();
    let (engine, folder) =
        project.equip(engine.with_findings(move |it| drop(found.send(it.clone()))), console)?;
    let drafts = RefCell::new(Vec::new());
    let work = async {
        let sweep = async {
            match earlier {
                Some(earlier) => engine.resume(&options, earlier).await,
                None => engine.explore(&options).await,
            }
        };
        let save = async {
            while let Some(finding) = findings.recv().await.filter(|_| arguments.save) {
                drafts.borrow_mut().extend(publish::save_at_once(project, &engine, finding, console));
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            result = sweep => result,
            never = save => never,
        }
    };
    let keep = |mut result: RunResult| {
        result.notes.extend(notes);
        if is_unfinished(&result) {
            // Without the list, the run cannot be resumed, and that is all.
            let _ = runs::note_files(&folder, project.directory(), began);
        }
        let drafts = drafts.borrow();
        conclude(
            project,
            console,
            &folder,
            result,
            arguments.save.then_some((&engine, &drafts)),
            &arguments.reports,
        )
    };
    supervise::run_and_keep(&engine, console, work, keep).await
}

/// Whether a further run could do more of what a sweep owes.
fn is_unfinished(result: &RunResult) -> bool {
    result.effort.fingerprint.is_some() && !result.complete
}

pub(super) async fn replay(arguments: &Arguments, console: Console, options: &Replay) -> Result {
    let name = &options.trace_or_id;
    let listed = || {
        imported::regressions(&arguments.config, &options.imports)
            .map(|all| all.into_iter().find(|it| it.id == *name))
    };
    let foreign = match files::trace(Path::new(name))? {
        None if name.starts_with("fnd_") => listed()?,
        found => found,
    };
    let (project, (plan, sought)) = match foreign {
        Some(foreign) => {
            let present = imported::present(arguments).await?;
            let project = imported::project(&foreign, arguments, &options.imports, present.as_ref()).await?;
            let plan = files::named(&foreign.path, foreign.trace.plan(project.config()))?;
            (project, plan)
        }
        None => {
            let project = Project::read(arguments).await?;
            let plan = plan_of(&project, name, options.trial)?;
            (project, plan)
        }
    };
    if let Some(lacking) =
        plan.operations().into_iter().find(|name| project.config().operation(name).is_none())
    {
        let file = project.path.display();
        return Err(Error::Usage(format!(
            "{name} uses the operation {lacking}, which {file} lacks; name its file with -c"
        )));
    }
    let (engine, folder) = project.equip(project.engine().await?, console)?;
    let attempts = options.attempts.unwrap_or(project.config().explore().replay_attempts);
    let result =
        supervise::run(&engine, console, engine.replay(&plan, sought.as_ref(), attempts), async {}).await?;
    Ok(conclude(&project, console, &folder, result, options.save.then_some((&engine, &[])), &options.reports))
}

pub(super) async fn strength(
    project: &Project,
    console: Console,
    search: &Search,
    reports: &Reports,
) -> Result {
    let (engine, folder) = project.equip(project.engine().await?, console)?;
    let options = exploration(project, search);
    let result = supervise::run(&engine, console, engine.strength(&options), async {}).await?;
    Ok(conclude(project, console, &folder, result, None, reports))
}

pub(super) async fn observe(project: &Project, console: Console, arguments: &Observe) -> Result {
    let (engine, folder) = project.equip(project.engine().await?, console)?;
    let outsider = Outsider::new(arguments.command.clone(), arguments.max_time);
    let mut options = Observation::default();
    options.interval = arguments.interval;
    options.seed = arguments.seed.unwrap_or(project.config().explore().seed);
    (options.attempts, options.trust_command) = (arguments.attempts, arguments.trust_command);
    let work = engine.observe(&options, async |app| outsider.run(app).await);
    let mut result = supervise::run(&engine, console, work, outsider.end()).await?;
    publish::publish(&mut result, Some(&folder), &arguments.reports);
    let next = result.findings.first().map(|finding| project.command(&format!("show {} --all", finding.id)));
    Ok(console.result(&result, next.as_slice()))
}

/// Only the plan is taken from a file. What is sent, and where, comes from the present configuration.
fn plan_of(project: &Project, name: &str, trial: Option<u32>) -> Result<(Plan, Option<Signature>)> {
    let of_regression = |regression: Regression| (regression.plan, Some(regression.signature));
    let path = Path::new(name);
    if path.is_file() && path.extension().is_some_and(|extension| extension == "json") {
        return Ok(of_regression(RegressionStore::read(path)?));
    }
    let store = project.inner.store()?;
    let saved =
        pick(name, store.entries().iter().map(|entry| (entry.id.as_str(), entry)).collect(), "regression");
    let trace = match (saved, Runs::beside(&project.path).trace(Some(name))) {
        (Ok(entry), _) if !path.exists() => return Ok(of_regression(store.load(entry)?)),
        (Err(unknown), Err(_)) if !store.entries().is_empty() && path.extension().is_none() => {
            return Err(unknown);
        }
        (_, trace) => trace?,
    };
    let stored = Stored::new(Trace::read(&trace)?, Some(project.config().clone()))?;
    stored.plan(trial).ok_or_else(|| {
        Error::Usage(format!("{} holds no such trial; `ordeal show` lists them", trace.display()))
    })
}

/// Saves the findings if an engine is given, keeps the result, and prints it whatever became of those.
fn conclude(
    project: &Project,
    console: Console,
    folder: &Path,
    mut result: RunResult,
    saving: Option<(&Engine, &[String])>,
    reports: &Reports,
) -> Exit {
    if let Some((engine, drafts)) = saving {
        publish::save(project, engine, &mut result, drafts);
    }
    result.notes.extend(project.notes.clone());
    publish::publish(&mut result, Some(folder), reports);
    console.result(&result, &next(project, &result))
}

fn next(project: &Project, result: &RunResult) -> Vec<String> {
    let command = |rest: &str, why: &str| format!("{}    # {why}", project.command(rest));
    let unaccepted = result.findings.iter().find(|finding| finding.accepted.is_none());
    let ordeal_core::Effort { swept, pairs, random, walked, shard, .. } = &result.effort;
    match (unaccepted, result.unconfirmed.first()) {
        (Some(finding), _) if finding.regression.is_some() => {
            let folder = directory_of(&project.path).join(RegressionStore::FOLDER).display().to_string();
            vec![
                format!("git add {}", shlex::try_quote(&folder).unwrap_or_default()),
                command("verify", "red until the defect is fixed"),
            ]
        }
        (Some(finding), _) if finding.trace.is_none() => {
            vec![command("explore --fail-fast --save", "find it again, once its trace can be written")]
        }
        (Some(finding), _) => vec![
            command(&format!("show {} --all", finding.id), "see all that happened"),
            command(&format!("replay {} --save", finding.id), "keep it as a regression"),
        ],
        (None, Some(lone)) => {
            vec![command(&format!("replay {} --attempts 20", lone.id), "try harder to bring it back")]
        }
        _ if is_unfinished(result) && result.trials_that_are(OwedState::Untried).next().is_some() => {
            vec![command("explore --resume", "go on with the trials that are left")]
        }
        _ if result.verdict == Verdict::Inconclusive => vec![command("show --all", "see how far it got")],
        _ if result.verdict == Verdict::Pass
            && *swept > 0
            && pairs + random + walked == 0
            && result.complete
            && shard.is_none() =>
        {
            vec![command("explore --max-time 10m", "go on to more pairs of faults and random plans")]
        }
        _ => Vec::new(),
    }
}
