//! The side channels of one generation: the volumes and networks that its services share.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use ordeal_agent::launch::VOLUMES;
use ordeal_agent::{Gateway, Medium, SharedFolder, Sighting, Survey};
use parking_lot::Mutex;

use super::to_the_end;
use crate::RuntimeError;
use crate::agent::trouble;
use crate::side_channels::{Tally, name};

#[derive(Default)]
pub(super) struct SideChannels {
    pub(super) tally: Tally,
    /// Set by the first look. Until then nothing is watched.
    pub(super) shared: OnceLock<Shared>,
    /// What Ordeal is doing in the services now.
    visits: Mutex<Vec<Arc<Visit>>>,
    /// The services that Ordeal was running a command in at the last survey. Held during one.
    visited: tokio::sync::Mutex<Vec<String>>,
}

/// Something that Ordeal does itself, and that is no use of a channel.
pub(super) enum Visit {
    Command { service: String },
    Read { service: String, paths: Vec<PathBuf> },
}

pub(super) struct Shared {
    pub(super) gateway: Gateway,
    pub(super) shares: Vec<Share>,
    pub(super) folders: Vec<SharedFolder>,
    /// By instance, its service and then the others that use its network.
    pub(super) networks: BTreeMap<String, Vec<String>>,
}

/// One service's mount of a volume.
pub(super) struct Share {
    pub(super) service: String,
    /// Where the gateway has it.
    pub(super) source: PathBuf,
    pub(super) target: PathBuf,
    pub(super) is_writable: bool,
    pub(super) is_for_data: bool,
    /// Its connections to a socket leave a trace, and a holder sees those that stay open.
    pub(super) shows_connections: bool,
}

impl SideChannels {
    /// Does `work`, and counts nothing that it may have caused.
    pub(super) async fn during<T>(self: &Arc<Self>, visit: Visit, work: impl Future<Output = T>) -> T {
        let visit = Arc::new(visit);
        self.visits.lock().push(visit.clone());
        let guard = Visiting { channels: self.clone(), visit };
        guard.announce().await;
        let result = work.await;
        guard.end();
        guard.announce().await;
        result
    }

    pub(super) async fn survey(self: Arc<Self>, may_wait: bool) -> Result<(), RuntimeError> {
        let Some(shared) = self.shared.get() else { return Ok(()) };
        let mut visited = self.visited.lock().await;
        let visits = self.visits.lock().clone();
        let survey = Survey {
            folders: shared.folders.clone(),
            shared_networks: shared.networks.keys().cloned().collect(),
            muted: visits.iter().flat_map(|visit| shared.reached_by(visit)).collect(),
            may_wait,
        };
        for sighting in shared.gateway.survey(survey).await.map_err(trouble)? {
            let (name, services) = shared.describe(&sighting);
            let is_port = matches!(sighting.medium, Medium::Port(_));
            if !(is_port && services.iter().any(|service| visited.contains(service))) {
                // A connection that is open beside a command may be the command's.
                let is_uncounted = sighting.is_uncounted && may_wait;
                self.tally.add(name, services, &Sighting { is_uncounted, ..sighting });
            }
        }
        let commanded = visits.iter().filter_map(|visit| match &**visit {
            Visit::Command { service } => Some(service.clone()),
            Visit::Read { .. } => None,
        });
        *visited = commanded.collect();
        Ok(())
    }
}

struct Visiting {
    channels: Arc<SideChannels>,
    visit: Arc<Visit>,
}

impl Visiting {
    fn matters(&self) -> bool {
        self.channels.shared.get().is_some_and(|shared| {
            let is_on_shared_network = matches!(&*self.visit, Visit::Command { service }
                if shared.networks.values().flatten().any(|it| it == service));
            is_on_shared_network || !shared.reached_by(&self.visit).is_empty()
        })
    }

    async fn announce(&self) {
        if self.matters() {
            // A gateway that fails here fails the next look too.
            let _ = to_the_end(self.channels.clone().survey(false)).await;
        }
    }

    fn end(&self) {
        self.channels.visits.lock().retain(|visit| !Arc::ptr_eq(visit, &self.visit));
    }
}

impl Drop for Visiting {
    fn drop(&mut self) {
        // If the work was dropped, the next survey tells the gateway.
        self.end();
    }
}

impl Shared {
    /// The watched paths that a visit may read, as the gateway has them.
    fn reached_by(&self, visit: &Visit) -> Vec<PathBuf> {
        let (Visit::Command { service } | Visit::Read { service, .. }) = visit;
        let mut reached = Vec::new();
        for share in self.shares.iter().filter(|share| share.service == *service) {
            match visit {
                Visit::Command { .. } => reached.push(share.source.clone()),
                Visit::Read { paths, .. } => reached.extend(
                    paths
                        .iter()
                        .filter_map(|path| Some(share.source.join(path.strip_prefix(&share.target).ok()?))),
                ),
            }
        }
        reached.retain(|path| {
            self.folders.iter().any(|it| path.starts_with(&it.path) || it.path.starts_with(path))
        });
        reached
    }

    /// Its name, and the services that may be at its ends.
    fn describe(&self, sighting: &Sighting) -> (String, Vec<String>) {
        let mut services: Vec<String> = match &sighting.medium {
            Medium::Folder(path) | Medium::Socket(path) | Medium::Pipe(path) => {
                let reaching = self.shares.iter().filter(|share| path.starts_with(&share.source));
                reaching.map(|share| share.service.clone()).collect()
            }
            Medium::Abstract(_) | Medium::Port(_) | Medium::UnknownEnd => {
                sighting.network.iter().filter_map(|it| self.networks.get(it)).flatten().cloned().collect()
            }
        };
        services.dedup();
        let locate = |path: &Path| {
            let inside =
                |share: &Share| Some((share.target.clone(), path.strip_prefix(&share.source).ok()?.into()));
            self.shares.iter().find_map(inside).unwrap_or_default()
        };
        let name = match &sighting.medium {
            Medium::Folder(path) if let Some(volume) = named_volume(path) => format!("volume {volume}"),
            medium => name(medium, locate, services.first().map_or("", String::as_str), |_| false),
        };
        (name, services)
    }
}

/// The user's name for the volume that a path of the gateway lies in.
fn named_volume(path: &Path) -> Option<&str> {
    path.strip_prefix(VOLUMES).ok()?.iter().next()?.to_str()?.strip_prefix("volume-")
}
