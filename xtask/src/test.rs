//! Runs the tests that this machine can run, and says which it cannot.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::panic::resume_unwind;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value as Json;

use crate::binaries::Binaries;
use crate::cluster::Cluster;
use crate::{images, shell};

const SLOW: [&str; 5] = ["browser", "clients", "docker", "engine", "processes"];
const ENGINE: &str = "--test=engine";
const CARGO_TEST: &[&str] = &["test"];
/// Its settings are in `.config/nextest.toml`.
const NEXTEST: &[&str] = &["nextest", "run"];
/// These tests mostly wait for pods.
const AT_ONCE_ON_THE_CLUSTER: &str = "4";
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
    /// Run those on the cluster too, and skip none
    #[arg(long, conflicts_with_all = ["kubernetes", "chaos_mesh", "quick"])]
    all: bool,
    /// Fail instead of skipping the tests that need Docker or Chromium
    #[arg(long)]
    no_skips: bool,
    /// Further arguments for the test runner
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let has_docker =
        !options.quick && !options.kubernetes && options.chaos_mesh.is_none() && shell::has_docker();
    // Most of its time goes to downloads.
    let servers = has_docker.then(|| std::thread::spawn(images::build_servers));
    let binaries = Binaries::build_with_tests();
    servers.map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic))).transpose()?;
    let binaries = binaries?;
    let tests = Tests { binaries: &binaries, arguments: &options.arguments };
    if let Some(context) = &options.chaos_mesh {
        let mut cargo = shell::cargo();
        cargo.env("ORDEAL_TEST_CONTEXT", context);
        return tests.run(cargo, CARGO_TEST, &["--test=kubernetes", "chaos_mesh::"]);
    } else if options.kubernetes {
        return tests.on_cluster();
    }

    let (mut selection, skipped) = select(options.quick, has_docker)?;
    if options.quick {
        return tests.run(shell::cargo(), CARGO_TEST, &Vec::from_iter(selection));
    }
    let may_skip = !options.no_skips && !options.all;
    ensure!(skipped.is_empty() || may_skip, "these cannot run here:\n  {}", skipped.join("\n  "));
    if has_docker {
        images::build(&[], &binaries)?;
    }
    tests.run(shell::cargo(), CARGO_TEST, &["--doc"])?;
    let mut cargo = shell::cargo();
    cargo.env("PATH", binaries.on_path()?);
    // Cargo runs one test program after another, and leaves the processors idle while the last test of each waits.
    let runner = if shell::has("cargo-nextest") { NEXTEST } else { CARGO_TEST };
    if options.all {
        tests.on_cluster()?;
        selection.remove(ENGINE);
        tests.beside_the_engine(|| tests.run(cargo, runner, &Vec::from_iter(selection)))?;
    } else {
        tests.run(cargo, runner, &Vec::from_iter(selection))?;
    }
    skipped.iter().for_each(|test| eprintln!("skipped: {test}"));
    if !options.all {
        eprintln!("left to `cargo xtask test --kubernetes`: ordeal-cli/tests/kubernetes");
    }
    Ok(())
}

struct Tests<'a> {
    binaries: &'a Binaries,
    arguments: &'a [String],
}

impl Tests<'_> {
    fn command(&self, mut cargo: Command, runner: &[&str], selection: &[impl AsRef<OsStr>]) -> Command {
        cargo.current_dir(crate::workspace()).args(runner).args(["--locked", "--offline", "--workspace"]);
        cargo.args(selection).args(self.arguments);
        shell::without_own_package(cargo)
    }

    fn run(&self, cargo: Command, runner: &[&str], selection: &[impl AsRef<OsStr>]) -> Result<()> {
        ensure!(self.command(cargo, runner, selection).status()?.success(), "the tests failed");
        Ok(())
    }

    fn on_cluster(&self) -> Result<()> {
        let cluster = Cluster::start(self.binaries)?;
        let mut cargo = cluster.command(shell::cargo().get_program())?;
        cargo.env("RUST_TEST_THREADS", AT_ONCE_ON_THE_CLUSTER);
        self.run(cargo, CARGO_TEST, &["--test=kubernetes"])?;
        if std::env::var_os(CRDS).is_none() {
            eprintln!("not checked: Chaos Mesh objects against the real CRDs; name their folder in {CRDS}");
        }
        Ok(())
    }

    /// The engine's tests have a paused clock, so they can take what the others leave of the processors.
    fn beside_the_engine(&self, others: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut nice = Command::new("nice");
        nice.arg("-n19").arg(shell::cargo().get_program()).env("RUST_TEST_THREADS", "1");
        let mut engine = self.command(nice, CARGO_TEST, &[ENGINE]);
        let engine = std::thread::spawn(move || shell::output(&mut engine));
        let others = others();
        print!("{}", engine.join().unwrap_or_else(|panic| resume_unwind(panic))?);
        others
    }
}

/// Cargo's options for the tests that can run here, and a line for each that cannot.
fn select(is_quick: bool, has_docker: bool) -> Result<(BTreeSet<String>, Vec<String>)> {
    let own = ["--lib", "--bins"].into_iter().chain((!is_quick).then_some("--examples"));
    let (mut selection, mut skipped) = (own.map(str::to_owned).collect::<BTreeSet<_>>(), Vec::new());
    for (package, name) in test_targets()? {
        match name.as_str() {
            "kubernetes" => {}
            name if is_quick && SLOW.contains(&name) => {}
            "docker" | "clients" if !has_docker => {
                skipped.push(format!("{package}/tests/{name}, which needs a Docker engine"))
            }
            "browser" if !shell::has("chromium") => {
                skipped.push(format!("{package}/tests/{name}, which needs chromium"))
            }
            _ => drop(selection.insert(format!("--test={name}"))),
        }
    }
    Ok((selection, skipped))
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
