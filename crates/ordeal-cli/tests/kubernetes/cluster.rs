//! The test cluster. Nothing here ever uses the current context.

use std::process::Command;
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use ordeal_core::config::Runner::Kubernetes;

use crate::runners;
use crate::support::{Folder, repository, run};

pub(crate) const AGENT: &str = "agent_image = \"localhost/ordeal-agent:test\"";

/// Without the agent there is no seal.
pub(crate) const OPEN: &str = "[outside]\nallow = ['*']";

/// Whether Chaos Mesh's CRDs are installed. One test removes them for a while.
pub(crate) static CRDS: RwLock<bool> = RwLock::new(false);

fn context() -> String {
    std::env::var("ORDEAL_TEST_CONTEXT").expect("run these with `cargo xtask test --kubernetes`")
}

pub(crate) fn is_our_own() -> bool {
    context() == "ordeal-test"
}

pub(crate) fn kubectl(arguments: &[&str]) -> String {
    run(Command::new("kubectl").args(["--context", &context()]).args(arguments), 0).0
}

pub(crate) fn app(fixture: &str, variant: &'static str) -> Folder {
    context();
    runners::app(fixture, Kubernetes, variant)
}

/// Runs a script beside the app, and gives all that was printed.
#[track_caller]
pub(crate) fn observe(folder: &Folder, script: &str, exit_code: i32) -> String {
    folder.text(&["observe", "--trust-command", "--", "sh", "-ec", script], exit_code)
}

pub(crate) fn crds() -> String {
    let loose = repository().join("fixtures/kubernetes/loose-crds.yaml");
    match std::env::var("ORDEAL_CHAOS_MESH_CRDS") {
        Ok(real) => {
            ["podchaos", "networkchaos"].map(|it| format!("{real}/chaos-mesh.org_{it}.yaml")).join(",")
        }
        Err(_) => loose.display().to_string(),
    }
}

/// They stay while this is held. A real installation has its own.
pub(crate) fn with_crds() -> RwLockReadGuard<'static, bool> {
    loop {
        let installed = CRDS.read().unwrap_or_else(PoisonError::into_inner);
        if *installed || !is_our_own() {
            return installed;
        }
        drop(installed);
        let mut installed = CRDS.write().unwrap_or_else(PoisonError::into_inner);
        kubectl(&["apply", "--server-side", "--filename", &crds()]);
        kubectl(&["wait", "--for=condition=Established", "--filename", &crds()]);
        *installed = true;
    }
}

/// A team's own namespace, with a fixture running in it.
pub(crate) struct Staging {
    pub(crate) folder: Folder,
    pub(crate) name: &'static str,
}

impl Staging {
    /// `faults` is the rest of `[faults]`.
    pub(crate) fn new(name: &'static str, fixture: &str, variant: &'static str, faults: &str) -> Self {
        let staging = Self { folder: app(fixture, variant), name };
        kubectl(&["create", "namespace", name]);
        staging.kubectl(&[
            "apply",
            "--filename",
            staging.folder.path.join("kubernetes.yaml").to_str().unwrap(),
        ]);
        staging.annotate("chaos-mesh.org/inject=enabled");
        staging.kubectl(&["wait", "--for=condition=Available", "--timeout=120s", "deployments", "--all"]);
        staging.folder.edit(
            "ordeal.toml",
            "manifests = \"kubernetes.yaml\"",
            &format!("namespace = '{name}'"),
        );
        staging.folder.edit("ordeal.toml", AGENT, "chaos_mesh = true");
        staging.folder.append("ordeal.toml", &format!("[faults]\n{faults}"));
        staging
    }

    pub(crate) fn kubectl(&self, arguments: &[&str]) -> String {
        kubectl(&[&["--namespace", self.name], arguments].concat())
    }

    pub(crate) fn annotate(&self, annotation: &str) {
        kubectl(&["annotate", "--overwrite", "namespace", self.name, annotation]);
    }

    pub(crate) fn chaos_objects(&self) -> String {
        self.kubectl(&["get", "podchaos,networkchaos", "--output=name"])
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let _ = Command::new("kubectl")
            .args(["--context", &context(), "delete", "--wait=false", "namespace", self.name])
            .output();
    }
}
