//! What each command does.

mod explore;
mod offline;
mod verify;

use serde_json::json;

use crate::arguments::{Arguments, Command};
use crate::console::Console;
use crate::error::Result;
use crate::project::Project;

pub(crate) async fn run(arguments: &Arguments, console: Console) -> Result {
    let config = &arguments.config;
    let project = || Project::read(config);
    match &arguments.command {
        Command::Check => check(&project()?, console).await,
        Command::Explore { search, fail_fast, save } => {
            explore::explore(&project()?, console, search, *fail_fast, *save).await
        }
        Command::Replay { trace_or_id, attempts, trial, save } => {
            explore::replay(&project()?, console, (trace_or_id, *trial), *attempts, *save).await
        }
        Command::Strength { search } => explore::strength(&project()?, console, search).await,
        Command::Verify { id, ci, before } => {
            verify::verify(&project()?, console, id.as_deref(), before.as_deref(), *ci).await
        }
        Command::Show { trace_or_id, all } => offline::show(config, console, trace_or_id.as_deref(), *all),
        Command::Query { trace_or_id, sql, trial } => {
            offline::query(config, console, trace_or_id, sql, *trial)
        }
        Command::Judge { trace_or_id } => offline::judge(project()?, console, trace_or_id.as_deref()),
        Command::Clean => clean(console).await,
    }
}

async fn check(project: &Project, console: Console) -> Result {
    let resolved = project.resolve(project.directory()).await?;
    let regressions = verify::select(project, &project.regressions()?, None)?.len();
    let (config, services) = (&project.config, resolved.compose.services().len());
    let counts = [
        ("services", services),
        ("operations", config.operations.len()),
        ("scenarios", config.scenarios.len()),
        ("tables", config.tables.len()),
        ("invariants", config.invariants.len()),
        ("regressions", regressions),
    ];
    let notes: Vec<String> =
        resolved.compose.notes().iter().map(|note| resolved.workload.mask(note)).collect();
    let text = || {
        let counts = counts.map(|(what, count)| format!("{what}: {count}")).join(", ");
        let notes: String = notes.iter().map(|note| format!("  - {note}\n")).collect();
        format!(
            "{} is valid ({counts})\n{notes}\nNext\n  {}\n",
            config.source.name,
            project.command("explore")
        )
    };
    let counted = || {
        counts
            .iter()
            .map(|(what, count)| ((*what).to_owned(), json!(count)))
            .collect::<serde_json::Map<_, _>>()
    };
    Ok(console.answer(text, || json!({ "counts": counted(), "notes": notes })))
}

async fn clean(console: Console) -> Result {
    let removed = ordeal_faults::compose::clean().await?;
    let text = || match removed.is_empty() {
        true => "nothing was left behind\n".to_owned(),
        false => removed.iter().map(|thing| format!("removed {thing}\n")).collect(),
    };
    Ok(console.answer(text, || json!({ "removed": removed })))
}
