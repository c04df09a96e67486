//! The containers that own the services' network namespaces.

use std::collections::BTreeMap;
use std::net::IpAddr;

use futures_util::future::{join_all, try_join_all};
use ordeal_agent::{Gateway, Launch};

use super::agent;
use super::engine::failed;
use super::model::{Attachment, ServiceSpec};
use super::prepared::Prepared;
use super::scope::Scope;
use crate::RuntimeError;
use crate::agent::{GATEWAY_HOST, trouble};

#[derive(Clone)]
pub(super) struct Holder {
    pub(super) id: String,
    service: String,
    pub(super) addresses: Vec<IpAddr>,
    /// Every name that Docker knows it by, on each of its networks.
    names: agent::Networks,
    /// How many came before it for the same instance.
    pub(super) predecessors: u32,
}

/// By instance.
pub(super) type Holders = BTreeMap<String, Holder>;

pub(super) async fn start_all(
    prepared: &Prepared,
    scope: &Scope,
    networks: &BTreeMap<String, String>,
) -> Result<Holders, RuntimeError> {
    let services = prepared.run.project.model.services.iter();
    let owners = services.filter(|service| matches!(service.attachment, Attachment::Own(_)));
    let mut starting = Vec::new();
    for service in owners {
        starting.extend(service.instances().into_iter().map(|instance| async move {
            start(prepared, scope, networks, service, &instance, 0).await.map(|holder| (instance, holder))
        }));
    }
    try_join_all(starting).await.map(Holders::from_iter)
}

pub(super) async fn start(
    prepared: &Prepared,
    scope: &Scope,
    networks: &BTreeMap<String, String>,
    service: &ServiceSpec,
    instance: &str,
    predecessors: u32,
) -> Result<Holder, RuntimeError> {
    let mut body =
        agent::container(&prepared.agent_image, Launch::holder(&prepared.run.token), service.holder.clone());
    // Docker starts a container in a new namespace each time. Here the closed connections of its last
    // life would keep it from listening on its port again.
    let sysctls = body.host_config.get_or_insert_default().sysctls.get_or_insert_default();
    sysctls.entry("net.ipv4.tcp_max_tw_buckets".to_owned()).or_insert_with(|| "0".to_owned());

    let mut joined = agent::Networks::new();
    if let Attachment::Own(own) = &service.attachment {
        let (project, name) = (&prepared.run.project.model.name, &service.name);
        let replica = instance.split_once('#').map_or("1", |(_, replica)| replica);
        let usual_names = ["-", "_"].map(|joint| [project, name, replica].join(joint));
        for (network, aliases) in own {
            joined.push((networks[network].clone(), aliases.iter().chain(&usual_names).cloned().collect()));
        }
    }
    let name = format!("holder{predecessors}-{instance}");
    let (id, settings) = agent::start(scope, &name, body, joined.clone())
        .await
        .map_err(|error| failed(format!("make the network of {instance}"), &error))?;
    let addresses = agent::addresses(&settings);
    if addresses.is_empty() {
        let cause = format!("its holder stopped.{}", agent::last_words(scope, &id).await);
        return Err(RuntimeError::failed(format!("make the network of {instance}"), cause));
    }
    // The start of its id is its host name, which a service may give to its peers.
    let own_names = [scope.name_of(&name), id.chars().take(12).collect()];
    for (network, names) in &mut joined {
        names.extend(own_names.clone());
        // A reverse look-up gives this, and Java and MySQL look it up in turn.
        names.insert(format!("{}.{network}", own_names[0]));
    }
    Ok(Holder { id, service: service.name.clone(), addresses, names: joined, predecessors })
}

/// Has the next [`introduce`] seal every holder, unless the configuration does without that.
pub(super) async fn seal(
    prepared: &Prepared,
    (gateway, its_addresses): (&Gateway, &[IpAddr]),
    holders: &Holders,
) -> Result<(), RuntimeError> {
    let Some(mut seal) = crate::agent::seal(&prepared.run.project.options.outside, &prepared.run.links)
    else {
        return Ok(());
    };
    for (instance, holder) in holders {
        let is_shared = |network: &String| holder.names.iter().any(|(own, _)| own == network);
        let visible =
            holders.values().flat_map(|other| &other.names).filter(|(network, _)| is_shared(network));
        let names = visible.flat_map(|(_, names)| names).cloned().chain([GATEWAY_HOST.to_owned()]);
        seal.names.insert(instance.clone(), names.collect());
    }
    (seal.inside, seal.has_private_networks) = (its_addresses.to_vec(), true);
    gateway.set_seal(seal).await.map_err(trouble)
}

/// Tells every holder about all the others.
pub(super) async fn introduce(
    prepared: &Prepared,
    gateway: &Gateway,
    holders: &Holders,
) -> Result<(), RuntimeError> {
    let instances = holders.iter().map(|(name, holder)| ordeal_agent::Instance {
        name: name.clone(),
        service: holder.service.clone(),
        addresses: holder.addresses.clone(),
        recorded: prepared.run.links.settings.recorded.clone(),
        guests: super::shared::guests(&prepared.run.project.model, name),
    });
    match gateway.set_instances(instances.collect()).await {
        Ok(notes) => {
            prepared.run.notes.lock().extend(notes);
            Ok(())
        }
        Err(error @ ordeal_agent::Error::CannotSeal(_)) => Err(trouble(error)),
        Err(error) => {
            let said =
                join_all(holders.values().map(|holder| agent::last_words(&prepared.run.scope, &holder.id)));
            let said = said.await.into_iter().find(|words| !words.is_empty()).unwrap_or_default();
            Err(RuntimeError::failed("connect the services", format!("{error}{said}")))
        }
    }
}

/// The holder whose namespace an instance runs in.
pub(super) fn of<'a>(holders: &'a Holders, service: &ServiceSpec, instance: &str) -> Option<&'a Holder> {
    match &service.attachment {
        Attachment::Shared(owner) => holders.values().find(|holder| holder.service == *owner),
        _ => holders.get(instance),
    }
}
