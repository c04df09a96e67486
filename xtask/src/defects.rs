//! Explores every defect of the corpus and its fix, and prints the table for the docs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use serde_json::Value as Json;

use crate::binaries::{Binaries, ordeal};
use crate::{images, shell, workspace};

pub(crate) const HAPPY_PATH: &str = "happy_path.sh";
const SHOP_DEFECTS: [&str; 3] = ["double_charge", "lost_stock", "disagree"];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The fixtures to run, such as `shop` or `dual_write`; all of them by default
    names: Vec<String>,
    /// How many seeds each fixed variant is explored with
    #[arg(long, default_value_t = 5)]
    seeds: u64,
    /// How many runs go side by side
    #[arg(long, default_value_t = 1)]
    jobs: usize,
    /// Stop exploring a buggy variant at its first finding
    #[arg(long)]
    fail_fast: bool,
    /// Use what `ordeal learn` makes of each fixture's happy_path.sh, in place of its configuration
    #[arg(long)]
    learn: bool,
}

/// One `ordeal explore`.
#[derive(Clone)]
pub(crate) struct Run {
    pub(crate) fixture: String,
    pub(crate) folder: PathBuf,
    pub(crate) variant: &'static str,
    pub(crate) is_fixed: bool,
    pub(crate) seed: u64,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let mut runs = plan(&options.names, options.seeds)?;
    runs.retain(|run| !options.learn || run.folder.join(HAPPY_PATH).exists());
    let scratch = crate::scratch("defects")?;
    // A copy, so that a build in the meantime does not change what is measured.
    let binary = scratch.join("ordeal");
    let binaries = Binaries::build_optimised()?;
    fs::copy(binaries.path("ordeal")?, &binary)?;
    images::build(&[], &binaries)?;

    let (queue, results) = (Mutex::new(runs.iter()), Mutex::new(Vec::new()));
    let work = || {
        while let Some(run) = queue.lock().ok().and_then(|mut queue| queue.next()) {
            // Runs side by side fill the machine already.
            let alone = (options.jobs > 1).then_some("--jobs=1");
            let flags: Vec<&str> = (options.fail_fast || run.is_fixed)
                .then_some("--fail-fast")
                .into_iter()
                .chain(alone)
                .collect();
            let prepared = if options.learn { run.learn(&binary, &scratch) } else { Ok(run.clone()) };
            let result = prepared.and_then(|run| run.explore(&binary, &scratch, &flags));
            let result = result.unwrap_or_else(|error| error.to_string().into());
            eprintln!(
                "{}: {} {}",
                run.name(),
                result["verdict"],
                if run.is_right(&result) { "" } else { "WRONG" }
            );
            results.lock().into_iter().for_each(|mut results| results.push((run, result.clone())));
        }
    };
    std::thread::scope(|scope| (0..options.jobs.max(1)).for_each(|_| drop(scope.spawn(work))));
    let mut results = results.into_inner().ok().context("a run panicked")?;
    results.sort_by_key(|(run, _)| run.name());

    println!("| Defect | Property | Fault | Replays | Steps | Seconds | Fixed: clean seeds | Trials |");
    println!("|---|---|---|---|---|---|---|---|");
    results
        .iter()
        .filter(|(run, _)| !run.is_fixed)
        .for_each(|(run, result)| println!("{}", row(run, result, &results)));
    let wrong: Vec<String> =
        results.iter().filter(|(run, it)| !run.is_right(it)).map(|(run, _)| run.name()).collect();
    ensure!(wrong.is_empty(), "wrong: {}; their results are in {}", wrong.join(", "), scratch.display());
    Ok(())
}

/// The folders in one of the repository's that have a configuration.
pub(crate) fn apps_in(folder: &str) -> Result<Vec<String>> {
    let entries = fs::read_dir(workspace().join(folder))?.flatten();
    let apps = entries.filter(|entry| entry.path().join("ordeal.toml").is_file());
    let mut names: Vec<String> = apps.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    names.sort();
    Ok(names)
}

pub(crate) fn is_sure_and_shrunk(finding: &Json) -> bool {
    finding["replay"]["attempted"] == 3
        && finding["replay"]["reproduced"] == 3
        && finding["fault"]["kind"] != "none"
        && finding["shrunk_from"].is_object()
}

