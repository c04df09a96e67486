//! Ordeal and the user's commands reach the cluster and namespace that were named, and no other.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;

use serde_json::{Value as Json, json};

use crate::cluster::{app, kubectl, observe};
use crate::runners::{eventually, signal};
use crate::support::{Folder, assert_says};

/// Writes a kubeconfig whose current context is another one.
fn with_other_context(folder: &Folder) {
    let mut file: Json =
        serde_json::from_str(&kubectl(&["config", "view", "--raw", "--output=json"])).unwrap();
    let other = json!({ "name": "production", "context": file["contexts"][0]["context"] });
    file["contexts"].as_array_mut().unwrap().push(other);
    file["current-context"] = "production".into();
    folder.write("kubeconfig", &file.to_string());
}

#[test]
fn the_current_context_is_never_assumed() {
    let folder = app("compose_e2e", "fixed");
    folder.edit("ordeal.toml", "context = 'ordeal-test'", "");
    for command in ["check", "explore"] {
        assert_says(&folder.text(&[command], 2), &["context = \"ordeal-test\""]);
    }
}

#[test]
fn a_namespace_cannot_name_another_path() {
    let folder = app("compose_e2e", "fixed");
    folder.edit("ordeal.toml", "manifests = \"kubernetes.yaml\"", "namespace = 'default/pods?'");
    folder.edit("ordeal.toml", crate::cluster::AGENT, "");
    assert_says(&folder.text(&["check"], 2), &["lower-case letters, digits and hyphens"]);
}

#[test]
fn a_command_gets_a_private_kubeconfig_that_goes_with_the_run() {
    let folder = app("compose_e2e", "fixed");
    let script = "echo $KUBECONFIG > path; kubectl get deployment worker; stat -c %a $KUBECONFIG > mode";
    observe(&folder, script, 0);
    assert_eq!(folder.read("mode"), "600\n");
    assert!(!Path::new(folder.read("path").trim()).parent().unwrap().exists());
}

#[test]
fn a_heal_finds_its_namespace_after_ordeal_was_killed() {
    let folder = app("compose_e2e", "fixed");
    with_other_context(&folder);
    folder.write(
        "inject.sh",
        "echo $KUBECONFIG > path; echo $ORDEAL_NAMESPACE > name; mv name namespace; sleep 100",
    );
    folder.write(
        "heal.sh",
        "{ kubectl config get-contexts -o name; kubectl get service api -o jsonpath='{.metadata.namespace}'; } > seen
        mv seen healed",
    );
    folder.append(
        "ordeal.toml",
        "[faults]\nkinds = ['own']\n[[fault]]\nname = 'own'\ninject = 'sh inject.sh'\nheal = 'sh heal.sh'",
    );
    let mut command = folder.command(&["explore"]);
    let ordeal = command.env("KUBECONFIG", "kubeconfig").stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    eventually("it injects", || folder.path.join("namespace").exists());
    signal(ordeal.unwrap(), "-KILL");
    eventually("it heals", || folder.path.join("healed").exists());
    let (namespace, path) = (folder.read("namespace"), folder.read("path"));
    kubectl(&["delete", "--wait=false", "namespace", namespace.trim()]);
    assert_eq!(folder.read("healed"), format!("ordeal-test\n{}", namespace.trim()));
    let private = Path::new(path.trim()).parent().unwrap();
    assert_eq!(private.metadata().unwrap().permissions().mode() & 0o777, 0o700);
}
