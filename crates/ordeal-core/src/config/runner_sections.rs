//! The sections of the runners other than Compose.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Located;
use super::parse::format::{DataPath, Links, LocatedCommand, Name};
use crate::template::Template;

/// `[[process]]`: a service that runs as a plain process.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ProcessConfig {
    /// The host name that operations and tables use.
    #[serde(with = "Name")]
    pub name: Located<String>,
    /// The program and its arguments.
    #[serde(with = "LocatedCommand")]
    pub run: Located<Vec<Template>>,
    /// Further environment variables. They can use {port}, {data}, {PEER} and {PEER_port}.
    #[serde(default)]
    pub env: IndexMap<String, Located<Template>>,
    /// Where it runs, relative to the configuration.
    pub directory: Option<String>,
    /// The ports that URLs name. Without any it has one, to which every port leads.
    #[serde(default)]
    #[schemars(inner(range(min = 1)))]
    pub ports: Vec<u16>,
    /// The path under which tables and commands name its data folder.
    #[serde(default = "usual_data", with = "DataPath")]
    pub data: String,
    /// Processes that must be ready, or have finished, before it first starts.
    #[serde(default)]
    pub needs: Vec<Located<String>>,
    /// A command that exits 0 once it is ready.
    #[serde(default, with = "LocatedCommand")]
    pub health: Option<Located<Vec<Template>>>,
    /// Whether it is started again when it fails by itself.
    #[serde(default)]
    pub restart: bool,
}

fn usual_data() -> String {
    "/data".to_owned()
}

/// What a placeholder of a `[[process]]` stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProcessValue {
    /// Its data folder.
    Data,
    /// The number of a port.
    Port {
        /// The process that listens on it.
        process: String,
        /// Its place among that process's ports.
        index: usize,
    },
    /// The host and first port of this process.
    Address(String),
}

impl ProcessConfig {
    /// Every template in it, with its place.
    pub fn templates(&self) -> impl Iterator<Item = Located<&Template>> {
        let commands = self.health.iter().chain([&self.run]);
        let words = commands.flat_map(|it| it.iter().map(|value| Located { value, span: it.span.clone() }));
        words.chain(self.env.values().map(|it| Located { value: &it.value, span: it.span.clone() }))
    }

    /// The placeholders that it can use, among these processes.
    pub fn values(&self, all: &[Self]) -> IndexMap<String, ProcessValue> {
        let ports = |prefix: &str, of: &Self| {
            let port = |index| ProcessValue::Port { process: of.name.value.clone(), index };
            let numbered = of.ports.iter().enumerate();
            let numbered = numbered.map(|(index, number)| (format!("{prefix}port_{number}"), port(index)));
            [(format!("{prefix}port"), port(0))].into_iter().chain(numbered).collect::<Vec<_>>()
        };
        let mut values = IndexMap::new();
        for peer in all {
            let name = peer.name.replace('-', "_");
            values.extend(ports(&format!("{name}_"), peer));
            values.insert(name, ProcessValue::Address(peer.name.value.clone()));
        }
        values.extend(ports("", self));
        values.insert("data".to_owned(), ProcessValue::Data);
        values
    }
}

/// `[kubernetes]`: the app on Kubernetes.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct KubernetesConfig {
    /// Files and folders to apply into a throwaway namespace. There are none when attaching.
    #[serde(default)]
    #[schemars(length(min = 1))]
    pub manifests: Vec<Located<String>>,
    /// The running namespace to attach to.
    pub namespace: Option<Template>,
    /// The kubeconfig context. Attaching always has one.
    pub context: Option<Template>,
    /// The agent's image, as the cluster names it.
    pub agent_image: Option<Template>,
    /// Whether Chaos Mesh injects the faults that it can.
    #[serde(default)]
    pub chaos_mesh: bool,
    /// Callers and their callees, for when no agent sees the calls, such as "orders -> payments".
    #[serde(default, with = "Links")]
    pub links: Vec<Located<(String, String)>>,
}
