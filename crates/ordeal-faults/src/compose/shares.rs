//! Works out which volumes and networks the running services share.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ordeal_agent::launch::VOLUMES;
use ordeal_agent::{Gateway, SharedFolder};

use super::generation::Generation;
use super::layout::{Backing, Mounted, seed_volume};
use super::model::{Attachment, ServiceSpec};
use super::prepared::Prepared;
use super::side_channels::{Share, Shared, SideChannels};
use super::to_the_end;
use crate::{RuntimeError, SideChannel};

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
