//! Shows the whole loop on two fixtures, and checks that each step ends as it should.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};

use crate::binaries::{Binaries, ordeal};
use crate::images::{self, Image};
use crate::{scratch, shell, workspace};

const REPRODUCED: &str = "attempted 3 / reproduced 3";

pub(crate) fn run() -> Result<()> {
    let binaries = Binaries::build()?;
    let folder = scratch("demo")?;
    let runner = choose_runner(&binaries)?;
    let binary = binaries.path("ordeal")?;
    let copy = |fixture| App::copy(&binary, &binaries, runner, fixture, &folder);

    let shop = copy("shop")?;
    heading("A shop that is green on every health check. Its configuration says nothing about faults.");
    shop.find_and_fix("double_charge", "correct", "charged_once broke: 2 charges")?;

    let worker = copy("compose_e2e")?;
    heading("A worker that comes back from a kill healthy, and degraded.");
    worker.find_and_fix("buggy", "fixed", "expected \"ok\", got \"degraded\"")?;

    heading("Test the test: would the shop's checks notice a wrong answer?");
    shop.run("correct", &["strength"], 0, &["protective_within_measured_scope"])?;
    heading(&format!("All of that happened. The regressions and traces are in {}.", folder.display()));
    Ok(())
}

/// Compose where there is an engine, with the images that it needs.
pub(crate) fn choose_runner(binaries: &Binaries) -> Result<&'static str> {
    if !shell::has_docker() {
        heading("No Docker engine answers, so the fixtures run as plain processes.");
        return Ok("process");
    }
    images::build(&[Image::Shop, Image::ComposeE2e], binaries).map(|()| "compose")
}

pub(crate) fn heading(text: &str) {
    println!("\n=== {text}");
}

pub(crate) struct App<'a> {
    binary: &'a Path,
    fixtures: &'a Binaries,
    runner: &'a str,
    folder: PathBuf,
}

impl<'a> App<'a> {
    pub(crate) fn copy(
        binary: &'a Path,
        fixtures: &'a Binaries,
        runner: &'a str,
        fixture: &str,
        parent: &Path,
    ) -> Result<Self> {
        let folder = parent.join(fixture);
        fs::create_dir(&folder)?;
        for file in ["compose.yaml", "ordeal.toml"] {
            fs::copy(workspace().join("fixtures").join(fixture).join(file), folder.join(file))?;
        }
        // Many systems let no user make a namespace, and the fixtures call nothing outside.
        if runner == "process" {
            let config = fs::read_to_string(folder.join("ordeal.toml"))?;
            fs::write(folder.join("ordeal.toml"), format!("{config}\n[outside]\nallow = [\"*\"]\n"))?;
        }
        Ok(Self { binary, fixtures, runner, folder })
    }

    pub(crate) fn find_and_fix(&self, buggy: &str, fixed: &str, symptom: &str) -> Result<()> {
        self.run(buggy, &["explore", "--fail-fast", "--save"], 1, &[symptom, REPRODUCED])?;
        let manifest = fs::read_to_string(self.folder.join("ordeal-regressions/manifest.json"));
        heading("The regression is saved, ready to be committed. CI is red until the defect is fixed.");
        print!("{}", manifest.context("no regression was saved")?);
        self.run(buggy, &["verify", "--ci"], 1, &["still breaks", REPRODUCED])?;
        heading("With the fix, the same fault fires and every promise holds.");
        self.run(fixed, &["verify", "--ci"], 0, &["1 of 1 regression green"])
    }

    pub(crate) fn run(&self, variant: &str, arguments: &[&str], exit_code: i32, says: &[&str]) -> Result<()> {
        // The fixtures have no slow timers.
        let arguments = &[arguments, &["--watch", "2s"]].concat();
        println!("\n$ VARIANT={variant} ordeal {}", arguments.join(" "));
        let mut command = ordeal(self.binary, &self.folder, variant);
        command.env("PATH", self.fixtures.on_path()?).args(["--runner", self.runner]);
        let output = command.args(arguments).stderr(Stdio::inherit()).output()?;
        let report = String::from_utf8_lossy(&output.stdout);
        print!("{report}");
        ensure!(
            output.status.code() == Some(exit_code),
            "expected exit code {exit_code}, got {}",
            output.status
        );
        says.iter().try_for_each(|text| {
            ensure!(report.contains(text), "the report should say `{text}`");
            Ok(())
        })
    }
}
