//! The settings of a service that go to the engine as they are.

use std::collections::HashMap;

use bollard::models::{ContainerCreateBody, DeviceMapping, DeviceRequest, HostConfig, ResourcesUlimits};
use serde_json::Value;

use super::fields::{self, Fields};
use crate::RuntimeError;

pub(super) fn holder(fields: &mut Fields) -> ContainerCreateBody {
    let host = HostConfig {
        dns: Some(fields.texts("dns")),
        dns_options: Some(fields.texts("dns_opt")),
        dns_search: Some(fields.texts("dns_search")),
        extra_hosts: Some(extra_hosts(fields)),
        ..HostConfig::default()
    };
    ContainerCreateBody {
        hostname: fields.text("hostname"),
        domainname: fields.text("domainname"),
        host_config: Some(host),
        ..ContainerCreateBody::default()
    }
}

pub(super) fn container(
    fields: &mut Fields,
    deploy: &mut Fields,
    notes: &mut Vec<String>,
) -> Result<ContainerCreateBody, RuntimeError> {
    let mut resources = deploy.section("resources");
    let (mut limits, mut reservations) = (resources.section("limits"), resources.section("reservations"));
    let (devices, device_requests) = devices(fields);
    let mut security_opt = security_options(fields, notes);
    // The engine does not know this option. Clients send two empty lists for it.
    let no_paths =
        security_opt.extract_if(.., |option| option == "systempaths=unconfined").last().map(|_| Vec::new());
    let host = HostConfig {
        annotations: Some(fields.pairs("annotations").into_iter().collect()),
        cap_add: Some(fields.texts("cap_add")),
        cap_drop: Some(fields.texts("cap_drop")),
        cgroup_parent: fields.text("cgroup_parent"),
        cgroupns_mode: fields.text("cgroup").and_then(|mode| mode.parse().ok()),
        cpu_period: fields.number("cpu_period")?,
        cpu_quota: fields.number("cpu_quota")?,
        cpu_shares: fields.number("cpu_shares")?,
        cpuset_cpus: fields.text("cpuset"),
        device_cgroup_rules: Some(fields.texts("device_cgroup_rules")),
        device_requests,
        devices: Some(devices),
        group_add: Some(fields.texts("group_add")),
        init: fields.flag("init"),
        ipc_mode: fields.text("ipc"),
        masked_paths: no_paths.clone(),
        memory: limits.bytes("memory")?.or(fields.bytes("mem_limit")?),
        memory_reservation: reservations.bytes("memory")?.or(fields.bytes("mem_reservation")?),
        memory_swap: fields.bytes("memswap_limit")?,
        memory_swappiness: fields.number("mem_swappiness")?,
        nano_cpus: limits.nano_cpus("cpus")?.or(fields.nano_cpus("cpus")?),
        oom_kill_disable: fields.flag("oom_kill_disable"),
        oom_score_adj: fields.number("oom_score_adj")?,
        pids_limit: limits.number("pids")?.or(fields.number("pids_limit")?),
        privileged: fields.flag("privileged"),
        readonly_paths: no_paths,
        readonly_rootfs: fields.flag("read_only"),
        runtime: fields.text("runtime"),
        security_opt: Some(security_opt),
        shm_size: fields.bytes("shm_size")?,
        storage_opt: Some(fields.pairs("storage_opt").into_iter().collect()),
        tmpfs: Some(tmpfs(fields)),
        ulimits: Some(ulimits(fields)),
        userns_mode: fields.text("userns_mode"),
        uts_mode: fields.text("uts"),
        ..HostConfig::default()
    };
    for rest in [limits, reservations, resources] {
        rest.finish(notes);
    }
    // The engine takes a list of one empty word, not an empty list, to clear the image's entrypoint.
    let cleared = |words: Vec<String>| if words.is_empty() { vec![String::new()] } else { words };
    Ok(ContainerCreateBody {
        cmd: fields.words("command")?,
        entrypoint: fields.words("entrypoint")?.map(cleared),
        open_stdin: fields.flag("stdin_open"),
        stop_signal: fields.text("stop_signal"),
        tty: fields.flag("tty"),
        user: fields.text("user"),
        working_dir: fields.text("working_dir"),
        host_config: Some(host),
        ..ContainerCreateBody::default()
    })
}

pub(super) fn split_sysctls(
    fields: &mut Fields,
    container: &mut ContainerCreateBody,
    holder: &mut ContainerCreateBody,
) {
    let (network, others) =
        fields.pairs("sysctls").into_iter().partition(|(name, _)| name.starts_with("net."));
    holder.host_config.get_or_insert_default().sysctls = Some(network);
    container.host_config.get_or_insert_default().sysctls = Some(others);
}

fn extra_hosts(fields: &mut Fields) -> Vec<String> {
    match fields.take("extra_hosts") {
        Some(Value::Object(hosts)) => hosts
            .into_iter()
            .flat_map(|(host, addresses)| {
                fields::texts(Some(addresses)).into_iter().map(move |address| format!("{host}:{address}"))
            })
            .collect(),
        other => fields::texts(other).iter().map(|entry| entry.replacen('=', ":", 1)).collect(),
    }
}

/// Those with a path, and a request for those with a name in the Container Device Interface.
fn devices(fields: &mut Fields) -> (Vec<DeviceMapping>, Option<Vec<DeviceRequest>>) {
    let (mut devices, mut named) = (Vec::new(), Vec::new());
    for entry in fields.items("devices") {
        let parts: Vec<String> = match fields::text(&entry) {
            Some(short) => short.split(':').map(str::to_owned).collect(),
            None => ["source", "target", "permissions"]
                .iter()
                .map_while(|key| fields::text(&entry[key]))
                .collect(),
        };
        let Some(source) = parts.first() else { continue };
        if !source.starts_with('/') && source.contains('=') {
            named.push(source.clone());
            continue;
        }
        devices.push(DeviceMapping {
            path_on_host: Some(source.clone()),
            path_in_container: Some(parts.get(1).unwrap_or(source).clone()),
            cgroup_permissions: Some(parts.get(2).map_or("rwm", String::as_str).to_owned()),
        });
    }
    let request =
        |ids| DeviceRequest { driver: Some("cdi".to_owned()), device_ids: Some(ids), ..Default::default() };
    (devices, (!named.is_empty()).then(|| vec![request(named)]))
}

fn security_options(fields: &mut Fields, notes: &mut Vec<String>) -> Vec<String> {
    let (profiles, options): (Vec<_>, _) = fields.texts("security_opt").into_iter().partition(|option| {
        option.starts_with("seccomp") && !option.ends_with("unconfined") && !option.ends_with("builtin")
    });
    if !profiles.is_empty() {
        notes.push(format!("The seccomp profile in {}.security_opt is not applied.", fields.path()));
    }
    options
}

fn tmpfs(fields: &mut Fields) -> HashMap<String, String> {
    let split = |entry: &String| {
        let (path, options) = entry.split_once(':').unwrap_or((entry, ""));
        (path.to_owned(), options.to_owned())
    };
    fields.texts("tmpfs").iter().map(split).collect()
}

fn ulimits(fields: &mut Fields) -> Vec<ResourcesUlimits> {
    let Some(Value::Object(limits)) = fields.take("ulimits") else { return Vec::new() };
    let bound = |limit: &Value, key| fields::text(limit.get(key).unwrap_or(limit))?.parse().ok();
    limits
        .into_iter()
        .map(|(name, limit)| ResourcesUlimits {
            name: Some(name),
            soft: bound(&limit, "soft"),
            hard: bound(&limit, "hard"),
        })
        .collect()
}
