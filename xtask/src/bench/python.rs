//! The same `[compose]` file, explored by Ordeal and by the Python tool.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{Bench, Row, median, seconds};
use crate::binaries::ordeal;
use crate::{shell, workspace};

const PACKAGE: &str = "ordeal==0.3.43";
const TOOL: &str = "ORDEAL_PYTHON_TOOL";

pub(super) fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let tool = env::var_os(TOOL).map_or_else(install, |path| Ok(path.into()))?;
    let settings = bench.folder("docker-settings");
    let mut plugin = None;
    // That tool knows only `docker compose`.
    if let Some(compose) = env::var_os("ORDEAL_COMPOSE") {
        std::fs::create_dir_all(settings.join("cli-plugins"))?;
        std::fs::copy(compose, settings.join("cli-plugins/docker-compose"))?;
        plugin = Some(("DOCKER_CONFIG", &settings));
    }
    let cases = [
        ("Explore a kill defect, with three replays", "buggy", 1, ("6x faster", 6.0)),
        ("The same on the fixed app, with wrong answers", "fixed", 0, ("10x faster", 10.0)),
    ];
    let row = |(work, variant, code, (target, least)): (&str, &str, i32, (&'static str, f64))| {
        let explore = |program: &PathBuf| {
            let mut command = ordeal(program, &bench.folder("python"), variant);
            command.args(["explore", "--runner", "compose", "--replay-attempts", "3"]).envs(plugin);
            // That tool waits for no late damage.
            command.args((*program == bench.binary).then_some("--watch=0"));
            seconds(|| {
                let output = command.output()?;
                ensure!(output.status.code() == Some(code), "{} gave {output:?}", program.display());
                Ok(())
            })
        };
        let both = (0..bench.rounds).map(|_| Ok((explore(&bench.binary)?, explore(&tool)?)));
        let (ours, theirs) = both.collect::<Result<(Vec<_>, Vec<_>)>>()?;
        let (ours, theirs) = (median(ours)?, median(theirs)?);
        Ok(Row {
            work: work.to_owned(),
            ours: format!("{ours:.1} s"),
            beside: format!("Python tool: {theirs:.1} s"),
            comparison: format!("{:.1}x faster", theirs / ours),
            target: Some((target, theirs / ours >= least)),
        })
    };
    cases.into_iter().map(row).collect()
}

fn install() -> Result<PathBuf> {
    let prefix = workspace().join("target/tools/python-tool");
    if !prefix.join("bin/ordeal").exists() {
        let create = ["create", "--yes", "--channel=conda-forge", "python=3.12", "pip", "--prefix"];
        shell::output(Command::new("micromamba").args(create).arg(&prefix))
            .and_then(|_| shell::output(Command::new(prefix.join("bin/pip")).args(["install", PACKAGE])))
            .with_context(|| format!("cannot install {PACKAGE}; name its program in {TOOL}"))?;
    }
    Ok(prefix.join("bin/ordeal"))
}
