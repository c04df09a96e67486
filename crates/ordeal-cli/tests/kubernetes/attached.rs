//! A team's own namespace, which is never reset.

use crate::cluster::{Staging, with_crds};
use crate::runners::{cells, conforms};
use crate::support::{assert_says, run};

#[test]
fn what_earlier_runs_left_is_not_held_against_the_app() {
    let _crds = with_crds();
    let staging =
        Staging::new("shop", "shop", "correct", "kinds = ['partition', 'replace']\nspare = ['inventory']");
    let pods = staging.kubectl(&["get", "pods", "--output=name"]);
    // The second run finds orders that it did not place, and uses the same seed.
    for _ in 0..2 {
        let result = staging.folder.json(&["explore"], 0);
        assert_eq!(cells(&result, "partition"), "pass");
        assert_says(&cells(&result, "replace"), &["not_exercised its emptyDir"]);
        assert_says(&result["notes"].to_string(), &["state is not reset between attempts"]);
    }
    assert_says(&staging.folder.text(&["show", "--all"], 0), &["log orders"]);
    assert_eq!(
        (staging.kubectl(&["get", "pods", "--output=name"]), staging.chaos_objects()),
        (pods, String::new())
    );

    // A new violation beside the old ones still counts.
    let order = r#"kubectl --context $ORDEAL_CONTEXT -n $ORDEAL_NAMESPACE exec $ORDEAL_POD_ORDERS -- \
        wget -qO- --header content-type:application/json --post-data '{"ref":"stranger","qty":1}' http://127.0.0.1:8000/orders"#;
    let (report, _) = run(&mut staging.folder.command(&["observe", "--", "sh", "-c", order]), 1);
    assert_says(&report, &["orders_are_as_placed broke", "untrue of 1 of"]);
}

#[test]
fn a_defect_that_stays_is_shown_and_never_counted_as_replayed() {
    let _crds = with_crds();
    let staging = Staging::new("degraded", "compose_e2e", "buggy", "kinds = ['kill']\nspare = ['api']");
    staging.folder.edit("ordeal.toml", "\"3s\"", "'20s'");
    let result = staging.folder.json(&["explore"], 3);
    assert_says(result["unconfirmed"][0]["headline"].as_str().unwrap(), &["worker was killed", "degraded"]);
    assert_says(result["reasons"][0].as_str().unwrap(), &["cannot be reset"]);
}

#[tokio::test]
async fn the_runtime_conforms() {
    let staging = Staging::new("conforming", "compose_e2e", "fixed", "");
    staging.folder.edit("ordeal.toml", "chaos_mesh = true", "");
    assert_eq!(conforms(&staging.folder).await, ["pause", "kill", "restart", "partition", "latency"]);
}

#[test]
fn no_container_is_ended_unasked_and_no_secret_is_told() {
    let (_crds, staging) = (with_crds(), Staging::new("guarded", "compose_e2e", "fixed", "spare = ['api']"));
    staging.kubectl(&["create", "secret", "generic", "keys", "--from-literal=HARMLESS=planted-secret"]);
    let container = serde_json::json!({ "name": "worker", "envFrom": [{ "secretRef": { "name": "keys" } }] });
    let patch = serde_json::json!({ "spec": { "template": { "spec": { "containers": [container] } } } });
    staging.kubectl(&["patch", "deployment", "worker", "--patch", &patch.to_string()]);
    staging.kubectl(&["rollout", "status", "deployment/worker"]);
    assert_says(
        &cells(&staging.folder.json(&["explore"], 3), "kill"),
        &["not_exercised", "name the fault in `kinds`"],
    );

    let print = "kubectl --context $ORDEAL_CONTEXT -n $ORDEAL_NAMESPACE exec $ORDEAL_POD_WORKER -- \
        sh -c 'echo leaked $HARMLESS > /proc/1/fd/1'";
    run(&mut staging.folder.command(&["observe", "--trust-command", "--", "sh", "-c", print]), 0);
    assert_says(&staging.folder.text(&["show", "--all"], 0), &["leaked REDACTED_"]);
}
