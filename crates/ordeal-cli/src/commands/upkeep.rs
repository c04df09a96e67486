//! The commands that run no trial and read no trace.

use std::path::Path;

use clap::CommandFactory;
use ordeal_core::Config;
use ordeal_core::config::Runner;
use ordeal_python::{Settings, files};
use serde_json::json;

use crate::arguments::Arguments;
use crate::console::Console;
use crate::error::{Error, Exit, Result};
use crate::imported;
use crate::project::Project;
use crate::runs::{directory_of, pick};

pub(super) async fn check(project: &Project, console: Console) -> Result {
    let (engine, config) = (project.engine().await?, project.config());
    let counts = [
        ("services", engine.runtime().services().len()),
        ("operations", config.operations().len()),
        ("scenarios", config.scenarios().len()),
        ("tables", config.tables().len()),
        ("invariants", config.invariants().len()),
        ("regressions", project.regressions()?.len()),
    ];
    let notes =
        engine.workload().warnings().into_iter().chain(engine.runtime().notes()).chain(project.notes.clone());
    let notes: Vec<String> = notes.map(|note| engine.workload().mask(&note)).collect();
    let text = || {
        let counts = counts.map(|(what, count)| format!("{what}: {count}")).join(", ");
        let notes: String = notes.iter().map(|note| format!("  - {note}\n")).collect();
        format!(
            "{} is valid ({counts})\n{notes}\nNext\n  {}\n  {}\n",
            project.path.display(),
            project.command("try"),
            project.command("explore --fail-fast --save")
        )
    };
    let counted: serde_json::Map<_, _> =
        counts.iter().map(|(what, count)| ((*what).to_owned(), json!(count))).collect();
    Ok(console.answer(text, || json!({ "counts": counted, "notes": notes })))
}

pub(super) fn drop_regression(project: &Project, console: Console, name: &str) -> Result {
    let mut store = project.inner.store()?;
    let id =
        pick(name, store.entries().iter().map(|it| (it.id.as_str(), it.id.clone())).collect(), "regression")?;
    let removed: Vec<String> = store.remove(&id)?.iter().map(|path| path.display().to_string()).collect();
    Ok(console.answer(
        || format!("removed {id}; commit the change to ordeal-regressions/\n"),
        || json!({ "removed": removed }),
    ))
}

/// Needs no configuration, except to know which cluster to look in.
pub(super) async fn clean(arguments: &Arguments, console: Console) -> Result {
    let project = ordeal_engine::Project::read(&arguments.config);
    let described = project.as_ref().map_or(Runner::Compose, ordeal_engine::Project::runner);
    let runner = arguments.runner.unwrap_or(described);
    let project = if runner == Runner::Kubernetes { Some(project?) } else { None };
    let removed = ordeal_faults::clean(runner, project.as_ref().map(ordeal_engine::Project::config)).await?;
    let text = || match removed.is_empty() {
        true => "nothing was left behind\n".to_owned(),
        false => removed.iter().map(|thing| format!("removed {thing}\n")).collect(),
    };
    Ok(console.answer(text, || json!({ "removed": removed })))
}

pub(super) async fn convert(path: &Path, console: Console) -> Result {
    let (name, source) = (path.display().to_string(), ordeal_engine::Project::read_text(path)?);
    let Some(settings) = Settings::parse(&source) else {
        if source.contains("[compose") {
            // This points at what is wrong with the TOML.
            Config::parse(&name, &source)?;
        }
        return Err(Error::Usage(format!("{name} has no [compose] table to convert")));
    };
    let text = imported::native_text(&files::named(path, settings)?, directory_of(path), path).await?;
    Ok(console.file(|| text.clone(), || json!({ "config": text })))
}

pub(super) fn schema(console: Console) -> Exit {
    let schema = ordeal_core::config::json_schema();
    console.file(|| format!("{schema:#}\n"), || json!({ "json_schema": schema }))
}

pub(super) fn completions(console: Console, shell: clap_complete::Shell) -> Exit {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "ordeal", &mut script);
    let script = String::from_utf8_lossy(&script);
    console.file(|| script.to_string(), || json!({ "script": script }))
}

pub(super) fn agent_image(console: Console, file: &Path, tag: &str, architecture: Option<&str>) -> Result {
    let tag = if tag.rsplit('/').next().is_some_and(|name| name.contains(':')) {
        tag.to_owned()
    } else {
        format!("{tag}:latest")
    };
    ordeal_trace::write_atomically(file, &ordeal_faults::agent_image_archive(&tag, architecture)?)?;
    let text = || {
        format!(
            "wrote {tag} to {0}\n\nNext, load it into the cluster or push it, and name it under [kubernetes]\n  \
             kind load image-archive {0}\n  agent_image = \"{tag}\"\n",
            file.display()
        )
    };
    Ok(console.answer(text, || json!({ "image": tag })))
}
