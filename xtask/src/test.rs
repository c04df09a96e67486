//! Runs the tests that this machine can run, and says which it cannot.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value as Json;

use crate::binaries::Binaries;
use crate::cluster::Cluster;
use crate::{images, shell};

const SLOW: [&str; 5] = ["browser", "clients", "docker", "engine", "processes"];
const CRDS: &str = "ORDEAL_CHAOS_MESH_CRDS";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Instead, start a one-node cluster and run the tests that need one
    #[arg(long)]
    kubernetes: bool,
    /// Instead, run the Chaos Mesh tests against a real installation, in throwaway namespaces of this context
    #[arg(long, value_name = "CONTEXT", conflicts_with = "kubernetes")]
    chaos_mesh: Option<String>,
    /// Run only the tests that start no application, and need no Docker, browser or root
    #[arg(long, conflicts_with_all = ["kubernetes", "chaos_mesh"])]
    quick: bool,
    /// Fail instead of skipping the tests that need Docker or Chromium
    #[arg(long)]
    no_skips: bool,
    /// Further arguments for `cargo test`
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let binaries = Binaries::build_with_tests()?;
    let test = |mut cargo: Command, selection: &[String]| -> Result<()> {
        cargo.current_dir(crate::workspace()).args(["test", "--locked", "--offline", "--workspace"]);
        ensure!(cargo.args(selection).args(&options.arguments).status()?.success(), "the tests failed");
        Ok(())
    };
    let on_cluster = ["--test=kubernetes".to_owned()];
    if let Some(context) = &options.chaos_mesh {
        let mut cargo = shell::cargo();
        cargo.env("ORDEAL_TEST_CONTEXT", context);
        return test(cargo, &[&on_cluster[..], &["chaos_mesh::".to_owned()]].concat());
    }
    if options.kubernetes {
        let cluster = Cluster::start(&binaries)?;
        test(shell::without_own_package(cluster.command(shell::cargo().get_program())?), &on_cluster)?;
        if std::env::var_os(CRDS).is_none() {
            eprintln!("not checked: Chaos Mesh objects against the real CRDs; name their folder in {CRDS}");
        }
        return Ok(());
    }

    let (has_docker, mut skipped) = (!options.quick && shell::has_docker(), Vec::new());
    let mut selection = ["--lib", "--bins", "--examples"].map(str::to_owned).to_vec();
    let mut names = BTreeSet::new();
    for (package, name) in test_targets()? {
        match name.as_str() {
            "kubernetes" => {}
            name if options.quick && SLOW.contains(&name) => {}
            "docker" | "clients" if !has_docker => {
                skipped.push(format!("{package}/tests/{name}, which needs a Docker engine"))
            }
            "browser" if !shell::has("chromium") => {
                skipped.push(format!("{package}/tests/{name}, which needs chromium"))
            }
            _ => drop(names.insert(format!("--test={name}"))),
        }
    }
    selection.extend(names);
    if options.quick {
        selection.retain(|it| it != "--examples");
        return test(shell::cargo(), &selection);
    }
    ensure!(skipped.is_empty() || !options.no_skips, "these cannot run here:\n  {}", skipped.join("\n  "));
    if has_docker {
        images::build(&[], &binaries)?;
    }
    for selection in [selection, vec!["--doc".to_owned()]] {
        let mut cargo = shell::cargo();
        cargo.env("PATH", binaries.on_path()?);
        test(cargo, &selection)?;
    }
    skipped.iter().for_each(|test| eprintln!("skipped: {test}"));
    eprintln!("left to `cargo xtask test --kubernetes`: ordeal-cli/tests/kubernetes");
    Ok(())
}

/// Each package's integration tests.
fn test_targets() -> Result<Vec<(String, String)>> {
    let metadata: Json = serde_json::from_str(&shell::output(shell::cargo().args([
        "metadata",
        "--no-deps",
        "--format-version=1",
    ]))?)?;
    let text = |value: &Json| value.as_str().unwrap_or_default().to_owned();
    let packages = metadata["packages"].as_array().into_iter().flatten();
    let targets = packages
        .flat_map(|package| package["targets"].as_array().into_iter().flatten().map(move |it| (package, it)));
    Ok(targets
        .filter(|(_, target)| target["kind"][0] == "test")
        .map(|(package, it)| (text(&package["name"]), text(&it["name"])))
        .collect())
}
