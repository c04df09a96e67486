//! Manifests in a namespace of Ordeal's own.

use crate::cluster::{AGENT, OPEN, app, kubectl};
use crate::runners::{cells, conforms, signal, started};
use crate::support::assert_says;

/// Empty if the namespace is gone.
fn phase(namespace: &str) -> String {
    kubectl(&["get", "namespace", namespace, "--ignore-not-found", "--output=jsonpath={.status.phase}"])
}

#[tokio::test]
async fn the_runtime_conforms() {
    assert_eq!(conforms(&app("compose_e2e", "fixed")).await, [""; 0]);
}

#[test]
fn without_the_agent_what_cannot_be_injected_says_why() {
    let folder = app("compose_e2e", "fixed");
    folder.edit("ordeal.toml", AGENT, "");
    assert_says(&folder.text(&["explore"], 3), &["`agent_image`", "allow = [\"*\"]"]);
    folder.append("ordeal.toml", OPEN);
    folder.edit("ordeal.toml", "\"3s\"", "'20s'");
    let result = folder.json(&["explore"], 3);
    assert_says(
        &result["reasons"].to_string(),
        &["calls between services was never struck: it takes the agent"],
    );
    assert_eq!(
        cells(&result, "replace"),
        "not_exercised its emptyDir `data` would be lost with the pod; pass"
    );
    assert_says(&cells(&result, "pause"), &["not_exercised it takes the agent"]);
    assert_says(&cells(&result, "partition"), &["or `chaos_mesh = true`"]);
}

#[test]
fn an_app_that_does_not_start_says_why() {
    for (from, to, exit_code, said) in [
        ("ordeal-fixture/compose-e2e", "ordeal-fixture/none", 3, "ErrImageNeverPull"),
        ("imagePullPolicy", "imagePullPolcy", 3, "unknown field"),
    ] {
        let folder = app("compose_e2e", "fixed");
        folder.edit("kubernetes.yaml", from, to);
        assert_says(&folder.text(&["explore"], exit_code), &[said]);
    }
}

#[test]
fn no_namespace_outlives_an_interrupt() {
    let folder = app("compose_e2e", "fixed");
    let script = "echo $ORDEAL_NAMESPACE > namespace; echo it began; exec sleep 600";
    let ordeal = started(&folder, &["observe", "--", "sh", "-c", script], "it began");
    let name = folder.read("namespace").trim().to_owned();
    // It may name the dead namespace of another test.
    let cleaned = folder.text(&["clean"], 0);
    assert!(!cleaned.contains(&name), "{cleaned}");
    assert_eq!(phase(&name), "Active");
    assert_eq!(signal(ordeal, "-INT"), Some(130));
    assert_eq!(phase(&name), "");
}

#[test]
fn clean_removes_only_namespaces_whose_lease_is_over() {
    let (folder, run) = (app("compose_e2e", "fixed"), "0123456789ab");
    let (dead, foreign) = (format!("ordeal-{run}-1"), "someone-elses");
    for name in [&dead, foreign] {
        kubectl(&["create", "namespace", name]);
        kubectl(&["label", "namespace", name, &format!("dev.ordeal.run={run}")]);
        kubectl(&["annotate", "namespace", name, "dev.ordeal.alive-until=2020-01-01T00:00:00Z"]);
    }
    // Any other test's run may get to it first.
    assert!(!folder.text(&["clean"], 0).contains(foreign));
    assert!(phase(&dead) != "Active" && phase(foreign) == "Active");
    kubectl(&["delete", "--wait=false", "namespace", foreign]);
}
