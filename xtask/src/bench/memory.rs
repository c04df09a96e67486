//! The peak memory of the runner and the agents in long runs.

use std::fs;

use anyhow::{Result, ensure};

use super::{Bench, Row, passing};
use crate::measured::Measured;

const FIXTURE: &str = "compose_e2e";
const OPERATIONS: u64 = 100_000;
const WALK: &str = r#"
[[invariant]]
name = "answers_are_known"
each = "select seq, status from read_status where outcome = 'ok'"
must = "status = 200"

[faults]
kinds = ["lose_reply", "pause"]

[explore]
max_time = "10h"
fault_probability = 0.001
"#;

pub(super) fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let (mut rows, mut shorter) = (Vec::new(), None);
    for operations in [OPERATIONS, 10 * OPERATIONS] {
        bench.extend(FIXTURE, "long.toml", &format!("{WALK}steps = {operations}\n"))?;
        let Measured { result, runner_mb, agent_mb, .. } =
            passing(bench.ordeal(FIXTURE, "fixed").args(["explore", "-clong.toml", "--watch=0"]))?;
        let count = |name: &str| result["effort"][name].as_u64().unwrap_or_default();
        ensure!(count("swept") + count("walked") >= operations, "the run was cut short");
        // The trace takes about a kilobyte for each operation.
        fs::remove_dir_all(bench.folder(FIXTURE).join(".ordeal"))?;
        let time = count("duration_ms") as f64 / 1e3;
        rows.push(Row {
            work: format!("Memory over {operations} operations"),
            ours: format!("runner {runner_mb:.0} MB, agent {agent_mb:.1} MB; {time:.0} s"),
            beside: String::new(),
            comparison: shorter
                .replace(time)
                .map(|it| format!("{:.1}x the time", time / it))
                .unwrap_or_default(),
            target: Some(("under 200 MB and 10 MB", runner_mb < 200.0 && agent_mb < 10.0)),
        });
    }
    Ok(rows)
}
