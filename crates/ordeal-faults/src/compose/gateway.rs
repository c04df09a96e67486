//! Starts a copy's gateway, and connects to it.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use bollard::errors::Error;
use bollard::models::{ContainerCreateBody, HostConfig, Mount, PortBinding};
use futures_util::TryStreamExt;
use ordeal_agent::launch::GATEWAY_PORT;
use ordeal_agent::{Gateway, Launch};
use tokio_util::io::StreamReader;

use super::agent::{addresses, container, last_words, start, start_attached, with_input};
use super::engine::failed;
use super::prepared::Prepared;
use super::scope::Scope;
use crate::agent::GATEWAY_HOST;
use crate::{RuntimeError, loopback};

const UP_WITHIN: Duration = Duration::from_secs(30);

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
