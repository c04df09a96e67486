//! Which private networks exist, and under which names each service is found on them.

use std::collections::{BTreeMap, BTreeSet};

use super::fields::Fields;
use super::service::ServiceSpec;
use crate::RuntimeError;

pub(in crate::compose) const DEFAULT_NETWORK: &str = "default";

/// Where a service's network namespace comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::compose) enum Attachment {
    /// A holder of its own on these networks, with the aliases on each.
    Own(BTreeMap<String, BTreeSet<String>>),
    /// The holder of another service.
    Shared(String),
    /// The host's, which [`plan`] replaces.
    Host,
    /// No network at all.
    Isolated,
}

impl Attachment {
    pub(super) fn read(fields: &mut Fields, notes: &mut Vec<String>) -> Result<Self, RuntimeError> {
        let mut networks = BTreeMap::new();
        for (network, mut settings) in fields.sections("networks") {
            networks.insert(network, settings.texts("aliases").into_iter().collect());
            settings.finish(notes);
        }
        let mode = fields.text("network_mode");
        match mode.as_deref() {
            Some("host") => Ok(Self::Host),
            Some("none") => Ok(Self::Isolated),
            Some(mode) if mode.starts_with("container:") => {
                Err(fields.invalid("network_mode", "names a container outside the project; use service:NAME"))
            }
            Some(mode) => Ok(mode.strip_prefix("service:").map_or_else(
                || {
                    notes.push(format!("{} is on a private network instead of {mode}.", fields.path()));
                    Self::on_default_network()
                },
                |owner| Self::Shared(owner.to_owned()),
            )),
            None if networks.is_empty() => Ok(Self::on_default_network()),
            None => Ok(Self::Own(networks)),
        }
    }

    fn on_default_network() -> Self {
        Self::Own(BTreeMap::from([(DEFAULT_NETWORK.to_owned(), BTreeSet::new())]))
    }
}

/// Settles every attachment and alias. Returns the networks in use, and whether each is internal.
pub(super) fn plan(
    services: &mut [ServiceSpec],
    top: &mut Fields,
    notes: &mut Vec<String>,
) -> Result<BTreeMap<String, bool>, RuntimeError> {
    replace_host_network(services, notes);
    follow_sharing(services)?;
    name_services(services);

    let mut networks = BTreeMap::new();
    for service in services.iter() {
        if let Attachment::Own(own) = &service.attachment {
            networks.extend(own.keys().map(|network| (network.clone(), false)));
        }
    }
    for (network, mut settings) in top.sections("networks") {
        let Some(internal) = networks.get_mut(&network) else { continue };
        *internal = settings.flag("internal").unwrap_or(false);
        if settings.take("external").is_some_and(|external| external != false && external != "false") {
            notes.push(format!("A private network stands in for the external network {network}."));
        }
        if settings.peek("driver").as_deref() == Some("bridge") {
            settings.discard(&["driver"]);
        }
        settings.discard(&["name", "labels", "attachable"]);
        settings.finish(notes);
    }
    Ok(networks)
}

/// On the host's network a copy would take the user's ports and talk to the user's own services.
fn replace_host_network(services: &mut [ServiceSpec], notes: &mut Vec<String>) {
    let mut first: Option<String> = None;
    for service in services.iter_mut().filter(|service| service.attachment == Attachment::Host) {
        service.attachment = first.clone().map_or_else(Attachment::on_default_network, Attachment::Shared);
        first.get_or_insert_with(|| service.name.clone());
        notes.push(format!(
            "Service {} has a private network instead of the host's. On localhost it finds only the \
             other services with network_mode: host, and no published port.",
            service.name
        ));
    }
}

/// Makes each sharing service name the one that has the holder, however long the chain.
fn follow_sharing(services: &mut [ServiceSpec]) -> Result<(), RuntimeError> {
    let attachments: BTreeMap<_, _> =
        services.iter().map(|service| (service.name.clone(), service.attachment.clone())).collect();
    for service in services {
        for _ in 0..attachments.len() {
            let Attachment::Shared(owner) = &service.attachment else { break };
            match attachments.get(owner) {
                Some(Attachment::Own(_)) => break,
                Some(further) => service.attachment = further.clone(),
                None => {
                    return Err(RuntimeError::Invalid(format!(
                        "service {} shares the network of {owner}, which does not run; enable its profile",
                        service.name
                    )));
                }
            }
        }
    }
    Ok(())
}

/// Gives each holder every name that its service, and those that share it, are known by.
fn name_services(services: &mut [ServiceSpec]) {
    let links: Vec<_> = services.iter().flat_map(|service| service.links.clone()).collect();
    let mut guests: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for service in services.iter_mut() {
        let linked = links.iter().filter(|(target, _)| *target == service.name);
        service.aliases.extend(linked.map(|(_, alias)| alias.clone()));
        if let Attachment::Shared(owner) = &service.attachment {
            let names = service.aliases.iter().chain([&service.name]).cloned();
            guests.entry(owner.clone()).or_default().extend(names);
        }
    }
    for service in services {
        if let Attachment::Own(networks) = &mut service.attachment {
            let mut everywhere = guests.remove(&service.name).unwrap_or_default();
            everywhere.extend(service.aliases.iter().chain([&service.name]).cloned());
            for aliases in networks.values_mut() {
                service.aliases.extend(aliases.iter().cloned());
                aliases.extend(everywhere.iter().cloned());
            }
        }
        service.aliases.remove(&service.name);
    }
}
