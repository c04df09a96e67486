//! Migrations and seeding run once, unless a second start on their data goes wrong.

use crate::support::{Folder, assert_says};

const CONFIG: &str = r#"
app = { snapshot = true, ready = "http://web:8000/" }
faults = { kinds = ["pause"], placements = ["before"], hold = "200ms" }
operation = [{ name = "read", request = "GET http://web:8000/" }]
table = [{ name = "seeds", service = "web", run = ["sh", "-c", "echo id; cat /data/seeds"], format = "csv" }]
"#;
const SEED: &str = "echo one >> /data/seeds";

fn explore(job: &str, start: &str) -> String {
    let compose = format!(
        "services:
  migrate: {{ image: ordeal-fixture/base, volumes: [data:/data], command: [sh, -c, '{job}'] }}
  web:
    image: ordeal-fixture/base
    init: true
    volumes: [data:/data]
    command: [sh, -c, 'echo hi > /data/index.html; {start}; exec httpd -f -p 8000 -h /data']
    depends_on: {{ migrate: {{ condition: service_completed_successfully }} }}
volumes: {{ data: }}"
    );
    Folder::with(&[("compose.yaml", &compose), ("ordeal.toml", CONFIG)]).text(&["explore", "--jobs=2"], 0)
}

#[test]
fn a_job_that_cannot_run_twice_runs_once_for_all_copies() {
    let said = explore(&format!("mkdir /data/schema && {SEED}"), "test -d /data/schema || exit 1");
    assert_says(&said, &["from a snapshot"]);
    assert!(!said.contains("second start") && !said.contains("did not start"), "{said}");
}

#[test]
fn an_app_that_seeds_at_each_start_or_breaks_at_its_second_gets_no_snapshot_and_no_finding() {
    assert_says(&explore("true", SEED), &["the rows of seeds went from 1 to 2"]);
    assert_says(&explore(SEED, "mkdir /data/lock || exit 1"), &["a second start on its data went wrong"]);
}