/// Each buggy variant once, and each fixed one with each seed. No names means all.
pub(crate) fn plan(chosen: &[String], seeds: u64) -> Result<Vec<Run>> {
    let known = [vec!["shop".to_owned()], apps_in("fixtures/defects")?].concat();
    for wanted in chosen {
        ensure!(known.contains(wanted), "there is no fixture {wanted}; there are {}", known.join(", "));
    }
    let mut runs = Vec::new();
    for name in known.iter().filter(|name| chosen.is_empty() || chosen.contains(name)) {
        let (parent, buggy, fixed) = match name.as_str() {
            "shop" => ("fixtures", &SHOP_DEFECTS[..], "correct"),
            _ => ("fixtures/defects", &["buggy"][..], "fixed"),
        };
        let folder = workspace().join(parent).join(name);
        let run = |variant, is_fixed, seed| Run {
            fixture: name.clone(),
            folder: folder.clone(),
            variant,
            is_fixed,
            seed,
        };
        runs.extend(buggy.iter().map(|variant| run(variant, false, 0)));
        runs.extend((0..seeds).map(|seed| run(fixed, true, seed)));
    }
    runs.sort_by_key(|run| (run.is_fixed, run.seed));
    Ok(runs)
}

/// Replaces a folder's configuration with what its happy path gives.
pub(crate) fn learn_in(folder: &Path, binary: &Path, variant: &str) -> Result<()> {
    fs::remove_file(folder.join("ordeal.toml"))?;
    let output = ordeal(binary, folder, variant).args(["learn", "--", "sh", HAPPY_PATH]).output()?;
    let log = folder.join("learn.log");
    fs::write(&log, [&output.stderr[..], &output.stdout].concat())?;
    ensure!(output.status.success(), "nothing was learnt; see {}", log.display());
    Ok(())
}

impl Run {
    pub(crate) fn name(&self) -> String {
        format!("{}-{}-{}", self.fixture, self.variant, self.seed)
    }

    pub(crate) fn explore(&self, binary: &Path, scratch: &Path, flags: &[&str]) -> Result<Json> {
        let mut command = ordeal(binary, &self.folder, self.variant);
        command.args(["explore", "--json", "--seed", &self.seed.to_string()]).args(flags);
        let output = command.stderr(fs::File::create(scratch.join(self.name() + ".log"))?).output()?;
        fs::write(scratch.join(self.name() + ".json"), &output.stdout)?;
        Ok(serde_json::from_slice(&output.stdout)?)
    }

    /// The same run in a copy of its folder, with a configuration that was learnt there.
    fn learn(&self, binary: &Path, scratch: &Path) -> Result<Self> {
        let (parent, common) = (scratch.join(self.name()), workspace().join("fixtures/defects/common"));
        let folder = parent.join(&self.fixture);
        fs::create_dir(&parent)?;
        shell::output(Command::new("cp").arg("-R").args([&self.folder, &common, &parent]))?;
        learn_in(&folder, binary, self.variant)?;
        Ok(Self { folder, ..self.clone() })
    }

    fn is_right(&self, result: &Json) -> bool {
        if self.is_fixed { result["verdict"] == "pass" } else { is_sure_and_shrunk(&result["findings"][0]) }
    }
}

fn row(run: &Run, result: &Json, all: &[(&Run, Json)]) -> String {
    let finding = &result["findings"][0];
    let text = |value: &Json| value.as_str().unwrap_or("none").to_owned();
    let count = |list: &Json| list.as_array().map_or(0, Vec::len);
    let steps: usize =
        finding["plan"]["trials"].as_array().into_iter().flatten().map(|it| count(&it["steps"])).sum();
    let fixed: Vec<&Json> =
        all.iter().filter(|(it, _)| it.is_fixed && it.fixture == run.fixture).map(|(_, it)| it).collect();
    let cells = [
        format!(
            "`{}`",
            if run.variant == "buggy" { run.fixture.clone() } else { format!("shop/{}", run.variant) }
        ),
        format!("`{}`", text(&finding["property"])),
        format!("`{}`", text(&finding["fault"]["kind"])),
        format!("{}/{}", finding["replay"]["reproduced"], finding["replay"]["attempted"]),
        steps.to_string(),
        (result["effort"]["duration_ms"].as_u64().unwrap_or_default() / 1000).to_string(),
        format!("{} of {}", fixed.iter().filter(|it| it["verdict"] == "pass").count(), fixed.len()),
        fixed.iter().filter_map(|it| it["effort"]["swept"].as_u64()).sum::<u64>().to_string(),
    ];
    format!("| {} |", cells.join(" | "))
}
