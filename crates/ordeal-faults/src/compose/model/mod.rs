//! What a private copy of the project consists of, and how that differs from the Compose file.

mod binds;
mod consent;
mod fields;
mod mounts;
mod networks;
mod secrets;
mod service;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

pub(super) use self::binds::Seed;
pub(super) use self::consent::Consent;
use self::fields::Fields;
pub(super) use self::mounts::{InlineFile, Source};
pub(super) use self::networks::{Attachment, DEFAULT_NETWORK};
pub(super) use self::service::{Condition, Pull, Restart, ServiceSpec};
use super::tool::Resolved;
use crate::RuntimeError;

#[derive(Clone)]
pub(super) struct Model {
    /// The name of the user's own project, from which Compose makes image and container names.
    pub(super) name: String,
    /// All that Compose printed, secrets included.
    pub(super) document: String,
    pub(super) services: Vec<ServiceSpec>,
    /// The services without a replica, which may still build an image that others use.
    idle: Vec<ServiceSpec>,
    /// The networks in use, and whether each is cut off from the outside.
    pub(super) networks: BTreeMap<String, bool>,
    /// The host paths that are mounted as private copies.
    pub(super) seeds: Vec<Seed>,
    /// The top-level `secrets` as Compose printed them, for builds.
    pub(super) build_secrets: Value,
    pub(super) secrets: Vec<String>,
    pub(super) notes: Vec<String>,
    /// Why it may not start without the user's consent.
    pub(super) refusal: Option<String>,
}

impl Model {
    pub(super) fn read(
        Resolved { document, variables }: Resolved,
        consent: &Consent,
    ) -> Result<Self, RuntimeError> {
        let mut notes = Vec::new();
        let secrets = secrets::find(&document, &variables);
        let build_secrets = document["secrets"].clone();
        let (document, mut top) = (document.to_string(), Fields::new("", document));
        let name = top.text("name").unwrap_or_default();
        let declared = mounts::Declared::read(&mut top, &name, &variables);
        let default_platform =
            variables.get("DOCKER_DEFAULT_PLATFORM").filter(|platform| !platform.is_empty());
        let mut services = Vec::new();
        for (service, fields) in top.sections("services") {
            let mut service = ServiceSpec::read(service, fields, &declared, &mut notes)?;
            service.platform = service.platform.or_else(|| default_platform.cloned());
            services.push(service);
        }
        services.sort_by(|a, b| a.name.cmp(&b.name));
        let (idle, mut services): (Vec<_>, Vec<_>) =
            services.into_iter().partition(|service| service.replicas == 0);
        if services.is_empty() {
            return Err(RuntimeError::Invalid(
                "the Compose project has no service to run; if its services have profiles, enable one"
                    .to_owned(),
            ));
        }
        let networks = networks::plan(&mut services, &mut top, &mut notes)?;
        check_needs(&mut services, &idle)?;
        let seeds = binds::plan(&mut services, consent, &mut notes);
        let refusal = consent.refusal(&services);
        let mut seen = BTreeSet::new();
        notes.retain(|note| seen.insert(note.clone()));
        Ok(Self { name, document, services, idle, networks, seeds, build_secrets, secrets, notes, refusal })
    }

    pub(super) fn service(&self, name: &str) -> Option<&ServiceSpec> {
        self.services.iter().find(|service| service.name == name)
    }

    /// The services that build an image, whether or not they run.
    pub(super) fn builders(&self) -> impl Iterator<Item = &ServiceSpec> {
        self.services.iter().chain(&self.idle).filter(|service| service.build.is_some())
    }

    /// The services, each after those that it needs.
    pub(super) fn in_start_order(&self) -> Vec<&ServiceSpec> {
        start_order(&self.services)
    }
}

/// Leaves out services that are part of a cycle or need one that is.
fn start_order(services: &[ServiceSpec]) -> Vec<&ServiceSpec> {
    let mut ordered: Vec<&ServiceSpec> = Vec::new();
    loop {
        let placed = |name: &String| ordered.iter().any(|service| service.name == *name);
        match services.iter().find(|service| !placed(&service.name) && service.needs.keys().all(placed)) {
            Some(next) => ordered.push(next),
            None => return ordered,
        }
    }
}

fn check_needs(services: &mut [ServiceSpec], idle: &[ServiceSpec]) -> Result<(), RuntimeError> {
    let running: BTreeSet<String> = services.iter().map(|service| service.name.clone()).collect();
    for service in services.iter_mut() {
        service.needs.retain(|name, need| need.required || running.contains(name));
        // Compose waits for no service that has no replica. One that lends something must run.
        let lenders = service.volumes_from.iter().map(|(lender, _)| lender);
        let lenders: Vec<_> = lenders.chain(&service.pid_of).chain(&service.ipc_of).collect();
        service.needs.retain(|name, _| lenders.contains(&name) || idle.iter().all(|idle| idle.name != *name));
        if let Some(missing) = service.needs.keys().find(|name| !running.contains(*name)) {
            return Err(RuntimeError::Invalid(format!(
                "service {} depends on {missing}, which does not run; enable its profile or give it a replica",
                service.name
            )));
        }
    }
    let ordered = start_order(services);
    match services.iter().find(|service| !ordered.iter().any(|placed| placed.name == service.name)) {
        Some(stuck) => Err(RuntimeError::Invalid(format!(
            "the dependencies of service {} form a cycle; remove one from the Compose file",
            stuck.name
        ))),
        None => Ok(()),
    }
}
