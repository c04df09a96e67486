//! `ordeal job`, under the account that it asks for.

use serde_json::{Value as Json, json};

use crate::cluster::{app, kubectl};
use crate::support::{assert_says, programs, run};

#[test]
fn a_job_runs_the_shards_and_merges_what_they_find() {
    let folder = app("shop", "double_charge");
    folder.append(
        "ordeal.toml",
        "[faults]\nkinds = ['lose_reply']\n[explore]\nfail_fast = true\nreplay_attempts = 1",
    );
    let arguments = ["job", "--shards=2", "--image=ordeal-fixture/base", "--name=sweep", "--jobs=1"];
    let mut list: Json = serde_json::from_str(&run(&mut folder.command(&arguments), 0).0).unwrap();
    // In place of an image of the user's.
    let pod = &mut list["items"][3]["spec"]["template"]["spec"];
    pod["volumes"] = json!([
        { "name": "project", "hostPath": { "path": folder.path } },
        { "name": "program", "hostPath": { "path": programs().join("ordeal") } },
    ]);
    let container = &mut pod["containers"][0];
    container["volumeMounts"] = json!([{ "name": "project", "mountPath": "/project" }, { "name": "program", "mountPath": "/usr/bin/ordeal" }]);
    (container["workingDir"], container["imagePullPolicy"]) = ("/project".into(), "Never".into());
    folder.write("job.json", &list.to_string());

    let file = format!("--filename={}", folder.path.join("job.json").display());
    kubectl(&["apply", &file]);
    kubectl(&["wait", "--for=condition=Failed", "--timeout=600s", "job/sweep"]);
    let merged = kubectl(&[
        "logs",
        "--tail=-1",
        "--selector=job-name=sweep,batch.kubernetes.io/job-completion-index=2",
    ]);
    kubectl(&["delete", &file]);
    assert_says(&merged, &["FINDING charged_once", "2 charges"]);
}
