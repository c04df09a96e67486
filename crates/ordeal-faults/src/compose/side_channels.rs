//! The side channels of one generation: the volumes and networks that its services share.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use ordeal_agent::launch::VOLUMES;
use ordeal_agent::{Gateway, Medium, SharedFolder, Sighting, Survey};

use super::generation::Generation;
use super::layout::{Backing, Mounted, seed_volume};
use super::model::{Attachment, ServiceSpec};
use super::runtime::Prepared;
use super::{lock, to_the_end};
use crate::agent::trouble;
use crate::side_channels::{Tally, name};
use crate::{RuntimeError, SideChannel};

#[derive(Default)]
pub(super) struct SideChannels {
    pub(super) tally: Tally,
    /// Set by the first look. Until then nothing is watched.
    shared: OnceLock<Shared>,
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

struct Shared {
    gateway: Gateway,
    shares: Vec<Share>,
    folders: Vec<SharedFolder>,
    /// By instance, its service and then the others that use its network.
    networks: BTreeMap<String, Vec<String>>,
}

/// One service's mount of a volume.
struct Share {
    service: String,
    /// Where the gateway has it.
    source: PathBuf,
    target: PathBuf,
    is_writable: bool,
    is_for_data: bool,
    /// Its connections to a socket leave a trace, and a holder sees those that stay open.
    shows_connections: bool,
}

impl SideChannels {
    pub(super) async fn look(
        self: &Arc<Self>,
        generation: &Generation,
        gateway: &Gateway,
    ) -> Result<Vec<SideChannel>, RuntimeError> {
        let shared = self.shared.get_or_init(|| Shared::of(generation, gateway));
        if !shared.folders.is_empty() || !shared.networks.is_empty() {
            to_the_end(self.clone().survey(true)).await?;
        }
        Ok(self.tally.channels())
    }

    /// Does `work`, and counts nothing that it may have caused.
    pub(super) async fn during<T>(self: &Arc<Self>, visit: Visit, work: impl Future<Output = T>) -> T {
        let visit = Arc::new(visit);
        lock(&self.visits).push(visit.clone());
        let guard = Visiting { channels: self.clone(), visit };
        guard.announce().await;
        let result = work.await;
        guard.end();
        guard.announce().await;
        result
    }

    async fn survey(self: Arc<Self>, may_wait: bool) -> Result<(), RuntimeError> {
        let Some(shared) = self.shared.get() else { return Ok(()) };
        let mut visited = self.visited.lock().await;
        let visits = lock(&self.visits).clone();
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
        lock(&self.channels.visits).retain(|visit| !Arc::ptr_eq(visit, &self.visit));
    }
}

impl Drop for Visiting {
    fn drop(&mut self) {
        // If the work was dropped, the next survey tells the gateway.
        self.end();
    }
}

impl Shared {
    /// A job that has finished passes nothing on any more.
    fn of(generation: &Generation, gateway: &Gateway) -> Self {
        let prepared = &generation.prepared;
        let running: Vec<_> = generation.instances.iter().filter(|it| !generation.is_finished(it)).collect();
        let mut shares = Vec::new();
        let mut networks: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for instance in &running {
            let mounts = prepared.layout.mounts[&instance.name].iter();
            shares.extend(mounts.filter_map(|mounted| Share::of(mounted, &instance.spec, prepared)));
            if let Attachment::Shared(owner) = &instance.spec.attachment
                && let Some(holder) = generation.instances_of(owner).next()
            {
                let is_running = running.iter().any(|it| it.name == holder.name);
                let services = networks.entry(holder.name.clone());
                let services = services.or_insert_with(|| Vec::from_iter(is_running.then(|| owner.clone())));
                services.push(instance.spec.name.clone());
                services.dedup();
            }
        }
        networks.retain(|_, services| services.len() > 1);
        shares.sort_by(|a, b| a.service.cmp(&b.service));

        let folder = |path: &PathBuf| {
            let reaching = || shares.iter().filter(|share| path.starts_with(&share.source));
            let services = reaching().map(|share| &share.service).collect::<BTreeSet<_>>().len();
            (services > 1 && reaching().any(|share| share.is_writable)).then(|| SharedFolder {
                path: path.clone(),
                services,
                is_for_data: reaching().any(|share| share.is_for_data),
                hides_connections: !reaching().all(|share| share.shows_connections),
            })
        };
        let sources: BTreeSet<&PathBuf> = shares.iter().map(|share| &share.source).collect();
        let folders = sources.into_iter().filter_map(folder).collect();
        Self { gateway: gateway.clone(), shares, folders, networks }
    }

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
            Medium::Abstract(_) | Medium::Port(_) => {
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

impl Share {
    fn of(mounted: &Mounted, service: &ServiceSpec, prepared: &Prepared) -> Option<Self> {
        let Backing::Volume { key, inside, .. } = &mounted.backing else { return None };
        let project = &prepared.run.project;
        let mut seeds = project.model.seeds.iter().enumerate();
        let seed = seeds.find(|(index, _)| seed_volume(*index) == *key).map(|(_, seed)| seed);
        let directory =
            service.container.working_dir.as_ref().unwrap_or(&prepared.images[&service.name].working_dir);
        let is_code = seed.is_some_and(|seed| {
            Path::new(directory).starts_with(&mounted.target)
                || project
                    .options
                    .directory
                    .canonicalize()
                    .is_ok_and(|it| it.starts_with(seed.path.join(inside)))
        });
        // Only a folder can be watched, and a mounted file has its volume to itself.
        let inside = if seed.is_some_and(|seed| seed.is_file) { Path::new("") } else { inside };
        Some(Self {
            service: service.name.clone(),
            source: Path::new(VOLUMES).join(key).join(inside).components().collect(),
            target: mounted.target.clone().into(),
            is_writable: !mounted.read_only,
            is_for_data: !is_code,
            shows_connections: !mounted.read_only && service.attachment != Attachment::Isolated,
        })
    }
}
