//! Planning and reporting for a large app.

use std::fmt::Write;
use std::fs;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result};

use super::{Bench, Row, passing, trace};

const FIXTURE: &str = "bench/scale";
const SERVICES: usize = 30;
const OPERATIONS: usize = 50;

pub(super) fn measure(bench: &Bench) -> Result<Vec<Row>> {
    write_project(bench)?;
    let run = passing(bench.ordeal(FIXTURE, "").args([
        "explore",
        "--jobs=1",
        "--max-time=20s",
        "--sample",
        "--watch=0",
    ]))?;
    let ended = run.ended.duration_since(UNIX_EPOCH)?.as_secs_f64();
    let events = trace::events(bench, FIXTURE, &run.result)?;
    let gaps = trace::spans(&events, |it| it.kind == "trial_ended", |it| it.fault.is_some());
    let planning = gaps.first().context("no trial was run")?;
    let reporting = ended - events.last().context("the trace is empty")?.at;
    let report = bench.folder(FIXTURE).join(run.result["report"].as_str().unwrap_or_default());
    let (points, cells) =
        (&run.result["effort"]["planned"], run.result["coverage"].as_array().map_or(0, Vec::len));
    let work =
        format!("{SERVICES} services and {OPERATIONS} operations: {points} fault points, {cells} cells");
    let ours = format!(
        "planned in {planning:.1} s, reported in {reporting:.1} s; {:.0} MB; a page of {:.1} MB",
        run.runner_mb,
        fs::metadata(report)?.len() as f64 / 1e6
    );
    Ok(vec![Row { work, ours, target: Some(("under 250 MB", run.runner_mb < 250.0)), ..Row::default() }])
}

/// All operations are one scenario, which gives the most cells.
fn write_project(bench: &Bench) -> Result<()> {
    let (mut compose, mut config) = ("services:\n".to_owned(), String::new());
    for service in 0..SERVICES {
        let command = "command: [/usr/local/bin/fixture-compose-e2e, worker]";
        let environment = "environment: { HOST: 0.0.0.0, DATA_DIR: /data, VARIANT: fixed }";
        writeln!(
            compose,
            "  service{service}: {{ image: ordeal-fixture/compose-e2e, {command}, {environment} }}"
        )?;
    }
    for operation in 0..OPERATIONS {
        let request = format!("GET http://service{}:8000/status?{operation}", operation % SERVICES);
        let expect = "expect.json.'$.status' = 'ok'";
        writeln!(config, "[[operation]]\nname = 'read{operation}'\nrequest = '{request}'\n{expect}")?;
    }
    let folder = bench.folder(FIXTURE);
    fs::create_dir_all(&folder)?;
    fs::write(folder.join("compose.yaml"), compose)?;
    Ok(fs::write(folder.join("ordeal.toml"), config)?)
}
