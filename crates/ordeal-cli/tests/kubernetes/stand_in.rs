//! What can go wrong with Chaos Mesh, acted out by the test cluster's stand-in for its controller.

use std::sync::PoisonError;

use crate::cluster::{CRDS, Staging, crds, is_our_own, kubectl, with_crds};
use crate::runners::{cells, eventually, signal, started};
use crate::support::{assert_says, run};

fn staging(name: &'static str) -> Staging {
    assert!(is_our_own());
    Staging::new(name, "compose_e2e", "fixed", "kinds = ['partition']")
}

#[test]
fn a_fault_that_selected_no_pod_or_had_no_effect_is_not_exercised() {
    let (_crds, staging) = (with_crds(), staging("unharmed"));
    for (annotation, said) in [
        ("stand-in/trouble=hollow", "a connection still got through"),
        ("chaos-mesh.org/inject-", "selected no pod"),
    ] {
        staging.annotate(annotation);
        let partition = cells(&staging.folder.json(&["explore"], 3), "partition");
        assert!(
            partition.starts_with("not_exercised") && partition.contains(said) && !partition.contains("pass"),
            "{partition}"
        );
        assert_eq!(staging.chaos_objects(), "");
    }
}

#[test]
fn an_absent_controller_and_a_stuck_finalizer_are_named() {
    let (_crds, staging) = (with_crds(), staging("troubled"));
    staging.annotate("stand-in/trouble=absent");
    assert_says(&staging.folder.text(&["explore"], 3), &["the Chaos Mesh controller is absent"]);
    assert_eq!(staging.chaos_objects(), "");

    staging.annotate("stand-in/trouble=stuck");
    assert_says(
        &staging.folder.text(&["explore"], 3),
        &["stuck on its finalizer", "chaos-mesh/records", "may remain"],
    );
    let left = staging.kubectl(&["get", "networkchaos", "--output=jsonpath={.items[*].spec}"]);
    assert_says(&left, &["\"duration\":", "\"pods\":{\"troubled\":[\"api-"]);
    staging.annotate("stand-in/trouble-");
    eventually("it recovers", || staging.chaos_objects().is_empty());
}

#[test]
fn denied_rights_are_named_before_anything_is_injected() {
    let (_crds, staging) = (with_crds(), staging("restricted"));
    staging.kubectl(&[
        "create",
        "role",
        "tester",
        "--verb=get,list,watch,create,patch",
        "--resource=pods,pods/log,services,podchaos,networkchaos",
    ]);
    staging.kubectl(&["create", "rolebinding", "tester", "--role=tester", "--user=tester"]);
    let mut kubeconfig: serde_json::Value =
        serde_json::from_str(&kubectl(&["config", "view", "--raw", "--output=json"])).unwrap();
    kubeconfig["users"][0]["user"]["as"] = "tester".into();
    staging.folder.write("kubeconfig", &kubeconfig.to_string());
    let (report, _) = run(staging.folder.command(&["explore"]).env("KUBECONFIG", "kubeconfig"), 3);
    assert_says(&report, &["(RBAC) denies the right to delete PodChaos"]);
}

#[test]
fn missing_crds_are_named() {
    let staging = staging("bare");
    let mut installed = CRDS.write().unwrap_or_else(PoisonError::into_inner);
    *installed = false;
    kubectl(&["delete", "--ignore-not-found", "--filename", &crds()]);
    assert_says(&staging.folder.text(&["explore"], 3), &["the CRD of PodChaos is missing"]);
}

#[test]
fn no_chaos_object_outlives_an_interrupt() {
    let (_crds, staging) = (with_crds(), staging("interrupted"));
    let ordeal = started(&staging.folder, &["explore", "--max-time=10m"], "partitioned");
    eventually("there is an object", || !staging.chaos_objects().is_empty());
    assert_eq!(signal(ordeal, "-INT"), Some(130));
    assert_eq!(staging.chaos_objects(), "");
    assert!(!run(std::process::Command::new("iptables").args(["-t", "mangle", "-S"]), 0).0.contains(
        &format!("{}/32", staging.kubectl(&["get", "pods", "--output=jsonpath={.items[0].status.podIP}"]))
    ));
}
