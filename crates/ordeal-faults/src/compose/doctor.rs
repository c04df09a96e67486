//! Tries each thing that a copy needs of the engine.

use std::path::Path;

use ordeal_core::{Fault, FaultKind};
use serde_json::json;

use super::engine::Engine;
use super::tool::Compose;
use super::{ComposeOptions, ComposeRuntime, Project};
use crate::agent_image::agent_for;
use crate::diagnosis::{Findings, Health};
use crate::{Runtime, RuntimeError};

const SERVICE: &str = "probe";

pub(crate) async fn diagnose(findings: &mut Findings, folder: &Path) -> Option<()> {
    let compose = findings.require("Compose", Compose::find().await, |it| format!("version {}", it.version));
    findings.require("engine", super::engine::connect().await, describe).zip(compose)?;
    // The agent's image is the only one that is sure to be there, and it is named only once a runtime has provided it.
    let first = unless_failed(findings, runtime(folder, "none").await)?;
    let origin = match agent_for(&first.engine().architecture) {
        Some(_) => "it is carried in this program",
        None => "the engine builds it once from the sources in this program, which needs a registry",
    };
    let image = findings.require("agent", first.agent_image().await, |image| format!("{image}; {origin}"))?;
    let runtime = unless_failed(findings, runtime(folder, &image).await)?;
    let started = findings.require("copies", runtime.start().await, |_| {
        "a private copy starts, sealed, and can be reached".to_owned()
    });
    if let Some(app) = started {
        match app.cannot_inject(&Fault::on_service(FaultKind::Pause, SERVICE)) {
            None => findings.add("pause", Health::Works, "containers can be paused"),
            Some(reason) => findings.add(
                "pause",
                Health::Limited,
                format!("{reason}; run it under systemd with cgroup v2"),
            ),
        }
        runtime.notes().into_iter().for_each(|note| findings.add("calls", Health::Limited, note));
    }
    if !runtime.engine().is_local {
        let detail =
            "the engine does not see this machine's files, so each bind mount is copied to it, up to 4 GiB";
        findings.add("mounts", Health::Limited, detail);
    }
    if runtime.stalled().is_none() {
        let detail = "the load of the engine's machine cannot be read, so each failure is confirmed by a copy that runs alone";
        findings.add("load", Health::Limited, detail);
    }
    unless_failed(findings, runtime.shutdown().await)
}

fn unless_failed<T>(findings: &mut Findings, outcome: Result<T, RuntimeError>) -> Option<T> {
    outcome.map_err(|error| findings.add("copies", Health::Missing, error.to_string())).ok()
}

fn describe(engine: &Engine) -> String {
    let rootless = if engine.is_rootless { ", rootless" } else { "" };
    format!(
        "{}{rootless}, on {} with {} cores, at {}",
        engine.name, engine.architecture, engine.cores, engine.host
    )
}

async fn runtime(folder: &Path, image: &str) -> Result<ComposeRuntime, RuntimeError> {
    let service = json!({ "image": image, "command": ["gateway"], "environment": { "ORDEAL_AGENT_TOKEN": crate::random_hex(64)? } });
    let written =
        std::fs::write(folder.join("compose.yaml"), json!({ "services": { SERVICE: service } }).to_string());
    written.map_err(|cause| RuntimeError::failed("write a temporary file", cause))?;
    let options = ComposeOptions { files: vec!["compose.yaml".into()], ..ComposeOptions::new(folder) };
    ComposeRuntime::connect(Project::resolve(options).await?).await
}
