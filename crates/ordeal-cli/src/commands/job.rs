//! `job`.

use ordeal_core::config::Runner;
use ordeal_core::{RunResult, Shard};
use ordeal_faults::kubernetes::job::{self, Job};
use serde_json::json;

use super::explore;
use crate::arguments::{self, Arguments, Explore};
use crate::console::Console;
use crate::error::{Error, Result};
use crate::project::Project;

pub(super) async fn job(arguments: &Arguments, console: Console, options: &arguments::Job) -> Result {
    let project = Project::read(arguments).await?;
    if project.config().kubernetes().is_none_or(|it| it.manifests.is_empty()) {
        let file = project.path.display();
        return Err(Error::Usage(format!(
            "each shard needs a copy of its own, so {file} needs `manifests` under [kubernetes]"
        )));
    } else if options.in_pod {
        return in_pod(project, console, options).await;
    }
    let given = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    let command = ["ordeal".to_owned()].into_iter().chain(given).chain(["--in-pod".to_owned()]).collect();
    let arguments::Job { name, namespace, image, shards, .. } = options;
    let manifests = Job { name, namespace, image, shards: *shards, command }.manifests();
    Ok(console.file(|| format!("{manifests:#}\n"), || json!({ "manifests": manifests })))
}

async fn in_pod(mut project: Project, console: Console, options: &arguments::Job) -> Result {
    let index = std::env::var("JOB_COMPLETION_INDEX").ok().and_then(|index| index.parse::<u32>().ok());
    let index = index.ok_or_else(|| Error::Usage("this runs only in a pod of an Indexed Job".to_owned()))?;
    if let Ok(shard) = format!("{}/{}", index.saturating_add(1), options.shards).parse::<Shard>() {
        project.inner = project.inner.with_runner(Runner::Kubernetes).in_own_cluster();
        let explore = Explore { shard: Some(shard), search: options.search.clone(), ..Explore::default() };
        return explore::explore(&project, console.for_a_program(), &explore).await;
    }
    let logs = job::shard_logs(&options.name, options.shards).await?;
    let merged = ordeal_core::merge(logs.iter().filter_map(|log| result_in(log)).collect());
    let said = || logs.iter().map(|log| ordeal_core::text::excerpt(log, 1000)).collect::<Vec<_>>().join("\n");
    Ok(console.result(&merged.map_err(|error| Error::Trouble(format!("{error}\n{}", said())))?, &[]))
}

/// A pod's log has its warnings too.
fn result_in(log: &str) -> Option<RunResult> {
    let start = if log.starts_with("{\n") { 0 } else { log.find("\n{\n")? };
    serde_json::Deserializer::from_str(&log[start..]).into_iter().next()?.ok()
}
