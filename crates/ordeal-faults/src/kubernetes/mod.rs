//! Runs the app in a namespace of a Kubernetes cluster. `docs/kubernetes.md` is the manual.
//!
//! [`runtime_for`](crate::runtime_for) gives the runtime. As with any user of `kube`, your own program
//! turns on one of the version features of `k8s-openapi`.

mod admission;
mod agents;
mod api;
mod chaos;
mod claims;
mod copy;
mod exec;
mod faults;
mod forward;
pub mod job;
mod kubeconfig;
mod layout;
mod life;
mod logs;
mod manifests;
mod members;
mod namespace;
mod pod;
mod pods;
mod private;
mod probe;
mod run;
mod secrets;
mod sidecar;
mod start;
mod streams;
mod tls;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use async_trait::async_trait;
use ordeal_core::config::KubernetesConfig;
use ordeal_core::template::Template;
use ordeal_core::{Config, Fault, FaultKind};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::api::Cluster;
use self::copy::Copy;
use self::layout::Layout;
use self::namespace::Namespaces;
use self::private::Consent;
use self::run::{Run, Source};
use crate::agent::cannot_seal;
use crate::damage::Outstanding;
use crate::diagnosis::{Findings, Health};
use crate::environment::render;
use crate::links::{Links, Settings};
use crate::{App, Runtime, RuntimeError, Service, agent, random_hex};

const SEAL_NEEDS_AGENT: &str = "the seal takes the agent. Write its image with `ordeal agent-image`, and name it \
                                as `agent_image` under [kubernetes]";

/// Removes the namespaces and Chaos Mesh objects of runs that have not been heard of for two minutes,
/// and returns one line for each. It looks only where this configuration would run.
pub(crate) async fn clean(config: &KubernetesConfig) -> Result<Vec<String>, RuntimeError> {
    let cluster = Cluster::connect(optional(&config.context)?).await?;
    match attached_namespace(config)? {
        Some(attached) => chaos::remove_dead(&cluster, &attached).await,
        None => namespace::remove_dead(&cluster).await,
    }
}

pub(crate) async fn diagnose(findings: &mut Findings, config: Option<&KubernetesConfig>) {
    let Some(config) = config else {
        return findings.add(
            "cluster",
            Health::Missing,
            "none is named; add [kubernetes] with a `context` to the configuration",
        );
    };
    let version = async {
        let answer = Cluster::connect(optional(&config.context)?).await?.get("/version").await;
        answer.map_err(|refusal| refusal.during("ask for its version"))
    };
    findings.require("cluster", version.await, |version| {
        format!("Kubernetes {}", api::text(&version["gitVersion"]))
    });
    if config.agent_image.is_none() && config.namespace.is_none() {
        findings.add("agent", Health::Limited, SEAL_NEEDS_AGENT);
    }
}

pub(crate) struct KubernetesRuntime {
    run: Arc<Run>,
    _end_on_drop: DropGuard,
}

/// A value that is set and blank must not pass for one that is absent.
fn optional(template: &Option<Template>) -> Result<Option<String>, RuntimeError> {
    let Some(template) = template else { return Ok(None) };
    match render(template)?.trim() {
        "" => {
            Err(RuntimeError::Invalid(format!("`{template}` under [kubernetes] is empty; give it a value")))
        }
        text => Ok(Some(text.to_owned())),
    }
}

fn attached_namespace(config: &KubernetesConfig) -> Result<Option<String>, RuntimeError> {
    optional(&config.namespace)?.map(api::require_namespace_name).transpose()
}

fn consent(config: &Config) -> Consent {
    let commands =
        config.command_faults().iter().flat_map(|it| [&it.inject, &it.heal].into_iter().chain(&it.proof));
    Consent {
        outside: config.outside().clone(),
        commands: commands.flatten().map(|word| format!("{word} ")).collect(),
    }
}

