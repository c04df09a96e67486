//! Measures Ordeal beside other ways of doing the same work. `docs/design/performance.md` gives the methods.

mod compose;
mod corpus;
mod memory;
mod proxy;
mod python;
mod reset;
mod scale;
mod trace;
mod trial;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde_json::Value as Json;

use crate::binaries::{Binaries, ordeal};
use crate::images::{self, Image};
use crate::measured::{self, Measured};
use crate::{shell, workspace};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// What to measure; everything by default
    parts: Vec<Part>,
    /// How many measurements each median is taken from
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Python,
    Reset,
    Trial,
    Proxy,
    Sweep,
    Findings,
    Scale,
    Memory,
}

struct Bench {
    binary: PathBuf,
    scratch: PathBuf,
    rounds: u32,
}

/// One line of the table.
#[derive(Default)]
struct Row {
    work: String,
    ours: String,
    beside: String,
    comparison: String,
    /// The target in words, and whether it is met.
    target: Option<(&'static str, bool)>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let binaries = Binaries::build_optimised()?;
    images::build(&[], &binaries)?;
    images::build(&[Image::Bench], &binaries)?;
    let scratch = crate::scratch("bench")?;
    // Copies, so that a build or an edit in the meantime does not change what is measured.
    shell::output(Command::new("cp").arg("-R").arg(workspace().join("fixtures/.")).arg(&scratch))?;
    fs::copy(binaries.path("ordeal")?, scratch.join("ordeal"))?;
    let bench = Bench { binary: scratch.join("ordeal"), scratch, rounds: options.rounds };

    println!("| Work | Ordeal | Beside | Comparison | Target |\n|---|---|---|---|---|");
    for part in if options.parts.is_empty() { Part::value_variants() } else { &options.parts } {
        let rows = match part {
            Part::Python => python::measure(&bench),
            Part::Reset => reset::measure(&bench),
            Part::Trial => trial::measure(&bench),
            Part::Proxy => proxy::measure(&bench),
            Part::Sweep => corpus::sweep(&bench),
            Part::Findings => corpus::first_findings(&bench),
            Part::Scale => scale::measure(&bench),
            Part::Memory => memory::measure(&bench),
        };
        for Row { work, ours, beside, comparison, target } in rows? {
            let target =
                target.map(|(it, is_met)| format!("{it}: {}", if is_met { "met" } else { "**missed**" }));
            println!("| {work} | {ours} | {beside} | {comparison} | {} |", target.unwrap_or_default());
        }
    }
    Ok(())
}

impl Bench {
    /// `ordeal`, in the copy of a fixture.
    fn ordeal(&self, fixture: &str, variant: &str) -> Command {
        ordeal(&self.binary, &self.folder(fixture), variant)
    }

    fn folder(&self, fixture: &str) -> PathBuf {
        self.scratch.join(fixture)
    }

    /// Writes a fixture's configuration with more at its end under another name.
    fn extend(&self, fixture: &str, name: &str, more: &str) -> Result<()> {
        let folder = self.folder(fixture);
        Ok(fs::write(folder.join(name), fs::read_to_string(folder.join("ordeal.toml"))? + more)?)
    }
}

/// Runs a command of Ordeal's that must come to this verdict, and gives its result.
fn result_of(command: &mut Command, verdict: &str) -> Result<Json> {
    let output = command.args(["--json", "--quiet"]).output()?;
    let result = serde_json::from_slice(&output.stdout).context("ordeal printed no result")?;
    check(&result, verdict, command).map(|()| result)
}

/// The same for one that must pass, with its memory.
fn passing(command: &mut Command) -> Result<Measured> {
    let run = measured::run(command.arg("--quiet"))?;
    check(&run.result, "pass", command).map(|()| run)
}

fn check(result: &Json, verdict: &str, command: &Command) -> Result<()> {
    let (actual, reasons) = (&result["verdict"], &result["reasons"]);
    let folder = command.get_current_dir().unwrap_or(Path::new(""));
    ensure!(actual == verdict, "{} gave {actual} instead of {verdict}: {reasons}", folder.display());
    Ok(())
}

fn seconds<T>(work: impl FnOnce() -> Result<T>) -> Result<f64> {
    let began = Instant::now();
    work().map(|_| began.elapsed().as_secs_f64())
}

fn median(mut values: Vec<f64>) -> Result<f64> {
    ensure!(!values.is_empty(), "nothing was measured");
    values.sort_by(f64::total_cmp);
    Ok(values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]))
}
