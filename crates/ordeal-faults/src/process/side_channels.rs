//! The side channels of plain processes, which share a loopback and all files outside their data folders.

use std::path::{Path, PathBuf};

use super::life::Life;
use super::network::Network;
use crate::side_channels::name;
use crate::{RuntimeError, SideChannel};

/// `directory` is that of the configuration.
pub(super) async fn look(
    life: &Life,
    network: &Network,
    directory: &Path,
) -> Result<Vec<SideChannel>, RuntimeError> {
    let running = life.processes.iter().filter(|process| !process.state().finished);
    let all: Vec<String> = running.map(|process| process.config.name.value.clone()).collect();
    if all.len() < 2 {
        return Ok(Vec::new());
    }
    let failed = |cause| RuntimeError::failed("watch what the processes pass to each other", cause);
    let folder = life.folder.path().canonicalize().map_err(failed)?;
    let private = life.processes.iter().map(|process| folder.join(&process.config.name.value)).collect();
    let locate = |path: &Path| {
        let starts = [(&*folder, "{data}/.."), (directory, "."), (Path::new("/"), "/")].into_iter();
        let mut found =
            starts.filter_map(|(start, name)| Some((name.into(), path.strip_prefix(start).ok()?.into())));
        found.next().unwrap_or_else(|| (PathBuf::new(), path.to_owned()))
    };
    let is_assigned = |port| life.processes.iter().flat_map(|it| &it.ports).any(|it| it.number == port);
    for sighting in network.survey(all.len(), private).await.map_err(failed)? {
        let services = if sighting.services.is_empty() { &all } else { &sighting.services };
        let owner = services.last().map_or("", String::as_str);
        life.tally.add(name(&sighting.medium, locate, owner, is_assigned), services.clone(), &sighting);
    }
    Ok(life.tally.channels())
}
