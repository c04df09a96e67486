//! Starts containers that run the agent.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use bollard::container::AttachContainerResults;
use bollard::errors::Error;
use bollard::models::{
    ContainerCreateBody, EndpointSettings, HostConfig, HostConfigLogConfig, NetworkConnectRequest,
    NetworkSettings, NetworkingConfig,
};
use bollard::query_parameters::{AttachContainerOptions, LogsOptions};
use futures_util::{StreamExt, TryStreamExt};
use ordeal_agent::Launch;

use super::scope::Scope;

/// The engine's names of some networks, and a container's aliases on each.
pub(super) type Networks = Vec<(String, BTreeSet<String>)>;

/// Makes `body` run the agent, with no more privilege than its role needs.
pub(super) fn container(image: &str, launch: Launch, mut body: ContainerCreateBody) -> ContainerCreateBody {
    body.image = Some(image.to_owned());
    body.user = Some("0:0".to_owned());
    body.cmd = Some(launch.args);
    body.env = Some(launch.env.iter().map(|(name, value)| format!("{name}={value}")).collect());
    let host = body.host_config.get_or_insert_default();
    host.cap_drop = Some(vec!["ALL".to_owned()]);
    host.cap_add = Some(launch.capabilities.iter().map(|name| (*name).to_owned()).collect());
    host.log_config = Some(HostConfigLogConfig { typ: Some("json-file".to_owned()), config: None });
    body
}

/// A container without a network, whose standard input closes when the one client of it leaves.
pub(super) fn with_input(host: HostConfig) -> ContainerCreateBody {
    let host = HostConfig { auto_remove: Some(true), network_mode: Some("none".to_owned()), ..host };
    ContainerCreateBody {
        attach_stdin: Some(true),
        open_stdin: Some(true),
        stdin_once: Some(true),
        network_disabled: Some(true),
        host_config: Some(host),
        ..Default::default()
    }
}

/// Creates, attaches to and starts such a container. Returns its id too.
pub(super) async fn start_attached(
    scope: &Scope,
    name: &str,
    body: ContainerCreateBody,
) -> Result<(String, AttachContainerResults), Error> {
    let id = scope.create_container(name, body).await?;
    let options = AttachContainerOptions { stdin: true, stdout: true, stream: true, ..Default::default() };
    let attached = scope.docker.attach_container(&id, Some(options)).await?;
    scope.start_container(&id).await.map(|()| (id, attached))
}

/// Creates and starts a container on its networks. Returns its id and the addresses it got.
pub(super) async fn start(
    scope: &Scope,
    name: &str,
    mut body: ContainerCreateBody,
    networks: Networks,
) -> Result<(String, NetworkSettings), Error> {
    let mut endpoints = networks.into_iter().map(|(network, aliases)| {
        (network, EndpointSettings { aliases: Some(aliases.into_iter().collect()), ..Default::default() })
    });
    // Before API 1.44 a container is created on one network only.
    if let Some((network, endpoint)) = endpoints.next() {
        body.host_config.get_or_insert_default().network_mode = Some(network.clone());
        body.networking_config =
            Some(NetworkingConfig { endpoints_config: Some([(network, endpoint)].into()) });
    }
    let id = scope.create_container(name, body).await?;
    for (network, endpoint) in endpoints {
        let request = NetworkConnectRequest { container: id.clone(), endpoint_config: Some(endpoint) };
        scope.docker.connect_network(&network, request).await?;
    }
    scope.start_container(&id).await?;
    let settings = super::engine::inspect(&scope.docker, &id).await?.network_settings.unwrap_or_default();
    Ok((id, settings))
}

pub(super) fn addresses(settings: &NetworkSettings) -> Vec<IpAddr> {
    let endpoints = settings.networks.iter().flat_map(HashMap::values);
    let mut addresses: Vec<_> = endpoints.filter_map(|it| it.ip_address.as_ref()?.parse().ok()).collect();
    addresses.sort();
    addresses
}

/// What an agent printed, as a sentence to append to an error. It prints only when it fails.
pub(super) async fn last_words(scope: &Scope, id: &str) -> String {
    let options = LogsOptions { stdout: true, stderr: true, tail: "5".to_owned(), ..Default::default() };
    let lines = scope.docker.logs(id, Some(options)).map_ok(|line| line.to_string());
    let printed: String = lines.filter_map(|line| std::future::ready(line.ok())).collect().await;
    if printed.is_empty() { printed } else { format!("\nThe agent said: {}", printed.trim()) }
}
