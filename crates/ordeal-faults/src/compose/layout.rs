//! Which volumes a copy has and what each instance mounts, once the images are known.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;

use super::check::Check;
use super::images::Image;
use super::model::{Condition, Model, ServiceSpec, Source};
use crate::RuntimeError;

pub(super) struct Layout {
    pub(super) volumes: BTreeSet<String>,
    /// By instance.
    pub(super) mounts: HashMap<String, Vec<Mounted>>,
}

#[derive(Clone, Debug)]
pub(super) struct Mounted {
    pub(super) backing: Backing,
    pub(super) target: String,
    pub(super) read_only: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Backing {
    /// The path `inside` one of the layout's volumes.
    Volume {
        key: String,
        inside: PathBuf,
        no_copy: bool,
    },
    Host(PathBuf),
    Tmpfs {
        size: Option<i64>,
        mode: Option<u32>,
    },
}

impl Mounted {
    pub(super) fn volume(&self) -> Option<&String> {
        if let Backing::Volume { key, .. } = &self.backing { Some(key) } else { None }
    }
}

pub(super) fn seed_volume(index: usize) -> String {
    format!("bind-{index}")
}

impl Layout {
    pub(super) fn new(model: &Model, images: &HashMap<String, Image>) -> Result<Self, RuntimeError> {
        let mut mounts: HashMap<String, Vec<Mounted>> = HashMap::new();
        for service in model.in_start_order() {
            check_conditions(service, model, images)?;
            for instance in service.instances() {
                let mut inherited = Vec::new();
                for (lender, read_only) in &service.volumes_from {
                    let lender =
                        model.service(lender).and_then(|lender| lender.instances().into_iter().next());
                    let lent = lender.and_then(|lender| mounts.get(&lender)).into_iter().flatten();
                    let lent = lent.filter(|mount| !matches!(mount.backing, Backing::Tmpfs { .. }));
                    inherited
                        .extend(lent.map(|m| Mounted { read_only: m.read_only || *read_only, ..m.clone() }));
                }
                let own = mounts_of(service, &instance, &images[&service.name], inherited);
                mounts.insert(instance, own);
            }
        }
        let used = mounts.values().flatten().filter_map(Mounted::volume).cloned();
        Ok(Self { volumes: used.chain((0..model.seeds.len()).map(seed_volume)).collect(), mounts })
    }

    /// Whether two instances have a volume in common.
    pub(super) fn share_a_volume(&self, one: &str, other: &str) -> bool {
        let volumes = |instance| self.mounts.get(instance).into_iter().flatten().filter_map(Mounted::volume);
        volumes(one).any(|volume| volumes(other).any(|same| same == volume))
    }
}

/// Even anonymous volumes get a name, so that they outlive a container that is replaced.
fn mounts_of(service: &ServiceSpec, instance: &str, image: &Image, inherited: Vec<Mounted>) -> Vec<Mounted> {
    let whole = |key, no_copy| Backing::Volume { key, inside: PathBuf::new(), no_copy };
    let anonymous = |number: usize| whole(format!("own-{}-{number}", instance.replace('#', ".")), false);
    let tmpfs = service.container.host_config.iter().flat_map(|host| host.tmpfs.iter().flatten());
    let tmpfs: Vec<_> = tmpfs.map(|(target, _)| target.trim_end_matches('/')).collect();

    let mut by_target = BTreeMap::new();
    for (number, target) in image.volumes.iter().enumerate().filter(|(_, at)| !tmpfs.contains(&at.as_str())) {
        let mounted = Mounted { backing: anonymous(number), target: target.clone(), read_only: false };
        by_target.insert(target.clone(), mounted);
    }
    by_target.extend(inherited.into_iter().map(|mounted| (mounted.target.clone(), mounted)));
    for (number, mount) in (image.volumes.len()..).zip(&service.mounts) {
        let backing = match mount.source.clone() {
            Source::Named { name, no_copy } => whole(format!("volume-{name}"), no_copy),
            Source::Anonymous => anonymous(number),
            Source::Host { path, .. } => Backing::Host(path),
            Source::Copy { seed, inside } => {
                Backing::Volume { key: seed_volume(seed), inside, no_copy: true }
            }
            Source::Tmpfs { size, mode } => Backing::Tmpfs { size, mode },
        };
        let mounted = Mounted { backing, target: mount.target.clone(), read_only: mount.read_only };
        by_target.insert(mount.target.clone(), mounted);
    }
    by_target.into_values().collect()
}

fn check_conditions(
    service: &ServiceSpec,
    model: &Model,
    images: &HashMap<String, Image>,
) -> Result<(), RuntimeError> {
    let awaited = service.needs.iter().filter(|(_, need)| need.condition == Condition::Healthy);
    let mut awaited = awaited.filter_map(|(name, _)| model.service(name));
    match awaited.find(|needed| Check::of(needed, &images[&needed.name]).is_none()) {
        Some(needed) => Err(RuntimeError::Invalid(format!(
            "service {} waits for {} to be healthy, which has no healthcheck; add one",
            service.name, needed.name
        ))),
        None => Ok(()),
    }
}
