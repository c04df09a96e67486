//! Whole runs.

use anyhow::{Result, ensure};

use super::{Bench, Row, median, result_of, seconds};
use crate::{defects, workspace};

pub(super) fn sweep(bench: &Bench) -> Result<Vec<Row>> {
    let explore = || {
        let effort = &result_of(bench.ordeal("shop", "correct").arg("explore"), "pass")?["effort"];
        ensure!(effort["swept"] == effort["planned"], "the sweep was not complete");
        Ok(())
    };
    let time = median((0..bench.rounds).map(|_| seconds(explore)).collect::<Result<_>>()?)?;
    Ok(vec![Row {
        work: "The correct shop, with all its waits".to_owned(),
        ours: format!("{time:.0} s"),
        target: Some(("60 s", time <= 60.0)),
        ..Row::default()
    }])
}

/// Each defect is explored once, since the median is over the defects.
pub(super) fn first_findings(bench: &Bench) -> Result<Vec<Row>> {
    let mut times = Vec::new();
    for run in defects::plan(&[], 0)? {
        let (name, fixture) = (run.name(), run.folder.strip_prefix(workspace().join("fixtures"))?);
        let time = seconds(|| {
            let mut explore = bench.ordeal(&fixture.to_string_lossy(), run.variant);
            let result = result_of(explore.args(["explore", "--fail-fast"]), "fail")?;
            ensure!(defects::is_sure_and_shrunk(&result["findings"][0]), "{name} was not shrunk, or not 3/3");
            Ok(())
        })?;
        eprintln!("{name}: {time:.1} s");
        times.push(time);
    }
    let (least, most) =
        times.iter().fold((f64::MAX, 0f64), |(least, most), it| (least.min(*it), most.max(*it)));
    let (count, time) = (times.len(), median(times)?);
    Ok(vec![Row {
        work: format!("First finding, confirmed and shrunk, over {count} defects"),
        ours: format!("{time:.1} s ({least:.0} to {most:.0})"),
        target: Some(("15 s", time <= 15.0)),
        ..Row::default()
    }])
}
