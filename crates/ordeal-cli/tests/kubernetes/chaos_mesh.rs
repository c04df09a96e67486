//! Faults through Chaos Mesh objects. These also run against a real installation, with
//! `cargo xtask test --chaos-mesh CONTEXT`.

use ordeal_core::FaultKind::{Kill, Partition, Replace};
use ordeal_faults::conformance::Suite;

use crate::cluster::{AGENT, OPEN, app, is_our_own, with_crds};
use crate::runners::{cells, embedded};
use crate::support::{Folder, assert_says};

fn through_chaos_mesh(variant: &'static str, faults: &str) -> Folder {
    let folder = app("compose_e2e", variant);
    folder.edit("ordeal.toml", AGENT, "chaos_mesh = true");
    folder.edit("ordeal.toml", "\"3s\"", "'20s'");
    folder.append("ordeal.toml", &format!("{OPEN}\n[faults]\n{faults}"));
    folder
}

#[test]
fn a_container_kill_finds_the_defect() {
    let _crds = with_crds();
    let folder = through_chaos_mesh("buggy", "kinds = ['kill']\nspare = ['api']");
    let finding = &folder.json(&["explore", "--fail-fast", "--replay-attempts=1"], 1)["findings"][0];
    assert_says(&finding["headline"].to_string(), &["worker was killed", "degraded"]);
    assert_says(&finding["fired"].to_string(), &["Chaos Mesh killed its containers, with exit code 137"]);
}

#[test]
fn a_partition_is_felt_and_latency_passes_only_if_it_is() {
    let _crds = with_crds();
    let folder = through_chaos_mesh("fixed", "kinds = ['partition', 'latency']");
    let output = folder.command(&["explore", "--json"]).output().unwrap();
    let result = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(cells(&result, "partition"), "pass");
    assert_says(&folder.text(&["show"], 0), &["a connection along the link timed out", "-> 503"]);
    // The test cluster's kernel may lack netem, and then the failed record has to be reported.
    let latency = cells(&result, "latency");
    assert!(
        latency == "pass"
            || is_our_own() && latency.contains("could not inject it") && latency.contains("qdisc"),
        "{latency}"
    );
    assert_eq!(output.status.code(), Some(if latency == "pass" { 0 } else { 3 }));
}

#[tokio::test]
#[expect(clippy::await_holding_lock, reason = "each test has a thread of its own")]
async fn the_adapter_conforms() {
    let _crds = with_crds();
    let folder = through_chaos_mesh("fixed", "");
    let engine = embedded(&folder).engine().await.unwrap();
    let report =
        Suite::get("api", 8000, "/status").only([Kill, Replace, Partition]).run(&**engine.runtime()).await;
    assert!(report.failures.is_empty() && report.fired.len() == 3, "{report}");
}