impl KubernetesRuntime {
    /// Reads the manifests, or the namespace to attach to. It changes nothing.
    pub(crate) async fn resolve(config: &Config, directory: &Path) -> Result<Self, RuntimeError> {
        let own = config.kubernetes().ok_or_else(|| {
            let file = &config.source().name;
            RuntimeError::Invalid(format!(
                "{file} has no [kubernetes]; add it, with `manifests` or `namespace`"
            ))
        })?;
        let (context, agent_image) = (optional(&own.context)?, optional(&own.agent_image)?);
        kubeconfig::require_context(context.as_deref())?;
        let (mut notes, mut pod_security) = (Vec::new(), serde_json::Map::new());
        let (source, layout, cluster) = match attached_namespace(own)? {
            Some(namespace) => {
                let cluster = Cluster::connect(context.clone()).await?;
                let layout = Layout::of_namespace(&cluster, &namespace).await?;
                notes.push(format!(
                    "Ordeal is attached to the namespace {namespace}, so state is not reset between attempts. \
                     Each pass has new values, and rows that were already untrue are not counted."
                ));
                if !layout.unknown_secrets.is_empty() {
                    notes.push(format!(
                        "No logs are collected, since the values of these could not be masked: {}. \
                         Grant `get` on secrets, and `list` on configmaps.",
                        layout.unknown_secrets.join(", ")
                    ));
                }
                (Source::Attached(namespace), layout, Some(cluster))
            }
            None => {
                let objects = manifests::read(directory, own.manifests.iter().map(|path| path.as_str()))?;
                let layout = Layout::of_manifests(&objects)?;
                pod_security = admission::labels(&objects);
                (Source::Manifests(private::keep(objects, &consent(config), &mut notes)?), layout, None)
            }
        };
        notes.push(match agent_image {
            Some(_) => "Each pod has Ordeal's agent as a sidecar, and its containers share their processes."
                .to_owned(),
            None => "No agent rides along, so calls and spans are not seen, and no fault strikes a call."
                .to_owned(),
        });
        if !config.stubs().is_empty() && matches!(source, Source::Attached(_)) {
            return Err(RuntimeError::Invalid(
                "an attached namespace calls the real hosts, and never a [[stub]]; use `manifests`, or remove the stubs".to_owned(),
            ));
        }
        let seen_links = Arc::new(Links::new(Settings::read(config, directory)?));
        let seal =
            agent::seal(config.outside(), &seen_links).filter(|_| matches!(source, Source::Manifests(_)));
        if seal.is_some() && agent_image.is_none() {
            notes.push(format!("The app cannot be started: {SEAL_NEEDS_AGENT}."));
        }
        let links = match &own.links[..] {
            [] => layout.likely_links(),
            named => named.iter().map(|link| layout.require_link(link)).collect::<Result<_, _>>()?,
        };
        if own.chaos_mesh && agent_image.is_none() && links.is_empty() {
            notes.push(
                "No link between services is known, so none is damaged; list them as `links`.".to_owned(),
            );
        }
        let run = Run {
            id: random_hex(namespace::RUN_DIGITS)?,
            seal,
            seen_links,
            probed: OnceCell::new(),
            chaos_mesh: own.chaos_mesh,
            pod_security,
            heals_here: config.command_faults().iter().any(|fault| fault.service.is_none()),
            kubeconfigs: Mutex::default(),
            start_within: config.app().start_within,
            opentelemetry: config.app().opentelemetry,
            notes: notes.into(),
            cluster: OnceCell::new_with(cluster),
            namespaces: Namespaces::default(),
            made: AtomicU32::new(0),
            chaos: Outstanding::default(),
            beyond_chaos_mesh: Mutex::default(),
            ended: CancellationToken::new(),
            source,
            layout,
            context,
            agent_image,
            links,
        };
        Ok(Self { _end_on_drop: run.ended.clone().drop_guard(), run: Arc::new(run) })
    }
}

#[async_trait]
impl Runtime for KubernetesRuntime {
    fn services(&self) -> Vec<Service> {
        self.run.layout.services()
    }

    fn notes(&self) -> Vec<String> {
        self.run.notes.lock().clone()
    }

    fn secrets(&self) -> Vec<String> {
        self.run.layout.secrets()
    }

    fn variable(&self, service: &str, name: &str) -> Option<String> {
        self.run.layout.workload(service)?.environment.get(name).cloned()
    }

    /// Where the agent rides along, the sweep finds the links by itself.
    fn offers(&self) -> Vec<Fault> {
        let links = self.run.links.iter().filter(|_| self.run.agent_image.is_none());
        let faults = |(caller, callee): &(String, String)| {
            [FaultKind::Partition, FaultKind::Latency].map(|kind| Fault::on_link(kind, caller, callee))
        };
        links.flat_map(faults).collect()
    }

    fn is_fresh(&self) -> bool {
        matches!(self.run.source, Source::Manifests(_))
    }

    fn adjustments(&self) -> Vec<String> {
        self.run.seen_links.adjustments()
    }

    async fn start(&self) -> Result<Arc<dyn App>, RuntimeError> {
        // A NetworkPolicy could neither hold back look-ups nor say which calls it had refused.
        if self.run.seal.is_some() && self.run.agent_image.is_none() {
            return Err(cannot_seal(SEAL_NEEDS_AGENT));
        }
        Ok(Arc::new(Copy::start(self.run.clone()).await?))
    }

    async fn shutdown(&self) -> Result<(), RuntimeError> {
        // A Chaos Mesh object goes before its namespace, or it could never recover.
        let healed = self.run.chaos.heal_all().await;
        self.run.ended.cancel();
        let kubeconfigs = self.run.kubeconfigs.lock().take();
        if let Some(kubeconfigs) = kubeconfigs {
            kubeconfigs.remove().await;
        }
        match self.run.cluster.get() {
            Some(cluster) => healed.and(self.run.namespaces.remove_all(cluster).await),
            None => healed,
        }
    }
}
