//! Which services can call each other over a shared loopback, or a Unix socket in a shared volume.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use ordeal_agent::launch::VOLUMES;
use ordeal_agent::{Member, SocketFolder};

use super::layout::{Backing, Mounted};
use super::model::{Attachment, Model, ServiceSpec};
use super::prepared::Prepared;

fn members(service: &ServiceSpec) -> impl Iterator<Item = Member> {
    service.instances().into_iter().map(|instance| Member { instance, service: service.name.clone() })
}

/// The service whose network a service runs in.
fn host(service: &ServiceSpec) -> &str {
    if let Attachment::Shared(owner) = &service.attachment { owner } else { &service.name }
}

/// The instances that run in the network of this one.
pub(super) fn guests(model: &Model, instance: &str) -> Vec<Member> {
    let is_first = |name: &str| {
        model.service(name).is_some_and(|it| it.instances().first().is_some_and(|it| it == instance))
    };
    model.services.iter().filter(|it| host(it) != it.name && is_first(host(it))).flat_map(members).collect()
}

pub(super) fn socket_folders(prepared: &Prepared) -> Vec<SocketFolder> {
    let project = &prepared.run.project;
    let mut mounts: Vec<(PathBuf, Member, &Mounted)> = Vec::new();
    for member in project.model.services.iter().flat_map(members) {
        for mounted in &prepared.layout.mounts[&member.instance] {
            if let Backing::Volume { key, inside, .. } = &mounted.backing {
                mounts.push((
                    Path::new(VOLUMES).join(key).join(inside).components().collect(),
                    member.clone(),
                    mounted,
                ));
            }
        }
    }
    // Whoever excludes a socket may have one that cannot be relayed, such as one that passes descriptors.
    let is_excluded = |mounted: &Mounted| {
        let mut paths = project.options.excluded.iter().filter_map(|pattern| pattern.strip_prefix("socket "));
        paths.any(|path| path.starts_with('*') || Path::new(path).starts_with(&mounted.target))
    };
    // The deeper of two folders comes later, and its longer list of members wins.
    let mut folders = BTreeMap::new();
    for (path, ..) in &mounts {
        let reaching: Vec<_> = mounts.iter().filter(|(source, ..)| path.starts_with(source)).collect();
        let services: BTreeSet<&String> = reaching.iter().map(|(_, member, _)| &member.service).collect();
        if services.len() > 1
            && reaching.iter().any(|it| !it.2.read_only)
            && !reaching.iter().any(|it| is_excluded(it.2))
        {
            folders.insert(path.clone(), reaching.iter().map(|(_, member, _)| member.clone()).collect());
        }
    }
    folders.into_iter().map(|(path, members)| SocketFolder { path, members }).collect()
}

/// Whether the calls between two services can be seen without a network between them.
pub(super) fn are_neighbours(prepared: &Prepared, [one, other]: [&str; 2]) -> bool {
    let model = &prepared.run.project.model;
    let has_both = |folder: &SocketFolder| {
        [one, other].iter().all(|name| folder.members.iter().any(|it| it.service == *name))
    };
    one != other
        && (model.service(one).zip(model.service(other)).is_some_and(|(one, other)| host(one) == host(other))
            || socket_folders(prepared).iter().any(has_both))
}
