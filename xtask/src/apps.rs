//! Explores applications that were written without Ordeal in mind, and prints the table for the docs.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value as Json;

use crate::binaries::{Binaries, ordeal};
use crate::images::{self, Image};
use crate::measured::{self, Measured};
use crate::{defects, shell, workspace};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The folders of `fixtures/apps` to run; all of them by default
    names: Vec<String>,
    /// Only build their images
    #[arg(long)]
    images: bool,
    /// Use what `ordeal learn` makes of an app's happy_path.sh, and sweep to the end. Apps without one are left out
    #[arg(long)]
    learn: bool,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let known = defects::apps_in("fixtures/apps")?;
    for wanted in &options.names {
        ensure!(known.contains(wanted), "there is no app {wanted}; there are {}", known.join(", "));
    }
    let mut names = Vec::from_iter(if options.names.is_empty() { &known } else { &options.names });
    let apps = workspace().join("fixtures/apps");
    names.retain(|name| !options.learn || apps.join(name).join(defects::HAPPY_PATH).exists());
    let binaries = Binaries::build_optimised()?;
    images::build(&[Image::Postgres, Image::Mariadb], &binaries)?;
    for name in &names {
        let recipe = apps.join(name).join("image");
        images::build_from_packages(recipe, &format!("ordeal-app/{name}"))?;
    }
    if options.images {
        return Ok(());
    }
    // Copies, so that a build or an edit in the meantime does not change what is measured.
    let scratch = crate::scratch("apps")?;
    shell::output(Command::new("cp").arg("-R").arg(workspace().join("fixtures/apps/.")).arg(&scratch))?;
    let binary = scratch.join("ordeal");
    fs::copy(binaries.path("ordeal")?, &binary)?;

    println!("| App | Lines | Result | Trials | Time | Runner's peak |\n|---|---|---|---|---|---|");
    let mut undecided = Vec::new();
    for name in names {
        let folder = scratch.join(name);
        if options.learn {
            defects::learn_in(&folder, &binary, "")?;
        }
        let mut command = ordeal(&binary, &folder, "");
        command.arg("explore").args((!options.learn).then_some("--fail-fast"));
        command.stderr(File::create(folder.join("progress.log"))?);
        let Measured { result, seconds, runner_mb, .. } = measured::run(&mut command)?;
        let (lines, trials) = (written_lines(&folder.join("ordeal.toml"))?, &result["effort"]["swept"]);
        let (outcome, planned) = (outcome(&result), &result["effort"]["planned"]);
        println!(
            "| {name} | {lines} | {outcome} | {trials} of {planned} | {seconds:.0} s | {runner_mb:.0} MB |"
        );
        undecided.extend((result["verdict"] != "pass" && result["verdict"] != "fail").then_some(&**name));
    }
    ensure!(undecided.is_empty(), "undecided: {}; see {}", undecided.join(", "), scratch.display());
    Ok(())
}

/// Without comments and empty lines.
fn written_lines(file: &Path) -> Result<usize> {
    Ok(fs::read_to_string(file)?.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).count())
}

fn outcome(result: &Json) -> String {
    let text = |value: &Json| value.as_str().unwrap_or_default().to_owned();
    let describe = |finding: &Json| {
        format!("`{}` breaks under `{}`", text(&finding["property"]), text(&finding["fault"]["kind"]))
    };
    let findings: Vec<String> = result["findings"].as_array().into_iter().flatten().map(describe).collect();
    if findings.is_empty() { text(&result["verdict"]) } else { findings.join("; ") }
}
