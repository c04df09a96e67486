//! Removes what dead runs left behind.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use bollard::Docker;
use bollard::models::ContainerStateStatusEnum as Status;
use bollard::query_parameters::{ListImagesOptions, RemoveImageOptions};
use tokio::time::Instant;

use super::engine::{self, failed};
use super::scope::{Found, RUN_LABEL, Scope};
use crate::RuntimeError;

/// The length of a run's id, in hex digits.
pub(super) const RUN_DIGITS: usize = 12;
/// The name within a run of the container that runs for as long as the run's process does.
pub(super) const KEEPER: &str = "keeper";

const BUILT: &str = "ordeal-build-";
const KEEPER_STARTS_WITHIN: Duration = Duration::from_secs(20);

/// Removes the containers, networks, volumes and built images of runs whose process is gone, and
/// returns one line for each, such as `network ordeal-0123456789ab-1-default`.
///
/// It leaves alone every live run, in any process, and all that Ordeal did not make.
pub async fn clean() -> Result<Vec<String>, RuntimeError> {
    remove_dead_runs(&engine::connect().await?.docker).await
}

pub(super) async fn remove_dead_runs(docker: &Docker) -> Result<Vec<String>, RuntimeError> {
    let found = Found::with_labels(docker, vec![RUN_LABEL.to_owned()]).await;
    let found = found.map_err(|error| failed("look for leftovers", &error))?;
    let images = built_images(docker).await?;
    let names = [&found.containers, &found.networks, &found.volumes].into_iter().flatten();
    let runs: BTreeSet<&str> = names
        .filter_map(|name| run_in(name, "ordeal-", '-'))
        .chain(images.iter().filter_map(|tag| run_in(tag, BUILT, ':')))
        .collect();
    let (mut removed, mut outcome) = (Vec::new(), Ok(()));
    // A keeper is the first thing that a run makes, so it is looked for after the listing.
    for run in runs {
        // One that cannot be removed must not keep the others.
        outcome = outcome.and(remove_if_dead(docker, run, &mut removed).await);
    }
    outcome.map(|()| removed)
}

async fn remove_if_dead(docker: &Docker, run: &str, removed: &mut Vec<String>) -> Result<(), RuntimeError> {
    let scope = Scope::of_run(docker.clone(), run);
    if !is_alive(&scope).await? {
        let mut removal = scope.remove().await?;
        removed.append(&mut removal.removed);
        removed.extend(remove_images(docker, run).await?);
        removal.require_whole()?;
    }
    Ok(())
}

fn run_in<'a>(name: &'a str, prefix: &str, separator: char) -> Option<&'a str> {
    let (run, _) = name.strip_prefix(prefix)?.split_once(separator)?;
    (run.len() == RUN_DIGITS && run.bytes().all(|digit| digit.is_ascii_hexdigit())).then_some(run)
}

/// A keeper that has not started is watched for a while, since the engine's clock need not be ours.
async fn is_alive(run: &Scope) -> Result<bool, RuntimeError> {
    let deadline = Instant::now() + KEEPER_STARTS_WITHIN;
    loop {
        match keeper_status(run).await.map_err(|error| failed("look for live runs", &error))? {
            Some(Status::CREATED) if Instant::now() < deadline => {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            Some(Status::CREATED | Status::EXITED | Status::DEAD | Status::REMOVING) => return Ok(false),
            _ => return Ok(true),
        }
    }
}

async fn keeper_status(run: &Scope) -> Result<Option<Status>, bollard::errors::Error> {
    let name = run.name_of(KEEPER);
    match engine::inspect(&run.docker, &name).await {
        Ok(keeper) => Ok(keeper.state.and_then(|state| state.status)),
        // The engine lists a container that it is creating before it can inspect it.
        Err(error) if engine::status(&error) == Some(404) => {
            let is_listed = run.contents().await?.containers.contains(&name);
            Ok(Some(if is_listed { Status::CREATED } else { Status::DEAD }))
        }
        Err(error) => Err(error),
    }
}

/// The private tag of the `number`th image that a run builds.
pub(super) fn built_image(run: &str, number: usize) -> String {
    format!("{BUILT}{run}:{number}")
}

async fn built_images(docker: &Docker) -> Result<Vec<String>, RuntimeError> {
    let filters = Some(HashMap::from([("reference".to_owned(), vec![format!("{BUILT}*")])]));
    let images = docker.list_images(Some(ListImagesOptions { filters, ..Default::default() })).await;
    let images = images.map_err(|error| failed("list the built images", &error))?;
    // Podman puts a registry in front of every name.
    let tags = images.iter().flat_map(|image| &image.repo_tags);
    Ok(tags.filter_map(|tag| tag.rsplit('/').next()).map(str::to_owned).collect())
}

pub(super) async fn remove_images(docker: &Docker, run: &str) -> Result<Vec<String>, RuntimeError> {
    let mut removed = Vec::new();
    for tag in built_images(docker).await?.iter().filter(|tag| run_in(tag, BUILT, ':') == Some(run)) {
        // The layers below are the build cache, which another build may be using now.
        let options = RemoveImageOptions { noprune: true, ..Default::default() };
        match docker.remove_image(tag, Some(options), None).await {
            Ok(_) => removed.push(format!("image {tag}")),
            // 409: an identical build is in use under no other tag. A later run removes it.
            Err(error) if matches!(engine::status(&error), Some(404 | 409)) => {}
            Err(error) => return Err(failed(format!("remove the image {tag}"), &error)),
        }
    }
    Ok(removed)
}
