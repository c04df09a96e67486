//! `doctor`.

use ordeal_core::config::Runner;
use ordeal_engine::Project;
use ordeal_faults::doctor::{Diagnosis, Health, diagnose};
use serde_json::json;

use crate::arguments::Arguments;
use crate::console::Console;
use crate::error::{Exit, Result};

/// Only the runner that a run would use decides the exit code.
pub(super) async fn doctor(arguments: &Arguments, console: Console) -> Result {
    let project = Project::read(&arguments.config).ok();
    let config = project.as_ref().map(Project::config);
    let chosen = arguments.runner.or(project.as_ref().map(Project::runner)).unwrap_or(Runner::Compose);
    let mut runners = vec![chosen];
    runners.extend(
        [Runner::Compose, Runner::Process]
            .into_iter()
            .filter(|it| *it != chosen && arguments.runner.is_none()),
    );
    let mut all = Vec::new();
    for runner in runners {
        all.push((runner, diagnose(runner, config).await));
    }
    let word = |it: &Diagnosis| match it.state {
        Health::Works => "ok",
        Health::Limited => "limited",
        Health::Missing => "missing",
    };
    let works = all[0].1.iter().all(|it| it.state != Health::Missing);
    let text = || {
        let mut text = format!(
            "ordeal {} on {} {}\n",
            env!("CARGO_PKG_VERSION"),
            std::env::consts::OS,
            std::env::consts::ARCH
        );
        for (runner, found) in &all {
            text += &format!("\n--runner {runner}\n");
            for it in found {
                text += &format!(
                    "  {:7}  {:7}  {}\n",
                    word(it),
                    it.subject,
                    it.detail.replace('\n', &format!("\n{:20}", ""))
                );
            }
        }
        text + &format!("\nThe {chosen} runner {} here.\n", if works { "works" } else { "cannot be used" })
    };
    let checks = all.iter().flat_map(|(runner, found)| {
        found.iter().map(move |it| json!({ "runner": runner.to_string(), "subject": it.subject, "state": word(it), "detail": it.detail }))
    });
    let verdict = if works { "pass" } else { "inconclusive" };
    let printed =
        console.answer(text, || json!({ "verdict": verdict, "checks": checks.collect::<Vec<_>>() }));
    Ok(if works { printed } else { Exit::Inconclusive })
}
