//! Requests through the agent, which frames and records each, and through HAProxy, which only copies bytes.
//! With TLS, each of them ends it and starts it anew.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::compose::Stack;
use super::{Bench, Row, median};
use crate::shell;

const FIXTURE: &str = "bench/proxy";
const WARM_UP_ROUNDS: usize = 15;
const PROTOCOLS: [(&str, &str, f64); 5] = [
    ("HTTP", "within 1.25x", 1.25),
    ("Redis", "within 1.25x", 1.25),
    ("PostgreSQL", "within 1.25x", 1.25),
    ("HTTPS", "within 1.5x", 1.5),
    ("Redis on TLS", "within 1.5x", 1.5),
];
const WAIT: &str = r#"echo "container $ORDEAL_CONTAINER_LOAD"; until [ -e done ]; do sleep 1; done"#;

pub(super) fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let plain = Stack::start(bench.folder(FIXTURE), "")?;
    // Under `observe`, Ordeal collects the calls as it does in any trial.
    let mut observe = bench.ordeal(FIXTURE, "");
    observe.args(["observe", "--quiet", "--trust-command", "--", "sh", "-c", WAIT]);
    let mut observe = observe.stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    let mut lines =
        BufReader::new(observe.stderr.take().context("no standard error")?).lines().map_while(Result::ok);
    let ours = lines.find_map(|line| line.strip_prefix("container ").map(str::to_owned));
    let rows = ours
        .context("ordeal observe did not start")
        .and_then(|it| compare(bench, &it, &plain.container("load")?));
    std::fs::write(bench.folder(FIXTURE).join("done"), "")?;
    observe.wait()?;
    rows
}

fn compare(bench: &Bench, with_agent: &str, with_haproxy: &str) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (protocol, target, most) in PROTOCOLS {
        for connections in ["1", "16"] {
            let rate = |container: &str, host: Option<&str>| {
                let load = ["exec", container, "sh", "/bench/load.sh", protocol, connections];
                let printed = shell::output(Command::new("docker").args(load).args(host))?;
                printed
                    .trim()
                    .parse::<f64>()
                    .with_context(|| format!("the {protocol} client printed {printed:?}"))
            };
            // Ordeal stores only so many calls, and every round should find it past that.
            for _ in 0..if rows.is_empty() { WARM_UP_ROUNDS } else { 0 } {
                rate(with_agent, None)?;
            }
            let both = (0..bench.rounds)
                .map(|_| Ok((rate(with_agent, None)?, rate(with_haproxy, Some("127.0.0.1"))?)));
            let (ours, theirs) = both.collect::<Result<(Vec<_>, Vec<_>)>>()?;
            let (ours, theirs) = (median(ours)?, median(theirs)?);
            let (work, show): (_, fn(f64) -> String) = match connections {
                "1" => ("latency on one connection", |rate| format!("{:.0} µs", 1e6 / rate)),
                _ => ("throughput on 16 connections", |rate| format!("{:.1}k/s", rate / 1e3)),
            };
            rows.push(Row {
                work: format!("{protocol} {work}"),
                ours: show(ours),
                beside: format!("HAProxy: {}", show(theirs)),
                comparison: format!("{:.2}x the time", theirs / ours),
                target: Some((target, theirs / ours <= most)),
            });
        }
    }
    Ok(rows)
}
