//! One service of the project.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use bollard::models::{ContainerCreateBody, HealthConfig};
use serde_json::Value;

use super::fields::{self, Fields};
use super::mounts::{self, Declared, InlineFile, MountSpec};
use super::networks::Attachment;
use super::settings;
use crate::RuntimeError;

const MAX_REPLICAS: i64 = 100;
/// Each port is probed until its service listens, and a range may hold thousands.
const MOST_PORTS_OF_A_RANGE: usize = 16;

/// Settings that cannot matter inside a copy, or that Compose has already acted on.
const SETTLED: [&str; 7] = ["attach", "develop", "env_file", "extends", "logging", "profiles", "label_file"];

#[derive(Clone)]
pub(in crate::compose) struct ServiceSpec {
    pub name: String,
    pub image: Option<String>,
    /// The `build` section as Compose printed it.
    pub build: Option<Value>,
    pub platform: Option<String>,
    pub pull: Pull,
    pub replicas: usize,
    pub aliases: BTreeSet<String>,
    pub attachment: Attachment,
    /// Other services, and the further name under which this one reaches each.
    pub links: Vec<(String, String)>,
    pub needs: BTreeMap<String, Need>,
    pub restart: Restart,
    pub health: HealthConfig,
    /// The TCP ports that it says it listens on.
    pub ports: BTreeSet<u16>,
    /// Its own port behind each port of the host. A copy publishes none.
    pub published: BTreeMap<u16, u16>,
    pub mounts: Vec<MountSpec>,
    /// Services whose mounts it also has, and whether only to read.
    pub volumes_from: Vec<(String, bool)>,
    pub files: Vec<InlineFile>,
    /// The service whose processes it sees.
    pub pid_of: Option<String>,
    /// The service whose shared memory it uses.
    pub ipc_of: Option<String>,
    pub environment: BTreeMap<String, String>,
    /// Variables that are named without a value, which takes away the image's.
    pub unset: Vec<String>,
    pub stop_within: Duration,
    pub container: ContainerCreateBody,
    /// The settings that belong to the network namespace, and so to the holder.
    pub holder: ContainerCreateBody,
}

/// When its image is pulled, unless it is built.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::compose) enum Pull {
    Never,
    Missing,
    Always,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::compose) struct Need {
    pub condition: Condition,
    pub required: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::compose) enum Condition {
    Started,
    Healthy,
    Completed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::compose) enum Restart {
    Never,
    Always,
    OnFailure { limit: Option<u32> },
}

impl ServiceSpec {
    pub(super) fn read(
        name: String,
        mut fields: Fields,
        declared: &Declared,
        notes: &mut Vec<String>,
    ) -> Result<Self, RuntimeError> {
        let (image, build) = (fields.text("image"), fields.take("build"));
        if image.is_none() && build.is_none() {
            return Err(fields.invalid("image", "is missing, and so is build; Ordeal runs only containers"));
        }
        let pull = match fields.text("pull_policy").unwrap_or_default().as_str() {
            "never" => Pull::Never,
            "" | "missing" | "if_not_present" | "build" => Pull::Missing,
            // Also `daily` and the like, since Ordeal's pulls leave no date on the tag.
            _ => Pull::Always,
        };
        let mut deploy = fields.section("deploy");
        let replicas = deploy.number("replicas")?.or(fields.number("scale")?).unwrap_or(1);
        if !(0..=MAX_REPLICAS).contains(&replicas) {
            return Err(deploy.invalid("replicas", &format!("is {replicas}; the most is {MAX_REPLICAS}")));
        }
        if !fields.items("pre_start").is_empty() && replicas > 0 {
            let fix = "is not supported, and the service would start unprepared; make each hook a service \
                       that it depends on with `condition: service_completed_successfully`";
            return Err(fields.invalid("pre_start", fix));
        }
        let (pid_of, ipc_of) = (shared(&mut fields, "pid", notes)?, shared(&mut fields, "ipc", notes)?);
        let holder = settings::holder(&mut fields);
        let (mounts, files) = mounts::read(&mut fields, declared, notes)?;
        let ports = ports(&mut fields);
        let mut spec = Self {
            image,
            build,
            platform: fields.text("platform"),
            pull,
            replicas: replicas as usize,
            aliases: fields.text("container_name").into_iter().chain(holder.hostname.clone()).collect(),
            attachment: Attachment::read(&mut fields, notes)?,
            links: fields.texts("links").iter().map(|link| link_of(link)).collect(),
            needs: needs(&mut fields),
            restart: restart(&mut fields, &mut deploy, notes)?,
            health: health(fields.section("healthcheck"))?,
            published: ports.iter().filter_map(|(own, host)| Some(((*host)?, *own))).collect(),
            ports: ports.into_iter().map(|(own, _)| own).collect(),
            mounts,
            volumes_from: mounts::inherited(&mut fields)?,
            files,
            unset: fields.valueless("environment"),
            environment: fields.pairs("environment").into_iter().collect(),
            stop_within: fields.duration("stop_grace_period")?.unwrap_or(Duration::from_secs(10)),
            container: settings::container(&mut fields, &mut deploy, notes)?,
            holder,
            pid_of,
            ipc_of,
            name,
        };
        settings::split_sysctls(&mut fields, &mut spec.container, &mut spec.holder);
        spec.add_implied_needs();
        // A proxy of the user's that reads them would send real traffic to the copy.
        fields.discard(&["labels"]);
        fields.discard(&SETTLED);
        deploy.finish(notes);
        fields.finish(notes);
        Ok(spec)
    }

