//! Starts containers that run the agent.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use bollard::container::AttachContainerResults;
use bollard::errors::Error;
use bollard::models::{
    ContainerCreateBody, EndpointSettings, HostConfig, HostConfigLogConfig, Mount, NetworkConnectRequest,
    NetworkSettings, NetworkingConfig, PortBinding,
};
use bollard::query_parameters::{AttachContainerOptions, LogsOptions};
use futures_util::{StreamExt, TryStreamExt};
use ordeal_agent::launch::GATEWAY_PORT;
use ordeal_agent::{Gateway, Launch};
use tokio_util::io::StreamReader;

use super::engine::failed;
use super::runtime::Prepared;
use super::scope::Scope;
use crate::agent::GATEWAY_HOST;
use crate::{RuntimeError, loopback};

const UP_WITHIN: Duration = Duration::from_secs(30);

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

/// Starts a copy's gateway on all its networks. Returns its container's id, its addresses and a client.
pub(super) async fn start_gateway(
    prepared: &Prepared,
    scope: &Scope,
    networks: &BTreeMap<String, String>,
    mounts: Vec<Mount>,
) -> Result<(String, Vec<IpAddr>, Gateway), RuntimeError> {
    let run = &prepared.run;
    let port = format!("{GATEWAY_PORT}/tcp");
    let loopback = PortBinding { host_ip: Some(Ipv4Addr::LOCALHOST.to_string()), host_port: None };
    let host = HostConfig {
        port_bindings: run.engine.is_local.then(|| HashMap::from([(port.clone(), Some(vec![loopback]))])),
        mounts: Some(mounts),
        ..Default::default()
    };
    let body = ContainerCreateBody {
        exposed_ports: Some(vec![port.clone()]),
        host_config: Some(host),
        ..Default::default()
    };
    let body = container(&prepared.agent_image, Launch::gateway(&run.token), body);

    // A port is published only through a network that is not internal, so such a one comes first.
    let (internal, mut joined): (Vec<_>, Vec<_>) =
        networks.iter().partition(|(network, _)| run.project.model.networks.get(*network) == Some(&true));
    joined.extend(internal);
    let joined =
        joined.into_iter().map(|(_, name)| (name.clone(), [GATEWAY_HOST.to_owned()].into())).collect();
    let (id, settings) =
        start(scope, "gateway", body, joined).await.map_err(|error| failed("start the gateway", &error))?;

    let addresses = addresses(&settings);
    let port = match run.engine.is_local {
        true => settings.ports.and_then(|mut ports| ports.remove(&port)??.pop()?.host_port?.parse().ok()),
        false => {
            Some(bridge(prepared, scope, &id).await.map_err(|error| failed("reach the gateway", &error))?)
        }
    };
    let mut cause = "the engine published no port".to_owned();
    if let Some(port) = port {
        let gateway = Gateway::new(SocketAddr::from((Ipv4Addr::LOCALHOST, port)), run.token.clone());
        match gateway.wait_until_up(UP_WITHIN).await {
            Ok(()) => return Ok((id, addresses, gateway)),
            Err(error) => cause = error.to_string(),
        }
    }
    Err(RuntimeError::Unavailable(format!(
        "Ordeal's gateway does not answer on 127.0.0.1: {cause}.{}",
        last_words(scope, &id).await
    )))
}

/// Opens a port on this machine that leads to a gateway through the engine's API, for as long as the copy lasts.
async fn bridge(prepared: &Prepared, scope: &Scope, gateway: &str) -> Result<u16, Error> {
    let mut body = container(&prepared.agent_image, Launch::bridge(), with_input(HostConfig::default()));
    let host = body.host_config.get_or_insert_default();
    // What it prints is the app's traffic, which the engine must not write to a log.
    (host.network_mode, host.log_config, body.network_disabled) =
        (Some(format!("container:{gateway}")), None, None);
    let (_, attached) = start_attached(scope, "bridge", body).await?;
    let output = attached.output.map_ok(|chunk| chunk.into_bytes()).map_err(std::io::Error::other);
    let (listener, pipe) = (loopback::listen()?, tokio::io::join(StreamReader::new(output), attached.input));
    let port = listener.local_addr()?.port();
    tokio::spawn(ordeal_agent::bridge::send(listener, pipe));
    Ok(port)
}

/// What an agent printed, as a sentence to append to an error. It prints only when it fails.
pub(super) async fn last_words(scope: &Scope, id: &str) -> String {
    let options = LogsOptions { stdout: true, stderr: true, tail: "5".to_owned(), ..Default::default() };
    let lines = scope.docker.logs(id, Some(options)).map_ok(|line| line.to_string());
    let printed: String = lines.filter_map(|line| std::future::ready(line.ok())).collect().await;
    if printed.is_empty() { printed } else { format!("\nThe agent said: {}", printed.trim()) }
}
