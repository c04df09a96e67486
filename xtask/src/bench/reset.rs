//! Making PostgreSQL and two services fresh.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::compose::{Stack, request};
use super::{Bench, Row, median, result_of, seconds, trace};

pub(super) fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let (ours, theirs) = (with_ordeal(bench, "bench/reset")?, with_compose(bench, "bench/reset", &[])?);
    let small = row("Reset PostgreSQL and two small services", ours, theirs);
    let small = Row { target: Some(("4x faster", theirs / ours >= 4.0)), ..small };
    let fixture = "defects/dual_write";
    let (ours, theirs) =
        (with_ordeal(bench, fixture)?, with_compose(bench, fixture, &["orders", "warehouse"])?);
    Ok(vec![small, row("The same with two Python services", ours, theirs)])
}

fn row(work: &str, ours: f64, theirs: f64) -> Row {
    Row {
        work: work.to_owned(),
        ours: format!("{ours:.2} s"),
        beside: format!("`down -v`, `up --wait`: {theirs:.2} s"),
        comparison: format!("{:.1}x faster", theirs / ours),
        target: None,
    }
}

fn with_ordeal(bench: &Bench, fixture: &str) -> Result<f64> {
    let explore = ["explore", "--jobs=1", "--max-time=1ms"];
    let recorded = result_of(bench.ordeal(fixture, "fixed").args(explore), "inconclusive")?;
    let recorded = recorded["trace"].as_str().context("the result names no trace")?;
    let replay = ["replay", recorded, "--trial=1", &format!("--attempts={}", bench.rounds + 1)];
    let result = result_of(bench.ordeal(fixture, "fixed").args(replay), "pass")?;
    let events = trace::events(bench, fixture, &result)?;
    median(trace::spans(&events, |it| it.kind == "resetting", |it| it.kind == "ready"))
}

/// `--wait` does not wait for the `unchecked` services, which have no health check, so they are asked.
fn with_compose(bench: &Bench, fixture: &str, unchecked: &[&str]) -> Result<f64> {
    let stack = Stack::start(bench.folder(fixture), "fixed")?;
    let until_ready = || {
        let began = Instant::now();
        for service in unchecked {
            let address = stack.address(service)?;
            while let Err(error) = request(&address, "GET /health", "") {
                ensure!(began.elapsed() < Duration::from_secs(60), "{service} is not ready: {error}");
                std::thread::sleep(Duration::from_millis(25));
            }
        }
        Ok(())
    };
    until_ready()?;
    let reset = || {
        stack
            .compose(&["down", "-v"])
            .and_then(|_| stack.compose(&["up", "--wait"]))
            .and_then(|_| until_ready())
    };
    median((0..bench.rounds).map(|_| seconds(reset)).collect::<Result<_>>()?)
}