    fn add_implied_needs(&mut self) {
        let sharing = if let Attachment::Shared(owner) = &self.attachment { Some(owner) } else { None };
        let linked = self.links.iter().map(|(service, _)| service);
        let lending = self.volumes_from.iter().map(|(service, _)| service);
        for service in linked.chain(lending).chain(&self.pid_of).chain(&self.ipc_of).chain(sharing) {
            let need = Need { condition: Condition::Started, required: true };
            self.needs.entry(service.clone()).or_insert(need);
        }
    }

    pub(in crate::compose) fn instances(&self) -> Vec<String> {
        match self.replicas {
            1 => vec![self.name.clone()],
            replicas => (1..=replicas).map(|replica| format!("{}#{replica}", self.name)).collect(),
        }
    }
}

/// Takes `pid` or `ipc` if it names a service, and leaves a plain mode for the engine.
fn shared(fields: &mut Fields, key: &str, notes: &mut Vec<String>) -> Result<Option<String>, RuntimeError> {
    let mode = fields.peek(key).unwrap_or_default();
    if mode.starts_with("container:") {
        return Err(fields.invalid(key, "names a container outside the project; use service:NAME"));
    }
    if mode == "host" {
        fields.discard(&[key]);
        notes.push(format!("{}.{key} is private instead of the host's.", fields.path()));
    }
    let owner = mode.strip_prefix("service:").map(str::to_owned);
    if owner.is_some() {
        fields.discard(&[key]);
    }
    Ok(owner)
}

fn link_of(link: &str) -> (String, String) {
    let (service, alias) = link.split_once(':').unwrap_or((link, link));
    (service.to_owned(), alias.to_owned())
}

fn needs(fields: &mut Fields) -> BTreeMap<String, Need> {
    let need = |mut need: Fields| Need {
        condition: match need.text("condition").as_deref() {
            Some("service_healthy") => Condition::Healthy,
            Some("service_completed_successfully") => Condition::Completed,
            _ => Condition::Started,
        },
        required: need.flag("required").unwrap_or(true),
    };
    fields.sections("depends_on").into_iter().map(|(service, fields)| (service, need(fields))).collect()
}

fn restart(
    fields: &mut Fields,
    deploy: &mut Fields,
    notes: &mut Vec<String>,
) -> Result<Restart, RuntimeError> {
    let short = fields.text("restart").unwrap_or_default();
    let (mut policy, limit) = short.split_once(':').unwrap_or((&short, ""));
    let mut limit = limit.parse().ok();
    let mut long = deploy.section("restart_policy");
    let condition = long.text("condition");
    if let Some(condition) = &condition {
        policy = condition;
        limit = long.number("max_attempts")?.and_then(|attempts| attempts.try_into().ok());
    }
    long.finish(notes);
    Ok(match policy {
        "always" | "unless-stopped" | "any" => Restart::Always,
        "on-failure" => Restart::OnFailure { limit: limit.filter(|limit| *limit > 0) },
        _ => Restart::Never,
    })
}

fn health(mut check: Fields) -> Result<HealthConfig, RuntimeError> {
    let test = match check.take("test") {
        _ if check.flag("disable") == Some(true) => Some(vec!["NONE".to_owned()]),
        Some(line @ Value::String(_)) => fields::text(&line).map(|line| vec!["CMD-SHELL".to_owned(), line]),
        other => other.map(|words| fields::texts(Some(words))),
    };
    let nanos = |time: Duration| time.as_nanos().try_into().unwrap_or(i64::MAX);
    let (interval, timeout) = (check.duration("interval")?.map(nanos), check.duration("timeout")?.map(nanos));
    Ok(HealthConfig { test, interval, timeout, ..HealthConfig::default() })
}

/// Each TCP port, and the host's port that leads to it.
fn ports(fields: &mut Fields) -> Vec<(u16, Option<u16>)> {
    let number = |value: &Value| fields::text(value)?.parse().ok();
    let ports_of = |entry: &Value| match entry.get("target") {
        Some(_) if entry["protocol"].as_str().is_some_and(|protocol| protocol != "tcp") => None,
        Some(target) => Some(vec![(number(target)?, number(&entry["published"]))]),
        None => {
            let short = fields::text(entry)?;
            let mut parts = short.trim_end_matches("/tcp").rsplit(':').map(range);
            let (own, mut host) = (parts.next()??, parts.next().flatten().into_iter().flatten());
            Some(own.take(MOST_PORTS_OF_A_RANGE).map(|own| (own, host.next())).collect())
        }
    };
    [fields.items("ports"), fields.items("expose")].iter().flatten().filter_map(ports_of).flatten().collect()
}

fn range(ports: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = ports.split_once('-').unwrap_or((ports, ports));
    Some(first.parse().ok()?..=last.parse().ok()?)
}
